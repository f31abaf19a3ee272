"""A list of tensors that ops only take as one tensor need never be a list."""

from __future__ import annotations

import ast

from tfmigrate.analysis.program import flow
from tfmigrate.analysis.state import lifetime
from tfmigrate.levers.vectorize.sheet import Sheet
from tfmigrate.semantics import catalog


def is_packed(sheet: Sheet, items: ast.AST) -> bool:
    match sheet.module.parent(items):
        case ast.Call(function, [first, *rest], keywords) if first is items:
            word = sheet.op(function)
            return word in catalog.REDUCTIONS or (
                word in ("stack", "convert_to_tensor") and not rest and not keywords
            )
    return False


def start_if_only_packed(sheet: Sheet, name: str, loop: ast.AST) -> ast.stmt | None:
    """`name = []`, if it stands in the loop's block and the list has no other use."""
    module = sheet.module
    scope = module.scope_of(loop)
    if (
        scope.kind != "function"
        or len(scope.bindings.get(name, ())) != 1
        or name in flow.shared(module, scope)
    ):
        return None
    (binding,) = scope.bindings[name]
    start, given = module.statement(binding), lifetime.assigned(module, binding)
    block = module.block(module.statement(loop))
    if (
        not isinstance(given, ast.List)
        or given.elts
        or start not in block[: block.index(module.statement(loop))]
    ):
        return None
    uses = [
        own
        for own in module.index.names[name]
        if module.scope_of(own).lookup(name) is scope and own is not binding
    ]
    inside = [use for use in uses if module.contains(loop, use)]
    later = block[block.index(module.statement(loop)) + 1 :]
    are_packed = all(
        is_packed(sheet, use) and any(module.contains(own, use) for own in later)
        for use in uses
        if use not in inside
    )
    return start if len(inside) == 1 and are_packed else None
