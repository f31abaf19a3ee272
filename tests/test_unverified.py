"""`--no-verify` converts what analysis shows, and writes nothing that rests on a type that only a run would show."""

import pytest
from conftest import assert_same_text

# It converts whatever becomes of the function under test.
SOUND = """
def bend(x):
    return tf.reduce_sum(tf.tanh(x) * tf.exp(-x))

print(f"{bend(tf.ones(3)):.3f}")
"""
# Each runs eagerly, and would fail or differ under a bare decorator.
PROGRAMS = {
    "mask of unknown dtype": """
def error(wanted, got):
    keep = 1 - np.equal(wanted, 0)
    return tf.reduce_mean(tf.square(tf.tanh(got) - wanted) * keep)

print(f"{error(tf.constant([0.0, 1.0, 2.0]), tf.ones(3)):.3f}")
""",
    "array from a file": """
import pickle

def score(x, weights):
    return tf.reduce_sum(tf.tanh(x) * tf.exp(-x) * weights)

print(f"{score(tf.ones(3), pickle.loads(pickle.dumps(np.ones(3)))):.3f}")
""",
    "one caller is not known": """
import pickle

def score(x, weights):
    return tf.reduce_sum(tf.tanh(x) * tf.exp(-x) * weights)

print(f"{score(tf.ones(3), tf.ones(3)):.3f}")
print(f"{score(tf.ones(3), pickle.loads(pickle.dumps(np.ones(3)))):.3f}")
""",
    "handed on": """
def score(weights):
    return tf.reduce_sum(tf.tanh(tf.ones(3)) * tf.exp(tf.ones(3)) * weights)

print(f"{score(tf.ones(3)):.3f}", [f"{own:.3f}" for own in map(score, np.ones([2, 3]))])
""",
    "number that meets a float64": """
import pickle

table = pickle.loads(pickle.dumps(tf.ones(3, tf.float64)))

def score(rate):
    return tf.reduce_sum(tf.tanh(tf.abs(table)) * rate) + tf.reduce_sum(tf.exp(table))

for step in range(1, 4):
    print(f"{score(np.float32(0.5) / step):.3f}")
""",
    "variable from a file": """
import pickle

limit = pickle.loads(pickle.dumps(tf.Variable(2.0)))

def score(x):
    return tf.reduce_sum(tf.tanh(x) * tf.exp(-x)) * float(limit)

print(f"{score(tf.ones(3)):.3f}")
""",
    "model with two outputs": """
start = tf.keras.Input([3])
model = tf.keras.Model(start, [tf.keras.layers.Dense(n, kernel_initializer="ones")(start) for n in (1, 2)])

def score(x):
    return tf.add_n([tf.reduce_mean(tf.square(output)) for output in model(x)])

print(f"{score(tf.ones([2, 3])):.3f}")
""",
    "object that is no metric": """
class Tally:
    count = 0

    def update_state(self, value):
        self.count += 1

def score(x, tally):
    tally.update_state(tf.reduce_sum(tf.tanh(x) * tf.exp(-x)))
    return tf.reduce_sum(tf.square(x))

tally = globals()["Tally"]()
for _ in range(3):
    score(tf.ones(3), tally)
print(tally.count)
""",
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_written_program_does_the_same(project, name):
    before = project.write(PROGRAMS[name] + SOUND).output()
    outcome = project.convert(verify=False)
    assert "bend" in [conversion.region for conversion in outcome.conversions]
    assert_same_text(project.output(), before)


def test_the_report_names_what_is_not_known(project):
    source = "def score(x):\n    return tf.reduce_sum(tf.tanh(x) * tf.exp(-x))\n"
    outcome = project.write(source + SOUND).convert(verify=False)
    assert [conversion.region for conversion in outcome.conversions] == ["bend"]
    (finding,) = outcome.kept_eager
    assert finding.region == "score" and "Only a run would show what `x` is" in finding.message


def test_each_graph_that_draws_under_a_seed_takes_its_own(project):
    body = "(x):\n    return tf.reduce_sum(tf.tanh(x) * tf.exp(noisy(x)))\n"
    noisy = "def noisy(x):\n    return tf.abs(tf.sin(tf.cos(x)) + tf.random.normal(tf.shape(tf.tanh(x))))\n"
    calls = "print(first(tf.ones(3)), second(tf.ones(3)))\n"
    project.write(f"tf.random.set_seed(0)\n{noisy}def first{body}def second{body}{calls}")
    notes = [note for own in project.convert(verify=False).conversions for note in own.notes]
    assert sum("sets a seed" in note for note in notes) == project.read().count("get_seed(") == 2
