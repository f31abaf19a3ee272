"""A region that the main thread shares with other threads or processes."""

import textwrap

import pytest
from conftest import USUAL
from test_rules import rules_that_fire
from test_whole_run import DECORATOR, evidence, rejection

from tfmigrate.report import wording
from tfmigrate.results import NotCompared

THREADED = """
    from concurrent.futures import ThreadPoolExecutor
    rate = 1.0

    def step(x):
        return rate * x

    step(tf.ones(2))
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(step, [tf.ones(size) for size in (2, 3, 4, 5) * 5]))
        rate = {rate}
        pool.submit(step, tf.ones(3)).result()
        rate = 1.0
"""


def test_a_graph_that_another_thread_traced_is_guarded(project):
    assert "`rate` was 1.0 at the trace" in rejection(project, THREADED.format(rate=0.5), DECORATOR)


def test_calls_from_other_threads_are_named(project):
    found = evidence(project, THREADED.format(rate=1.0), DECORATOR)
    assert not found.differences
    assert found.coverage["job.py::step"].not_compared == (NotCompared("its calls", "other threads"),)


SHARED = """
import functools
import multiprocessing as mp
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

def step(x):
    return tf.reduce_sum(tf.tanh(x * x))

def trial(scale, seed):
    return float(step(tf.eye(2) * scale))

step(tf.eye(2))
"""
WORKERS = {
    "pool": ("with mp.Pool() as pool:\n    pool.starmap(trial, [(1, 2)])", True),
    "partial": ("ProcessPoolExecutor().submit(functools.partial(trial, 1), 2)", True),
    "context": ("mp.get_context('fork').Process(target=lambda: trial(1, 2)).start()", True),
    "subclass": ("class Actor(mp.Process):\n    def run(self):\n        trial(1, 2)\nActor().start()", True),
    "spawn": ("mp.get_context('spawn').Pool().starmap(trial, [(1, 2)])", False),
    "other work": ("mp.Pool().map(abs, [trial(1, 2)])", False),
    "threads": (
        "mp.Pool().map(abs, [1])\nwith ThreadPoolExecutor() as pool:\n    pool.submit(trial, 1, 2)",
        False,
    ),
    "dataset": ("mp.Pool().map(abs, [1])\ntf.data.Dataset.range(3).batch(1).map(step)", False),
}


@pytest.mark.parametrize(("sending", "is_forked"), WORKERS.values(), ids=WORKERS)
def test_code_that_a_forked_process_runs_stays_eager(sending, is_forked):
    assert ("forked-worker" in rules_that_fire(textwrap.dedent(SHARED + sending))) == is_forked


HANDLER = """
    from concurrent.futures import ThreadPoolExecutor
    table, answered = tf.Variable(np.linspace(-1, 1, 24, dtype="float32").reshape(8, 3)), []

    def score(tokens):
        answered.append(len(tokens))
        return tf.reduce_sum(tf.nn.softmax(tf.tanh(tf.gather(table, tokens)) * 2.0)[:, 0])

    def handle(size):
        return float(score(tf.constant(list(range(size)))))

    with ThreadPoolExecutor(4) as pool:
        print(*(f"{own:.4f}" for own in pool.map(handle, [1, 8, 5] * 4 if sys.argv[1:] else [2, 3] * 12)))
    print(sorted(answered))
"""
GENERATOR = """
    def step(row):
        return tf.math.log1p(tf.square(tf.cumsum(row) - tf.reduce_mean(row)))

    def rows():
        for start in range(5 if sys.argv[1:] else 24):
            yield step(tf.constant([start, 1.0, 2.0]))

    data = tf.data.Dataset.from_generator(rows, output_signature=tf.TensorSpec([3])).batch(4).prefetch(1)
    for batch in data:
        print(f"{batch.numpy().sum():.4f}")
"""


@pytest.mark.parametrize("source", [HANDLER, GENERATOR], ids=["pool", "tf.data"])
def test_what_only_other_threads_call_is_converted_and_compared(project, source):
    outcome = project.converts_faithfully(source)
    assert all(conversion.coverage.calls_compared >= 20 for conversion in outcome.conversions)
    assert project.check().passed


def test_a_wrong_graph_in_another_thread_is_rejected(project):
    edits = [DECORATOR, ("tf.square", "tf.abs")]
    assert "the result" in rejection(project, GENERATOR, *edits)


def test_the_report_gives_the_delay_of_a_first_request(project):
    conversion = project.converts_with(HANDLER, "job.py::score", *USUAL)
    assert "Its first call waits 0.10 s. Any other takes 1.0 ms, where it took 10.0 ms." in wording.details(
        conversion
    )


REPLICAS = """
    cpu = tf.config.list_physical_devices("CPU")[0]
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
    tf.keras.utils.set_random_seed(0)
    rows = np.random.normal(size=(21 if sys.argv[1:] else 32, 4)).astype("float32")
    data = strategy.experimental_distribute_dataset(tf.data.Dataset.from_tensor_slices(rows).batch(4))
    with strategy.scope():
        weights = tf.Variable(tf.ones(4))
        optimizer = tf.keras.optimizers.SGD(0.1, momentum=0.5)
    scale = 1.0

    def on_replica(x):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(tf.square(tf.linalg.matvec(x, weights) - x[:, 0])) / 4 * scale
        optimizer.apply_gradients([(tape.gradient(loss, weights), weights)])
        return loss
{rest}
"""
EAGER_REPLICAS = """
    for batch in data:
        losses = strategy.run(on_replica, args=(batch,))
        print(f"{float(strategy.reduce('SUM', losses, axis=None)):.4f}")
"""
STALE_REPLICAS = """
    @tf.function
    def step(batch):
        return strategy.reduce("SUM", strategy.run(on_replica, args=(batch,)), axis=None)

    for batch in data:
        print(f"{float(step(batch)):.4f}")
        scale *= 0.5
"""


def test_a_step_of_replicas_goes_into_one_graph(project):
    assert not project.converts_faithfully(REPLICAS.format(rest=EAGER_REPLICAS)).unreached
    assert "strategy.run(" in project.read().partition("@tf.function")[2].partition("for batch")[0]


def test_check_follows_a_graph_into_its_replicas(project):
    outcome = project.write(REPLICAS.format(rest=STALE_REPLICAS)).check()
    assert any("`scale`" in bug.message for bug in outcome.failures)
