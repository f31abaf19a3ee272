"""Training steps whose tape has to reach the graph whole, and not only the update after it."""

import ast
import re
import textwrap

import pytest

MODEL = """
tf.keras.utils.set_random_seed(0)
rng = np.random.default_rng(0)
model = tf.keras.Sequential([tf.keras.Input((3,)), tf.keras.layers.Dense(2)])
optimizer = tf.keras.optimizers.Adam(0.05)
weights = model.trainable_variables
"""
PROGRAMS = {
    "a flag that chooses between training and evaluation": """
        def step(x, training):
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean(tf.square(model(x) - 1.0))
            if training:
                optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights))
            return loss

        for i in range(8):
            print(f"{step(tf.ones([2, 3]), i > 2 if sys.argv[1:] else i < 6):.4f}")
    """,
    "a batch that is unpacked from a map": """
        def learn(batch):
            states, done = map(np.array, zip(*batch))
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean(tf.square(model(states))[:, 0] * (1 - done))
            optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights))
            return loss

        for _ in range(8):
            print(f"{learn([(rng.normal(size=3), i % 2 == 0) for i in range(3 + len(sys.argv))]):.4f}")
    """,
    "episodes of many lengths, in Python lists": """
        def learn(states, actions):
            with tf.GradientTape() as tape:
                logits = model(np.vstack(states))
                loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(actions, logits))
            optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights))
            return loss

        for length in range(1, 8 * len(sys.argv)):
            states = [rng.normal(size=3) for _ in range(length)]
            print(f"{learn(states, [int(state[0] > 0) for state in states]):.4f}")
    """,
    "NumPy on a list of arrays": """
        def learn(x):
            actions = np.ones(len(x), int)
            with tf.GradientTape() as tape:
                picked = tf.gather_nd(model(x), np.stack([np.arange(4), actions], 1))
                loss = tf.reduce_mean(tf.square(picked))
            optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights))
            return loss

        for _ in range(8):
            print(f"{learn(rng.normal(size=(4, 3))):.4f}")
    """,
    "a check between the tape and its gradient": """
        for i in range(8):
            x = tf.fill([2, 3], np.nan if sys.argv[1:] and i == 4 else 0.1 * i)
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean(tf.square(model(x) - 1.0))
            if np.isnan(loss.numpy()):
                print("skipped", optimizer.iterations.numpy())
                continue
            optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights))
            print(f"{loss:.4f}")
    """,
    "a check that leaves the last gradient in use": """
        for i in range(8):
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean(tf.square(model(tf.ones([2, 3])) - 1.0))
            if sys.argv[1:] and i == 4:
                break
            gradient = tape.gradient(loss, weights)
            optimizer.apply_gradients(zip(gradient, weights))
        print(f"{tf.norm(gradient[0]):.4f}")
    """,
    "a new optimizer for each few steps": """
        def adapt(x):
            own = tf.keras.optimizers.SGD(0.05, momentum=0.5)
            for _ in range(2):
                with tf.GradientTape() as tape:
                    loss = tf.reduce_mean(tf.square(model(x) - 1.0))
                own.apply_gradients(zip(tape.gradient(loss, weights), weights))
            print(f"{loss:.4f}")

        for _ in range(6):
            adapt(tf.ones([2, 3]))
    """,
    "NumPy under a tape and a name scope": """
        for _ in range(8):
            with tf.name_scope("step"), tf.GradientTape() as tape:
                logits = model(tf.ones([2, 3]))
                largest = logits.numpy().max()
                loss = tf.reduce_mean(tf.square(logits - 1.0))
            optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights))
            print(f"{largest:.4f}")
    """,
    "mixup": """
        entropy = tf.keras.losses.sparse_categorical_crossentropy
        for _ in range(8):
            x, y = rng.normal(size=(4, 3)), rng.integers(0, 2, 4)
            share, order = rng.beta(0.4, 0.4), rng.permutation(4)
            with tf.GradientTape() as tape:
                logits = model(share * x + (1 - share) * x[order])
                loss = tf.reduce_mean((1 - share) * entropy(y[order], logits, from_logits=True))
            optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights))
            print(f"{loss:.4f}")
    """,
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_tape_reaches_the_graph(project, name):
    outcome = project.converts_faithfully(MODEL + textwrap.dedent(PROGRAMS[name]))
    functions = (node for node in ast.walk(ast.parse(project.read())) if isinstance(node, ast.FunctionDef))
    graphs = [ast.unparse(function) for function in functions if function.decorator_list]
    assert any("GradientTape" in graph for graph in graphs), outcome.kept_eager
    assert not re.search(r"[*+] \(\w+\)", project.read())
    assert ("reduce_retracing" in project.read()) == ("many lengths" in name)


def test_numpy_on_a_branch_that_never_ran_stays_out_of_the_graph(project):
    project.converts_faithfully("""
        rng = np.random.default_rng(0)

        def scale(mask, is_pooled):
            return np.mean([mask, mask]) if is_pooled else 2.0

        for i in range(6):
            mask = np.ones(3, "float32")
            np.random.default_rng(i).shuffle(mask)
            y = tf.reduce_sum(tf.tanh(tf.fill([3], 0.5) * mask) * scale(mask, bool(sys.argv[1:])))
            print(f"{y:.4f}")
    """)


def test_new_metrics_in_each_short_epoch_do_not_trace_the_step_again(project):
    project.converts_faithfully(
        MODEL
        + textwrap.dedent("""
            for epoch in range(8):
                mean = tf.keras.metrics.Mean()
                for x in tf.unstack(tf.ones([3, 2, 3])):
                    with tf.GradientTape() as tape:
                        loss = tf.reduce_mean(tf.square(model(x) - 1.0))
                    optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights))
                    mean.update_state(loss)
                print(f"{mean.result():.4f}")
        """)
    )
    assert "\n@tf.function" in project.read()
    assert " @tf.function" not in project.read()
