"""Calls that have no model go into a graph if a trial trace shows that they may, and stay out with the reason if not."""

import textwrap

import pytest
from conftest import Project

from tfmigrate.analysis.interpreter.interpret import Analysis
from tfmigrate.analysis.state.region import Region
from tfmigrate.analysis.state.scene import Setting
from tfmigrate.judge import unmodelled
from tfmigrate.judge.runner import Version
from tfmigrate.plan import variants

LIBRARY = """
    import functools
    import random
    import time

    import numpy as np
    import tensorflow as tf

    SETTINGS = {"slope": 0.1}
    CALLS = 0
    LOG = []
    TALLY = {"calls": 0}

    @functools.cache
    def _width(pattern):
        return len(pattern.split())

    def mish(x, pattern="a b"):
        return x * tf.tanh(tf.nn.softplus(x)) / _width(pattern)

    def both(pair):
        return {"sum": pair[0] + pair[1], "first": pair[0]}

    def noisy(x):
        return x + tf.random.normal(tf.shape(x))

    def seeded(x):
        return x + tf.random.normal(tf.shape(x), seed=3)

    def jitter(x, rate=0.0):
        return _shifted(x) if rate else x * 1.0

    def _shifted(x):
        return x + np.random.normal()

    def flip(x):
        return -x if random.random() < 1e-9 else x * 1.0

    def aged(x):
        return x * (time.time() > 0)

    def counted(x):
        global CALLS
        CALLS += 1
        return x * 2.0

    def tallied(x):
        TALLY["calls"] += 1
        return x * 2.0

    def logged(x, keep=False):
        if keep:
            LOG.append(x)
        return x * 2.0

    def noted(x, notes):
        notes["count"] = notes["count"] + 1
        return x * 2.0

    def chatty(x, verbose=False):
        if verbose:
            print("doubling")
        return x * 2.0

    def loud(x):
        print("doubling")
        return x * 2.0

    def median(x):
        return tf.constant(np.median(x.numpy()))

    def averaged(x, total):
        total.assign_add(tf.reduce_sum(x))
        return x * 1.0

    def set_slope(slope):
        SETTINGS["slope"] = slope

    def twice(function, x):
        return function(function(x))

    def rarely(function, x, always=False):
        return function(x) if always else x * 1.0

    def is_eager(x):
        return isinstance(x, tf.__internal__.EagerTensor)

    class Scaler:
        def __init__(self, factor):
            self.factor = factor

        def __call__(self, x):
            return x * self.factor

        def apply(self, x):
            return x * self.factor

    class Warm(Scaler):
        def __call__(self, x):
            self.factor = min(self.factor, 1.0)
            return x * self.factor

    class Halving(Scaler):
        def halve(self):
            self.factor /= 2

    class Edited(Scaler):
        pass

    class Sharing(Scaler):
        pass

    class Holder:
        def __init__(self, function):
            self.function = function

        def __call__(self, x):
            return rarely(self.function, x)

    class Sampler:
        def __init__(self):
            self.rng = np.random.default_rng(0)

        def __call__(self, x, sample=False):
            return x * (self.rng.normal() if sample else 1.0)
"""
OTHER_LIBRARY = """
    import tensorflow as tf

    SETTINGS = {"slope": 0.1}

    def leaky(x):
        return tf.maximum(x, SETTINGS["slope"] * x)

    def set_slope(slope):
        SETTINGS["slope"] = slope
"""
LET_IN = [
    "kit.mish(x)",
    'kit.both((x, x))["sum"]',
    "kit.noisy(x)",
    "kit.chatty(x)",
    "kit.twice(tf.tanh, x)",
    "kit.twice(own, x)",
    "scaler(x)",
    "scaler.apply(x)",
    "tf.compat.v1.reduce_sum(x, reduction_indices=[0])",
    "nest.flatten([x, x])[0]",
    "x * tf.compat.v1.dimension_value(x.shape[0])",
]
KEPT_OUT = {
    "unfit.seeded(x)": "draws with an op seed",
    "unfit.jitter(x)": "its `_shifted` draws outside TensorFlow",
    "unfit.flip(x)": "its `flip` draws outside TensorFlow",
    "unfit.aged(x)": "reads the clock",
    "unfit.counted(x)": "sets `CALLS`",
    "unfit.tallied(x)": "it changes",
    "unfit.logged(x)": "changes `LOG`",
    "unfit.noted(x, notes)": "it changes what it is given",
    "kit.chatty(x, verbose=VERBOSE)": "can be told to print",
    "unfit.loud(x)": "prints or logs",
    "unfit.median(x)": "tracing it fails with AttributeError",
    "unfit.averaged(x, total)": "AssignAddVariableOp",
    "kit.rarely(shaken, x)": "would run once, at trace time",
    "holder(x)": "it holds `own`",
    "unfit.twice(shaken, x)": "two traces of it differ",
    "warm(x)": "sets `factor`",
    "sampler(x)": "holds a generator",
    "halving(x)": "may change that",
    "edited(x)": "may change that",
    "sharing(x)": "may change that",
    "tuned.leaky(x)": "may change that",
    "tf.exp(tf.sin(tf.cos(unfit.mish(x)))) if VERBOSE else x": "could not be worked out",
}
CALLS = [*LET_IN, *KEPT_OUT]
PROGRAM = """
    import kit, parts, tuned, unfit
    from tensorflow.python.util import nest

    VERBOSE = len(sys.argv) > 1
    scaler, warm, sampler = kit.Scaler(2.0), unfit.Warm(2.0), unfit.Sampler()
    notes, total, factors = {"count": 0}, tf.Variable(0.0), np.ones(3, "float32")

    def own(x):
        return tf.sin(x)

    def shaken(x):
        return x + np.random.normal()

    holder = unfit.Holder(own)
"""


