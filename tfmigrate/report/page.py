"""The report as one HTML page that needs nothing else."""

from __future__ import annotations

import collections
import itertools
import math
import re
from collections.abc import Iterator
from html import escape
from importlib import resources
from pathlib import Path

from tfmigrate.report import wording
from tfmigrate.results import Conversion, Forecast, Outcome

_COLOURS = 6


def as_html(outcome: Outcome) -> str:
    style = resources.files(__package__).joinpath("page.css").read_text("utf-8")
    conversions = wording.by_gain(outcome)
    sections = [
        ("What keeps most of the run eager", _remarks(wording.leading(outcome))),
        ("Before and after", _times(outcome)),
        ("Speedup", _speedups(outcome)),
        ("Changes", "".join(map(_change, conversions))),
        ("What stayed eager", _remarks(wording.trailing(outcome))),
    ]
    body = "".join(f"<section><h2>{title}</h2>{content}</section>" for title, content in sections if content)
    warnings = "".join(f'<p class="quiet">{_prose(warning)}</p>' for warning in outcome.warnings)
    return (
        '<!doctype html><html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>tfmigrate report</title><style>{style}</style></head><body><main><h1>tfmigrate report</h1>"
        f'<p class="summary">{_prose(wording.summary(outcome))}</p>{warnings}{body}</main></body></html>\n'
    )


def _prose(text: str) -> str:
    """Messages put code in backticks."""
    return re.sub(r"`([^`]+)`", r"<code>\1</code>", escape(text))


def _speedups(outcome: Outcome) -> str:
    """Bars on a log scale from 1x, each with its 95% interval."""
    timed = [(conversion, conversion.timing) for conversion in wording.by_gain(outcome) if conversion.timing]
    if not timed:
        return ""
    top = math.log(max(2.0, *(timing.high for _, timing in timed)))

    def width(speedup: float) -> float:
        return 100 * max(math.log(speedup), 0) / top

    rows = []
    for conversion, timing in timed:
        interval = f"left:{width(timing.low):.1f}%;width:{width(timing.high) - width(timing.low):.1f}%"
        bar = f'<div class="bar" style="width:{width(timing.speedup):.1f}%"></div>'
        chart = f'<div class="track">{bar}<div class="interval" style="{interval}"></div></div>'
        name, *figures = map(_prose, wording.row(outcome, conversion))
        rows.append(
            f'<tr><td>{name}</td><td class="chart">{chart}</td>{"".join(f"<td>{figure}</td>" for figure in figures)}</tr>'
        )
    first, *others = wording.COLUMNS
    head = "".join(f"<th>{title}</th>" for title in (first, "Log scale from 1x", *others))
    return f'<div class="scroll"><table class="figures"><tr>{head}</tr>{"".join(rows)}</table></div>'


def _times(outcome: Outcome) -> str:
    costs = "".join(
        f"<p>{escape(str(cost.place))} will take about {cost.share:.0%} of the converted run: "
        f"<code>{escape(cost.code)}</code></p>"
        for cost in outcome.costs
    )
    return "".join(map(_time_of, outcome.workloads)) + costs


def _time_of(forecast: Forecast) -> str:
    """A bar for before and one for after, on one scale, and the same seconds as a table."""
    regions = sorted(forecast.regions, key=lambda own: -own.seconds_before)
    parts = [
        (f"part{index % _COLOURS}", f"{own.region} ({own.place})", own.seconds_before, own.seconds_after)
        for index, own in enumerate(regions)
    ]
    rest = max(forecast.seconds_after - sum(own.seconds_after for own in regions), 0)
    parts.append(("rest", "Imports, and everything else", rest, rest))
    totals = forecast.seconds_before, forecast.seconds_after
    bars = ""
    for column, label in enumerate(("Before", "After")):
        pieces = "".join(
            f'<div class="{colour}" style="width:{100 * seconds[column] / max(totals):.1f}%"></div>'
            for colour, _, *seconds in parts
        )
        bars += f'<div class="share"><span>{label}</span><div class="stack">{pieces}</div></div>'
    rows = "".join(
        f'<tr><td><i class="{colour}"></i>{_prose(name)}</td><td>{before:,.1f} s</td><td>{after:,.1f} s</td></tr>'
        for colour, name, before, after in [*parts, ("", "The whole command", *totals)]
    )
    table = (
        f'<table class="figures times"><tr><th>Region</th><th>Before</th><th>After</th></tr>{rows}</table>'
    )
    short = f'<p class="quiet">{wording.break_even(forecast)}</p>'
    return f"<h3><code>{escape(forecast.command)}</code></h3>{bars}{table}{short}"


def _change(conversion: Conversion) -> str:
    said = "".join(
        f"<p>{_prose(line)}</p>" for line in ("; ".join(conversion.steps), *wording.details(conversion))
    )
    title = f'<h3>{_prose(conversion.region)} <span class="quiet">{escape(str(conversion.place))}</span></h3>'
    return f'<article>{title}{said}<table class="diff">{"".join(_side_by_side(conversion.diff))}</table></article>'


def _side_by_side(diff: str) -> Iterator[str]:
    for is_change, group in itertools.groupby(_marked(diff), lambda pair: pair[0] in ("+", "-")):
        lines = list(group)
        if not is_change:
            yield from itertools.starmap(_unchanged_row, lines)
            continue
        removed = [code for mark, code in lines if mark == "-"]
        added = [code for mark, code in lines if mark == "+"]
        for old, new in itertools.zip_longest(removed, added):
            yield f"<tr>{_cell(old, 'removed')}{_cell(new, 'added')}</tr>"


def _marked(diff: str) -> Iterator[tuple[str, str]]:
    """Each line's mark and its text. The two lines that name a file become one, marked "file"."""
    lines = collections.deque(diff.splitlines())
    while lines:
        line = lines.popleft()
        if line.startswith("--- ") and lines and lines[0] == f"+++ {line[4:]}":
            yield "file", lines.popleft()[4:]
        else:
            yield line[:1], line[1:]


def _unchanged_row(mark: str, code: str) -> str:
    if mark == " ":
        return f"<tr>{_cell(code, 'same') * 2}</tr>"
    heading = code if mark == "file" else mark + code
    return f'<tr><th colspan="2">{escape(heading)}</th></tr>'


def _cell(code: str | None, kind: str) -> str:
    return '<td class="blank"></td>' if code is None else f'<td class="{kind}">{escape(code) or " "}</td>'


def _remarks(remarks: list[wording.Remark]) -> str:
    return "".join(
        f'<article><h3>{_prose(r.finding.region)} <span class="quiet">{escape(str(r.finding.place))}, {r.label} '
        f"[{escape(r.finding.rule)}]{wording.cost(r.finding)}</span></h3>"
        f"<p>{_prose(r.finding.message)} {_prose(wording.route(r.finding))} {_prose(r.finding.advice)}</p></article>"
        for r in remarks
    )


def is_page(path: Path) -> bool:
    """It may be replaced by a report."""
    with path.open("rb") as file:
        return path.suffix.lower() in (".html", ".htm") or file.read(15).lower() == b"<!doctype html>"
