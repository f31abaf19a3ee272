"""`tf.py_function` is taken off a function that has become a graph, unless `map` would trace it too early."""

import pytest
from conftest import USUAL

PROGRAM = """
    tf.keras.utils.set_random_seed(1)
    rows = np.random.normal(size=(10 if sys.argv[1:] else 24, 6)).astype("float32")
    {before}

    def prepare(row, label):
        row = (row - tf.reduce_mean(row)) / tf.math.reduce_std(row)
        return tf.tanh(row * scale), tf.abs(label)

    def load(row, label):
        row_out, label_out = tf.py_function(prepare, [row, label], [tf.float32, tf.float32])
        return tf.ensure_shape(row_out, [6]), tf.ensure_shape(label_out, [])

    data = tf.data.Dataset.from_tensor_slices((rows, rows[:, 0])).map(load).batch(4)
    {after}
{use}
"""
LOOP = """
    for epoch in range(4):
        for x, y in data:
            print(f"{x.numpy().sum():.4f} {y.numpy().sum():.4f}")
"""
FIT = """
    model = tf.keras.Sequential([tf.keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    print(*(f"{own:.4f}" for own in model.fit(data, epochs=3, shuffle=False, verbose=0).history["loss"]))
"""


@pytest.mark.parametrize("use", [LOOP, FIT], ids=["a loop", "fit"])
def test_the_wrapper_goes(project, use):
    source = PROGRAM.format(before="scale = 0.5", after="", use=use)
    conversion = project.converts_with(source, "job.py::prepare", *USUAL, then=["plain map"])
    assert "took off tf.py_function" in conversion.steps and "py_function" not in project.read()


def test_it_stays_where_a_value_is_set_after_the_map(project):
    source = PROGRAM.format(before="", after="scale = 0.5", use=LOOP)
    project.converts_with(source, "job.py::prepare", *USUAL, then=["plain map"])
    assert "tf.py_function" in project.read()


OF_ARRAYS = """
    rng = np.random.default_rng(len(sys.argv))
    images = rng.integers(0, 255, (12, 4, 4), dtype="uint8")
    OFFSETS = np.full(4, 0.4)

    def prepare(image, label):
        image = image.astype(np.float32) / 255.0
        {middle}
        return np.clip(image, -1, 3).astype("float32"), label

    data = tf.data.Dataset.from_tensor_slices((images, np.arange(12)))
    data = data.map(lambda x, y: tf.numpy_function(prepare, [x, y], [tf.float32, tf.int64])).batch(5)
    for epoch in range(4):
        for x, y in data:
            print(x.dtype.name, x.shape, f"{{x.numpy().sum():.3f}}", y.numpy().tolist())
        print("epoch", epoch)
"""


@pytest.mark.parametrize(
    "middle",
    [
        "image = (image - image.mean()) / (np.std(image) + 1e-6)",
        "image = (image[1:] - image[:-1]) ** 2 - OFFSETS",
    ],
)
def test_numpy_becomes_ops(project, middle):
    (conversion,) = project.converts_faithfully(OF_ARRAYS.format(middle=middle)).conversions
    assert "took off tf.numpy_function" in conversion.steps and "data.map(prepare)" in project.read()


@pytest.mark.parametrize(
    "middle",
    [
        "image = image * np.random.default_rng(1).random()",
        "image = np.floor(image * 5)",
        "image = 1.0 - image + 1e-9",
        "image[0] = 0",
    ],
    ids=["a draw", "a threshold", "two constants", "a write"],
)
def test_numpy_that_a_graph_would_do_otherwise_stays(project, middle):
    assert not project.stays_faithful(OF_ARRAYS.format(middle=middle)).files
