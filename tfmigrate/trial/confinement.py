"""Which ways this machine has of keeping a trial from real files and from servers."""

from __future__ import annotations

import functools
import importlib.util
import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import get_args

from tfmigrate.errors import CannotProceed
from tfmigrate.trial import scratch, syscalls
from tfmigrate.worker.messages import Confinement, ConfinementMethod

UNPROTECTED = (
    "This system cannot confine the workload. Python's writes outside the scratch copy are refused, and so are those "
    "of TensorFlow's usual writers and of h5py. What a subprocess or other native code writes there is real."
)
UNFILTERED = (
    "This system cannot keep the workload off the network. Python's `socket` is stopped in the workload's own process. "
    "What a subprocess or native code sends, it sends in every trial."
)
BOOT = Path(__file__).parent.parent / "worker" / "boot.py"
_OWN_PYTHON = (sys.executable, "-I", "-S", "-B", str(BOOT))
_VARIABLE = "TFMIGRATE_CONFINEMENT"
_PATH = re.compile(r"""(?<=[\s'"‘])(?:\.\.)?/[^'"’;:]+""")
_OLDEST_FILTERING_KERNEL = (5, 9)
# Devices and sockets do not work through an overlay, and no workload has a reason to write to the rest.
_SYSTEM = (
    "/proc",
    "/sys",
    "/dev",
    "/run",
    "/usr",
    "/etc",
    "/boot",
    "/snap",
    "/bin",
    "/sbin",
    "/lib",
    "/lib64",
)


def method() -> ConfinementMethod:
    """The best that works here, or that the user allows."""
    methods: tuple[ConfinementMethod, ...] = get_args(ConfinementMethod)
    best = os.environ.get(_VARIABLE) or methods[0]
    if best not in methods:
        raise CannotProceed(f"{_VARIABLE}={best}: the choices are {', '.join(methods)}.")
    return next(found for found in methods[methods.index(best) :] if found == "none" or _works(found))


def of(
    chosen: ConfinementMethod,
    writable: Sequence[Path],
    tree: Path,
    root: Path,
    covered: Iterable[Path] = (),
    sockets: Iterable[str] = (),
) -> Confinement:
    library = importlib.util.find_spec("landlock") if chosen == "landlock" else None
    return Confinement(
        method=chosen,
        writable=list(map(str, writable)),
        covered=list(map(str, covered)),
        sockets=list(sockets),
        tree=str(tree),
        root=str(root),
        library=library and library.origin or "",
    )


def usually_written(root: Path, linked: Iterable[Path]) -> set[Path]:
    """Where a workload keeps caches, temporary files and results, and where the project's links lead."""
    usual = (os.path.expanduser("~"), tempfile.gettempdir(), "/tmp", "/dev/shm")
    folders = {Path(path).resolve() for path in usual} | {root, root.parent}
    folders |= {path if path.is_dir() else path.parent for path in linked}
    return {path for path in folders if path.is_dir() and (path == root or _may_cover(path))}


def refused_folder(failure: str, cwd: Path) -> Path | None:
    """The folder that an overlay would have to cover for a write to succeed."""
    paths = _PATH.findall(failure) if "Read-only file system" in failure else []
    folders = (folder for path in paths for folder in Path(os.path.realpath(cwd / path)).parents)
    return next((folder for folder in folders if os.path.isdir(folder) and _may_cover(folder)), None)


def _may_cover(path: Path) -> bool:
    return path == Path("/dev/shm") or (path != path.parent and not any(map(path.is_relative_to, _SYSTEM)))


def filtered(command: Sequence[str], gate: str) -> list[str]:
    """A command that runs `command` with the kernel asking at `gate`, if it can."""
    if not can_filter():
        return list(command)
    also = syscalls.RENAMES if landlock_refuses_moves() else ()
    return [*_OWN_PYTHON, "--filtered", gate, " ".join(also), *command]


@functools.cache
def can_filter() -> bool:
    if sys.platform != "linux":
        return False
    if tuple(map(int, re.findall(r"\d+", os.uname().release)[:2])) < _OLDEST_FILTERING_KERNEL:
        return False
    # An address has to be read from the trial's memory, which Yama may keep even from its parent.
    yama = Path("/proc/sys/kernel/yama/ptrace_scope")
    if yama.exists() and int(yama.read_text()) > (1 if os.geteuid() else 2):
        return False
    return subprocess.run([*_OWN_PYTHON, "--filter"], capture_output=True).returncode == 0


@functools.cache
def landlock_refuses_moves() -> bool:
    """Between folders, as it does before Linux 5.19. The gate then makes them."""
    try:
        return bool(importlib.import_module("landlock").landlock_abi_version() == 1)
    except (ImportError, OSError):
        return False


@functools.cache
def _works(candidate: ConfinementMethod) -> bool:
    if sys.platform != "linux":
        return False
    if candidate == "landlock" and landlock_refuses_moves() and not can_filter():
        return False
    with scratch.folder() as folder:
        own, root = folder / "trial", folder / "project"
        (own / "tree").mkdir(parents=True)
        root.mkdir()
        settings = json.dumps(of(candidate, [own], own / "tree", root, [folder]))
        outside = folder / "written"
        command = [*_OWN_PYTHON, "--confinement", settings, str(own), str(outside)]
        return subprocess.run(command, capture_output=True).returncode == 0 and not outside.exists()
