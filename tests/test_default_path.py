"""`convert` with no option, so with its races. Each program gains so much that no machine's noise can hide it."""

import json
import shutil
import subprocess
import sys

from conftest import REPOSITORY, assert_same_text

from tfmigrate.judge import forecast
from tfmigrate.results import Forecast, Place, RegionTime


def converted(project, *arguments):
    done = project.command("convert", *arguments, "--write", "--format", "json")
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)
    assert report["conversions"], done.stderr
    assert all(own["timing"]["samples"] and own["calls_compared"] for own in report["conversions"])
    return report


def test_the_readmes_example_is_converted(project):
    shutil.copy(REPOSITORY / "fixtures/example/train.py", project.root)
    report = converted(project, "train.py")
    assert "@tf.function" in project.read("train.py")
    assert len(report["workloads"]) == 1


def test_the_readmes_project_is_converted_and_prints_the_same_under_other_settings(project):
    def printed():
        command = [sys.executable, "-m", "forecaster", "epochs=1", "batch_size=100", "warmup_steps=5"]
        return subprocess.run(command, cwd=project.root, capture_output=True, text=True, check=True).stdout

    shutil.copytree(REPOSITORY / "fixtures/project", project.root, dirs_exist_ok=True)
    before = printed()
    report = converted(project, ".", "--run", "python -m forecaster")
    assert "Trainer.train_step" in [own["region"] for own in report["conversions"]]
    assert "autograph" not in project.read("forecaster/trainer.py")
    assert_same_text(printed(), before)


def test_changes_are_chosen_again_if_the_timed_run_is_slower_with_them(project, monkeypatch):
    horizons = []

    def slower_at_first(runner, rounds, horizon):
        horizons.append(horizon)
        region = RegionTime(Place("job.py", 0, 1), "step", 0.5, 9.0)
        return [Forecast("python job.py", 3.0, 12.0, True, (region,))] if len(horizons) == 1 else []

    monkeypatch.setattr(forecast, "of_workloads", slower_at_first)
    outcome = project.write("def step(x):\n    return tf.tanh(x * x)\n\nstep(tf.ones(2))").convert()
    assert horizons[1:] == [0.5] and not outcome.workloads
