"""Where the kernel confines nothing: refuse the writes of Python, and of TensorFlow's and HDF5's usual writers."""

from __future__ import annotations

import contextlib
import errno
import functools
import importlib
import inspect
import os
import sys
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

_WRITE_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND
# Audit events that change the file system, and the position of each path that they change.
_CHANGES = {
    "os.remove": (0,),
    "os.rmdir": (0,),
    "os.rename": (0, 1),
    "os.truncate": (0,),
    "os.link": (1,),
    "os.symlink": (1,),
    "shutil.rmtree": (0,),
}
Check = Callable[[Any], None]


def guard(writable: Sequence[str]) -> None:
    allowed = [folder.rstrip(os.sep) + os.sep for folder in (*writable, "/dev", "/proc")]

    def check(path: Any) -> None:
        if isinstance(path, (str, bytes, os.PathLike)):
            real = os.path.realpath(os.fsdecode(path))
            if not (real + os.sep).startswith(tuple(allowed)):
                raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), real)

    def audit(event: str, args: tuple[Any, ...]) -> None:
        is_new_folder = event == "os.mkdir" and not os.path.exists(args[0])
        writes_first = is_new_folder or (event == "open" and args[2] & _WRITE_FLAGS)
        for position in (0,) if writes_first else _CHANGES.get(event, ()):
            check(args[position])

    _guard_native(check)
    sys.addaudithook(audit)


def _guard_native(check: Check) -> None:
    gfile = tf.io.gfile
    writers = [
        (tf.train.Checkpoint, "write", "file_prefix"),
        (tf.train.Checkpoint, "save", "file_prefix"),
        (tf.train.CheckpointManager, "save", "self"),
        (tf.saved_model, "save", "export_dir"),
        (tf.data.Dataset, "save", "path"),
        (tf.data.Dataset, "cache", "filename"),
        (tf.summary, "create_file_writer", "logdir"),
        (tf.io.TFRecordWriter, "__init__", "path"),
        (tf.io, "write_file", "filename"),
        (gfile.GFile, "__init__", "name"),
        (gfile, "copy", "dst"),
        (gfile, "rename", "src"),
        (gfile, "rename", "dst"),
        *((gfile, name, "path") for name in ("remove", "rmtree", "mkdir", "makedirs")),
    ]
    with contextlib.suppress(ImportError):
        writers.append((importlib.import_module("h5py").File, "__init__", "name"))
    for holder, name, parameter in writers:
        setattr(holder, name, _checked(getattr(holder, name), parameter, check))


def _checked(writer: Any, parameter: str, check: Check) -> Any:
    signature = inspect.signature(writer)

    @functools.wraps(writer)
    def checked(*args: Any, **kwargs: Any) -> Any:
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        if bound.arguments.get("mode") not in ("r", "rb"):
            path = bound.arguments[parameter]
            check(path.directory if parameter == "self" else path)
        return writer(*args, **kwargs)

    return checked
