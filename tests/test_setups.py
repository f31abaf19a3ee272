"""Repositories, launchers and platforms as people have them."""

import json
import subprocess
import sys

import pytest
from test_cli import BUGGY
from test_faults import JOB

from tfmigrate.commands import cache, subprojects
from tfmigrate.errors import CannotProceed
from tfmigrate.judge.runner import Runner
from tfmigrate.source import discover
from tfmigrate.trial import interpreters

LOOP = """
w = tf.Variable([0.5, -0.5])
for step in range(4):
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum(tf.square(w - 1.0))
    w.assign_sub(0.05 * tape.gradient(loss, w))
    print(f"{float(loss):.3f}")
"""


def files(project, **texts):
    for name, text in texts.items():
        project.write(text.encode(), name)
    return project


@pytest.mark.parametrize(
    "command",
    ["sh train.sh", "python job.py | tee log", "cd . && python job.py 3", "python job.py > log 2>&1"],
)
def test_a_launcher_leads_to_its_python(project, command):
    script = "echo 2 > size.txt\npython job.py 3\n"
    project.write("import os\nassert not os.getenv('SH') or open('size.txt').read()\n" + JOB)
    files(project, **{"train.sh": "export SH=1\n" + script})
    assert project.convert(runs=(command,)).files
    assert {path.name for path in project.root.iterdir()} == {"job.py", "train.sh"}


def test_a_launcher_that_starts_no_python_is_refused(project):
    with pytest.raises(CannotProceed, match="Python"):
        project.write(JOB).convert(runs=("true",))


def test_a_named_interpreter_has_to_exist(project):
    with pytest.raises(CannotProceed, match="no such Python"):
        project.write(JOB).convert(python="/no/python")


def test_pytest_workers_are_turned_off(project):
    project.write(JOB.partition("for _")[0])
    project.write("import job\n\ndef test_it():\n    for _ in range(4): job.step(tf.eye(2))\n", "test_job.py")
    assert project.convert(runs=("pytest -n 2",)).files


def test_joblib_can_ship_probed_code(project):
    source = "import joblib\ndef half(n):\n    return n / 2\njoblib.Parallel(2)([joblib.delayed(half)(1)])\n"
    with project.write(source + JOB).observed() as runner:
        assert runner.baselines[0].is_whole


@pytest.mark.parametrize(
    ("sending", "is_converted"),
    [
        ("joblib.Parallel(2)([joblib.delayed(step)(tf.eye(2))])", False),
        (
            "def trial():\n        return step(tf.eye(2))\n    joblib.Parallel(2)([joblib.delayed(trial)()])",
            False,
        ),
        ("joblib.Parallel(2, prefer='threads')([joblib.delayed(step)(tf.eye(2))])", True),
    ],
    ids=["itself", "its caller", "to threads"],
)
def test_what_another_run_would_pickle_stays_eager(project, sending, is_converted):
    outcome = project.write(f"import joblib\n{JOB}if sys.argv[1:]:\n    {sending}\n").convert()
    assert ("step" in {conversion.region for conversion in outcome.conversions}) == is_converted


def test_a_modules_function_is_sent_by_name_and_converts(project):
    project.write(JOB.partition("for _")[0], "maths.py")
    project.write(
        "import joblib\nfrom maths import step\nstep(tf.eye(2))\nstep(tf.eye(2))\njoblib.delayed(step)\n"
    )
    assert project.convert().files


@pytest.mark.parametrize(
    "call",
    [
        "import threading\nt = threading.Thread(target=step, args=[tf.eye(2)])\nt.start()\nt.join()\n",
        "from concurrent.futures import ThreadPoolExecutor\n"
        "list(ThreadPoolExecutor(1).map(step, [tf.eye(2)]))\n",
    ],
    ids=["a thread", "a pool that is left open"],
)
def test_a_function_that_only_threads_call_is_converted(project, call):
    project.write(JOB.partition("for _")[0] + call)
    said = project.command("convert", "job.py", "--min-speedup", "0").stderr
    assert "converted: step" in said
    assert "stopped" not in said


def test_the_cache_sees_data_behind_a_link(project, tmp_path):
    (data := tmp_path / "data").mkdir()
    (data / "rows").write_text("1")
    (project.write(JOB).root / "data").symlink_to(data)
    before = cache.key(project.options(), None)
    (data / "rows").write_text("22")
    assert cache.key(project.options(), None) != before


def test_scripts_that_share_no_process_get_the_same_names(project):
    project.write(LOOP).write(LOOP, "other.py").convert("job.py", "other.py")
    assert "def train_step(" in project.read() == project.read("other.py")


@pytest.mark.parametrize("mark", ["# %%", "#%% Training", "# +", "# In[3]:"])
def test_a_new_function_goes_below_its_cells_mark(project, mark):
    project.write(LOOP.replace("for step", f"\n# %% [markdown]\n# Prose.\n\n{mark}\nfor step")).convert(
        verify=False
    )
    assert f"# Prose.\n\n{mark}\n@tf.function\n" in project.read()


@pytest.mark.parametrize("in_git", [True, False])
def test_ignore_rules_are_gits(project, in_git):
    names = ["run_a.py", "lab/run_b.py", "lab/run_final.py", "out/x.py", "lab/keep.py"]
    files(project, **dict.fromkeys(names, ""), **{".gitignore": "run_*.py\n/out/\n[9-0]\n"})
    files(project, **{"lab/.gitignore": "!run_final.py\n", "out/.gitignore": "!x.py\n"})
    if in_git:
        project.git("init")
    assert discover.project_files(project.root) == ["lab/keep.py", "lab/run_final.py"]


