"""Look at a failure from the project's innermost frame."""

from __future__ import annotations

import linecache
import pdb
import re
from collections.abc import Container
from types import TracebackType

from .describe import kind_of


def _innermost(error: BaseException, files: Container[str]) -> TracebackType | None:
    found, current = None, error.__traceback__
    while current:
        if current.tb_frame.f_code.co_filename in files:
            found = current
        current = current.tb_next
    return found


def tensors_on_line(error: BaseException, files: Container[str]) -> list[tuple[str, str]]:
    """The dtype and shape of each tensor or array that the failing line names."""
    place = _innermost(error, files)
    if place is None:
        return []
    frame, found = place.tb_frame, {}
    for dotted in re.findall(
        r"[A-Za-z_][\w.]*", linecache.getline(frame.f_code.co_filename, place.tb_lineno)
    ):
        name, *attributes = dotted.split(".")
        value = frame.f_locals.get(name, frame.f_globals.get(name))
        for attribute in attributes:
            if attribute in getattr(value, "__dict__", ()):
                name, value = f"{name}.{attribute}", vars(value)[attribute]
        if (kind := kind_of(value)) in ("tensor", "variable", "keras variable", "array"):
            dtype = getattr(value, "dtype", "?")
            found[name] = f"a {getattr(dtype, 'name', dtype)} {kind} of shape {getattr(value, 'shape', '?')}"
    return list(found.items())


def debug(error: BaseException, files: Container[str]) -> None:
    if place := _innermost(error, files):
        place.tb_next = None
    pdb.post_mortem(error.__traceback__)
