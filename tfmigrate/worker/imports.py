"""Make the scratch copy the code that runs, and keep the workload out of the real project."""

from __future__ import annotations

import errno
import importlib.machinery
import importlib.util
import os
import sys
from collections.abc import Callable
from types import CodeType
from typing import Any

_WRITE_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND
# Audit events that change the file system, and the position of each path that they change.
_CHANGES = {
    "os.remove": (0,),
    "os.rmdir": (0,),
    "os.rename": (0, 1),
    "os.truncate": (0,),
    "os.mkdir": (0,),
    "shutil.rmtree": (0,),
}


def install(real_root: str, root: str, compile_probed: Callable[[str], CodeType | None]) -> None:
    def moved(path: str) -> str:
        real = os.path.realpath(path)
        if not _inside(real, real_root) or _inside(real, root):
            return path
        # A virtual environment inside the project is not copied, so it stays where it is.
        copy = root + real[len(real_root) :]
        return copy if os.path.lexists(copy) else path

    class EditableInstallFinder:
        """`pip install -e` finds packages through `sys.path` or through a finder of its own."""

        def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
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

    sys.path[:] = [moved(entry) if entry else entry for entry in sys.path]
    sys.meta_path.insert(0, EditableInstallFinder())
    loader.get_code = get_probed_code  # type: ignore[method-assign, assignment]


def guard_writes(real_root: str, root: str) -> None:
    """Refuse Python's own writes to the real project, by absolute path or through a linked folder."""

    def audit(event: str, args: tuple[Any, ...]) -> None:
        opens_for_writing = event == "open" and args[2] & _WRITE_FLAGS
        positions = (0,) if opens_for_writing else _CHANGES.get(event, ())
        for position in positions:
            if not isinstance(args[position], (str, bytes, os.PathLike)):
                continue
            real = os.path.realpath(os.fsdecode(args[position]))
            if event == "os.mkdir" and os.path.exists(real):
                continue
            if _inside(real, real_root):
                raise PermissionError(errno.EACCES, "tfmigrate keeps trials out of the real project", real)

    # A project that holds the temporary folder would have every temporary file refused.
    if not _inside(root, real_root):
        sys.addaudithook(audit)


def _inside(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip(os.sep) + os.sep)
