"""The processes that hold an imported TensorFlow, one for each interpreter and environment."""

from __future__ import annotations

import contextlib
import json
import os
import select
import signal
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tfmigrate.errors import CannotProceed
from tfmigrate.trial import addresses, confinement, memory
from tfmigrate.trial.confinement import BOOT
from tfmigrate.trial.deadline import Deadline
from tfmigrate.trial.gate import Gate
from tfmigrate.trial.workload import Workload
from tfmigrate.worker import startup
from tfmigrate.worker.messages import ServerEvent

_IMPORT_SECONDS = 300
_CLOSING_SECONDS = 5


class Server:
    def __init__(self, workload: Workload, environment: dict[str, str], is_bare: bool) -> None:
        self._interpreter = workload.interpreter
        self.gate = Gate()
        self.outgrown: dict[int, int] = {}  # the bytes of each trial that was ended for its memory
        self._channel, theirs = socket.socketpair()
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self._pending = b""
        self._ready = False
        self._started: list[int] = []
        self._ended: dict[int, int] = {}
        self.running: set[int] = set()
        kind = "--bare" if is_bare else "--tensorflow"
        command = [workload.interpreter, *workload.flags, str(BOOT), kind, str(theirs.fileno())]
        with theirs:
            try:
                # In its own session, so that Ctrl-C reaches only us and we stop it in order.
                self._process = subprocess.Popen(
                    confinement.filtered(command, self.gate.path),
                    cwd=workload.cwd,
                    env=environment,
                    stdin=subprocess.DEVNULL,
                    stdout=self._log,
                    stderr=self._log,
                    pass_fds=[theirs.fileno()],
                    start_new_session=True,
                )
            except OSError as error:
                self.gate.close()
                raise CannotProceed(f"cannot start {workload.interpreter}: {error.strerror}.") from error
        self.gate.server = self._process.pid

    def start(self, folder: Path, deadline: Deadline) -> int:
        """Fork a trial for the job in `folder` and return its process id."""
        limit = time.monotonic() + _IMPORT_SECONDS
        deadline.check()
        while not self._ready:
            deadline.check()
            if time.monotonic() > limit:
                raise CannotProceed(
                    f"{self._interpreter} took over {_IMPORT_SECONDS} s to import TensorFlow."
                )
            self._receive(1)
            self._check_own_need()
        self._channel.sendall(json.dumps(str(folder)).encode() + b"\n")
        while not self._started:
            self._receive(1)
        return self._started.pop()

    def status(self, pid: int, wait: float) -> int | None:
        """The exit status, negative for a signal, or None if the trial is still running."""
        if pid not in self._ended:
            self._receive(wait)
        return self._ended.get(pid)

    def kill(self, pid: int) -> None:
        if pid in self.running:
            _kill_group(pid)

    def close(self) -> None:
        for pid in self.running:
            _kill_group(pid)
        self._channel.close()
        if self._ready:
            # It ends whatever its trials have left behind, and then itself.
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(_CLOSING_SECONDS)
        _kill_group(self._process.pid)
        self._process.wait()
        self._log.close()
        self.gate.close()

    def _check_own_need(self) -> None:
        """Python runs `sitecustomize` and `.pth` files as it starts, and TensorFlow imports plugins."""
        if need := self.gate.need_of():
            raise addresses.needed(self._interpreter, need.address, " as it starts")

    def _receive(self, wait: float) -> None:
        if not select.select([self._channel], [], [], wait)[0]:
            return
        data = b""
        with contextlib.suppress(ConnectionResetError):
            data = self._channel.recv(65536)
        if not data:
            self._check_own_need()
            self._log.seek(0)
            said = self._log.read().decode(errors="replace").strip()[-1500:]
            raise CannotProceed(f"{self._interpreter} stopped unexpectedly.\n{said}".strip())
        *lines, self._pending = (self._pending + data).split(b"\n")
        for line in lines:
            self._handle(json.loads(line))

    def _handle(self, message: ServerEvent) -> None:
        if message["event"] == "started":
            self._started.append(message["pid"])
            self.running.add(message["pid"])
            self._ended.pop(message["pid"], None)
        elif message["event"] == "ended":
            self.running.discard(message["pid"])
            self._ended[message["pid"]] = message["status"]
        elif message["problem"]:
            raise CannotProceed(
                f"{self._interpreter} {message['problem']}.\nName your project's own Python with --python, or in --run."
            )
        else:
            self._ready = True


