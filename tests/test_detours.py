"""Code under a tape that no workload ran does not keep the tape eager. A call that would run it is eager itself."""

from test_boundary import TRAINING, tapes_are_in_graphs

PROGRAM = """
    def shrunk(h, how):
        if how == "sorted":
            while h.numpy().max() > 0.1:
                h = h * 0.5
        return h

    def step(x, how):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.square(shrunk(tf.tanh(x * gain), how) - 1.0))
        optimizer.apply_gradients([(tape.gradient(loss, gain), gain)])
        return loss

    for turn, x in enumerate(data):
        how = "sorted" if OTHER and turn % 3 == 2 else "plain"
        print(f"{step(tf.constant(x), how):.4f}")
"""


def test_the_call_that_takes_an_unseen_branch_runs_eagerly(project):
    project.converts_faithfully(TRAINING + PROGRAM)
    assert tapes_are_in_graphs(project.read()) and ".python_function" in project.read()
