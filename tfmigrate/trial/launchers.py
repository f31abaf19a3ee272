"""Find the Python commands that `make train`, a shell script or `uv run` starts, by watching it start them."""

from __future__ import annotations

import contextlib
import os
import shlex
import shutil
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import psutil

from tfmigrate.errors import CannotProceed
from tfmigrate.trial import interpreters, trackers, workload
from tfmigrate.trial.launch import Launcher, ScratchCopy, TrialProcess
from tfmigrate.trial.workload import Workload
from tfmigrate.worker.messages import PlainSettings

_POLL_SECONDS = 0.004
# Those of the shell, of make and of the trial itself.
_INCIDENTAL = ("_", "PWD", "OLDPWD", "SHLVL", "TMPDIR", "PYTEST_ADDOPTS", "MAKEFLAGS", "MAKELEVEL", "MFLAGS")


def started_by(
    launcher: Launcher,
    given: Workload,
    is_wanted: Callable[[Workload], bool],
    is_all: Callable[[list[Workload]], bool],
    patience: float,
    limit: float,
) -> list[Workload]:
    """Each comes with the files that earlier steps made. One that runs for `patience` seconds is the last."""
    typed = given
    settings = {"UV_NO_SYNC": "1", **interpreters.environment_of(Path(given.target).name, given.cwd)}
    if launcher.method != "overlay":
        settings["UV_NO_CACHE"] = "1"  # uv fails where it cannot write to its cache
    given = replace(given, environment=(*settings.items(), *given.environment))
    process = launcher.start(given, ScratchCopy(), PlainSettings(mode="plain"))
    found: list[Workload] = []
    seen: set[psutil.Process] = set()
    deadline = time.monotonic() + limit
    while process.server.status(process.pid, _POLL_SECONDS) is None and time.monotonic() < deadline:
        for python in _pythons(process.pid, seen):
            with contextlib.suppress(psutil.Error, CannotProceed):
                own = _as_workload(python, launcher, process, launcher.added_to(given))
                if is_wanted(own):
                    python.suspend()
                    seen.add(python)
                    found.append(replace(own, prepared=launcher.changes_of(process)))
                    deadline = 0 if is_all(found) else time.monotonic() + patience
                    if deadline:
                        python.resume()
    process.stop()
    trial = process.wait(limit)
    if not found and launcher.cover_more(trial, given):
        return started_by(launcher, typed, is_wanted, is_all, patience, limit)
    if not found:
        said = "".join(f"\n  | {line[:200]}" for line in trial.tail("stderr").strip().splitlines()[-12:])
        raise CannotProceed(
            f"`{given.command}` started no Python command that runs this project's TensorFlow code.{said}"
        )
    return [replace(found[0], command=given.command)] if len(found) == 1 else found


def _pythons(pid: int, seen: set[psutil.Process]) -> Iterator[psutil.Process]:
    """Less those that have been seen, and whatever they start."""
    with contextlib.suppress(psutil.Error):
        pending = [psutil.Process(pid)]
        for process in (process for process in pending if process not in seen):
            with contextlib.suppress(psutil.Error):
                pending += process.children()
                if workload.is_python(next(iter(process.cmdline()), "")):
                    yield process


def _as_workload(
    python: psutil.Process, launcher: Launcher, process: TrialProcess, added: dict[str, str]
) -> Workload:
    def real(text: str) -> str:
        return launcher.as_real(text, process)

    environment = {name: real(value) for name, value in python.environ().items()}
    if not (typed := python.cmdline()):
        raise psutil.NoSuchProcess(python.pid)
    program, *words = map(real, typed)
    cwd = Path(real(python.cwd()))
    path = os.pathsep.join(str(cwd / entry) for entry in environment.get("PATH", "").split(os.pathsep))
    interpreter = str(cwd / program) if os.sep in program else shutil.which(program, path=path) or program
    own = [
        (name, value)
        for name, value in trackers.without_ours(environment, added).items()
        if name not in _INCIDENTAL and os.environ.get(name) != value
    ]
    found = workload.parse(shlex.join([interpreter, *words]), cwd)
    return replace(found, command=shlex.join(["python", *words]), environment=tuple(own))
