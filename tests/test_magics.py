"""A converted notebook does in a real IPython what it did before."""

import json
import subprocess
import sys

import pytest

from tfmigrate.source import magics

START = "import tensorflow as tf\n\nw = tf.Variable([0.5, -0.5])\nx = tf.constant([1.0, 2.0])"
LOOP = """\
for step in range(6):
    with tf.GradientTape() as tape:
        error = tf.reduce_sum(tf.square(w * x - 1.0))
        loss = error + 0.1 * tf.nn.l2_loss(w)
    w.assign_sub(0.05 * tape.gradient(loss, w))"""
BRANCHING = LOOP.replace(
    "        loss =", "        if error > 1.0:\n            error = tf.sqrt(error)\n        loss ="
)
END = 'print(f"= {float(tf.reduce_sum(w)):.3f}")'
IN_IPYTHON = """
import json, sys
from IPython.core.interactiveshell import InteractiveShell

shell = InteractiveShell.instance()
for cells in json.load(sys.stdin):
    shell.reset()
    for source in cells:
        shell.run_cell(source, store_history=True).raise_error()
        sys.stdout.flush()
"""


def converted(project, *cells):
    document = {"cells": [{"cell_type": "code", "source": cell} for cell in cells]}
    outcome = project.write(json.dumps(document).encode(), "job.ipynb").convert("job.ipynb")
    return outcome, [cell["source"] for cell in json.loads(project.read("job.ipynb"))["cells"]]


@pytest.mark.parametrize(
    "cell",
    [
        "x = %time  f(a=1)",
        "    %timeit -n 2 f()",
        "files = !ls \\\n  -l",
        "if x:\n    !echo {x:.2f} $HOME\nf?",
        "\n%%writefile a.py\nprint(1\n",
        "pip install x",
        "pwd",
        "y = (1\n% 2)",
    ],
)
def test_a_cell_comes_back_as_it_was(cell):
    lines = magics.masked(cell.split("\n"))
    compile("\n".join(lines).lstrip(), "cell", "exec")
    assert "\n".join(map(magics.unmasked, lines)) == cell


@pytest.mark.parametrize(
    "cells",
    [
        (START, "import asyncio\nx = await asyncio.sleep(0, x)", LOOP),
        (START, "assert get_ipython()\nx = %time tf.square(x)\nx?", LOOP),
        (START, "%%writefile scale.py\nSCALE = 2.0", "%run scale.py\nx = x / SCALE", LOOP),
        (START, "!mkdir -p a && echo 0.5 > a/n\n%cd -q a\nx = x * float(open('n').read())\n%cd -q ..", LOOP),
        (START, LOOP, '!echo "= {round(float(error), 2)}"'),
        (START, f"%%time\n{LOOP}"),
    ],
    ids=["await", "time", "run", "cd", "read by a magic", "time cell"],
)
def test_a_notebook_converts_and_runs_in_ipython(project, cells):
    _, new = converted(project, *cells, END)
    assert "@tf.function" in "".join(new)
    assert_same_in_ipython(project, [*cells, END], new)


@pytest.mark.parametrize(
    "cells",
    [
        (START, f"%%time\n{BRANCHING}"),
        (
            START,
            "%%time\ndef bent(e):\n    if e > 1.0:\n        e = tf.sqrt(e)\n    return e",
            LOOP.replace("= error +", "= bent(error) +"),
        ),
    ],
    ids=["own", "callee"],
)
def test_autograph_is_not_counted_on_in_a_timed_cell(project, cells):
    assert_same_in_ipython(project, [*cells, END], converted(project, *cells, END)[1])


def assert_same_in_ipython(project, old, new):
    command = [sys.executable, "-c", IN_IPYTHON]
    run = subprocess.run(
        command, input=json.dumps([old, new]), cwd=project.root, capture_output=True, text=True
    )
    printed = [line for line in run.stdout.splitlines() if line.startswith("= ")]
    assert (run.returncode, "AutoGraph could not" in run.stdout + run.stderr) == (0, False)
    assert printed[: len(printed) // 2] == printed[len(printed) // 2 :] != []
