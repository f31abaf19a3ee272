"""Past the calls that are compared one by one, guards and the end of the run have to catch a wrong rewrite."""

import textwrap

import pytest

from tfmigrate.analysis.interpreter.interpret import Analysis
from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.state.region import Region
from tfmigrate.judge import verify
from tfmigrate.judge.change import Change
from tfmigrate.judge.runner import Version
from tfmigrate.report import wording
from tfmigrate.source import file

DECORATOR = ("def step(", "@tf.function\ndef step(")
LATE = """
{setup}

def step(x):
    return tf.reduce_sum({read} * x)

for i in range(260):
    if i == 250:
        {change}
    step(tf.ones([2, 2]))
"""
CLOSURE = """
def scaler():
    rate = 1.0
    def cut():
        nonlocal rate
        rate = 0.5
    return lambda: rate, cut
get, cut = scaler()
"""
SETTINGS = """
class Settings:
    shared = 1.0
    def __init__(self):
        self.rate, self.seen = 1.0, []
    @property
    def twice(self):
        return 2 * self.rate
settings = Settings()
"""
CHANGES = {
    "global": ("rate = 1.0", "rate", "rate = 0.5", "`rate` was 1.0 at the trace and is now 0.5"),
    "cell": (CLOSURE, "get()", "cut()", "`rate` was 1.0"),
    "property": (SETTINGS, "settings.twice", "settings.rate = 3.0", "`self.rate` was 1.0"),
    "class attribute": (SETTINGS, "settings.shared", "Settings.shared = 3.0", "`settings.shared` was 1.0"),
    "getattr": (
        SETTINGS,
        "getattr(settings, 'gain', 1.0)",
        "settings.gain = 2.0",
        "`settings.gain` was not there",
    ),
    "item": (
        "groups = [{'rate': 1.0}]",
        "sum([g['rate'] for g in groups])",
        "groups[0]['rate'] = 2.0",
        "`g['rate']` was",
    ),
    "list": ("rates = [1.0]", "sum(rates)", "rates.append(2.0)", "`rates` was [1.0]"),
    "array": ("mask = np.ones(2, 'float32')", "mask", "mask[0] = 0", "`mask` has changed"),
    "environment": (
        "import os",
        "float(os.getenv('GAIN', '1'))",
        "os.environ['GAIN'] = '2'",
        "`os.environ['GAIN']`",
    ),
    "keras setting": (
        "",
        "tf.keras.ops.normalize(x)",
        "tf.keras.config.set_epsilon(5.0)",
        "epsilon()` was 1e-07",
    ),
    "layer setting": (
        "layer = tf.keras.layers.Rescaling(2.0)",
        "layer(x)",
        "layer.scale = 3.0",
        "`rescaling.scale` was 2.0",
    ),
    "layer structure": (
        "model = tf.keras.Sequential([tf.keras.layers.ReLU()])",
        "model(x)",
        "model.add(tf.keras.layers.Softmax())",
        "`sequential.",
    ),
}


def evidence(project, source, *replacements, **settings):
    text = project.write(textwrap.dedent(source)).read()
    for old, new in replacements:
        assert old in text
        text = text.replace(old, new)
    with project.observed(**settings) as runner:
        region = Region.find(Analysis(runner.original, runner.observations), "job.py::step")
        edited = runner.original.edited([Module(file.decode("job.py", text.encode()))])
        return verify.compare(runner, Change(Version(runner.original), Version(edited), [region]))


def rejection(*args, **settings):
    (difference,) = evidence(*args, **settings).differences
    return difference.message


@pytest.mark.parametrize(("setup", "read", "change", "said"), CHANGES.values(), ids=CHANGES)
def test_a_value_that_changes_late_fails_its_guard(project, setup, read, change, said):
    message = rejection(project, LATE.format(setup=setup, read=read, change=change), DECORATOR)
    assert message.startswith("call 251: ")
    assert said in message


def test_what_is_only_within_reach_or_replaced_by_its_equal_is_no_objection(project):
    source = """
        class Net(tf.keras.Model):
            def __init__(self):
                super().__init__()
                self.dense, self.steps, self.losses_seen = tf.keras.layers.Dense(2), 0, []
                self.cached = None

            def call(self, x):
                if self.cached is None:
                    self.cached = np.ones(2, "float32")
                return self.dense(x) * self.cached

        def scaled(x, state):
            return x * state["gain"] * state.get("boost", 1.0) if "gain" in state else x

        def step(x):
            return tf.reduce_sum(scaled(net(x), state)) / len(rows) + sum(shifts)

        net, state, rows = Net(), {"gain": 2.0, "step": 0}, np.arange(4.0)
        for i in range(230):
            shifts = [1.0, 2.0]
            np.random.shuffle(rows)
            state["step"] += 1
            net.steps += 1
            net.losses_seen.append(float(step(tf.ones([2, 2]))))
            net(tf.ones([1, 2]))
        print(net.losses_seen[-1])
    """
    found = evidence(project, source, DECORATOR)
    assert not found.differences
    seen = found.coverage["job.py::step"]
    assert (seen.calls_guarded, seen.end_compared) == (230, "yes")


def test_a_change_that_a_new_trace_follows_is_no_objection(project):
    source = """
        def step(x):
            return tf.reduce_sum(x) / size

        for size in (2, 3):
            for _ in range(3):
                step(tf.ones(size))
    """
    assert not evidence(project, source, DECORATOR).differences