def test_git_never_ignores_a_tracked_file_and_reads_its_own_list(project):
    files(project, **{"gen.py": ""}).commit()
    files(project, **{".gitignore": "gen.py\n", "mine.py": "", ".git/info/exclude": "mine.py\n"})
    assert discover.project_files(project.root) == ["gen.py"]


def test_exclude_can_hold_for_named_files(project):
    files(project.write(BUGGY), **{"pyproject.toml": '[tool.tfmigrate]\nexclude = ["job.py"]\n'})
    assert project.command("scan", "job.py").returncode == 1
    assert project.command("scan", "--force-exclude", "job.py").returncode == 0


def test_each_sub_project_has_its_own_settings(project):
    for name in ("a/job.py", "a/deep/old/job.py", "b/job.py", "b/old/job.py", "c/job.py"):
        project.write(BUGGY, name)
    settings = {"a": 'exclude = ["old/"]\nbudget = 9\nrun = "python job.py"', "c": 'ignore = ["print"]'}
    files(
        project,
        **{f"{name}/pyproject.toml": f"[tool.tfmigrate]\n{text}\n" for name, text in settings.items()},
    )
    report = json.loads(project.command("scan", "--format", "json").stdout)
    assert {found["place"]["path"] for found in report["findings"]} == {
        "a/job.py",
        "b/job.py",
        "b/old/job.py",
    }
    assert "budget" not in subprojects.settings(project.root, [project.root], ["print"])
    alone = subprojects.settings(project.root, [project.root / "a"], ["print"])
    assert (alone["budget"], alone["configured_runs"]) == (9, ("cd a && python job.py",))


def test_annotations_name_files_from_the_repositorys_root(project):
    files(project.write(BUGGY, "vision/job.py"), **{"vision/pyproject.toml": ""}).git("init")
    project.root /= "vision"
    assert "file=vision/job.py," in project.command("scan", "--format", "github").stdout
    assert '"uri": "vision/job.py"' in project.command("scan", "--format", "sarif").stdout


def test_a_far_file_does_not_hide_a_library(project):
    assert files(project.write(BUGGY), **{"tools/backends/tensorflow.py": ""}).scan().bugs


ALIASES = "import tensorflow as v0\n" + "".join(f"v{n + 1} = v{n}\n" for n in range(900)) + "v900.ones(1)\n"
CELL = {"cell_type": "code", "source": "# tfmigrate: cell one\n# tfmigrate: magic"}


@pytest.mark.parametrize(
    ("name", "text", "status"),
    [
        ("odd.py", "# coding: hex\n", 0),
        ("odd.py", "# coding: idna\nxn--\n", 0),
        ("odd.py", ALIASES, 0),
        ("odd.ipynb", json.dumps({"cells": [CELL]}), 0),
        ("pyproject.toml", "[tool.tfmigrate]\nbudget = 1" + "0" * 400, 2),
        ("pyproject.toml", "[tool.tfmigrate]\nbudget = 1" + "0" * 5000, 2),
        ("pyproject.toml", "[tool.tfmigrate]\nexclude = ['run[9-0]/']", 2),
    ],
    ids=range(7),
)
def test_odd_input_is_never_our_bug(project, name, text, status):
    done = files(project.write(JOB), **{name: text}).command("scan")
    assert done.returncode == status
    assert done.stderr.startswith(f"error: {name}:") == bool(status)


WITHOUT_POSIX = """
import os, signal, sys
import psutil, subprocess, shutil  # these choose their own code for each platform
sys.modules.update(fcntl=None, resource=None, pwd=None, termios=None)
del signal.SIGHUP, signal.SIGKILL, os.killpg, os.fork, os.getuid
from tfmigrate.cli.app import main
main()
"""


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("scan", "1 to convert"),
        ("explain", "print"),
        ("convert --no-verify", "+@tf"),
        ("convert job.py", "WSL"),
    ],
)
def test_what_windows_lacks_is_not_needed(project, arguments, said):
    command = [sys.executable, "-c", WITHOUT_POSIX, *arguments.split()]
    done = subprocess.run(command, cwd=project.write(JOB).root, capture_output=True, text=True)
    assert said in done.stdout + done.stderr
    assert "Traceback" not in done.stderr


def test_a_race_one_after_the_other_outlasts_a_slow_start(project, monkeypatch):
    """As on a GPU, where the first side has one turn, which must not be spent on loading."""
    monkeypatch.setattr(Runner, "device", "GPU")
    project.write("import time\ntime.sleep(3)\n" + LOOP.replace("range(4)", "range(3000)"))
    [conversion] = project.convert(min_speedup=0.01, xla=False).conversions
    assert conversion.timing.samples > 0


def test_an_environment_in_a_folder_that_anyone_can_write_to_is_not_the_projects(tmp_path, monkeypatch):
    monkeypatch.delenv("VIRTUAL_ENV", raising=False)
    for folder in ("job", "venv/bin", "venv/lib/python3.11/site-packages/tensorflow"):
        (tmp_path / folder).mkdir(parents=True)
    (python := tmp_path / "venv/bin/python").touch()
    assert interpreters.of_project(tmp_path / "job") == str(python)
    tmp_path.chmod(0o1777)
    assert interpreters.of_project(tmp_path / "job") == sys.executable
