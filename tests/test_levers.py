"""Each lever's rewrite is right."""

import pytest
from conftest import USUAL

from tfmigrate.levers import chunks

SERIES = """
    def step(x):
        term = total = tf.eye(3)
        for i in range(1, 20):
            term = tf.matmul(x, term) / i
            total += term
        return total

    for i in range(4):
        print(f"{tf.norm(step(tf.fill([3, 3], 0.1 * i))):.4f}")
"""


def test_a_long_loop_goes_into_the_graph_under_xla(project):
    conversion = project.converts_with(SERIES, "job.py::step", *USUAL, "graph loops", "xla")
    assert "@tf.function(jit_compile=True)" in project.read()
    assert "for i in tf.range(1, 20):" in project.read()
    assert "xla" in conversion.levers


def test_vectorized_and_still_eager(project):
    source = """
        def step(x):
            total = 0.0
            for row in x:
                total += tf.reduce_mean(row)
            return total

        for rows in (2, 5, 3):
            print(f"{step(tf.ones([rows, 4])):.4f}")
    """
    project.converts_with(source, "job.py::step", "no graph")
    assert "tf.function" not in project.read()
    assert "for row in" not in project.read()


@pytest.mark.parametrize("levers", [("chunks",), ("chunks", "xla")], ids=["graph", "xla"])
def test_steps_run_in_chunks_with_a_short_last_one(project, levers):
    source = """
        STEPS = 7 if sys.argv[1:] else 230
        rng = np.random.default_rng(0)
        data = rng.normal(size=(64, 2)).astype("float32")
        w, losses = tf.Variable([1.0, 2.0]), []
        for i in range(STEPS):
            x = data[rng.integers(0, 64, 8)]
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean(tf.square(w * x - x))
            w.assign_sub(0.01 * tape.gradient(loss, w))
            losses.append(loss.numpy())
            if i % 50 == 3:
                print(i, f"{loss:.4f}")
        print(i, len(losses), f"{loss:.4f} {w[1]:.4f} {rng.random():.4f}")
    """
    conversion = project.converts_with(source, "job.py::|for i in range(STEPS):|0", *USUAL, then=levers)
    assert "100 steps a call in train_steps" in conversion.steps


@pytest.mark.parametrize(
    "after", ["if w < 2: break", "seen.append(w.numpy())"], ids=["stops by a variable", "reads a variable"]
)
def test_steps_that_python_watches_do_not_run_in_chunks(project, after):
    source = f"""
        w, seen = tf.Variable(9.0), []
        for i in range(150):
            with tf.GradientTape() as tape:
                loss = tf.square(w - 1.0)
            w.assign_sub(0.01 * tape.gradient(loss, w))
            {after}
        print(i, f"{{w.numpy():.3f}} {{np.sum(seen):.1f}}")
    """
    project.converts_with(source, "job.py::|for i in range(150):|0", *USUAL, then=("chunks",))
    assert "TensorArray" not in project.read()


STOPPING = """
    w, seen = tf.Variable(9.0), []
    tolerance = {other} if sys.argv[1:] else 0.01

    def step():
        with tf.GradientTape() as tape:
            loss = tf.square(w - 1.0)
        w.assign_sub(0.01 * tape.gradient(loss, w))
        return loss

    for i in range(330):
        {first}
        if {test}:
            print("converged", i, f"{{w.numpy():.4f}}")
            break
        seen.append(float(loss))
    print(i, len(seen), f"{{loss:.4f}} {{w.numpy():.4f}}")
"""


@pytest.mark.parametrize(
    ("first", "test", "other", "levers"),
    [
        ("loss = step()", "loss < tolerance", 100.0, ("chunks", "xla")),
        ("loss = step().numpy()", "loss <= tolerance", -1.0, ("chunks",)),
    ],
    ids=["at once", "never"],
)
def test_a_chunk_ends_at_the_step_that_stops_the_loop(project, first, test, other, levers):
    source = STOPPING.format(first=first, test=test, other=other)
    project.converts_with(source, "job.py::step", *USUAL, then=levers)
    assert "and not done:" in project.read()


def test_tiny_steps_run_in_long_chunks_whose_numbers_are_read_at_once(project, monkeypatch):
    monkeypatch.setattr(chunks, "_LONG_SIZE", 110)  # which even a slow machine's first run gets past
    source = """
        w, losses = tf.Variable(9.0), []
        for i in range(3 if sys.argv[1:] else 250):
            with tf.GradientTape() as tape:
                loss = tf.square(w - 1.0)
            w.assign_sub(0.001 * tape.gradient(loss, w))
            losses.append(loss.numpy())
            if i % 100 == 0:
                print(f"{loss:.3f} {loss.numpy():.2f}", round(float(loss), 2))
        print(len(losses), type(losses[-1]), f"{np.mean(losses):.3f}")
    """
    region = "job.py::|for i in range(3 if sys.argv[1:] else 250):|0"
    conversion = project.converts_with(source, region, *USUAL, then=("chunks",))
    assert "110 steps a call in train_steps" in conversion.steps
    assert "zip(chunk, loss_steps.numpy())" in project.read()


