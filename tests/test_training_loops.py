"""A first run is not stopped in one phase of training while the tapes of later phases are still to come."""

import pytest

from tfmigrate.analysis.interpreter.interpret import Analysis
from tfmigrate.analysis.state.region import Region
from tfmigrate.commands import sources
from tfmigrate.judge import cost, training_loops
from tfmigrate.judge.agenda import Agenda
from tfmigrate.judge.ledger import Ledger
from tfmigrate.plan import selection

PHASES = """
    w = tf.Variable(1.0)

    def warm_up():
        with tf.GradientTape() as tape:
            loss = w * w
        return tape.gradient(loss, w)

    def refine():
        with tf.GradientTape() as tape:
            loss = w + w
        return tape.gradient(loss, w)

    def train():
        for _ in range(10**6):
            warm_up()
        for _ in range(10**6):
            refine()

    train()
"""


def test_each_loop_knows_its_own_tapes_and_the_later_ones(project):
    lines = project.write(PHASES).read().splitlines()
    early, late = (("job.py", at) for at, line in enumerate(lines, 1) if "GradientTape" in line)
    loaded = sources.load(project.options().inputs)
    loops = sorted(training_loops.of(loaded.project, loaded.targets), key=lambda loop: loop["place"])
    assert [(loop["tapes"], loop["later"]) for loop in loops] == [([early], [late]), ([late], [])]


def test_the_first_run_gets_to_the_second_phase(project):
    with project.write(PHASES).observed() as runner:
        assert runner.observations.activity["job.py::refine"].runs


def test_scripts_that_no_workload_runs_are_not_searched(project, monkeypatch):
    searched = []
    monkeypatch.setattr(training_loops, "of", lambda _, paths: searched.extend(paths) or [])
    with project.write(PHASES, "other.py").write("print(tf.ones(1))").observed():
        assert searched == ["job.py"]


def test_a_library_that_calls_a_function_without_end_is_stopped(project):
    source = """
        import collections
        import itertools

        def objective(point):
            return float(tf.reduce_sum(tf.square(tf.sin(tf.fill([4], point)))))

        collections.deque(map(objective, itertools.repeat(0.5)), maxlen=1)
    """
    with project.write(source).observed(budget=45) as runner:
        (baseline,) = runner.baselines
    assert baseline.trial.ending == "enough" and not baseline.observation["has_length"]


EPOCHS = """
    import time

    w = tf.Variable(1.0)

    def step():
        time.sleep(0.05)
        with tf.GradientTape() as tape:
            loss = w * w
        return tape.gradient(loss, w)

    def score():
        return tf.tanh(w) * 2.0

    for epoch in range(10):
        for _ in range(80):
            step()
    for _ in range(30):
        score()
"""


def test_what_a_loop_does_beside_its_timed_statements_is_still_to_be_done(project):
    project.write("""
        import time

        for turn in range(20):
            x = tf.tanh(tf.ones(3) * turn)
            time.sleep(0.05)
    """)
    with project.observed() as runner:
        (loop,) = selection.hot_regions(Analysis(runner.original, runner.observations), ["job.py"])
        ledger = Ledger(runner, 1800)
        ledger.entries[loop] = cost.at_best(1e-3)
        assert ledger.part_left > 0.8


def test_an_epoch_is_left_once_it_has_shown_enough_and_only_its_own_calls_have_more_to_come(project):
    with project.write(EPOCHS).observed() as runner:
        ledger, analysis = Ledger(runner, 1800), Analysis(runner.original, runner.observations)
        step, score = (Region.find(analysis, f"job.py::{name}") for name in ("step", "score"))
        assert 80 < step.activity.runs < 160
        assert ledger.calls(step) == pytest.approx(800, rel=0.15)
        assert ledger.calls(score) == score.activity.runs == 30
        assert list(runner.baselines[0].caps.values()) == [2]

        agenda = Agenda(runner, project.options(min_speedup=1.1).choice)
        hot = selection.hot_regions(analysis, ["job.py"])
        planned = [region.name for region in hot if agenda.is_worth_planning(region)]
        assert "step" in planned and not any("epoch" in name for name in planned)
