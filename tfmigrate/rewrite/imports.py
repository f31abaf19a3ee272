"""How a file spells a library, and where an import of it goes if there is none."""

from __future__ import annotations

import ast
import itertools
import sys
from typing import Literal

from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.program.nodes import end_position, position

_USUAL_SPELLINGS = {"tensorflow": ("tf", "tensorflow"), "numpy": ("np", "numpy")}


def existing(module: Module, at: ast.AST, library: str) -> str | None:
    """The name that is sure to mean the library where `at` runs."""
    for statement in module.index.imports:
        is_global = module.scope_of(statement) is module.scope
        if not isinstance(statement, ast.Import) or not is_global or position(statement) >= position(at):
            continue
        for alias in statement.names:
            spelling = alias.asname or alias.name.partition(".")[0]
            meant = alias.name.removesuffix(".compat.v2") if alias.asname else spelling
            if meant == library and _is_only_imported(module, at, spelling):
                return spelling
    return None


def _is_only_imported(module: Module, at: ast.AST, spelling: str) -> bool:
    if module.scope_of(at).lookup(spelling) is not module.scope:
        return False
    return all(isinstance(binding, ast.alias) for binding in module.scope.bindings[spelling])


def free_spelling(module: Module, library: str) -> str:
    def is_free(spelling: str) -> bool:
        scopes = module.index.opened_by.values()
        bindings = [binding for scope in scopes for binding in scope.bindings.get(spelling, ())]
        return all(isinstance(binding, ast.alias) and binding.name == library for binding in bindings)

    return next(filter(is_free, (*_USUAL_SPELLINGS.get(library, (library,)), f"{library}_")))


def place(module: Module, at: ast.AST, library: str) -> tuple[Literal["before", "after"], ast.stmt]:
    """The standard library goes first, in the order of the alphabet, and other libraries after them."""
    earlier = [statement for statement in module.tree.body if end_position(statement) <= position(at)]
    imports = [statement for statement in earlier if isinstance(statement, ast.Import | ast.ImportFrom)]
    ordinary = [statement for statement in imports if getattr(statement, "module", "") != "__future__"]
    if library in sys.stdlib_module_names and ordinary:
        earlier_ones = list(itertools.takewhile(lambda other: _sorts_before(other, library), ordinary))
        return ("after", earlier_ones[-1]) if earlier_ones else ("before", ordinary[0])
    if imports:
        return "after", imports[-1]
    has_docstring = ast.get_docstring(module.tree) is not None
    return "after" if has_docstring else "before", module.tree.body[0]


def _sorts_before(statement: ast.Import | ast.ImportFrom, library: str) -> bool:
    name = statement.names[0].name
    return (
        isinstance(statement, ast.Import)
        and name.partition(".")[0] in sys.stdlib_module_names
        and name < library
    )
