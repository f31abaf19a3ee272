"""Small random eager programs. Each has a run that the tool sees and an `other` run that it does not.

A program is a step made of random statements, and some pieces of state that the step reads. The state changes late,
mostly only in the other run, which also has other shapes and so takes other branches.
"""

import random
import textwrap

from states import KNOBS, STATES

HEAD = """\
import sys

import numpy as np
import tensorflow as tf

{imports}
rng = np.random.default_rng({seed})
is_other = bool(sys.argv[1:])
flag = False
log = []
total = tf.Variable(0.0)
calls = 0
{setups}


def helper(x):
    return tf.sin(tf.cos(x) + x * {in_helper})


def deep(x):
    return helper(x) * 0.5 + tf.cos(x * {in_deep})


def show(value):
    if isinstance(value, (tuple, list)):
        return [show(item) for item in value]
    kind = "tensor" if tf.is_tensor(value) else type(value).__name__
    return kind, None if value is None else np.round(np.asarray(value, float), 3).tolist()


{definition}

shapes = [(3, 2), (3, 2), (1, 2), (3, 2), (5, 2), (2, 3, 2), (3, 2)] if is_other else [(3, 2)] * 8
for n, shape in enumerate(shapes):
    x = tf.constant(rng.normal(size=shape) * (3 if is_other else 1), tf.float32)
{use}
    print(show(result), show(total), len(log), calls)
    if {when}:
{changes}
"""
# The definition of the step, and its use in the loop.
HOMES = {
    "function": ("def step(x, n):\n    global calls\n{body}\n", "result = step(x, n)"),
    "method": (
        "class Trainer:\n    def step(self, x, n):\n        global calls\n{body}\n\n\ntrainer = Trainer()\n",
        "result = trainer.step(x, n)",
    ),
    "closure": (
        "def make():\n    def step(x, n):\n        global calls\n{body}\n\n    return step\n\n\nstep = make()\n",
        "result = step(x, n)",
    ),
    "inline": ("", "{body}"),
}
SCALARS = [
    "0.5", "n", "(n + 1) ** 0.5", "rng.uniform()", "calls", "len(log)", "x.shape[0]", "tf.reduce_mean(y)",
    "float(tf.reduce_max(y))", "np.mean(y.numpy())", "total", "(2.0 if flag else 1.0)", "max(tf.reduce_mean(y), 0.1)",
    "min(n, 3)",
]  # fmt: skip
TESTS = [
    "flag", "n % 2", "n > 3", "tf.reduce_mean(x) > 0", "tf.reduce_max(x) > 2.5", "len(x) == 1", "not log", "is_other",
]  # fmt: skip
SIMPLE = [
    "y = y * {scalar}", "y = tf.sin(y + {scalar})", "y = helper(y)", "y = deep(y)", "y = y - tf.reduce_mean(y, axis=0)",
    "log.append(tf.reduce_sum(y))", "calls += 1", "total.assign_add(0.1 * tf.reduce_mean(y))", 'print("at", n)',
    'print(f"{{tf.reduce_sum(y):.2f}}")', 'print("here")', "y = y + rng.normal(size=2)",
    "y = y * tf.reduce_sum(tf.boolean_mask(y, y > 0)) / 9.0", "{change}",
]  # fmt: skip
COMPOUND = [
    "if {test}:\n    {simple}",
    "if {test}:\n    {simple}\nelse:\n    {other}",
    "for _ in range(2):\n    {simple}",
    "acc = 0.0\nfor row in y:\n    acc += tf.reduce_mean(row * {scalar})\ny = tf.tanh(y + acc)",
    "count = 0\nfor row in y:\n    if tf.reduce_sum(row) > 0:\n        count += 1\ny = y + count",
    "rows = []\nfor i in range(len(y)):\n    rows.append(y[i] - 0.5 * y[i - 1])\ny = tf.stack(rows)",
    "while tf.norm(y) > 0.5:\n    y = y * 0.5\n    {effect}",
    "for _ in range(4):\n    y = y * 0.75\n    if {test}:\n        break",
    "with tf.GradientTape() as tape:\n    tape.watch(y)\n"
    "    z = tf.reduce_sum(y * y * {scalar})\n    {effect}\ny = tf.tanh(tape.gradient(z, y))",
]
EARLY_RETURN = "if {test}:\n    return {result}"
EFFECTS = ["pass", "calls += 1", 'print("turn")', "log.append(1)", "total.assign_add(0.5)"]
RESULTS = ["y", "tf.reduce_sum(y)", "(y, n)", "float(tf.reduce_sum(y))", "[y, y * 2.0]", "(y, len(x))"]
OWN_CHANGES = ["flag = not flag", "log.clear()", "calls = 0"]
TIMES = ["is_other", "is_other", "is_other and n >= 3", "is_other and n == 1", "n == 5"]


class _Writer:
    def __init__(self, seed):
        self.choose = random.Random(seed)
        self.states = self.choose.sample(STATES, 2)
        self.home = self.choose.choice(list(HOMES))

    def read(self):
        return self.choose.choice(self.choose.choice(self.states).reads)

    def change(self, state):
        return self.choose.choice(state.changes)

    def inner_change(self):
        """One that binds no name, and so means the same inside a function."""
        change = self.change(self.choose.choice(self.states))
        binds = (
            any(word.endswith("=") and word != "==" for word in change.split()[1:2])
            and change.split()[0].isidentifier()
        )
        return "pass" if binds or "\n" in change else change

    def filled(self, template):
        pick = self.choose.choice
        parts = {
            "scalar": self.read() if self.choose.random() < 0.5 else pick(SCALARS),
            "test": f"{self.read()} > 0.6" if self.choose.random() < 0.2 else pick(TESTS),
            "result": pick(RESULTS),
            "change": self.inner_change(),
        }
        simple, other = (pick(SIMPLE).format(**parts) for _ in "12")
        return template.format(simple=simple, other=other, effect=pick(EFFECTS), **parts)

    def body(self):
        pick, is_inline = self.choose.choice, self.home == "inline"
        compound = COMPOUND if is_inline else [*COMPOUND, EARLY_RETURN]
        statements = [self.filled(pick(pick([SIMPLE, compound]))) for _ in range(self.choose.randint(1, 3))]
        uses = [f"y = tf.sin(y * {self.read()})", "y = helper(y)", "y = deep(y)"]
        statements.insert(self.choose.randint(0, len(statements)), pick(uses))
        last = self.filled("result = {result}" if is_inline else "return {result}")
        return "\n".join(["y = tf.tanh(x)", *statements, last])

    def text(self, seed):
        definition, use = HOMES[self.home]
        body = textwrap.indent(self.body(), {"inline": "", "function": "    "}.get(self.home, " " * 8))
        changes = [*map(self.change, self.states), self.choose.choice(OWN_CHANGES)]
        return HEAD.format(
            seed=seed,
            imports="".join(f"{line}\n" for line in sorted({state.imports for state in self.states} - {""})),
            setups="\n".join(state.setup for state in self.states),
            in_helper=self.read(),
            in_deep=self.read(),
            definition=definition.format(body=body),
            use=textwrap.indent(use.format(body=body), "    "),
            when=self.choose.choice(TIMES),
            changes=textwrap.indent("\n".join(changes), " " * 8),
        )


def program(seed):
    """The text of each file. `job.py` is the script."""
    return {"job.py": _Writer(seed).text(seed), "knobs.py": KNOBS}
