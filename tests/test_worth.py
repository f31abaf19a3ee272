"""What is offered, and what is promised, goes by the whole command."""

import json

import pytest

from tfmigrate.analysis.interpreter.interpret import Analysis
from tfmigrate.analysis.state.region import Region
from tfmigrate.judge import large_ops
from tfmigrate.judge.change import Change
from tfmigrate.judge.runner import Version

JOB = """
    def step(x):
        for _ in range(60):
            x = tf.tanh(x * 1.01 + 0.1)
        return x

    def trifle(x):
        for _ in range(6):
            x = tf.sin(x * 0.5 + 0.2)
        return x

    for turn in range(300):
        x = step(tf.ones(4))
        if turn % 30 == 0:
            print(f"{tf.reduce_sum(trifle(x)):.3f}")
"""


def test_a_trifle_is_not_offered_and_each_workload_has_its_own_forecast(project):
    project.write(JOB).write("print(tf.ones(1).shape)\n", "other.py")
    runs = ["--run", "python job.py", "--run", "python other.py"]
    report = json.loads(project.command("convert", "job.py", *runs, "--no-xla", "--format", "json").stdout)
    assert [conversion["region"] for conversion in report["conversions"]] == ["step"]
    job, other = report["workloads"]
    assert (job["command"], other["command"]) == ("python job.py", "python other.py")
    assert 0 < job["seconds_after"] < job["seconds_before"]
    assert other["seconds_after"] == other["seconds_before"]


def test_a_run_is_expected_to_go_on_at_the_pace_that_followed_its_warm_up(project):
    project.write("""
        import time

        def learn():
            time.sleep(0.1)

        for episode in range(400):
            tf.ones(2) + 1
            if episode >= 200:
                learn()
    """)
    with project.observed() as runner:
        (baseline,) = runner.baselines
    assert 15 < baseline.whole_seconds(baseline.stretch) < 40


def test_a_slow_first_step_neither_ends_the_first_run_nor_sets_its_pace(project):
    project.write("""
        import time

        for step in range(1000):
            time.sleep(0.02 + 3 * (step == 0))
            tf.ones(2) + 1
    """)
    with project.observed() as runner:
        (baseline,), (activity,) = runner.baselines, runner.observations.activity.values()
    assert activity.runs > 25
    assert baseline.expected_runs(activity.runs, activity.left_out[0], 1800) == pytest.approx(1000, rel=0.1)
    assert 20 < baseline.whole_seconds(baseline.stretch) < 50


def test_compiling_for_a_new_shape_is_not_taken_for_the_pace_of_the_run(project):
    project.write("""
        @tf.function(jit_compile=True, reduce_retracing=True)
        def graph(batch):
            return tf.reduce_sum(tf.tanh(batch["x"]))

        def step(x):
            return graph({"x": x})

        for size in range(1, 7):
            step(tf.ones(size))
    """)
    with project.observed() as runner:
        region = Region.find(Analysis(runner.original, runner.observations), "job.py::step")
        _, copy = Change(Version(runner.original), Version(runner.original), [region]).copies(runner, 0)
        process = runner.launcher.start(runner.baselines[0].workload, copy, {"mode": "clock", "seconds": 60})
        clocked = process.wait(120).result["probe"]["clocked"]
    assert clocked["calls"] == {"job.py::step": 6}
    assert clocked["once"] >= clocked["spent"]["job.py::step"]


def test_a_few_large_ops_need_no_timing(project):
    project.write("""
        def product(a):
            return tf.matmul(a, a)

        def small(a):
            return tf.tanh(tf.matmul(a, a) + 1.0) * 2.0

        for _ in range(3):
            product(tf.ones([2, 2])), small(tf.ones([2, 2]))
    """)
    with project.observed() as runner:
        analysis = Analysis(runner.original, runner.observations)
        product, small = (Region.find(analysis, f"job.py::{name}") for name in ("product", "small"))
    assert not large_ops.why_no_gain(product)
    product.activity.work = small.activity.work = {"compute": 1.9, "dispatch": 0.1}
    assert "95% of its time" in large_ops.why_no_gain(product)
    assert not large_ops.why_no_gain(small)
