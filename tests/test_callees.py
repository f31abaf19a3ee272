"""A step that is spread over objects and callees, each with some Python in it."""

import pytest

POLICY = """
    class Gaussian:
        def __init__(self, mean):
            self.mean = tf.tanh(mean)

        def sample(self, rng):
            noise = rng.normal(0.0, 0.5, size=self.mean.shape){conversion}
            return self.mean + noise

    class Agent:
        def __init__(self):
            self.rng = np.random.default_rng(4)
            self.weights = tf.Variable(tf.eye(3))

        def act(self, seen):
            action = Gaussian(tf.matmul(seen, self.weights)).sample(self.rng)
            return tf.reduce_sum(tf.sin(action)).numpy()

    agent = Agent()
    for turn in range(40):
        print(f"{{agent.act(tf.fill([len(sys.argv), 3], turn / 40)):.4f}} {{agent.rng.random():.4f}}")
"""


def test_a_draw_of_a_size_that_only_the_callee_knows_stays_in_order(project):
    outcome = project.converts_faithfully(POLICY.format(conversion='.astype("float32")'))
    assert [conversion.region for conversion in outcome.conversions] == ["Agent.act"]
    assert "tf.py_function(" in project.read()


def test_such_a_draw_takes_the_dtype_of_the_tensor_that_it_meets(project):
    project.converts_faithfully(POLICY.format(conversion=""))
    assert "tf.py_function(" in project.read() and "[mean], tf.float32)" in project.read()


def test_such_a_draw_is_called_back_only_for_its_own_graph_where_a_dataset_traces_it_too(project):
    mapped = "    tf.data.Dataset.range(2).map(lambda _: Gaussian(tf.ones(3)).sample(agent.rng))\n"
    project.converts_faithfully(POLICY.format(conversion="") + mapped)
    assert "in_graph=False" in project.read()


def test_a_method_of_an_object_that_is_made_for_each_call_is_not_traced_for_each(project):
    project.converts_faithfully("""
        class Scores:
            def __init__(self, logits):
                self.logits = logits

            def entropy(self):
                shares = tf.nn.softmax(self.logits)
                return -tf.reduce_sum(shares * tf.math.log(shares))

        made = [Scores(tf.constant([0.1 * turn, 1.0])) for turn in range(40)]
        print([round(float(scores.entropy()), 3) for scores in made])
    """)
    assert "@tf.function\n    def entropy" not in project.read()


def test_a_setting_that_a_callee_reads_is_passed_in(project):
    outcome = project.converts_faithfully("""
        class Trainer:
            def __init__(self):
                self.clip = 1.0
                self.weight = tf.Variable([1.0, -2.0])

            def penalty(self, x):
                return tf.reduce_sum(tf.minimum(tf.square(x * self.weight), self.clip))

            def step(self, x):
                with tf.GradientTape() as tape:
                    loss = self.penalty(x) + tf.reduce_sum(tf.tanh(self.weight))
                self.weight.assign_sub(0.1 * tape.gradient(loss, self.weight))
                return loss

        trainer = Trainer()
        for turn in range(40):
            trainer.clip *= 0.97
            print(f"{trainer.step(tf.ones(2)):.4f}")
    """)
    assert "moved `clip` before the graph" in outcome.conversions[0].steps


def test_a_batch_object_that_is_new_on_each_call_enters_by_its_fields(project):
    outcome = project.converts_faithfully("""
        import dataclasses

        @dataclasses.dataclass
        class Batch:
            x: tf.Tensor
            y: tf.Tensor

        def error(batch):
            return tf.square(batch.x - batch.y)

        def step(batch):
            return tf.reduce_mean(tf.tanh(error(batch)) + batch.y)

        for turn in range(40):
            print(f"{step(Batch(tf.fill([3], turn / 9), tf.ones(3))):.4f}")
    """)
    assert [conversion.region for conversion in outcome.conversions] == ["step"]


def test_a_named_script_brings_in_the_modules_that_it_imports(project):
    project.write("def step(x):\n    return tf.reduce_sum(tf.tanh(x * x) + x)\n", "maths.py")
    project.write("def step(x):\n    return tf.reduce_sum(tf.tanh(x * x) + x)\n", "unused.py")
    project.converts_faithfully("""
        from maths import step

        for turn in range(5):
            print(f"{step(tf.fill([3], turn / 9)):.4f}")
    """)
    assert "@tf.function" in project.read("maths.py")
    assert "@tf.function" not in project.read("unused.py")


ARRAY_BATCH = """
    import dataclasses

    @dataclasses.dataclass
    class Batch:
        x: np.ndarray
        y: np.ndarray

    w, rng = tf.Variable([1.0, 2.0]), np.random.default_rng(0)

    def loss_of(batch):
        return tf.reduce_mean(tf.square(batch.y - w * batch.x)) / tf.reduce_sum({weight})

    def step(batch):
        with tf.GradientTape() as tape:
            loss = loss_of(batch)
        w.assign_sub(0.1 * tape.gradient(loss, w))
        return loss

    for _ in range(30):
        x, y = rng.random((2, 4 if sys.argv[1:] else 3, 2), dtype="float32")
        print(f"{{step(Batch(x, y)):.4f}}")
"""


@pytest.mark.parametrize(("weight", "is_whole"), [("batch.x", True), ("batch.x.round() + 1", False)])
def test_a_new_batch_of_arrays_goes_in_by_its_fields_unless_numpy_works_on_one(project, weight, is_whole):
    project.converts_faithfully(ARRAY_BATCH.format(weight=weight))
    assert ("= Batch(**batch)" in project.read()) == is_whole


def test_a_loops_batch_goes_in_by_its_fields_though_python_takes_an_array_of_one(project):
    source = """
        import dataclasses

        @dataclasses.dataclass
        class Batch:
            x: tf.Tensor
            y: tf.Tensor

        def scores(batch):
            return tf.nn.softmax(tf.tanh(batch.x) * 2.0 + batch.y)

        def evaluate(batches):
            wanted = []
            for batch in batches:
                best = tf.reduce_max(scores(batch) * 3.0) + 1.0
                wanted.append((batch.y.numpy(), float(best)))
            return wanted

        print(evaluate([Batch(tf.range(3.0) * turn, tf.ones(3)) for turn in range(12)])[-1])
    """
    project.converts_faithfully(source)
    assert "_step(vars(batch))" in project.read()


def test_a_batch_of_many_shapes_does_not_go_in_as_a_dict(project):
    source = """
        import dataclasses

        @dataclasses.dataclass
        class Batch:
            x: tf.Tensor
            y: tf.Tensor

        def scores(batch):
            return tf.nn.softmax(tf.tanh(batch.x) * 2.0 + tf.reduce_sum(batch.y))

        def step(batch):
            return tf.reduce_max(scores(batch) * 3.0) + 1.0

        for size in range(1, 13):
            print(f"{step(Batch(tf.range(size * 1.0), tf.ones(size + 2))):.4f}")
    """
    project.converts_faithfully(source)
    assert "(tuple(vars(batch).items()))" in project.read()


def test_tensorflow_tells_shapes_apart_by_their_hash_in_pairs_and_not_in_a_dict(project):
    source = """
        from tensorflow.core.function.trace_type import from_value

        batches = [{"x": tf.ones(size)} for size in range(1, 9)]
        for form in (dict, lambda batch: tuple(batch.items())):
            print(len({hash(from_value(form(batch))) for batch in batches}))
    """
    assert project.write(source).output().split() == ["1", "8"]
