"""Let the program run on undisturbed, as far as time allows, and check the guards of its new graphs at every call."""

from __future__ import annotations

import ast
import collections
import contextlib
import importlib.util
import inspect
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from types import CodeType, FrameType
from typing import Any

import numpy as np
import tensorflow as tf

from . import chatter, internals, read_probes, repeatable
from .guards import Guard
from .messages import Ending, Job, ProbeResult, StaleValue, Watched, WatchSettings
from .reads import Reads
from .regions import RegionProbe
from .snapshot import FinalVariables
from .written import Written

# Well above what a graph's rounding does to one call, so that a single run of it shows enough.
_NUDGE_ULPS = 64
_LARGEST_NUDGE = 2e-3
_FIRST_PAUSE_SECONDS, _PAUSE_SECONDS = 1.1, 0.15
_FLOATS = (tf.float16, tf.bfloat16, tf.float32, tf.float64)
_clock = time.perf_counter


@dataclass
class _GuardedGraph:
    guards: list[Guard] = field(default_factory=list)
    calls: int = 0


class _OfThread(threading.local):
    region: str | None = None  # in another thread than the main one, the last that it entered
    was_guarded = False
    untraced: Any = None  # the guarded function that is being called, until its trace begins


class Watcher(RegionProbe):
    """Unlike the recorder, it neither flushes the streams nor hands on another run's values."""

    def __init__(
        self, job: Job, folder: str, finish: Callable[[Ending], None], settings: WatchSettings
    ) -> None:
        super().__init__(job, folder, finish)
        self.settings = settings
        self.reads = Reads(self.files)
        self._own = _OfThread()
        self._guarded_calls: collections.Counter[str] = collections.Counter()
        self._stale: dict[tuple[str, str], StaleValue] = {}
        self._deadline = float("inf")
        self._noise = np.random.Generator(np.random.PCG64(settings["nudge"]))

    def start(self) -> None:
        super().start()
        self._final = FinalVariables(self.added_lines)
        self._written = Written(self.job, self.folder, self._final)
        chatter.pin_records()
        repeatable.pin_clocks(self.files.__contains__)
        if self.settings["pool"]:
            repeatable.RandomPool().install(self.settings["pool"], self.files.__contains__)
        if self.settings["nudge"] is not None:
            repeatable.nudge_gradients()
        if self.settings["guarded"]:
            internals.watch_graphs(self._function_called, self._traced, self._graph_called)
        threading.Thread(target=self._end_at_the_limit, daemon=True).start()

    def _end_at_the_limit(self) -> None:
        time.sleep(self.settings["limit"])
        self.finish("budget")

    def instrument(self, tree: ast.Module, name: str) -> ast.Module:
        tree = super().instrument(tree, name)
        return read_probes.instrument(tree) if self.settings["guarded"] else tree

    def compile(self, path: str) -> CodeType | None:
        if not self.settings["guarded"] or not internals.is_generated_code(path):
            return super().compile(path)
        with open(path, "rb") as file:
            tree = ast.parse(importlib.util.decode_source(file.read()), path)
        try:
            tree = ast.fix_missing_locations(read_probes.instrument(tree))
            return compile(tree, path, "exec", dont_inherit=True)
        except RecursionError:
            return None

    def may_go_on(self) -> bool:
        return _clock() < self._deadline

    def _watching(self, region: str) -> bool:
        """Calls from other threads are not counted or nudged, but their graphs are guarded."""
        if threading.get_ident() != self.thread:
            self._own.region = region
        return super()._watching(region)

    def call(self, region: str, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        with self._region_called(region):
            if self.settings["nudge"] is None:
                return function(*args, **kwargs)
            return self._nudged(function(*self._nudged(args), **kwargs))

    @contextlib.contextmanager
    def statements(self, region: str, frame: FrameType) -> Iterator[None]:
        with self._region_called(region):
            yield
            if self.settings["nudge"] is not None:
                scope = collections.ChainMap(frame.f_locals, frame.f_globals)
                names = [name for name in self.sites[region]["outputs"] if name in scope]
                self.replacements = {name: self._nudged(scope[name]) for name in names}

    @contextlib.contextmanager
    def _region_called(self, region: str) -> Iterator[None]:
        self._own.region, self._own.was_guarded = region, False
        with internals.seed_sequence_kept() if self.settings["pool"] else contextlib.nullcontext():
            try:
                yield
            finally:
                self._own.region = None
        self._guarded_calls[region] += self._own.was_guarded
        if self.settings["nudge"] is not None:
            self._nudge_variables()
        if self.settings.get("is_delayed"):
            self._pause(self.calls[region])
        self._stop_if_done()

    def _pause(self, call: int) -> None:
        """For long enough to show in whole seconds, and then now and again."""
        if not call & (call - 1):
            time.sleep(_PAUSE_SECONDS if call > 1 else _FIRST_PAUSE_SECONDS)

    def _stop_if_done(self) -> None:
        seconds = self.settings["seconds"]
        if seconds is not None:
            # The clock starts when the first call has been traced.
            self._deadline = min(self._deadline, _clock() + seconds)
        has_reached_all = all(self.calls[name] >= site["calls"] for name, site in self.sites.items())
        if has_reached_all and not self.may_go_on():
            self.finish("enough")

    @contextlib.contextmanager
    def _function_called(self, function: Any) -> Iterator[None]:
        """A graph that the original has too freezes the same values there, so what it reads is left out."""
        outer = self._own.untraced
        self._own.untraced = function if self._is_guarded(function) else None
        try:
            with contextlib.nullcontext() if self._own.untraced else self.reads.paused():
                yield
        finally:
            self._own.untraced = outer

    def _is_guarded(self, function: Any) -> bool:
        code = getattr(inspect.unwrap(function), "__code__", None)
        if code is None:
            return False
        if self._own.region and self.sites[self._own.region]["kind"] == "keras":
            return True
        path, line = self.files.get(code.co_filename), code.co_firstlineno
        return any(path == own and first <= line <= last for own, first, last in self.settings["guarded"])

    def _traced(self, trace: Callable[[], Any]) -> Any:
        function = self._own.untraced
        if function is None:
            return trace()  # a branch or a loop body, or no graph of ours
        guarded, self._own.untraced = _GuardedGraph(), None
        try:
            with self.reads.noting(function, guarded.guards):
                graph = trace()
        finally:
            self._own.untraced = function
        graph.tfmigrate_guards = guarded
        return graph

    def _graph_called(self, graph: Any) -> None:
        guarded: _GuardedGraph | None = getattr(graph, "tfmigrate_guards", None)
        if guarded is None:
            return
        if not tf.executing_eagerly():
            self.reads.inherit(guarded.guards)
            return
        if self._own.region is None:
            return
        self._own.was_guarded = True
        guarded.calls += 1
        for guard in guarded.guards:
            if guarded.calls % guard.period == 0 and not guard.holds():
                self._report(self._own.region, guard)
                guard.renew()

    def _report(self, region: str, guard: Guard) -> None:
        call, key = max(self.calls[region], 1), (region, guard.label)
        if key not in self._stale:
            self._stale[key] = StaleValue(
                region=region, call=call, last_call=call, label=guard.label, change=guard.change()
            )
        self._stale[key]["last_call"] = call
        if self.settings["stop_at_stale"]:
            self.finish("enough")

    def _nudged(self, value: Any) -> Any:
        """By a product, which a tape can follow."""
        if type(value) is tuple:
            return tuple(map(self._nudged, value))
        if not isinstance(value, internals.EagerTensor) or value.dtype not in _FLOATS:
            return value
        nudged = value * self._factors(value)
        internals.carry_keras_marks(value, nudged)
        return nudged

    def _nudge_variables(self) -> None:
        for variable in self._final.variables():
            if variable.dtype in _FLOATS:
                variable.assign(variable.numpy() * self._factors(variable))

    def _factors(self, tensor: Any) -> Any:
        """Whole numbers are labels and counts, which rounding does not touch."""
        array = np.asarray(tensor.numpy())
        ulp = np.finfo(array.dtype).eps if array.dtype.kind == "f" else 1.0
        size = min(_NUDGE_ULPS * float(ulp), _LARGEST_NUDGE)
        factors = 1 + size * self._noise.uniform(-1, 1, array.shape)
        return np.where(array == np.round(array), 1, factors).astype(array.dtype)

    def wind_up(self) -> None:
        self._final.write(self.folder)
        self._written.keep(has_ended=not self.left_a_loop)

    def result(self) -> ProbeResult:
        self._written.keep(has_ended=False)
        watched = Watched(
            calls=dict(self.calls),
            guarded=dict(self._guarded_calls),
            stale=list(self._stale.values()),
            left_a_loop=self.left_a_loop,
        )
        return {"watched": watched, "final": self._final.written}
