"""Silent bugs of the kinds that public reports describe, each written anew, with the edit that mends it."""

import pytest

FIT = """
    model.compile("sgd", {loss})
    model.fit(np.ones((8, 2)), np.ones((8, 1)), epochs=5, callbacks=[{callback}])
"""
# By report: the program, and what to replace in it.
REPORTED = {
    "tensorflow 42223": (
        """
    class Solver:
        def __init__(self):
            self.x = tf.zeros(3)

        @tf.function
        def residual(self):
            return 1.0 - 2.0 * self.x

        def solve(self):
            for _ in range(10):
                self.x = self.x + 0.1 * self.residual()

    Solver().solve()
""",
        {
            "tf.zeros(3)": "tf.Variable(tf.zeros(3))",
            "self.x = self.x + 0.1 * self.residual()": "self.x.assign_add(self.residual())",
        },
    ),
    "bayesflow 223": (
        """
    class Consistency(tf.keras.Model):
        def __init__(self):
            super().__init__()
            self.step = 0.0

        def call(self, x):
            return x

        def compute_loss(self, x=None, y=None, y_pred=None, sample_weight=None, training=True):
            self.step += 1.0
            return tf.reduce_mean(y_pred) / self.step

    model = Consistency()
"""
        + FIT.format(loss="None", callback=""),
        {"= 0.0": "= tf.Variable(0.0)", "self.step += 1.0": "self.step.assign_add(1.0)"},
    ),
    "Meta-Pseudo-label 1": (
        """
    @tf.function
    def step(x, temperature):
        return tf.nn.softmax(x / temperature)

    turn = 0
    while turn < 10000:
        temperature = 1.0 + 0.99**turn
        step(tf.ones(3), temperature)
        turn += 1
""",
        {"(3), temperature": "(3), tf.constant(temperature)"},
    ),
    "deep-learning-tensorflow-book-code 8": (
        """
    @tf.function
    def step(x, epoch):
        tf.summary.scalar("loss", tf.reduce_sum(x), step=epoch)

    def fit(epochs):
        for epoch in range(epochs):
            for _ in range(400):
                step(tf.ones(3), epoch)

    fit(150)
""",
        {"(3), epoch)": "(3), tf.constant(epoch, tf.int64))"},
    ),
    "tensorflow 31175": (
        """
    class Model:
        def step(self, x):
            return x * 2.0

    @tf.function
    def epoch(step, x):
        return step(x)

    model = Model()
    for _ in range(1000):
        epoch(lambda x: model.step(x), tf.ones(3))
""",
        {"lambda x: model.step(x)": "tf.tanh"},
    ),
    "Mava 346": (
        """
    class Observation:
        def __init__(self, values):
            self.values = values

    @tf.function
    def policy(observation):
        return tf.argmax(observation.values)

    for _ in range(1000):
        policy(Observation(tf.random.normal([3])))
""",
        {
            "observation.values)": "observation)",
            "Observation(tf.random.normal([3]))": "tf.random.normal([3])",
        },
    ),
    "epitome 43": (
        """
    class Peaks:
        def __init__(self):
            self.net = tf.keras.layers.Dense(1)

        def predictions(self, x):
            @tf.function
            def predict(x):
                return self.net(x)

            return predict(x)

    peaks = Peaks()
    for _ in range(100):
        peaks.predictions(tf.ones([2, 2]))
""",
        {"@tf.function\n            ": ""},
    ),
    "first-order-model-tf 22": (
        """
    def animate(frames):
        @tf.function
        def first(frames):
            return frames[:2]

        return first(frames) + 1.0

    for name in sys.argv[1:]:
        animate(tf.ones(4))
""",
        {"@tf.function\n        ": ""},
    ),
    "Stronger_GCN 1": (
        """
    def trainer(net, optimizer, x):
        @tf.function
        def one_step():
            with tf.GradientTape() as tape:
                loss = tf.reduce_sum(net(x))
            optimizer.apply_gradients(zip(tape.gradient(loss, net.weights), net.weights))

        one_step()

    net, optimizer = tf.keras.layers.Dense(1), tf.keras.optimizers.SGD()
    for epoch in range(200):
        trainer(net, optimizer, tf.ones([2, 2]))
""",
        {"@tf.function\n        ": ""},
    ),
    "tensorflow 60848": (
        """
    import random

    for row in tf.data.Dataset.range(5).map(lambda n: float(random.random())):
        print(row)
""",
        {"float(random.random())": "tf.random.uniform([])"},
    ),
    "SemSegPipeline 10": (
        """
    import random

    class Loader:
        def augment(self, image):
            change = random.choice([tf.image.flip_left_right, tf.image.flip_up_down])
            return change(image)

        def batches(self, images):
            return tf.data.Dataset.from_tensor_slices(images).map(self.augment).batch(2)

    for batch in Loader().batches(tf.ones([4, 2, 2, 3])):
        print(batch)
""",
        {"random.choice([tf.image.flip_left_right, tf.image.flip_up_down])": "tf.image.random_flip_up_down"},
    ),
    "tensorflow 35090": (
        """
    seed = 0

    def cut_out(image):
        global seed
        seed += 1
        return image * tf.random.stateless_uniform([], [seed, 0])

    for image in tf.data.Dataset.from_tensor_slices(tf.ones([4, 2])).map(cut_out):
        print(image)
""",
        {"seed = 0": "seed = tf.Variable(0)", "seed += 1": "seed.assign_add(1)"},
    ),
    "tensorflow 33297": (
        """
    @tf.function
    def noise():
        return tf.random.uniform([])

    tf.random.set_seed(42)
    print(noise())
    tf.random.set_seed(43)
    print(noise())
""",
        {"    tf.random.set_seed(43)\n": ""},
    ),
    "miles-guess 5": (
        """
    class Epochs(tf.keras.callbacks.Callback):
        def __init__(self):
            super().__init__()
            self.current = 0.0

        def on_epoch_begin(self, epoch, logs=None):
            self.current = float(epoch)

    class Evidential(tf.keras.losses.Loss):
        def __init__(self, callback):
            super().__init__()
            self.callback = callback

        def call(self, wanted, got):
            return tf.square(wanted - got) * tf.minimum(1.0, self.callback.current / 10)

    epochs, model = Epochs(), tf.keras.Sequential([tf.keras.layers.Dense(1)])
"""
        + FIT.format(loss="Evidential(epochs)", callback="epochs"),
        {"= 0.0": "= tf.Variable(0.0)", "self.current = float(epoch)": "self.current.assign(epoch)"},
    ),
    "keras 13826": (
        """
    weight = 0.0

    def annealed(wanted, got):
        return tf.square(wanted - got) + weight * tf.abs(got)

    class Anneal(tf.keras.callbacks.Callback):
        def on_epoch_end(self, epoch, logs=None):
            global weight
            weight = epoch / 10

    model = tf.keras.Sequential([tf.keras.layers.Dense(1)])
"""
        + FIT.format(loss="annealed", callback="Anneal()"),
        {"= 0.0": "= tf.Variable(0.0)", "weight = epoch / 10": "weight.assign(epoch / 10)"},
    ),
    "tensorflow 38720": (
        """
    class Warmed(tf.keras.layers.Layer):
        def __init__(self):
            super().__init__()
            self.epoch = 0.0

        def call(self, x):
            return x * self.epoch

    class Tell(tf.keras.callbacks.Callback):
        def on_epoch_begin(self, epoch, logs=None):
            self.model.layers[0].epoch = epoch

    model = tf.keras.Sequential([Warmed(), tf.keras.layers.Dense(1)])
"""
        + FIT.format(loss="'mse'", callback="Tell()"),
        {"= 0.0": "= tf.Variable(0.0)", ".epoch = epoch": ".epoch.assign(epoch)"},
    ),
    "tensorflow 35826": (
        """
    first, second = tf.keras.layers.Dense(2), tf.keras.layers.Dense(2)

    @tf.function
    def step(x):
        return model(x)

    model = tf.keras.Sequential([first])
    step(tf.ones([1, 2]))
    model = tf.keras.Sequential([first, second])
    step(tf.ones([1, 2]))
""",
        {"step(x)": "step(model, x)", "step(tf.ones": "step(model, tf.ones"},
    ),
    "tensorflow 34316": (
        """
    w, optimizer = tf.Variable(1.0), tf.keras.optimizers.SGD(0.1)

    @tf.function
    def train():
        optimizer.apply_gradients([(w * 2.0, w)])

    train()
    optimizer = tf.keras.optimizers.SGD(0.001)
    train()
""",
        {"\n    optimizer = tf.keras.optimizers.SGD(0.001)": "\n    optimizer.learning_rate = 0.001"},
    ),
    "nupic.tensorflow 2": (
        """
    class Winners(tf.keras.layers.Layer):
        def __init__(self):
            super().__init__()
            self.seen = 0

        def call(self, x):
            self.seen += tf.shape(x)[0]
            return x / tf.cast(self.seen, tf.float32)

    model = tf.keras.Sequential([Winners(), tf.keras.layers.Dense(1)])
"""
        + FIT.format(loss="'mse'", callback=""),
        {"= 0": "= tf.Variable(0)", "self.seen += tf.shape(x)[0]": "self.seen.assign_add(tf.shape(x)[0])"},
    ),
    "tensorflow 44195": (
        """
    tf.random.set_seed(0)
    noisy = tf.data.Dataset.range(2).map(lambda n: tf.random.uniform([]))
    for epoch in range(3):
        for row in noisy:
            print(row)
""",
        {"tf.random.set_seed(0)": "pass"},
    ),
}
INDIRECT = {
    "a helper that wraps two functions": (
        """
    rate = 1.0

    def compiled(first, second):
        return tf.function(first), tf.function(second)

    def train(x):
        return x * rate

    def test(x):
        return x + 1.0

    train_step, test_step = compiled(train, test)
    for _ in range(5):
        train_step(tf.ones(2)), test_step(tf.ones(2))
        rate *= 0.5
""",
        {"        rate *= 0.5\n": ""},
    ),
    "a layer with its own __call__": (
        """
    class Noisy(tf.keras.layers.Layer):
        def __call__(self, x):
            return x + np.random.normal()

    class Net(tf.keras.Model):
        def __init__(self):
            super().__init__()
            self.noisy = Noisy()

        def call(self, x):
            return self.noisy(x)

    net = Net()

    @tf.function
    def step(x):
        return net(x)

    for _ in range(5):
        step(tf.ones(2))
""",
        {"np.random.normal()": "tf.random.normal([])"},
    ),
    "an object from a factory method": (
        """
    class Policy:
        def __init__(self, epsilon):
            self.epsilon = epsilon

        @classmethod
        def greedy(cls):
            return cls(0.1)

        def act(self, x):
            return x * self.epsilon

    class Agent:
        def __init__(self):
            self.policy = self.make_policy()

        def make_policy(self):
            return Policy.greedy()

        @tf.function
        def step(self, x):
            return self.policy.act(x)

        def train(self):
            for _ in range(5):
                self.step(tf.ones(2))
                self.policy.epsilon *= 0.9

    Agent().train()
""",
        {"                self.policy.epsilon *= 0.9\n": ""},
    ),
    "a write through a back-reference": (
        """
    class Reweight:
        def after_step(self):
            self.solver.weight = self.solver.weight * 0.9

    class Solver:
        def __init__(self):
            self.weight = 1.0

        @tf.function
        def step(self, x):
            return x * self.weight

        def solve(self, callbacks):
            for callback in callbacks:
                callback.solver = self
            for _ in range(5):
                self.step(tf.ones(2))
                for callback in callbacks:
                    callback.after_step()

    Solver().solve([Reweight()])
""",
        {"self.solver.weight = self.solver.weight * 0.9": "print(self.solver.weight)"},
    ),
}
PROGRAMS = REPORTED | INDIRECT
# A trace for each epoch, or for what may be another model, can be repaid.
WARNINGS = {"deep-learning-tensorflow-book-code 8", "Stronger_GCN 1"}
# Many seeded pipelines draw the same in each epoch, and shuffle before it, which hides that.
NOT_FOUND = {"tensorflow 44195"}


