import contextlib
import os
import re
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

import pytest

from tfmigrate.analysis.interpreter.interpret import Analysis
from tfmigrate.analysis.state.region import Region
from tfmigrate.analysis.state.scene import Setting
from tfmigrate.commands import sources, trials, workloads
from tfmigrate.commands.check import Request, check
from tfmigrate.commands.convert import convert
from tfmigrate.commands.scan import scan
from tfmigrate.judge.runner import Version
from tfmigrate.levers import all_levers
from tfmigrate.levers.base import Tried
from tfmigrate.options import Options
from tfmigrate.plan import variants
from tfmigrate.results import Conversion, Place, Timing
from tfmigrate.source import write
from tfmigrate.trial import workload
from tfmigrate.trial.launch import Launcher, ScratchCopy
from tfmigrate.trial.server import Servers

REPOSITORY = Path(__file__).parent.parent
IMPORTS = "import sys\n\nimport numpy as np\nimport tensorflow as tf\n\n"
USUAL = tuple(lever.name for lever in all_levers() if lever.tried is Tried.ALWAYS)
NUMBER = re.compile(r"-?\d+\.\d*(?:e[-+]?\d+)?")


@pytest.fixture(scope="session")
def servers(tmp_path_factory):
    """One imported TensorFlow for all the trials of a test process."""
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))
    os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    os.environ["TFMIGRATE_TRACEBACK"] = "1"
    os.environ.pop("VIRTUAL_ENV", None)
    with Servers() as started:
        started.for_workload(workload.parse("python -m this", REPOSITORY))
        yield started


def chosen(levers, then=()):
    """Whether a lever is faster is for the benchmark to say, so tests make the choice themselves."""
    timing = Timing(1e-2, 1e-3, 9, 11, 0.1, 1, 10)
    return Conversion(
        Place("job.py", 0, 1),
        "",
        (),
        (),
        "workload",
        timing=timing,
        levers=tuple(levers),
        sequel_levers=tuple(then),
    )


class Project:
    """A user's project in a temporary folder."""

    def __init__(self, root, servers):
        self.root, self.servers = root, servers
        root.mkdir(exist_ok=True)

    def write(self, source, name="job.py", imports=IMPORTS):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(
            source if isinstance(source, bytes) else (imports + textwrap.dedent(source).lstrip("\n")).encode()
        )
        return self

    def read(self, name="job.py"):
        return (self.root / name).read_text()

    def options(self, *paths, **settings):
        paths = tuple(self.root / path for path in paths or ["job.py"])
        return Options.of(root=self.root, cwd=self.root, paths=paths, **{"min_speedup": 0} | settings)

    def convert(self, *paths, **settings):
        outcome = convert(self.options(*paths, **settings), self.servers)
        write.write(self.root, outcome.files)
        return outcome

    def convert_with(self, region, *levers, then=()):
        outcome = convert(self.options(min_speedup=1.1), self.servers, {region: chosen(levers, then)})
        write.write(self.root, outcome.files)
        return outcome

    @contextlib.contextmanager
    def observed(self, **settings):
        options = self.options(**settings)
        loaded = sources.load(options.inputs)
        runs = workloads.choose(options.inputs, options.running, options.dialogue, loaded)
        with trials.observed(options, Version(loaded.project), runs, loaded.targets, self.servers) as runner:
            yield runner

    def variants(self, region):
        """The text of job.py under each way of converting a region that would be timed."""
        with self.observed() as runner:
            found = Region.find(Analysis(runner.original, runner.observations), region)
        return [plan.texts["job.py"] for plan in variants.timed(found, Setting(), all_levers()) if plan.texts]

    def check(self, *paths, request=None, **settings):
        return check(self.options(*paths, **settings), request or Request(), self.servers)

    def scan(self, *paths):
        return scan(self.options(*paths).inputs)

    def output(self, *arguments, name="job.py"):
        """What a script prints when it runs with no probe in it."""
        with tempfile.TemporaryDirectory() as folder:
            launcher = Launcher(self.servers, self.root, Path(folder), [], print)
            command = workload.parse(" ".join(["python", name, *arguments]), self.root)
            trial = launcher.start(command, ScratchCopy(), {"mode": "plain"}).wait(120)
            assert not trial.failure, trial.failure
            return trial.text("stdout")

    def failure(self, *arguments):
        """What is said of a script that has to fail."""
        with pytest.raises(AssertionError) as failure:
            self.output(*arguments)
        return str(failure.value)

    def command(self, *arguments, **settings):
        command = [sys.executable, "-m", "tfmigrate", *arguments]
        return subprocess.run(command, cwd=self.root, capture_output=True, text=True, timeout=300, **settings)

    def git(self, *arguments):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
        subprocess.run(["git", *identity, *arguments], cwd=self.root, check=True, capture_output=True)

    def commit(self):
        self.git("init")
        self.git("add", "-A")
        self.git("commit", "-m", "state")

    def converts_faithfully(self, source=None, **settings):
        """Converts job.py, whose `other` run the tool never sees, and returns the outcome."""
        outcome = self.stays_faithful(source, **settings)
        assert outcome.files, f"Nothing was converted: {outcome.kept_eager or outcome.bugs}"
        return outcome

    def stays_faithful(self, source=None, **settings):
        """For a program that may rightly be left alone. The test has to say what it expects of the outcome."""
        with self._same_output(source):
            return self.convert(**settings)

    def converts_with(self, source, region, *levers, then=()):
        with self._same_output(source):
            outcome = self.convert_with(region, *levers, then=then)
            assert len(outcome.conversions) == 1, outcome.kept_eager
            (conversion,) = outcome.conversions
            return conversion

    @contextlib.contextmanager
    def _same_output(self, source):
        if source:
            self.write(source)
        before = [self.output(), self.output("other")]
        yield
        assert_same_text(self.output(), before[0])
        assert_same_text(self.output("other"), before[1])


@pytest.fixture
def project(tmp_path, servers):
    return Project(tmp_path.resolve() / "my project", servers)


def assert_same_text(got, want):
    assert NUMBER.sub("#", got).split() == NUMBER.sub("#", want).split()
    for a, b in zip(NUMBER.findall(got), NUMBER.findall(want), strict=True):
        mantissa, _, exponent = b.partition("e")
        last_place = 10.0 ** (int(exponent or 0) - max(len(mantissa.partition(".")[2]), 2))
        assert float(a) == pytest.approx(float(b), rel=1e-4, abs=max(1.01 * last_place, 2e-5))
