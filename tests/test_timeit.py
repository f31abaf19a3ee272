"""Code under timeit is hot, however briefly the workload runs it."""

import json

import pytest

from tfmigrate.source import notebook

SETUP = """\
import timeit

import tensorflow as tf

def power(x):
    result = x
    for _ in range(99):
        result = tf.matmul(result, x)
    return result

x = tf.eye(4)"""
SHORT = SETUP.replace("99", "5").replace("tf.matmul(result, x)", "tf.tanh(tf.matmul(result, x))")


def document(*sources):
    cells = [{"cell_type": "code", "metadata": {}, "outputs": [], "source": source} for source in sources]
    return json.dumps({"cells": cells, "metadata": {}, "nbformat": 4, "nbformat_minor": 4})


def test_spans_cover_a_line_or_the_rest_of_a_cell():
    cells = (
        "%timeit -n 5 f(x)\n%time g(x)",
        "%%timeit -r 3 y = 2\nf(y)\ng(y)",
        "%%time\nf(x)",
        "%%timeit\nf(x)",
    )
    spans = notebook.timeit_spans(notebook.to_text("n.ipynb", document(*cells)))
    assert [(first, setup) for first, _, setup in spans] == [(2, ""), (6, "y = 2"), (13, "")]


def test_a_function_that_is_only_timed_gets_a_graph_with_default_flags(project):
    project.write(document(SETUP, "%timeit power(x)").encode(), "job.ipynb")
    (conversion,) = project.convert("job.ipynb", min_speedup=1.1, xla=False).conversions
    assert "@tf.function\\ndef power" in project.read("job.ipynb")
    assert conversion.timing and conversion.coverage.calls_compared >= 3


def test_names_that_are_assigned_under_timeit_stay_local(project):
    cells = (
        "y = 'kept'",
        "%timeit y = power(x)",
        "%%timeit z = 2 * x\ny = power(z)",
        "assert y == 'kept'\nassert 'z' not in dir()",
    )
    project.write(document(SHORT, *cells).encode(), "job.ipynb")
    (conversion,) = project.convert("job.ipynb").conversions
    assert conversion.coverage.calls_compared >= 6


@pytest.mark.parametrize(
    "timing",
    [
        "timeit.timeit(lambda: power(x), number=1)",
        "timeit.timeit('power(x)', globals=globals())",  # a million times
        "min(timeit.repeat(lambda: power(x), number=2, repeat=2)), timeit.Timer(lambda: 0).autorange()",
    ],
)
def test_the_timeit_module_runs_a_statement_enough_and_not_for_ever(project, timing):
    project.write(f"{SHORT}\nprint({timing})\n", imports="")
    with project.observed() as runner:
        activity = runner.observations.activity["job.py::power"]
    assert runner.baselines[0].is_whole
    assert 3 <= activity.runs < 1_000_000
    assert runner.baselines[0].timeit_seconds("job.py", (5, 0)) >= activity.seconds


def test_printed_durations_are_no_difference(project):
    project.write(
        f"{SHORT}\nprint(timeit.timeit('power(x)', globals=globals(), number=5), 's')\n", imports=""
    )
    assert project.convert().conversions
