"""Python under a tape leaves the graph as a feed or a drain, or is called back, and the tape still gets its graph."""

import ast

import crossings
import pytest

import tfmigrate
from tfmigrate.report import wording

TRAINING = """
    gain = tf.Variable([0.5, -0.3, 0.2])
    optimizer = tf.keras.optimizers.SGD(0.1, momentum=0.9)
    data = np.random.default_rng(0).normal(size=(16, 4, 3)).astype("float32")
    OTHER = len(sys.argv) > 1
"""
MAY_CALL_BACK = {"percentile", "recent", "spike", "mixup", "shaped noise", "follows level", "count", "weight"}


def tapes_are_in_graphs(text):
    tree = ast.parse(text)
    graphs = [
        node
        for node in ast.walk(tree)
        if "tf.function" in str([*map(ast.unparse, getattr(node, "decorator_list", []))])
    ]
    return sum(ast.unparse(graph).count("GradientTape") for graph in graphs) == text.count("GradientTape") > 0


@pytest.mark.parametrize("name", sorted(crossings.OPERATIONS.keys() - {"penalty", "relay"}))
def test_one_operation_under_a_tape(project, name):
    settings = ["plain"] if name == "pick" else ["plain", *crossings.SETTINGS]
    files, _ = crossings.program(name, [name], settings)
    project.write(files["job.py"], imports="").converts_faithfully()
    assert tapes_are_in_graphs(project.read())
    assert name in MAY_CALL_BACK or "py_function" not in project.read()


def test_the_call_that_builds_a_layer_stays_eager_in_an_inline_loop(project):
    project.converts_faithfully(
        TRAINING
        + """
    tf.keras.utils.set_random_seed(1)

    class Net(tf.keras.layers.Layer):
        def __init__(self):
            super().__init__()
            self.dense = tf.keras.layers.Dense(3)

        def call(self, z):
            return tf.tanh(self.dense(z * np.random.uniform(0.5, 1.5))) + tf.sin(z)

    net = Net()
    for x in data:
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.square(net(tf.constant(x)) - x))
        optimizer.apply_gradients(zip(tape.gradient(loss, net.trainable_weights), net.trainable_weights))
        print(f"{loss:.4f}")
    """
    )
    assert tapes_are_in_graphs(project.read()) and ".python_function" in project.read()


def test_a_drained_check_gets_no_graph_of_its_own(project):
    project.converts_faithfully(
        TRAINING
        + """
    for x in data:
        with tf.GradientTape() as tape:
            z = tf.tanh(x * gain) * tf.cos(x)
            if OTHER:
                if not tf.reduce_all(tf.abs(z) < 50.0):
                    raise ValueError("large")
            loss = tf.reduce_mean(tf.square(z - x))
        optimizer.apply_gradients(zip(tape.gradient(loss, [gain]), [gain]))
        print(f"{loss:.4f}")
    """
    )
    assert tapes_are_in_graphs(project.read()) and project.read().count("@tf.function") == 1


RELAYED = (
    TRAINING
    + """
    class Block:
        penalty = tf.constant(0.0)

        def forward(self, z, turn):
            z = tf.tanh(z * gain) + tf.sin(z)
            if {test}:
                self.penalty = tf.reduce_mean(tf.abs(z))
            return z

    blocks = [Block() for _ in range(3 if OTHER else 2)]

    def step(x, turn):
        with tf.GradientTape() as tape:
            z = x
            for block in blocks:
                z = block.forward(z, turn)
            loss = tf.reduce_mean(tf.square(z - x)) + tf.add_n([own.penalty for own in blocks])
        gradients = tape.gradient(loss, [gain])
        optimizer.apply_gradients(zip(gradients, [gain]))
        return loss

    for turn, x in enumerate(data):
        print(f"{{step(tf.constant(x), OTHER and turn % 2 == 1):.4f}}")
        if OTHER:
            print(f"{{blocks[0].penalty:.4f}}")
    """
)


def test_a_tensor_that_an_attribute_relays_stays_in_the_graph_and_is_stored_again(project):
    project.converts_faithfully(RELAYED.format(test="").replace("if :\n                ", ""))
    assert tapes_are_in_graphs(project.read()) and "block.penalty = " in project.read()
    assert not project.scan().bugs


