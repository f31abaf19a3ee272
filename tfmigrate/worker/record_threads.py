"""Record the calls that other threads make. Their order cannot be repeated, so each is known by its inputs."""

from __future__ import annotations

import collections
import hashlib
import inspect
import json
import os
import time
import traceback
from collections.abc import Callable
from typing import Any

from . import internals
from .messages import Leaves, ProbeResult, RecordedCall
from .record import MAX_BYTES, MAX_CALLS, Recorder
from .snapshot import flatten

_MOST_SECONDS = 4.0
_MOST_UNPAIRED = 3 * MAX_CALLS


class ThreadRecorder(Recorder):
    """It leaves variables alone, since the main thread may be training them."""

    def start(self) -> None:
        super().start()
        self._repeats: collections.Counter[tuple[str, str]] = collections.Counter()
        self._recorded: collections.Counter[str] = collections.Counter()
        self._is_cut_short = False

    def call(self, region: str, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        try:
            given = inspect.signature(function).bind(*args, **kwargs).arguments
        except TypeError:
            return function(*args, **kwargs)
        inputs = self._leaves({name: given[name] for name in self.sites[region]["inputs"] if name in given})
        index = self._index(region, inputs)
        is_wanted = region not in self.full if self.reference is None else (region, index) in self.reference
        result, raised, began, traces = None, None, time.perf_counter(), self.traces.count
        draws = self.pool.reads_in_graphs
        try:
            theirs = (self.reference or {}).get((region, index))
            position = self._sync_random_pool(theirs["position"] if theirs else None)
            with internals.seed_sequence_kept():
                result = function(*args, **kwargs)
            return result
        except Exception as error:
            raised = self.describe_error(error, traceback.extract_tb(error.__traceback__))
            raise
        finally:
            self.drew_in_a_graph |= self.pool.reads_in_graphs > draws
            if is_wanted:
                call = RecordedCall(
                    region=region,
                    index=index,
                    in_step=False,
                    error=raised,
                    inputs=inputs,
                    before={},
                    outputs=self._leaves(
                        {"the result": result, **{f"{n} (after the call)": v for n, v in given.items()}}
                    ),
                    after={},
                    position=position,
                    text=[(0, 0), (0, 0)],
                    traces=self.traces.count - traces,
                    seconds=time.perf_counter() - began,
                )
                self._note(call)
            self._stop_if_done()

    def _leaves(self, values: dict[str, Any]) -> Leaves:
        found: Leaves = {}
        for name, value in values.items():
            found.update(flatten(value, name, self.store, self.files))
        return found

    def _index(self, region: str, inputs: Leaves) -> str:
        described = {label: {**leaf, "at": None} for label, leaf in inputs.items()}
        digest = hashlib.sha256(json.dumps(described, sort_keys=True).encode()).hexdigest()[:8]
        self._repeats[region, digest] += 1
        return f"{self._repeats[region, digest]} on inputs {digest}"

    def _note(self, call: RecordedCall) -> None:
        region = call["region"]
        os.write(self.log, json.dumps(call).encode() + b"\n")
        self._recorded[region] += 1
        self.spent[region] += call["seconds"]
        if (
            self._recorded[region] >= MAX_CALLS
            or self.spent[region] > _MOST_SECONDS
            or self.store.size > MAX_BYTES
        ):
            self.full.add(region)
        theirs = (self.reference or {}).get((region, call["index"]))
        self._stop_if_retracing(region, call["traces"] > (theirs["traces"] if theirs else 0))

    def _stop_if_done(self) -> None:
        if self.reference is None:
            is_late = time.perf_counter() - self.started > self.settings["seconds"]
            is_done = is_late or self.full >= self.sites.keys()
        else:
            paired = sum(self._recorded.values())
            is_paired = paired == len(self.reference) and self.settings["stop_at"] is not None
            is_done = is_paired or sum(self.calls.values()) - paired > _MOST_UNPAIRED * len(self.sites)
        if is_done:
            self._is_cut_short = True
            self.finish("enough")

    def result(self) -> ProbeResult:
        """A run that is stopped from another thread has printed up to no point that a second run shares."""
        result = super().result()
        if self._is_cut_short:
            result["recorded"]["calls"] = {region: count + 1 for region, count in self.calls.items()}
        return result
