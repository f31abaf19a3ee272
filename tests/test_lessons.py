"""A line that TensorFlow cannot trace, though analysis saw nothing wrong with it, is planned around."""

from test_boundary import TRAINING, tapes_are_in_graphs

# The last size of `best` is known only once the graph runs, and `unstack` needs it.
PROGRAM = """
    def summed(best):
        return tf.add_n(tf.unstack(best, axis=1))

    def step(x):
        with tf.GradientTape() as tape:
            h = tf.tanh(x * gain) + tf.sin(x)
            best, _ = tf.nn.top_k(h, k=tf.reduce_sum(tf.cast(x[0] > -9.0, tf.int32)))
            loss = tf.reduce_mean(tf.square({term} - 1.0))
        optimizer.apply_gradients([(tape.gradient(loss, gain), gain)])
        first = summed(best)
        second = tf.add_n(tf.unstack(best, axis=-1))
        return loss + first[0] * second[0]

    for x in data:
        print(f"{{step(tf.constant(x[: 2 if OTHER else 4])):.4f}}")
"""


def test_each_such_line_stays_in_python_and_the_tape_gets_its_graph(project):
    project.converts_faithfully(TRAINING + PROGRAM.format(term="h"))
    assert tapes_are_in_graphs(project.read())


def test_one_that_a_gradient_passes_is_named_and_the_rest_is_converted(project):
    outcome = project.converts_faithfully(TRAINING + PROGRAM.format(term="summed(best)"))
    (finding,) = [finding for finding in outcome.kept_eager if finding.rule == "untraceable"]
    assert "Cannot infer argument `num`" in finding.message
    assert "unstack" in project.read().splitlines()[finding.place.line - 1]
