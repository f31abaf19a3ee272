import pytest

from tfmigrate.commands.check import Request
from tfmigrate.errors import CannotProceed

EAGER = """
    import time

    RATE = 0.1
    scale = 1.0
    count = 0
    history = []
    config = {"floor": 0.0}
    w = tf.Variable([1.0, -2.0])

    def step(x, number=0):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.square(x * w - 1.0))
        w.assign_sub(RATE * tape.gradient(loss, w))
        return loss

    for i in range(30):
        x = tf.constant([1.0, 0.5 + 0.01 * i])
        print(f"{step(x):.4f}")
"""
RETURN, CALL = "    return loss\n", '    print(f"{step(x):.4f}")\n'
BREAKING = {
    "print": {RETURN: '    print("stepped")\n' + RETURN},
    "rebound global": {RETURN: "    return loss * scale\n", CALL: CALL + "    scale *= 0.5\n"},
    "numpy noise": {RETURN: "    return loss + np.random.rand()\n"},
    "counter": {RETURN: "    global count\n    count += 1\n" + RETURN},
    "append": {RETURN: "    history.append(1)\n" + RETURN},
    "python step argument": {RETURN: "    return loss * number\n", "step(x):.4f": "step(x, i):.4f"},
    "clock": {RETURN: "    return loss + time.time() % 7\n"},
    "mutated dict": {
        RETURN: '    return loss + config["floor"]\n',
        CALL: CALL + '    config["floor"] += 1\n',
    },
    "numpy call": {RETURN: "    return loss + np.abs(loss.numpy())\n"},
    "new variable": {RETURN: "    return loss + tf.Variable(1.0)\n"},
}
HARMLESS = {
    "other maths": {"tf.square": "tf.abs"},
    "other constant": {"RATE = 0.1": "RATE = 0.2"},
    "comment": {RETURN: "    # done\n" + RETURN},
    "tf.print": {RETURN: '    tf.print("stepped")\n' + RETURN},
    "tf.random": {RETURN: "    return loss + tf.random.uniform([])\n"},
    "tensor branch": {RETURN: "    if loss > 1.0:\n        loss = loss * 0.5\n" + RETURN},
    "constant global": {RETURN: "    return loss * scale\n"},
    "local list": {RETURN: "    parts = []\n    parts.append(loss)\n    return tf.add_n(parts)\n"},
    "append outside": {CALL: CALL + "    history.append(i)\n"},
    "tensor step argument": {
        RETURN: "    return loss * number\n",
        "step(x):.4f": "step(x, tf.cast(i, tf.float32)):.4f",
    },
}


@pytest.fixture
def converted(project):
    return project.write(EAGER.replace("def step", "@tf.function\n    def step"))


def edit(project, changes, name="job.py"):
    text = project.read(name)
    for old, new in changes.items():
        assert old in text
        text = text.replace(old, new)
    return project.write(text, name, imports="")


def test_a_conversion_passes_check_and_agrees_with_its_parent_commit(project):
    project.write(EAGER).commit()
    assert project.convert().files
    assert project.check().passed
    assert project.check(request=Request(against="HEAD")).passed


@pytest.mark.parametrize("changes", BREAKING.values(), ids=BREAKING)
def test_a_breaking_edit_fails_with_its_function_and_line(converted, changes):
    verdict = edit(converted, changes).check()
    lines = converted.read().split("\n")
    first, last = lines.index("@tf.function") + 1, lines.index("for i in range(30):")
    assert not verdict.passed
    assert {failure.region for failure in verdict.failures} == {"step"}
    for failure in verdict.failures:
        is_at_the_argument = failure.rule == "retracing" and "step(x, i)" in lines[failure.place.line - 1]
        assert first <= failure.place.line <= last or is_at_the_argument


@pytest.mark.parametrize("changes", HARMLESS.values(), ids=HARMLESS)
def test_a_harmless_edit_passes(converted, changes):
    verdict = edit(converted, changes).check()
    assert verdict.passed, verdict


def test_against_compares_an_extracted_step_through_its_loop(project):
    project.write("""
        w = tf.Variable([1.0, -2.0])
        for i in range(10):
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean(tf.square(w - 1.0))
            w.assign_sub(0.1 * tape.gradient(loss, w))
            print(f"{loss:.4f}")
    """).commit()
    assert "extracted train_step" in project.convert().conversions[0].steps
    assert project.check(request=Request(against="HEAD")).passed
    (failure,) = edit(project, {"0.1 *": "0.2 *"}).check(request=Request(against="HEAD")).failures
    assert "call 1: variable" in failure.message


def test_a_check_that_exercised_nothing_does_not_pass(converted):
    verdict = edit(converted, {CALL: "    pass\n"}).check()
    assert not verdict.passed
    assert [item.region for item in verdict.unreached] == ["step"]


def test_strict_fails_on_a_function_that_was_not_reached(converted):
    edit(converted, {"for i in": "@tf.function\ndef spare(x):\n    return x + 1\n\nfor i in"})
    assert converted.check().passed
    assert not converted.check(request=Request(strict=True)).passed


