"""Reports for programs: JSON, SARIF and GitHub's workflow commands."""

from __future__ import annotations

import json
import re
from dataclasses import asdict
from typing import Any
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
        if name not in ("id", "levers", "sequel_levers", "coverage")
    }
    return {**own, **asdict(item.coverage), "timing": _timing(item.timing)}


def _timing(timing: Timing | None) -> dict[str, Any] | None:
    if timing is None:
        return None
    return {
        **asdict(timing),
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


def as_sarif(result: Result, folder: str = "") -> str:
    """`folder` leads from the repository's root, where annotations are looked for, to the project's."""
    remarks = _annotations(result)
    results = []
    for remark in remarks:
        finding = remark.finding
        result_of_one = {
            "ruleId": finding.rule,
            "level": remark.level,
            # In SARIF, braces are placeholders and square brackets links.
            "message": {
                "text": re.sub(r"[\[\]]", r"\\\g<0>", _message(remark)).replace("{", "{{").replace("}", "}}")
            },
            "locations": [_location(finding.place, folder)],
            "relatedLocations": [_location(finding.witness, folder)] if finding.witness else [],
        }
        results.append(result_of_one)
    rules = [{"id": rule} for rule in sorted({remark.finding.rule for remark in remarks})]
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
