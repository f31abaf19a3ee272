"""How much memory the machine, or the container that tfmigrate runs in, has free for trials."""

from __future__ import annotations

import contextlib
import functools
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

import psutil

_RESERVE_SHARE, _MAX_RESERVE = 0.1, 1_000_000_000
_BYTES_A_SECOND = 8e9  # faster than a process can fill new pages
_RELEASE_SECONDS = 5
# For each version of control groups: its limit, its use, and how it names the file cache that it could drop.
_FILES = {
    "cgroup2": ("memory.max", "memory.current", ("active_file", "inactive_file")),
    "cgroup": (
        "memory.limit_in_bytes",
        "memory.usage_in_bytes",
        ("total_active_file", "total_inactive_file"),
    ),
}


def free() -> int:
    return min((psutil.virtual_memory().available, *_left_in(_groups(Path("/proc/self")))))


def room_for(peak_bytes: int) -> int:
    """How many trials of that size fit, with room for each to double."""
    return max(free() // (2 * peak_bytes), 1)


class Cap:
    """Trials may take what is free, less a reserve.

    It is watched, since a limit on address space counts what TensorFlow's threads and CUDA map and never use.
    """

    def __init__(self) -> None:
        self.is_passed(is_idle=True)

    def is_passed(self, is_idle: bool) -> bool:
        left = free()
        if is_idle:
            self._without_trials = left
        reserve = min(_RESERVE_SHARE * self._without_trials, _MAX_RESERVE)
        self.seconds_to_spare = min(max((left - reserve) / _BYTES_A_SECOND, 0.01), 1.0)
        return left < reserve


def largest(trials: Iterable[int]) -> tuple[int, int] | None:
    """Its process id, and the bytes that it holds with its subprocesses."""
    sizes = {pid: sum(_sizes(pid)) for pid in trials}
    return max(sizes.items(), key=lambda pair: pair[1]) if any(sizes.values()) else None


def wait_for_release(pid: int) -> None:
    """Another trial is not to be ended for the same shortage."""
    limit = time.monotonic() + _RELEASE_SECONDS
    while psutil.pid_exists(pid) and time.monotonic() < limit:
        time.sleep(0.01)


def _sizes(pid: int) -> Iterator[int]:
    with contextlib.suppress(psutil.Error):
        trial = psutil.Process(pid)
        for process in (trial, *trial.children(recursive=True)):
            with contextlib.suppress(psutil.Error):
                yield process.memory_info().rss


@functools.cache
def _groups(process: Path) -> tuple[tuple[str, Path], ...]:
    """The version and the folder of the process's control group for memory, and of each above it."""
    try:
        memberships = [line.split(":", 2) for line in (process / "cgroup").read_text().splitlines()]
        mounts = [line.split() for line in (process / "mountinfo").read_text(errors="replace").splitlines()]
    except OSError:
        return ()
    found = []
    for _, controllers, path in memberships:
        version = "cgroup" if controllers else "cgroup2"
        for _, _, _, top, point, *_, kind, _, options in mounts:
            is_for_memory = not controllers or "memory" in set(controllers.split(",")) & set(
                options.split(",")
            )
            if kind == version and is_for_memory and Path(path).is_relative_to(top):
                inner = Path(path).relative_to(top)
                found += [(version, Path(point, folder)) for folder in (inner, *inner.parents)]
    return tuple(found)


def _left_in(groups: Iterable[tuple[str, Path]]) -> Iterator[int]:
    for version, folder in groups:
        limit, used, cache = _FILES[version]
        with contextlib.suppress(OSError, ValueError):  # it has no limit
            left = int((folder / limit).read_text()) - int((folder / used).read_text())
            counts = dict(line.split() for line in (folder / "memory.stat").read_text().splitlines())
            yield left + sum(int(counts.get(name, 0)) for name in cache)