@pytest.mark.parametrize("name", sorted(PROGRAMS.keys() - NOT_FOUND))
def test_the_bug_is_found(project, name):
    survey = project.write(PROGRAMS[name][0]).scan()
    assert (survey.suspicions and not survey.bugs) if name in WARNINGS else survey.bugs


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_mended_program_has_none(project, name):
    source, edits = PROGRAMS[name]
    for old, new in edits.items():
        assert old in source
        source = source.replace(old, new)
    assert not project.write(source).scan().bugs


def test_graphs_that_one_helper_makes_are_checked(project):
    source, edits = INDIRECT["a helper that wraps two functions"]
    (failure,) = project.write(source).check().failures
    assert failure.rule == "changing-state" and "The run confirms it" in failure.message
    ((old, new),) = edits.items()
    verdict = project.write(source.replace(old, new)).check()
    assert verdict.passed and {own.region for own in verdict.checked} == {"train", "test"}


def test_a_number_that_was_traced_again_and_again_is_passed_as_a_tensor(project):
    source = REPORTED["Meta-Pseudo-label 1"][0].replace("10000", "30")
    shown = "print(f'{step(tf.range(3.0), temperature)[0]:.4f}')"
    project.converts_faithfully(source.replace("step(tf.ones(3), temperature)", shown))
    assert not project.scan().bugs


