"""The values that examples are written with."""

import collections
import functools
import math
import operator

import numpy as np
import tensorflow as tf

from . import public


def _spread(*shape, start=1):
    """Distinct numbers between 0.1 and 0.9."""
    steps = np.arange(start, start + math.prod(shape)) * 0.6180339887 % 1
    return (0.1 + 0.8 * steps).reshape(shape).astype("float32")


def _positive_definite(start):
    half = _spread(4, 4, start=start)
    return (half + half.T) / 12 + np.eye(4, dtype="float32") * 0.7


ARRAYS = {
    "s": np.array(0.5, "float32"),
    "v": np.sort(_spread(4)),
    "w": _spread(4, start=9),
    "x": _positive_definite(1),
    "y": _positive_definite(20),
    "x3": _spread(4, 4, 4),
    "x4": _spread(4, 4, 4, 4),
    "x5": _spread(4, 4, 4, 4, 4),
    "image": _spread(2, 12, 12, 3),
    "picture": _spread(12, 12, 3),
    "c": (_spread(4, 4, 4) + 1j * _spread(4, 4, 4, start=70)).astype("complex64"),
    "i": np.array([0, 1, 1, 2], "int32"),
    "j": np.array([3, 1, 0, 2], "int32"),
    "i2": np.array([[0, 1], [1, 2], [2, 0], [3, 3]], "int32"),
    "b": np.array([True, False, True, True]),
    "seed": np.array([1, 2], "int32"),
    "t": np.array([b"1", b"22", b"3", b"4"]),
}


def arrays(names):
    """New arrays, for NumPy and Python."""
    return {name: ARRAYS[name].copy() for name in names if name in ARRAYS}


def tensors(names, nan_at=None):
    """With `nan_at`, each array of floats has NaN in a few places, from that one on."""
    found = arrays(names)
    for array in found.values() if nan_at is not None else ():
        if array.dtype.kind == "f" and array.ndim:
            array.flat[nan_at::7] = np.nan
    found = {name: tf.constant(array) for name, array in found.items()}
    if "sparse" in names:
        found["sparse"] = tf.SparseTensor([[0, 1], [1, 2], [2, 0], [3, 3]], ARRAYS["v"], [4, 4])
    if "ids" in names:
        found["ids"] = tf.SparseTensor([[0, 0], [1, 0], [2, 0], [3, 0]], np.int64([0, 1, 1, 2]), [4, 4])
    if "ragged" in names:
        found["ragged"] = tf.RaggedTensor.from_row_lengths(ARRAYS["v"], [1, 3])
    return found


@functools.cache
def modules():
    short = {"tfp": "tensorflow_probability", "keras": "keras", "tf_keras": "tf_keras"}
    found = {alias: public.find(name) for alias, name in short.items()}
    found |= {"tfd": found["tfp"].distributions, "tfb": found["tfp"].bijectors}
    return found | {"tf": tf, "np": np, "operator": operator, "collections": collections}
