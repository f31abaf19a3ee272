"""`--baseline`: the findings that a team has accepted for now."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from tfmigrate.errors import CannotProceed
from tfmigrate.results import Finding, Survey, Verdict

_VERSION = 1


@dataclass(frozen=True)
class Request:
    file: Path
    update: bool = False


class _Entry(NamedTuple):
    """With no line number, so that it survives edits around it. The same entry can be there several times."""

    path: str
    rule: str
    code: str
    level: str


def of_survey(survey: Survey, request: Request, targets: Collection[str]) -> Survey:
    errors, suspicions, notes = _sifted(survey.bugs, survey.suspicions, request, targets)
    accepted = len(survey.bugs) + len(survey.suspicions) - len(errors) - len(suspicions)
    return replace(
        survey, bugs=errors, suspicions=suspicions, accepted=accepted, warnings=survey.warnings + notes
    )


def of_verdict(verdict: Verdict, request: Request, targets: Collection[str]) -> Verdict:
    errors, suspicions, notes = _sifted(verdict.failures, verdict.suspicions, request, targets)
    accepted = len(verdict.failures) + len(verdict.suspicions) - len(errors) - len(suspicions)
    return replace(
        verdict, failures=errors, suspicions=suspicions, accepted=accepted, warnings=verdict.warnings + notes
    )


def validate(request: Request) -> None:
    """Before any long work."""
    if request.file.exists():
        _read(request.file)
    elif not request.file.resolve().parent.is_dir():
        raise CannotProceed(f"--baseline {request.file}: its folder does not exist.")


def _sifted(
    errors: tuple[Finding, ...], suspicions: tuple[Finding, ...], request: Request, targets: Collection[str]
) -> tuple[tuple[Finding, ...], tuple[Finding, ...], tuple[str, ...]]:
    """The errors and the warnings that are new, and what to say of the file."""
    file = request.file
    known = _read(file) if file.exists() else None
    if known is None or request.update:
        today = Counter([*(_entry(f, "error") for f in errors), *(_entry(f, "warning") for f in suspicions)])
        elsewhere = Counter(entry for entry in (known or Counter()).elements() if entry.path not in targets)
        _write(file, (today | elsewhere).elements())
        return (), (), (f"Wrote today's findings to {file}. Commit it, and only new ones will fail.",)
    new_errors = [finding for finding in errors if not _take(known, finding, "error")]
    new_suspicions = [finding for finding in suspicions if not _take(known, finding, "warning", "error")]
    return tuple(new_errors), tuple(new_suspicions), ()


def _take(known: Counter[_Entry], finding: Finding, *levels: str) -> bool:
    for entry in (_entry(finding, level) for level in levels):
        if known[entry] > 0:
            known[entry] -= 1
            return True
    return False


def _entry(finding: Finding, level: str) -> _Entry:
    return _Entry(finding.place.path, finding.rule, finding.code or finding.region, level)


def _read(file: Path) -> Counter[_Entry]:
    try:
        content: Any = json.loads(file.read_bytes())
        if content["version"] != _VERSION:
            raise CannotProceed(f"{file}: it is a baseline of another version of tfmigrate.")
        return Counter(_Entry(**item) for item in content["accepted"])
    except json.JSONDecodeError as error:
        raise CannotProceed(f"{file}:{error.lineno}: not a baseline, which is JSON: {error.msg}.") from error
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise CannotProceed(
            f"{file}: not a baseline. Give --baseline a file that does not exist yet, and it is written."
        ) from error


def _write(file: Path, entries: Iterable[_Entry]) -> None:
    content = {"version": _VERSION, "accepted": [entry._asdict() for entry in sorted(entries)]}
    file.write_text(json.dumps(content, indent=2) + "\n")
