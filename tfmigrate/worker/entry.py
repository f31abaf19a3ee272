"""The first steps of every trial: confine it while it has one thread, and only then import what runs it."""

from __future__ import annotations

import contextlib
import importlib
import importlib.util
import json
import os
import sys
import tempfile

from . import mounts, orphans, startup
from .messages import Confinement, Job


def run(folder: str) -> None:
    with open(os.path.join(folder, "job.json"), encoding="utf-8") as file:
        job: Job = json.load(file)
    if job["settings"]["mode"] != "debug":
        _redirect_streams(folder)
    _give_way_for_memory()
    confine(job["confinement"], folder)
    orphans.end_with_parent()
    orphans.adopt()
    command = job["command"]
    os.chdir(command["cwd"])
    os.mkdir(os.path.join(folder, "tmp"))
    os.environ.update(command["environment"], PWD=command["cwd"], TMPDIR=os.path.join(folder, "tmp"))
    tempfile.tempdir = None
    sys.dont_write_bytecode = True
    if command["kind"] == "launcher":
        os.execvp(command["target"], [command["target"], *command["arguments"]])
    sys.path.append(command["plugins"])
    startup.apply(command["at_import"] or {})
    importlib.import_module(".job", __package__).run(job, folder)


def confine(confinement: Confinement, folder: str) -> None:
    if confinement["method"] == "overlay":
        mounts.enter(folder, confinement)
    elif confinement["method"] == "landlock":
        _apply_landlock(confinement)


def _apply_landlock(confinement: Confinement) -> None:
    """The library is tfmigrate's, and is not among the workload's packages."""
    spec = importlib.util.spec_from_file_location("landlock", confinement["library"])
    assert spec and spec.loader
    sys.modules[spec.name] = landlock = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(landlock)
    access = landlock.FSAccess
    writes = access.all() & ~(access.EXECUTE | access.READ_FILE | access.READ_DIR | access.IOCTL_DEV)
    rules = landlock.Ruleset(writes)
    rules.allow("/dev", "/proc", *confinement["writable"])
    rules.apply()


def _give_way_for_memory() -> None:
    """If memory runs out before tfmigrate sees it coming, Linux ends a trial and nothing of the user's."""
    with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "w") as file:
        file.write("1000")


def _redirect_streams(folder: str) -> None:
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    for number, name in ((1, "stdout"), (2, "stderr")):
        os.dup2(os.open(os.path.join(folder, name), os.O_WRONLY | os.O_CREAT | os.O_APPEND), number)


def try_confinement(confinement: str, folder: str, outside: str) -> None:
    """Fails unless the kernel has it. The caller then looks for the file that this writes."""
    settings: Confinement = json.loads(confinement)
    confine(settings, folder)
    try:
        open(outside, "w").close()
    except PermissionError:
        if settings["method"] != "landlock":
            raise
