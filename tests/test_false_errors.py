"""Correct graphs that look like faulty ones, each beside a real bug of its kind."""

import pytest

CALLS = "\nfor i in range(3):\n    print(net.step(tf.ones(i + 1)))\n"


def errors(project, source):
    return [bug.rule for bug in project.write(source).scan().bugs]


FAMILY = """
class Base:
    def fit(self, x):
        {base}
class Middle(Base):
    pass
class Net(Middle):
    def fit(self, x):
        {chained}
        self.scale = 2.0 * len(x)
        return self.step(x)
    @tf.function
    def step(self, x):
        return x * self.scale
Net().fit(tf.ones(2))
"""
CHAINED = ["super().fit(x)", "super(Net, self).fit(x)", "Base.fit(self, x)", "Middle.fit(self, x)"]


@pytest.mark.parametrize("chained", CHAINED)
def test_a_call_of_the_base_is_not_the_override(project, chained):
    assert errors(project, FAMILY.format(base="self.count = len(x)", chained=chained)) == []


@pytest.mark.parametrize("chained", CHAINED)
def test_a_base_that_runs_the_graph_comes_before_the_write(project, chained):
    source = FAMILY.format(base="self.scale = 1.0; self.step(x)", chained=chained)
    assert errors(project, source) == ["changing-state"]


OVERRIDDEN = """
class Base:
    scale = 1.0
    def update(self):
        self.scale *= 0.5
    @tf.function
    def step(self, x):
        return x * self.scale
class Net(Base):
    def update(self):
        {update}
    def train(self):
        for _ in range(3):
            self.step(tf.ones(2))
            self.update()
net = Net()
net.train()
net.update()
net.step(tf.ones(2))
"""


@pytest.mark.parametrize(("update", "found"), [("pass", []), ("super().update()", ["changing-state"])])
def test_an_overridden_method_runs_only_through_super(project, update, found):
    assert errors(project, OVERRIDDEN.format(update=update)) == found


NET = """
class Net:
    def __init__(self):
        self.items, self.parts, self.seen, self.depth, self.mode = {{}}, [], set(), 0, 1.0
    def prepare(self, x):
        self.hidden = tf.tanh(x)
    def finish(self):
        return self.hidden * 2.0
    def first_time(self, key):
        if key in self.seen:
            return False
        self.seen.add(key)
        return True
    @tf.function
    def step(self, x):
        {body}
        return x
    {more}
net = Net()
"""


def net(body, more="", after=""):
    return (
        NET.format(body=body.replace("\n", "\n        "), more=more.replace("\n", "\n    ")) + CALLS + after
    )


USE = "self.prepare(x)\nx = self.finish()"
SCRATCH = {
    "another graph prepares it too": net(
        USE,
        "@tf.function\ndef test(self, x):\n    self.prepare(x)\n    return self.hidden",
        "net.test(tf.ones(2))",
    ),
    "eager code prepares it too": net(
        USE, "def test(self, x):\n    self.prepare(x)\n    return self.hidden", "net.test(tf.ones(2))"
    ),
    "read by a helper of that code": net(
        USE,
        "def peak(self):\n    return max(self.hidden)\ndef test(self, x):\n    self.prepare(x)\n    return self.peak()",
        "net.test(tf.ones(2))",
    ),
    "prepared by the script": net(USE, "", "net.prepare(tf.ones(2))\nprint(net.hidden)"),
    "an item": net("self.items['h'] = tf.tanh(x)\nx = self.items['h'] * 2.0"),
    "an item for each layer": net("for k in range(2):\n    self.items[k] = tf.tanh(x)\nx = self.items[0]"),
    "a list that is cleared": net("self.parts.clear()\nself.parts.append(x)\nx = tf.add_n(self.parts)"),
    "a list that is cleared last": net("self.parts.append(x)\nx = tf.add_n(self.parts)\nself.parts.clear()"),
    "a stack": net("self.parts.append(x)\nx = tf.tanh(x) + self.parts.pop()"),
    "a depth": net("self.depth += 1\nx = x * self.depth\nself.depth -= 1"),
    "a mode that is put back": net(
        "old = self.mode\nself.mode = old * 2.0\nx = x * self.mode\nself.mode = old"
    ),
    "a count in a closure": net("n = 0\ndef count():\n    nonlocal n\n    n += 1\ncount()\nx = x * n"),
    "deleted at the end": net(f"{USE}\ndel self.hidden"),
}
NOT_SCRATCH = {
    "read afterwards": net(USE, "", "print(net.hidden)"),
    "read by a helper afterwards": net(USE, "def peak(self):\n    return max(self.hidden)", "net.peak()"),
    "prepared only before": net(
        USE,
        "def test(self, x):\n    self.prepare(x)\n    self.step(x)\n    return self.hidden",
        "net.test(tf.ones(2))",
    ),
    "read by another graph": net(USE, "@tf.function\ndef test(self):\n    return self.hidden", "net.test()"),
    "an item that is read afterwards": net("self.items['h'] = tf.tanh(x)", "", "print(net.items['h'])"),
    "an item that is summed up": net("self.items['h'] = self.items.get('h', 0.0) + tf.reduce_sum(x)"),
    "a cleared list that is read afterwards": net(
        "self.parts.clear()\nself.parts.append(x)", "", "print(net.parts)"
    ),
    "a window": net("self.parts.append(x)\nif len(self.parts) > 2:\n    self.parts.pop(0)"),
    "a delay": net(
        "self.parts.append(x)\nx = self.parts.pop(0)", "def fill(self):\n    self.parts.append(1.0)"
    ),
    "a depth that grows": net("self.depth += 2\nx = x * self.depth\nself.depth -= 1"),
    "a mode that stays": net("old = self.mode\nself.mode = old * 2.0\nx = x * self.mode"),
}
ONCE = {
    "a set": net("if 'a' not in self.seen:\n    self.seen.add('a')\n    print('ready', x)"),
    "a set, by a return": net("if 'a' in self.seen:\n    return x\nself.seen.add('a')\nprint('ready', x)"),
    "a set, in a helper": net("if self.first_time('a'):\n    print('ready', x)"),
    "a set under another name": net("seen = self.seen\nif 'a' not in seen:\n    seen.add('a')\n    print(x)"),
    "a set that is asked beforehand": net(
        "is_new = 'a' not in self.seen\nif is_new:\n    self.seen.add('a')\n    print(x)"
    ),
    "a set that is filled afterwards": net("if 'a' not in self.seen:\n    print(x)\nself.seen.add('a')"),
    "a set with a computed key": net(
        "if 'a' + 'b' not in self.seen:\n    self.seen |= {'a' + 'b'}\n    print(x)"
    ),
    "a dict": net("if not self.items.get('a'):\n    self.items['a'] = True\n    print(x)"),
    "a dict, by setdefault": net("self.items.setdefault('a', 1.0)"),
    "a dict, by its error": net(
        "try:\n    self.items['a']\nexcept KeyError:\n    self.items['a'] = np.random.rand()"
    ),
    "a list": net("if 'a' not in self.parts:\n    self.parts.append('a')\n    print(x)"),
    "a list that is empty": net("if len(self.parts) < 1:\n    self.parts.append('a')\n    print(x)"),
    "a conversion": net("self.parts = list(self.parts)"),
    "a set that is only filled": net("self.seen.add('step')"),
}
NOT_ONCE = {
    "beside the guard": net("if 'a' not in self.seen:\n    self.seen.add('a')\nprint(x)"),
    "once it is there": net("if 'a' in self.seen:\n    print(x)\nself.seen.add('a')"),
    "never filled": net("if 'a' not in self.seen:\n    print(x)"),
    "when the helper says no": net("if not self.first_time('a'):\n    print(x)"),
    "until a list is full": net("if len(self.parts) < 5:\n    self.parts.append(x)"),
    "a key that counts": net(
        "self.depth += 1\nif self.depth not in self.seen:\n    self.seen.add(self.depth)"
    ),
}


