"""Start trials in scratch copies and collect what they leave behind."""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import shutil
import signal
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from rich.text import Text

from tfmigrate.errors import CannotProceed
from tfmigrate.trial import addresses, confinement, scratch, trackers
from tfmigrate.trial.addresses import Allowed
from tfmigrate.trial.deadline import NEVER, Deadline
from tfmigrate.trial.gate import Gate, Need, Rules
from tfmigrate.trial.scratch import Prepared
from tfmigrate.trial.server import Server, Servers
from tfmigrate.trial.turns import Turns
from tfmigrate.trial.workload import Workload
from tfmigrate.worker import startup
from tfmigrate.worker.messages import (
    Command,
    Ending,
    Error,
    Job,
    PlainSettings,
    ProbeSite,
    Result,
    Settings,
    TimeitSpan,
)

MAX_OUTPUT_BYTES = 200_000_000
# pytest must import test files through our loader, and leave the streams where we can read them.
_PYTEST_OPTIONS = "--assert=plain --capture=no"


@dataclass(frozen=True)
class ScratchCopy:
    """How one trial's copy differs from the project on disk. `overlay` holds Python text, also for notebooks."""

    overlay: Mapping[str, bytes] = field(default_factory=dict)
    sites: tuple[ProbeSite, ...] = ()
    caps: tuple[tuple[str, int, int], ...] = ()
    added_variables: tuple[tuple[str, int], ...] = ()
    # Where each `tf.function` ends that is to run eagerly, and whether it still takes and gives tensors.
    undecorated: tuple[tuple[str, int, int], ...] = ()
    graph_types: bool = False
    eager_keras: bool = False
    timeit_spans: tuple[TimeitSpan, ...] = ()
    repeats: tuple[int, ...] | None = None


@dataclass(frozen=True)
class Failure:
    """An exception or a crash, with the project's frames, outermost first."""

    summary: str
    frames: tuple[tuple[str, int], ...] = ()
    is_from_tracing: bool = False
    is_for_memory: bool = False


@dataclass(frozen=True)
class Trial:
    """One run of a workload that has ended. It has no result if its process was killed or crashed."""

    folder: Path
    result: Result | None
    failure: Failure | None

    @property
    def ending(self) -> Ending:
        return self.result["ending"] if self.result else "failed"

    @property
    def peak_bytes(self) -> int:
        return self.result["peak_bytes"] if self.result else 0

    def text(self, stream: str, start: int = 0, end: int | None = None) -> str:
        with (self.folder / stream).open("rb") as file:
            file.seek(start)
            return file.read(-1 if end is None else end - start).decode(errors="replace")

    def discard(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)

    def tail(self, stream: str, size: int = 3000) -> str:
        return self.text(stream, max((self.folder / stream).stat().st_size - size, 0))


@dataclass(frozen=True)
class TrialProcess:
    """A trial that is still running."""

    server: Server
    pid: int
    folder: Path
    log: Callable[[str], None]
    mode: str
    deadline: Deadline
    turns: Turns
    refusal: Callable[[Need], CannotProceed]
    again: Callable[[Trial], TrialProcess | None]  # if the trial has shown that it has to start differently
    started: float = field(default_factory=time.monotonic)

    def wait(self, seconds: float) -> Trial:
        """Raises `OutOfTime` at the command's deadline, and `NetworkNeeded`."""
        limit, problem = time.monotonic() + seconds, None
        while (status := self.server.status(self.pid, 0.1)) is None:
            self.deadline.check()
            self.turns.give_way()
            if time.monotonic() > limit:
                problem = f"it was still running after {seconds:.0f} s"
            elif sum(f.stat().st_size for f in self.folder.glob("std*")) > MAX_OUTPUT_BYTES:
                problem = f"it printed over {MAX_OUTPUT_BYTES // 10**6} MB"
            if problem:
                self.server.kill(self.pid)
        for name in ("tree", "overlays", "tmp"):
            shutil.rmtree(self.folder / name, ignore_errors=True)
        if need := self.server.gate.need_of(self.pid):
            raise self.refusal(need)
        if size := self.server.outgrown.pop(self.pid, 0):
            problem = f"it needed more memory than was free, and was stopped at {size // 10**6:,} MB"
        trial = self._left_behind() or Trial(
            self.folder, None, Failure(problem or _death(status), is_for_memory=bool(size))
        )
        if again := self.again(trial):
            return again.wait(seconds)
        self.log(trial.tail("stderr", 20_000))
        ending = trial.failure.summary if trial.result and trial.failure else trial.ending
        self.log(f"The {self.mode} trial ended after {time.monotonic() - self.started:.1f} s: {ending}")
        return trial

    def _left_behind(self) -> Trial | None:
        path = self.folder / "result.json"
        if not path.exists():
            return None
        result: Result = json.loads(path.read_text("utf-8"))
        # Its subprocesses have an instant in which to complain that it is gone, as joblib's do.
        for name, size in result["stream_bytes"].items():
            os.truncate(self.folder / name, size)
        error = result["error"]
        return Trial(self.folder, result, failure_of(error) if error else None)

    def stop(self) -> None:
        self.server.kill(self.pid)


