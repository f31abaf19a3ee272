"""Run the workload up to each call that has no model, and trace that call."""

from __future__ import annotations

import ast
import threading
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from . import internals
from .messages import Ending, Job, ProbeResult, TraceSettings
from .observation import CallSeen
from .regions import RegionProbe
from .syntax import probe_call
from .trial_trace import LibraryCall, Unfit


class Tracer(RegionProbe):
    """A trace leaves its tensors in whatever the library keeps, so nothing else is asked of this run."""

    def __init__(
        self, job: Job, folder: str, finish: Callable[[Ending], None], settings: TraceSettings
    ) -> None:
        super().__init__(job, folder, finish)
        self.settings = settings

    def start(self) -> None:
        super().start()
        self.seen: dict[int, CallSeen] = {}
        self.op_seeds: list[Any] = []
        internals.watch_op_seeds(self.op_seeds.append)
        timer = threading.Timer(self.settings["seconds"], self.finish, ["budget"])
        timer.daemon = True
        timer.start()

    def instrument(self, tree: ast.Module, name: str) -> ast.Module:
        wanted = {tuple(span): at for at, (path, span) in enumerate(self.settings["calls"]) if path == name}
        for node in [node for node in ast.walk(tree) if isinstance(node, ast.Call)]:
            span: tuple[Any, ...] = (node.lineno, node.col_offset, node.end_lineno, node.end_col_offset)
            if span in wanted:
                node.func = ast.copy_location(probe_call("callee", wanted[span], node.func), node.func)
        return super().instrument(tree, name)

    def callee(self, index: int, function: Any) -> Any:
        if index in self.seen or not tf.executing_eagerly() or threading.get_ident() != self.thread:
            return function

        def traced_first(*args: Any, **kwargs: Any) -> Any:
            self.seen[index] = self._try(
                index, LibraryCall(function, args, kwargs, self.files, self.op_seeds)
            )
            if len(self.seen) == len(self.settings["calls"]):
                self.finish("enough")
            return function(*args, **kwargs)

        return traced_first

    def _try(self, index: int, call: LibraryCall) -> CallSeen:
        path, span = self.settings["calls"][index]
        try:
            return CallSeen(path=path, span=span, traced=call.traced(), problem="")
        except Unfit as problem:
            return CallSeen(path=path, span=span, traced=None, problem=str(problem))

    def result(self) -> ProbeResult:
        return {"traced": list(self.seen.values())}