def test_a_rate_that_decays_becomes_a_tensor_once_a_chunk(project):
    source = """
        w, rate = tf.Variable(9.0), 0.01
        for i in range(3 if sys.argv[1:] else 230):
            with tf.GradientTape() as tape:
                loss = tf.square(w - 1.0)
            w.assign_sub(rate * tape.gradient(loss, w))
            if i % 70 == 1:
                print(f"{loss:.4f} {rate:.6f}")
            rate *= 0.99
        print(f"{w.numpy():.4f} {rate:.6f}")
    """
    region = "job.py::|for i in range(3 if sys.argv[1:] else 230):|0"
    project.converts_with(source, region, *USUAL, then=("chunks",))
    assert "tf.constant(rate_steps, " in project.read()


@pytest.mark.parametrize(
    ("other", "axes"),
    [
        ("tf.ones([3, 1])", "axis=1)"),
        ("2.0 * batch((2, 2))", "axis=list("),
        ("tf.constant(rng.random((2, 2, 3)), tf.float32)", "axis=list("),
    ],
    ids=["one rank", "a shape that is passed in", "two ranks"],
)
def test_an_axis_is_spelled_out_where_every_caller_gives_one_rank(project, other, axes):
    project.write(f"""
        rng = np.random.default_rng(0)

        def batch(shape):
            return tf.zeros(shape)

        def load():
            return tf.constant(rng.normal(size=(4, 4)).astype("float32") / 2)

        def step(x):
            total = 0.0
            for row in x:
                total += tf.reduce_mean(row)
            return total

        for _ in range(3):
            step(load())
        if sys.argv[1:]:
            step({other})
    """)
    assert axes in project.variants("job.py::step")[0]


def test_a_threshold_that_moves_is_not_left_to_a_chunk(project):
    source = STOPPING.format(first="loss = step(); tolerance *= 1.1", test="loss < tolerance", other=1.0)
    project.converts_with(source, "job.py::step", *USUAL, then=("chunks",))
    assert "TensorArray" not in project.read()


BATCHES = """
    n, size = (3 if sys.argv[1:] else 422), 4
    rng = np.random.default_rng(0)
    xs, ys = rng.normal(size=(2, n)).astype("float32")
    w = tf.Variable(3.0)

    def step(x, y):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.square(w * x - y))
        w.assign_sub(0.01 * tape.gradient(loss, w))
        return {{"loss": loss, "bias": tf.reduce_mean(y)}}

    for epoch in range(2):
        order, history = rng.permutation(n), []
        for i in {steps}:
            {batch}
            metrics = step(x, y)
            history.append({{name: round(float(value), 2) for name, value in metrics.items()}})
        print(len(history), history[-2:], f"{{w.numpy():.4f}}")
"""


@pytest.mark.parametrize(
    ("steps", "batch", "levers"),
    [
        ("range(0, len(xs), size)", "x, y = xs[i : i + size], ys[i : i + size]", ("chunks", "xla")),
        (
            "range((n + 3) // size)",
            "start = i * size; rows = order[start : start + size]; x, y = xs[rows], ys[rows]",
            ("chunks",),
        ),
    ],
    ids=["strided", "shuffled"],
)
def test_chunks_take_sliced_batches_with_a_short_last_one_and_give_dicts(project, steps, batch, levers):
    project.converts_with(BATCHES.format(steps=steps, batch=batch), "job.py::step", *USUAL, then=levers)
    assert "for chunk in chunks:" in project.read()


def test_slices_that_grow_are_not_stacked(project):
    source = BATCHES.format(steps="range(0, n, 100)", batch="x, y = xs[i : i + size][: i + 1], ys[:1]")
    project.converts_with(source, "job.py::step", *USUAL, then=("chunks",))
    assert "TensorArray" not in project.read()


def test_a_slight_graph_can_lose_its_decorator(project):
    source = """
        @tf.function
        def step(a, b):
            return tf.maximum(a, b)

        for i in range(5):
            print(f"{step(tf.constant(2.0), tf.constant(float(i))):.1f}")
    """
    assert project.converts_with(source, "job.py::step", "no decorator").steps == ("took the decorator off",)
    assert "tf.function" not in project.read()


