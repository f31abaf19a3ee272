"""A converted notebook acts as before in a real IPython, also when its cells are edited and run again."""

import json

import pytest

START = "import tensorflow as tf\n\nx = tf.constant([[1.0, 2.0], [0.5, -1.0]])"
HELPER = "def penalty(error):\n    return tf.square(error)"
MODEL = """\
model = tf.keras.Sequential([tf.keras.Input([2]), tf.keras.layers.Dense(1, kernel_initializer="ones")])
optimizer = tf.keras.optimizers.Adam(0.1)"""
BODY = """\
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(penalty(model(x) - 1.0))
    optimizer.apply_gradients(zip(tape.gradient(loss, model.weights), model.weights))
"""
STEP = f"def step(x):\n{BODY}    return loss"
BRANCHING = STEP.replace("    return", "    if loss > 1.0:\n        loss = tf.sqrt(loss)\n    return")
SPLIT = f"def step(x):\n{BODY}    losses.append(float(loss))\n    return losses[-1]\n\n\nlosses = []"
METHOD = "class Trainer:\n" + "".join(
    f"    {line}\n" for line in BRANCHING.replace("(x):", "(self, x):").split("\n")
)
EPOCH = "\n    def epoch(self):\n        return max(float(self.step(x)) for _ in range(2))\n"
SHOW = 'print(f"= {float(loss):.3f}")'
IMPORTED = "import tensorflow as tf\n\n\n" + STEP.replace("(x):", "(model, optimizer, penalty, x):")
TRAIN = "def train(count):\n    for _ in range(count):\n        loss = step(x)\n    return loss"
RENEWED = "step = tf.function(step.python_function)"
IN_IPYTHON = """
import json, tempfile
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

config = Config(HistoryManager={"enabled": False})
shell = InteractiveShell.instance(ipython_dir=tempfile.mkdtemp(), config=config)
for cells in json.load(open("sessions.json")):
    shell.reset()
    for source in cells:
        shell.run_cell(source, store_history=True).raise_error()
"""


def loop(call):
    return f"for _ in range(4):\n    loss = {call}\n{SHOW}"


def document(cells):
    return json.dumps({"cells": [{"cell_type": "code", "source": cell} for cell in cells]}).encode()


def converted(project, cells, **settings):
    outcome = project.write(document(cells), "job.ipynb").convert("job.ipynb", **settings)
    return outcome, [cell["source"] for cell in json.loads(project.read("job.ipynb"))["cells"]]


