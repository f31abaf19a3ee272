"""A workload's first run, on the user's own code: what every later trial of it is measured against."""

from __future__ import annotations

import ast
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from tfmigrate.analysis.interpreter.observed import LoopKey, loop_key
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.program.project import Project
from tfmigrate.source import notebook
from tfmigrate.trial.launch import Trial
from tfmigrate.trial.workload import Workload
from tfmigrate.worker.observation import Observation

MAX_MEMORY_GROWTH = 3.0
_LIBRARIES = ("tensorflow", "keras")


@dataclass(frozen=True)
class Baseline:
    workload: Workload
    trial: Trial
    observation: Observation
    is_whole: bool
    spent_budget: bool
    peak_bytes: int
    device: str
    import_seconds: float
    caps: dict[LoopKey, int]  # the iteration at which each loop was left early
    repeats: tuple[int, ...]  # how often each statement under timeit was run

    @property
    def total_seconds(self) -> float:
        return self.observation["seconds"]

    @property
    def seconds(self) -> float:
        """Of a run that was cut short, only those in loops: the part that goes on."""
        return self.total_seconds if self.is_whole else self.seconds_in_loops

    @property
    def seconds_in_loops(self) -> float:
        """Or all of them, for a run with no loop of its own."""
        in_loops = sum(line["seconds"] for line in self.observation["lines"])
        return min(in_loops or math.inf, self.total_seconds)

    @property
    def seconds_sampled(self) -> float:
        """Of the same part of the run as `seconds`."""
        in_loops = 0.0 if self.is_whole else self.observation["seconds_sampled_in_loops"]
        return in_loops or self.observation["seconds_sampled"]

    @property
    def stretch(self) -> float:
        """How many times longer the whole run is, as far as its loops' lengths tell."""
        if self.spent_budget or not self.observation["has_length"]:
            return math.inf
        return 1 + self.observation["seconds_left_out"] / self.seconds

    def whole_seconds(self, stretch: float) -> float:
        """Of a run that goes on for `stretch` times as long in its loops."""
        return self.total_seconds + (stretch - 1) * self.seconds

    def expected_stretch(self, horizon: float) -> float:
        if self.is_whole:
            return 1
        return max(min(self.stretch, horizon / self.seconds), 1)

    def expected_runs(self, seen: float, left_out: float, horizon: float) -> float:
        """Of a function or a loop. Only what ran inside a loop that was cut short has more to come."""
        stretch, rest = self.expected_stretch(horizon), self.observation["seconds_left_out"]
        return seen + left_out * (stretch - 1) * self.seconds / rest if rest else seen * stretch

    def is_outgrown_by(self, peak_bytes: int) -> bool:
        return peak_bytes > MAX_MEMORY_GROWTH * self.peak_bytes

    def timeit_seconds(self, path: str, start: tuple[int, int]) -> float:
        """The time of the statements under timeit that ran the function or loop at `start`."""
        for block in self.observation["blocks"]:
            if block["path"] == path and tuple(block["start"]) == start:
                return block.get("timeit_seconds", 0.0)
        return 0.0


def of(project: Project, workload: Workload, trial: Trial) -> Baseline:
    assert trial.result
    observation = trial.result["probe"]["observation"]
    caps = dict(_caps(project.modules, observation))
    return Baseline(
        workload,
        trial,
        observation,
        is_whole=trial.ending == "finished" and not caps,
        spent_budget=trial.ending == "budget",
        peak_bytes=trial.peak_bytes,
        device=trial.result["device"],
        import_seconds=trial.result["import_seconds"],
        caps=caps,
        repeats=tuple(trial.result["repeats"]),
    )


def was_shortened(trial: Trial) -> bool:
    blocks = trial.result["probe"]["observation"]["blocks"] if trial.result else []
    return any(block["cap"] is not None for block in blocks)


def _caps(modules: Mapping[str, Module], observation: Observation) -> Iterator[tuple[LoopKey, int]]:
    for block in observation["blocks"]:
        if block["cap"] is not None:
            module = modules[block["path"]]
            loop = next(loop for loop in module.index.loops if loop.lineno == block["start"][0])
            yield loop_key(module, loop), block["cap"]


def awaited_lines(project: Project, script: Module) -> list[int]:
    """The loops and the statements under timeit that a long run has to get to before it is stopped."""
    loops = [loop for loop in script.index.loops if _makes_calls(loop)]
    timers = [
        call
        for module, call in project.calls_to(script, "timeit.timeit", "timeit.repeat")
        if module is script
    ]
    lines = [node.lineno for node in (*loops, *timers) if _runs_unconditionally(script, node)]
    if script.source.is_notebook:
        lines += [first for first, _, _ in notebook.timeit_spans(script.text)]
    return lines


def _makes_calls(loop: ast.For | ast.While) -> bool:
    return any(isinstance(node, ast.Call) for statement in loop.body for node in flow.walk_own(statement))


def _runs_unconditionally(module: Module, node: ast.AST) -> bool:
    for outer in module.enclosing(node):
        if isinstance(outer, ast.If | ast.For | ast.While) and not is_main_guard(outer):
            return False
    return True


def is_main_guard(node: ast.AST) -> bool:
    """`if __name__ == "__main__":`, or a condition that asks this among other things."""
    if not isinstance(node, ast.If):
        return False
    parts = list(ast.walk(node.test))
    has_name = any(isinstance(part, ast.Name) and part.id == "__name__" for part in parts)
    return has_name and any(isinstance(part, ast.Constant) and part.value == "__main__" for part in parts)


def imports_tensorflow(project: Project, module: Module) -> bool:
    """Or Keras, or a library that is built on either and named after it."""
    may_import = module.mentions("tf") or any(name in module.text for name in _LIBRARIES)
    if not may_import or not project.parses(module):
        return False
    for statement in module.index.imports:
        imported = [alias.name for alias in statement.names]
        if isinstance(statement, ast.ImportFrom):
            imported.append(statement.module or "")
        if "tf" in imported or any(library in name for name in imported for library in _LIBRARIES):
            return True
    return False