def test_timing_gives_a_verdict_with_its_figures(project):
    # Long enough for the step to be most of the run, on a busy machine too.
    source = SERIES.replace("range(1, 20)", "range(1, 100)").replace("range(4)", "range(80)")
    outcome = project.write(source.replace("0.1 * i", "0.01 * i")).convert(min_speedup=1000, xla=False)
    (finding,) = [finding for finding in outcome.kept_eager if finding.region == "step"]
    assert (finding.rule, outcome.files) == ("not-faster", ())
    assert "not clearly above 1000x" in finding.message


def test_chunks_carry_tensors_and_a_decaying_rate(project):
    source = """
        STEPS = 3 if sys.argv[1:] else 230
        x, v, rate = tf.ones(3), tf.zeros(3), 0.1
        for i in range(STEPS):
            gap = x - 2.0
            v = 0.5 * v - rate * gap
            x = x + v
            rate *= 0.98
            if i % 100 == 2:
                print(i, f"{rate:.5f}", gap.numpy().round(3))
        print(f"{rate:.6f} {x[0]:.4f} {v[0]:.4f} {gap[0]:.4f}")
    """
    project.converts_with(source, "job.py::|for i in range(STEPS):|0", *USUAL, then=("chunks",))
    assert "def loop_steps(" in project.read()


LOGGING_STEP = """
    w, rng = tf.Variable(3.0), np.random.default_rng(0)

    def train_step(x, step):
        '''One update.'''
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.square(w * x - x))
        w.assign_sub(0.01 * tape.gradient(loss, w))
        if step % 100 == 1:
            print(step, f"{loss:.4f}")

    for step in range(2 if sys.argv[1:] else 230):
        train_step(rng.normal(size=4).astype("float32"), step)
"""


def test_a_step_that_logs_runs_in_chunks(project):
    project.converts_with(LOGGING_STEP, "job.py::train_step", *USUAL, then=("chunks",))
    assert "def train_step(x):\n    '''One update.'''" in project.read()
    assert "def train_steps(" in project.read()


@pytest.mark.parametrize("more", ["train_step(np.ones(4, 'float32'), 1)", "loss = 0"], ids=["caller", "name"])
def test_a_step_keeps_its_python_if_other_code_would_notice(project, more):
    project.converts_with(f"{LOGGING_STEP}    {more}\n", "job.py::train_step", *USUAL, then=("chunks",))
    assert "def train_step(x, step):" in project.read()


def test_a_methods_chunks_are_a_method(project):
    source = """
        class Trainer:
            def __init__(self):
                self.w = tf.Variable(3.0)

            def fit(self, steps):
                for i in range(steps):
                    with tf.GradientTape() as tape:
                        loss = tf.square(self.w - 1.0)
                    self.w.assign_sub(0.01 * tape.gradient(loss, self.w))
                print(f"{self.w.numpy():.4f}")

        Trainer().fit(5 if sys.argv[1:] else 230)
    """
    project.converts_with(source, "job.py::Trainer.fit|for i in range(steps):|0", *USUAL, then=("chunks",))
    assert "    def _train_steps(self, count):" in project.read()


def test_layers_that_build_themselves_verify_under_xla(project):
    project.write("""
        model = tf.keras.Sequential([tf.keras.layers.Dense(3), tf.keras.layers.Dropout(0.5)])

        def step(x):
            return tf.reduce_sum(model(x, training=True))

        for _ in range(3):
            step(tf.ones([2, 2]))
    """)
    assert project.convert_with("job.py::step", *USUAL, "graph loops", "xla").conversions
    assert "jit_compile=True" in project.read()


def test_the_little_work_of_a_rare_log_line_stays_in_python(project):
    outcome = project.converts_faithfully("""
        x = tf.ones(3)
        for i in range(60):
            x = tf.tanh(x * 2.0) + 0.1
            if i % 50 == 0:
                print(f"{tf.norm(x).numpy():.3f}")
    """)
    assert project.read().count("@tf.function") == 1
    assert outcome.kept_eager == ()


@pytest.mark.parametrize(
    ("bounds", "test"),
    [
        ("STEPS", "i % EVERY"),
        ("STEPS", "(i + 1) % 20"),
        ("1, STEPS", "i % 20"),
        ("1, STEPS", "(i + 1) % EVERY"),
    ],
)
def test_chunks_end_at_a_log_line_that_reads_the_weights(project, bounds, test):
    source = f"""
        EVERY = 20
        STEPS = {22 if "EVERY" in test else 0} if sys.argv[1:] else 130
        w, rng = tf.Variable(9.0), np.random.default_rng(0)

        def step(x):
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean(tf.square(w - x))
            w.assign_sub(0.01 * tape.gradient(loss, w))
            return loss

        for i in range({bounds}):
            loss = step(rng.normal(size=2).astype("float32")).numpy()
            if {test} == 0:
                print(i, f"{{loss:.3f}} {{w.numpy():.4f}} {{rng.random():.3f}}")
        print(f"{{w.numpy():.4f}}")
    """
    project.converts_with(source, "job.py::step", *USUAL, then=("chunks",))
    assert "# Each chunk ends with a step" in project.read()