class Servers:
    """Owns every worker process. Leaving the `with` block ends them all."""

    def __init__(self, verbose: bool = False) -> None:
        self._verbose = verbose
        self._servers: dict[tuple[Any, ...], Server] = {}
        self._is_over = threading.Event()
        self._warden = threading.Thread(target=self._cap_memory, daemon=True)

    def __enter__(self) -> Servers:
        self._warden.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._is_over.set()
        self._warden.join()
        while self._servers:
            self._servers.popitem()[1].close()

    def for_workload(self, workload: Workload, at_import: Mapping[str, str | None] | None = None) -> Server:
        """Starts importing at once, so asking early hides the import behind other work."""
        environment = self._environment(workload)
        # An import may read and write in a folder that it is given, and only a trial is confined and has the copy.
        has_folder = any(
            name.endswith("_HOME") or os.sep in (own or "") for name, own in (at_import or {}).items()
        )
        is_bare = workload.kind == "launcher" or has_folder
        settings = "" if is_bare else json.dumps(at_import or {}, sort_keys=True)
        if settings:
            environment[startup.VARIABLE] = settings
        relative_path = any(
            not os.path.isabs(p) for p in environment.get("PYTHONPATH", "/").split(os.pathsep)
        )
        key = (
            workload.interpreter,
            settings,
            workload.flags,
            workload.environment,
            relative_path and workload.cwd,
        )
        if key not in self._servers:
            self._servers[key] = Server(workload, environment, is_bare)
        return self._servers[key]

    def attached(self, workload: Workload, folder: Path, gate: Gate) -> None:
        """Run one job in the foreground. Its output goes to stderr, since stdout is for the diff."""
        command = [workload.interpreter, *workload.flags, str(BOOT), "--job", str(folder)]
        command, environment = confinement.filtered(command, gate.path), self._environment(workload)
        with subprocess.Popen(command, cwd=workload.cwd, env=environment, stdout=2) as process:
            gate.server = process.pid

    def _cap_memory(self) -> None:
        """Trials share what is free. When that is nearly used up, the largest is ended."""
        cap = memory.Cap()
        while not self._is_over.wait(cap.seconds_to_spare):
            trials = {pid: server for server in list(self._servers.values()) for pid in tuple(server.running)}
            if cap.is_passed(is_idle=not trials) and (largest := memory.largest(trials)):
                pid, size = largest
                trials[pid].outgrown[pid] = size
                _kill_group(pid)
                memory.wait_for_release(pid)

    def _environment(self, workload: Workload) -> dict[str, str]:
        # Left to itself, each trial would claim all the memory of a GPU.
        defaults = {"PYTHONHASHSEED": "0", "TF_FORCE_GPU_ALLOW_GROWTH": "true"}
        environment = {**defaults, **os.environ, "MPLBACKEND": "Agg", **dict(workload.environment)}
        # Output must be buffered as it is under `> log`, or a wrong order of lines would not show.
        environment.pop("PYTHONUNBUFFERED", None)
        environment["PYTHONDONTWRITEBYTECODE"] = "1"
        if not self._verbose:
            environment["TF_CPP_MIN_LOG_LEVEL"] = "3"
        return environment


def _kill_group(leader: int) -> None:
    with contextlib.suppress(OSError):
        os.killpg(leader, signal.SIGKILL)
