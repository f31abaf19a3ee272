"""Which code no run can reach, by the source alone."""

import ast
import textwrap

import pytest

from tfmigrate.analysis.interpreter.interpret import Analysis
from tfmigrate.analysis.interpreter.observed import Observations
from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.program.project import Project
from tfmigrate.analysis.state import reachability
from tfmigrate.source import file


def barrier(source):
    """The test that keeps every run from the call of `mark`."""
    module = Module(file.decode("job.py", textwrap.dedent(source).encode()))
    marked = next(node for node in ast.walk(module.tree) if isinstance(node, ast.Name) and node.id == "mark")
    found = reachability.barrier(Analysis(Project([module]), Observations()), module, marked)
    return found and ast.unparse(found[1])


@pytest.mark.parametrize(("again", "expected"), [("mode", "not mode"), ("mode == 5", None)])
def test_a_setting_that_is_worked_out_from_itself_is_open(again, expected):
    source = f"""
        def run(mode):
            for _ in range(3):
                if not mode:
                    mark()
                mode = {again}

        run(5)
    """
    assert barrier(source) == expected


@pytest.mark.parametrize(("made", "expected"), [("if flag: return Part()", "flag"), ("return Part()", None)])
def test_a_function_that_may_run_is_open_by_every_way(made, expected):
    source = f"""
        class Part:
            def work(self):
                mark()

        def make(flag):
            {made}

        def use(flag):
            if flag:
                Part()
            make(False).work()

        use(False)
    """
    assert barrier(source) == expected
