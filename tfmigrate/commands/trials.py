"""Set up the trials of one command, and end them all with it."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from tfmigrate.analysis.program.project import Project
from tfmigrate.judge.runner import Runner, Version
from tfmigrate.options import Dialogue, Inputs, Options, Running
from tfmigrate.trial import confinement, scratch
from tfmigrate.trial.deadline import NEVER, Deadline
from tfmigrate.trial.launch import Launcher
from tfmigrate.trial.server import Servers
from tfmigrate.trial.workload import Workload


def launcher_for(
    inputs: Inputs,
    running: Running,
    dialogue: Dialogue,
    servers: Servers,
    folder: Path,
    project: Project,
    deadline: Deadline = NEVER,
) -> Launcher:
    files = list(project.modules)
    launcher = Launcher(
        servers, inputs.root, folder, files, dialogue.log, running.link, running.writable, deadline
    )
    if launcher.method == "none":
        dialogue.warn(confinement.UNPROTECTED)
    return launcher


@contextlib.contextmanager
def observed(
    options: Options,
    version: Version,
    workloads: Sequence[Workload],
    targets: Sequence[str],
    servers: Servers | None = None,
    extra_files: Mapping[str, bytes] | None = None,
    deadline: Deadline = NEVER,
) -> Iterator[Runner]:
    """Runs each workload once on `version`. Without `servers`, it starts its own, and ends them when it closes."""
    dialogue = options.dialogue
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(scratch.folder())
        servers = servers or stack.enter_context(Servers(verbose=dialogue.is_verbose))
        servers.for_workload(workloads[0])
        launcher = launcher_for(
            options.inputs, options.running, dialogue, servers, folder, version.project, deadline
        )
        stack.callback(launcher.stop_all)
        runner = Runner(
            version.project, launcher, options.running, options.limits, dialogue, extra_files or {}
        )
        yield runner.observed(workloads, targets, version)
