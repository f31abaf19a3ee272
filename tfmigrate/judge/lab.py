"""Run the workloads: once to see what they do, and then as often as trials need."""

from __future__ import annotations

import ast
import contextlib
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from tfmigrate.analysis.interpreter.interpret import Analysis
from tfmigrate.analysis.interpreter.observed import LoopKey, Observations, loop_key
from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.program.project import Project
from tfmigrate.analysis.state.region import Region
from tfmigrate.errors import CannotProceed
from tfmigrate.judge import diagnose
from tfmigrate.options import Options
from tfmigrate.plan import graphs
from tfmigrate.trial import scratch
from tfmigrate.trial.bench import Bench, Boundary, Run, Version
from tfmigrate.trial.server import Servers
from tfmigrate.trial.workload import Workload
from tfmigrate.worker.observation import Observation

_GRACE_SECONDS = 30
MAX_MEMORY_GROWTH = 3.0


@dataclass
class Sighting:
    """How one workload's first run went."""

    workload: Workload
    observation: Observation
    is_whole: bool
    spent_budget: bool
    seconds: float  # of a run that was cut short, only those in loops: the part that goes on
    total_seconds: float
    peak_bytes: int
    caps: dict[LoopKey, int]
    stretch: float  # how many times longer the whole run is, as far as its loops' lengths tell

    def expected_stretch(self, horizon: float) -> float:
        return 1 if self.is_whole else max(min(self.stretch, horizon / self.seconds), 1)

    def is_outgrown_by(self, peak_bytes: int) -> bool:
        return peak_bytes > MAX_MEMORY_GROWTH * self.peak_bytes


