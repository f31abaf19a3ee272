"""Code under `%timeit` or the `timeit` module: run it often enough to be measured, and equally often in every trial."""

from __future__ import annotations

import ast
import itertools
import sys
import time
import timeit
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from .messages import TimeitSpan
from .syntax import at, blocks, probe_call

# IPython chooses its own count, so any is faithful. One that the program gives is kept while time allows.
_USUAL_REPEATS, _USUAL_SECONDS = 200, 1.0
_ASKED_SECONDS = 2.0
_FEWEST_REPEATS, _SLOW_SECONDS = 8, 8.0
_FEWEST_SLOW_REPEATS = 3
_PINNED_SECONDS = 1e-3
_FUNCTION = "__tfmigrate_timeit__"
_clock = time.perf_counter


class Repeater:
    """Without `planned` counts, it finds them by the clock. `watch` is told of each start and end."""

    def __init__(self, planned: list[int] | None, watch: Callable[[tuple[str, int], bool], None]) -> None:
        self._planned, self._watch = planned, watch
        self.counts: list[int] = []

    def repeats(self, place: tuple[str, int], asked: int | None = None) -> Iterator[None]:
        slot = len(self.counts)
        self.counts.append(0)
        began = _clock()
        self._watch(place, True)
        try:
            while self._wants_more(slot, asked, _clock() - began):
                yield
                self.counts[slot] += 1
        finally:
            self._watch(place, False)

    def _wants_more(self, slot: int, asked: int | None, elapsed: float) -> bool:
        done = self.counts[slot]
        if self._planned is not None:
            is_planned = slot < len(self._planned)
            return done < (self._planned[slot] if is_planned else _FEWEST_SLOW_REPEATS)
        if done < _FEWEST_SLOW_REPEATS:
            return True
        if done < _FEWEST_REPEATS:
            return elapsed < _SLOW_SECONDS
        if asked is None:
            return done < _USUAL_REPEATS and elapsed < _USUAL_SECONDS
        return done < asked and elapsed < _ASKED_SECONDS

    def take_over_timers(self, files: Mapping[str, str], pin_durations: bool) -> None:
        """`timeit.timeit` and `timeit.repeat` both end in `Timer.timeit`. Libraries keep the real one."""
        real_timeit, real_autorange = timeit.Timer.timeit, timeit.Timer.autorange

        def bounded_timeit(timer: Any, number: int = timeit.default_number) -> float:  # type: ignore[attr-defined]
            place = _caller(files)
            if place is None or number < 1:
                return real_timeit(timer, number)
            seconds_each = self._time(timer, place, number)
            return number * (_PINNED_SECONDS if pin_durations else seconds_each)

        def autorange(timer: Any, callback: Any = None) -> tuple[int, float]:
            if _caller(files) is None:
                return real_autorange(timer, callback)
            found = _USUAL_REPEATS, timer.timeit(_USUAL_REPEATS)
            if callback:
                callback(*found)
            return found

        timeit.Timer.timeit = bounded_timeit  # type: ignore[method-assign, assignment]
        timeit.Timer.autorange = autorange  # type: ignore[method-assign, assignment]

    def _time(self, timer: Any, place: tuple[str, int], asked: int) -> float:
        slot, began = len(self.counts), _clock()
        try:
            timer.inner(self.repeats(place, asked), timer.timer)
        except Exception:
            # Beyond what the program asked for, its data may well run out.
            if len(self.counts) == slot or self.counts[slot] < asked:
                raise
        return (_clock() - began) / max(self.counts[slot], 1)


def _caller(files: Mapping[str, str]) -> tuple[str, int] | None:
    frame = sys._getframe()
    while frame.f_back and frame.f_code.co_filename in (__file__, timeit.__file__):
        frame = frame.f_back
    path = files.get(frame.f_code.co_filename)
    return (path, frame.f_lineno) if path else None


class TimedStatements:
    """The statements of one span. They are set apart before other probes go in, and repeated afterwards."""

    def __init__(self, tree: ast.Module, span: TimeitSpan) -> None:
        self._span = span
        self._holder = ast.If(ast.Constant(True), [], [])
        self._setup = _parsed_setup(span)
        for block in blocks(tree):
            inside = [i for i, node in enumerate(block) if span["first"] <= node.lineno <= span["last"]]
            if inside:
                self._holder.body = block[inside[0] : inside[-1] + 1]
                block[inside[0] : inside[-1] + 1] = [at(self._holder, self._holder.body[0])]
                break
        self._own_names = _stored_names([*self._setup, *self._holder.body])

    def repeat(self) -> None:
        """As IPython does, in a function, so that the names which they assign stay local."""
        body = self._holder.body
        if not body:
            return
        repeats = probe_call("repeats", self._span["path"], self._span["first"])
        loop = ast.For(ast.Name("_i", ast.Store()), repeats, body, [])
        function, call = ast.parse(f"def {_FUNCTION}(): pass\n{_FUNCTION}()").body
        assert isinstance(function, ast.FunctionDef)
        for node in itertools.chain(ast.walk(function), ast.walk(call)):
            ast.copy_location(node, body[0])
        function.body = [*self._setup, at(loop, body[0])]
        if stored_by_probes := _stored_names(body) - self._own_names:
            function.body.insert(0, at(ast.Global(sorted(stored_by_probes)), body[0]))
        self._holder.body = [function, call]


def _parsed_setup(span: TimeitSpan) -> list[ast.stmt]:
    """The rest of a `%%timeit` line, which is the line before the span."""
    return ast.parse("\n" * max(span["first"] - 2, 0) + span["setup"]).body


def _stored_names(statements: list[ast.stmt]) -> set[str]:
    nodes = (node for statement in statements for node in ast.walk(statement))
    return {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
