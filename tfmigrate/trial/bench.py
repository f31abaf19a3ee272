"""Start trials in scratch copies and collect what they leave behind."""

from __future__ import annotations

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
from typing import Any, Literal

from tfmigrate.trial.scratch import Layout
from tfmigrate.trial.server import Server, Servers
from tfmigrate.trial.workload import Workload

MAX_OUTPUT_BYTES = 200_000_000
# pytest must import test files through our loader, and leave the streams where we can read them.
_PYTEST_OPTIONS = "--assert=plain --capture=no"


@dataclass(frozen=True)
class Boundary:
    """Where a probe goes: around the function defined at `first`, or around lines `first` to `last`."""

    id: str
    path: str
    kind: Literal["function", "statements"]
    first: int
    last: int = 0
    column: int = 0
    under: int = 0  # decorators that the probe stays outside of, counted from the innermost
    inputs: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    local: tuple[str, ...] = ()
    calls: int = 0
    taped: bool = False
    bounded: bool = True
    has_layers: bool = False


@dataclass(frozen=True)
class Version:
    """The program as one trial sees it. `overlay` holds Python text, also for notebooks."""

    overlay: Mapping[str, bytes] = field(default_factory=dict)
    boundaries: tuple[Boundary, ...] = ()
    caps: tuple[tuple[str, int, int], ...] = ()
    added_variables: tuple[tuple[str, int], ...] = ()
    # Where each `tf.function` ends that is to run eagerly, and whether it still takes and gives tensors.
    undecorated: tuple[tuple[str, int, int], ...] = ()
    graph_types: bool = False


@dataclass(frozen=True)
class Failure:
    """An exception or a crash, with the project's frames, outermost first."""

    summary: str
    frames: tuple[tuple[str, int], ...] = ()


@dataclass(frozen=True)
class Run:
    folder: Path
    result: dict[str, Any]
    failure: Failure | None

    @property
    def ending(self) -> str:
        return str(self.result.get("ending", "failed"))

    def text(self, stream: str, start: int = 0, end: int | None = None) -> str:
        with (self.folder / stream).open("rb") as file:
            file.seek(start)
            return file.read(-1 if end is None else end - start).decode(errors="replace")

    def tail(self, stream: str, size: int = 3000) -> str:
        return self.text(stream, max((self.folder / stream).stat().st_size - size, 0))


@dataclass(frozen=True)
class Trial:
    """A running trial."""

    server: Server
    pid: int
    folder: Path
    log: Callable[[str], None] | None

    def wait(self, seconds: float) -> Run:
        deadline, problem = time.monotonic() + seconds, None
        while (status := self.server.status(self.pid, 0.1)) is None:
            if time.monotonic() > deadline:
                problem = f"it was still running after {seconds:.0f} s"
            elif sum(f.stat().st_size for f in self.folder.glob("std*")) > MAX_OUTPUT_BYTES:
                problem = f"it printed over {MAX_OUTPUT_BYTES // 10**6} MB"
            if problem:
                self.server.kill(self.pid)
        shutil.rmtree(self.folder / "tree", ignore_errors=True)
        if (self.folder / "result.json").exists():
            result = json.loads((self.folder / "result.json").read_text("utf-8"))
            run = Run(self.folder, result, result["error"] and failure_of(result["error"]))
        else:
            run = Run(self.folder, {}, Failure(problem or _death(status)))
        if self.log:
            self.log(run.tail("stderr", 20_000))
        return run

    def stop(self) -> None:
        self.server.kill(self.pid)


class Bench:
    """Where the trials of one command run."""

    def __init__(
        self,
        servers: Servers,
        layout: Layout,
        folder: Path,
        files: Sequence[str],
        log: Callable[[str], None] | None = None,
    ) -> None:
        self._servers, self._layout, self._files, self._log = servers, layout, files, log
        self.folder = folder
        self._numbers = itertools.count(1)

    def start(self, workload: Workload, version: Version, mode: str, **settings: Any) -> Trial:
        folder = self._prepare(workload, version, mode, settings)
        server = self._servers.for_workload(workload)
        return Trial(server, server.start(folder), folder, self._log)

    def debug(self, workload: Workload, version: Version, message: str) -> None:
        """Run it again on the user's own terminal, with a debugger waiting for its failure."""
        print(message, file=sys.stderr)
        self._servers.attached(workload, self._prepare(workload, version, "debug", {}))

    def _prepare(self, workload: Workload, version: Version, mode: str, settings: Mapping[str, Any]) -> Path:
        folder = self.folder / str(next(self._numbers))
        tree, root = folder / "tree", self._layout.root
        self._layout.copy(tree, version.overlay)
        for stream in ("stdout", "stderr"):
            (folder / stream).touch()

        def moved(word: str) -> str:
            inside = os.path.isabs(word) and Path(word).is_relative_to(root)
            copy = tree / Path(word).relative_to(root) if inside else None
            return str(copy) if copy and (copy.exists() or not Path(word).exists()) else word

        job = {
            "mode": mode,
            "kind": workload.kind,
            "target": moved(workload.target),
            "arguments": [moved(argument) for argument in workload.arguments],
            "cwd": moved(str(workload.cwd)) if workload.cwd.is_relative_to(root) else str(tree),
            "environment": {"PYTEST_ADDOPTS": f"{os.environ.get('PYTEST_ADDOPTS', '')} {_PYTEST_OPTIONS}"},
            "root": str(tree),
            "real_root": str(root),
            "files": {str(tree / name): name for name in self._files},
            "regions": [vars(boundary) for boundary in version.boundaries],
            "caps": version.caps,
            "added_variables": version.added_variables,
            "undecorated": version.undecorated,
            "graph_types": version.graph_types,
            **settings,
        }
        if not workload.cwd.is_relative_to(root) and workload.entry:
            job["target"] = moved(str(workload.entry))
        (folder / "job.json").write_text(json.dumps(job), "utf-8")
        return folder


def failure_of(error: Mapping[str, Any]) -> Failure:
    frames = tuple(dict.fromkeys((path, line) for path, line in error["frames"]))
    if error["type"] == "SystemExit":
        said = error["message"]
        return Failure(f"it exited with status {said}" if said.isdigit() else f"it exited: {said}")
    message = error["message"].strip()
    if "in user code:" in message or "Graph execution error" in message:
        # TensorFlow puts a stack of its own before the cause.
        lines = [line.strip() for line in message.splitlines() if line.strip()]
        last_frame = max((i for i, line in enumerate(lines) if line.startswith('File "')), default=-2)
        skipped = 2 if "in user code:" in message else 1
        message = " ".join(lines[last_frame + skipped :]).removeprefix(error["type"] + ": ")
    return Failure(f"{error['type']}: {message[:1000]}" if message else error["type"], frames)


def _death(status: int) -> str:
    if status >= 0:
        return f"it ended abruptly with status {status}"
    hint = ", which usually means that it ran out of memory" if -status == signal.SIGKILL else ""
    return f"it was killed by {signal.Signals(-status).name}{hint}"
