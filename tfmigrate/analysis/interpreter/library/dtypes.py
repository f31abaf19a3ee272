"""The dtype of what a library call makes."""

from __future__ import annotations

from tfmigrate.analysis.interpreter import values
from tfmigrate.analysis.interpreter.values import NUMBERS, Kind, Value
from tfmigrate.analysis.interpreter.walker import Arguments
from tfmigrate.semantics import catalog

_KEYWORDS = ("dtype", "output_type", "out_type")
_NUMPY_INTEGERS = ("randint", "integers", "choice", "permutation", "argmax", "argmin", "arange")
_NUMPY_CONVERSIONS = ("array", "asarray", "asanyarray", "ascontiguousarray")


def asked_for(arguments: Arguments) -> Value:
    """The argument that names a dtype; nothing if there is none."""
    for key, value in arguments.each():
        if value.only(Kind.DTYPE):
            return value
        if isinstance(value.constant, str) and value.constant in catalog.DTYPES:
            return values.of(Kind.DTYPE, dtypes=frozenset({catalog.DTYPES[value.constant]}))
        if key in _KEYWORDS and not value.only(Kind.NONE):
            return values.of(Kind.DTYPE)
    return values.NOTHING


def of_numpy(word: str, first: Value | None) -> frozenset[str]:
    """What NumPy chooses when it is not told."""
    if word in _NUMPY_INTEGERS:
        return frozenset({"int64"})
    leaves = first.leaves() if first else []
    if inherited := _of_leaves(leaves):
        return inherited
    are_whole = bool(leaves) and all(leaf.only(Kind.INT) for leaf in leaves)
    return frozenset({"int64" if are_whole and word in _NUMPY_CONVERSIONS else "float64"})


def as_tensor(value: Value) -> frozenset[str]:
    """What TensorFlow chooses when it converts a value."""
    leaves = value.leaves()
    are_numbers = bool(leaves) and all(leaf.only(NUMBERS) for leaf in leaves)
    if _of_leaves(leaves) or not are_numbers:
        return _of_leaves(leaves)
    if any(leaf.may_be(Kind.FLOAT) for leaf in leaves):
        return frozenset({"float32"})
    return frozenset({"bool" if leaves[0].only(Kind.BOOL) else "int32"})


def _of_leaves(leaves: list[Value]) -> frozenset[str]:
    return frozenset().union(*(leaf.dtypes for leaf in leaves))
