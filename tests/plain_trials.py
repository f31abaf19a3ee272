"""One run of a command in a scratch copy, with no probe in it."""

import contextlib

from tfmigrate.trial import scratch, workload
from tfmigrate.trial.launch import Launcher, ScratchCopy


@contextlib.contextmanager
def launcher_of(project, **settings):
    files = [path.relative_to(project.root).as_posix() for path in project.root.rglob("*.py")]
    with scratch.folder() as folder:
        yield Launcher(project.servers, project.root, folder, files, print, **settings)


def ran(launcher, command="python job.py"):
    return launcher.start(workload.parse(command, launcher.root), ScratchCopy(), {"mode": "plain"}).wait(120)


def printed(project, command="python job.py", **settings):
    with launcher_of(project, **settings) as launcher:
        trial = ran(launcher, command)
        assert not trial.failure, (trial.failure, trial.tail("stderr"))
        return trial.text("stdout")