@dataclass
class Lab:
    options: Options
    original: Project
    bench: Bench
    extra_files: Mapping[str, bytes]
    observations: Observations = field(default_factory=Observations)
    sightings: list[Sighting] = field(default_factory=list)
    device: str = "CPU"
    # Functions whose graphs run eagerly in the version that others are compared with.
    undecorated: frozenset[str] = frozenset()
    graph_types: bool = False

    @property
    def patience(self) -> float:
        return 2 * self.options.budget + _GRACE_SECONDS

    def version(
        self,
        project: Project,
        boundaries: Sequence[Boundary] = (),
        index: int | None = None,
        eager: frozenset[str] | None = None,
    ) -> Version:
        """`project` is the original or an edited form of it."""
        overlay = dict(self.extra_files)
        added = []
        for path, module in project.modules.items():
            old = self.original.modules.get(path)
            if module.source.is_notebook:
                overlay[path] = module.text.encode()
            elif module.text != module.source.text or not old or module.source is not old.source:
                overlay[path] = module.source.encode(module.text)
            if old and module.text != old.text:
                known = set(map(str.strip, old.lines))
                added += [
                    (path, n)
                    for n, line in enumerate(module.lines, 1)
                    if ".Variable(" in line and _is_lifted(line, known)
                ]
        eager = self.undecorated if eager is None else eager
        paths = [path for path in project.modules if any(ref.startswith(f"{path}::") for ref in eager)]
        places = tuple(
            graph.place for graph in graphs.existing(project, paths) if graph.function.ref in eager
        )
        analysis = Analysis(project, self.observations)
        capped = {
            key: Region.find(analysis, key)
            for key in (self.sightings[index].caps if index is not None else ())
        }
        caps = [
            (r.module.path, r.loop.lineno, self.sightings[index or 0].caps[key])
            for key, r in capped.items()
            if r and r.loop
        ]
        return Version(overlay, tuple(boundaries), tuple(caps), tuple(added), places, self.graph_types)

    def observe(self, workloads: Sequence[Workload], targets: Sequence[str]) -> None:
        project = self.original
        observed = [
            p
            for p, m in project.modules.items()
            if (p in targets or "tensorflow" in m.text or "keras" in m.text) and project.parses(m)
        ]
        for start in range(0, len(workloads), self.options.jobs):
            trials = []
            for workload in workloads[start : start + self.options.jobs]:
                self.options.progress(f"Running {workload.command}")
                awaited = self._awaited(project, workload)
                settings = {"observed": observed, "awaited": awaited, "seconds": self.options.budget / 3}
                trials.append(
                    (workload, self.bench.start(workload, self.version(project), "observe", **settings))
                )
            for workload, trial in trials:
                self._take_in(project, workload, trial.wait(self.options.budget / 3 + _GRACE_SECONDS))

    def _take_in(self, project: Project, workload: Workload, run: Run) -> None:
        if run.failure:
            message = diagnose.workload_failure(project, workload, run)
            if self.options.debug:
                self.options.progress("")
                self.bench.debug(workload, self.version(project), message)
            raise CannotProceed(message)
        observation: Observation = run.result["observation"]
        self.observations.add(project, len(self.sightings), observation)
        caps = {}
        for block in observation["blocks"]:
            if block["cap"] is None:
                continue
            module = project.modules[block["path"]]
            loop = next(loop for loop in module.index.loops if loop.lineno == block["start"][0])
            caps[loop_key(module, loop)] = block["cap"]
        is_whole = run.ending == "finished" and not caps
        in_loops = sum(line["seconds"] for line in observation["lines"])
        seconds = (
            observation["seconds"]
            if is_whole
            else min(in_loops, observation["seconds"]) or observation["seconds"]
        )
        self.sightings.append(
            Sighting(
                workload,
                observation,
                is_whole,
                run.ending == "budget",
                seconds,
                observation["seconds"],
                run.result["peak_bytes"],
                caps,
                (run.ending != "budget" and observation["stretch"]) or math.inf,
            )
        )
        self.device = run.result["device"]

    def _awaited(self, project: Project, workload: Workload) -> list[tuple[str, int]]:
        """The loops of a script that a long run has to get to before it is stopped."""
        entry = (
            project.modules.get(os.path.relpath(workload.entry, self.options.root))
            if workload.entry
            else None
        )
        loops = entry.index.loops if entry and project.parses(entry) else ()
        return [(entry.path, loop.lineno) for loop in loops if entry and _is_in_line(entry, loop)]

    def reaching(self, region: Region) -> list[int]:
        """The workloads that run a region, the busiest first."""
        runs = region.activity.by_workload
        return sorted((index for index in runs if runs[index]), key=lambda index: -runs[index])


def _is_lifted(line: str, known: set[str]) -> bool:
    """It makes a variable of what was a plain number."""
    target = line.partition("=")[0].strip()
    return line.strip() not in known and any(
        old.startswith(f"{target} =") and "Variable(" not in old for old in known
    )


def _is_in_line(module: Module, loop: ast.For | ast.While) -> bool:
    """It makes calls, and no condition or other loop decides whether it runs."""
    outers = [outer for outer in module.enclosing(loop) if isinstance(outer, ast.If | ast.For | ast.While)]
    is_plain = all(isinstance(outer, ast.If) and "__main__" in module.text_of(outer.test) for outer in outers)
    return is_plain and any(
        isinstance(node, ast.Call) for statement in loop.body for node in ast.walk(statement)
    )


@contextlib.contextmanager
def opened(
    options: Options,
    project: Project,
    workloads: Sequence[Workload],
    servers: Servers | None,
    extra_files: Mapping[str, bytes],
) -> Iterator[Lab]:
    """Without `servers`, it starts its own, and ends them when it closes."""
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(scratch.folder())
        servers = servers or stack.enter_context(Servers(verbose=options.log is not None))
        for workload in workloads[:1]:
            servers.for_workload(workload)
        layout = scratch.survey(options.root, options.link, folder)
        yield Lab(
            options, project, Bench(servers, layout, folder, list(project.modules), options.log), extra_files
        )
