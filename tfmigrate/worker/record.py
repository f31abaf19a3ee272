"""Record every call of each region: inputs, results, variables, exceptions and printed text.

Given a reference recording, each call starts from the reference's state and hands the reference's
results on, so that two runs are compared a step at a time.
"""

from __future__ import annotations

import collections
import contextlib
import inspect
import itertools
import json
import logging
import os
import sys
import time
import traceback
import warnings
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

import numpy as np
import tensorflow as tf

from . import internals, repeatable, vary
from .messages import CallIndex, Ending, Job, Leaves, ProbeResult, Recorded, RecordedCall, RecordSettings
from .regions import RegionProbe
from .snapshot import ArrayStore, Variables, differs, flatten, restored, retyped

MAX_CALLS = 200
MIN_CALLS = 3
MAX_BYTES = 400_000_000
_MAX_SECONDS_RECORDING = 4.0
# Of calls that are slow in themselves, fewer are compared. The guards watch the rest.
_ENOUGH_SLOW_CALLS = 20
_RUNAWAY_TRACES = 8
_clock = time.perf_counter


class Recorder(RegionProbe):
    def __init__(
        self, job: Job, folder: str, finish: Callable[[Ending], None], settings: RecordSettings
    ) -> None:
        super().__init__(job, folder, finish)
        self.settings = settings

    def start(self) -> None:
        super().start()
        reference = self.settings["reference"]
        self.reference = _read_calls(reference) if reference else None
        self.store = ArrayStore(self.folder, reference)
        self.log = os.open(os.path.join(self.folder, "calls"), os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        self.spent: dict[str, float] = collections.defaultdict(float)
        self.in_calls: dict[str, float] = collections.defaultdict(float)
        self.bytes: collections.Counter[str] = collections.Counter()
        self.traced: collections.Counter[str] = collections.Counter()
        self.sharing = max(sum(bool(site["calls"]) for site in self.sites.values()), 1)
        self.full: set[str] = set()
        self.in_step = True
        self.retraced: str | None = None
        self.text_end: int | None = None
        self.last_call: dict[str, Any] = {}
        self.is_recording = False  # a call of the workload's own
        self.nested_in_recorded: collections.Counter[str] = collections.Counter()
        self.noise = np.random.Generator(np.random.PCG64(0))
        self.started = _clock()
        self.drew_in_a_graph = False
        self.variables = Variables(self.added_lines)
        self.pool = repeatable.RandomPool()
        self.pool.install(self.settings["pool"], self.files.__contains__)
        repeatable.pin_clocks(self.files.__contains__)
        if self.settings["nudge"]:
            repeatable.nudge_gradients()
        # Warnings are shown once a place and by whichever frame TensorFlow blames, so they cannot be compared.
        warnings.showwarning = lambda *args, **kwargs: None
        for name in ("tensorflow", "absl"):
            logging.getLogger(name).disabled = True

    def call(self, region: str, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        try:
            bound = inspect.signature(function).bind(*args, **kwargs)
        except TypeError:
            return function(*args, **kwargs)
        if not self._wanted(region):
            return self._unrecorded(lambda: function(*args, **kwargs))
        self.last_call[region] = (function, bound)
        result = self._recorded_call(region, self.calls[region], function, bound)
        self._stop_if_done()
        return result

    def nested_call(self, region: str, function: Callable[..., Any], args: Any, kwargs: Any) -> None:
        if self.is_recording and self.sites[region]["is_varied_inside"]:
            with contextlib.suppress(TypeError):
                self.last_call[region] = (function, inspect.signature(function).bind(*args, **kwargs))

    def _recorded_call(self, region: str, index: CallIndex, function: Any, bound: Any) -> Any:
        names = self.sites[region]["outputs"]
        scope = vary.surroundings(function)
        values = {
            name: bound.arguments[name] for name in self.sites[region]["inputs"] if name in bound.arguments
        }

        def outputs() -> dict[str, Any]:
            changed = {
                f"{name} (after the call)": value for name, value in values.items() if vary.is_mutable(value)
            }
            return {**result, **changed, **{name: scope(name) for name in names}}

        result: dict[str, Any] = {}
        with self._recording(region, index, values, outputs):
            bound.arguments.update(self.replacements)
            result["the result"] = function(*bound.args, **bound.kwargs)
        return self.replacements.get("the result", result["the result"])

    @contextlib.contextmanager
    def statements(self, region: str, frame: FrameType) -> Iterator[None]:
        def current(names: list[str]) -> dict[str, Any]:
            scope = collections.ChainMap(frame.f_locals, frame.f_globals)
            return {name: scope[name] for name in names if name in scope}

        spec = self.sites[region]
        if self._wanted(region):
            with self._recording(
                region, self.calls[region], current(spec["inputs"]), lambda: current(spec["outputs"])
            ):
                yield
        else:
            self.in_step = False
            with internals.seed_sequence_kept():
                yield
        self._stop_if_done()

    def _unrecorded(self, run: Callable[[], Any]) -> Any:
        self.in_step = False
        with internals.seed_sequence_kept():
            result = run()
        self._stop_if_done()
        return result

    def _wanted(self, region: str) -> bool:
        index = self.calls[region]
        if self.reference is not None:
            return (region, index) in self.reference
        recorded = index - self.settings["first_calls"].get(region, 1)
        is_large = self.bytes[region] > MAX_BYTES / self.sharing
        is_slow = self.spent[region] > _MAX_SECONDS_RECORDING
        if recorded >= _ENOUGH_SLOW_CALLS:
            is_slow |= self.in_calls[region] + self.spent[region] > _MAX_SECONDS_RECORDING / self.sharing
        if recorded >= MAX_CALLS or (recorded >= MIN_CALLS and (is_large or is_slow)):
            self.full.add(region)
        return recorded >= 0 and region not in self.full

    def _stop_if_done(self) -> None:
        """The reference decides where to stop; other runs stop at the same call."""
        if self.reference is None:
            is_done = self._has_enough() or _clock() - self.started > self.settings["seconds"]
        else:
            is_done = self.calls == self.settings["stop_at"]
        if is_done:
            self.wind_up()
            self.finish("enough")

    def _has_enough(self) -> bool:
        if first_calls := self.settings["first_calls"]:
            return self.full >= first_calls.keys()
        for name, site in self.sites.items():
            if name not in self.full and self.calls[name] < site["calls"]:
                return False
        return self.settings["open_ended"] or bool(self.full)

    @contextlib.contextmanager
    def _recording(
        self, region: str, index: CallIndex, inputs: dict[str, Any], outputs: Callable[[], dict[str, Any]]
    ) -> Iterator[None]:
        began, size = _clock(), self.store.size
        theirs = (self.reference or {}).get((region, index))
        in_step, raised = self.in_step, None
        given, before = self._sync(
            inputs, theirs["inputs"] if theirs else None, theirs["before"] if theirs else None
        )
        position = self._sync_random_pool(theirs["position"] if theirs else None)
        if self.settings["nudge"]:
            self._nudge(inputs)
        start, traces = self._stream_sizes(), self.traces.count
        draws = self.pool.reads_in_graphs
        nested, self.is_recording = self.nested_calls.copy(), isinstance(index, int)
        recording = _clock() - began
        try:
            with internals.seed_sequence_kept():
                yield
        except Exception as error:
            raised = self.describe_error(error, traceback.extract_tb(error.__traceback__))
            raise
        finally:
            seconds = _clock() - began - recording
            self.in_calls[region] += seconds
            if self.is_recording:
                self.nested_in_recorded += self.nested_calls - nested
            self.is_recording = False
            began = _clock()
            text = list(zip(start, self._stream_sizes()))
            traces = self.traces.count - traces
            self.drew_in_a_graph |= self.pool.reads_in_graphs > draws
            results, after = self._sync(
                outputs(), theirs["outputs"] if theirs else None, theirs["after"] if theirs else None
            )
            call = RecordedCall(
                region=region,
                index=index,
                in_step=in_step,
                error=raised,
                inputs=given,
                before=before,
                outputs=results,
                after=after,
                position=position,
                text=text,
                traces=traces,
                seconds=seconds,
            )
            os.write(self.log, json.dumps(call).encode() + b"\n")
            self.spent[region] += recording + _clock() - began
            self.bytes[region] += self.store.size - size
            if isinstance(index, int):
                self._stop_if_retracing(region, call["traces"] > (theirs["traces"] if theirs else 0))

    def _stop_if_retracing(self, region: str, has_traced_more: bool) -> None:
        """Keras's `predict` and `tf.data` trace on each call, in the original too."""
        self.traced[region] += has_traced_more
        runaway = self.traced[region] > max(_RUNAWAY_TRACES, self.calls[region] / 2)
        if runaway and self.reference is not None:
            self.retraced = region
            self.finish("retracing")

    def _sync(
        self, values: dict[str, Any], their_values: Leaves | None, their_state: Leaves | None
    ) -> tuple[Leaves, Leaves]:
        """Write down the values and all variables, then take on the reference's."""
        leaves: Leaves = {}
        for name, value in values.items():
            leaves.update(flatten(value, name, self.store, self.files))
        state = {}
        for name, variable in self.variables.named().items():
            theirs = (their_state or {}).get(name)
            state[name] = self.store.put("variable", _value_of(variable), theirs)
            if theirs and differs(state[name], theirs):
                variable.assign(self.store.reference(theirs).astype(variable.dtype.as_numpy_dtype))
        self.replacements = {}
        # A replaced tensor would be cut off from the tape.
        if their_values and not internals.tape_is_recording():
            for name, value in values.items():
                replacement = restored(value, name, leaves, their_values, self.store)
                if replacement is not value:
                    self.replacements[name] = replacement
        return leaves, state

    def _sync_random_pool(self, theirs: int | None) -> int:
        self.pool.prepare()
        if theirs is not None:
            self.pool.position.assign(theirs)
        return int(self.pool.position.numpy())

    def _nudge(self, inputs: dict[str, Any]) -> None:
        """Move every float by one ulp, to learn how far rounding alone can move the results."""

        def nudged(array: Any) -> Any:
            towards = np.where(self.noise.integers(2, size=array.shape, dtype=bool), 2, 0).astype(array.dtype)
            return np.nextafter(array, array * towards)

        for variable in self.variables.named().values():
            if variable.dtype in (tf.float16, tf.float32, tf.float64):
                variable.assign(nudged(np.asarray(variable.numpy())))
        for name, value in inputs.items():
            value = self.replacements.get(name, value)
            if isinstance(value, internals.EagerTensor) and not internals.tape_is_recording():
                if value.dtype in (tf.float16, tf.float32, tf.float64):
                    self.replacements[name] = retyped(nudged(np.asarray(value.numpy())), value)
            elif type(value) is np.ndarray and value.dtype.kind == "f":
                self.replacements[name] = nudged(value)

    def _stream_sizes(self) -> list[int]:
        for stream in (sys.__stdout__, sys.__stderr__):
            if stream and not stream.closed:
                stream.flush()
        return [os.path.getsize(os.path.join(self.folder, name)) for name in ("stdout", "stderr")]

    def wind_up(self) -> None:
        """Call each function again on inputs that the workload did not give it."""
        self.text_end = self._stream_sizes()[0]
        self.busy, self.in_step = True, False
        if internals.tape_is_recording():
            return
        deadline = _clock() + self.settings["vary_seconds"]
        start = [(variable, _value_of(variable)) for variable in self.variables.named().values()]
        # Other shapes come last: each costs a trace, and an error that one raises may end the variations.
        for of_shapes, (region, (function, bound)) in itertools.product(
            (False, True), self.last_call.items()
        ):
            for name, varied_function, varied in vary.variations(
                function, bound, self.sites[region], self.variables, of_shapes
            ):
                if _clock() > deadline or (
                    self.reference is not None and (region, name) not in self.reference
                ):
                    continue
                try:
                    self._recorded_call(region, name, varied_function, varied)
                except Exception:
                    if self.sites[region]["variations"]["changes_python"]:
                        return
                # A NaN that one variation leaves in a weight would be all that the next ones show.
                for variable, value in start:
                    if variable.dtype.is_floating and not np.isfinite(_value_of(variable)).all():
                        variable.assign(value)

    def result(self) -> ProbeResult:
        return {
            "recorded": Recorded(
                calls=dict(self.calls),
                nested_calls=dict(self.nested_in_recorded),
                text_end=self.text_end,
                retraced=self.retraced,
                drew_in_a_graph=self.drew_in_a_graph,
            )
        }


def _value_of(variable: Any) -> Any:
    """In a third of the time that its own `numpy()` takes."""
    return tf.raw_ops.ReadVariableOp(resource=variable.handle, dtype=variable.dtype).numpy()


def _read_calls(folder: str) -> dict[tuple[str, CallIndex], RecordedCall]:
    with open(os.path.join(folder, "calls"), encoding="utf-8") as file:
        return {(call["region"], call["index"]): call for call in map(json.loads, file)}
