"""Workloads that are verified at once give what they give one by one."""

import pytest

from tfmigrate.trial.turns import Turns


@pytest.mark.parametrize("jobs", [1, 3])
def test_results_come_in_order_and_end_at_the_first_failure(jobs):
    turns = Turns()

    def work(item):
        for _ in range(6 - item):
            turns.give_way()
        return item

    assert turns.until(work, range(6), jobs, lambda item: item in (2, 4)) == [0, 1, 2]
    assert turns.until(work, range(6), jobs, lambda item: False) == [*range(6)]


def test_an_error_stops_the_others():
    turns, started = Turns(), []

    def work(item):
        started.append(item)
        while item or len(started) < 2:
            turns.give_way()
        raise ValueError("first")

    with pytest.raises(ValueError, match="first"):
        turns.until(work, range(2), 2, bool)


def test_every_workload_is_verified(project):
    project.write("""
        def step(x):
            return tf.reduce_sum(tf.tanh(x) * tf.cos(x) + tf.sin(x))

        for i in range(4):
            print(f"{step(tf.fill([2], float(sys.argv[1]) + i)):.4f}")
    """)
    runs = tuple(f"python job.py {number}" for number in range(3))
    (conversion,) = project.convert(runs=runs, jobs=3).conversions
    assert conversion.coverage.calls_compared == 12
