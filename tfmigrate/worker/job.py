"""Run one trial: the user's workload, in a scratch copy, under one kind of probe."""

from __future__ import annotations

import atexit
import builtins
import importlib.util
import json
import os
import resource
import runpy
import sys
import threading
import time
import traceback
import types
from collections.abc import Callable

import tensorflow as tf

from . import imports, internals, kernel, postmortem, repeatable, sockets, startup, writers
from .clock import Clock
from .messages import Ending, Error, Job, Result
from .observe import Observer
from .probe import Probe
from .record import Recorder
from .record_threads import ThreadRecorder
from .stopwatch import Stopwatch
from .syntax import PROBE_NAME
from .tracer import Tracer
from .watch import Watcher

# This module is imported straight after TensorFlow. Unlike the wall clock, this is not stretched by other work.
_IMPORT_SECONDS = time.thread_time()


def run(job: Job, folder: str) -> None:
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
    if job["confinement"]["method"] == "none":
        writers.guard(job["confinement"]["writable"])
    if not isinstance(probe, (Stopwatch, Clock)):
        # A GPU would round the inputs of a product to ten bits, and not alike in a graph and out of it.
        tf.config.experimental.enable_tensor_float_32_execution(False)
    internals.keep_generated_code_in(folder)
    if job["eager_keras"]:
        internals.run_keras_eagerly()
    repeatable.seed()
    probe.repeater.take_over_timers(probe.files, pin_durations=isinstance(probe, (Recorder, Watcher)))
    if isinstance(probe, (Recorder, Watcher)):
        repeatable.quieten_predict()
    probe.start()
    sockets.guard(job["gate"], job["files"])
    atexit._clear()
    startup.begin(folder if job["command"]["at_import"] is None else None)
    error = _run_workload(job, probe)
    if os.getpid() != worker:
        _flush()
        os._exit(int(error is not None))
    probe.wind_up()
    finish("failed" if error else "finished", error)


def _probe_for(job: Job, folder: str, finish: Callable[[Ending], None]) -> Probe:
    settings = job["settings"]
    if settings["mode"] == "observe":
        return Observer(job, folder, finish, settings)
    if settings["mode"] == "trace":
        return Tracer(job, folder, finish, settings)
    if settings["mode"] == "record":
        is_threaded = any(site["is_threaded"] for site in job["sites"])
        return (ThreadRecorder if is_threaded else Recorder)(job, folder, finish, settings)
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
        peak_bytes=resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * peak_unit + _device_peak(),
        stream_bytes={},
        repeats=probe.repeater.counts,
        probe=probe.result(),
    )
    _flush()
    for name in ("stdout", "stderr"):
        result["stream_bytes"][name] = os.path.getsize(os.path.join(probe.folder, name))
    part = os.path.join(probe.folder, "result.part")
    with open(part, "w", encoding="utf-8") as file:
        json.dump(result, file)
    os.replace(part, os.path.join(probe.folder, "result.json"))


def _device_peak() -> int:
    devices = tf.config.get_visible_devices("GPU")
    return sum(tf.config.experimental.get_memory_info(f"GPU:{n}")["peak"] for n in range(len(devices)))


def _flush() -> None:
    for stream in (sys.__stdout__, sys.__stderr__):
        if stream and not stream.closed:
            stream.flush()


def _run_workload(job: Job, probe: Probe) -> Error | None:
    command = job["command"]
    kind, target = command["kind"], command["target"]
    sys.argv = [target, *command["arguments"]]
    if command["is_pytest"] and importlib.util.find_spec("xdist"):
        os.environ.pop("PYTEST_XDIST_WORKER", None)
        sys.argv += [] if any("no:xdist" in word for word in sys.argv) else ["--numprocesses=0"]
    try:
        if kind == "module":
            sys.path.insert(0, os.getcwd())
            runpy.run_module(target, run_name="__main__", alter_sys=True)
        else:
            _run_as_main(kind, target, probe)
        # As Python ends: idle pools are told to stop, and then threads are waited for.
        threading._shutdown()  # type: ignore[attr-defined]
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
    sys.modules["__main__"] = main
    # A function of the script is pickled with the globals that it names, and the probe has to be among them.
    vars(main)[PROBE_NAME] = probe
    if kind == "notebook":
        kernel.run(code, main)
    else:
        exec(code, vars(main))
