"""Small random eager programs. Each has a run that the tool sees and an `other` run that it does not."""

import random

HEAD = """\
rng = np.random.default_rng({seed})
scale = 2
flag = False
log = []
table = np.array([1.0, 2.0], "float32")
config = {{"gain": 0.5}}
total = tf.Variable(0.0)
calls = 0


class Settings:
    def __init__(self):
        self.shift = 0.25


settings = Settings()


def helper(x):
    {helper}


def show(value):
    if isinstance(value, (tuple, list)):
        return [show(item) for item in value]
    kind = "tensor" if tf.is_tensor(value) else type(value).__name__
    return kind, None if value is None else np.round(np.asarray(value, float), 3).tolist()


def step(x, n):
    global calls
    y = tf.tanh(x)
    {body}


for n, shape in enumerate([(3, 2), (1, 2), (5, 2), (2, 2), (2, 3, 2), (3, 2)] if sys.argv[1:] else [(3, 2)] * 8):
    x = tf.constant(rng.normal(size=shape) * (3 if sys.argv[1:] else 1), tf.float32)
    print(show(step(x, n)), show(total), len(log), calls)
    if sys.argv[1:]:
        {changes}
"""
SCALARS = [
    "scale", "0.5", "n", "(n + 1) ** 0.5", 'config["gain"]', "settings.shift", "float(table[0])", "rng.uniform()", "calls",
    "len(log)", "x.shape[0]", "tf.reduce_mean(y)", "float(tf.reduce_max(y))", "np.mean(y.numpy())", "total",
    "(2.0 if flag else 1.0)", "max(tf.reduce_mean(y), 0.1)", "min(n, 3)",
]  # fmt: skip
TESTS = [
    "flag",
    "n % 2",
    "n > 3",
    "tf.reduce_mean(x) > 0",
    "tf.reduce_max(x) > 2.5",
    "len(x) == 1",
    "scale > 2",
    "not log",
]
SIMPLE = [
    "y = y * {scalar}", "y = tf.sin(y + {scalar})", "y += table", "y = helper(y)", "y = y - tf.reduce_mean(y, axis=0)",
    "log.append(tf.reduce_sum(y))", "calls += 1", "total.assign_add(0.1 * tf.reduce_mean(y))", 'print("at", n)',
    'print(f"{{tf.reduce_sum(y):.2f}}")', 'print("here")', "settings.shift += 0.125",
    "y = y + rng.normal(size=2)", "y = y * tf.reduce_sum(tf.boolean_mask(y, y > 0)) / 9.0",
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
    "if {test}:\n    return {result}",
    "with tf.GradientTape() as tape:\n    tape.watch(y)\n"
    "    z = tf.reduce_sum(y * y * {scalar})\n    {effect}\ny = tf.tanh(tape.gradient(z, y))",
]
EFFECTS = ["pass", "calls += 1", 'print("turn")', "log.append(1)", "total.assign_add(0.5)"]
RESULTS = [
    "y",
    "tf.reduce_sum(y)",
    "(y, n)",
    "float(tf.reduce_sum(y))",
    "[y, y * 2.0]",
    "None",
    "(y, len(x))",
]
CHANGES = [
    "scale += 0.5",
    "flag = not flag",
    "table[0] += 1",
    'config["gain"] *= 2',
    "settings.shift = 0.1 * n",
    "log.clear()",
    "calls = 0",
]


def program(seed):
    choose = random.Random(seed)

    def filled(template):
        parts = {
            "scalar": choose.choice(SCALARS),
            "test": choose.choice(TESTS),
            "result": choose.choice(RESULTS),
        }
        simple, other = (choose.choice(SIMPLE).format(**parts) for _ in "12")
        return template.format(simple=simple, other=other, effect=choose.choice(EFFECTS), **parts)

    statements = [
        filled(choose.choice(choose.choice([SIMPLE, COMPOUND]))) for _ in range(choose.randint(2, 5))
    ]
    body = "\n".join([*statements, filled("return {result}")])
    helper = choose.choice(
        ["0.5", "scale", "settings.shift", "rng.uniform()", "table", 'config["gain"]', "calls"]
    )
    return HEAD.format(
        seed=seed,
        helper=f"return tf.sin(tf.cos(x) + x * {helper})",
        body=body.replace("\n", "\n    "),
        changes="; ".join(choose.sample(CHANGES, 3)),
    )