@pytest.mark.parametrize("name", SCRATCH)
def test_scratch_space_is_no_error(project, name):
    assert errors(project, SCRATCH[name]) == []


@pytest.mark.parametrize("name", NOT_SCRATCH)
def test_what_outlives_the_call_is_an_error(project, name):
    assert "python-effect" in errors(project, NOT_SCRATCH[name])


@pytest.mark.parametrize("name", ONCE)
def test_what_is_meant_to_run_once_is_no_error(project, name):
    assert errors(project, ONCE[name]) == []


@pytest.mark.parametrize("name", NOT_ONCE)
def test_what_is_meant_to_run_again_is_an_error(project, name):
    assert errors(project, NOT_ONCE[name])


def test_a_run_compares_an_attribute_only_where_other_code_reads_it(project):
    source = """
        width = None
        class Scratch:
            @tf.function
            def step(self, x):
                global width
                width, self.rows, self.hidden = x.shape[1], x.shape[0], tf.tanh(x)
                return self.mean()
            def mean(self):
                return tf.reduce_sum(self.hidden) / (self.rows * width)
        class Kept:
            @tf.function
            def step(self, x):
                self.rows = x.shape[0]
                return x * self.rows
        scratch, kept = Scratch(), Kept()
        for rows in (1, 2, 1, 2):
            scratch.step(tf.ones([rows, rows + 1]))
            kept.step(tf.ones(rows))
            print(kept.rows)
    """
    verdict = project.write(source).check()
    assert [own.region for own in verdict.checked] == ["Scratch.step"]
    assert [own.region for own in verdict.failures] == ["Kept.step"] and verdict.suspicions == ()


WRITER = """
def put(rows, index, x):
    if isinstance(x, tf.Tensor):
        {write}
    return [put(own, index, part) for own, part in zip(rows, x)]
@tf.function
def step(x):
    return put(tf.TensorArray(tf.float32, 1), 0, x).stack()
step(tf.ones(2))
"""


def test_a_write_that_is_returned_is_not_lost(project):
    assert errors(project, WRITER.format(write="return rows.write(index, x)")) == []
    assert errors(project, WRITER.format(write="rows.write(index, x); return rows")) == ["array-write"]


LAYOUT = """
layout = {{}}
def encode(x):
    if {test}:
        layout["rank"] = len(x.shape)
    return x
@tf.function
def decode(x):
    return x * layout["rank"]
for shape in ([2], [2, 2]):
    encode(tf.ones(shape))
    decode(tf.ones(2))
"""


def test_a_table_that_is_filled_once_does_not_change(project):
    assert errors(project, LAYOUT.format(test="not layout")) == []
    assert errors(project, LAYOUT.format(test="len(x)")) == ["changing-state"]
