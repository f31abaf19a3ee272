"""Run the workloads: once to see what they do, and then on as many versions of the program as need trying."""

from __future__ import annotations

import os
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from tfmigrate.analysis.interpreter.interpret import Analysis
from tfmigrate.analysis.interpreter.observed import Observations
from tfmigrate.analysis.program.nodes import end_position, position
from tfmigrate.analysis.program.project import Project
from tfmigrate.analysis.state import graphs
from tfmigrate.analysis.state.graphs import Graph
from tfmigrate.analysis.state.region import Region
from tfmigrate.boundary.carriers import global_variable
from tfmigrate.errors import CannotProceed
from tfmigrate.judge import baseline, diagnose, training_loops
from tfmigrate.judge.baseline import Baseline
from tfmigrate.options import Dialogue, Limits, Running
from tfmigrate.plan import switched_off
from tfmigrate.source import notebook
from tfmigrate.trial import memory
from tfmigrate.trial.launch import Launcher, ScratchCopy, Trial
from tfmigrate.trial.workload import Workload
from tfmigrate.worker.messages import EagerModel, ObserveSettings, ProbeSite, TimeitSpan

_CALLBACKS = ("py_function", "numpy_function")
_GRACE_SECONDS = 30
_USUAL_PEAK_BYTES = 600_000_000  # of a small program with TensorFlow loaded
_WORTH_WAITING_FOR = 1 / 20  # of the budget


@dataclass(frozen=True)
class Version:
    """The user's program, or an edited form of it, with the functions whose `tf.function` is to run eagerly."""

    project: Project
    eager: frozenset[str] = frozenset()
    graph_types: bool = False  # those still take and give tensors, as their graphs do
    eager_keras: bool = False  # so do the steps of `fit`, `evaluate` and `predict`

    @property
    def eager_graphs(self) -> list[Graph]:
        functions = filter(None, map(self.project.scope, sorted(self.eager)))
        return [graph for function in functions for graph in graphs.of_function(self.project, function)]


