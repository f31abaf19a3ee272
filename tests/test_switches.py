"""`run_eagerly=True` and `run_functions_eagerly(True)` are taken out, once what they hid has been repaired."""

import pytest

from tfmigrate.commands.check import Request
from tfmigrate.commands.profile import profile

FIT = """
    OTHER = len(sys.argv) > 1
    tf.keras.utils.set_random_seed(3)
    x = np.random.normal(size=(21 if OTHER else 40, 4)).astype("float32")
    y = x[:, :1] - x[:, 1:2]
{definitions}
    model = {model}
    model(x[:1])
    model.compile(tf.keras.optimizers.SGD(0.1), {loss}, run_eagerly=True)
    history = model.fit(x, y, batch_size=8, epochs=3, shuffle=False, verbose=0{more}).history
    for name, values in sorted(history.items()):
        print(name, *(f"{{value:.4f}}" for value in values))
"""
PLAIN = "tf.keras.Sequential([tf.keras.layers.Dense(3, 'tanh'), tf.keras.layers.Dense(1)])"
NUMPY_METRIC = """
    def spread(wanted, got):
        return np.percentile(np.abs(wanted.numpy() - got.numpy()), 80)
"""
ROWS = """
    class Net(tf.keras.Model):
        def __init__(self):
            super().__init__()
            self.head = tf.keras.layers.Dense(1)

        def call(self, x):
            return self.head(tf.concat([x, tf.ones([x.shape[0], x.shape[1]])], axis=1))
"""
COUNTER = """
    class Net(tf.keras.Model):
        def __init__(self):
            super().__init__()
            self.head, self.steps = tf.keras.layers.Dense(1), 0

        def call(self, x):
            return self.head(x)

        def train_step(self, data):
            self.steps += 1
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean(tf.square(self(data[0]) - data[1])) / self.steps
            gradients = tape.gradient(loss, self.trainable_weights)
            self.optimizer.apply_gradients(zip(gradients, self.trainable_weights))
            return {"error": loss}
"""
BRANCH = """
    def capped(wanted, got):
        error = tf.reduce_mean(tf.square(wanted - got))
        if error > 1.0:
            error = tf.sqrt(error)
        return error
"""
MODELS = {
    "left on": ("", PLAIN, "'mse'"),
    "a metric in NumPy": (NUMPY_METRIC, PLAIN, "'mse', metrics=[spread]"),
    "the number of rows": (ROWS, "Net()", "'mse'"),
    "a counter": (COUNTER, "Net()", "'mse'"),
    "a branch in the loss": (BRANCH, PLAIN, "capped"),
}


def fit(definitions="", model=PLAIN, loss="'mse'", more=""):
    return FIT.format(definitions=definitions, model=model, loss=loss, more=more)


@pytest.mark.parametrize("parts", MODELS.values(), ids=MODELS)
def test_the_flag_of_a_model_is_taken_out(project, parts):
    project.converts_faithfully(fit(*parts))
    assert "run_eagerly" not in project.read()


def test_so_it_is_in_keras_2(project):
    legacy = "import os\nos.environ['TF_USE_LEGACY_KERAS'] = '1'\nimport sys\nimport numpy as np\nimport tensorflow as tf\n"
    project.write(fit(NUMPY_METRIC, loss="'mse', metrics=[spread]"), imports=legacy).converts_faithfully()
    assert "run_eagerly" not in project.read()


LATE = {
    "a layer that is frozen": """
    class Later(tf.keras.callbacks.Callback):
        def on_epoch_end(self, epoch, logs=None):
            if OTHER:
                self.model.layers[0].trainable = False

    def weighted(wanted, got):
        return tf.square(wanted - got)
""",
    "a weight of the loss": """
    settings = {"weight": 1.0}

    class Later(tf.keras.callbacks.Callback):
        def on_epoch_end(self, epoch, logs=None):
            if OTHER:
                settings["weight"] *= 0.5

    def weighted(wanted, got):
        return settings["weight"] * tf.square(wanted - got)
""",
}


@pytest.mark.parametrize("definitions", LATE.values(), ids=LATE)
def test_what_a_callback_changes_in_another_run_still_counts(project, definitions):
    outcome = project.stays_faithful(fit(definitions, loss="weighted", more=", callbacks=[Later()]"))
    assert bool(outcome.kept_eager) == ("run_eagerly" in project.read())


SWITCHED_OFF = """
    {switch}
    w, seen = tf.Variable([1.0, -1.0]), []

    @tf.function
    def step(x):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(tf.square(x * w - 0.5))
        w.assign_sub(0.01 * tape.gradient(loss, w))
        seen.append(float(loss))
        return loss

    @tf.function
    def spare(x):
        return x * {spare}

    for turn in range(12):
        step(tf.ones(2) * turn / 9)
    print(len(seen), f"{{sum(seen):.4f}}")
    if len(sys.argv) > 1:
        np.random.seed(0)
        print(f"{{spare(tf.ones([])):.4f}} {{spare(tf.ones([])):.4f}}")
"""
SWITCH = "tf.config.run_functions_eagerly(True)"


def test_the_switch_of_the_process_goes_once_its_graphs_are_repaired(project):
    outcome = project.converts_faithfully(SWITCHED_OFF.format(switch=SWITCH, spare="2.0"))
    assert "run_functions_eagerly" not in project.read() and not outcome.bugs


def test_it_stays_for_a_faulty_graph_that_no_workload_ran(project):
    outcome = project.stays_faithful(SWITCHED_OFF.format(switch=SWITCH, spare="np.random.rand()"))
    assert not outcome.files
    assert any("No workload ran spare" in finding.message for finding in outcome.kept_eager)


def test_one_behind_an_option_stays(project):
    switch = f"if '--graphs' not in sys.argv:\n        {SWITCH}"
    outcome = project.stays_faithful(SWITCHED_OFF.format(switch=switch, spare="2.0"))
    assert "run_functions_eagerly" in project.read()
    assert "runs-eagerly" in {finding.rule for finding in outcome.kept_eager}


def test_scan_and_profile_name_the_line_of_the_flag(project):
    line = 1 + [("run_eagerly" in own) for own in project.write(fit()).read().splitlines()].index(True)
    (finding,) = [own for own in project.scan().blocked if own.rule == "runs-eagerly"]
    assert finding.place.line == line
    assert any(f"job.py:{line}:" in own for own in profile(project.options(), project.servers).warnings)


def test_check_compares_the_graphs_of_keras_and_keeps_them(project):
    project.write(fit().replace(", run_eagerly=True", "")).commit()
    verdict = project.check()
    assert verdict.passed and verdict.checked
    (failure,) = project.write(fit()).check(request=Request(changed="HEAD")).failures
    assert failure.rule == "runs-eagerly"
