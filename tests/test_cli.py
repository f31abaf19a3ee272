import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import REPOSITORY

JOB = """
    def first(x):
        return tf.reduce_sum(tf.tanh(x @ x))

    def second(x):
        return tf.reduce_sum(tf.exp(x * x))

    for _ in range(4):
        first(tf.ones([2, 2]))
    for _ in range(3):
        second(tf.ones([2, 2]))
"""
BUGGY = "@tf.function\ndef step(x):\n    print('hi')\n    return x + 1\n"
QUICK = ("convert", "job.py", "--min-speedup", "0")


def imported_by(project, *arguments):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "tfmigrate", *arguments],
        cwd=project.root,
        capture_output=True,
        text=True,
    )
    return done.stdout, {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}


@pytest.mark.parametrize("flag", ["--help", "--version"])
def test_help_imports_nothing_heavy(project, flag):
    said, modules = imported_by(project, flag)
    assert "tfmigrate" in said
    assert not modules & {"tensorflow", "libcst", "numpy"}


def test_scan_never_imports_tensorflow(project):
    said, modules = imported_by(project.write(JOB), "scan")
    assert "2 to convert" in said
    assert "tensorflow" not in modules


def test_a_dry_run_prints_only_a_diff_and_write_reuses_it(project):
    before = project.write(JOB).read()
    dry = project.command(*QUICK, "--html", "report.html")
    assert (dry.returncode, project.read()) == (0, before)
    assert dry.stdout.startswith("--- a/job.py\n")
    assert "\x1b" not in dry.stderr
    assert "first" in project.read("report.html")
    written = project.command(*QUICK, "--write")
    assert "Running" not in written.stderr
    assert written.stdout == dry.stdout
    subprocess.run(["git", "apply", "-R"], input=dry.stdout, text=True, cwd=project.root, check=True)
    assert project.read() == before
    entries = list(Path(os.environ["XDG_CACHE_HOME"], "tfmigrate").iterdir())
    assert all(path.stat().st_mode & 0o077 == 0 for path in (entries[0].parent, *entries))
    for entry in entries:
        entry.write_text(entry.read_text().replace("first", "worst"))
    again = project.command(*QUICK)
    assert "Running" in again.stderr
    assert again.stdout == dry.stdout


def test_interactive_applies_only_what_was_accepted(project):
    done = project.write(JOB).command(*QUICK, "--interactive", "--write", input="n\ny\n")
    assert done.stderr.count("Accept this change?") == 2
    assert project.read().count("@tf.function") == 1


def test_it_works_without_fork(project):
    done = project.write(JOB).command(*QUICK, "--only", "first", env={**os.environ, "TFMIGRATE_NO_FORK": "1"})
    assert done.stdout.count("+@tf.function") == 1


def test_pdb_opens_at_the_users_line(project):
    project.write("def step(secret):\n    return tf.ones([2, 3]) @ tf.ones([4, 5])\n\nstep(41)\n")
    done = project.command("convert", "job.py", "--pdb", input="p secret + 1\nq\n")
    assert (done.returncode, done.stdout) == (2, "")
    assert "(Pdb) 42" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("convert", "missing.py"), "missing.py: no such file"),
        (("convert", "job.py", "--run", "nonsense job.py"), "nonsense was not found"),
        (("check", "--shard", "3/2"), "I/N"),
        (("explain", "prnt"), "Did you mean `print`?"),
    ],
)
def test_a_mistake_gets_a_message_and_status_2(project, arguments, message):
    done = project.write(JOB).command(*arguments)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr


def test_scan_exits_1_on_a_bug_and_the_config_can_waive_it(project):
    done = project.write(BUGGY).command("scan", "--format", "json")
    report = json.loads(done.stdout)
    assert (done.returncode, report["version"]) == (1, 1)
    assert [(f["rule"], f["place"]["line"]) for f in report["findings"]] == [("print", 8)]
    project.write('[tool.tfmigrate]\nignore = ["print"]\n', "pyproject.toml", imports="")
    assert project.command("scan").returncode == 0


def test_explain(project):
    assert "python-random" in project.command("explain").stdout
    assert "@tf.function" in project.command("explain", "python-random").stdout


def test_the_commands_of_the_walkthrough_run(project):
    script = "fixtures/walkthrough/calibrate.py"
    project.write((REPOSITORY / script).read_bytes(), script)
    page = (REPOSITORY / "docs" / "walkthrough.md").read_text().partition("## A project that uses `fit`")[0]
    steps = re.findall(r"^\$ tfmigrate (.*)|^-(    .*)\n\+(.*)", page, re.MULTILINE)
    assert len(steps) == 6
    for command, old, new in steps:
        if old:
            project.write(project.read(script).replace(old, new).encode(), script)
            continue
        # How fast a busy machine is must not decide a test.
        arguments = shlex.split(command) + ["--min-speedup", "0"] * command.startswith("convert")
        done = project.command(*arguments)
        assert done.returncode == 0, done.stdout + done.stderr
    assert "@tf.function\ndef train_step(" in project.read(script)
