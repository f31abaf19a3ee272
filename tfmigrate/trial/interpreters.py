"""Find the project's own Python, which need not be the one that runs tfmigrate."""

from __future__ import annotations

import os
import shutil
import stat
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from tfmigrate.errors import CannotProceed

# These keep a project's environment outside it, under a name made from its path.
_MANAGERS = {"poetry": ("poetry.lock", "env", "info", "--path"), "pipenv": ("Pipfile", "--venv")}


def of_project(folder: Path, named: str = "") -> str:
    """The first that has TensorFlow, for code in `folder`."""
    if named:
        found = shutil.which(os.path.expanduser(named))
        if found is None:
            raise CannotProceed(f"{named}: there is no such Python.")
        return os.path.abspath(found)
    return next((str(python) for python in _candidates(folder) if _has_tensorflow(python)), sys.executable)


def _candidates(folder: Path) -> Iterator[Path]:
    if active := os.environ.get("VIRTUAL_ENV"):
        yield Path(active, "bin", "python")
    for parent in (folder, *folder.parents):
        if parent != folder and parent.stat().st_mode & stat.S_IWOTH:
            break  # what lies in a folder such as /tmp may be anyone's
        yield from (parent / name / "bin" / "python" for name in (".venv", "venv"))
        for manager, (mark, *_) in _MANAGERS.items():
            if (parent / mark).exists():
                yield from (Path(home, "bin", "python") for home in environment_of(manager, parent).values())
        if (parent / ".git").exists() or parent == Path.home():
            break
    yield Path(sys.executable)
    yield from (Path(found) for name in ("python", "python3") if (found := shutil.which(name)))


def environment_of(manager: str, folder: Path) -> dict[str, str]:
    """What makes a manager use the environment of `folder` in a copy of that folder too."""
    if manager not in _MANAGERS or not shutil.which(manager):
        return {}
    asked = subprocess.run([manager, *_MANAGERS[manager][1:]], cwd=folder, capture_output=True, text=True)
    return {} if asked.returncode else {"VIRTUAL_ENV": asked.stdout.strip()}


def _has_tensorflow(python: Path) -> bool:
    if not python.exists():
        return False
    if any(python.parent.parent.glob("lib/*/site-packages/tensorflow")):
        return True
    asking = "import importlib.util, sys; sys.exit(not importlib.util.find_spec('tensorflow'))"
    return subprocess.run([python, "-c", asking], cwd=os.sep, capture_output=True).returncode == 0
