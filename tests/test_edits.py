"""An edit changes the nodes that it names, and leaves every other byte as it was."""

import ast

import pytest

from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.program.project import Project
from tfmigrate.rewrite import apply
from tfmigrate.rewrite.code import Keyword, code
from tfmigrate.rewrite.edit import Draft, Unwritable
from tfmigrate.source import file


class File:
    def __init__(self, text):
        self.module = Module(file.decode("job.py", text.encode()))
        self.project = Project([self.module])

    def draft(self):
        return Draft(self.module)

    def __getitem__(self, text):
        """The outermost node that begins so."""
        nodes = (node for node in ast.walk(self.module.tree) if isinstance(node, ast.stmt | ast.expr))
        return next(node for node in nodes if ast.unparse(node).startswith(text))

    def edited(self, draft):
        return apply.applied(self.project, draft.edit().changes).project

    def after(self, *drafts):
        return apply.merged(self.project, map(self.edited, drafts)).modules["job.py"].raw.decode()


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("a=1\nb = 2  # two\nc=( 3 )\n", "a=1\nb = 5  # two\nc=( 3 )\n"),
        ("a=1\r\nb = 2\r\nc=3", "a=1\r\nb = 5\r\nc=3"),
        ("a=1\nb = 2\r\nc=3\n", "a=1\nb = 5\r\nc=3\n"),
        ("\ufeffb = 2", "\ufeffb = 5"),
        ("a = 'é'; b = 2; c = 3\n", "a = 'é'; b = 5; c = 3\n"),
        ("if a:\n\tpass\nelif c: b = 2\n", "if a:\n\tpass\nelif c: b = 5\n"),
    ],
)
def test_a_file_keeps_its_form(before, after):
    job = File(before)
    assert job.after(job.draft().replace(job["2"], 5)) == after


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("if a:\n  # why\n  b = 2\n", "if a:\n  c = 1\n  # why\n  b = 2\n"),
        ("if a: b = 2\n", "if a:\n    c = 1\n    b = 2\n"),
        ("a = 0; b = 2\n", "a = 0\nc = 1\nb = 2\n"),
        ("if a:\r\n\tb = 2\r\n", "if a:\r\n\tc = 1\r\n\tb = 2\r\n"),
    ],
)
def test_a_new_statement_fits_the_block_that_it_joins(before, after):
    job = File(before)
    assert job.after(job.draft().before(job["b = 2"], code("c = 1"))) == after


def test_the_comments_of_replaced_code_are_kept():
    job = File("for row in x:  # each\n    # add\n    total += row  # up\n")
    after = job.after(job.draft().replace(job["for"], code("total += sum(x)")))
    assert [line for line in ("# each", "# add", "# up", "total += sum(x)") if line not in after] == []


@pytest.mark.parametrize(
    ("pattern", "result"),
    [
        ("{part} * 2", "(a + b) * 2"),
        ("{part} - 2", "a + b - 2"),
        ("2 - {part}", "2 - (a + b)"),
        ("{part}.shape", "(a + b).shape"),
        ("f({part})", "f(a + b)"),
    ],
)
def test_brackets_are_added_where_they_are_needed(pattern, result):
    job = File("y = a + b\n")
    assert job.after(job.draft().replace(job["y ="], code(pattern, part=job["a + b"]))) == f"{result}\n"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("y = f()\n", "y = f(k=1)\n"),
        ("y = f(a, )\n", "y = f(a, k=1, )\n"),
        ("y = f(a for a in b)\n", "y = f((a for a in b), k=1)\n"),
        ("y = f(\n    a,  # first\n)\n", "y = f(\n    a,  # first\n    k=1,\n)\n"),
    ],
)
def test_an_argument_goes_last(before, after):
    job = File(before)
    assert job.after(job.draft().add_argument(job["f("], Keyword("k", 1))) == after


@pytest.mark.parametrize(
    ("before", "after"),
    [("a", "a, k"), ("a=1", "a=1, *, k"), ("*rest", "*rest, k"), ("a, **more", "a, k, **more")],
)
def test_a_parameter_goes_where_python_allows(before, after):
    job = File(f"def f({before}): pass\n")
    assert job.after(job.draft().add_parameter(job["def"], "k")) == f"def f({after}): pass\n"


def test_a_library_is_spelled_as_the_file_spells_it_or_imported_once():
    job = File("import tensorflow as flow\n\na = 1\nb = 2\n")
    drafts = [job.draft().wrap(job[number], "tf.abs(np.abs({inner}))") for number in "12"]
    after = job.after(*drafts)
    assert after.count("import numpy as np\n") == 1
    assert after.endswith("a = flow.abs(np.abs(1))\nb = flow.abs(np.abs(2))\n")


def test_a_builtin_that_the_user_has_rebound_is_not_called():
    job = File("len = 3\na = 1\n")
    with pytest.raises(Unwritable):
        job.after(job.draft().wrap(job["1"], "len({inner})"))


def test_edits_of_one_line_clash_and_those_of_two_merge():
    job = File("a = 1 + 2\nb = 3")
    merge = apply.Merge(job.project)
    merge.add(job.edited(job.draft().replace(job["2"], 7)))
    assert merge.clashes_with(job.edited(job.draft().replace(job["a ="], code("a = 0"))))
    last = job.draft().after(job["b ="], code("c = 4"))
    assert job.after(job.draft().replace(job["2"], 7), last) == "a = 1 + 7\nb = 3\nc = 4"


def test_a_moved_node_knows_its_place_in_the_users_file():
    job = File("a = 1\nb = f(2)\n")
    draft = job.draft().before(job["a ="], code("c = {value}", value=job["f(2)"]))
    module = job.edited(draft).modules["job.py"]
    assert module.origin(module.tree.body[0].value) is job["f(2)"]
    assert module.origin(module.tree.body[0].targets[0]) is None