def test_changed_follows_callees(converted):
    converted.write("def penalty(x):\n    return x\n\ndef unrelated():\n    return 1\n", "lib.py")
    edit(converted, {"import time": "from lib import penalty", RETURN: "    return penalty(loss)\n"}).commit()
    edit(converted, {"return 1": "return 2"}, "lib.py")
    verdict = converted.check(request=Request(changed="HEAD"))
    assert verdict.passed
    assert not verdict.checked
    edit(converted, {"return x": "return x + np.random.rand()"}, "lib.py")
    assert not converted.check(request=Request(changed="HEAD")).passed


def test_shards_and_jobs_split_the_workloads(converted):
    runs = ("python job.py", "python job.py again", "python job.py more")
    assert converted.check(runs=runs, shard=(2, 2)).checked[0].coverage.calls_compared == 30
    assert converted.check(runs=runs, jobs=2).checked[0].coverage.calls_compared == 90


def test_an_unrepeatable_workload_is_named_as_the_cause(converted):
    (failure,) = (
        edit(converted, {"import time": "import os", "0.01 * i": "sum(os.urandom(64)) / 999"})
        .check()
        .failures
    )
    assert failure.rule == "unrepeatable"


def test_an_unknown_ref_is_a_message(converted):
    converted.commit()
    with pytest.raises(CannotProceed, match="--nonsense is not a commit"):
        converted.check(request=Request(against="--nonsense"))


def test_functions_that_the_script_runs_eagerly_fail_the_check(project):
    source = "tf.config.run_functions_eagerly(True)\n@tf.function\ndef step(x):\n    return x * x.numpy()\n"
    verdict = project.write(source + "for i in range(3):\n    step(tf.ones(2))\n").check()
    assert [failure.rule for failure in verdict.failures] == ["runs-eagerly"]


def test_a_counter_that_fit_freezes_is_kept_in_a_variable(project):
    project.write("""
        class Net(tf.keras.Model):
            def __init__(self):
                super().__init__()
                self.seen = 0
                self.total = self.add_weight(shape=[], initializer="zeros")

            def call(self, x):
                return x

            def train_step(self, x):
                self.seen += 1
                if self.seen % 2 == 0:
                    self.total.assign_add(tf.reduce_sum(x))
                return {"total": self.total}

        net = Net()
        net.compile()
        net.fit(np.arange(6, dtype="float32"), batch_size=1, shuffle=False, verbose=0)
        print(float(net.total.numpy()))
    """)
    (conversion,) = project.convert().conversions
    assert conversion.repairs_bug
    assert project.output() == "9.0\n"


@pytest.mark.parametrize(
    ("mode", "between"),
    [
        ("", ""),
        (", training=None", ""),
        ("", "    training = self.trainable"),
        ("", "    return self.mix(x)\n            def mix(self, x, training=None):"),
    ],
    ids=["inherited", "a parameter", "a local", "a helper's parameter"],
)
def test_a_repair_does_not_freeze_the_mode_that_a_layer_hands_down(project, mode, between):
    project.write(f"""
        class Loud(tf.keras.layers.Layer):
            def call(self, x, training=None):
                return 2.0 * x if training else x

        class Warm(tf.keras.layers.Layer):
            def __init__(self):
                super().__init__()
                self.calls = 0
                self.loud = Loud()

            def compute_output_shape(self, shape):
                return shape

            def build(self, shape):
                pass

            def call(self, x{mode}):
                self.calls += 1
            {between}
                x = self.loud(x)
                if self.calls > 3:
                    x = x + 1.0
                return x

        model = tf.keras.Sequential([tf.keras.Input([1]), Warm()])
        x = np.ones([8, 1], "float32")
        model.predict(x, batch_size=1, verbose=0)
        if sys.argv[1:]:
            print([float(model(x[:1], training=training)[0, 0]) for training in (False, True)])
    """)
    assert bool(project.convert().conversions) == bool(mode)
    assert project.output("modes") == ("[2.0, 3.0]\n" if mode else "[1.0, 2.0]\n")


@pytest.mark.parametrize(
    "request_", [Request(against="HEAD"), Request(changed="HEAD")], ids=["against", "changed"]
)
def test_a_graph_that_is_eager_again_fails(converted, request_):
    converted.commit()
    (failure,) = edit(converted, {"@tf.function\n": ""}).check(request=request_).failures
    assert (failure.rule, failure.region) == ("runs-eagerly", "step")


def test_one_whose_work_moved_into_another_graph_passes(converted):
    converted.commit()
    edit(converted, {"def step": "def update", "for i in": "def step(x):\n    return update(x)\n\nfor i in"})
    assert converted.check(request=Request(against="HEAD")).passed


def test_against_compares_a_graph_whose_body_changed(converted):
    converted.commit()
    same = edit(converted, {"x * w - 1.0": "w * x - 1.0"}).check(request=Request(against="HEAD"))
    assert same.passed and [own.region for own in same.checked] == ["step"]
    (failure,) = edit(converted, {"- 1.0": "- 2.0"}).check(request=Request(against="HEAD")).failures
    assert failure.region == "step"
