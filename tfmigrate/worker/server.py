"""Import TensorFlow once, then fork a process for each trial.

No op may run here: TensorFlow's thread pools do not survive a fork.
"""

from __future__ import annotations

import contextlib
import gc
import importlib
import json
import os
import re
import select
import signal
import socket
import sys
import traceback

from . import entry, orphans, startup
from .messages import Ended, Ready, ServerEvent, Started

# The worker uses private names of TensorFlow, so a version that it was never run on is not trusted.
_OLDEST, _NEWEST = (2, 15), (2, 22)
# On macOS, system libraries that TensorFlow has loaded crash in a forked child.
_CAN_FORK = hasattr(os, "fork") and sys.platform != "darwin" and not os.environ.get("TFMIGRATE_NO_FORK")


def serve(descriptor: int, with_tensorflow: bool) -> None:
    """Run each job folder named on the socket. When the socket closes, so does every trial."""
    channel = socket.socket(fileno=descriptor)
    channel.set_inheritable(False)
    children: set[int] = set()
    try:
        problem = _import_tensorflow() if with_tensorflow else None
        orphans.adopt()
        _send(channel, Ready(event="ready", problem=problem))
        if problem is None:
            _fork_jobs(channel, children)
    except (BrokenPipeError, ConnectionResetError):
        pass
    finally:
        for child in children:
            _kill_group(child)
        orphans.end()
        os._exit(0)


def _import_tensorflow() -> str | None:
    settings = json.loads(os.environ.pop(startup.VARIABLE))
    startup.apply(settings if _CAN_FORK else {})
    try:
        version = importlib.import_module("tensorflow").__version__
    except Exception as error:
        return f"cannot import TensorFlow: {type(error).__name__}: {error}"
    if problem := version_problem(version):
        return problem
    importlib.import_module(".job", __package__)
    # Keeps the collector from walking, and so copying, TensorFlow's objects in every fork.
    gc.freeze()
    return None


def version_problem(version: str) -> str | None:
    release = tuple(int(part) for part in re.findall(r"\d+", version)[:2])
    is_newer = release > _NEWEST
    if release >= _OLDEST and (not is_newer or os.environ.get("TFMIGRATE_NEWER_TENSORFLOW")):
        return None
    supported = " to ".join(f"{major}.{minor}" for major, minor in (_OLDEST, _NEWEST))
    way_out = " (set TFMIGRATE_NEWER_TENSORFLOW=1 to try it anyway)" if is_newer else ""
    return f"has TensorFlow {version}, and tfmigrate supports {supported}{way_out}"


def _fork_jobs(channel: socket.socket, children: set[int]) -> None:
    pending = b""
    while True:
        if select.select([channel], [], [], 0.01 if children else None)[0]:
            data = channel.recv(65536)
            if not data:
                return
            *requests, pending = (pending + data).split(b"\n")
            for request in requests:
                folder = json.loads(request)
                child = os.fork() if _CAN_FORK else _spawn(folder)
                if child == 0:
                    channel.close()
                    _run_child(folder)
                with contextlib.suppress(OSError):
                    os.setpgid(child, child)
                children.add(child)
                _send(channel, Started(event="started", pid=child))
        for child in list(children):
            ended, status = os.waitpid(child, os.WNOHANG)
            if ended:
                children.remove(child)
                _kill_group(child)
                orphans.end(spared=children)
                _send(channel, Ended(event="ended", pid=child, status=os.waitstatus_to_exitcode(status)))


def _spawn(folder: str) -> int:
    """Slower than a fork by one import of TensorFlow."""
    boot = os.path.join(os.path.dirname(__file__), "boot.py")
    flags = getattr(sys, "orig_argv", [sys.executable])[1:-3]
    return os.posix_spawn(
        sys.executable, [sys.executable, *flags, boot, "--job", folder], os.environ, setpgroup=0
    )


def _run_child(folder: str) -> None:
    try:
        os.setpgid(0, 0)
        entry.run(folder)
    except BaseException:
        traceback.print_exc(file=sys.__stderr__)
    finally:
        os._exit(70)


def _kill_group(leader: int) -> None:
    with contextlib.suppress(OSError):
        os.killpg(leader, signal.SIGKILL)


def _send(channel: socket.socket, message: ServerEvent) -> None:
    channel.sendall(json.dumps(message).encode() + b"\n")