CORRECT = {
    "a constant that is set again": """
    END = tf.constant(1.0)

    @tf.function
    def step(x):
        return x * END

    step(tf.ones(2))
    END = tf.constant(1.0)
    step(tf.ones(2))
""",
    "a key that is taken once": """
    def parse(row, specs):
        return tf.cast(row, specs.pop("x"))

    specs = {"x": tf.float32}
    print(list(tf.data.Dataset.range(3).map(lambda row: parse(row, specs))))
""",
    "a print that would raise, and is off": """
    def level(x, verbose=False):
        if verbose:
            print(f"level {x.numpy()}")
        return x

    @tf.function
    def step(x):
        return level(tf.abs(x))

    for _ in range(3):
        step(tf.ones(2))
""",
    "a graph that a caller has to ask for": """
    counts = []

    def simulate(step, in_graph=False):
        if in_graph:
            step = tf.function(step)
        return [step() for _ in range(3)]

    def count():
        counts.append(1)

    def draw():
        return tf.random.normal([])

    simulate(count)
    simulate(draw, in_graph=True)
""",
    "an index of a few layers": """
    scales = [1.0, 2.0]

    @tf.function
    def step(x, index):
        return x * scales[index]

    for index in range(len(scales)):
        step(tf.ones(2), index)
""",
}


@pytest.mark.parametrize("source", CORRECT.values(), ids=CORRECT)
def test_correct_code_like_it_is_no_error(project, source):
    assert not project.write(source).scan().bugs
