"""What a run leaves in files, logs and stderr is compared at its end, and what is incidental there is not."""

import json

import pytest
from test_whole_run import DECORATOR, evidence, rejection

from tfmigrate.report import data, markdown, page, wording
from tfmigrate.results import NotCompared

PROGRAM = """
import csv, datetime, json, logging, os, pickle, tempfile, time, uuid, warnings

def step(x):
    return tf.reduce_sum(tf.tanh(x) * x)

losses = [float(step(tf.ones(3) * i)) for i in range(4)]
count = 6
{writes}
"""
WRONG = ("count = 6", "count = 0")
SUMMARY = """
with tf.summary.create_file_writer("tb").as_default():
    tf.summary.write("count", float(count), step=1)
"""
MODEL = """
model = tf.keras.Sequential([tf.keras.Input([1]), tf.keras.layers.Dense(1)])
model.weights[1].assign([count])
model.save("model.keras")
model.weights[1].assign([1.0])
"""
OUTPUTS = {
    "open file": (
        "file = open('a.csv', 'w'); csv.writer(file).writerow([250, count])",
        "a.csv has '250,0' in",
    ),
    "logging": (
        "logging.basicConfig(format='%(asctime)s %(message)s'); logging.error('%d columns', count)",
        "stderr has '<time> 0 columns'",
    ),
    "npz": ("np.savez('a.npz', losses=losses, counts=[1, count])", "`counts` in a.npz at [1] is 0, not 6"),
    "checkpoint": (
        "v = tf.Variable(count); tf.train.Checkpoint(v=v).save('run/c'); v.assign(1)",
        "`v` in run/c-1.index is 0, not 6",
    ),
    "dated folder": (
        "os.mkdir(run := f'{datetime.datetime.now():%m%d_%H%M%S}-{uuid.uuid4().hex[:6]}')\n"
        "json.dump({'id': run, 'pid': os.getpid(), 'count': count}, open(run + '/a.json', 'w'))",
        '"count": 0',
    ),
    "keras": (MODEL, "in model.keras at [0] is 0, not 6"),
    "summary": (SUMMARY, "`count` in tb/events.out.tfevents at [0] is 0, not 6"),
    "temporary": ("np.save(tempfile.mkdtemp() + '/a.npy', count)", "/a.npy is 0, not 6"),
    "missing": ("count and open('done', 'w').close()", "only the original wrote done"),
    "name": ("open(f'best_{count}.txt', 'w').close()", "wrote best_0.txt in place of best_6.txt"),
}


@pytest.mark.parametrize(("writes", "said"), OUTPUTS.values(), ids=OUTPUTS)
def test_a_count_that_differs_only_in_what_is_written_is_found(project, writes, said):
    assert said in rejection(project, PROGRAM.format(writes=writes), DECORATOR, WRONG)


INCIDENTAL = """
from absl import logging as absl_logging
from rich.logging import RichHandler
began = datetime.datetime.now()
os.makedirs(run := f"runs/{began:%Y%m%d-%H%M%S}_{uuid.uuid4().hex[:5]}")
logging.basicConfig(
    level=logging.INFO,
    format="%(asctime)s %(process)d [%(lineno)d] %(relativeCreated)d %(message)s",
    handlers=[logging.StreamHandler(), logging.FileHandler(f"{run}/train.log"), RichHandler()],
    force=True,
)
for size in range(1, 8):
    logging.info("loss %.7f in %s", step(tf.ones(size)), os.getcwd())
absl_logging.warning("in process %d, with %s", os.getpid(), tempfile.mkdtemp())
warnings.warn("nearly done")
took = round((datetime.datetime.now() - began).total_seconds(), 1)
json.dump({"losses": losses, "took": took, "at": time.time_ns()}, open(f"{run}/a.json", "w"), indent=2)
np.save("losses.npy", losses)
module = tf.Module()
module.weight = tf.Variable(losses)
tf.train.CheckpointManager(tf.train.Checkpoint(module), "checkpoints", 1).save()
tf.saved_model.save(module, "export")
pickle.dump(losses, open("losses.pkl", "wb"), protocol=0)

class Trap:
    def __reduce__(self):
        return os.abort, ()

np.savez("objects.npz", losses=losses, trap=np.array([Trap()]))
"""


def test_what_is_incidental_is_no_objection_and_what_was_left_out_is_named(project):
    rounding = ("tf.tanh(x) * x)", "tf.tanh(x) * x) * 1.000001")
    found = evidence(project, PROGRAM.format(writes=INCIDENTAL), DECORATOR, rounding)
    assert not found.differences
    seen = found.coverage["job.py::step"]
    assert seen.end_compared == "partly"
    assert NotCompared("losses.pkl", "format") in seen.not_compared
    assert NotCompared("objects.npz", "other contents") in seen.not_compared
    assert not [item for item in seen.not_compared if "losses.npy" in item.what or "checkpoints" in item.what]


def test_rounding_that_compounds_is_allowed_for_in_files(project):
    source = """
        state = tf.Variable([0.3, 0.4])

        def step():
            state.assign(3.9 * state * (1 - state))
            return state + 0.0

        history = [step().numpy() for _ in range(120)]
        np.savetxt("history.csv", history, delimiter=",")
        np.save("history.npy", history)
    """
    found = evidence(project, source, DECORATOR, ("state * (1 - state)", "(state - state * state)"))
    assert not found.differences
    left_out = found.coverage["job.py::step"].not_compared
    assert {NotCompared("history.csv", "rounding"), NotCompared("history.npy", "rounding")} <= set(left_out)


def test_every_report_names_what_was_not_compared(project):
    (project.root / "cache").mkdir()
    writes = "open('<b>_1.bin', 'wb').write(bytes(1) + os.urandom(8)); np.save('cache/a.npy', losses)"
    outcome = project.write(PROGRAM.format(writes=writes)).convert(writable=("cache",))
    (conversion,) = json.loads(data.as_json(outcome))["conversions"]
    assert conversion["not_compared"] == [
        {"what": "<b>_1.bin", "why": "format"},
        {"what": "cache", "why": "shared"},
    ]
    assert "Not compared: <b>_1.bin (other bytes" in wording.evidence(outcome.conversions[0])
    assert r"Not compared: \<b\>\_1.bin" in markdown.as_markdown(outcome)
    assert "Not compared: &lt;b&gt;_1.bin" in page.as_html(outcome)


def test_the_files_of_a_run_that_is_too_long_are_named(project):
    source = """
        def step(x):
            return tf.tanh(x) * x

        for _ in range(10**9):
            print(step(tf.ones(3)).numpy(), file=open("last.txt", "w"))
    """
    seen = evidence(project, source, DECORATOR, budget=30).coverage["job.py::step"]
    assert (seen.end_compared, seen.not_compared) == ("too long", (NotCompared("last.txt", "too long"),))


def test_variables_that_are_left_out_are_named(project):
    writes = "table = tf.Variable(tf.zeros([33_000_000])); [tf.Variable([1.0]) for _ in range(count)]"
    found = evidence(project, PROGRAM.format(writes=writes), DECORATOR, WRONG)
    assert found.coverage["job.py::step"].not_compared == (
        NotCompared("1 of the variables", "too large"),
        NotCompared("variable (1,)", "no twin"),
    )
