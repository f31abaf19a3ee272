"""The words in which values and library calls are described."""

from __future__ import annotations

from enum import StrEnum
from typing import Literal


class Kind(StrEnum):
    """The worker describes live values with the same words."""

    TENSOR = "tensor"
    VARIABLE = "variable"
    KERAS_VARIABLE = "keras variable"
    TENSOR_ARRAY = "tensor array"
    ARRAY = "array"
    BOOL = "bool"
    INT = "int"
    FLOAT = "float"
    STR = "str"
    NONE = "none"
    SHAPE = "shape"
    DTYPE = "dtype"
    LIST = "list"
    TUPLE = "tuple"
    DICT = "dict"
    SET = "set"
    VIEW = "view"
    RANGE = "range"
    ITERATOR = "iterator"
    DATASET = "dataset"
    LAYER = "layer"
    OPTIMIZER = "optimizer"
    METRIC = "metric"
    LOSS = "loss"
    TAPE = "tape"
    RNG = "rng"
    GENERATOR = "generator"
    STRATEGY = "strategy"
    OBJECT = "object"
    FUNCTION = "function"
    CLASS = "class"
    LIBRARY = "library"
    UNKNOWN = "unknown"


# What a call outside the project does. `op` is anything that traces as it runs eagerly.
Effect = Literal[
    "op", "pure", "draw", "print", "random", "clock", "next", "mutate", "leave", "create", "io", "eager", "unknown"
]  # fmt: skip
