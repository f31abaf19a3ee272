"""Keep the last results, so that `--write` after a dry run does not measure again."""

from __future__ import annotations

import base64
import contextlib
import dataclasses
import hashlib
import json
import os
import platform
import shlex
import shutil
import sys
import tempfile
import types
import typing
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from tfmigrate.errors import CannotProceed
from tfmigrate.options import Options
from tfmigrate.results import Outcome
from tfmigrate.source.discover import SUFFIXES
from tfmigrate.trial import interpreters, scratch

_KEPT = 50
# The shell changes these between two commands, and no program's result depends on them.
_INCIDENTAL = {"_", "OLDPWD", "PWD", "SHLVL", "COLUMNS", "LINES", "NO_COLOR", "TERM"}
_OUTPUTS = (".diff", ".patch", ".log")


def _folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "tfmigrate")


def key(options: Options, report: Path | None) -> str | None:
    """Covers the project's files, the options, the environment, the installed packages and tfmigrate itself."""
    digest = hashlib.sha256()
    try:
        for part in _ingredients(options, report):
            digest.update(repr(part).encode(errors="backslashreplace"))
    except (OSError, ValueError, CannotProceed):
        return None
    return digest.hexdigest()


def _ingredients(options: Options, report: Path | None) -> Iterator[object]:
    inputs, running = options.inputs, options.running
    # A set's order differs from one process to the next.
    yield dataclasses.replace(inputs, ignored=frozenset()), sorted(inputs.ignored)
    yield running, options.limits, options.choice
    yield platform.node(), os.cpu_count()
    yield sorted((name, value) for name, value in os.environ.items() if name not in _INCIDENTAL)
    yield from _project_files(inputs.root, running.link, report)
    python = interpreters.of_project(inputs.root, running.python)
    yield from _installed_packages((shlex.quote(python), *running.runs, *running.configured_runs))
    own = [found for suffix in ("py", "toml") for found in Path(__file__).parent.parent.rglob(f"*.{suffix}")]
    yield [found.stat().st_mtime_ns for found in sorted(own)]


def _project_files(root: Path, link: Sequence[str], report: Path | None) -> Iterator[object]:
    streams = {os.fstat(number).st_ino for number in (1, 2)}
    layout = scratch.survey(root, link, _folder(), shares_large=True)
    yield layout.links
    outside = [name for name, destination in layout.links if not destination.is_relative_to(root)]
    yield from _linked_files([root / name for name in (*layout.shared, *outside)])
    for name in sorted(layout.files):
        path = root / name
        status = path.stat()
        if name.endswith(SUFFIXES):
            yield name, hashlib.sha256(path.read_bytes()).digest()
            continue
        is_our_output = name.endswith(_OUTPUTS) or status.st_ino in streams or _is_report(path, report)
        if not is_our_output:
            yield name, status.st_size, status.st_mtime_ns


def _linked_files(pending: list[Path]) -> Iterator[object]:
    """Past the limit, which a circle of links also reaches, nothing is cached."""
    for path in pending:
        if len(pending) > scratch.MAX_FILES:
            raise ValueError(path)
        if path.is_file():
            yield str(path), path.stat().st_size, path.stat().st_mtime_ns
        elif path.is_dir() and not scratch.is_disposable(path):
            pending += sorted(path.iterdir())


def _installed_packages(commands: Sequence[str]) -> Iterator[object]:
    named = [word for command in commands for word in shlex.split(command)[:3]]
    for program in (sys.executable, *named):
        if found := shutil.which(program):
            for folder in Path(found).parent.parent.glob("lib/*/site-packages"):
                yield str(folder), folder.stat().st_mtime_ns


def _is_report(path: Path, report: Path | None) -> bool:
    if path.suffix != ".html":
        return False
    if report is not None and path == report.resolve():
        return True
    with path.open("rb") as file:
        return b"<title>tfmigrate report</title>" in file.read(300)


def load(name: str | None) -> Outcome | None:
    try:
        outcome: Outcome | None = _decoded(Outcome, read(name)) if name else None
    except (ValueError, TypeError, KeyError, AttributeError):
        return None
    return outcome


def store(name: str | None, outcome: Outcome) -> None:
    """Only a diff is worth keeping: a run that found nothing may have lacked the user's consent to run."""
    if name and outcome.conversions and all(c.evidence == "workload" for c in outcome.conversions):
        write(name, dataclasses.asdict(outcome))


def read(name: str) -> Any:
    """An entry that is damaged in any way counts as absent."""
    try:
        checksum, _, body = (_folder() / f"{name}.json").read_text("utf-8").partition("\n")
    except (OSError, ValueError):
        return None
    return json.loads(body) if checksum == hashlib.sha256(body.encode()).hexdigest() else None


def write(name: str, entry: dict[str, Any]) -> None:
    body = json.dumps(entry, default=lambda data: base64.b64encode(data).decode())
    with contextlib.suppress(OSError):
        _folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=_folder(), delete=False) as file:
            file.write(f"{hashlib.sha256(body.encode()).hexdigest()}\n{body}")
        os.replace(file.name, _folder() / f"{name}.json")
        for old in sorted(_folder().iterdir(), key=lambda path: -path.stat().st_mtime)[_KEPT:]:
            old.unlink()


def _decoded(kind: Any, data: Any) -> Any:
    if data is None:
        return None
    if isinstance(kind, types.UnionType):
        return _decoded(typing.get_args(kind)[0], data)
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        return kind(
            **{name: _decoded(hint, data[name]) for name, hint in typing.get_type_hints(kind).items()}
        )
    if typing.get_origin(kind) is tuple:
        return tuple(_decoded(typing.get_args(kind)[0], item) for item in data)
    return base64.b64decode(data) if kind is bytes else data
