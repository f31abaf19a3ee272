"""The first run: which code is hot, and what reaches it."""

from __future__ import annotations

import ast
import contextlib
import functools
import inspect
import itertools
import sys
import threading
import time
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from . import internals
from .describe import Describer, contents_key, kind_of, trace_key
from .left_out import LeftOut
from .messages import Ending, Job, ObserveSettings, ProbeResult
from .observation import LineSeen, Observation
from .observe_probes import Block, Instrumenter, Site
from .probe import Probe
from .snapshot import FinalVariables
from .stopping import Stopping
from .visits import RUNS_TO_TIME, Leave, Run, Unseen, Visit, VisitInThread
from .work import WorkSampler
from .written import Written

_DENSE_SAMPLES = 40
_DISTINCT_LIMIT = 32
_clock = time.perf_counter


class Observer(Probe):
    def __init__(
        self, job: Job, folder: str, finish: Callable[[Ending], None], settings: ObserveSettings
    ) -> None:
        super().__init__(job, folder, finish)
        self.settings = settings

    def start(self) -> None:
        self.sites: list[Site] = []
        self.blocks: list[Block] = []
        # Seconds in all, and in the longest stretch, which is often a cost that comes only once.
        self.lines: dict[tuple[str, int], tuple[float, float]] = {}
        # For each statement under timeit that is running: when it began, and each block's runs until then.
        self.timing: list[tuple[float, list[int]]] = []
        self.describer = Describer(self.files)
        self.final = FinalVariables(set())
        self.written = Written(self.job, self.folder, self.final)
        ops = internals.count_ops()
        self.work = WorkSampler(self.files, ops)
        self._steps = [Block(own["path"], own["end"], "steps") for own in self.settings["eager_models"]]
        if self._steps:
            internals.wrap_keras_steps(self._keras_step)
        self.run = Run(ops, LeftOut(lambda: (*self.blocks, *self._steps)))
        self.stopping = Stopping(self.settings, self.run, self.blocks)
        # Or the sampler would wait for a line that lets go of the GIL, and charge it for those before it.
        sys.setswitchinterval(1e-4)
        threading.Thread(target=self._sample_lines, daemon=True).start()

    def instrument(self, tree: ast.Module, name: str) -> ast.Module:
        if name in self.settings["observed"]:
            Instrumenter(name, self.sites, self.blocks).visit(tree)
        return tree

    def timeit_event(self, place: tuple[str, int], is_start: bool) -> None:
        if is_start:
            self.stopping.awaited.discard(place)
            self.timing.append((self.run.now(), [block.runs for block in self.blocks]))
        else:
            self._account_timeit()

    def _account_timeit(self) -> None:
        began, runs = self.timing.pop()
        for block, before in itertools.zip_longest(self.blocks, runs, fillvalue=0):
            if isinstance(block, Block) and block.runs > before:
                block.timeit_seconds += self.run.now() - began

    def seen(self, index: int, value: Any) -> Any:
        site = self.sites[index]
        site.count = count = site.count + 1
        if count == 1:
            self.stopping.lines_reached.add((site.path, site.span[0]))
        is_power_of_two = not count & (count - 1)
        if (count <= _DENSE_SAMPLES or is_power_of_two) and tf.executing_eagerly():
            began = _clock()
            self._sample(site, value)
            self.run.overhead += _clock() - began
        return value

    def _sample(self, site: Site, value: Any) -> None:
        kind = kind_of(value)
        site.descriptions.add(self.describer.describe(value))
        if kind in ("tensor", "variable", "array"):
            key = trace_key(value)
            site.longest = max(site.longest, (key[0] or 0) if key else 0)
        if len(site.keys) >= _DISTINCT_LIMIT:
            return
        site.keys.add(trace_key(value))
        if (contents := contents_key(value)) is not None:
            last, before = site.array
            site.is_changed |= last() is value and contents != before
            site.array = (weakref.ref(value), contents)
        is_method_or_builtin = inspect.isroutine(value) and not inspect.isfunction(value)
        if kind in ("object", "function", "optimizer", "metric", "loss") and not is_method_or_builtin:
            if id(value) in site.owners and site.owners[id(value)]() is None:
                site.keys.add(("another object", site.count))
            with contextlib.suppress(TypeError):
                site.owners[id(value)] = weakref.ref(value)

    def visit(self, index: int) -> Visit | Unseen:
        block = self.blocks[index]
        if not tf.executing_eagerly():
            block.traced = True
            return Unseen()
        if threading.get_ident() != self.thread:
            block.in_threads += 1
            # Replicas wait for one another, so they cannot be made to take turns.
            is_apart = block.kind == "function" and not tf.distribute.has_strategy()
            return VisitInThread(self.run, block) if is_apart else Unseen()
        if self.run.visits and self.run.visits[-1].block.kind == "steps" and block.kind == "function":
            self.run.visits[-1].block.called_back.add((block.path, block.start[0], block.start[1]))
        block.entries += 1
        if block.entries == 1:
            self.run.last_news = self.run.now()
            self.stopping.awaited.discard((block.path, block.start[0]))
        if block.entries <= _DENSE_SAMPLES:
            block.taped = block.taped or internals.tape_is_recording()
        if block.kind == "function":
            self._count_run(block)
            if block.entries <= _DENSE_SAMPLES or not block.entries % 16:
                self._note_caller(block)
            if not self.timing and self.stopping.ends_a_driven_call(block):
                self.lines = {}  # the loops that it has inside are not the part of the run that goes on
                self.finish("enough")
        return Visit(self.run, block)

    def _keras_step(self, step: Any, model: Any, compiled_at: set[tuple[str, int]]) -> Any:
        for own, block in zip(self.settings["eager_models"], self._steps):
            if self.has_line(compiled_at, own["path"], own["first"], own["end"][0]):
                return functools.partial(self._run_step, block, weakref.ref(model), step)
        return step

    def _run_step(self, block: Block, model: Any, step: Any, batches: Any) -> Any:
        block.entries += 1
        if block.entries == 1:
            self.run.last_news = self.run.now()
        self._count_run(block)
        with Visit(self.run, block):
            result = step(batches)
        if self.stopping.ends_a_fit(block, getattr(getattr(model(), "history", None), "params", None) or {}):
            self.finish("enough")
        return result

    def _count_run(self, block: Block) -> None:
        block.runs += 1
        block.forced_eager += tf.config.functions_run_eagerly()
        if block.runs <= RUNS_TO_TIME:
            block.met_after = self.run.now() - self.run.started

    def entered(self, visit: Visit | Unseen, *_: Any) -> Visit | Unseen:
        """With `left`, stands in for the `with` statement that a lambda cannot hold."""
        visit.__enter__()
        return visit

    def left(self, visit: Visit | Unseen, value: Any) -> Any:
        visit.__exit__()
        return value

    def _note_caller(self, block: Block) -> None:
        frame, through_library = sys._getframe(2).f_back, False
        while frame and frame.f_code.co_filename not in self.files:
            if frame.f_code.co_name == "build":
                return  # that happens once, and is no part of what the line does on each call
            frame, through_library = frame.f_back, True
        if frame:
            block.callers.add((self.files[frame.f_code.co_filename], frame.f_lineno, through_library))

    def sized(self, index: int, items: Any) -> Any:
        block = self.blocks[index]
        block.length = _length_of(items)
        self.work.headers.add((block.path, block.start[0]))
        return items

    def again(self, index: int) -> bool:
        """Called at the top of each iteration. False leaves the loop, to reach the code after it."""
        block = self.blocks[index]
        visit = next((visit for visit in reversed(self.run.visits) if visit.block is block), None)
        if visit is None or threading.get_ident() != self.thread:
            return True
        if block.cap is not None and visit.iterations >= block.cap:
            visit.is_left = True
            return False
        now = self.run.now()
        if visit.iterations == 1:
            visit.first_seconds, visit.calm = now - visit.started, (1, now)
        if (left := self.stopping.loop_to_leave(visit, now, self.finish)) is not None:
            left.block.cap, left.is_left = left.iterations, True
            if left is not visit:
                raise Leave
            return False
        if visit.calm[1] < self.run.last_news:
            visit.calm = (visit.iterations, now)
        visit.iterations += 1
        visit.iteration_started = now
        self._count_run(block)
        self.run.iterations += 1
        return True

    def _sample_lines(self) -> None:
        """Charge time to the innermost line of the project, and end the run when the budget is spent."""
        began = last = _clock()
        stretch: tuple[Any, float] = (None, 0.0)
        while last - began < self.settings["seconds"]:
            time.sleep(0.01)
            frame = sys._current_frames().get(self.thread)
            self.work.sample(frame, [visit.block for visit in list(self.run.visits)], _clock() - last)
            while frame and frame.f_code.co_filename not in self.files:
                frame = frame.f_back
            previous, last = last, _clock()
            if frame and self.run.loops:
                line = (self.files[frame.f_code.co_filename], frame.f_lineno)
                stretch = (line, last - previous + (stretch[1] if stretch[0] == line else 0))
                total, longest = self.lines.get(line, (0.0, 0.0))
                self.lines[line] = (total + last - previous, max(longest, stretch[1]))
        self.finish("budget")

    def wind_up(self) -> None:
        began = _clock()
        self.final.write(self.folder)
        if all(block.cap is None for block in self.blocks):
            self.written.keep(has_ended=True)
        self.run.overhead += _clock() - began

    def result(self) -> ProbeResult:
        self.run.leave_out_open_loops()
        for visit in list(self.run.visits):
            visit.account()
        while self.timing:
            self._account_timeit()
        self.work.wind_up()
        observation = Observation(
            seconds=self.run.now() - self.run.started,
            seconds_sampled=self.work.seconds,
            seconds_sampled_in_loops=self.work.seconds_in_loops,
            seconds_left_out=self.run.left_out.seconds,
            has_length=self.run.left_out.has_length,
            has_keras_2_optimizer=self.describer.met_keras_2_optimizer,
            has_gpu=bool(tf.config.get_visible_devices("GPU")),
            has_numpy_1=np.__version__.startswith("1."),
            has_keras_2_layer=self.describer.met_keras_2_layer,
            sites=[site.seen() for site in self.sites if site.descriptions],
            blocks=[
                block.seen()
                for block in (*self.blocks, *self._steps)
                if block.entries or block.traced or block.in_threads
            ],
            lines=[
                LineSeen(path=path, line=line, seconds=seconds, longest=longest)
                for (path, line), (seconds, longest) in list(self.lines.items())
            ],
        )
        # These modules are imported when the first process is started.
        if any(name.rpartition(".")[2].startswith("popen_") for name in list(sys.modules)):
            observation["had_processes"] = True
        return {"observation": observation, "final": self.final.written}


def _length_of(items: Any) -> int | None:
    if kind_of(items) in ("range", "list", "tuple") or (type(items) is np.ndarray and items.ndim):
        return len(items)
    is_progress_bar = type(items).__module__.startswith("tqdm.")
    return items.total if is_progress_bar else None
