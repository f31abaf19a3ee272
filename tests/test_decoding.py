"""A decoder is compiled once under XLA, and still fails where it did."""

import pytest
from conftest import USUAL

from tfmigrate.analysis.interpreter.interpret import Analysis
from tfmigrate.analysis.state.region import Region
from tfmigrate.analysis.state.scene import Setting
from tfmigrate.levers import all_levers
from tfmigrate.plan import variants

DECODER = """
    import json

    import keras

    class Model(keras.Model):
        def __init__(self):
            super().__init__()
            self.words = keras.layers.Embedding(9, 4)
            self.places = keras.layers.Embedding(8, 4)
            self.attention = keras.layers.MultiHeadAttention(2, 2)
            self.norm = keras.layers.LayerNormalization()
            self.head = keras.layers.Dense(9)

        def call(self, ids):
            count = tf.shape(ids)[1]
            h = self.words(ids) + self.places(tf.range(count))[tf.newaxis]
            h = self.norm(h + 2.0 * self.attention(h, h, use_causal_mask=True))
            return self.head(tf.nn.gelu(h))

    def complete(model, ids, limit):
        while ids.shape[1] < limit:
            scores = model(ids)
            chosen = tf.argmax(scores[:, -1, :], axis=-1, output_type=tf.int32)
            ids = tf.concat([ids, chosen[:, None]], axis=1)
        return ids

    keras.utils.set_random_seed(3)
    model = Model()
    prompts = [[[1, 2]], [[3]], [[4, 5, 6]], [[7, 8]]]
    if sys.argv[1:]:
        prompts = json.loads(sys.argv[2]) if sys.argv[2:] else [[[1, -9], [8, 0]], [list(range(9))], [[2] * 7]]
    for prompt in prompts:
        print(complete(model, tf.constant(prompt, tf.int32), int(sys.argv[3]) if sys.argv[3:] else 8).numpy())
    print(model(tf.constant([[1, 2, 3]])).shape)
"""


def test_a_decoder_is_compiled_once_and_keeps_its_errors(project):
    project.write(DECODER)
    bad = [("[[[1,9]]]",), ("[[[-10]]]",), ("[[[1]]]", "10"), ("[[[]]]",)]
    assert all("InvalidArgumentError" in project.failure("other", *arguments) for arguments in bad)
    project.converts_with(None, "job.py::complete", *USUAL, "buffer", "xla")
    shell, decorator, _ = project.read().partition("@tf.function(jit_compile=True)")
    assert "tf.pad(" in shell and decorator
    assert all("InvalidArgumentError" in project.failure("other", *arguments) for arguments in bad)


def test_a_loop_that_rightly_starts_empty_still_does(project):
    source = """
        table = tf.constant([[0.5, 0.1], [0.2, 0.3]])

        def extend(xs):
            for _ in range(6):
                total = tf.tanh(tf.reduce_sum(xs, 1) + table[:, 0])
                xs = tf.concat([xs, total[:, None]], axis=1)
            return xs

        for start in (0, 1) if sys.argv[1:] else (2, 2, 2):
            print(extend(tf.ones([2, start])).numpy().round(3).tolist())
    """
    project.converts_with(source, "job.py::extend", *USUAL, "buffer", "xla")
    assert "jit_compile=True" in project.read()


def test_a_growing_loop_that_is_too_long_to_unroll_is_converted(project):
    project.converts_faithfully("""
        def extend(xs):
            while xs.shape[1] < 400:
                mean = tf.reduce_mean(tf.tanh(xs * 0.5 + 0.1) * tf.cos(xs) - tf.sin(xs) / 3.0, 1)
                xs = tf.concat([xs, mean[:, None]], axis=1)
            return xs

        for start in (399, 1, 401) if sys.argv[1:] else (2, 2, 2):
            print(f"{tf.reduce_sum(extend(tf.ones([1, start]))):.3f}")
    """)
    assert "tf.shape(xs)[1] < 400" in project.read()


FACTORS = """
    users, items = tf.Variable(tf.ones([5, 2])), tf.Variable(tf.fill([4, 2], 0.5))

    def predict(pair):
        return tf.reduce_sum(tf.gather(users, pair["user"]) * tf.nn.embedding_lookup(items, pair["item"]), 1)

    def step(pair, rating):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.square({prediction} - rating))
        users.assign_sub(0.1 * tf.convert_to_tensor(tape.gradient(loss, users)))
        return loss

    user, item = map(int, sys.argv[2:] or (4, 3))
    for _ in range(3):
        print(f"{{step({{'user': tf.constant([0, user]), 'item': tf.constant([item, 1])}}, 3.0):.4f}}")
"""


def test_a_training_step_checks_its_indices_first(project):
    project.converts_with(
        FACTORS.format(prediction="predict(pair)"), "job.py::step", *USUAL, "graph loops", "xla"
    )
    assert "jit_compile=True" in project.read()
    for indices in (("5", "0"), ("0", "-1")):
        assert "InvalidArgumentError" in project.failure("other", *indices)


@pytest.mark.parametrize(
    "prediction",
    [
        "(predict(pair) if rating > 0 else tf.reduce_sum(users))",
        "predict(tf.nest.map_structure(tf.abs, pair))",
    ],
    ids=["it may not run", "its indices have no name"],
)
def test_a_lookup_that_the_step_cannot_name_is_checked_in_its_place(project, prediction):
    project.converts_with(FACTORS.format(prediction=prediction), "job.py::step", *USUAL, "graph loops", "xla")
    assert "jit_compile=True" in project.read()
    assert "InvalidArgumentError" in project.failure("other", "5", "0")


def test_a_workload_that_ran_on_a_gpu_gets_no_check(project):
    with project.write(FACTORS.format(prediction="predict(pair)")).observed() as runner:
        runner.observations.has_gpu = True
        region = Region.find(Analysis(runner.original, runner.observations), "job.py::step")
    texts = [plan.texts["job.py"] for plan in variants.timed(region, Setting(), all_levers())]
    assert texts
    assert not any("raise" in text or "jit_compile" in text for text in texts)
