import json

import pytest
from conftest import IMPORTS

BUGS = {
    "print": "print(x)",
    "python-random": "x += np.random.rand()",
    "python-clock": "x += time.time()",
    "python-effect": "log.append(x)",
    "changing-state": "x *= rate",
}
NOT_BUGS = [
    "tf.print(x)",
    "x *= LIMIT",
    "parts = []; parts.append(x)",
    "print('Tracing step')",
    "if tf.executing_eagerly(): log.append(x)",
    "if not log: log.append(tf.Variable(1.0))",
    "print(x)  # tfmigrate: ignore",
    "print(x)  # tfmigrate: ignore[python-random, print]",
    "x = unknown_library.transform(x)",
]


def program(line, form="decorator"):
    head = "import time\nimport unknown_library\nLIMIT, log = 3, []\nrate = 1.0\n\n"
    function = f"def step(x):\n    {line}\n    return x\n\n"
    graph = f"@tf.function\n{function}" if form == "decorator" else f"{function}fast = tf.function(step)\n"
    return (
        f"{head}{graph}for rate in (1.0, 2.0):\n    {'step' if form == 'decorator' else 'fast'}(tf.ones(2))\n"
    )


@pytest.mark.parametrize("form", ["decorator", "call"])
@pytest.mark.parametrize("rule", BUGS)
def test_a_silent_bug_is_found(project, rule, form):
    assert [bug.rule for bug in project.write(program(BUGS[rule], form)).scan().bugs] == [rule]


@pytest.mark.parametrize("line", NOT_BUGS)
def test_no_false_alarm(project, line):
    assert project.write(program(line)).scan().bugs == ()


def test_a_bug_is_followed_through_aliases_and_re_exports(project):
    project.write("from .noise import jitter as shake\n", "pkg/__init__.py", imports="")
    project.write(
        "from numpy.random import rand as draw\n\ndef jitter(x):\n    return x + draw()\n",
        "pkg/noise.py",
        imports="",
    )
    project.write(
        "import pkg\nfrom tensorflow import function as graph\n\n@graph\ndef step(x):\n    return pkg.shake(x)\n"
    )
    (bug,) = project.scan(".").bugs
    assert (bug.place.path, bug.place.line, bug.region) == ("pkg/noise.py", 4, "step")


def test_an_unparsable_file_in_a_folder_is_a_warning(project):
    survey = (
        project.write("tf.ones(\n", "bad.py")
        .write("def step(x):\n    return tf.exp(tf.tanh(x) * 2.0)\n")
        .scan(".")
    )
    assert [candidate.region for candidate in survey.candidates] == ["step"]
    assert survey.warnings[0].startswith("bad.py:6")


NET = """
class Net:
    def __init__(self):
        self.scale = None
    @tf.function
    def step(self, x):
        return x * self.scale
    def prepare(self, scale):
        self.scale = scale
    def decay(self):
        self.scale *= 0.5
"""


@pytest.mark.parametrize(
    ("use", "errors"),
    [
        ("net.prepare(1.0)\nfor _ in range(3):\n    net.step(tf.ones(2))", 0),
        ("net.prepare(1.0)\nnet.decay()\nnet.step(tf.ones(2))\nnet.step(tf.ones(2))", 0),
        ("net.prepare(1.0)\nnet.step(tf.ones(2))\nnet.decay()", 0),
        ("net.prepare(1.0)\nfor _ in range(3):\n    net.step(tf.ones(2))\n    net.decay()", 1),
        ("for s in (1.0, 2.0):\n    net.prepare(s)\n    net.step(tf.ones(2))", 1),
    ],
    ids=["set up once", "changed before", "changed after", "decayed between", "set before each use"],
)
def test_an_error_needs_a_write_between_two_calls(project, use, errors):
    survey = project.write(f"{NET}net = Net()\n{use}\n").scan()
    assert len(survey.bugs) == errors
    assert all(bug.witness for bug in survey.bugs)


