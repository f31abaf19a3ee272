"""TensorFlow is imported before the workload runs, so what the workload sets for that import is set ahead of it.

A workload's first trial finds those settings: it looks at the environment when the workload comes to the import.
"""

from __future__ import annotations

import builtins
import importlib
import json
import os
from collections.abc import Mapping
from typing import Any

VARIABLE, FILE = "TFMIGRATE_AT_IMPORT", "at-import.json"
_LIBRARIES = ("tensorflow", "keras", "tf_keras")
# What Python code reads is seen. These are read by native code.
_NATIVE = (
    "TF_", "CUDA_", "NVIDIA_", "XLA_", "OMP_", "MKL_", "OPENBLAS_", "ONEDNN_", "DNNL_", "NPY_", "HDF5_", "GRPC_",
    "PROTOCOL_BUFFERS_",
)  # fmt: skip
_Environ: Any = type(os.environ)
_get = _Environ.__getitem__
_read: set[str] = set()
_original: dict[str, str | None] = {}


def apply(settings: Mapping[str, str | None]) -> None:
    """Until `begin`, before which TensorFlow is imported and set up."""

    def get(environ: Any, name: str) -> Any:
        _read.add(name)
        return _get(environ, name)

    for name in settings:
        _original.setdefault(name, os.environ.get(name))
    _set(settings)
    _Environ.__getitem__ = get


def begin(folder: str | None) -> None:
    """The workload gets the environment that it was started with. With a `folder`, its settings are looked for."""
    _Environ.__getitem__ = _get
    _set(_original)
    if folder:
        _stop_if_set_otherwise(folder)


def _set(settings: Mapping[str, str | None]) -> None:
    for name, value in settings.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


def _stop_if_set_otherwise(folder: str) -> None:
    """No finder hears of the import of a module that is loaded already."""
    before, worker = dict(os.environ), os.getpid()
    import_, import_module = builtins.__import__, importlib.import_module
    is_over = False

    def look(name: str) -> None:
        nonlocal is_over
        if is_over or name.partition(".")[0] not in _LIBRARIES or os.getpid() != worker:
            return
        is_over = True
        if builtins.__import__ is by_statement:
            builtins.__import__ = import_
        if importlib.import_module is by_name:
            importlib.import_module = import_module
        changed = {own for own, _ in before.items() ^ os.environ.items() if _matters(own)}
        if changed:
            with open(os.path.join(folder, FILE), "w", encoding="utf-8") as file:
                json.dump({own: os.environ.get(own) for own in sorted(changed)}, file)
            os._exit(0)

    def by_statement(
        name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> Any:
        if not level:
            look(name)
        return import_(name, globals, locals, fromlist, level)

    def by_name(name: str, package: str | None = None) -> Any:
        look(name)
        return import_module(name, package)

    builtins.__import__, importlib.import_module = by_statement, by_name


def _matters(name: str) -> bool:
    """How much is logged does not, and nearly every script sets it."""
    return (name in _read or name.startswith(_NATIVE)) and "LOG_LEVEL" not in name
