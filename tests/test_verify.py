"""Verification has to reject rewrites that the planner would never make."""

import pytest

from tfmigrate.analysis.interpreter.interpret import Analysis
from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.state.region import Region
from tfmigrate.judge import verify
from tfmigrate.judge.change import Change
from tfmigrate.judge.runner import Version
from tfmigrate.source import file

PROGRAM = """
    scale = 1.0
    weight = tf.Variable([1.0, 2.0, 3.0])
    seen = []

    def step(x):
        print("stepping")
        weight.assign_sub(1e-4 * tf.reduce_mean(x, axis=0))
        seen.append(1)
        return scale * tf.reduce_sum(tf.reduce_mean(x, axis=1)) + 1e-2 * np.random.normal()

    for i in range(10):
        scale = 1.0 + i // 5
        step(tf.random.normal([4, 3]))
"""
KERAS = """
    model = tf.keras.Sequential([
        tf.keras.layers.Dense(16), tf.keras.layers.BatchNormalization(), tf.keras.layers.Dropout(0.3), tf.keras.layers.Dense(1)
    ])
    optimizer = tf.keras.optimizers.Adam(0.01)

    def step(x):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.square(model(x + tf.random.normal(tf.shape(x)), training=True) - 1.0))
        optimizer.apply_gradients(zip(tape.gradient(loss, model.trainable_variables), model.trainable_variables))

    for _ in range(25):
        step(tf.constant(np.random.rand(8, 4), tf.float32))
"""


def differences(project, *replacements):
    text = project.read()
    for old, new in replacements:
        assert old in text
        text = text.replace(old, new)
    with project.observed() as runner:
        region = Region.find(Analysis(runner.original, runner.observations), "job.py::step")
        change = Change(
            Version(runner.original),
            Version(runner.original.edited([Module(file.decode("job.py", text.encode()))])),
            [region],
        )
        return [difference.message for difference in verify.compare(runner, change).differences]


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("x, axis=1", "x, axis=0", "call 1: the result is"),
        ("return scale *", "return 1.0 *", "call 6: the result is"),
        ('print("stepping")', "pass", "call 1: it printed '' to stdout, not 'stepping\\n'"),
        ("weight.assign_sub(", "(", "call 1: variable (3,) at ["),
        ("np.random.normal()", "0.5", "call 1: the result is"),
        ("seen.append(1)", "seen[3]", "call 1: it raised IndexError"),
    ],
    ids=["wrong axis", "stale global", "dropped print", "skipped update", "frozen noise", "new exception"],
)
def test_a_wrong_rewrite_is_rejected_at_its_first_call(project, old, new, said):
    (message,) = differences(project.write(PROGRAM), (old, new))
    assert message.startswith(said)


def test_the_bare_decorator_is_rejected_for_freezing_numpy_noise(project):
    project.write(PROGRAM.replace('print("stepping")', "pass").replace("i // 5", "0"))
    (message,) = differences(project, ("def step", "@tf.function\ndef step"))
    assert message.startswith("call 2: the result is")


def test_rounding_drift_is_accepted(project):
    assert (
        differences(project.write(PROGRAM), ("tf.reduce_mean(x, axis=1)", "tf.reduce_sum(x / 3, axis=1)"))
        == []
    )


def test_an_unseeded_keras_step_agrees_with_its_graph(project):
    assert differences(project.write(KERAS), ("def step", "@tf.function\ndef step")) == []


@pytest.mark.parametrize("fault", [("training=True", "training=False"), ("- 1.0", "- 1.1")])
def test_a_keras_step_that_returns_nothing_is_judged_by_its_variables(project, fault):
    (message,) = differences(project.write(KERAS), ("def step", "@tf.function\ndef step"), fault)
    assert "variable" in message


def test_a_mutated_argument_is_compared(project):
    project.write("""
        def step(batch):
            batch["y"] = tf.tanh(batch["x"])

        for _ in range(3):
            step({"x": tf.ones(2)})
    """)
    (message,) = differences(project, ('batch["y"] = ', "y = "))
    assert "batch (after the call)" in message


def test_varied_inputs_show_what_a_square_workload_hides(project):
    project.write("""
        def step(x):
            return tf.reduce_sum(tf.reduce_mean(x, axis=1))

        for _ in range(3):
            step(tf.random.normal([3, 3]))
    """)
    (message,) = differences(project, ("axis=1", "axis=0"))
    assert message.startswith("with one row")


def test_what_cannot_be_traced_is_not_said_to_differ(project):
    outcome = project.write("""
        def step(x):
            y = tf.tanh(x * x) + x
            return tf.reduce_sum(y) * y.numpy().max()  # tfmigrate: ignore[leaves-tensorflow]

        for turn in range(5):
            step(tf.ones(3))
    """).convert()
    assert outcome.files
    assert "differs" not in [finding.rule for finding in outcome.kept_eager]


def test_arrays_that_come_from_earlier_results_do_not_let_rounding_compound(project):
    """The map is chaotic, so a last digit would grow into the first within fifty calls."""
    project.write("""
        def step(x):
            return {"next": [3.9 * tf.constant(x) * (1 - tf.constant(x))]}

        x = np.float32([0.3, 0.6])
        for _ in range(100):
            x = step(x)["next"][0].numpy()
    """)
    reordered = (
        "3.9 * tf.constant(x) * (1 - tf.constant(x))",
        "3.9 * (tf.constant(x) * (1 - tf.constant(x)))",
    )
    assert not [said for said in differences(project, reordered) if "call " in said]


def test_traces_that_the_original_makes_too_are_no_runaway(project):
    project.write("""
        def step(x):
            (doubled,) = tf.data.Dataset.from_tensors(x).map(lambda row: row * 2.0)
            return tf.reduce_sum(tf.tanh(doubled) * tf.cos(doubled) + 1.0)

        for turn in range(30):
            print(f"{step(tf.fill([3], turn / 30)):.4f}")
    """)
    project.converts_faithfully()


@pytest.mark.parametrize("optimizer", ["SGD", "Adam"])
def test_a_variable_whose_gradient_is_only_rounding_does_not_count_against_a_change(project, optimizer):
    """The bias cancels in each pair, and what is left of its gradient depends on no input."""
    project.write(f"""
        scale, bias = tf.Variable(0.1), tf.Variable(0.0)
        optimizer = tf.keras.optimizers.{optimizer}(0.001)

        def step(x):
            with tf.GradientTape() as tape:
                scores = scale * x + bias
                pairs = [1.0 - (scores[i] - scores[j]) for i in range(len(x)) for j in range(i)]
                loss = tf.add_n(pairs) / len(pairs)
            optimizer.apply_gradients(zip(tape.gradient(loss, [scale, bias]), [scale, bias]))

        for turn in range(12):
            step(tf.random.normal([3 + turn]))
    """)
    reordered = (
        "for j in range(i)]",
        "for j in range(i)]\n        pairs = [own * 3.0 / 3.0 for own in pairs[::-1]]",
    )
    assert (
        differences(
            project, reordered, ("tf.add_n(pairs) / len(pairs)", "tf.add_n(pairs) / 7 * (7 / len(pairs))")
        )
        == []
    )
