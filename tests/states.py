"""Pieces of Python state for the generated programs: how each is set up, read as a number, and changed."""

from dataclasses import dataclass

KNOBS = """\
gain = 0.5
steps = [0.5, 0.25]
registry = {"rate": 0.5}


def set_gain(value):
    global gain
    gain = value


def get_gain():
    return gain


def bump(items):
    items[0] += 0.25


def register(name, value):
    registry[name] = value


def apply(function, *arguments):
    function(*arguments)
"""


@dataclass(frozen=True)
class State:
    setup: str
    reads: tuple
    changes: tuple
    imports: str = ""


STATES = [
    State(
        "scale = 0.5\ndef rescale():\n    global scale\n    scale += 0.25\nrescalers = [rescale]",
        ("scale",),
        ("scale += 0.25", "scale = 0.125 * n", "rescale()", "rescalers[0]()", 'globals()["scale"] = 0.25 * n'),
    ),
    State(
        "",
        ("knobs.gain", "knobs.get_gain()", 'getattr(knobs, "gain")'),
        (
            "knobs.gain += 0.25", "knobs.set_gain(0.25 * n)", 'setattr(knobs, "gain", 0.25 * n)',
            "vars(knobs).update(gain=0.25 * n)", "knobs.apply(knobs.set_gain, 0.25 * n)",
        ),
        "import knobs",
    ),
    State(
        "from knobs import steps\nsame_steps = steps",
        ("steps[0]", "sum(steps)", "knobs.steps[-1]", "len(steps)"),
        (
            "knobs.bump(steps)", "same_steps.insert(0, 0.75)", "knobs.steps.reverse()", "knobs.apply(steps.append, 0.75)",
            "same_steps += [0.75]", "steps[:] = [0.25 * n, 1.0]", "knobs.apply(knobs.bump, same_steps)",
        ),
        "import knobs",
    ),
    State(
        "from knobs import register, registry",
        ('registry["rate"]', 'registry.get("extra", 0.5)', "len(registry)"),
        ('register("rate", 0.25 * n)', 'register("extra", 0.25 * n)', 'registry.setdefault("extra", 1.0)'),
    ),
    State(
        'config = {"inner": {"rate": 0.5}, "name": "a"}\ninner = config["inner"]\ngroups = [inner]',
        ('config["inner"]["rate"]', 'inner["rate"]', 'groups[0]["rate"]', "max(inner.values())"),
        (
            'inner["rate"] += 0.25', 'config["inner"].update(rate=0.25 * n)', 'config["inner"] = {"rate": 0.25 * n}',
            'for group in groups:\n    group["rate"] += 0.25', 'operator.setitem(inner, "rate", 0.25 * n)',
            'inner |= {"rate": 0.25 * n}', 'dict.update(groups[0], rate=0.25 * n)',
        ),
        "import operator",
    ),
    State(
        "class Settings:\n    shared = 0.5\n    def __init__(self):\n        self.shift = 0.25\n"
        "    @property\n    def twice(self):\n        return 2 * self.shift + self.shared\n"
        "    def anneal(self):\n        self.shift += 0.125\n"
        "class Annealer:\n    def __init__(self, target):\n        self.target = target\n"
        "    def __call__(self):\n        self.target.shift += 0.125\n"
        "settings = Settings()\nhooks = [Annealer(settings), settings.anneal]",
        ("settings.shift", "settings.twice", "settings.shared"),
        (
            "settings.shift = 0.125 * n", "settings.anneal()", "Settings.shared += 0.25", "hooks[0]()", "hooks[1]()",
            'setattr(settings, "sh" + "ift", 0.125 * n)', 'settings.__dict__["shift"] += 0.125',
            "for hook in hooks:\n    hook()", "settings = Settings()\nsettings.shift = 0.75", "settings.shared = 0.25 * n",
        ),
    ),
    State(
        "def dial():\n    level = 0.5\n    def turn():\n        nonlocal level\n        level += 0.25\n"
        "    return lambda: level, turn\nget_level, turn = dial()",
        ("get_level()",),
        ("turn()", "get_level = lambda: 0.125", "list(map(lambda _: turn(), [0]))"),
    ),
    State(
        'table = np.array([1.0, 2.0], "float32")\nview = table[:1]',
        ("table", "float(table[0])", "view", "table.sum()"),
        (
            "table[0] += 0.5", "view += 0.5", "view.fill(0.25 * n)", "np.add(table, 0.5, out=table)",
            "np.copyto(view, 0.25 * n)", "np.multiply(view, 0.5, view)", "table.reshape(2, 1)[0] = 0.25 * n",
            "table = table + 0.5", "np.asarray(table)[0] = 0.25 * n", "rng.shuffle(table)",
        ),
    ),
    State(
        'os.environ["GENERATED_GAIN"] = "0.5"\ndef gain_setting():\n    return float(os.getenv("GENERATED_GAIN"))',
        ('float(os.environ["GENERATED_GAIN"])', "gain_setting()", 'float(os.environ.get("GENERATED_GAIN", 1))'),
        ('os.environ["GENERATED_GAIN"] = str(0.25 * n)', "os.environ.update(GENERATED_GAIN=str(0.25 * n))"),
        "import os",
    ),
    State(
        "options = argparse.Namespace(decay=0.5, mode='a')",
        ("options.decay", "(0.25 if options.mode == 'a' else 0.75)", "vars(options)['decay']"),
        (
            "options.decay += 0.25", "options.mode = 'b'", "vars(options).update(decay=0.25 * n, mode='b')",
            "for key, new in {'decay': 0.25 * n}.items():\n    setattr(options, key, new)",
        ),
        "import argparse",
    ),
    State(
        "@dataclasses.dataclass\nclass Plan:\n    rate: float = 0.5\n"
        "    marks: list = dataclasses.field(default_factory=list)\nplan = Plan()\nmarks = plan.marks",
        ("plan.rate", "len(plan.marks)"),
        ("plan.rate += 0.25", "plan = dataclasses.replace(plan, rate=0.25 * n)", "marks.append(n)", "plan.marks.append(n)"),
        "import dataclasses",
    ),
    State(
        "window = collections.deque([0.5, 0.25], maxlen=2)\nseen = set()\ntally = collections.Counter()",
        ("window[0]", "sum(window)", "(0.75 if 1 in seen else 0.25)", 'tally["a"]'),
        ("window.append(0.25 * n)", "window.rotate()", "seen.add(1)", "seen |= {1}", 'tally.update("a")'),
        "import collections",
    ),
    State(
        "squash = tf.tanh\nsquashers = {'a': tf.tanh, 'b': tf.cos}\nchoice = 'a'",
        ("squash(0.5)", "squashers[choice](0.5)"),
        ("squash = tf.cos", "choice = 'b'", "squashers['a'] = tf.sin", "squash = lambda value: value + rng.uniform()"),
    ),
    State(
        "def weight(base, extra=[]):\n    return base + len(extra) + weight.bias\nweight.bias = 0.0\n"
        "bound = functools.partial(weight, base=0.5)",
        ("weight(0.5)", "bound()"),
        ("weight.bias += 0.25", "bound = functools.partial(weight, base=0.25 * n)"),
        "import functools",
    ),
    State(
        "offset = tf.constant(0.5)\nslots = [tf.Variable(0.25)]",
        ("offset", "slots[0]"),
        ("offset += 0.25", "slots[0] = tf.Variable(0.25 * n)", "slots[0].assign_add(0.25)", "slots.insert(0, offset)"),
    ),
    State(
        "leaky = tf.keras.layers.LeakyReLU(0.5)\nstack = tf.keras.Sequential([tf.keras.Input([2]), leaky])\n"
        "def steepen(layer):\n    layer.negative_slope += 0.25",
        ("tf.reduce_mean(leaky(-x * x))", "tf.reduce_mean(stack(-tf.ones([1, 2])))"),
        (
            "leaky.negative_slope += 0.25", "steepen(leaky)", "stack.layers[0].negative_slope += 0.25",
            "stack.add(tf.keras.layers.Rescaling(0.5))", "leaky = tf.keras.layers.ReLU()",
            'setattr(leaky, "negative_slope", 0.25 * n)',
        ),
    ),
    State(
        "norm = tf.keras.layers.Normalization(axis=None)\nnorm.adapt(np.array([0.0, 2.0]))\n"
        "schedule = tf.keras.optimizers.schedules.ExponentialDecay(0.5, 10, 0.5)",
        ("tf.reduce_mean(norm(x))", "schedule(5)", "tf.keras.backend.epsilon()"),
        (
            "norm.adapt(np.array([1.0, 5.0 + n]))", "schedule.initial_learning_rate += 0.25",
            "tf.keras.backend.set_epsilon(0.25)",
        ),
    ),
]  # fmt: skip
