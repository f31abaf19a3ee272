"""What a step makes or copies in Python on each call, where a graph has a plainer way."""

import pytest
from test_boundary import TRAINING, tapes_are_in_graphs

DERIVATIVE = """
    def step(x):
        with tf.GradientTape() as outer:
            point = tf.Variable(x)
            with tf.GradientTape() as inner:
                height = tf.sin(point * gain)
            slope = inner.gradient(height, point)
            {more}
            loss = tf.reduce_mean(tf.square(slope - 0.3))
        optimizer.apply_gradients([(outer.gradient(loss, gain), gain)])
        return loss

    for x in data:
        print(f"{{step(tf.constant(x[: 2 if OTHER else 4])):.4f}}")
"""


def test_a_variable_that_is_only_watched_becomes_a_tensor(project):
    project.converts_faithfully(TRAINING + DERIVATIVE.format(more="pass"))
    assert tapes_are_in_graphs(project.read()) and "inner.watch(point)" in project.read()


def test_one_that_is_assigned_stays_a_variable(project):
    project.converts_faithfully(TRAINING + DERIVATIVE.format(more="slope += point.assign_add(slope)"))
    assert "tf.Variable(x)" in project.read()


AVERAGE = """
    tf.keras.utils.set_random_seed(1)
    online, target, kept = tf.keras.layers.Dense(3), tf.keras.layers.Dense(3), []
    online(data[0]), target(data[0])

    def step(x):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.square(online(x) - target(x) - 1.0))
        optimizer.apply_gradients(zip(tape.gradient(loss, online.weights), online.weights))
        mixed = [0.9 * old + 0.1 * new for old, new in zip(target.get_weights(), online.get_weights())]
        target.set_weights(mixed)
        {more}
        return loss

    for x in data:
        print(f"{{step(tf.constant(x)):.4f}}")
    print({{type(own).__name__ for own in kept}})
"""


@pytest.mark.parametrize(("more", "stays"), [("pass", False), ("kept.append(mixed[0])", True)])
def test_weights_are_copied_by_assign_unless_their_arrays_go_elsewhere(project, more, stays):
    project.converts_faithfully(TRAINING + AVERAGE.format(more=more))
    assert tapes_are_in_graphs(project.read())
    assert ("set_weights" in project.read()) == stays