def test_an_attribute_that_some_calls_do_not_set_is_no_relay(project):
    outcome = project.stays_faithful(RELAYED.format(test="not turn"))
    assert not tapes_are_in_graphs(project.read())
    assert any("penalty" in finding.message for finding in outcome.kept_eager)


def test_a_spelled_out_condition_does_not_lengthen_the_pass_that_builds(project):
    outcome = project.stays_faithful(
        TRAINING
        + """
    tf.keras.utils.set_random_seed(1)

    class Net(tf.keras.layers.Layer):
        def __init__(self):
            super().__init__()
            self.dense = tf.keras.layers.Dense(3)

        def call(self, z):
            if tf.reduce_mean(z) > 0.0:
                z = z * 0.5
            if OTHER:
                z = z + np.random.rand()
            return tf.tanh(self.dense(z))

    net = Net()

    def step(x):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.square(net(x) - x))
        optimizer.apply_gradients(zip(tape.gradient(loss, net.trainable_weights), net.trainable_weights))
        return loss

    for x in data:
        print(f"{step(tf.constant(x)):.4f}")
    """
    )
    assert any("Keras builds this layer" in finding.message for finding in outcome.kept_eager)


def test_a_weight_that_a_tensor_condition_skips_gets_no_gradient_of_zeros(project):
    outcome = project.stays_faithful(
        TRAINING
        + """
    bias = tf.Variable(0.1)

    def step(x):
        with tf.GradientTape() as tape:
            z = tf.tanh(x * gain)
            if tf.reduce_mean(x) > (0.0 if OTHER else -9.0):
                z = z + bias
            loss = tf.reduce_mean(tf.square(z - x))
        optimizer.apply_gradients(zip(tape.gradient(loss, [gain, bias]), [gain, bias]))
        return loss

    for x in data:
        print(f"{step(tf.constant(x)):.4f} {bias.numpy():.4f}")
    """
    )
    assert any("gradient of zeros" in finding.message for finding in outcome.kept_eager)


STUBBORN = (
    TRAINING
    + """
    def step(x):
        with tf.GradientTape() as tape:
            z = tf.tanh(x * gain) * tf.cos(x)
            z = z - np.median(z.numpy())
            loss = tf.reduce_mean(tf.square(z - x))
        optimizer.apply_gradients(zip(tape.gradient(loss, [gain]), [gain]))
        return loss

    for x in data:
        print(f"{step(tf.constant(x[: 3 if OTHER else 4])):.4f}")
    """
)


def test_a_stubborn_line_is_called_back_and_the_report_says_where(project):
    (conversion,) = project.converts_faithfully(STUBBORN).conversions
    assert tapes_are_in_graphs(project.read()) and "tf.py_function" in project.read()
    assert any("calls back into Python at job.py:" in said for said in wording.details(conversion))
    survey = project.scan()
    assert not survey.bugs and not survey.suspicions and project.check().passed


def test_no_callback_goes_where_the_project_exports(project):
    exporting = """
    if len(sys.argv) > 2:
        module = tf.Module()
        module.serve = tf.function(lambda x: x * gain, input_signature=[tf.TensorSpec([None, 3])])
        tf.saved_model.save(module, "out")
    """
    outcome = project.stays_faithful(STUBBORN + exporting)
    assert "py_function" not in project.read()
    assert any("the project exports" in finding.message for finding in outcome.kept_eager)


