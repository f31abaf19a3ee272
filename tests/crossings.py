"""Small random training programs with Python under the tape: feeds, drains and both at once, at any depth.

The run that the tool sees takes no argument. `other` has other sizes and counts, and flips a flag on the way.
"""

import random
import textwrap

# `$` is the object that holds the Python state, and `z` the tensor at hand.
OPERATIONS = {
    "mixup": "order = np.random.permutation(len(z))\nz = 0.7 * z + 0.3 * tf.gather(z, order)",
    "table": "z = z * $.rates[$.turn % len($.rates)]",
    "cycle": "z = z + next($.offsets)",
    "hooks": 'for hook in $.hooks:\n    hook("middle", z)',
    "best": "peak = float(tf.reduce_max(z))\nif peak > $.best + 0.05:\n    $.best = peak\n    $.bumps += 1",
    "logging": 'log.info("norm %.3f", tf.norm(z).numpy())',
    "mode": 'if $.mode == "soft":\n    z = tf.nn.softsign(z)\nelif $.mode == "hard":\n    z = tf.clip_by_value(z, -0.5, 0.5)',
    "ticks": "$.ticks += 1\nz = z * (1 - 0.5**$.ticks)",
    "depth": "if random.random() < 0.8:\n    z = z + tf.tanh(z * gain)",
    "recent": "$.recent.append(float(tf.reduce_mean(tf.abs(z))))\nz = z / (1 + sum($.recent) / len($.recent))",
    "noise": 'z = z + $.rng.normal(0, 0.1, 3).astype("float32")',
    "shaped noise": "z = z * $.rng.uniform(0.5, 1.5, size=z.shape)",
    "blend": "share = $.rng.beta(2, 2)\nz = share * z + (1 - share) * tf.cos(z)",
    "flip": "z = -z if np.random.rand() < 0.4 else z",
    "either": "z = z + $.rng.normal() if $.turn > 4 else 0.9 * z",
    "warm-up": "scale = 1.0\nif $.turn < 9:\n    scale = $.turn / 9\nz = scale * z",
    "count": "$.ticks += len(z)",
    "level": "$.level = 0.8 * $.level + 0.2 * float(tf.reduce_min(z))",
    "follows level": "z = z - 0.1 * $.level\n$.level = float(tf.reduce_mean(z))",
    "keep": '$.kept["z"] = z',
    "penalty": '$.kept["penalty"] = tf.reduce_mean(z * gain)\nz = z + $.kept["penalty"]',
    "relay": "$.extra = tf.reduce_mean(z * gain)\nz = z + 0.1 * $.extra",
    "pick": "act = random.choice([tf.tanh, tf.sin])\nz = act(z)",
    "weight": "$.seen.append(float(gain))",
    "say": 'if $.turn % 5 == 0:\n    spread = tf.math.reduce_std(z)\n    print(f"spread {spread:.3f}")',
    "check": 'if not tf.reduce_all(tf.abs(z) < 50.0 - 49.5 * (OTHER and $.turn > 15)):\n    raise ValueError("large")',
    "percentile": "limit = np.percentile(np.abs(z.numpy()), 80)\nz = tf.clip_by_value(z, -limit, limit)",
    "spike": "if tf.reduce_max(z) > 0.7:\n    $.bumps += 1\n    z = 0.8 * z",
    "shrink": "while tf.reduce_max(tf.abs(z)) > 0.55:\n    z = 0.7 * z",
    "rescale": "if tf.reduce_mean(z) > 0.05:\n    size = tf.reduce_sum(tf.abs(z))\n    z = z / size\nelse:\n    z = z + 0.1",
    "gate": "if tf.reduce_mean(z) > 0.0:\n    z = z * gain",
}
SETTINGS = {
    "plain": "{}",
    "loop": "for _ in range($.laps):\n{}\n    z = tf.sin(z)",
    "flag": "if $.active:\n{}",
    "else": "if not $.active:\n    z = z * 0.5\nelse:\n{}",
}
# The base of both classes, the method that is called, and how the inner one gets and uses its weights.
MODELS = {
    "plain": ("", "forward", "self.w = tf.Variable(start(3, 3))", "z @ self.w"),
    "module": ("(tf.Module)", "__call__", "self.w = tf.Variable(start(3, 3))", "z @ self.w"),
    "keras": ("(keras.layers.Layer)", "call", "self.dense = keras.layers.Dense(3)", "self.dense(z)"),
}
PROGRAM = """\
import collections
import itertools
import logging
import random
import sys

import keras
import numpy as np
import tensorflow as tf

OTHER = len(sys.argv) > 1
log = logging.Logger("job")
log.addHandler(logging.StreamHandler(sys.stdout))
keras.utils.set_random_seed(5)
data = np.random.default_rng(6)


def start(*shape):
    return data.normal(0, 0.6, shape).astype("float32")


class State:
    def __init__(self):
        self.rng = np.random.default_rng(7)
        self.rates = [1.0, 0.9, 0.8, 1.1, 0.7, 1.2]
        self.offsets = itertools.cycle([0.1, -0.2, 0.05, 0.3, -0.1])
        self.hooks = [self.watch]
        self.recent = collections.deque(maxlen=3)
        self.seen, self.kept = [], {{}}
        self.turn = self.ticks = self.bumps = 0
        self.best = self.level = self.extra = 0.0
        self.mode, self.active, self.laps = "soft", True, {laps} if OTHER else 2

    def watch(self, name, tensor):
        self.seen.append(round(float(tf.reduce_sum(tensor)), 2))


state = State()
gain = tf.Variable(0.5)


class Cell{base}:
    def __init__(self):
        super().__init__()
        self.state = state
        {weights}

    def {call}(self, z):
{cell}        return tf.tanh(z + 0.5 * tf.tanh({product}))


class Stack{base}:
    def __init__(self):
        super().__init__()
        self.state = state
        self.cells = [Cell() for _ in range(3 if OTHER else 2)]

    def {call}(self, z):
{stack}        for cell in self.cells:
            z = cell{dot}(z)
        return z


stack = Stack()
optimizer = keras.optimizers.SGD(0.05, momentum=0.5)


def evaluate(x):
    return tf.reduce_mean(tf.abs(stack{dot}(tf.cos(x))))

{definition}
for turn in range(18 if OTHER else 12):
    state.turn += 1
    state.mode = "hard" if turn > 7 else "soft"
    if OTHER and turn == 13:
        state.active, state.mode = False, "none"
    x = tf.constant(start(3 if OTHER and turn % 2 else 6, 3))
{use}
    print(f"{{float(loss):.4f}} {{state.best:.3f}} {{state.level:.3f}}", state.ticks, state.bumps, len(state.seen))
    if {evaluates}:
        print(f"{{evaluate(x):.4f}}")
print(f"{{sum(state.seen):.1f}} {{sum(state.recent):.3f}}", [f"{{np.sum(own):.2f}}" for own in state.kept.values()])
print(f"{{state.extra:.3f}} {{random.random():.4f}} {{np.random.rand():.4f}} {{state.rng.random():.4f}}", next(state.offsets))
"""
STEP = """\
with tf.GradientTape() as tape:
    z = stack{dot}(tf.sin(x))
{step}    loss = tf.reduce_mean(tf.square(z - x)) + tf.square(gain)
weights = [gain] + {variables}
optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights))
"""


