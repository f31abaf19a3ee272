"""XLA is tried only for the options and dtypes that were checked, and what it does to a NaN is put right."""

import pytest
from conftest import USUAL
from programs_in_lines import region_of

from tfmigrate.analysis.state.scene import Setting
from tfmigrate.levers import all_levers
from tfmigrate.plan import variants

TAPED = (
    "with tf.GradientTape() as tape: | ..tape.watch(x) | ..y = tf.reduce_sum({}) | .x = tape.gradient(y, x)"
)


def compiled(line, before="pass"):
    """The text of a plan with XLA, if there is one."""
    region = region_of(
        f"option = bool(sys.argv[1:]) | {before} | def step(x, n): | .{line} | .return tf.reduce_sum(tf.tanh(x) * 2.0)"
        " | for _ in range(9): | .step(tf.ones([4, 4, 1]), tf.constant([1, 2]))"
    )
    plans = [
        plan
        for plan in variants.timed(region, Setting(entry_scripts=("job.py",)), all_levers())
        if plan.texts
    ]
    assert plans
    return next((plan.texts["job.py"] for plan in plans if "xla" in plan.pulled), "")


@pytest.mark.parametrize(
    ("line", "before", "is_tried"),
    [
        ("x = tf.image.resize(x, [2, 2])", "pass", True),
        ("x = tf.image.resize(x, [2, 2], method=how)", "how = 'nearest' if option else 'bilinear'", True),
        ("x = tf.image.resize(x, [2, 2], tf.image.ResizeMethod.BILINEAR)", "pass", True),
        ("x = small(x)", "def small(x, how='bilinear'): | .return tf.image.resize(x, [2, 2], how)", True),
        ("x = tf.image.resize(x, [2, 2], method=how)", "how = 'area' if option else 'bilinear'", False),
        ("x = tf.image.resize(x, [2, 2], how)", "how = sys.argv[1]", False),
        ("x = tf.image.resize(x, [2, 2], tf.image.ResizeMethod.AREA)", "pass", False),
        ("x = tf.image.resize(x, [2, 2], antialias=option)", "pass", False),
        ("x = tf.image.resize(x, [2, 2], **given)", "given = {'method': 'area'}", False),
        (TAPED.format("tf.image.resize(x, [2, 2], 'nearest')"), "pass", False),
        (TAPED.format("tf.image.resize(x, [2, 2], 'bilinear')"), "pass", True),
        ("x = tf.cumsum(x, exclusive=option)", "pass", True),
        ("x = tf.norm(x, ord=np.inf)", "pass", False),
        ("x = net(x)", "net = keras.layers.Resizing(2, 2, 'area' if option else 'bilinear')", False),
        ("x = net(x)", "net = keras.layers.Resizing(2, 2)", True),
        ("x = net(x)", "net = keras.layers.Dense(2, activation=sys.argv[1], use_bias=option)", True),
        ("x = net(x)", "net = keras.layers.Dense(2, activation=tf.nn.tanh)", True),
        ("x = net(x)", "net = keras.layers.Dense(2, 'sparsemax')", False),
        ("x = x + tf.cast(tf.math.floormod(n, n), tf.float32)", "pass", False),
        ("x = x + tf.cast(tf.math.floormod(n, 3), tf.float32)", "pass", True),
        ("x = tf.pow(x, x)", "pass", True),
        ("y = tf.exp(x) | .x = tf.sqrt(x * x - y * y)", "pass", False),
        ("x = tf.sqrt(x * x + 1.0)", "pass", True),
    ],
)
def test_xla_is_tried_for_what_was_checked(line, before, is_tried):
    assert bool(compiled(line, before)) == is_tried


@pytest.mark.parametrize(("given", "is_tried"), [("", True), (", validate_args=option", False)])
def test_a_distribution_has_its_options_from_where_it_is_made(given, is_tried):
    before = f"import tensorflow_probability as tfp | prior = tfp.distributions.Normal(0.0, 1.0{given})"
    assert bool(compiled("x = prior.log_prob(x)", before)) == is_tried


@pytest.mark.parametrize(
    "line", ["x = tf.maximum(x, 0.0)", "x = tf.reduce_mean(tf.cast(x > 0.0, tf.float32))"]
)
def test_what_keeps_a_nan_anyway_is_not_rewritten(line):
    assert line in compiled(line)


def test_a_nan_comes_through_as_it_does_eagerly(project):
    source = """
        def step(x, y):
            keep = tf.cast(x > 0.0, tf.float32)
            return tf.stack([tf.maximum(x, y * 2.0), tf.minimum(x, y), y * keep[::-1], tf.cast(x > 0.0, y.dtype) * y])

        odd = float("nan") if sys.argv[1:] else 3.0
        for _ in range(100):
            print(step(tf.constant([-1.0, -2.0]), tf.constant([odd, 1.0])).numpy() + 0.0)
    """
    project.converts_with(source, "job.py::step", *USUAL, "graph loops", "xla")
    assert "jit_compile=True" in project.read()
