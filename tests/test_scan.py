import pytest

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


@pytest.mark.parametrize(
    ("rest", "is_bug"),
    [
        ("def prepare(self):\n        self.scale = tf.Variable(1.0)", False),
        ("def fit(self, scale):\n        self.scale = scale\n        self.step(1.0)", True),
        (
            "def prepare(self):\n        self.scale = 1.0\n    def decay(self):\n        self.scale *= 0.5",
            True,
        ),
    ],
    ids=["set up once", "set before each use", "decayed"],
)
def test_setting_an_attribute_up_is_no_bug(project, rest, is_bug):
    head = "class Net:\n    def __init__(self):\n        self.scale = None\n"
    project.write(
        f"{head}    @tf.function\n    def step(self, x):\n        return x * self.scale\n    {rest}\n"
    )
    assert bool(project.scan().bugs) == is_bug


def test_a_name_reused_after_the_last_call_is_no_bug(project):
    project.write(
        "w = tf.Variable(1.0)\n@tf.function\ndef step():\n    return w * 2\nstep()\nw = w.numpy()\n"
    )
    assert project.scan().bugs == ()