def with_library(project, **libraries):
    """The lines that put installed packages within a program's reach."""
    folder = project.root.parent / "installed"
    folder.mkdir(exist_ok=True)
    for name, text in libraries.items():
        (folder / f"{name}.py").write_text(textwrap.dedent(text))
    return f"import sys\n\nimport numpy as np\nimport tensorflow as tf\n\nsys.path.append({str(folder)!r})\n"


@pytest.fixture(scope="module")
def analysis(tmp_path_factory, servers):
    project = Project(tmp_path_factory.mktemp("traced").resolve() / "project", servers)
    steps = "".join(
        f"\ndef step_{n}(x):\n    y = {call}\n    return tf.reduce_sum(tf.tanh(y * 2.0) + 1.0)\n"
        for n, call in enumerate(CALLS)
    )
    loop = "".join(f"    step_{n}(tf.ones(3))\n" for n in range(len(CALLS)))
    made = "halving, edited = parts.Halving(2.0), parts.Edited(2.0)\nsharing = parts.Sharing(factors)\n"
    changes = (
        "    halving.halve()\n    edited.factor = 1.0\n    factors[0] = turn\n    tuned.set_slope(0.2)\n"
    )
    # Each kind of call has a package of its own, since one that is refused may change what the others read.
    text = textwrap.dedent(PROGRAM) + made + steps + "\nfor turn in range(3):\n" + loop + changes
    libraries = {"kit": LIBRARY, "tuned": OTHER_LIBRARY, "parts": LIBRARY, "unfit": LIBRARY}
    project.write(text, imports=with_library(project, **libraries))
    with project.observed() as runner:
        runner = unmodelled.traced(runner, Version(runner.original))
    return Analysis(runner.original, runner.observations)


def plan_of(analysis, call):
    return variants.plainest(Region.find(analysis, f"job.py::step_{CALLS.index(call)}"), Setting())


@pytest.mark.parametrize("call", LET_IN)
def test_a_call_that_traces_alike_and_changes_nothing_is_let_in(analysis, call):
    plan = plan_of(analysis, call)
    assert not plan.findings
    assert f"@tf.function\ndef step_{CALLS.index(call)}(" in plan.texts["job.py"]
    assert any("has no model" in note for note in plan.notes)


@pytest.mark.parametrize("call", KEPT_OUT)
def test_any_other_stays_out_with_its_reason(analysis, call):
    messages = [finding.message for finding in plan_of(analysis, call).findings]
    assert any(KEPT_OUT[call] in message for message in messages), messages


def test_a_step_with_a_library_under_its_tape_is_converted(project):
    program = """
        import kit

        class Block(tf.keras.layers.Layer):
            def __init__(self):
                super().__init__()
                self.dense, self.scale = tf.keras.layers.Dense(3), kit.Scaler(0.5)

            def call(self, x):
                return self.scale(kit.mish(self.dense(x)))

        tf.keras.utils.set_random_seed(0)
        block, optimizer = Block(), tf.keras.optimizers.SGD(0.1)
        for step in range(6):
            x = tf.ones((4 + len(sys.argv), 3)) * step
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean(tf.square(block(x) - 1.0))
            optimizer.apply_gradients(zip(tape.gradient(loss, block.trainable_weights), block.trainable_weights))
            print(f"{loss:.4f}")
    """
    project.write(program, imports=with_library(project, kit=LIBRARY))
    (conversion,) = project.converts_faithfully().conversions
    assert not conversion.is_partial
    assert {note.split("`")[1] for note in conversion.notes if "no model" in note} == {
        "kit.mish",
        "self.scale",
    }


def test_a_sampler_that_calls_the_project_back_is_converted(project):
    outcome = project.converts_faithfully("""
        import tensorflow_probability as tfp

        def fit(points):
            def log_density(centre):
                return -tf.reduce_sum(tf.abs(points - centre))

            kernel = tfp.mcmc.RandomWalkMetropolis(log_density)
            return tf.reduce_mean(tfp.mcmc.sample_chain(3, 0.5, kernel=kernel, trace_fn=None, seed=(3, 4)))

        for shift in range(3):
            print(f"{fit(tf.range(4.0 + len(sys.argv)) + shift):.4f}")
    """)
    assert not outcome.conversions[0].is_partial
    assert "@tf.function\ndef fit(" in project.read()


def test_a_trace_that_breaks_the_run_does_not_cost_the_later_calls_theirs(project):
    library = """
        class Keeper:
            def __init__(self):
                self.kept = []

            def keep(self, x):
                self.kept.append(x + 1.0)
                return self.kept[-1]
    """
    program = """
        import keeping
        import kit

        def step(x):
            return tf.reduce_sum(tf.tanh(kit.mish(x) * 2.0) + 1.0)

        keeper = keeping.Keeper()
        for turn in range(3):
            keeper.keep(tf.ones(3))
        print(tf.add_n(keeper.kept).numpy())
        for turn in range(3):
            print(step(tf.ones(3)).numpy())
    """
    project.write(program, imports=with_library(project, kit=LIBRARY, keeping=library))
    with project.observed() as runner:
        runner = unmodelled.traced(runner, Version(runner.original))
    kept, mish = runner.baselines[0].observation["calls"]
    assert "kept" in kept["problem"]
    assert mish["traced"]["gives"] == "tensors"
