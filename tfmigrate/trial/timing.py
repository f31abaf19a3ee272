"""From the calls of a race to a speedup with its interval, and whether more calls would change the answer."""

from __future__ import annotations

import math
import statistics
from dataclasses import dataclass

from tfmigrate.results import Timing

_FEWEST_SAMPLES = 5
_CALLS_FOR_A_TRACE = 20  # with more, the steady state shows between the traces
_GROUPS = 10
_TRIMMED = 0.2  # of them, at each end
_STEADY_SECONDS = 2e-3  # a few calls of this length outlast a passing disturbance
# Student's t at 97.5%, by degrees of freedom.
_T = (math.inf, 12.71, 4.30, 3.18, 2.78, 2.57, 2.45, 2.36, 2.31, 2.26)


@dataclass(frozen=True)
class TimedCall:
    """One call, as each version ran it."""

    eager: float
    graph: float
    traces: int
    cold: bool = False
    builds: bool = False  # the original made variables in it
    in_callbacks: float = 0.0  # of the graph's seconds
    in_shell: float = 0.0  # of them too


def estimate(calls: list[TimedCall]) -> Timing | None:
    """Consecutive calls are pooled into groups, so that the interval allows for a machine's slow drift."""
    steady = _steady(calls)
    if len(steady) < 2:
        return None
    count = min(len(steady), _GROUPS)
    groups = [steady[i * len(steady) // count : (i + 1) * len(steady) // count] for i in range(count)]
    middle, margin = _trimmed_mean([math.log(_speedup(group)) for group in groups])
    eager = statistics.fmean(call.eager for call in steady)
    graph = eager / math.exp(middle)
    # The original's first call builds layers too, and that part is no cost of tracing.
    building = sum(max(call.eager - eager, 0) for call in calls if call.traces and call.builds)
    building = max(building, calls[0].eager - eager)
    tracing = sum(call.graph - graph for call in calls if call.traces) - building
    return Timing(
        eager_seconds=eager,
        graph_seconds=graph,
        low=math.exp(middle - margin),
        high=math.exp(middle + margin),
        tracing_seconds=max(tracing, 0),
        traces=sum(call.traces for call in calls),
        samples=len(steady),
        callback_seconds=min(statistics.fmean(call.in_callbacks for call in steady), graph),
        part_in_shell=sum(call.in_shell for call in steady) / sum(call.graph for call in steady),
    )


def _trimmed_mean(ratios: list[float]) -> tuple[float, float]:
    """With its margin, by Tukey and McLaughlin. One wait for a core outlasts many calls of a graph."""
    cut = int(_TRIMMED * len(ratios))
    kept = sorted(ratios)[cut : len(ratios) - cut]
    spread = statistics.stdev([*kept, *[kept[0], kept[-1]] * cut])
    return statistics.fmean(kept), _T[len(kept) - 1] * spread * math.sqrt(len(ratios)) / len(kept)


def patience_for(calls: list[TimedCall], bar: float) -> float:
    """How many times the usual length a race may last."""
    settled = _settled(calls)
    traces_often = _CALLS_FOR_A_TRACE * sum(bool(call.traces) for call in calls) > len(calls)
    is_settling = traces_often and any(call.traces for call in _later_half(calls))
    # A call that follows a compilation finds every cache cold, so the best one says most.
    has_promise = len(settled) < _FEWEST_SAMPLES or any(call.eager > bar * call.graph for call in settled)
    if is_settling and has_promise:
        return 7 if settled else 3
    timing = estimate(calls)
    is_undecided = timing is None or timing.low <= bar < timing.speedup
    return 2 if is_undecided else 1


def is_clear(calls: list[TimedCall], bar: float) -> bool:
    timing = estimate(calls)
    if timing is None:
        return False
    is_hopeless = timing.graph_seconds > 0.5 and 10 * timing.speedup < bar
    # Calls that are slow only because they still meet new shapes say nothing of the steady state.
    if is_hopeless and not _retraces_endlessly(calls):
        return True
    if timing.samples < _FEWEST_SAMPLES:
        return False
    if timing.high < bar and patience_for(calls, bar) == 1:
        return True
    if _is_far_ahead(calls, timing, bar):
        return True
    last_trace = max((i for i, call in enumerate(calls) if call.traces), default=0)
    if len(calls) < 1.5 * last_trace:
        return False
    seconds = sum(call.eager for call in calls[1:])
    width = timing.high / timing.low
    if timing.low > bar:
        is_ample = seconds > 0.5 or (timing.samples >= 30 and timing.eager_seconds > _STEADY_SECONDS)
        return seconds > 3 or (is_ample and width < 1.25)
    return seconds > 3 and width < 1.1


def _is_far_ahead(calls: list[TimedCall], timing: Timing, bar: float) -> bool:
    """More calls would not change the verdict, and the program may take long to come back to this region."""
    is_sure = timing.samples >= 12 and timing.low > 3 * bar and timing.high < 1.25 * timing.low
    return (
        is_sure and timing.eager_seconds > _STEADY_SECONDS and sum(bool(call.traces) for call in calls) <= 3
    )


def _steady(calls: list[TimedCall]) -> list[TimedCall]:
    if _retraces_endlessly(calls):
        return _later_half(calls)
    settled = _settled(calls)
    warm = [call for call in settled if not call.cold]
    return warm if len(warm) >= _GROUPS else settled


def _settled(calls: list[TimedCall]) -> list[TimedCall]:
    """Without the calls that trace, and those that build an optimizer late, unless building is the usual thing."""
    untraced = [call for call in calls[1:] if not call.traces]
    built = [call for call in untraced if not call.builds]
    return built if 2 * len(built) > len(untraced) else untraced


def _later_half(calls: list[TimedCall]) -> list[TimedCall]:
    return calls[len(calls) // 2 :]


def _speedup(calls: list[TimedCall]) -> float:
    return sum(call.eager for call in calls) / sum(call.graph for call in calls)


def _retraces_endlessly(calls: list[TimedCall]) -> bool:
    recent = _later_half(calls)
    return len(calls) >= 12 and sum(bool(call.traces) for call in recent) > len(recent) / 4
