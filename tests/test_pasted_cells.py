"""A cell is read as IPython reads it, and an edit is written back in a form that IPython reads the same way."""

import ast
import textwrap

import pytest
from IPython.core.inputtransformer2 import TransformerManager
from test_cells import assert_same_in_ipython, converted, document
from test_magics import END, LOOP, START

from tfmigrate.source import file

PASTED = {
    "indented": textwrap.indent(LOOP, "  "),
    "tab": "\n" + textwrap.indent(LOOP, "\t"),
    "doctest": ">>> " + LOOP.replace("\n", "\n... "),
    "indented doctest": "    >>> " + LOOP.replace("\n", "\n    ... "),
    "prompt": "In [12]: " + LOOP.replace("\n", "\n    ...: "),
}


def as_ipython_reads(cell):
    return ast.dump(ast.parse(TransformerManager().transform_cell(cell)))


@pytest.mark.parametrize(
    "cell", [*PASTED.values(), 'def f():\n    """\n    >>> f()\n    """', " a = '''\n b'''"]
)
def test_a_cell_is_the_code_that_ipython_runs(cell):
    source = file.decode("job.ipynb", document([cell]))
    assert ast.dump(ast.parse(source.text)) == as_ipython_reads(cell)
    assert len(source.text.splitlines()) == 2 + cell.count("\n")


@pytest.mark.parametrize("name", PASTED)
def test_an_edit_is_written_back(project, name):
    start = textwrap.indent(START, " ")
    _, (_, plain) = converted(project, [START, LOOP], verify=False)
    _, (first, new) = converted(project, [start, PASTED[name]], verify=False)
    assert first == start and "@tf.function" in plain
    assert as_ipython_reads(new) == as_ipython_reads(plain)
    assert PASTED[name].lstrip("\n")[0].isspace() == new.lstrip("\n")[0].isspace()


def test_the_lines_under_a_magic_may_be_indented(project):
    _, (_, new) = converted(project, [START, "%%time\n" + PASTED["indented"]], verify=False)
    assert new.startswith("%%time\n  @tf.function(autograph=False)\n  def ")


def test_a_future_import_and_a_global_may_come_late(project):
    late = "from __future__ import annotations\nglobal x\n\n\ndef same(value: NotYet):\n    return value"
    cells = [START, late, PASTED["doctest"], END]
    _, new = converted(project, cells)
    assert "@tf.function" in new[2]
    assert_same_in_ipython(project, cells, new)
