"""The sentences and rows that every format shares."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

from tfmigrate.results import (
    Bound,
    Conversion,
    Coverage,
    EndCompared,
    Finding,
    Forecast,
    NotCompared,
    Outcome,
    Profile,
    Result,
    Survey,
    Timing,
    Unreached,
    Verdict,
    WhyNot,
)

Level = Literal["error", "warning", "note"]
COLUMNS = ("Region", "Speedup (95%)", "Tracing", "Traces", "Break-even", "Share")
BOUNDS: dict[Bound, str] = {
    "dispatch": "dispatch",
    "compute": "compute",
    "input": "input",
    "python": "Python",
}
_WORTH_CONVERTING = 1.15
_NO_GAIN: dict[Bound, str] = {
    "dispatch": "No one region has enough dispatch for a graph to gain much.",
    "compute": "The time goes into large ops, which a graph does not make faster.",
    "input": "The time goes into waiting for data, which a graph does not make faster.",
    "python": "The time goes into Python and NumPy, which a graph does not make faster.",
}
_END: dict[EndCompared, str] = {
    "yes": "The end of the run agreed: printed and logged text, files, final variables and exit status.",
    "partly": "The end of the run agreed where it could be compared.",
    "only nan": "The run ends in NaN, with or without the change, so its end shows nothing.",
    "too long": "The end of the run was not compared: it is too long for the --budget.",
    "no": "The end of the run was not compared.",
}
_NOT_COMPARED: dict[WhyNot, str] = {
    "format": "{} (other bytes, in a format that is not read)",
    "other contents": "what is not a plain array or a scalar in {}",
    "rounding": "what rounding alone moves too far in {}",
    "unrepeatable": "what differs between two runs of the original in {}",
    "too large": "all or part of {} (too large)",
    "no twin": "all or part of {} (no counterpart in the other version)",
    "progress bar": "{} (mixed with a progress bar)",
    "shared": "what was written to {} (`writable`, and so shared by all trials)",
    "too long": "{}",
    "other threads": "{} from other threads, one by one",
    "other processes": "{} in other processes, one by one",
}
_MAX_NAMED = 6


@dataclass(frozen=True)
class Remark:
    """A finding with what it means for this command."""

    finding: Finding
    label: str
    level: Level
    is_plain: bool = False  # its label says all that there is to say


def count(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"


def seconds(value: float) -> str:
    if value >= 0.1:
        return f"{value:.2f} s"
    return f"{value * 1e3:.1f} ms" if value >= 1e-3 else f"{value * 1e6:.0f} µs"


def speedup(timing: Timing | None) -> str:
    return f"{timing.speedup:.1f}x ({timing.low:.1f}-{timing.high:.1f})" if timing else "not timed"


def by_gain(outcome: Outcome) -> list[Conversion]:
    return sorted(outcome.conversions, key=lambda c: -c.share * (1 - 1 / c.timing.speedup if c.timing else 1))


def title(outcome: Outcome, conversion: Conversion) -> str:
    """A region's name, with its place if another one has the same."""
    is_shared = sum(other.region == conversion.region for other in outcome.conversions) > 1
    return f"{conversion.region} ({conversion.place})" if is_shared else conversion.region


def row(outcome: Outcome, conversion: Conversion) -> tuple[str, ...]:
    timing = conversion.timing
    costs = ("", "", "")
    if timing:
        costs = (seconds(timing.tracing_seconds), str(timing.traces), count(int(timing.break_even), "call"))
    return (title(outcome, conversion), speedup(timing), *costs, f"{conversion.share:.0%}")


def label(conversion: Conversion) -> str:
    if conversion.repairs_bug:
        return "repaired"
    return "partly converted" if conversion.is_partial else "converted"


def details(conversion: Conversion) -> list[str]:
    """The sentences that follow its steps."""
    said, timing = [evidence(conversion), *conversion.notes], conversion.timing
    if conversion.is_partial:
        said.insert(0, "Most of its tensor work stays eager.")
    if timing and conversion.is_served:
        first = (
            "first call waits" if timing.traces <= 1 else f"{timing.traces} calls that trace wait, in all,"
        )
        said.append(
            f"Its {first} {seconds(timing.tracing_seconds)}. "
            f"Any other takes {seconds(timing.graph_seconds)}, where it took {seconds(timing.eager_seconds)}."
        )
    if timing and timing.callback_seconds:
        said.append(
            f"Callbacks take {seconds(timing.callback_seconds)} of each call's {seconds(timing.graph_seconds)}."
        )
    return said


