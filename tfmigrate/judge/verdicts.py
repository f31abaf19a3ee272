"""Findings that come from a run, and not from a rule."""

from __future__ import annotations

from collections.abc import Sequence

from tfmigrate.analysis.state.region import Region
from tfmigrate.plan import lessons
from tfmigrate.results import Finding, Place, Unreached
from tfmigrate.trial.compare import Difference

_ADVICE = {
    "differs": "--verbose shows each trial's output. Where numbers differ only by rounding, raise `tolerance` in the config.",
    "untraceable": lessons.UNTRACEABLE.advice,
    "not-faster": "A graph pays off over many small ops, in a run that is long enough to repay tracing.",
    "runs-eagerly": "Take that call out, or put it behind a flag for debugging.",
    "only-nan": "Find where the first NaN comes from, or give a workload that stays finite.",
    "unrepeatable": "Remove what varies between runs, such as threads, clocks or unseeded outside state.",
}
_ADVICE_IN_CHECK = {
    "differs": "Run `tfmigrate convert` on the file to repair it, or `tfmigrate scan` for the likely cause.",
    "retracing": "Pass tensors in place of changing Python values, or set reduce_retracing=True.",
    "not-faster": "Take the decorator off, or move more work under it.",
}


def verdict(
    region: Region, rule: str, message: str, place: Place | None = None, in_check: bool = False
) -> Finding:
    """A finding that comes from a run."""
    advice = (_ADVICE | _ADVICE_IN_CHECK if in_check else _ADVICE)[rule]
    seconds = region.analysis.observations.seconds
    share = min(region.activity.seconds / seconds, 1.0) if seconds and not in_check else 0.0
    return Finding(place or region.place, region.name, rule, message, advice, share=share)


def reasons(found: Finding, obstacles: Sequence[Finding]) -> list[Finding]:
    """That a graph of its lesser part did not pay is no verdict on a region. What keeps the rest eager is."""
    is_lesser = found.rule == "not-faster" and any(2 * own.share > found.share for own in obstacles)
    return list(obstacles) if is_lesser else [found]


def forced_eager(region: Region) -> Finding:
    message = "`tf.config.run_functions_eagerly(True)` was on at every call, so no graph ran and nothing was compared."
    return verdict(region, "runs-eagerly", message)


def objection(difference: Difference) -> tuple[str, str]:
    """The rule and the message under which a change is turned down."""
    said = difference.message.rstrip(".")
    if difference.rule == "unrepeatable":
        return difference.rule, f"{said}."
    if difference.rule == "untraceable":
        return difference.rule, f"TensorFlow could not trace it: {said}."
    if difference.rule == "only-nan":
        return difference.rule, f"It cannot be verified: {said}."
    return "differs", f"Converted, it differed: {said}."


def not_reached(region: Region) -> Unreached:
    seen = region.analysis.observations
    return Unreached(region.place, region.name, seen.in_threads[region.key], seen.had_processes)
