"""Run one trial: the user's workload, in a scratch copy, under one kind of probe."""

from __future__ import annotations

import atexit
import builtins
import ctypes
import json
import os
import resource
import runpy
import signal
import sys
import threading
import time
import traceback
import types
from collections.abc import Callable

import tensorflow as tf

from . import imports, internals, postmortem, repeatable
from .clock import Clock
from .messages import Ending, Error, Job, Result
from .observe import Observer
from .probe import Probe
from .record import Recorder
from .stopwatch import Stopwatch
from .syntax import PROBE_NAME
from .watch import Watcher

_PR_SET_PDEATHSIG = 1
# This module is imported straight after TensorFlow. Unlike the wall clock, this is not stretched by other work.
_IMPORT_SECONDS = time.thread_time()


def run(folder: str) -> None:
    with open(os.path.join(folder, "job.json"), encoding="utf-8") as file:
        job: Job = json.load(file)
    _enter_scratch_copy(job, folder)
    worker = os.getpid()
    finishing = threading.Lock()

    def finish(ending: Ending, error: Error | None = None) -> None:
        # A process that the workload forked inherits the probes but must not answer for it.
        if os.getpid() == worker:
            finishing.acquire()
            _write_result(probe, ending, error)
            os._exit(0)

    probe = _probe_for(job, folder, finish)
    setattr(builtins, PROBE_NAME, probe)
    imports.install(job["real_root"], job["root"], probe.compile)
    imports.guard_writes(job["real_root"], job["root"])
    internals.keep_generated_code_in(folder)
    if job["eager_keras"]:
        internals.run_keras_eagerly()
    repeatable.seed()
    probe.repeater.take_over_timers(probe.files, pin_durations=isinstance(probe, (Recorder, Watcher)))
    if isinstance(probe, (Recorder, Watcher)):
        repeatable.quieten_predict()
    probe.start()
    atexit._clear()
    error = _run_workload(job, probe)
    if os.getpid() != worker:
        _flush()
        os._exit(int(error is not None))
    probe.wind_up()
    finish("failed" if error else "finished", error)


def _enter_scratch_copy(job: Job, folder: str) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if job["settings"]["mode"] != "debug":
        _redirect_streams(folder)
    command = job["command"]
    os.chdir(command["cwd"])
    os.environ.update(command["environment"], PWD=command["cwd"])
    sys.dont_write_bytecode = True


def _probe_for(job: Job, folder: str, finish: Callable[[Ending], None]) -> Probe:
    settings = job["settings"]
    if settings["mode"] == "observe":
        return Observer(job, folder, finish, settings)
    if settings["mode"] == "record":
        return Recorder(job, folder, finish, settings)
    if settings["mode"] == "watch":
        return Watcher(job, folder, finish, settings)
    if settings["mode"] == "clock":
        return Clock(job, folder, finish, settings)
    if settings["mode"] == "time":
        return Stopwatch(job, folder, finish, settings)
    return Probe(job, folder, finish)


def _write_result(probe: Probe, ending: Ending, error: Error | None) -> None:
    peak_unit = 1 if sys.platform == "darwin" else 1024
    result = Result(
        ending=ending,
        error=error,
        device="GPU" if tf.config.get_visible_devices("GPU") else "CPU",
        import_seconds=_IMPORT_SECONDS,
        peak_bytes=resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * peak_unit,
        repeats=probe.repeater.counts,
        probe=probe.result(),
    )
    _flush()
    part = os.path.join(probe.folder, "result.part")
    with open(part, "w", encoding="utf-8") as file:
        json.dump(result, file)
    os.replace(part, os.path.join(probe.folder, "result.json"))


def _redirect_streams(folder: str) -> None:
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    for number, name in ((1, "stdout"), (2, "stderr")):
        os.dup2(os.open(os.path.join(folder, name), os.O_WRONLY | os.O_CREAT | os.O_APPEND), number)


def _flush() -> None:
    for stream in (sys.__stdout__, sys.__stderr__):
        if stream and not stream.closed:
            stream.flush()


def _run_workload(job: Job, probe: Probe) -> Error | None:
    command = job["command"]
    kind, target = command["kind"], command["target"]
    sys.argv = [target, *command["arguments"]]
    try:
        if kind == "module":
            sys.path.insert(0, os.getcwd())
            runpy.run_module(target, run_name="__main__", alter_sys=True)
        else:
            _run_as_main(kind, target, probe)
        for thread in threading.enumerate():
            if thread is not threading.current_thread() and not thread.daemon:
                thread.join()
    except SystemExit as stop:
        if stop.code not in (None, 0):
            return Error(type="SystemExit", message=str(stop.code), in_tracing=False, frames=[], tensors=[])
    except BaseException as error:
        if job["settings"]["mode"] == "debug":
            postmortem.debug(error, probe.files)
        described = probe.describe_error(error, traceback.extract_tb(error.__traceback__))
        return {**described, "tensors": postmortem.tensors_on_line(error, probe.files)}
    return None


def _run_as_main(kind: str, target: str, probe: Probe) -> None:
    main = types.ModuleType("__main__")
    if kind == "code":
        sys.path.insert(0, "")
        sys.argv[0] = "-c"
        code = compile(target, "<string>", "exec", dont_inherit=True)
    else:
        main.__file__ = path = os.path.abspath(target)
        sys.path.insert(0, os.path.dirname(os.path.realpath(path)))
        with open(path, "rb") as file:
            code = probe.compile(path) or compile(file.read(), path, "exec", dont_inherit=True)
    if kind == "notebook":
        os.environ.setdefault("MPLBACKEND", "Agg")
        vars(builtins).setdefault("display", print)
    sys.modules["__main__"] = main
    exec(code, vars(main))
