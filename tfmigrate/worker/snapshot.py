"""Write values down as labelled leaves, and read another run's back. Arrays go to one flat file."""

from __future__ import annotations

import collections
import contextlib
import gc
import hashlib
import os
import re
import sys
import weakref
from typing import Any

import numpy as np
import tensorflow as tf

from . import internals
from .describe import kind_of
from .messages import Leaf, Leaves

_MAX_ITEMS = 64
_MAX_DEPTH = 4
_MAX_FINAL_VARIABLES = 5_000
_MAX_FINAL_BYTES = 128_000_000


class ArrayStore:
    def __init__(self, folder: str, reference: str | None) -> None:
        self._file = os.open(os.path.join(folder, "arrays"), os.O_WRONLY | os.O_CREAT)
        self._reference = reference and os.path.join(reference, "arrays")
        self._offsets: dict[str, int] = {}
        self.size = 0

    def put(self, kind: str, array: Any, like: Leaf | None = None) -> Leaf:
        """`like` is the reference's leaf: bytes equal to it need no second copy."""
        array = np.asarray(array)
        leaf: Leaf = {"type": kind, "dtype": array.dtype.name, "shape": list(array.shape)}
        if array.dtype.kind in "OSU":
            return {**leaf, "value": repr(array.tolist())[:10_000]}
        if array.dtype.kind == "V":  # bfloat16 and its kin, which plain NumPy cannot read back
            array = array.astype("float32")
        data = np.ascontiguousarray(array).reshape(-1).view("uint8").data
        digest = hashlib.sha1(data, usedforsecurity=False).hexdigest()
        if digest not in self._offsets and not (like and like.get("digest") == digest):
            self._offsets[digest] = self.size
            while data:
                written = os.write(self._file, data)
                self.size, data = self.size + written, data[written:]
        if array.dtype.kind == "f" and array.size and np.isnan(array.flat[0]) and np.isnan(array).all():
            leaf["is_nan"] = True
        return {**leaf, "stored": array.dtype.str, "digest": digest, "at": self._offsets.get(digest)}

    def reference(self, leaf: Leaf) -> Any:
        assert self._reference
        count = int(np.prod(leaf["shape"]))
        return np.fromfile(self._reference, leaf["stored"], count, offset=leaf["at"] or 0).reshape(
            leaf["shape"]
        )


def flatten(value: Any, label: str, store: ArrayStore, files: dict[str, str], depth: int = 0) -> Leaves:
    leaves = {label: _leaf(value, store)}
    if depth < _MAX_DEPTH:
        for suffix, child in _children(value, files):
            leaves.update(flatten(child, label + suffix, store, files, depth + 1))
    return leaves


def _leaf(value: Any, store: ArrayStore) -> Leaf:
    kind, name = kind_of(value), type(value).__name__
    if kind == "tensor":
        return _tensor_leaf(value, store)
    if kind in ("variable", "keras variable"):
        return store.put("variable", value.numpy())
    if kind == "array":
        return store.put("NumPy value", value)
    if type(value) is float:
        return store.put("float", value)
    if kind in ("bool", "int", "float", "str", "none", "shape", "dtype", "range"):
        return {"type": name, "value": repr(value)[:10_000]}
    if kind in ("list", "tuple"):
        # By kind, since `tf.Module` wraps the lists that it is given.
        return {"type": name if hasattr(value, "_fields") else kind, "value": f"{len(value)} items"}
    if kind == "dict":
        return {"type": kind, "value": f"keys {[_plain(key) for key in list(value)[-_MAX_ITEMS:]]}"}
    return {"type": "function" if kind == "function" else name}


def _tensor_leaf(value: Any, store: ArrayStore) -> Leaf:
    if isinstance(value, tf.distribute.DistributedValues):
        return {"type": "PerReplica"}
    if not isinstance(value, tf.Tensor):
        return {"type": type(value).__name__}
    leaf: Leaf = {"type": "symbolic tensor"}
    if isinstance(value, internals.EagerTensor) and value.dtype.is_numpy_compatible:
        leaf = store.put("tensor", value.numpy())
    if marks := internals.keras_marks(value):
        leaf["type"] = f"tensor with Keras's {marks}"
    return leaf


def _children(value: Any, files: dict[str, str]) -> list[tuple[str, Any]]:
    """Each with what its label adds to its parent's."""
    kind = kind_of(value)
    if kind == "tensor" and isinstance(value, tf.IndexedSlices):
        return [(".dense", tf.convert_to_tensor(value))]
    if kind == "tensor" and isinstance(value, tf.distribute.DistributedValues):
        return [(".values", list(value.values))]
    if kind == "tensor" and not isinstance(value, tf.Tensor):
        return [(".parts", tf.nest.flatten(value, expand_composites=True))]
    if kind in ("list", "tuple"):
        return [(f"[{i}]", value[i]) for i in range(len(value))[-_MAX_ITEMS:]]
    if kind == "dict":
        return [(f"[{_plain(key)!r}]", value[key]) for key in list(value)[-_MAX_ITEMS:]]
    if kind == "object" and getattr(sys.modules.get(type(value).__module__), "__file__", None) in files:
        fields = getattr(value, "__dict__", {})
        return [(f".{name}", item) for name, item in fields.items() if not name.startswith("_self_")]
    return []


def _plain(key: Any) -> Any:
    return key if isinstance(key, (str, int, tuple)) else type(key).__name__


