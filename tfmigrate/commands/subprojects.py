"""The settings of a repository in which sub-projects have a `[tool.tfmigrate]` of their own."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from tfmigrate.commands import config
from tfmigrate.errors import CannotProceed
from tfmigrate.source import discover


def settings(root: Path, paths: Sequence[Path], rules: Iterable[str]) -> dict[str, Any]:
    """Lists hold for their own folder. The other keys of a sub-project hold when every path is in it."""
    real, rules = [path.resolve() for path in paths], list(rules)
    merged = _with_paths_from(root, config.read(root, rules))
    for folder in _folders(root, real):
        name = folder.relative_to(root).as_posix()
        try:
            own = _from_the_root(name, _with_paths_from(folder, config.read(folder, rules)))
        except CannotProceed as error:
            raise CannotProceed(f"{name}/{error}") from error
        holds_all = all(path.is_relative_to(folder) for path in real)
        for key, value in own.items():
            if isinstance(value, tuple | frozenset) and not (holds_all and key == "configured_runs"):
                merged[key] = type(value)([*merged.get(key, ()), *value])
            elif holds_all:
                merged[key] = value
    return merged


def _folders(root: Path, paths: Sequence[Path]) -> list[Path]:
    """Those with a config that may concern the paths, outermost first."""
    files = [root / name for name in discover.project_files(root)] if any(map(Path.is_dir, paths)) else []
    inside = [file for file in files if any(map(file.is_relative_to, paths))]
    folders = {folder for path in (*paths, *inside) for folder in path.parents} - {root, *root.parents}
    return sorted(folder for folder in folders if _names_us(folder / "pyproject.toml"))


def _names_us(path: Path) -> bool:
    """A template's or a fixture's file need not be valid."""
    return path.is_file() and os.access(path, os.R_OK) and b"tfmigrate" in path.read_bytes()


def _with_paths_from(folder: Path, own: dict[str, Any]) -> dict[str, Any]:
    if "baseline" in own:
        own = own | {"baseline": Path(os.path.relpath(folder / own["baseline"]))}
    python = os.path.expanduser(own.get("python", ""))
    return own | {"python": str(folder / python)} if "/" in python else own


def _from_the_root(folder: str, own: dict[str, Any]) -> dict[str, Any]:
    def beneath(name: str) -> str:
        return os.path.join(folder, os.path.expanduser(name))

    rebased = {
        "exclude": lambda pattern: _pattern_beneath(folder, pattern),
        "configured_runs": lambda command: f"cd {shlex.quote(folder)} && {command}",
        "ignored": lambda rule: f"{folder}/{rule}",
        "link": beneath,
        "writable": beneath,
    }
    return {
        key: type(value)(map(rebased[key], value)) if key in rebased else value for key, value in own.items()
    }


def _pattern_beneath(folder: str, pattern: str) -> str:
    bare = pattern.removeprefix("!")
    if not bare.strip() or pattern.startswith("#"):
        return ""
    depth = "" if "/" in bare.rstrip("/") else "**/"
    escaped = re.sub(r"[*?\[\]\\]", r"\\\g<0>", folder)
    return f"{'!' * (bare != pattern)}/{escaped}/{depth}{bare.lstrip('/')}"