class Launcher:
    """Starts the trials of one command, each in a folder of its own."""

    def __init__(
        self,
        servers: Servers,
        root: Path,
        folder: Path,
        files: Sequence[str],
        log: Callable[[str], None],
        link: Sequence[str] = (),
        writable: Sequence[str] = (),
        deadline: Deadline = NEVER,
        network: Sequence[str] = (),
        place: Callable[[str, int], str] = "{}:{}".format,
    ) -> None:
        self.deadline, self.turns = deadline, Turns()
        self._started: list[TrialProcess] = []
        self._servers, self._files, self._log = servers, files, log
        self._folder = folder
        self._numbers = itertools.count(1)
        self.root, self.method = root, confinement.method()
        self._writable = [_writable_folder(root, name) for name in writable]
        inside = [str(path.relative_to(root)) for path in self._writable if path.is_relative_to(root)]
        self._layout = scratch.survey(root, (*link, *inside), folder, shares_large=self.method == "overlay")
        self._covered = confinement.usually_written(root, (target for _, target in self._layout.links))
        moves_in = (folder.resolve(), *self._writable) if self.method == "landlock" else ()
        self._rules, self._place = Rules(Allowed.of(network), str(folder.resolve()), moves_in), place
        self._plugins = trackers.install(folder / "plugins")
        self._at_import: dict[Workload, dict[str, str | None]] = {}

    def start(self, workload: Workload, copy: ScratchCopy, settings: Settings) -> TrialProcess:
        server = self._servers.for_workload(workload, self._at_import.get(workload))
        folder = self._prepare(workload, copy, settings, server.gate)
        pid = server.start(folder, self.deadline)

        def refusal(need: Need) -> CannotProceed:
            by = (
                f", at {self._place(*need.place)}"
                if need.place
                else f", through {need.program}" * bool(need.program)
            )
            return addresses.needed(workload.command, need.address, by)

        def again(trial: Trial) -> TrialProcess | None:
            if settings["mode"] == "time" or workload.kind == "launcher":
                return None  # those are followed while they run
            has_learned = self._learn_settings(trial, workload) or self.cover_more(trial, workload)
            return self.start(workload, copy, settings) if has_learned else None

        self._started.append(
            TrialProcess(
                server, pid, folder, self._log, settings["mode"], self.deadline, self.turns, refusal, again
            )
        )
        return self._started[-1]

    def stop_all(self) -> None:
        for process in self._started:
            process.stop()

    def debug(self, workload: Workload, copy: ScratchCopy, message: str) -> None:
        """Run it again on the user's own terminal, with a debugger waiting for its failure."""
        print(message, file=sys.stderr)
        with contextlib.closing(Gate()) as gate:
            self._servers.attached(
                workload, self._prepare(workload, copy, PlainSettings(mode="debug"), gate), gate
            )

    def changes_of(self, process: TrialProcess) -> Prepared:
        return self._layout.changes_in(self._tree(process.folder))

    def as_real(self, text: str, process: TrialProcess) -> str:
        return text.replace(str(self._tree(process.folder)), str(self.root))

    def added_to(self, workload: Workload) -> dict[str, str]:
        """The settings that its trials get."""
        own = {**os.environ, **dict(workload.environment)}
        return {
            **trackers.environment(own, self._rules.allowed, self._plugins),
            "PYTEST_ADDOPTS": f"{os.environ.get('PYTEST_ADDOPTS', '')} {_PYTEST_OPTIONS}",
        }

    def _learn_settings(self, trial: Trial, workload: Workload) -> bool:
        if (path := trial.folder / startup.FILE).exists():
            tree = str(self._tree(trial.folder))
            found = json.loads(path.read_text("utf-8"))
            self._at_import[workload] = {
                k: own and own.replace(tree, str(self.root)) for k, own in found.items()
            }
            self._log(f"It sets {', '.join(found)} before it imports TensorFlow.")
            return True
        self._at_import.setdefault(workload, {})
        return False

    def cover_more(self, trial: Trial, workload: Workload) -> bool:
        """Whether it failed to write to a folder that later trials will have an overlay on."""
        if self.method != "overlay" or not trial.failure:
            return False
        said = (trial.failure.summary, *reversed(trial.tail("stderr", 600).splitlines()))
        folder = next(filter(None, (confinement.refused_folder(line, workload.cwd) for line in said)), None)
        if folder is None or folder in self._covered:
            return False
        self._covered.add(folder)
        return True

    def _tree(self, folder: Path) -> Path:
        return folder / "tree" / self.root.relative_to(self.root.anchor)

    def _copy(self, folder: Path, workload: Workload, overlay: Mapping[str, bytes]) -> Path:
        """Gives the path at which the trial sees it."""
        tree = self._tree(folder)
        seen_at, real_at = (self.root, folder / "real") if self.method == "overlay" else (tree, self.root)
        try:
            self._layout.copy(tree, seen_at, real_at)
            if workload.prepared:
                workload.prepared.apply(tree)
            scratch.overlay(tree, overlay)
        except OSError as error:
            raise CannotProceed(
                f"cannot make a scratch copy of {error.filename}: {error.strerror}."
            ) from error
        if seen_at == tree:
            self._layout.surround(tree)
        return seen_at

    def _prepare(self, workload: Workload, copy: ScratchCopy, settings: Settings, gate: Gate) -> Path:
        gate.follow(self._rules)
        folder = self._folder / str(next(self._numbers))
        tree = self._copy(folder, workload, copy.overlay)
        for stream in ("stdout", "stderr"):
            (folder / stream).touch()
        writable = [self._folder, *self._writable]
        if settings["mode"] == "time":
            writable.append(Path(settings["socket"]).parent.resolve())
            gate.admit(settings["socket"])
        sockets = self._rules.allowed.paths
        job = Job(
            command=self._command(workload, tree, folder),
            confinement=confinement.of(
                self.method, writable, self._tree(folder), self.root, self._covered, sockets
            ),
            gate=gate.path,
            root=str(tree),
            real_root=str(self.root),
            files={str(tree / name): name for name in self._files},
            sites=list(copy.sites),
            caps=list(copy.caps),
            added_variables=list(copy.added_variables),
            undecorated=list(copy.undecorated),
            graph_types=copy.graph_types,
            eager_keras=copy.eager_keras,
            timeit_spans=list(copy.timeit_spans),
            repeats=None if copy.repeats is None else list(copy.repeats),
            settings=settings,
        )
        (folder / "job.json").write_text(json.dumps(job), "utf-8")
        return folder

    def _command(self, workload: Workload, tree: Path, folder: Path) -> Command:
        at_import = self._at_import.get(workload)
        cwd, target = workload.cwd, workload.target
        if not cwd.is_relative_to(self.root) and tree != self.root:
            cwd, target = self.root, str(workload.entry or target)
        return Command(
            kind=workload.kind,
            target=self._moved(target, tree),
            arguments=[self._moved(argument, tree) for argument in workload.arguments],
            cwd=self._moved(str(cwd), tree),
            environment=self.added_to(workload) | trackers.folders(folder / "trackers"),
            is_pytest=workload.is_pytest,
            plugins=str(self._plugins),
            at_import=at_import
            and {k: own and own.replace(str(self.root), str(tree)) for k, own in at_import.items()},
        )

    def _moved(self, word: str, tree: Path) -> str:
        """A path into the project becomes one into the copy, unless it names something that was not copied."""
        path = Path(word)
        if not path.is_absolute() or not path.is_relative_to(self.root):
            return word
        moved = tree / path.relative_to(self.root)
        return str(moved) if moved.exists() or not path.exists() else word


