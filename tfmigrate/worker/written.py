"""Find the files that the workload wrote, and keep what is needed to compare them once its copy is gone."""

from __future__ import annotations

import contextlib
import gc
import hashlib
import io
import json
import logging
import os
import re
import time
import warnings
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from . import formats, manifest, mounts
from .chatter import Chatter
from .manifest import FileKind, Manifest, WrittenFile
from .messages import Job
from .snapshot import ArrayStore, FinalVariables

_MAX_LISTED = 200_000
_MAX_FILES = 2_000
_MAX_BYTES = 256_000_000  # that are read
_MAX_ARRAY_BYTES = 128_000_000  # that are kept
_MAX_TEXT_BYTES = 32_000_000
_MAX_SECONDS = 5.0
# Matplotlib keeps its list of fonts in a temporary folder, where it cannot write to the home folder.
_CACHE = re.compile(r"__pycache__|\.pytest_cache|\.cache|\.nv|\.git|matplotlib-\w{8}")
# Weights & Biases logs its own threads' doings there.
_TRACKERS = {"wandb"}
_SHARD = re.compile(r"\.data-\d{5}-of-\d{5}$")
_clock = time.perf_counter


class _Stamp(NamedTuple):
    modified: int
    size: int
    inode: int


class _Folder:
    """Knows what it held when the workload began."""

    def __init__(self, path: str, label: str, is_project: bool = False) -> None:
        self.path, self.label, self.is_project = path, label, is_project
        self.is_too_full = False
        self._before = self._listing()

    def changes(self) -> dict[str, _Stamp | None]:
        """None for a file that is gone."""
        now = self._listing()
        names = () if self.is_too_full else now.keys() | self._before.keys()
        return {name: now.get(name) for name in names if now.get(name) != self._before.get(name)}

    def _listing(self) -> dict[str, _Stamp]:
        """It follows no link."""
        found, folders = {}, [""]
        for folder in folders:
            with contextlib.suppress(OSError), os.scandir(os.path.join(self.path, folder)) as entries:
                for entry in entries:
                    name = os.path.join(folder, entry.name)
                    if entry.is_dir(follow_symlinks=False) and not _CACHE.fullmatch(entry.name):
                        folders.append(name)
                    elif entry.is_file(follow_symlinks=False):
                        status = entry.stat()
                        found[name] = _Stamp(status.st_mtime_ns, status.st_size, status.st_ino)
                    if len(found) + len(folders) > _MAX_LISTED:
                        self.is_too_full = True
                        return {}
        return found


class _Change(NamedTuple):
    folder: _Folder
    name: str
    stamp: _Stamp | None


class Written:
    """Made before the workload starts."""

    def __init__(self, job: Job, folder: str, variables: FinalVariables) -> None:
        self._target, self._variables = os.path.join(folder, manifest.FOLDER), variables
        self._chatter = Chatter(job["files"])
        self._own = [
            _Folder(job["root"], "", is_project=True),
            _Folder(os.path.join(folder, "tmp"), "$TMPDIR"),
            *(_Folder(upper, path) for path, upper in mounts.UPPERS.items()),
        ]
        self._trackers = _Folder(os.path.join(folder, "trackers"), "")
        self._shared = [
            _Folder(path, _shown(path, job["real_root"]))
            for path in job["confinement"]["writable"]
            if os.path.commonpath([path, folder]) != path
        ]

    def keep(self, has_ended: bool) -> None:
        """A run that was stopped has stopped at no point that another shares, so its files are only named."""
        if os.path.isdir(self._target):
            return
        os.mkdir(self._target)
        # What the readers have to say is no part of the workload's logs.
        logging.disable()
        warnings.simplefilter("ignore")
        if has_ended:
            _flush_open_files()
        changes = [_Change(own, name, stamp) for own in self._own for name, stamp in own.changes().items()]
        # The smallest first, so that limits cost as few files as they can.
        changes.sort(key=lambda change: (change.stamp.size if change.stamp else 0, change.name))
        unlisted = {change.folder for change in changes[_MAX_FILES:]}
        unlisted.update(own for own in self._own if own.is_too_full)
        reader = _Reader(self._target, _MAX_SECONDS if has_ended else 0)
        read = {change: reader.read(change) for change in changes[:_MAX_FILES] if not _is_shard(change)}
        by_age = sorted(read, key=lambda change: (change.stamp.modified if change.stamp else 0, change.name))
        found = Manifest(
            files=[read[change] for change in by_age],
            unlisted=sorted(own.label or "." for own in unlisted),
            shared=[own.label for own in self._shared if own.changes() or own.is_too_full],
            has_tracked=bool(self._trackers.changes()),
            chatter=list(self._chatter.messages),
            variables_left_out=self._variables.left_out,
        )
        part = os.path.join(self._target, "part")
        with open(part, "w", encoding="utf-8") as file:
            json.dump(found, file)
        os.replace(part, os.path.join(self._target, manifest.NAME))


