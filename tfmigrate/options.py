"""What the user asked for, from flags and config together."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path


def _refuse(question: str) -> bool:
    return False


def _quiet(message: str) -> None:
    pass


@dataclass(frozen=True)
class Options:
    root: Path
    cwd: Path
    paths: tuple[Path, ...]
    runs: tuple[str, ...] = ()
    configured_runs: tuple[str, ...] = ()  # these run from the root
    exclude: tuple[str, ...] = ()
    link: tuple[str, ...] = ()
    ignored: frozenset[str] = frozenset()
    tolerance: float = 1e-4
    budget: float = 300.0
    min_speedup: float = 1.1
    horizon: float = 1800.0
    xla: bool = True
    verify: bool = True
    only: tuple[str, ...] = ()
    shard: tuple[int, int] = (1, 1)
    jobs: int = 1
    debug: bool = False
    confirm: Callable[[str], bool] = field(default=_refuse, compare=False, repr=False)
    progress: Callable[[str], None] = field(default=_quiet, compare=False, repr=False)
    log: Callable[[str], None] | None = field(default=None, compare=False, repr=False)