def restored(value: Any, label: str, ours: Leaves, theirs: Leaves, store: ArrayStore) -> Any:
    """`value` with the reference's numbers in place of ours, so that rounding does not compound.

    A list, a dict or an array may have other names, so it is changed in place.
    """
    if label not in ours:
        return value
    if type(value) is np.ndarray:
        if value.dtype.kind == "f" and value.flags.writeable and differs(ours[label], theirs.get(label)):
            value[...] = store.reference(theirs[label])
        return value
    if type(value) in (list, dict):
        keys = list(value) if type(value) is dict else range(len(value))
        for key in keys[-_MAX_ITEMS:]:
            value[key] = restored(value[key], f"{label}[{_plain(key)!r}]", ours, theirs, store)
        return value
    if type(value) is tuple:
        items = [restored(item, f"{label}[{i}]", ours, theirs, store) for i, item in enumerate(value)]
        return value if all(a is b for a, b in zip(items, value)) else tuple(items)
    if not isinstance(value, internals.EagerTensor) or not differs(ours.get(label), theirs.get(label)):
        return value
    return retyped(store.reference(theirs[label]), value)


def retyped(array: Any, like: Any) -> Any:
    tensor = tf.constant(array.astype(like.dtype.as_numpy_dtype))
    internals.carry_keras_marks(like, tensor)
    return tensor


def differs(ours: Leaf | None, theirs: Leaf | None) -> bool:
    """Two arrays of one shape and dtype with different contents."""
    if not ours or not theirs or "digest" not in ours or "digest" not in theirs:
        return False
    return (
        ours["dtype"] == theirs["dtype"]
        and ours["shape"] == theirs["shape"]
        and ours["digest"] != theirs["digest"]
    )


class Variables:
    """Every live variable of the program, under a name that is the same in both runs."""

    def __init__(self, added_lines: set[tuple[str, int]]) -> None:
        self._references: list[weakref.ref[Any]] = []
        self._named: dict[str, weakref.ref[Any]] = {}
        self._seen: collections.Counter[str] = collections.Counter()
        self._added_lines = added_lines
        internals.watch_variables(self._add)

    def _add(self, variable: Any) -> None:
        if not _is_added(self._added_lines):
            self._references.append(weakref.ref(variable))

    def named(self) -> dict[str, Any]:
        """A name is given once, so that it does not depend on which other variables are still alive."""
        if self._references and not self._named:
            gc.collect()  # tracing would, and so a model that was dropped would be alive in one version only
        self._named = {name: reference for name, reference in self._named.items() if reference() is not None}
        handles = {id(getattr(reference(), "handle", None)) for reference in self._named.values()}
        for variable in [reference() for reference in self._references]:
            handle = getattr(variable, "handle", None)
            if variable is None or not isinstance(handle, internals.EagerTensor) or id(handle) in handles:
                continue
            handles.add(id(handle))
            if name := _name_of(variable):
                self._seen[name] += 1
                numbered = f"{name} #{self._seen[name]}" if self._seen[name] > 1 else name
                self._named[numbered] = weakref.ref(variable)
        self._references = []
        alive = {name: reference() for name, reference in self._named.items()}
        return {name: variable for name, variable in alive.items() if variable is not None}


class FinalVariables:
    """Keeps the program's first variables alive, since those of a `main` function are gone when the program ends."""

    def __init__(self, added_lines: set[tuple[str, int]]) -> None:
        self._added_lines = added_lines
        self._by_handle: dict[int, Any] = {}
        self._bytes = 0
        self.written: dict[str, list[Leaf]] = {}
        self.left_out = 0
        internals.watch_variables(self._add)

    def _add(self, variable: Any) -> None:
        handle = variable.handle
        is_new = isinstance(handle, internals.EagerTensor) and id(handle) not in self._by_handle
        if not is_new or not variable.dtype.is_numpy_compatible:
            return
        if _is_added(self._added_lines) or not _name_of(variable):
            return
        size = (variable.shape.num_elements() or 0) * variable.dtype.size
        if len(self._by_handle) < _MAX_FINAL_VARIABLES and self._bytes + size <= _MAX_FINAL_BYTES:
            self._by_handle[id(handle)] = variable
            self._bytes += size
        else:
            self.left_out += 1

    def variables(self) -> list[Any]:
        return list(self._by_handle.values())

    def write(self, folder: str) -> None:
        store = ArrayStore(folder, None)
        written: dict[str, list[Leaf]] = {}
        for variable in self.variables():
            # One that was declared and never given a value cannot be read.
            with contextlib.suppress(tf.errors.OpError):
                value = np.asarray(variable.numpy())
                name = _label(_word_of(variable), value.shape)
                written.setdefault(name, []).append(store.put("variable", value))
        self.written = written


def _is_added(added_lines: set[tuple[str, int]]) -> bool:
    """The variable that is being made was introduced by the change, and has no twin in the original."""
    if not added_lines:
        return False
    frame = internals.caller_of_tensorflow()
    return frame is not None and (frame.f_code.co_filename, frame.f_lineno) in added_lines


def _word_of(variable: Any) -> str:
    """A trace puts its own scopes and numbers into a name."""
    return re.sub(r"(_\d+)?:\d+$", "", variable.name.rpartition("/")[2])


def _name_of(variable: Any) -> str | None:
    word = _word_of(variable)
    if word == internals.OWN_VARIABLE:
        return None
    return _label(word, variable.shape)


def _label(word: str, shape: Any) -> str:
    return f"variable {shape}" if word.lower() == "variable" else f"variable {word} {shape}"
