"""From text to a tree, or to a message that says where it cannot be parsed."""

from __future__ import annotations

import ast
import math
import warnings

from tfmigrate.analysis.program.nodes import (
    end_position,
    position,
)
from tfmigrate.errors import CannotProceed
from tfmigrate.source.file import Source

MAX_NESTING = 200
_TOO_DEEP = f"it is nested too deeply; the limit is {MAX_NESTING} levels"


def parse(text: str) -> ast.Module:
    """Like `ast.parse`, but it also takes the syntax of later Pythons."""
    with warnings.catch_warnings(action="ignore"):
        try:
            return ast.parse(text)
        except SyntaxError as error:
            # libcst takes half a second to import, and its parser overflows the stack on very deep code.
            if "too many" in error.msg or max(map(len, text.split("\n"))) > 20 * MAX_NESTING:
                raise
            from tfmigrate.analysis.program import newer_syntax

            if tree := newer_syntax.parse(text):
                return tree
            raise


def _too_deep(tree: ast.Module, line_starts: list[int]) -> ast.AST | None:
    """A chain of operators or of `elif`s counts as nesting. Each level takes a character, so short code is passed over."""

    def size(node: ast.AST) -> float:
        if not hasattr(node, "lineno"):
            return math.inf if node._fields else 0
        (first, start), (last, end) = position(node), end_position(node)
        return line_starts[last - 1] + end - line_starts[first - 1] - start

    level: list[ast.AST] = [tree]
    for depth in range(MAX_NESTING):
        children = (child for node in level for child in ast.iter_child_nodes(node))
        level = [child for child in children if size(child) >= MAX_NESTING - depth]
    return level[0] if level else None


def tree_of(source: Source, text: str, line_starts: list[int]) -> ast.Module:
    """`text` may be an edited form of the source's own."""
    try:
        tree = parse(text)
    except SyntaxError as error:
        place = source.place(error.lineno or 1, error.offset or 1)
        hint = " It looks like Python 2." if "Missing parentheses" in error.msg else ""
        raise CannotProceed(f"{place}: cannot parse it: {error.msg.rstrip('.?')}.{hint}") from error
    except (ValueError, RecursionError, MemoryError) as error:
        cause = "it holds a null byte" if "\0" in text else _TOO_DEEP
        raise CannotProceed(f"{source.path}:1: cannot parse it: {cause}.") from error
    if deep := _too_deep(tree, line_starts):
        raise CannotProceed(f"{source.place(position(deep)[0])}: cannot parse it: {_TOO_DEEP}.")
    return tree
