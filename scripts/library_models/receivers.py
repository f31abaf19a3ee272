"""An object of each kind or family that has methods of TensorFlow's or Keras's."""

import tensorflow as tf

from . import samples


def _model(keras):
    model = keras.Sequential([keras.Input([4]), keras.layers.Dense(4, kernel_initializer="ones")])
    model.compile(loss="mse")
    return model


def _table():
    words = tf.lookup.KeyValueTensorInitializer(["1"], [1])
    return tf.lookup.StaticHashTable(words, 0)


# Each is the table of its methods, and how to make it. These hold state, and so are made before the graph.
LASTING = {
    "variable": ("variable", lambda m: tf.Variable(samples.ARRAYS["y"])),
    "keras_variable": ("keras variable", lambda m: m["keras"].Variable(samples.ARRAYS["y"])),
    "generator": ("generator", lambda m: tf.random.Generator.from_seed(1)),
    "layer": ("layer", lambda m: _model(m["keras"])),
    "old_layer": ("layer", lambda m: _model(m["tf_keras"])),
    "lookup_layer": ("layer", lambda m: m["keras"].layers.StringLookup()),
    "recurrent_layer": ("layer", lambda m: m["keras"].layers.GRU(1)),
    "cell": ("layer", lambda m: m["keras"].layers.LSTMCell(1)),
    "dense_layer": ("layer", lambda m: m["keras"].layers.Dense(1)),
    "loss": ("loss", lambda m: m["keras"].losses.MeanSquaredError()),
    "metric": ("metric", lambda m: m["keras"].metrics.Mean()),
    "old_metric": ("metric", lambda m: m["tf_keras"].metrics.Mean()),
    "optimizer": ("optimizer", lambda m: m["keras"].optimizers.SGD()),
    "old_optimizer": (
        "optimizer",
        lambda m: m["tf_keras"].mixed_precision.LossScaleOptimizer(m["tf_keras"].optimizers.SGD()),
    ),
    "old_plain_optimizer": ("optimizer", lambda m: m["tf_keras"].optimizers.legacy.SGD()),
    "strategy": ("strategy", lambda m: tf.distribute.get_strategy()),
    "replica": ("strategy", lambda m: tf.distribute.get_replica_context()),
    "writer": ("summary writer", lambda m: tf.summary.create_noop_writer()),
    "table": ("table", lambda m: _table()),
    "dataset": ("dataset", lambda m: tf.data.Dataset.range(1)),
    "checkpoint": ("checkpoint", lambda m: tf.train.Checkpoint()),
    "manager": ("checkpoint", lambda m: tf.train.CheckpointManager),
}
# These are made of the samples, inside the graph.
PASSING = {
    "tensor": ("tensor", lambda m: m["x"]),
    "ragged": ("tensor", lambda m: m["ragged"]),
    "slice": ("tensor", lambda m: m["weights"][0]),
    "shape": ("shape", lambda m: m["x"].shape),
    "dtype": ("dtype", lambda m: tf.float32),
    "tape": ("tape", lambda m: m["recorder"]),
    "tensor_array": ("tensor array", lambda m: tf.TensorArray(tf.float32, 4).unstack(m["y"])),
    "distribution": ("distribution", lambda m: m["tfd"].Normal(m["w"], m["v"])),
    "categorical": ("distribution", lambda m: m["tfd"].Categorical(m["x"])),
    "vector_distribution": ("distribution", lambda m: m["tfd"].MultivariateNormalDiag(m["w"], m["v"])),
    "bijector": ("bijector", lambda m: m["tfb"].Exp()),
    "linear_operator": ("linear operator", lambda m: tf.linalg.LinearOperatorDiag(m["w"])),
}
ALL = LASTING | PASSING
NEEDED = {"x", "y", "v", "w", "ragged"}


def maker(name):
    """A function of the samples that gives the receiver and the other values that its examples may use."""
    weights = tf.Variable(samples.ARRAYS["y"])
    lasting = LASTING[name][1](samples.modules()) if name in LASTING else None

    def make(values):
        values = samples.modules() | values | {"weights": weights}
        if name == "tape":
            with tf.GradientTape() as values["recorder"]:
                values["product"] = weights * values["x"]
        return (lasting if name in LASTING else PASSING[name][1](values)), values

    return make
