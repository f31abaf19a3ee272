"""A container of tensors that a loop rewrites goes through the graph as a copy, unless the difference could show."""

import ast

import pytest

from tfmigrate.analysis.interpreter.interpret import Analysis
from tfmigrate.analysis.state.scene import Scene, Setting
from tfmigrate.plan import selection
from tfmigrate.rewrite import order

PARAMETERS = """
    params = {"w": tf.ones(3), "b": tf.zeros(3)}
    held = params
    for step in range(40):
        with tf.GradientTape() as tape:
            tape.watch(params)
            loss = tf.reduce_sum(tf.square(params["w"] * 3.0 + params["b"] - 2.0))
        grads = tape.gradient(loss, params)
        for key in params:
            params[key] -= 0.001 * grads[key] / (1 - 0.9 ** (step + 1))
    print(list(held), f"{held['w'][0]:.4f} {held['b'][0]:.4f}")
"""
MOMENTUM = """
    class Momentum:
        def __init__(self, variables):
            self.variables = variables
            self.speeds = [tf.zeros_like(v) for v in variables]

        def step(self, x):
            with tf.GradientTape() as tape:
                loss = tf.reduce_sum(tf.square(self.variables[0] * x + self.variables[1] - 2.0))
            for i, grad in enumerate(tape.gradient(loss, self.variables)):
                self.speeds[i] = 0.9 * self.speeds[i] + grad
                self.variables[i].assign_sub(0.01 * self.speeds[i])
            return loss

    momentum = Momentum([tf.Variable(tf.ones(3)), tf.Variable(tf.zeros(3))])
    for turn in range(6):
        print(f"{momentum.step(tf.ones(3) * turn):.3f}")
        if turn == 3:
            momentum.speeds[0] = tf.zeros(3)
"""
STATES = """
    def advance(states, x):
        for t in range(3):
            below = x
            for layer in range(len(states)):
                states[layer] = tf.tanh(0.5 * states[layer] + below)
                below = states[layer]
        return below

    states = [tf.zeros(2), tf.ones(2)]
    for turn in range(5):
        print(f"{advance(states, tf.ones(2) * turn)[0]:.4f} {states[0][0]:.4f}")
"""
CELLS = """
    tf.keras.utils.set_random_seed(0)
    cells = [tf.keras.layers.LSTMCell(2) for _ in range(2)]
    states = [[tf.zeros((1, 2)), tf.zeros((1, 2))] for _ in cells]
    for turn in range(5):
        with tf.GradientTape() as tape:
            h = tf.ones((1, 2))
            for n, cell in enumerate(cells):
                h, states[n] = cell(h, states[n])
        cells[0].bias.assign_sub(tape.gradient(h, cells[0].bias))
        print(f"{states[1][1][0, 0]:.4f}")
"""
SMOOTHING = """
    levels = [tf.ones(2), tf.zeros(2), tf.ones(2)]
    other, kept = [tf.ones(2)] * 3, []
    {before}

    def first():
        return levels[0]

    def step(x):
        for k in range(3):
            levels[k] = tf.tanh(levels[k] + x) * 0.5 + {term}
            {inside}
        return tf.reduce_sum(tf.sin(x) * tf.cos(x) + x)

    for turn in range(4):
        {call}
"""
PLAIN = {"before": "", "term": "other[0]", "inside": "", "call": "step(tf.ones(2))"}


@pytest.mark.parametrize(
    ("program", "stored"),
    [
        (PARAMETERS, "params.update("),
        (MOMENTUM, "self.speeds[:] = "),
        (STATES, "states[:] = "),
        (CELLS, "states[:] = "),
    ],
    ids=["a dict", "an attribute", "an argument", "a nest"],
)
def test_it_is_stored_back_after_the_graph(project, program, stored):
    (conversion,) = project.converts_faithfully(program).conversions
    assert stored in project.read()
    assert not conversion.is_partial


@pytest.mark.parametrize(
    ("spelling", "is_copied"),
    [
        ({}, True),
        ({"before": "other = levels if len(__name__) > 99 else other"}, False),
        ({"before": "both = [levels, other]", "term": "both[0][0]"}, False),
        ({"before": "rest = iter(levels * 9)", "term": "next(rest)"}, False),
        ({"before": "levels.append(3)"}, False),
        ({"before": "if len(__name__) > 99: levels.append(3)"}, False),
        ({"term": "first()"}, False),
        ({"inside": "kept.append(levels)"}, False),
        ({"inside": "if k > 7: return x"}, False),
        ({"call": "try: step(tf.ones(2))\n        except tf.errors.OpError: pass"}, False),
    ],
)
def test_nothing_may_see_the_container_while_it_is_out_of_date(project, spelling, is_copied):
    project.write(SMOOTHING.format(**PLAIN | spelling))
    texts = project.variants("job.py::step")
    assert any("levels.copy()" in text for text in texts) == is_copied


@pytest.mark.parametrize(
    ("power", "can_go_first"), [("0.5**turn", True), ("0.5 ** (turn - 2000)", False), ("1.5**turn", False)]
)
def test_only_a_power_that_cannot_overflow_is_computed_before_its_loop(project, power, can_go_first):
    project.write(f"""
        x = tf.ones(2)
        for turn in range(1000, 1050):
            for _ in range(3):
                x = tf.tanh(x) * tf.cos(x) + min({power}, 1.0) if turn > 2000 else tf.sin(x)
    """)
    with project.observed() as runner:
        analysis = Analysis(runner.original, runner.observations)
    region = max(selection.hot_regions(analysis, ["job.py"]), key=lambda own: own.activity.seconds)
    (node,) = (own for own in ast.walk(region.node) if isinstance(getattr(own, "op", None), ast.Pow))
    assert order.can_go_first(Scene.of(region, Setting()), node) == can_go_first


@pytest.mark.parametrize(
    ("made", "is_copied"),
    [
        ("pairs = [[tf.ones(2)] for _ in range(3)]", True),
        ("pairs = [[tf.ones(2)] for _ in range(3)]; last = pairs[2]", False),
        ("last = [tf.ones(2)]; pairs = [[tf.ones(2)], [tf.ones(2)], last]", False),
    ],
)
def test_an_inner_list_that_something_else_holds_stays_the_same_list(project, made, is_copied):
    project.write(f"""
        {made}
        def step(x):
            for k in range(2):
                pairs[k] = [tf.tanh(pairs[k][0] + x) * 0.5 + pairs[2][0]]
            return tf.reduce_sum(tf.sin(x) * tf.cos(x) + x)

        for turn in range(4):
            step(tf.ones(2))
    """)
    assert any("pairs.copy()" in text for text in project.variants("job.py::step")) == is_copied
