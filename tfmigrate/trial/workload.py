"""A workload as the user typed it, taken apart so that a worker can run it in its own process."""

from __future__ import annotations

import contextlib
import os
import re
import shlex
import shutil
import sys
from dataclasses import dataclass, replace
from pathlib import Path

from tfmigrate.errors import CannotProceed
from tfmigrate.trial import interpreters
from tfmigrate.trial.scratch import Prepared
from tfmigrate.worker.messages import WorkloadKind

_PYTHON = re.compile(r"python[\d.]*(\.exe)?")
# Written in Python themselves, these start the project's code in another process.
_RUNNERS = {"poetry", "pipenv", "pdm", "hatch", "conda", "mamba", "tox", "nox", "invoke", "dvc", "poe"}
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
    prepared: Prepared | None = None  # by the launcher that starts it

    @property
    def entry(self) -> Path | None:
        """The script or notebook that runs, if it is one."""
        return (self.cwd / self.target).resolve() if self.kind in ("script", "notebook") else None

    @property
    def is_pytest(self) -> bool:
        return Path(self.target).name in ("pytest", "py.test")


def is_python(program: str) -> bool:
    return bool(_PYTHON.fullmatch(Path(program).name))


def of_file(path: Path, cwd: Path, python: str = "") -> Workload:
    """A script runs from the current folder, and a notebook, as under Jupyter, from its own."""
    interpreter = interpreters.of_project(path.parent, python)
    if path.suffix == ".ipynb":
        return Workload(path.name, interpreter, "notebook", path.name, (), path.parent)
    name = os.path.relpath(path, cwd)
    return Workload(shlex.join(["python", name]), interpreter, "script", name, (), cwd)


def parse(command: str, cwd: Path, python: str = "") -> Workload:
    """`python` is the interpreter for a command that gives the path of none."""
    try:
        words = shlex.split(command)
    except ValueError as error:
        raise CannotProceed(f"--run {command!r}: {str(error).lower()}.") from error
    if words[:1] == ["cd"] and words[2:3] == ["&&"] and (cwd / words[1]).is_dir():
        inner = parse(command.partition("&&")[2].strip(), (cwd / words[1]).resolve(), python)
        return replace(inner, command=command)
    if _needs_a_shell(command):
        return _launcher(command, ["sh", "-c", command], cwd)
    environment = _take_environment(words)
    if not words:
        raise CannotProceed(f"--run {command!r}: there is no command in it.")
    in_python = _with_interpreter(command, words, cwd, python)
    if in_python is None:
        return replace(_launcher(command, words, cwd), environment=environment)
    interpreter, *words = in_python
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


def _needs_a_shell(command: str) -> bool:
    words = shlex.shlex(command, posix=False, punctuation_chars="|&;<>")
    words.whitespace_split, words.commenters = True, ""
    with contextlib.suppress(ValueError):
        return any(word[0] in "|&;<>" for word in words)
    return False


def _launcher(command: str, words: list[str], cwd: Path) -> Workload:
    """tfmigrate's own Python only confines it and starts it."""
    return Workload(command, sys.executable, "launcher", words[0], tuple(words[1:]), cwd, ("-I", "-B"))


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


def _with_interpreter(command: str, words: list[str], cwd: Path, python: str) -> list[str] | None:
    """None for a launcher."""
    program, *rest = words
    # Not resolved: a virtual environment's Python is a link, and is told apart by its own path.
    found = os.path.abspath(cwd / program) if os.sep in program else shutil.which(program)
    is_found = found is not None and os.path.isfile(found)
    is_free = os.sep not in program and (bool(python) or not is_found)
    if is_python(program) and (is_free or not is_found):
        return [interpreters.of_project(cwd, python), *rest]
    if program == "pytest" and is_free:
        return [interpreters.of_project(cwd, python), "-m", *words]
    if program.endswith(".ipynb") or (program.endswith(".py") and not is_found and (cwd / program).is_file()):
        return [interpreters.of_project((cwd / program).parent, python), *words]
    if found is None or not is_found:
        raise CannotProceed(f"--run {command!r}: {program} was not found.")
    if is_python(program):
        return [found, *rest]
    if Path(program).name in _RUNNERS:
        return None
    with open(found, "rb") as file:
        shebang = file.readline(4096).decode(errors="replace").removeprefix("#!").split()
    if named := next(filter(is_python, shebang), None):
        return [shutil.which(named) or interpreters.of_project(cwd, python), found, *rest]
    if program == "pytest":  # behind a shell shim, as pyenv installs it
        return [shutil.which("python") or interpreters.of_project(cwd), "-m", *words]
    if program.endswith(".py"):
        return [interpreters.of_project(cwd, python), *words]
    if not os.access(found, os.X_OK):
        raise CannotProceed(
            f"--run {command!r}: {program} is not executable. Put `bash` before a shell script."
        )
    return None
