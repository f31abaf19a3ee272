"""`--baseline`: the findings that a team has accepted for now."""

from __future__ import annotations

import json
import os
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from tfmigrate.errors import CannotProceed
from tfmigrate.results import Finding, Survey, Verdict
from tfmigrate.rules import all_rules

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
    def was_looked_for(entry: _Entry) -> bool:
        return entry.path in targets and entry.rule in all_rules()

    errors, suspicions, notes = _sifted(survey.bugs, survey.suspicions, request, was_looked_for)
    accepted = len(survey.bugs) + len(survey.suspicions) - len(errors) - len(suspicions)
    return replace(
        survey, bugs=errors, suspicions=suspicions, accepted=accepted, warnings=survey.warnings + notes
    )


def of_verdict(verdict: Verdict, request: Request, targets: Collection[str]) -> Verdict:
    """`targets` are the files that were checked in full."""
    errors, suspicions, notes = _sifted(
        verdict.failures, verdict.suspicions, request, lambda entry: entry.path in targets
    )
    accepted = len(verdict.failures) + len(verdict.suspicions) - len(errors) - len(suspicions)
    return replace(
        verdict, failures=errors, suspicions=suspicions, accepted=accepted, warnings=verdict.warnings + notes
    )


def validate(request: Request, root: Path) -> None:
    """Before any long work."""
    file = request.file
    if file.exists():
        _read(file)
    elif not request.update:
        raise CannotProceed(f"{file}: there is no such baseline. {_advice(file, root)}")
    elif not file.resolve().parent.is_dir():
        raise CannotProceed(f"{file}: the baseline's folder does not exist.")


def _advice(missing: Path, root: Path) -> str:
    if (root / missing).is_file():
        return f"Did you mean {os.path.relpath(root / missing)}? `baseline` under [tool.tfmigrate] holds from any folder."
    return "Correct the path, or write it with --update-baseline, which accepts today's findings."


def _sifted(
    errors: tuple[Finding, ...],
    suspicions: tuple[Finding, ...],
    request: Request,
    was_looked_for: Callable[[_Entry], bool],
) -> tuple[tuple[Finding, ...], tuple[Finding, ...], tuple[str, ...]]:
    """The errors and the warnings that are new, and what to say of the file."""
    file = request.file
    known = Counter[_Entry]() if request.update and not file.exists() else _read(file)
    unmet = known.copy()
    new_errors = [finding for finding in errors if not _take(unmet, finding, "error")]
    new_suspicions = [finding for finding in suspicions if not _take(unmet, finding, "warning", "error")]
    if not request.update:
        return tuple(new_errors), tuple(new_suspicions), ()
    # `scan` and `check` can share a file, so an entry that still applies keeps the level that the other gave it.
    gone = Counter(filter(was_looked_for, unmet.elements()))
    new = [*(_entry(f, "error") for f in new_errors), *(_entry(f, "warning") for f in new_suspicions)]
    _write(file, [*(known - gone).elements(), *new])
    return (), (), (f"Wrote today's findings to {file}. Commit it, and only new ones will fail.",)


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
            f"{file}: not a baseline. --update-baseline writes one under a name that is free."
        ) from error


def _write(file: Path, entries: Iterable[_Entry]) -> None:
    content = {"version": _VERSION, "accepted": [entry._asdict() for entry in sorted(entries)]}
    file.write_text(json.dumps(content, indent=2) + "\n")
