"""What the user asked for, from flags and config together. A command hands each stage only the part that it needs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from tfmigrate.results import Conversion


@dataclass(frozen=True)
class Inputs:
    """What to read."""

    root: Path
    cwd: Path
    paths: tuple[Path, ...]
    exclude: tuple[str, ...] = ()
    force_exclude: bool = False  # for named files too
    ignored: frozenset[str] = frozenset()  # rules; a sub-project's have its folder before them
    baseline: Path | None = None  # of the findings that `scan` and `check` accept
    calls: tuple[tuple[str, str], ...] = ()  # what the project says that each of these library functions does


@dataclass(frozen=True)
class Running:
    """What to run, and how."""

    runs: tuple[str, ...] = ()
    configured_runs: tuple[str, ...] = ()  # these run from the root
    python: str = ""
    link: tuple[str, ...] = ()
    writable: tuple[str, ...] = ()  # folders that trials really write to
    network: tuple[str, ...] = ()  # the servers that trials may reach
    shard: tuple[int, int] = (1, 1)
    jobs: int = 1
    debug: bool = False


@dataclass(frozen=True)
class Limits:
    """How long `convert` may take, which also sets each trial's length, and how far numbers may be off."""

    budget: float = 300.0
    tolerance: float = 1e-4


@dataclass(frozen=True)
class Choice:
    """Which changes to keep."""

    min_speedup: float = 1.1
    horizon: float = 1800.0
    xla: bool = True
    verify: bool = True
    only: tuple[str, ...] = ()

    @property
    def levers_off(self) -> tuple[str, ...]:
        """A flag that turns a lever off has the lever's name."""
        return tuple(flag.name for flag in fields(self) if getattr(self, flag.name) is False)


class Dialogue:
    """How a command talks to its user while it works. This one says nothing, and agrees to run nothing."""

    is_verbose = False

    def confirm(self, question: str) -> bool:
        return False

    def permit(self, question: str) -> bool:
        """Like `confirm`, for what `--yes` does not answer."""
        return False

    def progress(self, message: str, *, is_minor: bool = False) -> None:
        """Say what is being done. A minor step is not worth a line in a log file."""

    def review(self, conversions: Sequence[Conversion]) -> Sequence[Conversion]:
        """The changes that the user accepts."""
        return conversions

    def tell(self, words: str) -> None:
        """Say what has been done."""

    def warn(self, words: str) -> None:
        """Say something once, at once."""

    def pause(self) -> None:
        """Leave the terminal to something else until the next `progress`."""

    def log(self, words: str) -> None:
        """Say what only `--verbose` shows."""


@dataclass(frozen=True)
class Options:
    inputs: Inputs
    running: Running = Running()
    limits: Limits = Limits()
    choice: Choice = Choice()
    dialogue: Dialogue = field(default_factory=Dialogue, compare=False, repr=False)

    @staticmethod
    def of(dialogue: Dialogue | None = None, **settings: Any) -> Options:
        """From flags and config keys, each under the name of its field."""

        def taken_by(part: Any) -> Any:
            names = [own.name for own in fields(part) if own.name in settings]
            return part(**{name: settings.pop(name) for name in names})

        inputs, running, limits, choice = map(taken_by, (Inputs, Running, Limits, Choice))
        if settings:
            raise TypeError(f"unknown options: {', '.join(settings)}")
        return Options(inputs, running, limits, choice, dialogue or Dialogue())
