"""The report for people, in colour on a terminal and plain in a pipe."""

from __future__ import annotations

import re
from collections import Counter

from rich.console import Console
from rich.table import Table
from rich.text import Text

from tfmigrate.report import wording
from tfmigrate.results import Conversion, Outcome, Place, Result, Survey, Verdict

_Words = str | tuple[str, str]  # perhaps with a style
_MAX_NOTES = 20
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
    conversions = wording.by_gain(outcome)
    for conversion in conversions:
        show_conversion(console, conversion, with_diffs)
    _show_remarks(console, outcome, everything)
    for cost in outcome.costs:
        say(
            console,
            (str(cost.place), "bold"),
            f"  will take about {cost.share:.0%} of the converted run: {cost.code}",
        )
    _show_warnings(console, outcome)
    if any(conversion.timing for conversion in conversions):
        table = Table(*wording.COLUMNS, box=None, pad_edge=False)
        for conversion in conversions:
            table.add_row(*map(Text, wording.row(outcome, conversion)))
        console.print()
        console.print(table)


def _show_survey(console: Console, survey: Survey) -> None:
    for candidate in survey.candidates:
        steps = f"  ({'; '.join(candidate.steps)})"
        _headline(console, candidate.place, ("can convert", "green"), candidate.region, steps)
    _show_remarks(console, survey, everything=True)
    _show_warnings(console, survey)


def _show_verdict(console: Console, verdict: Verdict) -> None:
    for checked in verdict.checked:
        speed = f", {wording.speedup(checked.timing)}" if checked.timing else ""
        seen = f"  ({wording.calls_seen(checked.coverage)}{speed})"
        _headline(console, checked.place, ("agrees", "green"), checked.region, seen)
    _show_remarks(console, verdict, everything=True)
    _show_warnings(console, verdict)


def _headline(console: Console, place: Place, label: _Words, region: str, detail: _Words) -> None:
    say(console, (str(place), "bold"), "  ", label, f": {region}", detail)


def _show_warnings(console: Console, result: Result) -> None:
    for warning in result.warnings:
        say(console, (warning, "dim"))


def show_conversion(console: Console, conversion: Conversion, with_diff: bool) -> None:
    label = "repaired" if conversion.repairs_bug else "converted"
    speed = f"  {conversion.timing.speedup:.1f}x faster" if conversion.timing else ""
    _headline(console, conversion.place, (label, "green"), conversion.region, (speed, "bold green"))
    for line in ("; ".join(conversion.steps), wording.evidence(conversion), *conversion.notes):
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


def _show_remarks(console: Console, result: Result, everything: bool) -> None:
    notes: Counter[str] = Counter()
    for remark in wording.remarks(result):
        if remark.level == "note" and not everything:
            notes[remark.label] += 1
        if notes[remark.label] <= _MAX_NOTES:
            _show_remark(console, remark)
    for label, number in notes.items():
        if number > _MAX_NOTES:
            say(console, (f"... and {number - _MAX_NOTES} more {label}; --verbose lists them.", "dim"))


def _show_remark(console: Console, remark: wording.Remark) -> None:
    finding, label = remark.finding, (remark.label, _STYLES[remark.level])
    if remark.is_plain:
        hint = "  (no workload ran it; add a --run that does)"
        _headline(console, finding.place, label, finding.region, (hint, "dim"))
        return
    _headline(console, finding.place, label, finding.region, (f"  [{finding.rule}]", "dim"))
    say(console, f"  {finding.message}")
    say(console, f"  {finding.advice} See `tfmigrate explain {finding.rule}`.")
