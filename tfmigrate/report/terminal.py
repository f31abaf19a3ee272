"""The report for people, in colour on a terminal and plain in a pipe."""

from __future__ import annotations

import re

from rich.console import Console
from rich.table import Table
from rich.text import Text

from tfmigrate.report import wording
from tfmigrate.results import Conversion, Outcome, Result, Survey, Verdict

_MAX_NOTES = 20
_STYLES = {"error": "bold red", "warning": "yellow", "note": "yellow"}
_DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan"}
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def say(console: Console, *parts: str | tuple[str, str]) -> None:
    """Users' text is never read as markup or as terminal codes."""
    pairs = [(part, "") if isinstance(part, str) else part for part in parts]
    safe = [(_CONTROL.sub("?", words), style) for words, style in pairs]
    console.print(Text.assemble(*safe), soft_wrap=True)


def show(console: Console, result: Result, with_diffs: bool = False, everything: bool = False) -> None:
    if isinstance(result, Outcome):
        for conversion in wording.by_gain(result):
            show_conversion(console, conversion, with_diffs)
    elif isinstance(result, Survey):
        for candidate in result.candidates:
            say(
                console,
                (str(candidate.place), "bold"),
                "  ",
                ("can convert", "green"),
                f": {candidate.region}  ({'; '.join(candidate.steps)})",
            )
    elif isinstance(result, Verdict):
        for checked in result.checked:
            speed = f", {wording.speedup(checked.timing)}" if checked.timing else ""
            say(
                console,
                (str(checked.place), "bold"),
                "  ",
                ("agrees", "green"),
                f": {checked.region}  ({wording.calls_seen(checked.coverage)}{speed})",
            )
    _show_remarks(console, result, everything or not isinstance(result, Outcome))
    for cost in result.costs if isinstance(result, Outcome) else ():
        say(
            console,
            (str(cost.place), "bold"),
            f"  will take about {cost.share:.0%} of the converted run: {cost.code}",
        )
    for warning in result.warnings:
        say(console, (warning, "dim"))
    if isinstance(result, Outcome) and any(conversion.timing for conversion in result.conversions):
        table = Table(*wording.COLUMNS, box=None, pad_edge=False)
        for conversion in wording.by_gain(result):
            table.add_row(*map(Text, wording.row(result, conversion)))
        console.print()
        console.print(table)
    say(console, (wording.summary(result), "bold"))


def show_conversion(console: Console, conversion: Conversion, with_diff: bool) -> None:
    label = "repaired" if conversion.repairs_bug else "converted"
    speed = f"  {conversion.timing.speedup:.1f}x faster" if conversion.timing else ""
    say(
        console,
        (str(conversion.place), "bold"),
        "  ",
        (label, "green"),
        f": {conversion.region}",
        (speed, "bold green"),
    )
    for line in ("; ".join(conversion.steps), wording.evidence(conversion), *conversion.notes):
        say(console, f"  {line}")
    for line in [*conversion.diff.splitlines(), ""] if with_diff else ():
        if not line.startswith("--- "):
            say(
                console,
                (line[4:], "bold") if line.startswith("+++ ") else (line, _DIFF_STYLES.get(line[:1], "")),
            )


def _show_remarks(console: Console, result: Result, everything: bool) -> None:
    shown: dict[str, int] = {}
    for remark in wording.remarks(result):
        shown[remark.label] = shown.get(remark.label, 0) + 1
        if not everything and remark.level == "note" and shown[remark.label] > _MAX_NOTES:
            continue
        finding = remark.finding
        is_brief = finding.rule == "not-reached"
        rule = "  (no workload ran it; add a --run that does)" if is_brief else f"  [{finding.rule}]"
        say(
            console,
            (str(finding.place), "bold"),
            "  ",
            (remark.label, _STYLES[remark.level]),
            f": {finding.region}",
            (rule, "dim"),
        )
        if not is_brief:
            say(console, f"  {finding.message}")
            say(console, f"  {finding.advice} See `tfmigrate explain {finding.rule}`.")
    for label, number in shown.items():
        if not everything and number > _MAX_NOTES and label != "bug in tf.function":
            say(console, (f"... and {number - _MAX_NOTES} more {label}; --verbose lists them.", "dim"))
