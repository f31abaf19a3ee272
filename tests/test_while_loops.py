"""A graph loop in a Keras 3 layer, which AutoGraph never sees."""

import pytest

PROGRAM = """
    class Recurrence(tf.keras.layers.Layer):
        def __init__(self):
            super().__init__()
            self.cell = tf.keras.layers.Dense(3)

        def call(self, seq):
            h = c = tf.zeros([seq.shape[0], 3])
            outputs = []
            for t in {steps}:
                gate = tf.sigmoid(self.cell(tf.concat([h, seq[:, t]], 1)))
                c = 0.5 * c + gate
                h = tf.tanh(c)
                {collect}
            return {result}

    class Wrapper(tf.keras.Model):
        def __init__(self):
            super().__init__()
            self.recurrence = Recurrence()

        def call(self, seq):
            return 2.0 * self.recurrence(seq)

    tf.keras.utils.set_random_seed(0)
    net, optimizer = {net}, tf.keras.optimizers.SGD(0.1)

    def step(x):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.square(net(x)))
        optimizer.apply_gradients(zip(tape.gradient(loss, net.trainable_variables), net.trainable_variables))
        return loss

    rng = np.random.default_rng(0)
    for length in [3, 40, 1, 9] if sys.argv[1:] else range(2, 14):
        x = tf.constant(rng.normal(size=(2, length, 3)), tf.float32)
        print(f"{{step(x):.4f}}")
    print(f"{{tf.reduce_sum(net(x[:, :5])):.4f}}")
"""
USUALLY = {"steps": "range(seq.shape[1])", "collect": "", "result": "h", "net": "Recurrence()"}


@pytest.mark.parametrize(
    "change",
    [
        {},
        {"steps": "tf.range(tf.shape(seq)[1])"},
        {"collect": "outputs.append(h)", "result": "tf.stack(outputs, 1)"},
        {"net": "Wrapper()"},
    ],
    ids=str,
)
def test_a_recurrence_over_many_lengths_is_one_graph_loop(project, change):
    outcome = project.converts_faithfully(PROGRAM.format_map(USUALLY | change))
    assert "step" in [conversion.region for conversion in outcome.conversions]
    assert "tf.while_loop(" in project.read()
    assert project.check().passed


def test_the_bold_type_of_a_keras_error_stays_out_of_the_report(project):
    waived = "h.numpy()  # tfmigrate: ignore[leaves-tensorflow]"
    outcome = project.stays_faithful(PROGRAM.format_map(USUALLY | {"collect": waived}))
    messages = [finding.message for finding in outcome.kept_eager]
    assert any("Recurrence.call()" in message for message in messages)
    assert not any("[1m" in message for message in messages)
