"""The one estimate of how long a command takes, and the judgements that rest on it. It is plain arithmetic.

Only the work that repeats is counted. Imports take what the disk cache lets them, and no change shortens them.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from tfmigrate.results import Timing

Key = TypeVar("Key", bound=Hashable)

# What changes have to take off the work that would be left without them. One of several needs half as much.
WORTH_A_DIFF = 0.08
# The least part of the original's work that can come to matter, once all else is converted.
LEAST_SHARE = 0.01
# How much sooner a plan has to end than a plainer one. Two races of the same plan differ by less.
_CLEARLY = 1.15
# The run that is shown is often a short form of the real one, so plans are compared over this many of it.
_RUNS_COMPARED = 2
# A race sees a run's first shapes, and XLA compiles again for each later one and in each graph that calls this.
_MOST_COMPILATIONS = 3
# Where it has seen many, each twice on average, few are left to come.
MANY_SHAPES, _ONCE_SHAPES_REPEAT = 8, 1.25
# Of the baseline's seconds, which are sampled, and slowed by its probes.
_BASELINE_ERROR = 0.1
# Each further change costs a round of trials, and is weighed against the whole command. None starts sooner than this.
_START_SECONDS = 3.0
_CALL_SECONDS = 150e-6  # no call into a graph takes less
_BY_XLA = 8  # the most that it gains over the same graph without it
_TRACE_IN_CALLS = 7  # an unrolled trace takes about as long as this many eager calls


@dataclass(frozen=True)
class Seconds:
    expected: float
    low: float
    high: float

    def is_clearly_below(self, other: Seconds) -> bool:
        return self.high < other.expected and _CLEARLY * self.expected < other.expected


@dataclass(frozen=True)
class Part:
    """One converted region of a command. `seen` is what the command's work has for its calls."""

    calls: float
    seen: float
    timing: Timing
    compiles: bool = False
    overlaps: bool = (
        False  # it runs inside an earlier part or around one, whose seconds hold some of those seen
    )

    @property
    def saved(self) -> float:
        return self.calls * self.timing.eager_seconds - _alone(self, runs=1).expected

    @property
    def unconverted(self) -> Part:
        timing = replace(
            self.timing, graph_seconds=self.timing.eager_seconds, low=1, high=1, tracing_seconds=0
        )
        return replace(self, timing=timing)


def seconds(work: float, parts: Iterable[Part] = (), runs: float = 1) -> Seconds:
    """Of a command whose baseline shows this much work, with these parts converted, if it were `runs` times as long."""
    parts = list(parts)
    rest = work - sum(part.seen for part in parts)
    least = -sum(part.seen for part in parts if part.overlaps)
    expected, low, high = (runs * max(rest + sign * _BASELINE_ERROR * work, least) for sign in (0, -1, 1))
    for part in parts:
        eager, tracing = runs * part.calls * part.timing.eager_seconds, part.timing.tracing_seconds
        expected += eager / part.timing.speedup + tracing
        low += eager / part.timing.high + tracing
        high += eager / part.timing.low + tracing * (_most_compiling(part.timing) if part.compiles else 1)
    return Seconds(*(max(own, 0) for own in (expected, low, high)))


def _most_compiling(timing: Timing) -> float:
    """In a whole run, as a multiple of what a race saw."""
    return _ONCE_SHAPES_REPEAT if MANY_SHAPES < timing.traces < timing.samples else _MOST_COMPILATIONS


def at_best(eager: float, coverage: float = 1, traces: int = 0, is_a_graph: bool = True) -> Timing:
    """For a plan that has not been timed. `traces` counts those that go through every op of a call."""
    graph = max(eager * (1 - coverage), _CALL_SECONDS if is_a_graph else 0, eager * 1e-6)
    return Timing(eager, graph, eager / graph, eager / graph, traces * _TRACE_IN_CALLS * eager, traces, 0)


def at_one_pace(timings: Sequence[Timing]) -> list[Timing]:
    """Of one region, from several races. The machine's speed drifts between them, and only the ratios carry over."""
    eager = min((timing.eager_seconds for timing in timings), default=0)
    return [replace(own, eager_seconds=eager, graph_seconds=eager / own.speedup) for own in timings]


def compiled_at_best(plain: Timing) -> float:
    """The speedup with XLA, which shortens only the time in which a graph runs."""
    return plain.speedup / (plain.part_in_shell + (1 - plain.part_in_shell) / _BY_XLA)


def pays(part: Part, least_speedup: float) -> bool:
    """XLA may add a little to any plan, and is for where it adds clearly."""
    is_gain = part.timing.low > least_speedup and part.saved > 0
    return is_gain and (not part.compiles or part.timing.low > least_speedup * _CLEARLY)


def beats(rival: Part, holder: Part) -> bool:
    """Both are for one region."""
    return _alone(rival).is_clearly_below(_alone(holder))


def is_far_behind(part: Part, holder: Part) -> bool:
    """In the steady state, by more than the call into a graph could hide."""
    return _CLEARLY**2 * part.timing.speedup < holder.timing.speedup


def in_order(parts: Sequence[Part]) -> list[int]:
    """Of one region's plans, given from the plainest up: the plainest that none beats, and so on for the others."""
    left, order = list(range(len(parts))), []
    while left:
        order.append(next(own for own in left if not any(beats(parts[other], parts[own]) for other in left)))
        left.remove(order[-1])
    return order


def may_matter(work: float, done: Sequence[Part], rival: Part, holder: Part) -> bool:
    """The whole command could end noticeably sooner with one plan for a region than with another."""
    gain = _alone(holder).expected - _alone(rival).expected
    left = seconds(work, [*done, holder], _RUNS_COMPARED).low
    return beats(rival, holder) and gain > WORTH_A_DIFF / 2 * (left + _START_SECONDS)


def _shares(work: float, done: Sequence[Part], new: Mapping[Key, Part], start: float) -> dict[Key, float]:
    """What each new part takes off the work that would be left with all the others."""
    left = seconds(work, [*done, *new.values()])
    # Once most is converted, the baseline's error is a large part of what is left. What has been timed gets the doubt.
    is_timed = bool(done) and all(part.timing.samples for part in new.values())
    after = start + (left.low if is_timed else left.expected)
    return {key: max(part.saved, 0) / max(after + part.saved, after, 1e-9) for key, part in new.items()}


def slight(work: float, done: Sequence[Part], new: Mapping[Key, Part]) -> dict[Key, float]:
    """The new parts that are not worth a diff, each with its share. Without the least, the others' shares shrink."""
    kept = dict(new)
    found: dict[Key, float] = {}
    while kept:
        left = [*done, *(new[key].unconverted for key in found)]
        own = _shares(work, left, kept, _START_SECONDS if done else 0)
        least = min(own, key=own.__getitem__)
        if own[least] >= WORTH_A_DIFF / 2 and sum(own.values()) >= WORTH_A_DIFF:
            break
        found[least] = own[least]
        del kept[least]
    return found


def _alone(part: Part, runs: float = _RUNS_COMPARED) -> Seconds:
    return seconds(0, [replace(part, overlaps=False)], runs)
