"""The report for people, in colour on a terminal and plain in a pipe."""

from __future__ import annotations

import re
import shlex
from collections import Counter
from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

from tfmigrate.report import wording
from tfmigrate.results import Conversion, Finding, Outcome, Place, Result, Survey, Verdict

_Words = str | tuple[str, str]  # perhaps with a style
_MAX_NOTES = 20
_MAX_UNREACHED = 8
_STYLES = {"error": "bold red", "warning": "yellow", "note": "yellow"}
_DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan"}
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def say(console: Console, *parts: _Words) -> None:
    """Users' text is never read as markup or as terminal codes."""
    pairs = [(part, "") if isinstance(part, str) else part for part in parts]
    safe = [(_CONTROL.sub("?", words), style) for words, style in pairs]
    console.print(Text.assemble(*safe), soft_wrap=True)


def show(console: Console, result: Result, with_diffs: bool = False, everything: bool = False) -> None:
    if isinstance(result, Outcome):
        _show_outcome(console, result, with_diffs, everything)
    elif isinstance(result, Survey):
        _show_survey(console, result)
    else:
        _show_verdict(console, result)
    say(console, (wording.summary(result), "bold"))


def _show_outcome(console: Console, outcome: Outcome, with_diffs: bool, everything: bool) -> None:
    """The outcome, the changes, and then what is left, the costliest first."""
    for remark in wording.leading(outcome):
        show_remark(console, remark)
        console.print()
    conversions = wording.by_gain(outcome)
    for forecast in outcome.workloads:
        say(console, (wording.headline(forecast), "bold green"))
        if short := wording.break_even(forecast):
            say(console, f"  {short}")
    if outcome.workloads:
        console.print()
    for conversion in conversions:
        show_conversion(console, conversion, with_diffs)
    if any(conversion.timing for conversion in conversions):
        table = Table(*wording.COLUMNS, box=None, pad_edge=False)
        for conversion in conversions:
            table.add_row(*map(Text, wording.row(outcome, conversion)))
        console.print("", table, "", sep="\n")
    remarks = wording.trailing(outcome)
    _show_remarks(console, [remark for remark in remarks if not remark.is_plain], everything)
    for cost in outcome.costs:
        share = f"  will take about {cost.share:.0%} of the converted run: {cost.code}"
        say(console, (str(cost.place), "bold"), share)
    _show_unreached(console, [remark.finding for remark in remarks if remark.is_plain], everything)
    _show_warnings(console, outcome)


def _show_unreached(console: Console, findings: Sequence[Finding], everything: bool) -> None:
    shown = findings if everything else findings[:_MAX_UNREACHED]
    names = [f"{finding.region} ({finding.place})" for finding in shown]
    if more := len(findings) - len(shown):
        names.append(f"{more} more that --verbose lists")
    if names:
        say(console, (f"Left alone, since not reached by any --run: {', '.join(names)}.", "dim"))


def _show_survey(console: Console, survey: Survey) -> None:
    for candidate in survey.candidates:
        steps = f"  ({'; '.join(candidate.steps)})"
        _headline(console, candidate.place, ("can convert", "green"), candidate.region, steps)
    _show_remarks(console, wording.remarks(survey), everything=True)
    _show_warnings(console, survey)


def _show_verdict(console: Console, verdict: Verdict) -> None:
    for checked in verdict.checked:
        speed = f", {wording.speedup(checked.timing)}" if checked.timing else ""
        seen = f"  ({wording.calls_seen(checked.coverage)}{speed})"
        _headline(console, checked.place, ("agrees", "green"), checked.region, seen)
    _show_remarks(console, wording.remarks(verdict), everything=True)
    _show_warnings(console, verdict)


def _headline(console: Console, place: Place, label: _Words, region: str, detail: _Words) -> None:
    say(console, (str(place), "bold"), "  ", label, f": {region}", detail)


def _show_warnings(console: Console, result: Result) -> None:
    for warning in result.warnings:
        say(console, (warning, "dim"))


def show_conversion(console: Console, conversion: Conversion, with_diff: bool) -> None:
    label = wording.label(conversion)
    speed = f"  {conversion.timing.speedup:.1f}x faster" if conversion.timing else ""
    _headline(console, conversion.place, (label, "green"), conversion.region, (speed, "bold green"))
    for line in ("; ".join(conversion.steps), *wording.details(conversion)):
        say(console, f"  {line}")
    if with_diff:
        _show_diff(console, conversion.diff)


def _show_diff(console: Console, diff: str) -> None:
    for line in diff.splitlines():
        if line.startswith("+++ "):
            say(console, (line[4:], "bold"))
        elif not line.startswith("--- "):
            say(console, (line, _DIFF_STYLES.get(line[:1], "")))
    say(console, "")


def _show_remarks(console: Console, remarks: Iterable[wording.Remark], everything: bool) -> None:
    notes: Counter[str] = Counter()
    for remark in remarks:
        if remark.level == "note" and not everything:
            notes[remark.label] += 1
        if notes[remark.label] <= _MAX_NOTES:
            show_remark(console, remark)
    for label, number in notes.items():
        if number > _MAX_NOTES:
            say(console, (f"... and {number - _MAX_NOTES} more {label}; --verbose lists them.", "dim"))


def show_remark(console: Console, remark: wording.Remark) -> None:
    finding, label = remark.finding, (remark.label, _STYLES[remark.level])
    if remark.is_plain:
        hint = "  (no workload ran it; add a --run that does)"
        _headline(console, finding.place, label, finding.region, (hint, "dim"))
        return
    _headline(
        console, finding.place, label, finding.region, (f"  [{finding.rule}]{wording.cost(finding)}", "dim")
    )
    say(console, f"  {finding.message} {wording.route(finding)}".rstrip())
    say(console, f"  {finding.advice} See `tfmigrate explain {_topic(remark)}`.")


def _topic(remark: wording.Remark) -> str:
    """For code that stays eager, its region's lines say more than the rule does."""
    finding = remark.finding
    if remark.level != "note" or not finding.share:
        return finding.rule
    place = (*finding.via, finding.place)[0]
    return shlex.quote(str(place).rpartition(":")[0])