def program(seed, names=None, settings=("plain", *SETTINGS)):
    """The text of `job.py`, and the argument of each unseen run. `names` are the operations, if not the seed's."""
    choose = random.Random(seed)
    base, call, weights, product = MODELS[choose.choice(sorted(MODELS))]
    places = dict.fromkeys(("step", "stack", "cell"), "")
    for name in names or choose.sample(sorted(OPERATIONS), choose.choice([1, 2, 2, 3])):
        place, setting = choose.choice(sorted(places)), SETTINGS[choose.choice(settings)]
        text = setting.format(textwrap.indent(OPERATIONS[name], "    " * (setting != "{}")))
        holder = "state" if place == "step" or choose.random() < 0.4 else "self.state"
        places[place] += (
            textwrap.indent(text.replace("$", holder), " " * (4 if place == "step" else 8)) + "\n"
        )
    dot = ".forward" * (call == "forward")
    variables = "stack.trainable_variables" if call == "call" else "[cell.w for cell in stack.cells]"
    step = STEP.format(dot=dot, step=places.pop("step"), variables=variables)
    definition, use = "", step.rstrip()
    if choose.random() < 0.7:
        definition, use = (
            f"\ndef step(x):\n{textwrap.indent(step, '    ')}    return loss\n\n",
            "loss = step(x)",
        )
    text = PROGRAM.format(
        base=base,
        call=call,
        weights=weights,
        product=product,
        dot=dot,
        laps=choose.choice([0, 1, 3]),
        evaluates=choose.choice(["False", "OTHER", "turn % 2"]),
        definition=definition,
        use=textwrap.indent(use, "    "),
        **places,
    )
    return {"job.py": text}, ["other"]
