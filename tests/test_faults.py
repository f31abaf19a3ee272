"""Workloads that misbehave, and commands that are cut off."""

import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tfmigrate.errors import CannotProceed
from tfmigrate.results import FileChange
from tfmigrate.source import write
from tfmigrate.worker.server import version_problem

JOB = """
def step(x):
    return tf.reduce_sum(tf.tanh(x @ x))

for _ in range(4):
    step(tf.ones([2, 2]))
"""


def is_alive(pid):
    status = Path(f"/proc/{pid}/stat")
    return status.exists() and status.read_text().rpartition(")")[2].split()[0] != "Z"


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("input()", "EOFError(?s:.*)no standard input"),
        ("import ctypes; ctypes.string_at(0)", "killed by SIGSEGV"),
        ("import os; os._exit(3)", "ended abruptly with status 3"),
        ("import os; os.kill(os.getpid(), 9)", "ran out of memory"),
        ("bytearray(1 << 60)", "MemoryError"),
        ("sys.exit(4)", "exited with status 4"),
        ("while True: print('x' * 1000000)", "printed over 200 MB"),
        (
            "a, b = tf.ones(2), tf.ones(2, tf.int32)\na + b",
            r"job.py:\d+  a \+ b\n.*a is a float32 tensor(?s:.*)tf.cast",
        ),
        ("tf.ones([2, 3]) @ tf.ones([4, 5])", "3 columns and the right side 4 rows"),
        ("tf.keras.metrics.Mean().reset_states()", "TF_USE_LEGACY_KERAS=1"),
    ],
)
def test_a_failing_workload_is_explained_and_nothing_changes(project, fault, message):
    before = project.write(JOB + fault + "\n").read()
    with pytest.raises(CannotProceed, match=message):
        project.convert()
    assert project.read() == before


@pytest.mark.parametrize(
    "habit",
    [
        "import os; os.chdir('/')",
        "import threading; threading.Thread(target=step, args=[tf.ones([2, 2])]).start()",
        "import multiprocessing; multiprocessing.Pool(1).map(abs, [1])",
    ],
    ids=["chdir", "thread", "processes"],
)
def test_a_workload_may_move_and_spawn(project, habit):
    assert project.write(JOB + habit + "\n").convert().files


def test_a_hanging_workload_is_stopped_at_the_budget(project):
    outcome = project.write("import time\ntime.sleep(1000)\n" + JOB).convert(budget=3)
    assert [item.region for item in outcome.unreached] == ["step"]
    assert "budget" in outcome.warnings[0]


@pytest.mark.parametrize(
    ("version", "is_refused"), [("2.14.1", True), ("2.15.0", False), ("2.22.0-rc1", False), ("3.0.0", True)]
)
def test_only_tested_versions_of_tensorflow_are_taken(version, is_refused):
    assert ("supports 2.15 to 2.22" in (version_problem(version) or "")) == is_refused


def test_trials_leave_nothing_in_the_temporary_folder(project, tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    environment = {**os.environ, "TMPDIR": str(scratch)}
    done = project.write(JOB).command(
        "convert", "job.py", "--min-speedup", "0", "--no-cache", env=environment
    )
    assert "@tf.function" in done.stdout
    assert list(scratch.iterdir()) == []


def test_a_linked_folder_is_read_in_place(project):
    project.write("1", "data/rows.txt", imports="").write(
        "import os\nassert os.path.islink('data') and open('data/rows.txt').read()\n" + JOB
    )
    assert project.convert(link=("data",)).files


@pytest.fixture
def changes(tmp_path):
    for name in "ab":
        (tmp_path / f"{name}.py").write_bytes(b"old")
    return [FileChange(f"{name}.py", b"old", b"new" * size) for name, size in (("a", 1), ("b", 1000))]


def contents(folder):
    return {path.name: path.read_bytes()[:3] for path in folder.iterdir()}


def write_in_a_child(folder, changes, preparation):
    imports = "from pathlib import Path\nfrom tfmigrate.source.write import FileChange, write"
    code = f"{imports}\n{preparation}\nwrite(Path({str(folder)!r}), {changes!r})"
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)


def test_a_file_that_changed_meanwhile_is_refused(tmp_path, changes):
    (tmp_path / "b.py").write_bytes(b"own")
    with pytest.raises(CannotProceed, match="b.py changed while"):
        write.write(tmp_path, changes)
    assert contents(tmp_path) == {"a.py": b"old", "b.py": b"own"}


def test_a_full_disk_leaves_every_file_old(tmp_path, changes):
    done = write_in_a_child(
        tmp_path, changes, "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))"
    )
    assert "b.py: cannot write it" in done.stderr
    assert contents(tmp_path) == {"a.py": b"old", "b.py": b"old"}


@pytest.mark.parametrize(
    ("event", "result"), [("os.chmod", b"old"), ("os.rename", b"new")], ids=["staging", "renaming"]
)
def test_the_next_run_puts_a_killed_write_right(tmp_path, changes, event, result):
    kill = f"import os, sys; sys.addaudithook(lambda e, a: e == {event!r} and 'b.py' in str(a[0]) and os.kill(os.getpid(), 9))"
    assert write_in_a_child(tmp_path, changes, kill).returncode == -9
    write.recover(tmp_path)
    assert contents(tmp_path) == {"a.py": result, "b.py": result}


def test_of_two_runs_at_once_one_writes(project):
    project.write(JOB)
    arguments = [
        sys.executable,
        "-m",
        "tfmigrate",
        "convert",
        "job.py",
        "--write",
        "--min-speedup",
        "0",
        "--no-cache",
    ]
    commands = [
        subprocess.Popen(
            arguments, cwd=project.root, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
        )
        for _ in "12"
    ]
    said = [command.communicate()[1] for command in commands]
    assert sum("Wrote job.py" in words for words in said) == 1
    assert project.read().count("@tf.function") == 1
