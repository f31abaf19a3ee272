"""Which way this machine has of keeping a trial's writes from real files."""

from __future__ import annotations

import functools
import importlib.util
import json
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import get_args

from tfmigrate.errors import CannotProceed
from tfmigrate.trial import scratch
from tfmigrate.trial.server import BOOT
from tfmigrate.worker.messages import Confinement, ConfinementMethod

UNPROTECTED = (
    "This system cannot confine the workload. Python's writes outside the scratch copy are refused, and so are those "
    "of TensorFlow's usual writers and of h5py. What a subprocess or other native code writes there is real."
)
_VARIABLE = "TFMIGRATE_CONFINEMENT"


def method() -> ConfinementMethod:
    """The best that works here, or that the user allows."""
    methods: tuple[ConfinementMethod, ...] = get_args(ConfinementMethod)
    best = os.environ.get(_VARIABLE) or methods[0]
    if best not in methods:
        raise CannotProceed(f"{_VARIABLE}={best}: the choices are {', '.join(methods)}.")
    return next(found for found in methods[methods.index(best) :] if found == "none" or _works(found))


def of(chosen: ConfinementMethod, writable: Sequence[Path], tree: Path, root: Path) -> Confinement:
    library = importlib.util.find_spec("landlock") if chosen == "landlock" else None
    return Confinement(
        method=chosen,
        writable=list(map(str, writable)),
        tree=str(tree),
        root=str(root),
        library=library and library.origin or "",
    )


@functools.cache
def _works(candidate: ConfinementMethod) -> bool:
    if sys.platform != "linux":
        return False
    with scratch.folder() as folder:
        own, root = folder / "trial", folder / "project"
        (own / "tree").mkdir(parents=True)
        root.mkdir()
        settings = json.dumps(of(candidate, [own], own / "tree", root))
        outside = folder / "written"
        command = [
            sys.executable,
            "-I",
            "-S",
            "-B",
            str(BOOT),
            "--confinement",
            settings,
            str(own),
            str(outside),
        ]
        return subprocess.run(command, capture_output=True).returncode == 0 and not outside.exists()
