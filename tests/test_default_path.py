"""`convert` with no option, so with its races. Each program gains so much that no machine's noise can hide it."""

import json
import shutil
import subprocess
import sys

from conftest import REPOSITORY, assert_same_text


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