@pytest.mark.parametrize(
    ("header", "is_known"),
    [
        ("for i in range(400)", True),
        ("for i, _ in enumerate([0] * 400)", True),
        ("for i in iter(range(400))", False),
    ],
)
def test_a_run_that_was_cut_short_is_expected_to_make_the_calls_that_its_loop_has(project, header, is_known):
    project.write(f"import time\n{header}:\n    time.sleep(0.05)\n    tf.ones(2) + 1\n")
    with project.observed() as runner:
        (baseline,), (activity,) = runner.baselines, runner.observations.activity.values()
    assert not baseline.is_whole
    expected = baseline.expected_runs(activity.runs, activity.left_out[0], 1800)
    assert 400 <= expected < 450 if is_known else expected > 450


def test_a_loop_of_many_lengths_is_traced_for_all_of_them_at_once(project):
    project.write("""
        def step(x):
            h = tf.zeros([])
            for t in range(x.shape[0]):
                h = tf.tanh(h + x[t])
            return h

        for length in range(2, 12):
            step(tf.ones(length))
    """)
    plans = project.variants("job.py::step")
    assert plans and all("reduce_retracing=True" in plan for plan in plans)


LOADER = """
    rng, rows, scores = np.random.default_rng(0), 3, []
    grows = bool(sys.argv[1:])

    def load_batch():
        {loading}

    def step(x):
        return tf.reduce_sum(tf.tanh(x) * tf.cos(x))

    for i in range(130):
        score = step(load_batch())
        scores.append(score.numpy())
        {after}
    print(f"{{min(scores):.4f}} {{max(scores):.4f}} {{rng.random():.4f}}")
"""
DRAWN = "return tf.constant(rng.random((rows, 2), dtype=np.float32))"


def test_chunks_take_their_inputs_from_a_function(project):
    project.converts_with(LOADER.format(loading=DRAWN, after=""), "job.py::step", *USUAL, then=("chunks",))
    assert "batch = load_batch()" in project.read()
    assert "def load_batch():" in project.read()


@pytest.mark.parametrize(
    ("loading", "after"),
    [
        (DRAWN, "rows += grows"),
        (f"global rows; rows += grows; {DRAWN}", ""),
        (DRAWN.replace("rows", "rng.integers(3, 4 + grows)"), ""),
        (DRAWN.replace("rows", "rng.integers(3, 4 + grows, size=1)[0]"), ""),
        (DRAWN.replace("rows", "2 if grows and len(scores) % 2 else 3"), ""),
        (DRAWN.replace("rows", "3 + grows * i"), ""),
    ],
    ids=["the loop", "the function", "a draw", "an item of a draw", "a choice", "the counter"],
)
def test_a_function_whose_batches_may_change_size_is_not_chunked(project, loading, after):
    source = LOADER.format(loading=loading, after=after)
    project.converts_with(source, "job.py::step", *USUAL, then=("chunks",))
    assert "chunk" not in project.read()


@pytest.mark.parametrize("loop", ["for row in x:", "for i in range(len(x)):\n                row = x[i]"])
def test_rows_are_not_compiled_for_a_caller_that_may_pass_none(project, loop):
    source = f"""
        def step(x):
            h = tf.zeros([2])
            {loop}
                h = tf.tanh(h + row)
            return h

        for _ in range(3):
            print(step(tf.ones([40, 2])).shape)
    """
    assert any("jit_compile" in text for text in project.write(source).variants("job.py::step"))
    texts = project.write(source + "    if sys.argv[1:]: step(tf.ones([0, 2]))").variants("job.py::step")
    assert not any("jit_compile" in text and ("tf.range" in text or "in x:" in text) for text in texts)


def test_inputs_that_numpy_computes_from_a_draw_run_in_chunks(project):
    source = """
        rng, w = np.random.default_rng(0), tf.Variable([1.0, 2.0])
        for step in range(7 if sys.argv[1:] else 230):
            x = rng.normal(size=(8, 2)).astype("float32")
            y = np.sin(x).sum(axis=1)
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean(tf.square(tf.reduce_sum(x * w, 1) - y))
            w.assign_sub(0.01 * tape.gradient(loss, w))
        print(w.numpy().round(3))
    """
    region = "job.py::|for step in range(7 if sys.argv[1:] else 230):|0"
    project.converts_with(source, region, *USUAL, then=["chunks"])
    assert "first_step" in project.read()
