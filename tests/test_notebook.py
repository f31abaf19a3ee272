"""The notebook of someone who is learning tf.function, converted with the default flags."""

import json
import subprocess
import sys

from conftest import REPOSITORY

IN_IPYTHON = """
import json, sys
from IPython.core.interactiveshell import InteractiveShell

shell = InteractiveShell.instance()
for source in json.load(sys.stdin):
    shell.run_cell(source.replace("%timeit", "%timeit -n 2 -r 2")).raise_error()
"""


def test_all_four_functions_are_changed_and_run_in_ipython(project):
    project.write((REPOSITORY / "fixtures" / "notebook" / "graphs.ipynb").read_bytes(), "graphs.ipynb")
    outcome = project.convert("graphs.ipynb", min_speedup=1.1)
    done = {conversion.region: conversion for conversion in outcome.conversions}
    assert not outcome.bugs
    assert done["power"].steps[-1].startswith("@tf.function")
    assert "vectorized a loop" in done["sum_of_means"].steps
    assert done["mean_square"].repairs_bug and done["raised"].repairs_bug
    assert all(conversion.coverage.calls_compared >= 2 for conversion in done.values())

    document = json.loads(project.read("graphs.ipynb"))
    cells = ["".join(cell["source"]) for cell in document["cells"] if cell["cell_type"] == "code"]
    assert "y = tf.Variable(2" in cells[-2] and "def raised(x, y=y):" in cells[-2]
    assert cells[-1].startswith("y.assign(3)")
    run = subprocess.run(
        [sys.executable, "-c", IN_IPYTHON],
        input=json.dumps(cells),
        capture_output=True,
        text=True,
        check=True,
    )
    printed = [line for line in run.stdout.splitlines() if "per loop" not in line and "slowest" not in line]
    assert printed == ["measuring", "measuring", "25", "125"]
