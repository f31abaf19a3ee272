"""What is offered, and what is promised, goes by the whole command."""

import json

from tfmigrate.analysis.interpreter.interpret import Analysis
from tfmigrate.analysis.state.region import Region
from tfmigrate.judge import measure, worth
from tfmigrate.results import Timing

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


def test_a_compiled_step_is_preferred_only_in_a_run_that_repays_its_compiling():
    plain = Timing(0.05, 0.0025, 19, 21, tracing_seconds=1.0, traces=1, samples=10)
    compiled = Timing(0.05, 0.0015, 32, 35, tracing_seconds=3.0, traces=1, samples=10)
    assert measure.share_left(plain, 500) < measure.share_left(compiled, 500)
    assert measure.share_left(plain, 5000) > measure.share_left(compiled, 5000)


def test_small_savings_are_kept_where_they_add_up(project):
    parts = "".join(f"\n    def part{n}(x):\n        return x + 1\n" for n in range(4))
    project.write(f"{parts}\n    for _ in range(1000):\n        part0(part1(part2(part3(tf.ones(1)))))\n")
    with project.observed() as runner:
        analysis = Analysis(runner.original, runner.observations)
        regions = [Region.find(analysis, f"job.py::part{n}") for n in range(4)]
        ledger, whole = worth.Ledger(runner), runner.baselines[0].seconds_in_loops
    savings = dict.fromkeys(regions[:3], 0.08 * whole) | {regions[3]: 0.01 * whole}
    assert list(ledger.slight(savings, 0.15)) == [regions[3]]
    assert list(ledger.slight({regions[0]: 0.08 * whole}, 0.15)) == [regions[0]]


def test_a_sliver_is_timed_only_once_there_is_a_diff(project):
    project.write(JOB)
    with project.observed() as runner:
        analysis = Analysis(runner.original, runner.observations)
        step, trifle = (Region.find(analysis, f"job.py::{name}") for name in ("step", "trifle"))
        ledger, whole = worth.Ledger(runner), runner.baselines[0].seconds_in_loops
    assert list(ledger.slight({trifle: 0.1 * whole}, ledger.least_hope)) == [trifle]
    ledger.enter(step, Timing(1.0, 0.1, 9, 11, tracing_seconds=0.1, traces=1, samples=10))
    assert not ledger.slight({trifle: 0.1 * (whole - ledger.saved[0])}, ledger.least_hope)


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
    assert not worth.few_large_ops(product)
    product.activity.work = small.activity.work = {"compute": 1.9, "dispatch": 0.1}
    assert "95% of its time" in worth.few_large_ops(product)
    assert not worth.few_large_ops(small)
