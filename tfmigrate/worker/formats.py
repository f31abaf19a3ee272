"""Read the arrays in a file that the workload wrote. Nothing is unpickled, and no model is loaded."""

from __future__ import annotations

import codecs
import collections
import importlib
import mimetypes
import os
import zipfile
from collections.abc import Callable, Iterator
from typing import IO, Any

import numpy as np
import tensorflow as tf

# Each array's name, and the array, or None where it is something else or over the given number of bytes.
Arrays = Iterator[tuple[str, Any]]
EVENTS = "events.out.tfevents"
# They may be written as text, but what they describe is a graph, an object or a picture.
_NOT_PROSE = (".pb", ".pbtxt", ".pkl", ".pickle", ".joblib", ".pdf", ".ps", ".eps", ".dot")
_OBJECT_GRAPH = "_CHECKPOINTABLE_OBJECT_GRAPH"
_MAX_EVENTS = 200_000


def reader_of(path: str) -> Callable[[str, int], Arrays] | None:
    if os.path.basename(path).startswith(EVENTS):
        return _summaries
    return _READERS.get(os.path.splitext(path)[1].lower())


def is_text(path: str) -> bool:
    if path.lower().endswith(_NOT_PROSE) or (mimetypes.guess_type(path)[0] or "").startswith("image/"):
        return False
    with open(path, "rb") as file:
        start = file.read(8192)
    try:
        return "\0" not in codecs.getincrementaldecoder("utf-8")().decode(start)
    except UnicodeDecodeError:
        return False


def _npy(path: str, room: int) -> Arrays:
    with open(path, "rb") as file:
        # Repeated calls of `np.save` on one open file leave one array after another.
        for number in range(room):
            if not file.peek(1):
                return
            yield f"array {number + 1}" if number else "", np.load(file, allow_pickle=False)


def _npz(path: str, room: int) -> Arrays:
    with zipfile.ZipFile(path) as archive:
        for member in archive.infolist():
            try:
                fits = member.file_size <= room
                array = np.load(archive.open(member), allow_pickle=False) if fits else None
            except ValueError:  # it holds objects
                array = None
            yield member.filename.removesuffix(".npy"), array


def _hdf5(source: str | IO[bytes], room: int) -> Arrays:
    h5py = importlib.import_module("h5py")
    with h5py.File(source, "r") as file:
        names: list[str] = []
        file.visit(names.append)
        for name in names:
            if isinstance(item := file[name], h5py.Dataset):
                yield name, item[()] if item.nbytes <= room else None


def _keras(path: str, room: int) -> Arrays:
    with zipfile.ZipFile(path) as archive, archive.open("model.weights.h5") as weights:
        yield from _hdf5(weights, room)


def _checkpoint(path: str, room: int) -> Arrays:
    reader = tf.train.load_checkpoint(path.removesuffix(".index"))
    shapes = reader.get_variable_to_shape_map()
    for key, dtype in sorted(reader.get_variable_to_dtype_map().items()):
        if key != _OBJECT_GRAPH:
            fits = dtype.is_numpy_compatible and np.prod(shapes[key]) * dtype.size <= room
            yield key.removesuffix("/.ATTRIBUTES/VARIABLE_VALUE"), reader.get_tensor(key) if fits else None


def _summaries(path: str, room: int) -> Arrays:
    """The scalars of each tag, and their steps."""
    series: dict[str, list[float]] = collections.defaultdict(list)
    others = set()
    for number, event in enumerate(tf.compat.v1.train.summary_iterator(path)):
        if number == _MAX_EVENTS:
            others.add("later events")
            break
        for value in event.summary.value:
            scalar = _scalar(value)
            if scalar is None:
                others.add(value.tag)
            else:
                series[value.tag].append(scalar)
                series[f"the steps of {value.tag}"].append(event.step)
    yield from series.items()
    yield from ((tag, None) for tag in others)


def _scalar(value: Any) -> float | None:
    if value.HasField("simple_value"):
        return float(value.simple_value)
    tensor = value.tensor
    is_scalar = value.HasField("tensor") and not tensor.tensor_shape.dim
    return float(tf.make_ndarray(tensor)) if is_scalar and tf.as_dtype(tensor.dtype).is_floating else None


_READERS: dict[str, Callable[[str, int], Arrays]] = {
    ".npy": _npy,
    ".npz": _npz,
    ".h5": _hdf5,
    ".hdf5": _hdf5,
    ".keras": _keras,
    ".index": _checkpoint,
}
