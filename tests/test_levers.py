"""Each lever's rewrite is right. Whether it is faster is for the benchmark to say, so the choice is given here."""

import pytest
from conftest import assert_same_text

from tfmigrate.pipeline import chunking
from tfmigrate.pipeline.convert import convert
from tfmigrate.results import Conversion, Place, Timing
from tfmigrate.source import write

TIMING = Timing(1e-2, 1e-3, 9, 11, 0.1, 1, 10)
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


def converted_with(project, source, region, *levers):
    project.write(source)
    before = [project.output(), project.output("other")]
    chosen = {region: Conversion(Place("job.py", 0, 1), "", (), (), "workload", timing=TIMING, levers=levers)}
    outcome = convert(project.options(min_speedup=1.1), project.servers, chosen)
    write.write(project.root, outcome.files)
    assert_same_text(project.output(), before[0])
    assert_same_text(project.output("other"), before[1])
    (conversion,) = outcome.conversions
    return conversion


def test_a_long_loop_goes_into_the_graph_under_xla(project):
    conversion = converted_with(project, SERIES, "job.py::step", "vectorize", "graph loops", "xla")
    assert "@tf.function(jit_compile=True)" in project.read()
    assert "for i in tf.range(1, 20):" in project.read()
    assert any("XLA" in note for note in conversion.notes)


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
    converted_with(project, source, "job.py::step", "vectorize", "no graph")
    assert "tf.function" not in project.read()
    assert "for row in" not in project.read()


@pytest.mark.parametrize(
    "levers", [(chunking.CHUNKS,), (chunking.CHUNKS, chunking.XLA_CHUNKS)], ids=["graph", "xla"]
)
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
    conversion = converted_with(project, source, "job.py::|for i in range(STEPS):|0", "vectorize", *levers)
    assert "100 steps a call in train_steps" in conversion.steps


@pytest.mark.parametrize(
    "after", ["if loss < 0.5: break", "seen.append(w.numpy())"], ids=["early stop", "reads a variable"]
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
    converted_with(project, source, "job.py::|for i in range(150):|0", "vectorize", chunking.CHUNKS)
    assert "TensorArray" not in project.read()


def test_a_slight_graph_can_lose_its_decorator(project):
    source = """
        @tf.function
        def step(a, b):
            return tf.maximum(a, b)

        for i in range(5):
            print(f"{step(tf.constant(2.0), tf.constant(float(i))):.1f}")
    """
    assert converted_with(project, source, "job.py::step").steps == ("took the decorator off",)
    assert "tf.function" not in project.read()


def test_timing_gives_a_verdict_with_its_figures(project):
    outcome = project.write(SERIES.replace("for i in range(4)", "for i in range(40)")).convert(
        min_speedup=1000, xla=False
    )
    (finding,) = [finding for finding in outcome.kept_eager if finding.region == "step"]
    assert (finding.rule, outcome.files) == ("not-faster", ())
    assert "not clearly above 1000x" in finding.message
