"""Whether a `with` can swallow an exception, so that the code after it runs although its body did not finish."""

from __future__ import annotations

import ast

from tfmigrate.analysis.program.flow.names import walk_own
from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.program.nodes import last_word

SWALLOWING = frozenset(
    {"suppress", "raises", "assertRaises", "assertRaisesRegex", "assertRaisesOpError", "subTest", "ExitStack"}
)
_PLAIN_LIBRARIES = frozenset(
    {"tensorflow", "keras", "tf_keras", "numpy", "contextlib", "tempfile", "threading", "warnings", "tqdm"}
)
_PLAIN_METHODS = frozenset({"as_default", "scope", "stop_recording", "open"})


def may_swallow(module: Module | None, manager: ast.expr) -> bool:
    """With a module to look names up in, a manager swallows unless it is shown not to."""
    if module is None:
        return isinstance(manager, ast.Call) and last_word(manager.func) in SWALLOWING
    return not _is_plain(module, manager, frozenset())


def _is_plain(module: Module, node: ast.AST, seen: frozenset[ast.AST]) -> bool:
    """`node` is a manager that lets every exception through, or something that makes one."""
    if last_word(node) in SWALLOWING or node in seen:
        return False
    if isinstance(node, ast.Call):
        return _is_plain(module, node.func, seen)
    if isinstance(node, ast.Attribute):
        return node.attr in _PLAIN_METHODS or _is_from_library(module, node)
    if not isinstance(node, ast.Name):
        return False
    owner = module.scope_of(node).lookup(node.id)
    if owner is None:
        return node.id == "open"
    return all(_binds_plain(module, binding, seen | {node}) for binding in owner.bindings[node.id])


def _is_from_library(module: Module, node: ast.expr) -> bool:
    while isinstance(node, ast.Attribute):
        node = node.value
    if not isinstance(node, ast.Name):
        return False
    owner = module.scope_of(node).lookup(node.id)
    return owner is not None and all(_imports_plain(module, binding) for binding in owner.bindings[node.id])


def _imports_plain(module: Module, binding: ast.AST) -> bool:
    if not isinstance(binding, ast.alias) or binding.name in SWALLOWING:
        return False
    origin = getattr(module.parent(binding), "module", None) or binding.name
    return origin.partition(".")[0] in _PLAIN_LIBRARIES


def _binds_plain(module: Module, binding: ast.AST, seen: frozenset[ast.AST]) -> bool:
    parent = module.parent(binding)
    if isinstance(binding, ast.ClassDef | ast.FunctionDef):
        return lets_errors_through(binding)
    if isinstance(parent, ast.Assign):
        return _is_plain(module, parent.value, seen)
    if isinstance(parent, ast.withitem):
        return _is_plain(module, parent.context_expr, seen)
    return _imports_plain(module, binding)


def lets_errors_through(definition: ast.AST) -> bool:
    """A class whose `__exit__` returns nothing true, or a generator with no handler and no `with`."""
    nodes = [node for statement in getattr(definition, "body", ()) for node in walk_own(statement)]
    if isinstance(definition, ast.ClassDef):
        exits = [node for node in nodes if isinstance(node, ast.FunctionDef) and node.name == "__exit__"]
        return bool(exits) and not any(map(_may_return_true, exits))
    is_generator = any(isinstance(node, ast.Yield) for node in nodes)
    return is_generator and not any(isinstance(node, ast.ExceptHandler | ast.With) for node in nodes)


def _may_return_true(function: ast.FunctionDef) -> bool:
    results = [node.value for node in ast.walk(function) if isinstance(node, ast.Return) and node.value]
    return any(not isinstance(result, ast.Constant) or result.value for result in results)
