"""The lines that turn graphs off, unless they stand behind an option: `run_eagerly=True` and `run_functions_eagerly`."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from tfmigrate.analysis.interpreter.observed import compile_calls
from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.program.nodes import last_word
from tfmigrate.analysis.program.project import Project

FLAG = "run_eagerly"
_GLOBAL = ("tensorflow.config.run_functions_eagerly", "tensorflow.config.experimental_run_functions_eagerly")
_OF_DEBUGGING = ("debug", "eager")


def of_models(project: Project, module: Module) -> Iterator[ast.Call]:
    """Each `compile` that is given the flag."""
    if FLAG not in module.text or module.is_test or not project.parses(module):
        return
    for call in compile_calls(module):
        is_set = any(own.arg == FLAG and getattr(own.value, "value", None) is True for own in call.keywords)
        if is_set and not _is_for_debugging(module, call):
            yield call


def of_process(project: Project, module: Module) -> ast.Call | None:
    """The call in this file that turns every graph off for good. Code that turns them on again knows what it does."""
    if "run_functions_eagerly" not in module.text or module.is_test or not project.parses(module):
        return None
    match list(project.calls_to(module, *_GLOBAL)):
        case [(home, ast.Call(_, [given], []) | ast.Call(_, [], [ast.keyword(_, given)]) as call)] if (
            home is module
        ):
            is_on = isinstance(given, ast.Constant) and bool(given.value)
            if is_on and isinstance(module.parent(call), ast.Expr) and _always_runs(module, call):
                return call
    return None


def around(project: Project, module: Module) -> tuple[Module, ast.Call] | None:
    """Such a call in a process that has this file."""
    found = (
        (other, of_process(project, other)) for other in project.mentioning(module, "run_functions_eagerly")
    )
    return next(((other, call) for other, call in found if call), None)


def _always_runs(module: Module, call: ast.Call) -> bool:
    tests = [outer.test for outer in module.enclosing(call) if isinstance(outer, ast.If)]
    is_in_main = module.scope_of(call).host.kind == "module" or module.scope_of(call).host.name == "main"
    return is_in_main and all(any(last_word(part) == "__name__" for part in ast.walk(test)) for test in tests)


def _is_for_debugging(module: Module, call: ast.Call) -> bool:
    tests = [outer.test for outer in module.enclosing(call) if isinstance(outer, ast.If)]
    asked = " ".join([module.scope_of(call).host.name, *map(ast.unparse, tests)]).lower()
    return any(word in asked for word in _OF_DEBUGGING)
