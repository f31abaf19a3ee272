"""A handler of many sizes gets an `input_signature` only where the code fixes its types."""

import pytest

SERVICE = """
    import tempfile

    class Scorer(tf.Module):
        def __init__(self):
            self.table = tf.Variable(tf.sin(tf.reshape(tf.range(36.0), [9, 4])))

        def scores(self, ids):
            return tf.nn.softmax(tf.reduce_mean(tf.tanh(tf.gather(self.table, ids)), -2))

    scorer = Scorer()

    def handle({parameter}):
        ids = {ids}
        return scorer.scores(ids).numpy().round(4).tolist()

    for length in range(1, 9):
        print(handle(np.arange(length).tolist()))
    if sys.argv[1:]:
        {other}
"""
EXPORT = """@tf.function(input_signature=[tf.TensorSpec([None, None], tf.int32)])
        def serve(ids):
            return scorer.scores(ids)

        with tempfile.TemporaryDirectory() as folder:
            tf.saved_model.save(scorer, folder, signatures=serve)
            print(list(tf.saved_model.load(folder).signatures))"""
LONGER = "print(handle([3] * 20))"
SIGNATURE = "input_signature=[tf.TensorSpec([None"


@pytest.mark.parametrize(
    ("parameter", "ids", "other"),
    [
        ("tokens: list[int]", "tf.constant([tokens], tf.int32)", LONGER),
        ("tokens", "tf.constant([int(own) for own in tokens], dtype=tf.int32)[tf.newaxis, :]", LONGER),
        ("tokens", "tf.constant([tokens])", EXPORT),
    ],
    ids=["an annotation", "a comprehension", "an export"],
)
def test_fixed_types_give_one_trace(project, parameter, ids, other):
    outcome = project.converts_faithfully(SERVICE.format(parameter=parameter, ids=ids, other=other))
    assert "gave it an input_signature" in " ".join(outcome.conversions[0].steps)
    assert project.read().count(SIGNATURE) == 1 + (other is EXPORT)


@pytest.mark.parametrize(
    ("ids", "other"),
    [
        ("tf.constant([tokens], tf.int32)", "print(handle([[1, 2], [3, 4]]))"),
        ("tf.constant([tokens])", "print(handle(np.arange(3)))"),
    ],
    ids=["another rank", "another dtype"],
)
def test_types_that_only_the_run_showed_stay_open(project, ids, other):
    project.converts_faithfully(SERVICE.format(parameter="tokens", ids=ids, other=other))
    assert "input_signature" not in project.read() and "reduce_retracing" in project.read()
