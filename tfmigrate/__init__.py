"""Turn eager TensorFlow code into `tf.function` graph code that is the same program, only faster."""

__version__ = "0.1.0"