def assert_same_in_ipython(project, old, new):
    project.write(json.dumps([old, new]).encode(), "sessions.json").write(IN_IPYTHON.encode(), "sessions.py")
    output = project.output(name="sessions.py")
    printed = [float(line[2:]) for line in output.splitlines() if line.startswith("= ")]
    assert printed and printed[len(printed) // 2 :] == pytest.approx(printed[: len(printed) // 2], abs=2e-3)


def session(cells):
    """In order; then the last cell again: as it is, with a new model, and with another helper and definition."""
    _, helper, model, definition, *_, last = cells
    return [*cells, last, model, last, helper.replace("tf.square", "tf.abs"), definition, last]


# The cells after the model's, and a line that the conversion writes.
NOTEBOOKS = {
    "in the cell": ([BRANCHING, loop("step(x)")], "step_graph = tf.function(step)"),
    "split": ([SPLIT, loop("step(x)")], "_step_graph = tf.function(_step_graph.python_function)"),
    "method": ([METHOD, "trainer = Trainer()", loop("trainer.step(x)")], "= tf.function(trainer.step)"),
    "method of a method": (
        [METHOD + EPOCH, "trainer = Trainer()", loop("trainer.epoch()")],
        "type(trainer).step = tf.function(type(trainer).step.python_function)",
    ),
    "through a function": ([STEP, TRAIN, f"loss = train(4)\n{SHOW}"], "    step_graph = tf.function(step)"),
    "in each epoch": (
        [STEP.replace("return loss", "return loss.numpy()"), TRAIN, loop("train(2)")],
        ".python_function)",
    ),
    "several cells": ([STEP, "step(x)", loop("step(x)"), f"%%time\n{loop('step(x)')}"], "%%time\n# A new"),
    "handed on": (
        [
            STEP,
            TRAIN.replace("(count):\n    for", "(count, step):\n    for"),
            f"loss = train(4, step)\n{SHOW}",
        ],
        RENEWED,
    ),
    "from a factory": (
        [
            "def make():\n" + "".join(f"    {line}\n" for line in STEP.split("\n")) + "    return step",
            "run = make()",
            loop("run(x)"),
        ],
        "run_graph = tf.function(run)",
    ),
    "defined twice": ([STEP, loop("step(x)"), BRANCHING, loop("step(x)")], "= tf.function(step)"),
    "imported": (
        ["from steps import step", loop("step(model, optimizer, penalty, x)")],
        "= tf.function(step)",
    ),
}


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_cells_can_be_edited_and_run_again(project, name):
    cells, written = [START, HELPER, MODEL, *NOTEBOOKS[name][0]], NOTEBOOKS[name][1]
    project.write(IMPORTED.encode(), "steps.py")
    outcome, new = converted(project, cells)
    assert written in "\n".join(new)
    assert all(own.coverage.calls_compared >= 4 and own.coverage.calls_guarded for own in outcome.conversions)
    assert not project.scan("job.ipynb").bugs
    assert_same_in_ipython(project, session(cells), session(new))


def planned(project, *cells):
    """What the cells after the model's become, with no run."""
    return converted(project, [START, HELPER, MODEL, *cells], verify=False)[1][3:]


def test_a_line_under_timeit_is_not_traced_in_each_repeat(project):
    _, use = planned(project, STEP, "%%timeit -n 3\nstep(x)")
    assert use.endswith("\nstep_graph = tf.function(step)\n%timeit -n 3 step_graph(x)")


def test_the_options_go_with_the_graph(project):
    _, use = planned(project, f"%%time\n{STEP}", loop("step(x)"))
    assert "step_graph = tf.function(step, autograph=False)" in use


@pytest.mark.parametrize(
    "cells",
    [
        [f"{STEP}\n\n\n{loop('step(x)')}"],
        ["def bend(x):\n    return tf.reduce_sum(tf.tanh(x) * tf.exp(-x))", loop("bend(x)")],
    ],
    ids=["used in its own cell", "reads no other cell"],
)
def test_a_decorator_is_enough_where_no_graph_can_go_stale(project, cells):
    assert planned(project, *cells) == [f"@tf.function\n{cells[0]}", *cells[1:]]


def test_a_function_that_an_object_keeps_calls_its_graph_by_name(project):
    holder = "class Runner:\n    def __init__(self, run):\n        self.run = run\n\n\nrunner = Runner(step)"
    step = STEP.replace("(x):", "():")
    definition, _, use = planned(project, step, holder, loop("runner.run()"))
    assert definition.startswith("def step():\n    return _step_graph()")
    assert "_step_graph = tf.function(_step_graph.python_function)" in use


def test_a_cell_may_meet_a_later_definition_of_its_step(project):
    _, first, _, second = planned(project, SPLIT, loop("step(x)"), SPLIT, loop("step(x)"))
    assert 'if "_second_step_graph" in globals():\n    _second_step_graph = tf.function(' in first
    assert "\n_step_graph = tf.function(" in second and "\n_second_step_graph = tf.function(" in second


def test_two_cells_do_not_get_graphs_that_draw_the_same_numbers(project):
    noisy = STEP.replace("- 1.0", "- tf.random.normal(tf.shape(model(x)))")
    _, definition, *_ = planned(project, "tf.random.set_seed(0)", noisy, loop("step(x)"), loop("step(x)"))
    assert definition.index("tf.random.set_seed(") < definition.index("tf.random.normal(")


def test_a_loop_under_timeit_renews_the_notebooks_own_graph(project):
    timed = "%%timeit -n 1 -r 1\nfor _ in range(2):\n    step(x)\nprint(f'= {losses[-1]}')"
    cells = [START, HELPER, MODEL, SPLIT, timed]
    _, new = converted(project, cells, verify=False)
    assert "global _step_graph\n" in new[-1]
    assert_same_in_ipython(project, [*cells, MODEL, timed], [*new, MODEL, new[-1]])
