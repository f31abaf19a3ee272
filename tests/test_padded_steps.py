"""A sequence is padded only where nothing can see the padding."""

import pytest
from conftest import USUAL

PROGRAM = """
    w = tf.Variable(np.linspace(-1, 1, 9, dtype="float32").reshape(3, 3))

    def recur(seq):
        h = tf.zeros([seq.shape[0], 3], seq.dtype)
        for t in range(seq.shape[1]):
            h = tf.tanh(h @ w + {taken})
        return {result}

    def encode(batch):
        return 2.0 * recur(batch)

    class Net(tf.Module):
        def __init__(self):
            self.cell = tf.keras.layers.Dense(3, kernel_initializer="ones")

        def __call__(self, seq):
            h = tf.zeros([seq.shape[0], 3])
            for t in range(seq.shape[1]):
                h = tf.tanh(0.1 * self.cell(h) @ w + seq[:, t])
            return h

    class Halved({base}):
        def __call__(self, seq):
            return 0.5 * super().__call__(seq)

    net = {net}

    def step(x):
        {first}
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.square({encoded} - 0.5))
        w.assign_sub(0.1 * tape.gradient(loss, w))
        return loss

    rng = np.random.default_rng(0)
    for length in [1, 16, 70, 15, 64] if sys.argv[1:] else range(9, 24):
        x = tf.constant(rng.normal(size=(2, length, 3)), tf.float32)
        print(f"{{step(x):.4f}}")
    print(f"{{tf.reduce_sum(recur(x)):.4f}}")
"""
USUALLY = {
    "base": "tf.Module",
    "taken": "seq[:, t, :]",
    "result": "h",
    "first": "",
    "encoded": "recur(x)",
    "net": "Net()",
}
LEVERS = (*USUAL, "padded steps", "graph loops", "xla")


@pytest.mark.parametrize("encoded", ["recur(x)", "encode(batch=x)", "net(x)"])
@pytest.mark.one_in(2)
def test_unseen_lengths_and_other_callers_get_what_they_did(project, encoded):
    project.converts_with(PROGRAM.format_map(USUALLY | {"encoded": encoded}), "job.py::step", *LEVERS)
    assert "tf.pad(x" in project.read()
    assert "@tf.function(jit_compile=True)" in project.read()


def test_a_loop_of_the_step_itself_stops_at_any_length_and_rank(project):
    source = """
        def step(rows):
            total = 0.0
            for t in range(len(rows)):
                total = 0.5 * total + tf.reduce_sum(tf.cos(rows[t]))
            return total

        for shape in [(0, 2), (8, 2, 3), (5,)] if sys.argv[1:] else [(n, 2) for n in range(9, 24)]:
            print(f"{step(tf.ones(shape)):.4f}")
    """
    project.converts_with(source, "job.py::step", *LEVERS)
    assert "if t >= length:" in project.read()


@pytest.mark.parametrize(
    "change",
    [
        {"taken": "seq[:, t - 1]"},
        {"taken": "seq[:, t] / seq.shape[-2]"},
        {"taken": "seq[:, t] - tf.reduce_mean(seq)"},
        {"result": "h * t"},
        {"encoded": "recur(x) + x[:, -1]"},
        {"encoded": "recur(x[:, ::-1])"},
        {"first": "x = tf.cumsum(x, 1)"},
        {"encoded": "net(x) @ w", "net": "tf.keras.layers.GRU(3) if sys.argv[1:] else Net()"},
        {"encoded": "net(x)", "base": "Net"},
    ],
    ids=str,
)
@pytest.mark.one_in(2)
def test_nothing_is_padded_where_that_could_show(project, change):
    texts = project.write(PROGRAM.format_map(USUALLY | change)).variants("job.py::step")
    assert texts
    assert not any("tf.pad" in text for text in texts)
