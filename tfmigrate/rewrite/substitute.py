"""An expression's own text with some of its parts replaced."""

from __future__ import annotations

import ast
from collections.abc import Callable

from tfmigrate.analysis.program.module import Module


def substituted(module: Module, node: ast.AST, replacement: Callable[[ast.AST], str | None]) -> str:
    """`replacement` sees outer nodes first, and None from it leaves a node to its parts."""
    changes = []
    pending = [node]
    while pending:
        current = pending.pop()
        new = replacement(current) if isinstance(current, ast.expr) else None
        if new is None:
            pending += reversed(list(ast.iter_child_nodes(current)))
        else:
            changes.append((*module.span(current), new))
    done, end = module.span(node)
    parts = []
    for start, stop, new in sorted(changes):
        parts += [module.text[done:start], new]
        done = stop
    return "".join(parts) + module.text[done:end]
