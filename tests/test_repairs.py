"""Repairs of a graph that the project has: what they leave behind, and what they say when there is none."""

import re

import pytest

from tfmigrate.analysis.interpreter.interpret import Analysis
from tfmigrate.analysis.interpreter.observed import Observations
from tfmigrate.analysis.state.region import Region
from tfmigrate.analysis.state.scene import Setting
from tfmigrate.commands import sources
from tfmigrate.plan import repair

NET = """
class Net(tf.Module):
    def __init__(self):
        self.calls = 0

    {decorator}
    def run(self, x):
        self.calls += 1
        return tf.reduce_sum(tf.tanh(x) * tf.exp(x))

net = Net()
{making}
for _ in range(3):
    print(net.run(tf.ones(2)))
{after}
"""
HELPER = "def compiled(function, **options):\n    return tf.function(function, **options)\n"
SWITCH = "def compiled(function, on=True):\n    if on:\n        function = tf.function(function)\n    return function\n"


def first_plan(project, making="", decorator="", after="", before=""):
    project.write(before + NET.format(decorator=decorator, making=making, after=after))
    analysis = Analysis(sources.load(project.options().inputs).project, Observations())
    return repair.plans(Region.find(analysis, "job.py::Net.run"), Setting(), ["job.py"])[0]


@pytest.mark.parametrize(
    ("before", "making"),
    [
        ("", "net.run = tf.function(net.run)"),
        ("", "if sys.argv:\n    net.run = tf.function(net.run)"),
        ("", "net.run = tf.function(net.run) if sys.argv else net.run"),
        (HELPER, "net.run = compiled(net.run)"),
        (SWITCH, "net.run = compiled(net.run, on=sys.argv)"),
    ],
)
def test_nothing_that_does_nothing_is_left_behind(project, before, making):
    text = first_plan(project, making, before=before).texts["job.py"]
    assert text.count("tf.function") == 1 and "compiled" not in text
    assert "net = Net()\nfor _ in" in text


def test_two_sides_that_become_the_same_are_one(project):
    making = "if sys.argv:\n    fast = tf.function(net.run)\nelse:\n    fast = net.run"
    assert "net = Net()\nfast = net.run\nfor _ in" in first_plan(project, making).texts["job.py"]


def test_a_helper_stays_for_its_other_callers_and_its_options_are_kept(project):
    project.write(HELPER + "def other():\n    pass\n", "tools.py")
    making = "net.run = compiled(net.run, reduce_retracing=True)"
    texts = first_plan(project, making, before="from tools import compiled, other\n").texts
    assert list(texts) == ["job.py"] and "from tools import other\n" in texts["job.py"]
    assert "@tf.function(reduce_retracing=True)" in texts["job.py"]


def test_a_helper_that_does_more_is_named(project):
    helper = "def compiled(function):\n    print('compiling')\n    return tf.function(function)\n"
    plan = first_plan(project, "net.run = compiled(net.run)", before=helper)
    assert not plan.edited and "`compiled` does more" in repair.refusal(plan).message


SPEC = "tf.TensorSpec([2])"
DECORATED = {"decorator": "@tf.function"}
EXPORTS = {
    "concrete": {**DECORATED, "after": f"net.run.get_concrete_function({SPEC})"},
    "wrapped on the spot": {"after": f"tf.function(net.run).get_concrete_function({SPEC})"},
    "in a helper": {
        **DECORATED,
        "after": f"def export(f):\n    f.get_concrete_function({SPEC})\nexport(net.run)",
    },
    "from a list": {**DECORATED, "after": f"for f in [net.run]:\n    f.get_concrete_function({SPEC})"},
    "replaced on its object": {
        "making": "net.run = tf.function(net.run)",
        "after": f"net.run.get_concrete_function({SPEC})",
    },
    "signatures": {**DECORATED, "after": "named = {'a': net.run}\nmodel.save('out', signatures=named)"},
    "its object is saved": {**DECORATED, "after": "tf.saved_model.save(net, 'out')"},
    "held by a saved module": {
        "after": "m = tf.Module()\nm.f = tf.function(net.run)\ntf.saved_model.save(m, 'out')"
    },
    "a second graph has a signature": {
        **DECORATED,
        "after": f"tf.function(net.run, input_signature=[{SPEC}])",
    },
    "its Python is asked for": {**DECORATED, "after": "net.run.python_function(1.0)"},
}
OTHER = (
    "class Other(tf.Module):\n    @tf.function\n    def run(self, x):\n        return x\nother = Other()\n"
)
NO_EXPORTS = {
    "another graph": f"{OTHER}other.run.get_concrete_function({SPEC})",
    "another object": f"{OTHER}tf.saved_model.save(other, 'out')",
    "a checkpoint": "tf.train.Checkpoint(net=net).save('out')",
}


@pytest.mark.parametrize("name", EXPORTS)
def test_a_graph_that_an_export_needs_is_not_split(project, name):
    plan = first_plan(project, **EXPORTS[name])
    refusal = repair.refusal(plan)
    assert not plan.edited and re.search("needs all of it as one graph|may export it", refusal.message)
    assert refusal.place.line > project.read().split("\n").index("for _ in range(3):")


@pytest.mark.parametrize("name", NO_EXPORTS)
def test_an_export_of_something_else_is_no_obstacle(project, name):
    assert first_plan(project, **DECORATED, after=NO_EXPORTS[name]).functions


def test_a_repair_that_keeps_the_graph_whole_keeps_its_export(project):
    source = """
        scale = 1.0
        def step(x):
            return tf.reduce_sum(tf.tanh(x) * scale)
        fast = tf.function(step)
        for i in range(3):
            print(f"{fast(tf.ones(2)):.4f}")
            scale = 0.5 ** (i + 1)
        if sys.argv[1:]:
            print(f"{fast.get_concrete_function(tf.TensorSpec([2]))(tf.ones(2)):.4f}")
    """
    (conversion,) = project.write(source).convert().conversions
    assert conversion.repairs_bug and project.read().count("tf.function") == 1
    assert project.output("other").split() == ["1.5232", "0.7616", "0.3808", "0.1904"]


POLICY = """
    class Policy:
        def __init__(self):
            self.rate = 1.0
        def act(self, x):
            self.rate *= 0.5
            return tf.reduce_sum(tf.tanh(x) * tf.exp(x) * self.rate)
    policy = Policy()
    @tf.function
    def run(x):
        return policy.act(x)
    for _ in range(3):
        print(f"{run(tf.ones(2)):.4f}")
"""


def test_the_graph_moves_in_where_the_work_is(project):
    outcome = project.write(POLICY).convert()
    assert not outcome.bugs and project.read().count("@tf.function") == 1
    assert project.output().split() == ["2.0702", "1.0351", "0.5176"]


def test_nothing_is_offered_inside_a_graph_that_stays_faulty(project):
    others = """
    def score(x):
        return tf.reduce_sum(tf.tanh(x) * tf.exp(x) + 1.0)
    for _ in range(3):
        print(f"{score(tf.ones(2)):.4f}")
    if sys.argv[1:]:
        run.get_concrete_function(tf.TensorSpec([2]))
    """
    outcome = project.write(POLICY + others).convert()
    assert [conversion.region for conversion in outcome.conversions] == ["score"]
    assert "It was not repaired. job.py:24:5: `run.get_concrete_function` needs" in outcome.bugs[-1].message
