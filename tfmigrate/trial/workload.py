"""A workload as the user typed it, taken apart so that a worker can run it in its own process."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from tfmigrate.errors import CannotProceed
from tfmigrate.worker.messages import WorkloadKind

_PYTHON = re.compile(r"python[\d.]*(\.exe)?")
_SHELL_OPERATORS = {"|", "||", "&&", ";", "&", ">", ">>", "<", "2>", "2>&1", "&>"}
_FLAGS_WITH_VALUE = ("-W", "-X")


@dataclass(frozen=True)
class Workload:
    command: str
    interpreter: str
    kind: WorkloadKind
    target: str
    arguments: tuple[str, ...]
    cwd: Path
    flags: tuple[str, ...] = ()
    environment: tuple[tuple[str, str], ...] = ()

    @property
    def entry(self) -> Path | None:
        """The script or notebook that runs, if it is one."""
        return (self.cwd / self.target).resolve() if self.kind in ("script", "notebook") else None

    @property
    def is_pytest(self) -> bool:
        return Path(self.target).name in ("pytest", "py.test")


def default_interpreter() -> str:
    """The active virtual environment's Python, which need not be the one that runs tfmigrate."""
    active = Path(os.environ.get("VIRTUAL_ENV", "/nowhere"), "bin", "python")
    return str(active) if active.exists() else sys.executable


def of_file(path: Path, cwd: Path) -> Workload:
    """A script runs from the current folder, and a notebook, as under Jupyter, from its own."""
    if path.suffix == ".ipynb":
        return Workload(path.name, default_interpreter(), "notebook", path.name, (), path.parent)
    name = os.path.relpath(path, cwd)
    return Workload(shlex.join(["python", name]), default_interpreter(), "script", name, (), cwd)


def parse(command: str, cwd: Path) -> Workload:
    try:
        words = shlex.split(command)
    except ValueError as error:
        raise CannotProceed(f"--run {command!r}: {str(error).lower()}.") from error
    if operator := next((word for word in words if word in _SHELL_OPERATORS), None):
        raise CannotProceed(
            f"--run {command!r}: workloads do not go through a shell, so `{operator}` has no meaning. "
            "Give each command its own --run."
        )
    environment = _take_environment(words)
    if not words:
        raise CannotProceed(f"--run {command!r}: there is no command in it.")
    words = _with_interpreter(command, words, cwd)
    interpreter = words.pop(0)
    flags = _take_flags(words)
    kind: WorkloadKind = "script"
    if words and words[0] in ("-m", "-c"):
        kind = "module" if words.pop(0) == "-m" else "code"
    if not words:
        raise CannotProceed(f"--run {command!r}: it names no script or module.")
    target, *arguments = words
    if kind == "script" and not (cwd / target).is_file():
        raise CannotProceed(f"--run {command!r}: {target} is not a file.")
    if kind == "script" and target.endswith(".ipynb"):
        kind, cwd, target = "notebook", (cwd / target).resolve().parent, Path(target).name
    return Workload(command, interpreter, kind, target, tuple(arguments), cwd, flags, environment)


def _take_environment(words: list[str]) -> tuple[tuple[str, str], ...]:
    environment = []
    while words and re.match(r"\w+=", words[0]):
        name, _, value = words.pop(0).partition("=")
        environment.append((name, value))
    return tuple(environment)


def _take_flags(words: list[str]) -> tuple[str, ...]:
    """Those of the interpreter itself."""
    flags = []
    while words and words[0].startswith("-") and words[0] not in ("-m", "-c"):
        flags.append(words.pop(0))
        if flags[-1] in _FLAGS_WITH_VALUE and words:
            flags.append(words.pop(0))
    return tuple(flags)


def _with_interpreter(command: str, words: list[str], cwd: Path) -> list[str]:
    program, *rest = words
    if program.endswith(".ipynb"):
        return [default_interpreter(), *words]
    # Not resolved: a virtual environment's Python is a link, and is told apart by its own path.
    found = os.path.abspath(cwd / program) if os.sep in program else shutil.which(program)
    if found is None or not os.path.isfile(found):
        if _PYTHON.fullmatch(program):
            return [default_interpreter(), *rest]
        if program == "pytest":
            return [default_interpreter(), "-m", *words]
        if program.endswith(".py") and (cwd / program).is_file():
            return [default_interpreter(), *words]
        raise CannotProceed(f"--run {command!r}: {program} was not found.")
    if _PYTHON.fullmatch(Path(program).name):
        return [found, *rest]
    with open(found, "rb") as file:
        shebang = file.readline(4096).decode(errors="replace").removeprefix("#!").split()
    python = next((word for word in shebang if _PYTHON.fullmatch(Path(word).name)), None)
    if python:
        return [shutil.which(python) or default_interpreter(), found, *rest]
    if program == "pytest":  # behind a shell shim, as pyenv installs it
        return [shutil.which("python") or default_interpreter(), "-m", *words]
    if program.endswith(".py"):
        return [default_interpreter(), *words]
    raise CannotProceed(
        f"--run {command!r}: {program} is not a Python program, so tfmigrate cannot look inside it. "
        "Give the Python command that it starts, such as `python train.py`."
    )