def evidence(conversion: Conversion) -> str:
    if conversion.evidence == "unverified":
        return "UNVERIFIED: it was not run."
    seen = conversion.coverage
    varied = f" and {count(seen.inputs_varied, 'varied input')}" if seen.inputs_varied else ""
    source = "the workload" if conversion.evidence == "workload" else "generated inputs, not your workload"
    sentences = [f"Verified on {count(seen.calls_compared, 'call')} of {source}{varied}."]
    if seen.calls_nan:
        sentences.append(f"{seen.calls_nan:,} more gave only NaN, which is no evidence.")
    if seen.calls_guarded:
        sentences.append(f"The Python values in its graph held for {count(seen.calls_guarded, 'call')}.")
    sentences.append(_END[seen.end_compared])
    if seen.not_compared:
        sentences.append(f"Not compared: {_left_out(seen.not_compared)}.")
    return " ".join(sentences)


def _left_out(items: Iterable[NotCompared]) -> str:
    names: dict[WhyNot, list[str]] = {}
    for item in items:
        names.setdefault(item.why, []).append(item.what if item.what.isprintable() else ascii(item.what))
    return "; ".join(_NOT_COMPARED[why].format(_some_of(own)) for why, own in names.items())


def _some_of(names: list[str]) -> str:
    more = f" and {len(names) - _MAX_NAMED:,} more" if len(names) > _MAX_NAMED else ""
    return ", ".join(names[:_MAX_NAMED]) + more


def calls_seen(seen: Coverage) -> str:
    parts = [count(seen.calls_compared, "call")]
    if seen.calls_nan:
        parts.append(f"{seen.calls_nan:,} more of only NaN")
    if seen.calls_guarded:
        parts.append(f"{seen.calls_guarded:,} guarded")
    return ", ".join(parts) + (f"; not compared: {_left_out(seen.not_compared)}" if seen.not_compared else "")


def cost(finding: Finding) -> str:
    return f"  {finding.share:.0%} of the run" if finding.share >= 0.01 else ""


def route(finding: Finding) -> str:
    return f"It is reached through {', then '.join(map(str, finding.via))}." if finding.via else ""


def bugs(
    errors: Iterable[Finding], suspicions: Iterable[Finding], label: str = "bug in tf.function"
) -> Iterator[Remark]:
    yield from (Remark(finding, label, "error") for finding in errors)
    yield from (Remark(finding, "may be a bug", "warning") for finding in suspicions)


def remarks(result: Result) -> Iterator[Remark]:
    if isinstance(result, Verdict):
        yield from bugs(result.failures, result.suspicions, "failed")
    else:
        yield from bugs(result.bugs, result.suspicions)
    if isinstance(result, Verdict):
        yield from (_not_reached(item, "error" if result.strict else "warning") for item in result.unreached)
    elif isinstance(result, Survey):
        yield from (Remark(finding, "kept eager", "note") for finding in result.blocked)
    else:
        yield from (Remark(finding, "kept eager", "note") for finding in result.kept_eager)
        yield from (_not_reached(item, "note") for item in result.unreached)


def leading(outcome: Outcome) -> list[Remark]:
    """What keeps more of the run eager than any region that is converted whole. It comes before the changes."""
    best = max((own.share for own in outcome.conversions if not own.is_partial), default=0.0)
    costliest = [found for found in outcome.kept_eager[:1] if outcome.conversions and found.share > best]
    return [remark for remark in remarks(outcome) if remark.finding in costliest]


def trailing(result: Result) -> list[Remark]:
    first = leading(result) if isinstance(result, Outcome) else []
    return [remark for remark in remarks(result) if remark not in first]


