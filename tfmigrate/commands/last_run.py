"""Keep what a project's last `profile` or `convert` saw, for `explain`."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path

from tfmigrate import __version__
from tfmigrate.analysis.program.project import Project
from tfmigrate.commands import cache
from tfmigrate.judge.runner import Runner
from tfmigrate.worker.observation import Observation


@dataclass(frozen=True)
class LastRun:
    sources: str  # a digest
    commands: list[str]
    observations: list[Observation]
    results: dict[str, str] = field(default_factory=dict)  # what became of each region, in a sentence

    def fits(self, project: Project) -> bool:
        return self.sources == _digest(project)


def store(root: Path, runner: Runner, results: Mapping[str, str] | None = None) -> None:
    """Without `results`, earlier ones stand for as long as the code does."""
    if results is None:
        earlier = load(root)
        results = earlier.results if earlier and earlier.fits(runner.original) else {}
    commands = [baseline.workload.command for baseline in runner.baselines]
    observations = [baseline.observation for baseline in runner.baselines]
    cache.write(_name(root), asdict(LastRun(_digest(runner.original), commands, observations, dict(results))))


def load(root: Path) -> LastRun | None:
    stored = cache.read(_name(root))
    return LastRun(**stored) if stored else None


def _name(root: Path) -> str:
    return f"last-{hashlib.sha256(os.fsencode(root) + __version__.encode()).hexdigest()}"


def _digest(project: Project) -> str:
    texts = sorted((path, module.text) for path, module in project.modules.items())
    return hashlib.sha256(ascii(texts).encode()).hexdigest()
