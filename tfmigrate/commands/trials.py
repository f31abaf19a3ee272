"""Set up the trials of one command, and end them all with it."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from tfmigrate.analysis.program.project import Project
from tfmigrate.errors import NetworkNeeded
from tfmigrate.judge.runner import Runner, Version
from tfmigrate.options import Dialogue, Inputs, Options, Running
from tfmigrate.trial import confinement, scratch
from tfmigrate.trial.deadline import NEVER, Deadline
from tfmigrate.trial.launch import Launcher
from tfmigrate.trial.server import Servers
from tfmigrate.trial.workload import Workload

Result = TypeVar("Result")


def asking(options: Options, command: Callable[[Options], Result]) -> Result:
    """Starts over with each server that the user allows."""
    while True:
        try:
            return command(options)
        except NetworkNeeded as need:
            network = options.running.network
            if need.address in network or not options.dialogue.permit(need.question):
                raise
            options.dialogue.tell(f"To allow it without being asked, pass --allow-network {need.address}.")
            options = replace(options, running=replace(options.running, network=(*network, need.address)))


def launcher_for(
    inputs: Inputs,
    running: Running,
    dialogue: Dialogue,
    servers: Servers,
    folder: Path,
    project: Project,
    deadline: Deadline = NEVER,
) -> Launcher:
    def place(path: str, line: int) -> str:
        return str(project.modules[path].source.place(line)).removesuffix(":1")

    files = list(project.modules)
    launcher = Launcher(
        servers,
        inputs.root,
        folder,
        files,
        dialogue.log,
        running.link,
        running.writable,
        deadline,
        running.network,
        place,
    )
    if launcher.method == "none":
        dialogue.warn(confinement.UNPROTECTED)
    if not confinement.can_filter() and "*" not in running.network:
        dialogue.warn(confinement.UNFILTERED)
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
