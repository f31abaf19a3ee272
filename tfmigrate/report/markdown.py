"""The report as the description of a pull request."""

from __future__ import annotations

import re

from tfmigrate.report import wording
from tfmigrate.results import Outcome, Result, Survey


def _text(words: object) -> str:
    # A zero-width space keeps `@name` from notifying anyone.
    return re.sub(r"([\\`*_{}\[\]<>|#!&~$])", r"\\\1", " ".join(str(words).split())).replace("@", "@\u200b")


def _fenced(code: str, language: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall(r"`+", code))])
    return f"{fence}{language}\n{code}{fence}"


def as_markdown(result: Result) -> str:
    parts = ["## tfmigrate", _text(wording.summary(result))]
    if isinstance(result, Outcome) and result.conversions:
        rows = [
            wording.COLUMNS,
            ("---",) * len(wording.COLUMNS),
            *(map(_text, wording.row(result, c)) for c in wording.by_gain(result)),
        ]
        parts.append("\n".join(f"| {' | '.join(row)} |" for row in rows))
        for conversion in wording.by_gain(result):
            said = ("; ".join(conversion.steps) + ".", wording.evidence(conversion), *conversion.notes)
            parts += [
                f"### {_text(conversion.region)} ({_text(conversion.place)})",
                " ".join(map(_text, said)),
            ]
            parts.append(_fenced(conversion.diff, "diff"))
    elif isinstance(result, Survey):
        parts.append(
            "\n".join(f"- {_text(c.place)} can convert: {_text(c.region)}" for c in result.candidates)
        )
    elif not isinstance(result, Outcome):
        parts.append(
            "\n".join(
                f"- {_text(c.place)} agrees: {_text(c.region)} ({wording.calls_seen(c.coverage)})"
                for c in result.checked
            )
        )
    remarks = [(remark.label, remark.finding) for remark in wording.remarks(result)]
    parts.append(
        "\n".join(
            f"- {_text(f.place)} **{label}**: {_text(f.region)} ({f.rule}). {_text(f.message)}"
            for label, f in remarks
        )
    )
    return "\n\n".join(part for part in (*parts, *map(_text, result.warnings)) if part) + "\n"
