"""A step with indices is compiled, and still fails for one that is out of range."""

import pytest
from conftest import USUAL

PROGRAM = """
    import keras

    keras.utils.set_random_seed(0)
    layers = keras.layers
    model = keras.Sequential([layers.Embedding(5, 3), layers.GlobalAveragePooling1D(), layers.Dense(4)])
    table, loss_fn = tf.Variable(tf.reshape(tf.range(20.0), [5, 4]) / 9), keras.losses.SparseCategoricalCrossentropy(True)

    def cross_entropy(labels, logits):
        return tf.nn.sparse_softmax_cross_entropy_with_logits(labels=labels, logits=2.0 * logits)

    def step(ids, labels):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean({loss}) * tf.reduce_sum(table)
        table.assign_sub(0.01 * tape.gradient(loss, table))
        return loss

    word, label = map(int, sys.argv[2:] or (4, 3))
    for _ in range(3):
        print(f"{{step(np.array([[0, word], [1, 2]]), np.array([label, 1])):.4f}}")
"""


@pytest.mark.parametrize(
    "loss",
    [
        "loss_fn(labels, model(ids))",
        "cross_entropy(labels, model(ids))",
        "tf.gather(model(ids), labels, batch_dims=1) + tf.reduce_max(table * 2.0)",
    ],
)
def test_labels_and_words_are_checked(project, loss):
    project.converts_with(PROGRAM.format(loss=loss), "job.py::step", *USUAL, "graph loops", "xla")
    assert project.read().count("@tf.function(jit_compile=True)") == 1
    for indices in (("5", "0"), ("0", "4"), ("0", "-1")):
        assert "InvalidArgumentError" in project.failure("other", *indices)


def test_an_index_in_a_graph_loop_is_checked(project):
    source = """
        emissions = tf.reshape(tf.range(1.0, 7.0), [2, 3])

        def likelihood(seen):
            belief = tf.ones(2)
            for t in range(60):
                belief = belief * emissions[:, seen[t]]
                belief = belief / tf.reduce_sum(belief) + 0.1
            return belief

        symbol, length = map(int, sys.argv[2:] or (-1, 60))
        for _ in range(3):
            print(likelihood(tf.fill([length], symbol)).numpy().round(3))
    """
    project.converts_with(source, "job.py::likelihood", *USUAL, "graph loops", "xla")
    assert "jit_compile=True" in project.read()
    assert "tf.range(60)" in project.read()
    assert "tf.gather(emissions, " in project.read(), "a slice would be compiled again for each input"
    for arguments in (("3", "60"), ("0", "59")):
        assert "InvalidArgumentError" in project.failure("other", *arguments)


def test_a_largest_item_under_a_tape_passes_a_nan_on(project):
    source = """
        def step(x):
            with tf.GradientTape() as tape:
                tape.watch(x)
                best = tf.reduce_max(tf.tanh(x), axis=1)
            return best, tape.gradient(best, x)

        for _ in range(3):
            x = tf.constant([[1.0, float("nan") if sys.argv[1:] else 2.0], [0.5, 0.1]])
            print([own.numpy().round(3).tolist() for own in step(x)])
    """
    project.converts_with(source, "job.py::step", *USUAL, "graph loops", "xla")
    assert "jit_compile=True" in project.read()


def test_an_embedding_that_is_added_later_keeps_xla_away(project):
    source = """
        model = tf.keras.Sequential([tf.keras.layers.Embedding(5, 3, "zeros")])
        {later}

        def step(ids):
            return tf.reduce_sum(tf.tanh(model(ids)) * 2.0)

        for _ in range(3):
            step(tf.constant([[0, 4]]))
    """
    for later, compiles in (("", True), ("model.add(tf.keras.layers.Embedding(2, 2))", False)):
        project.write(source.format(later=later))
        assert any("jit_compile" in text for text in project.variants("job.py::step")) == compiles


@pytest.mark.parametrize("from_logits", [True, False])
def test_a_checked_sparse_loss_is_the_same_for_any_scores(project, from_logits):
    source = f"""
        def step(labels, scores):
            return 2.0 * tf.keras.losses.sparse_categorical_crossentropy(labels, scores, {from_logits})

        edges = [0.0, -1.0, 1e30, np.nan, np.inf, -np.inf] if sys.argv[1:] else [0.2, 0.4, 0.6]
        for a in edges:
            for b in edges:
                print(np.format_float_scientific(step(tf.constant([1]), tf.constant([[a, b, 0.3]]))[0], 2))
    """
    project.converts_with(source, "job.py::step", *USUAL, "graph loops", "xla")
    assert "jit_compile=True" in project.read()
