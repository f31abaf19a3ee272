"""Statements as lines of text: their comments, their indentation, and the file's own habits."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable

from tfmigrate.analysis.program.module import Module, end_position, parse, position
from tfmigrate.source.notebook import CELL_MARK, MAGIC_MARK

LINE_LIMIT = 100
_ATOMS = (ast.Name, ast.Attribute, ast.Subscript, ast.Call, ast.Constant, ast.List, ast.Dict, ast.ListComp)


def first_line(statement: ast.AST) -> int:
    return min(position(node)[0] for node in (statement, *getattr(statement, "decorator_list", ())))


def last_line(statement: ast.AST) -> int:
    return end_position(statement)[0]


def indent_of(module: Module, node: ast.AST) -> str:
    line = module.lines[first_line(node) - 1].lstrip("\f")
    return line[: len(line) - len(line.lstrip(" \t"))]


def indent_step(module: Module) -> str:
    for statement in module.tree.body:
        body = getattr(statement, "body", None)
        if body and body[0].lineno > statement.lineno and indent_of(module, body[0]):
            return indent_of(module, body[0])
    return "    "


def owns_lines(module: Module, statement: ast.stmt) -> bool:
    """No other statement shares a line with it, so that it can be moved, or have one put before it."""
    start, end = module.span(statement)
    before = module.text[module.offset(statement.lineno) : start]
    after = module.text[end : module.offset(last_line(statement) + 1)].strip().removeprefix(";").strip()
    is_elif = module.text.startswith("elif", start) and isinstance(statement, ast.If)
    return not before.strip() and (not after or after.startswith("#")) and not is_elif


def is_marker(line: str) -> bool:
    return CELL_MARK in line or MAGIC_MARK in line


def comments_start(module: Module, statement: ast.AST, blank_lines: bool = False) -> int:
    """The first line of the comments that stand directly above a statement."""
    line = first_line(statement)
    block = module.block(statement) if isinstance(statement, ast.stmt) else []
    index = block.index(statement) if isinstance(statement, ast.stmt) else 0
    floor = last_line(block[index - 1]) if index else 0
    while line - 1 > floor:
        above = module.lines[line - 2].strip()
        if (
            is_marker(above)
            or above.startswith("#!")
            or not (above.startswith("#") or (blank_lines and not above))
        ):
            break
        line -= 1
    return line


def shifted(module: Module, statement: ast.stmt, indent: str, blank_lines: bool = False) -> list[str]:
    """A statement and its comments at another depth. The lines inside a string keep theirs."""
    old = indent_of(module, statement)
    strings = (n for n in ast.walk(statement) if isinstance(n, ast.Constant | ast.JoinedStr))
    literal = {
        number
        for node in strings
        if re.search(r"'''|\"\"\"|\\\n", module.text_of(node))
        for number in range(node.lineno + 1, last_line(node) + 1)
    }
    lines = []
    for number in range(comments_start(module, statement, blank_lines), last_line(statement) + 1):
        line = module.lines[number - 1]
        moves = number not in literal and line.strip() and line.startswith(old)
        lines.append(indent + line[len(old) :] if moves else line)
    return lines


def joined(lines: Iterable[str]) -> str:
    return "".join(line + "\n" for line in lines)


def operand(module: Module, node: ast.AST) -> str:
    """An expression's text, in brackets if it needs them next to an operator."""
    text = module.text_of(node)
    return text if isinstance(node, _ATOMS) else f"({text})"


def standalone(module: Module, node: ast.AST) -> str:
    """An expression's text for the right of an `=`, where brackets around it no longer join its lines."""
    text = module.text_of(node)
    try:
        parse(f"_ = {text}")
    except SyntaxError:
        return f"({text})"
    return text


def quoted(module: Module, value: str) -> str:
    """A string literal in the quotes that the file prefers."""
    quote = "'" if module.text.count("'") > module.text.count('"') - 3 * module.text.count('"""') else '"'
    body = repr(value + "'\"")[1:-4].replace("\\'", "'")
    return quote + body.replace(quote, "\\" + quote) + quote


def call_lines(indent: str, step: str, opening: str, arguments: list[str], closing: str = ")") -> list[str]:
    """A call or a signature, wrapped if it is too long for one line."""
    line = f"{indent}{opening}{', '.join(arguments)}{closing}"
    if len(line) <= LINE_LIMIT or not arguments:
        return [line]
    inner = f"{indent}{step}{', '.join(arguments)}"
    middle = [inner] if len(inner) <= LINE_LIMIT else [f"{indent}{step}{argument}," for argument in arguments]
    return [indent + opening, *middle, indent + closing]
