"""Reports for programs: JSON, SARIF and GitHub's workflow commands."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any, NamedTuple
from urllib.parse import quote

from tfmigrate import __version__
from tfmigrate.report import wording
from tfmigrate.report.wording import Remark
from tfmigrate.results import (
    Checked,
    Conversion,
    Explanation,
    Finding,
    Outcome,
    Place,
    Profile,
    Result,
    Survey,
    Timing,
)

FORMAT_VERSION = 1


class RuleText(NamedTuple):
    summary: str
    reason: str
    advice: str


_CONVERTIBLE = RuleText(
    "This code can run as a graph",
    "A graph runs many small ops for the cost of one call from Python.",
    "`tfmigrate convert` verifies and times the change on your workload, and prints it as a diff.",
)


def as_json(result: Result) -> str:
    body: dict[str, Any]
    if isinstance(result, Outcome):
        conversions = [_flat(conversion) for conversion in wording.by_gain(result)]
        body = {
            "command": "convert",
            "conversions": conversions,
            "costs": [asdict(cost) for cost in result.costs],
            "workloads": [asdict(forecast) for forecast in result.workloads],
        }
        body |= {
            "overall_speedup": result.overall_speedup,
            "device": result.device,
            "diff": result.diff.encode(errors="surrogateescape").decode(errors="replace"),
        }
    elif isinstance(result, Survey):
        body = {
            "command": "scan",
            "candidates": [asdict(candidate) for candidate in result.candidates],
            "files": result.files,
            "passed": result.passed,
            "accepted": result.accepted,
        }
    else:
        checked = [_flat(item) for item in result.checked]
        body = {"command": "check", "passed": result.passed, "checked": checked, "accepted": result.accepted}
    findings = [{**asdict(r.finding), "kind": r.label, "level": r.level} for r in wording.remarks(result)]
    shared = {"findings": findings, "warnings": list(result.warnings), "summary": wording.summary(result)}
    return json.dumps({"version": FORMAT_VERSION, **body, **shared}, indent=2) + "\n"


def regions_as_json(result: Profile | Explanation) -> str:
    command = "profile" if isinstance(result, Profile) else "explain"
    return json.dumps({"version": FORMAT_VERSION, "command": command, **asdict(result)}, indent=2) + "\n"


def _flat(item: Conversion | Checked) -> dict[str, Any]:
    own = {
        name: value
        for name, value in asdict(item).items()
        if name not in ("id", "is_served", "levers", "sequel_levers", "coverage")
    }
    return {**own, **asdict(item.coverage), "timing": _timing(item.timing)}


def _timing(timing: Timing | None) -> dict[str, Any] | None:
    if timing is None:
        return None
    return {
        **{name: value for name, value in asdict(timing).items() if name != "part_in_shell"},
        "speedup": timing.speedup,
        "break_even": timing.break_even if timing.speedup > 1 else None,
    }


def _annotations(result: Result) -> list[Remark]:
    offered = [*getattr(result, "conversions", ()), *getattr(result, "candidates", ())]
    changes = [
        Remark(Finding(c.place, c.region, "convertible", f"{'; '.join(c.steps)}."), "can convert", "note")
        for c in offered
    ]
    return [*wording.remarks(result), *changes]


def _message(remark: Remark) -> str:
    finding = remark.finding
    cell = f" (cell {finding.place.cell}, line {finding.place.line})" if finding.place.cell else ""
    return f"{remark.label}: {finding.region}{cell}. {finding.message} {finding.advice}".strip()


def _location(place: Place, folder: str) -> dict[str, Any]:
    region = {"startLine": 1} if place.cell else {"startLine": place.line, "startColumn": place.column}
    artifact = {"uri": quote(folder + place.path, errors="surrogateescape")}
    return {"physicalLocation": {"artifactLocation": artifact, "region": region}}


def _sarif_text(words: str) -> str:
    """In SARIF, braces are placeholders and square brackets links."""
    return re.sub(r"[\\\[\]]", r"\\\g<0>", words).replace("{", "{{").replace("}", "}}")


def _sarif_result(remark: Remark, folder: str) -> dict[str, Any]:
    finding, text, related = remark.finding, _sarif_text(_message(remark)), []
    if finding.witness:
        # GitHub shows a related location only where the message links to it.
        text += f" See also [{_sarif_text(str(finding.witness))}](1)."
        related.append({"id": 1, **_location(finding.witness, folder)})
    return {
        "ruleId": finding.rule,
        "level": remark.level,
        "message": {"text": text},
        "locations": [_location(finding.place, folder)],
        "relatedLocations": related,
    }


def _sarif_rule(name: str, texts: RuleText) -> dict[str, Any]:
    return {
        "id": name,
        "shortDescription": {"text": _sarif_text(f"{texts.summary}.")},
        "fullDescription": {"text": _sarif_text(texts.reason)},
        "help": {"text": _sarif_text(texts.advice)},
    }


def as_sarif(result: Result, texts: Mapping[str, RuleText], folder: str = "") -> str:
    """`folder` leads from the repository's root, where annotations are looked for, to the project's."""
    remarks, texts = _annotations(result), {**texts, "convertible": _CONVERTIBLE}
    results = [_sarif_result(remark, folder) for remark in remarks]
    rules = [_sarif_rule(name, texts[name]) for name in sorted({remark.finding.rule for remark in remarks})]
    run = {
        "tool": {"driver": {"name": "tfmigrate", "version": __version__, "rules": rules}},
        "results": results,
    }
    schema = "https://json.schemastore.org/sarif-2.1.0.json"
    return (
        json.dumps(
            {"$schema": schema, "version": "2.1.0", "runs": [{**run, "columnKind": "unicodeCodePoints"}]},
            indent=2,
        )
        + "\n"
    )


def as_github(result: Result, folder: str = "") -> str:
    def data(words: str) -> str:
        return words.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A")

    def value(words: str) -> str:
        return data(words).replace(":", "%3A").replace(",", "%2C")

    lines = []
    for remark in _annotations(result):
        place, level = remark.finding.place, "notice" if remark.level == "note" else remark.level
        position = "" if place.cell else f",line={place.line},col={place.column}"
        title = value(f"tfmigrate {remark.finding.rule}")
        lines.append(
            f"::{level} file={value(folder + place.path)}{position},title={title}::{data(_message(remark))}"
        )
    return "".join(line + "\n" for line in lines)