def _writable_folder(root: Path, name: str) -> Path:
    path = (root / os.path.expanduser(name)).resolve()
    if not path.is_dir() or root.is_relative_to(path):
        why = "holds the project" if path.is_dir() else "is not a folder"
        raise CannotProceed(f"pyproject.toml: `writable` names {name}, which {why}.")
    return path


def failure_of(error: Error) -> Failure:
    frames = tuple(dict.fromkeys((path, line) for path, line in error["frames"]))
    if error["type"] == "SystemExit":
        said = error["message"]
        return Failure(f"it exited with status {said}" if said.isdigit() else f"it exited: {said}")
    message = Text.from_ansi(error["message"]).plain.strip()  # Keras sets the cause in bold
    if "in user code:" in message or "Graph execution error" in message:
        # TensorFlow puts a stack of its own before the cause.
        lines = [line.strip() for line in message.splitlines() if line.strip()]
        last_frame = max((i for i, line in enumerate(lines) if line.startswith('File "')), default=-2)
        skipped = 2 if "in user code:" in message else 1
        message = " ".join(lines[last_frame + skipped :]).removeprefix(error["type"] + ": ")
    return Failure(
        f"{error['type']}: {message[:1000]}" if message else error["type"], frames, error["in_tracing"]
    )


def _death(status: int) -> str:
    if status >= 0:
        return f"it ended abruptly with status {status}"
    hint = ", which usually means that it ran out of memory" if -status == signal.SIGKILL else ""
    return f"it was killed by {signal.Signals(-status).name}{hint}"