def _not_reached(item: Unreached, level: Level) -> Remark:
    message, advice = "No workload ran it.", "Add a --run that calls it."
    if item.calls_in_threads:
        message = (
            f"Its {count(item.calls_in_threads, 'call')} came from other threads, where it cannot be watched."
        )
        advice = "Add a --run that calls it from the main thread."
    elif item.had_processes:
        message = "No workload ran it in its main process, and worker processes are not watched."
        advice = "Add a --run that calls it without them."
    finding = Finding(item.place, item.region, "not-reached", message, advice)
    return Remark(finding, "not reached", level, is_plain=not (item.calls_in_threads or item.had_processes))


def _besides(result: Survey | Verdict, warnings: int) -> str:
    said = f" {count(warnings, 'warning')}{', which --strict fails on' * result.strict}." if warnings else ""
    if result.skipped:
        said += f" {count(result.skipped, 'file')} skipped{', which --strict fails on' * result.strict}."
    return said + (
        f" The baseline accepts {count(result.accepted, 'other finding')}." if result.accepted else ""
    )


def summary(result: Result) -> str:
    if isinstance(result, Survey):
        return (
            f"{count(result.files, 'file')}: {len(result.candidates)} to convert, {len(result.blocked)} blocked, "
            f"{count(len(result.bugs), 'bug')} in existing tf.functions.{_besides(result, len(result.suspicions))}"
        )
    if isinstance(result, Verdict):
        unreached = 0 if result.strict else len(result.unreached)
        return _summary_of_check(result) + _besides(result, len(result.suspicions) + unreached)
    if result.was_declined:
        return "No change was accepted."
    if not result.conversions:
        return "No change was verified within the --budget." if result.ran_out else "Nothing to convert."
    changes = f"{count(len(result.conversions), 'change')} in {count(len(result.files), 'file')}."
    if result.workloads:
        return f"{changes} On this {result.device}, {'; '.join(map(_forecast, result.workloads))}."
    if overall := result.overall_speedup:
        return (
            f"{changes} Expect about {overall:.1f}x overall on this {result.device}, once tracing is repaid."
        )
    return changes


def summary_of_profile(profile: Profile) -> str:
    watched = f"Watched {profile.seconds:.1f} s on this {profile.device}."
    if not profile.regions:
        return f"{watched} No function or loop of the project took a share of it."
    best = max(profile.regions, key=lambda hot: hot.most_speedup)
    if best.most_speedup < _WORTH_CONVERTING:
        return f"{watched} {_NO_GAIN[profile.regions[0].bound]}"
    return f"{watched} Converting {best.region} could make the run up to {best.most_speedup:.1f}x faster, start-up aside."


def headline(forecast: Forecast) -> str:
    before, after = forecast.seconds_before, forecast.seconds_after
    if not forecast.has_length:
        return f"{before / after:.1f}x in a long run  {forecast.command}"
    return f"{before:,.1f} s -> {after:,.1f} s ({before / after:.1f}x)  {forecast.command}"


def break_even(forecast: Forecast) -> str:
    if forecast.seconds_break_even is None:
        return ""
    return f"A run that now takes under {forecast.seconds_break_even:,.1f} s would lose more to tracing than it gains."


def _forecast(forecast: Forecast) -> str:
    before, after = forecast.seconds_before, forecast.seconds_after
    if not forecast.has_length:
        return f"`{forecast.command}`, whose length is not known, should be {before / after:.1f}x faster in a long run"
    verb = "goes" if forecast.is_measured else "should go"
    return f"`{forecast.command}` {verb} from about {before:,.1f} s to {after:,.1f} s ({before / after:.1f}x)"


def _summary_of_check(verdict: Verdict) -> str:
    if verdict.passed:
        calls = sum(checked.coverage.calls_compared for checked in verdict.checked)
        return f"Passed: {count(len(verdict.checked), 'region')} agreed on {count(calls, 'call')}."
    if verdict.failures:
        return f"Failed: {count(len(verdict.failures), 'problem')}."
    if verdict.is_exercised:
        return (
            f"Failed: {count(len(verdict.unreached), 'function')} not reached."
            if verdict.unreached
            else "Failed."
        )
    return "Failed: the workload exercised nothing to compare."
