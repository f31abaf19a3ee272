"""`convert` with no option, so with its races. Each program gains so much that no machine's noise can hide it."""

import json
import shutil
import subprocess
import sys

import pytest
from conftest import REPOSITORY, assert_same_text

from tfmigrate.judge import forecast, sites, verify
from tfmigrate.results import Forecast, Place, RegionTime
from tfmigrate.trial.compare import Difference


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


NESTED = """
    weights, history = [tf.Variable(tf.ones(3)) for _ in range(24)], []

    class Average:
        def __init__(self):
            self.shadows, self.count = [tf.Variable(tf.zeros(3)) for _ in weights], 0

        def update(self, rate):
            for shadow, weight in zip(self.shadows, weights):
                shadow.assign_sub(rate * (shadow - tf.tanh(tf.sin(weight) * 2.0 + 1.0)))
            self.count += 1

    average = Average()

    def step(x):
        with tf.GradientTape() as tape:
            loss = tf.add_n([tf.reduce_sum(tf.square(tf.tanh(weight * x))) for weight in weights])
        for weight, gradient in zip(weights, tape.gradient(loss, weights)):
            weight.assign_sub(0.01 * gradient)
        history.append(float(loss))
        average.update(tf.constant(0.1))  # tfmigrate: ignore

    for turn in range(250):
        step(tf.ones(3))
    print(f"{history[-1]:.3f} {average.shadows[0][0]:.3f} {average.count}")
"""


@pytest.mark.parametrize("faulty", [None, "Average.update"])
def test_rounds_are_verified_at_once_and_one_by_one_if_that_fails(project, monkeypatch, faulty):
    compare, seen = verify.compare, []

    def spied(runner, change):
        seen.append([region.name for region in change.regions])
        if faulty and any(faulty in name for name in seen[-1]):
            return verify.Evidence([Difference(sites.name_of(change.regions[-1]), "it differs")])
        return compare(runner, change)

    monkeypatch.setattr(verify, "compare", spied)
    outcome = project.converts_faithfully(NESTED, min_speedup=1.1, only=("step", "update"))
    assert seen[0] == ["step", "Average.update"]
    assert seen[1:2] == ([["step"]] if faulty else [])
    assert [own.region for own in outcome.conversions] == (["step"] if faulty else seen[0])
    assert all(
        own.coverage.calls_compared >= 20 and own.coverage.inputs_varied for own in outcome.conversions
    )
    assert ("_update_graph" in project.read()) == (not faulty)