class _Reader:
    """Keeps to the limits on time, memory and disk."""

    def __init__(self, target: str, seconds: float) -> None:
        self._target, self._store = target, ArrayStore(target, None)
        self._deadline = _clock() + seconds
        self._bytes = self._text_bytes = self._copies = 0

    def read(self, change: _Change) -> WrittenFile:
        # An event file's name ends in the time, the host and the process.
        name = re.sub(rf"({re.escape(formats.EVENTS)})[^/]*$", r"\1", change.name)
        file = WrittenFile(
            name=os.path.join(change.folder.label, name),
            is_in_project=change.folder.is_project,
            kind="removed",
            digest="",
            copy="",
            arrays={},
            has_more=False,
        )
        if change.stamp:
            try:
                file["kind"] = self._kind_after_reading(change, change.stamp.size, file)
            except Exception:  # each library has errors of its own for a file that is not what its name says
                file["kind"], file["arrays"] = "opaque", {}
        return file

    def _kind_after_reading(self, change: _Change, size: int, file: WrittenFile) -> FileKind:
        path = os.path.join(change.folder.path, change.name)
        if _clock() >= self._deadline or self._bytes + size > _MAX_BYTES:
            return "unread"
        self._bytes += size
        file["digest"] = _digest(path)
        if _TRACKERS.intersection(change.name.split(os.sep)) or _is_in_saved_model(path):
            return "opaque"
        if read_arrays := formats.reader_of(path):
            for key, array in read_arrays(path, _MAX_ARRAY_BYTES):
                self._put(key, array, file)
                if _clock() >= self._deadline:
                    file["has_more"] = True
                    break
            return "arrays"
        if not formats.is_text(path):
            return "opaque"
        if self._text_bytes >= _MAX_TEXT_BYTES:
            return "unread"
        file["copy"] = self._copy(path, size)
        return "text"

    def _put(self, key: str, value: object, file: WrittenFile) -> None:
        array = np.asarray(value)
        if array.dtype.names:
            for field in array.dtype.names:
                self._put(f"{key} {field}".strip(), array[field], file)
        elif value is not None and array.dtype.kind in "OSUMm":
            words = repr(array.tolist()).encode(errors="backslashreplace")
            digest = hashlib.sha1(words, usedforsecurity=False).hexdigest()
            file["arrays"][key] = {"type": "array", "shape": list(array.shape), "value": digest}
        elif value is not None and self._store.size + array.nbytes <= _MAX_ARRAY_BYTES:
            file["arrays"][key] = self._store.put("array", array)
        else:
            file["has_more"] = True

    def _copy(self, path: str, size: int) -> str:
        self._copies += 1
        with open(path, "rb") as source, open(os.path.join(self._target, str(self._copies)), "wb") as copy:
            self._text_bytes += copy.write(source.read(manifest.HEAD_BYTES))
            source.seek(max(size - manifest.TAIL_BYTES, manifest.HEAD_BYTES))
            self._text_bytes += copy.write(source.read(manifest.TAIL_BYTES))
        return str(self._copies)


def _flush_open_files() -> None:
    """Python would at its exit, which no trial makes."""
    kinds = (
        io.TextIOWrapper,
        io.BufferedWriter,
        io.BufferedRandom,
        tf.io.gfile.GFile,
        tf.summary.SummaryWriter,
    )
    flushed = {
        kind for kind in set(map(type, gc.get_objects())) if any(base in kinds for base in kind.__mro__)
    }
    for file in [item for item in gc.get_objects() if type(item) in flushed]:
        with contextlib.suppress(ValueError, OSError, RuntimeError, tf.errors.OpError):  # it is closed
            file.flush()


def _digest(path: str) -> str:
    digest = hashlib.sha1(usedforsecurity=False)
    with open(path, "rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def _is_shard(change: _Change) -> bool:
    """A checkpoint is read through its index."""
    index = _SHARD.sub(".index", change.name)
    return index != change.name and os.path.exists(os.path.join(change.folder.path, index))


def _is_in_saved_model(path: str) -> bool:
    """Its graphs differ by design, and they decide what its variables are called."""
    folder, name = os.path.split(path)
    return name == "variables.index" and os.path.exists(os.path.join(folder, os.pardir, "saved_model.pb"))


def _shown(path: str, root: str) -> str:
    return os.path.relpath(path, root) if os.path.commonpath([path, root]) == root else path
