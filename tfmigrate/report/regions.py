"""The two reports that are about regions, and not about changes: a profile and an explanation."""

from __future__ import annotations

import itertools
import textwrap
from collections.abc import Sequence

from rich.console import Console

from tfmigrate.report import terminal, wording
from tfmigrate.report.terminal import say
from tfmigrate.results import Blocker, Explanation, HotRegion, Place, Profile, SourceLine

_COLUMNS = ("Share", "Calls", "Ops a call", "Bound by", "At most", "Region")
_MOST_ROWS = 20
_SIDES = {"graph": "green", "python": "yellow", "both": "cyan"}


def show_profile(console: Console, profile: Profile) -> None:
    rows = [_COLUMNS, *map(_row, profile.regions[:_MOST_ROWS])] if profile.regions else []
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        say(console, ("  ".join(map(str.ljust, row, widths)).rstrip(), "bold" * (row is _COLUMNS)))
    if (more := len(profile.regions) - _MOST_ROWS) > 0:
        say(console, (f"... and {more} more; --format json lists them.", "dim"))
    for warning in profile.warnings:
        say(console, (warning, "dim"))
    say(console, (wording.summary_of_profile(profile), "bold"))


def _row(hot: HotRegion) -> tuple[str, ...]:
    bound = f"{wording.BOUNDS[hot.bound]} {hot.parts[hot.bound]:.0%}"
    most = "a graph" if hot.is_graph else f"{hot.most_speedup:.1f}x"
    where = f"{hot.region}  {hot.place}"
    return f"{hot.share:.0%}", f"{hot.calls:,}", f"{hot.ops_per_call:,.0f}", bound, most, where


def show_explanation(console: Console, explanation: Explanation) -> None:
    say(console, (str(explanation.place), "bold"), f"  {explanation.region}")
    for note in explanation.notes:
        say(console, f"  {note}")
    say(console, "")
    _show_source(console, explanation)
    if explanation.steps:
        say(console, "\n", ("convert would try", "green"), f": {'; '.join(explanation.steps)}")
    for blocker in explanation.blockers:
        _show_blocker(console, blocker)
    for remark in wording.bugs(explanation.bugs, explanation.suspicions):
        say(console, "")
        terminal.show_remark(console, remark)


def _show_source(console: Console, explanation: Explanation) -> None:
    lines = explanation.lines
    codes = textwrap.dedent("\n".join(line.code for line in lines)).split("\n")
    blocking = {_line_of(blocker.chain[0].place) for blocker in explanation.blockers}
    width = len(str(lines[-1].place.line))
    for line, code in zip(lines, codes, strict=True):
        side = (f"{line.side or '':6}", _SIDES.get(line.side or "", ""))
        mark = (" ! " if _line_of(line.place) in blocking else " | ", "dim")
        say(console, f"  {line.place.line:>{width}} ", side, (_share(line), "dim"), mark, code)


def _line_of(place: Place) -> tuple[str, int, int]:
    return place.path, place.cell, place.line


def _share(line: SourceLine) -> str:
    return f"{line.share:4.0%}" if line.share >= 0.01 else " " * 4


def _show_blocker(console: Console, blocker: Blocker) -> None:
    finding = blocker.finding
    say(console, "\n", ("kept eager", "yellow"), (f"  [{finding.rule}]", "dim"), wording.cost(finding))
    for depth, line in enumerate(blocker.chain):
        say(console, "  " * (depth + 1), (str(line.place), "bold"), f"  {line.code}")
    say(console, f"  {finding.message}")
    say(console, "  ", ("Smallest edit", "bold"), f", at {finding.place}: {finding.advice}")
    if blocker.frees:
        say(console, f"  That would let {_spans(blocker.frees)} go into the graph.")
    say(console, f"  `tfmigrate explain {finding.rule}` shows a before and after.")


def _spans(places: Sequence[Place]) -> str:
    runs = itertools.groupby(enumerate(places), lambda pair: pair[1].line - pair[0])
    spans = [[place.line for _, place in run] for _, run in runs]
    listed = ", ".join(f"{span[0]}-{span[-1]}" if len(span) > 1 else str(span[0]) for span in spans)
    return f"line{'s' * (len(places) > 1)} {listed}"