@pytest.mark.parametrize(
    ("made", "walked"),
    [
        ("[Pair(x, 2 * x), Pair(x + 1, x)]", "batch"),
        ('{"a": Pair(x, 2 * x), "b": Pair(x + 1, x)}', "batch.values()"),
        ("Task([Pair(x, 2 * x), Pair(x + 1, x)], 0.5)", "batch.pairs"),
        ("Both(Pair(x, 2 * x), Pair(x + 1, x))", "(batch.first, batch.second)"),
    ],
    ids=["list", "dict", "record", "named tuple"],
)
def test_a_nest_of_records_passes_by_its_leaves(project, made, walked):
    project.converts_faithfully(
        TRAINING
        + f"""
    import dataclasses
    import typing

    @dataclasses.dataclass
    class Pair:
        inputs: np.ndarray
        targets: np.ndarray

    @dataclasses.dataclass
    class Task:
        pairs: list
        weight: float

    class Both(typing.NamedTuple):
        first: Pair
        second: Pair

    def step(batch):
        with tf.GradientTape() as tape:
            loss = 0.0
            for pair in {walked}:
                loss += tf.reduce_mean(tf.square(tf.tanh(gain * pair.inputs) - pair.targets))
        optimizer.apply_gradients(zip(tape.gradient(loss, [gain]), [gain]))
        return loss

    for x in data.astype("float64" if OTHER else "float32"):
        loss = step({made})
        print(f"{{loss:.4f}}")
    """
    )
    assert tapes_are_in_graphs(project.read())


def test_two_graphs_of_a_seeded_program_draw_different_numbers(project):
    project.write(
        TRAINING
        + """
    tf.random.set_seed(3)

    def first(x):
        return tf.tanh(x * gain) * 0.0 + tf.random.normal([4, 3])

    def second(x):
        return tf.cos(x * gain) * 0.0 + tf.random.normal([4, 3])

    ones = [first(tf.constant(x)).numpy() for x in data]
    others = [second(tf.constant(x)).numpy() for x in data]
    print(len(np.unique([ones, others])) > 0.9 * np.size([ones, others]))
    """
    )
    before = project.output()
    assert len(project.convert().conversions) == 2
    assert project.output() == before == "True\n"
    assert not project.scan().bugs


def test_explain_says_why_a_lever_does_not_fit(project, monkeypatch):
    project.write(
        """
    def peaks(x: tf.Tensor, labels: tf.Tensor):
        found = []
        for k in range(3):
            if k != 1:
                found.append(tf.reduce_sum(tf.boolean_mask(x, labels == k), axis=0))
        return tf.tanh(tf.stack(found))

    for _ in range(5):
        peaks(tf.ones([6, 3]), tf.constant([0, 1, 2, 0, 1, 2]))
    """
    )
    monkeypatch.chdir(project.root)
    assert any("The lever `groups` does not fit job.py:" in note for note in tfmigrate.explain("peaks").notes)


def test_python_that_can_only_partly_trade_places_is_carried(project):
    project.converts_faithfully(
        TRAINING
        + """
    import types

    run = types.SimpleNamespace(turn=0, is_warming=True)

    def step(x):
        with tf.GradientTape() as tape:
            z = tf.tanh(x * gain) * tf.cos(x)
            if run.is_warming:
                z = z * min(1.0, run.turn / 10)
            loss = tf.reduce_mean(tf.square(z - x))
        optimizer.apply_gradients(zip(tape.gradient(loss, [gain]), [gain]))
        return loss

    for x in data:
        run.turn += 1
        run.is_warming = not OTHER or run.turn < 6
        print(f"{step(tf.constant(x)):.4f}")
    """
    )
    assert tapes_are_in_graphs(project.read())


def test_a_float_does_not_share_the_trace_of_a_whole_number_that_meets_whole_numbers(project):
    project.converts_faithfully(
        TRAINING
        + """
    def step(x, k):
        return tf.reduce_sum(tf.cast(tf.abs(x) * 9.0, tf.int32) // k)

    for turn, x in enumerate(data):
        print(int(step(tf.constant(x), 1.0 if sys.argv[2:] and turn else 1)))
    """
    )
    assert "type(k)" in project.read()


def test_no_callback_reads_a_variable_that_the_graph_updates(project):
    outcome = project.stays_faithful(
        TRAINING
        + """
    def step(x):
        with tf.GradientTape() as tape:
            z = tf.tanh(x * gain) * tf.cos(x)
            z = z - np.median(z.numpy()) * np.median(gain.numpy())
            loss = tf.reduce_mean(tf.square(z - x))
        optimizer.apply_gradients(zip(tape.gradient(loss, [gain]), [gain]))
        return loss

    for x in data:
        print(f"{step(tf.constant(x)):.4f}")
    """
    )
    assert "py_function" not in project.read()
    assert any("after its update" in finding.message for finding in outcome.kept_eager)
