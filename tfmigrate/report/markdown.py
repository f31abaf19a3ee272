"""The report as the description of a pull request."""

from __future__ import annotations

import re
from collections.abc import Iterable

from tfmigrate.report import wording
from tfmigrate.results import Checked, Outcome, Result, Survey


def _text(words: object) -> str:
    # A zero-width space keeps `@name` from notifying anyone.
    return re.sub(r"([\\`*_{}\[\]<>|#!&~$])", r"\\\1", " ".join(str(words).split())).replace("@", "@\u200b")


def _fenced(code: str, language: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall(r"`+", code))])
    return f"{fence}{language}\n{code}{fence}"


def as_markdown(result: Result) -> str:
    if isinstance(result, Outcome):
        body = [*map(_remark, wording.leading(result)), *_conversions(result)]
    elif isinstance(result, Survey):
        body = [_list(f"{_text(item.place)} can convert: {_text(item.region)}" for item in result.candidates)]
    else:
        body = [_list(map(_checked, result.checked))]
    remarks = _list(map(_remark, wording.trailing(result)))
    parts = ["## tfmigrate", _text(wording.summary(result)), *body, remarks, *map(_text, result.warnings)]
    return "\n\n".join(filter(None, parts)) + "\n"


def _list(items: Iterable[str]) -> str:
    return "\n".join(f"- {item}" for item in items)


def _conversions(outcome: Outcome) -> list[str]:
    conversions = wording.by_gain(outcome)
    if not conversions:
        return []
    rows = [wording.COLUMNS, ("---",) * len(wording.COLUMNS)]
    cells = [*rows, *(map(_text, wording.row(outcome, conversion)) for conversion in conversions)]
    parts = ["\n".join(f"| {' | '.join(row)} |" for row in cells)]
    for conversion in conversions:
        said = ("; ".join(conversion.steps) + ".", *wording.details(conversion))
        parts.append(f"### {_text(conversion.region)} ({_text(conversion.place)})")
        parts.append(" ".join(map(_text, said)))
        parts.append(_fenced(conversion.diff, "diff"))
    return parts


def _checked(item: Checked) -> str:
    return f"{_text(item.place)} agrees: {_text(item.region)} ({wording.calls_seen(item.coverage)})"


def _remark(remark: wording.Remark) -> str:
    found = remark.finding
    label = remark.label if remark.level == "note" else f"{remark.level}, {remark.label}"
    return f"{_text(found.place)} **{label}**: {_text(found.region)} ({found.rule}). {_text(found.message)}"