def test_guards_go_on_past_the_point_at_which_the_original_was_stopped(project):
    source = """
        import itertools, time
        rate = 1.0

        def step(x):
            time.sleep(0.05)
            return rate * x

        for i in itertools.count():
            rate = 1.0 if i < 500 else 0.1
            step(tf.ones(2))
    """
    assert rejection(project, source, DECORATOR, budget=3000).startswith("call 501: `rate`")


TRAINING = """
    weight = tf.Variable(0.0)

    def step(x):
        weight.assign_add(0.01 * x)
        return weight + 0.0

    for i in range(5):
        last = step(tf.constant(1.0))
    weight.assign(weight * 2)
    print(f"last {last:.4f}")
"""


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("last = step", "last = 0 * step", "printed 'last 0.0000' in place of 'last 0.0500'"),
        ("weight * 2", "weight * 3", "at the end of the run, variable () is 0.15"),
    ],
)
def test_the_end_of_the_run_is_compared(project, old, new, said):
    assert said in rejection(project, TRAINING, DECORATOR, (old, new))


def test_a_failure_after_the_recorded_calls_is_found(project):
    source = LATE.format(setup="", read="2", change="pass")
    assert "exited with status 3" in rejection(project, source, DECORATOR, ("pass", "sys.exit(3)"))


def test_tf_print_may_not_overtake_buffered_prints(project):
    source = """
        def step(x):
            print("inside")
            return 2 * x

        for _ in range(3):
            print("outside")
            step(tf.ones(2))
    """
    printing = ('print("inside")', 'tf.print("inside", output_stream=sys.stdout)')
    assert "printed 'inside' in place of 'outside'" in rejection(project, source, DECORATOR, printing)


def test_op_seeds_are_not_hidden_by_the_pool(project):
    source = """
        def step(x):
            return tf.random.shuffle(x, 7) - tf.random.shuffle(x, 7)

        for _ in range(3):
            step(tf.range(20.0))
    """
    assert rejection(project, source, DECORATOR).startswith("call 1: the result")


def test_durations_draws_and_rounding_that_compounds_are_allowed_for(project):
    source = """
        import datetime, time
        state = tf.Variable([0.3, 0.4])

        def step(x):
            state.assign(3.9 * state * (1 - state))
            return tf.reduce_sum(x * tf.random.normal([2]))

        began = time.time()
        for i in range(120):
            noise = step(tf.ones(2))
            print(i, f"{noise:.3f}", state.numpy(), time.time() - began, datetime.datetime.now().time())
    """
    found = evidence(
        project, source, DECORATOR, ("3.9 * state * (1 - state)", "3.9 * (state - state * state)")
    )
    assert not found.differences
    assert found.coverage["job.py::step"].end_compared == "partly"


NAN = """
    def step(x):
        return tf.reduce_sum(tf.tanh(x) * x)

    for i in range(6):
        step(tf.constant([1.0, np.nan if i >= {start} else 0.0]))
"""


def test_nan_is_no_evidence(project):
    outcome = project.write(NAN.format(start=0)).convert()
    assert not outcome.conversions
    assert [finding.rule for finding in outcome.kept_eager] == ["only-nan"]


def test_the_report_says_how_much_was_seen(project):
    (conversion,) = project.write(NAN.format(start=4)).convert().conversions
    said = wording.evidence(conversion)
    for part in ("Verified on 4 calls", "2 more gave only NaN", "held for 6 calls", "end of the run agreed"):
        assert part in said


@pytest.mark.parametrize(("limit", "is_a_bug"), [(1.5, True), (5, False)])
def test_check_tells_a_frozen_value_from_a_suspicion(project, limit, is_a_bug):
    source = LATE.format(
        setup="import os",
        read=f"(1.0 if float(os.getenv('GAIN', '1')) < {limit} else 2.0)",
        change="os.environ['GAIN'] = '2'",
    )
    verdict = project.write(source.replace(*DECORATOR)).check()
    said = [finding.message for finding in (verdict.failures if is_a_bug else verdict.suspicions)]
    assert any("call 251: `os.environ['GAIN']`" in message for message in said)
    assert any(finding.rule == "differs" for finding in verdict.failures) == is_a_bug


def test_a_program_that_counts_on_its_loops_end_is_not_blamed_for_a_shortened_run(project):
    project.write("""
        import time

        def step(x):
            return tf.reduce_sum(tf.tanh(x * x) + x)

        history = []
        for turn in range(100):
            history.append(step(tf.ones(3)))
            time.sleep(0.03)
        assert len(history) == 100
        for total in history[::50]:
            print(float(total))
    """)
    with project.observed() as runner:
        assert runner.baselines[0].is_whole


def test_a_slot_that_holds_only_rounding_is_no_difference(project):
    source = """
        weight, slot = tf.Variable(1.0), tf.Variable(0.0)

        def step(x):
            slot.assign(1e-11 * weight)
            return tf.reduce_sum(x * weight)

        for _ in range(3):
            step(tf.ones(2))
        slot.assign(3e-11)
    """
    assert not evidence(project, source, DECORATOR, ("3e-11", "-5e-11")).differences
    assert "at the end of the run" in rejection(project, source, DECORATOR, ("3e-11", "3e-6"))
