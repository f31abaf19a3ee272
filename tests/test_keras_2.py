"""What Keras 2 keeps for itself is no difference between two programs."""

import pytest

MODEL = """
    import tf_keras

    tf_keras.utils.set_random_seed(0)
    model = tf_keras.Sequential([tf_keras.layers.Dense(4, "tanh"), tf_keras.layers.Dense(2)])
"""


def test_its_count_of_predicted_batches(project):
    source = """
    def act(state):
        return np.argmax(model.predict(state, verbose=0)[0])

    for turn in range(5):
        print(act(np.random.rand(1, 3)))
    """
    project.converts_faithfully(MODEL + source)
    assert "@tf.function" in project.read()


def test_a_sequential_that_meets_another_shape(project):
    source = """
    optimizer = tf_keras.optimizers.SGD(0.1)

    def step(x):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.square(model(x)))
        optimizer.apply_gradients(zip(tape.gradient(loss, model.weights), model.weights))
        return loss

    def show(turn):
        for row in model(tf.ones([2, 3])).numpy():
            print(turn, f"{row.sum():.4f}")

    for turn in range(5):
        print(f"{step(tf.ones([8, 3])):.4f}")
        show(turn)
    """
    outcome = project.converts_faithfully(MODEL + source)
    assert "@tf.function\ndef step" in project.read(), outcome.kept_eager


def test_a_loss_may_take_its_numpy_labels_from_one(project):
    source = """
    class Entropy(tf_keras.losses.Loss):
        def call(self, labels, logits):
            return labels * tf.nn.softplus(-logits) + (1 - labels) * tf.nn.softplus(logits)

    entropy, optimizer = Entropy(), tf_keras.optimizers.SGD(0.1)
    for turn in range(5):
        labels = np.random.randint(0, 2, (6, 2)).astype("float32")
        with tf.GradientTape() as tape:
            loss = entropy(labels, model(tf.ones([6, 3])))
        optimizer.apply_gradients(zip(tape.gradient(loss, model.weights), model.weights))
        print(f"{loss:.4f}")
    """
    project.converts_faithfully(MODEL + source)
    assert "GradientTape" in project.read().partition("@tf.function")[2].partition("for turn")[0]


def test_a_fit_that_shuffles_ahead_while_dropout_draws(project):
    source = """
    rows = np.random.rand(4000, 3)
    model.add(tf_keras.layers.Dropout(0.2))
    model.compile("adam", "mse", run_eagerly=True)
    model.fit(rows, rows[:, :2], batch_size=1000, epochs=4, verbose=0)
    """
    outcome = project.write(MODEL + source).convert()
    assert "run_eagerly" not in project.read(), outcome.kept_eager


SAMPLER = """
    import tf_keras

    tf_keras.utils.set_random_seed(0)

    class Block(tf_keras.layers.Layer):
        def __init__(self):
            super().__init__()
            self.dense, self.drop = tf_keras.layers.Dense(4, "tanh"), tf_keras.layers.Dropout(0.5)

        def call(self, x, training):
            return self.drop(self.dense(x), training=training)

    class Net(tf_keras.Model):
        def __init__(self):
            super().__init__()
            self.block = Block()
            self.head = tf_keras.Sequential([tf_keras.layers.Dropout(0.5), tf_keras.layers.Dense(4)])

        def call(self, x, training={default}):
            return self.head(self.block(x, training))

    net = Net()

    def scores(x):
        return tf.nn.log_softmax(2.0 * net({given}))

    for _ in range(8):
        print(tf.random.categorical(scores(tf.ones([3, 4])), 4).numpy().tolist())
"""


def test_dropout_that_is_off_leaves_the_other_draws_as_they_were(project):
    project.converts_faithfully(SAMPLER.format(default=False, given="x"))
    assert "@tf.function\ndef scores" in project.read() and "get_seed" not in project.read()


@pytest.mark.parametrize(
    "default, given", [(True, "x"), (False, "x, True"), (None, "x, training=len(x) > 2")]
)
def test_dropout_that_may_be_on_gets_a_seed_of_its_own(project, default, given):
    project.write(SAMPLER.format(default=default, given=given))
    assert "get_seed" in project.variants("job.py::scores")[0]


def test_dropout_that_a_model_has_turned_on_for_good_draws_in_any_mode(project):
    model = """
    given = tf_keras.Input([4])
    net = tf_keras.Model(given, tf_keras.layers.Dropout(0.5)(given, training=True))
    """
    project.write(
        SAMPLER.format(default=False, given="x, training=False").replace("\n    net = Net()", model)
    )
    assert "get_seed" in project.variants("job.py::scores")[0]


def test_a_dict_that_a_layer_keeps_behind_a_proxy_is_a_dict(project):
    source = """
    class Routed(tf_keras.layers.Layer):
        def __init__(self):
            super().__init__()
            self.gains = {}
            self.gains[0, 1] = 2.0

        def call(self, x):
            return tf.tanh(x * self.gains.get((0, 1), 1.0))

    routed = Routed()

    def step(x):
        return tf.reduce_sum(routed(model(x)) * 3.0)

    for turn in range(5):
        print(f"{step(tf.ones([2, 3])):.4f}")
        if sys.argv[1:]:
            {later}
    """
    project.converts_faithfully(MODEL + source.replace("{later}", "pass"))
    assert "@tf.function\ndef step" in project.read()
    project.stays_faithful(MODEL + source.replace("{later}", "routed.gains[0, 1] = 0.5"))
