"""A region that the main thread shares with other threads or processes."""

import textwrap

import pytest
from test_rules import rules_that_fire
from test_whole_run import DECORATOR, evidence, rejection

from tfmigrate.results import NotCompared

THREADED = """
    from concurrent.futures import ThreadPoolExecutor
    rate = 1.0

    def step(x):
        return rate * x

    step(tf.ones(2))
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(step, [tf.ones(size) for size in (2, 3, 4, 5) * 5]))
        rate = {rate}
        pool.submit(step, tf.ones(3)).result()
        rate = 1.0
"""


def test_a_graph_that_another_thread_traced_is_guarded(project):
    assert "`rate` was 1.0 at the trace" in rejection(project, THREADED.format(rate=0.5), DECORATOR)


def test_calls_from_other_threads_are_named(project):
    found = evidence(project, THREADED.format(rate=1.0), DECORATOR)
    assert not found.differences
    assert found.coverage["job.py::step"].not_compared == (NotCompared("its calls", "other threads"),)


SHARED = """
import functools
import multiprocessing as mp
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

def step(x):
    return tf.reduce_sum(tf.tanh(x * x))

def trial(scale, seed):
    return float(step(tf.eye(2) * scale))

step(tf.eye(2))
"""
WORKERS = {
    "pool": ("with mp.Pool() as pool:\n    pool.starmap(trial, [(1, 2)])", True),
    "partial": ("ProcessPoolExecutor().submit(functools.partial(trial, 1), 2)", True),
    "context": ("mp.get_context('fork').Process(target=lambda: trial(1, 2)).start()", True),
    "subclass": ("class Actor(mp.Process):\n    def run(self):\n        trial(1, 2)\nActor().start()", True),
    "spawn": ("mp.get_context('spawn').Pool().starmap(trial, [(1, 2)])", False),
    "other work": ("mp.Pool().map(abs, [trial(1, 2)])", False),
    "threads": (
        "mp.Pool().map(abs, [1])\nwith ThreadPoolExecutor() as pool:\n    pool.submit(trial, 1, 2)",
        False,
    ),
    "dataset": ("mp.Pool().map(abs, [1])\ntf.data.Dataset.range(3).batch(1).map(step)", False),
}


@pytest.mark.parametrize(("sending", "is_forked"), WORKERS.values(), ids=WORKERS)
def test_code_that_a_forked_process_runs_stays_eager(sending, is_forked):
    assert ("forked-worker" in rules_that_fire(textwrap.dedent(SHARED + sending))) == is_forked
