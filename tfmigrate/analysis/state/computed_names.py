"""Which attributes `setattr` may set, where its name is not spelled out."""

from __future__ import annotations

import ast
import re

from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.program.nodes import last_word
from tfmigrate.analysis.state import lifetime

_ANY = ".*"


def may_set(module: Module, site: ast.AST, name: str) -> bool:
    """Code that is no plain call of `setattr` or `delattr` may set any."""
    match site:
        case ast.Call(function, [holder, given, *_]) if last_word(function) in ("setattr", "delattr"):
            is_plain = isinstance(function, ast.Name) and not isinstance(holder, ast.Starred)
            return not is_plain or not name or bool(re.fullmatch(_pattern(module, given), name))
    return True


def _pattern(module: Module, node: ast.expr) -> str:
    match node:
        case ast.Constant(str(text)):
            return re.escape(text)
        case ast.JoinedStr(parts):
            return "".join(_pattern(module, part) for part in parts)
        case ast.BinOp(left, ast.Add(), right):
            return _pattern(module, left) + _pattern(module, right)
        case ast.Name() if isinstance(loop := module.parent(binding := _only_binding(module, node)), ast.For):
            if loop.target is binding and (items := _listed(module, loop.iter)):
                return f"(?:{'|'.join(_pattern(module, item) for item in items)})"
    return _ANY


def _listed(module: Module, over: ast.expr) -> list[ast.expr]:
    """A named list could be added to, and so only a tuple counts under a name."""
    if isinstance(over, ast.Name):
        given = lifetime.assigned(module, _only_binding(module, over))
        over = given if isinstance(given, ast.Tuple) else over
    items = over.elts if isinstance(over, ast.List | ast.Tuple | ast.Set) else []
    return items if all(isinstance(item, ast.Constant) for item in items) else []


def _only_binding(module: Module, node: ast.Name) -> ast.AST:
    """Or else the read itself."""
    owner = module.scope_of(node).lookup(node.id)
    bindings = owner.bindings[node.id] if owner else []
    return bindings[0] if len(bindings) == 1 else node