@dataclass(frozen=True)
class Runner:
    """Runs a workload on any version of the program. `observed` gives one that has a baseline for each."""

    original: Project
    launcher: Launcher
    running: Running
    limits: Limits
    dialogue: Dialogue
    extra_files: Mapping[str, bytes]
    observations: Observations = field(default_factory=Observations)
    baselines: tuple[Baseline, ...] = ()
    whole_runs: dict[Hashable, Trial] = field(default_factory=dict)  # a cache

    @property
    def patience(self) -> float:
        return 2 * self.limits.budget + _GRACE_SECONDS

    @property
    def device(self) -> str:
        return self.baselines[-1].device

    def room_for_trials(self) -> int:
        """How many fit into the memory that is free. A GPU's is taken to hold one."""
        if self.device != "CPU":
            return 1
        return memory.room_for(max(baseline.peak_bytes for baseline in self.baselines))

    def observed(self, workloads: Sequence[Workload], targets: Sequence[str], version: Version) -> Runner:
        observations = Observations()
        baselines = []
        for index, (workload, trial) in enumerate(self._first_trials(workloads, targets, version)):
            if trial.failure:
                message = diagnose.workload_failure(self.original, workload, trial)
                self.debug(workload, version, message)
                raise CannotProceed(message)
            baselines.append(baseline.of(self.original, workload, trial))
            observations.add(self.original, index, baselines[-1].observation)
        return replace(self, observations=observations, baselines=tuple(baselines))

    def reaching(self, region: Region) -> list[int]:
        """The workloads that run a region, the busiest first."""
        runs = region.activity.by_workload
        return sorted((index for index in runs if runs[index]), key=lambda index: -runs[index])

    def timeit_seconds(self, region: Region) -> float:
        """The time of the statements under timeit that ran a region; zero if none did."""
        if not any(first.repeats for first in self.baselines):
            return 0.0
        own = Region.find(Analysis(self.original, self.observations), region.key)
        if own is None:
            return 0.0
        return sum(first.timeit_seconds(own.module.path, position(own.node)) for first in self.baselines)

    def share(self, region: Region) -> float:
        """Of the shortest workload that runs it. Under timeit, nothing but those statements counts."""
        whole = min(self.baselines[index].seconds for index in self.reaching(region))
        around = min(self.timeit_seconds(region) or whole, whole)
        return region.activity.seconds / around if around else 1.0

    def debug(self, workload: Workload, version: Version, message: str) -> None:
        """Under `--pdb`, let the user look at a failure."""
        if self.running.debug:
            self.dialogue.pause()
            self.launcher.debug(workload, self.copy_of(version), message)

    def copy_of(
        self, version: Version, sites: Sequence[ProbeSite] = (), following: Baseline | None = None
    ) -> ScratchCopy:
        """With `following`, it leaves loops early and repeats statements just as that baseline did."""
        project = version.project
        return ScratchCopy(
            overlay={**self.extra_files, **self._overlay(project)},
            sites=tuple(sites),
            caps=tuple(self._caps(project, following)) if following else (),
            added_variables=tuple(self._added_variables(project)),
            undecorated=tuple(graph.place for graph in version.eager_graphs),
            graph_types=version.graph_types,
            eager_keras=version.eager_keras,
            timeit_spans=tuple(_timeit_spans(project)),
            repeats=following.repeats if following else None,
        )

    def _first_trials(
        self, workloads: Sequence[Workload], targets: Sequence[str], version: Version
    ) -> Iterator[tuple[Workload, Trial]]:
        seconds, waiting, largest = self.limits.budget / 3, list(workloads), _USUAL_PEAK_BYTES
        observed = self._worth_observing(targets)
        loops = training_loops.of(self.original, self._within_reach(workloads, targets, observed))
        # A model's steps also show how long they wait for a dataset that calls Python.
        is_fed_by_python = any(
            word in self.original.modules[path].text for path in targets for word in _CALLBACKS
        )
        models = [
            EagerModel(path=module.path, first=call.lineno, end=[*end_position(call)])
            for module, call in switched_off.watched_models(
                self.original, targets, version.eager_keras or is_fed_by_python
            )
        ]
        while waiting:
            jobs = min(self.running.jobs, memory.room_for(largest))
            started, batch, waiting = [], waiting[:jobs], waiting[jobs:]
            for workload in batch:
                self.dialogue.progress(f"Running {workload.command}")
                settings = ObserveSettings(
                    mode="observe",
                    observed=observed,
                    awaited=self._awaited(workload),
                    leaves_loops=True,
                    patience=self.limits.budget * _WORTH_WAITING_FOR,
                    training_loops=loops,
                    eager_models=models,
                    seconds=seconds,
                )
                started.append(
                    (workload, settings, self.launcher.start(workload, self.copy_of(version), settings))
                )
            ended = [process.wait(seconds + _GRACE_SECONDS) for _, _, process in started]
            for (workload, settings, _), trial in zip(started, ended, strict=True):
                if trial.failure and trial.failure.is_for_memory and len(batch) > 1:
                    alone = self.launcher.start(workload, self.copy_of(version), settings)
                    trial = alone.wait(seconds + _GRACE_SECONDS)
                largest = max(largest, trial.peak_bytes)
                if trial.failure and baseline.was_shortened(trial):
                    trial = self._unshortened(workload, version, settings)
                yield workload, trial

    def _unshortened(self, workload: Workload, version: Version, settings: ObserveSettings) -> Trial:
        """The program may count on its loops' ends. If they are far off, it is stopped in the first long one."""
        self.dialogue.progress(f"Running {workload.command} again, without leaving its loops early")
        process = self.launcher.start(workload, self.copy_of(version), {**settings, "leaves_loops": False})
        return process.wait(settings["seconds"] + _GRACE_SECONDS)

    def _worth_observing(self, targets: Sequence[str]) -> list[str]:
        project = self.original
        return [
            path
            for path, module in project.modules.items()
            if (path in targets or baseline.imports_tensorflow(project, module)) and project.parses(module)
        ]

    def _within_reach(
        self, workloads: Sequence[Workload], targets: Sequence[str], paths: list[str]
    ) -> list[str]:
        """A project may hold hundreds of scripts besides the ones that are run."""
        project, root = self.original, self.launcher.root
        entries = [os.path.relpath(own.entry, root) if own.entry else "" for own in workloads]
        starts = entries if all(entry in project.modules for entry in entries) else targets
        related = {module.path for module in project.related_to_any(starts)}
        return [path for path in paths if path in related]

    def _awaited(self, workload: Workload) -> list[tuple[str, int]]:
        if workload.entry is None:
            return []
        script = self.original.modules.get(os.path.relpath(workload.entry, self.launcher.root))
        if script is None or not self.original.parses(script):
            return []
        return [(script.path, line) for line in baseline.awaited_lines(self.original, script)]

    def _overlay(self, project: Project) -> dict[str, bytes]:
        overlay = {}
        for path, module in project.modules.items():
            old = self.original.modules.get(path)
            if module.source.is_notebook:
                overlay[path] = module.text.encode()
            elif module.text != module.source.text or not old or module.source is not old.source:
                overlay[path] = module.raw
        return overlay

    def _added_variables(self, project: Project) -> Iterator[tuple[str, int]]:
        for path, module in project.modules.items():
            yield from ((path, line) for line in global_variable.lines_added(project, module))

    def _caps(self, project: Project, following: Baseline) -> Iterator[tuple[str, int, int]]:
        analysis = Analysis(project, self.observations)
        for key, cap in following.caps.items():
            region = Region.find(analysis, key)
            if region and region.loop:
                yield region.module.path, region.loop.lineno, cap


def _timeit_spans(project: Project) -> Iterator[TimeitSpan]:
    for path, module in project.modules.items():
        if module.source.is_notebook:
            for first, last, setup in notebook.timeit_spans(module.text):
                yield TimeitSpan(path=path, first=first, last=last, setup=setup)