def test_a_write_without_a_witness_is_a_warning_that_fails_only_if_strict(project):
    survey = project.write(NET).scan()
    assert survey.passed and {found.rule for found in survey.suspicions} == {"changing-state"}
    assert project.command("scan", "--strict").returncode == 1
    findings = json.loads(project.command("scan", "--format", "json").stdout)["findings"]
    assert {found["level"] for found in findings if found["rule"] == "changing-state"} == {"warning"}


CALLED = "\nfor i in range(3):\n    step(tf.ones(2))\n"
CORRECT = {
    "scratch attribute": """
class Net:
    def __call__(self, x):
        self.hidden = tf.tanh(x)
        return self.hidden * 2.0
net = Net()
@tf.function
def step(x):
    return net(x)""",
    "lazy entry": """
class Totals:
    def __init__(self):
        self.by_name = {}
    def add(self, name, x):
        total = self.by_name.get(name)
        if total is None:
            total = tf.Variable(tf.zeros(2))
            self.by_name[name] = total
        total.assign_add(x)
totals = Totals()
@tf.function
def step(x):
    totals.add("a", x)""",
    "setattr elsewhere": """
class Config:
    rate = 0.1
config = Config()
for key, value in {"rate": 0.2}.items():
    setattr(config, key, value)
@tf.function
def step(x):
    return x * config.rate""",
    "bound twice before the def": """
def make(scale=None):
    if scale is None:
        scale = 2.0
    @tf.function
    def step(x):
        return x * scale
    return step
step = make()""",
}


@pytest.mark.parametrize("name", CORRECT)
def test_correct_code_is_no_error(project, name):
    assert project.write(CORRECT[name] + CALLED).scan().bugs == ()


UNDECORATED = {
    "fit": """
class Net(tf.keras.Model):
    def call(self, x):
        return x + np.random.rand()
net = Net()
net.compile(loss="mse")
net.fit(tf.ones([8, 2]), tf.ones([8, 2]))""",
    "map": """
def jitter(x):
    return x + np.random.rand()
rows = tf.data.Dataset.range(8).map(jitter)""",
    "partial": """
import functools
def noisy(scale, x):
    return x + scale * np.random.rand()
step = tf.function(functools.partial(noisy, 2.0))"""
    + CALLED,
}


@pytest.mark.parametrize("name", UNDECORATED)
def test_a_graph_with_no_decorator_is_scanned(project, name):
    assert [bug.rule for bug in project.write(UNDECORATED[name]).scan().bugs] == ["python-random"]


def test_a_baseline_accepts_todays_findings_wherever_they_move(project):
    def status(*flags):
        return project.command("scan", "--baseline", "known.json", *flags).returncode

    project.write(program("log.append(x)"))
    assert status("--update-baseline") == 0
    project.write("\n\n# moved\n" + program("log.append(x)"), imports=IMPORTS + "import os\n")
    assert status() == 0
    project.write(program("log.append(x)\n    x += np.random.rand()"))
    assert status() == 1


def test_a_named_file_is_blamed_for_a_graph_that_it_breaks_in_another(project):
    project.write("rate = 1.0\n@tf.function\ndef step(x):\n    return x * rate\n", "model.py")
    project.write("import model\nfor _ in range(3):\n    model.step(tf.ones(2))\n    model.rate *= 0.5\n")
    project.write("x = tf.ones(2)\n", "other.py")
    assert [bug.place.path for bug in project.scan("job.py").bugs] == ["model.py"]
    assert project.scan("other.py").bugs == ()


def test_calls_in_both_arms_of_thirty_levels_are_scanned(project):
    level = "def f{0}(x, wide):\n    if wide:\n        return tf.tanh(f{1}(x, wide))\n    return tf.exp(f{1}(x, wide))\n"
    levels = "".join(level.format(number + 1, number) for number in range(30))
    project.write(
        f"def f0(x, wide):\n    return tf.tanh(x) * tf.exp(x)\n{levels}f30(tf.ones(2), len(sys.argv) > 1)\n"
    )
    survey = project.scan()
    assert survey.candidates and survey.bugs == ()


def test_a_name_reused_after_the_last_call_is_no_bug(project):
    project.write(
        "w = tf.Variable(1.0)\n@tf.function\ndef step():\n    return w * 2\nstep()\nw = w.numpy()\n"
    )
    assert project.scan().bugs == ()
