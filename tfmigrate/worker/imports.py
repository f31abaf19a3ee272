"""Make the scratch copy the code that runs."""

from __future__ import annotations

import importlib.machinery
import importlib.util
import os
import sys
from collections.abc import Callable
from types import CodeType
from typing import Any


def install(real_root: str, root: str, compile_probed: Callable[[str], CodeType | None]) -> None:
    def moved(path: str) -> str:
        real = os.path.realpath(path)
        if not _inside(real, real_root) or _inside(real, root):
            return path
        # A virtual environment inside the project is only linked, so it stays where it is.
        copy = root + real[len(real_root) :]
        return copy if os.path.exists(copy) and os.path.realpath(copy) != real else path

    class EditableInstallFinder:
        """`pip install -e` finds packages through `sys.path` or through a finder of its own."""

        def __init__(self) -> None:
            self._sought: set[str] = set()

        def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
            # Another finder may ask all the others too, and so this one again.
            if name in self._sought:
                return None
            self._sought.add(name)
            try:
                return self._in_copy(name, path, target)
            finally:
                self._sought.discard(name)

        def _in_copy(self, name: str, path: Any, target: Any) -> Any:
            for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
                spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
                if spec is None:
                    continue
                if not spec.has_location or not spec.origin or moved(spec.origin) == spec.origin:
                    return spec
                folders = spec.submodule_search_locations
                return importlib.util.spec_from_file_location(
                    name,
                    moved(spec.origin),
                    submodule_search_locations=None if folders is None else [moved(f) for f in folders],
                )
            return None

    loader = importlib.machinery.SourceFileLoader
    get_code = loader.get_code

    def get_probed_code(self: Any, name: str) -> CodeType | None:
        return compile_probed(self.get_filename(name)) or get_code(self, name)

    if root != real_root:
        sys.path[:] = [moved(entry) if entry else entry for entry in sys.path]
        sys.meta_path.insert(0, EditableInstallFinder())
    loader.get_code = get_probed_code  # type: ignore[method-assign, assignment]


def _inside(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip(os.sep) + os.sep)
