"""On Linux, keep hold of every process that a workload starts, even in a session of its own."""

from __future__ import annotations

import contextlib
import ctypes
import glob
import os
import signal
import sys
from collections.abc import Container

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36


def end_with_parent() -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def adopt() -> None:
    """A descendant whose parent ends becomes a child of this process."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1)


def end(spared: Container[int] = ()) -> None:
    """Each child that ends hands its own to this process."""
    while found := [child for child in _children() if child not in spared]:
        for child in found:
            try:
                os.kill(child, signal.SIGKILL)
                os.waitpid(child, 0)
            except OSError:
                return  # it is another user's, as under sudo


def _children() -> list[int]:
    found = []
    for path in glob.glob("/proc/[0-9]*/stat"):
        with contextlib.suppress(OSError, IndexError), open(path, "rb") as file:
            if int(file.read().rpartition(b")")[2].split()[1]) == os.getpid():
                found.append(int(path.split("/")[2]))
    return found
