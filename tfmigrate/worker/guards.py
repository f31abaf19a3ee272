"""A guard holds one Python value that a trace read, and tells whether it has changed since."""

from __future__ import annotations

import argparse
import collections
import dataclasses
import functools
import types
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from . import internals
from .describe import kind_of

_PLAIN = (bool, int, float, complex, str, bytes, type(None), range, np.generic)
_SEQUENCES = (list, tuple, collections.deque)
_RECORDS = (types.SimpleNamespace, argparse.Namespace)
_MAX_DEPTH = 6
# What may be looked at in each call. A larger value is looked at in every second call, or third, and so on.
_ITEMS_PER_CALL = 2_000
_BYTES_PER_ITEM = 128
_MAX_SHOWN = 60


class _Missing:
    def __repr__(self) -> str:
        return "not there"


MISSING = _Missing()


class Guard:
    """`read` fetches the value again, without running any of the user's code."""

    period = 1

    def __init__(self, label: str, read: Callable[[], Any]) -> None:
        self.label, self._read = label, read
        self._expected = read()

    @property
    def is_symbolic(self) -> bool:
        """It holds a tensor of the trace itself, and so nothing that the graph has frozen."""
        return isinstance(self._expected, tf.Tensor) and not isinstance(self._expected, internals.EagerTensor)

    def holds(self) -> bool:
        now = self._read()
        if now is self._expected:
            return True
        if not _is_equivalent(now, self._expected):
            return False
        self._expected = now
        return True

    def renew(self) -> None:
        """Take the value as it now is, to find its next change."""
        self._expected = self._read()

    def change(self) -> tuple[str, str] | None:
        """What it was and what it is, where that is short enough to say."""
        before, after = _shown(self._expected), _shown(self._read())
        return (before, after) if before and after and before != after else None


class ContentsGuard(Guard):
    """For a container or an array, which can change while it stays the same object."""

    def __init__(self, label: str, read: Callable[[], Any]) -> None:
        super().__init__(label, lambda: _contents(read()))
        self.period = 1 + _size(read()) // _ITEMS_PER_CALL


def has_contents(value: Any) -> bool:
    return isinstance(value, (*_SEQUENCES, dict, set, np.ndarray))


def _contents(value: Any, depth: int = 0) -> Any:
    """A copy for comparing. A dict inside is left out: what is read of it has a guard of its own."""
    value = internals.unwrapped(value)
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return _Checksum(value.shape, value.dtype.str, zlib.crc32(value.tobytes()))
    if depth >= _MAX_DEPTH:
        return value
    if isinstance(value, np.ndarray):
        return _contents(value.tolist(), depth + 1)
    if isinstance(value, _SEQUENCES):
        return [_contents(item, depth + 1) for item in value]
    if isinstance(value, set):
        return frozenset(value)
    if isinstance(value, dict) and not depth:
        return {key: _contents(item, depth + 1) for key, item in dict.items(value)}
    return value


@dataclasses.dataclass(frozen=True)
class _Checksum:
    shape: tuple[int, ...]
    dtype: str
    crc: int


def _size(value: Any, depth: int = 0) -> int:
    value = internals.unwrapped(value)
    if isinstance(value, np.ndarray):
        return 1 + value.nbytes // _BYTES_PER_ITEM
    if not has_contents(value) or depth >= _MAX_DEPTH:
        return 1
    return 1 + sum(
        _size(item, depth + 1) for item in (dict.values(value) if isinstance(value, dict) else value)
    )


def _is_equivalent(a: Any, b: Any, depth: int = 0) -> bool:
    """A trace would have made the same graph of either."""
    if a is b:
        return True
    a, b = internals.unwrapped(a), internals.unwrapped(b)
    if type(a) is not type(b) or depth > 2 * _MAX_DEPTH:
        return False
    if isinstance(a, _PLAIN):
        return bool(a == b or (a != a and b != b))
    if isinstance(a, (frozenset, set, _Checksum, types.MethodType, slice, tf.TensorShape)):
        return bool(a == b)
    if isinstance(a, (np.ndarray, internals.EagerTensor)):
        return a.dtype == b.dtype and _is_equivalent(_contents(np.asarray(a)), _contents(np.asarray(b)))
    ours, theirs = _parts(a), _parts(b)
    if ours is None or theirs is None or len(ours) != len(theirs):
        return False
    return all(_is_equivalent(x, y, depth + 1) for x, y in zip(ours, theirs))


def _parts(value: Any) -> list[Any] | None:
    """What it consists of, or None if it counts by its identity."""
    if isinstance(value, _SEQUENCES):
        return list(value)
    if isinstance(value, dict):
        return list(dict.items(value))
    if isinstance(value, types.FunctionType):
        return [value.__code__, value.__defaults__, *map(contents_of_cell, value.__closure__ or ())]
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    is_record = isinstance(value, _RECORDS) or dataclasses.is_dataclass(type(value))
    if (is_record or kind_of(value) == "loss") and hasattr(value, "__dict__"):
        return list(vars(value).items())
    return None


def contents_of_cell(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return MISSING


def _shown(value: Any) -> str | None:
    is_short_list = isinstance(value, _SEQUENCES) and len(value) < _MAX_SHOWN
    items = value if is_short_list else [value]
    if not all(isinstance(item, (*_PLAIN, _Missing)) for item in items):
        return None
    words = str(value) if isinstance(value, np.generic) else repr(value)
    return words if len(words) <= _MAX_SHOWN else None
