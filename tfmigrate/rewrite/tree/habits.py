"""The file's own form: its indentation and its quotes. Nothing here bears on what is converted."""

from __future__ import annotations

import ast

from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.program.nodes import end_position, first_line
from tfmigrate.analysis.program.parsing import parse

LINE_LIMIT = 100
# No formatter wraps a comment, and this fits a method's body in 88 columns.
COMMENT_LIMIT = 78


def indent_of(module: Module, node: ast.AST) -> str:
    line = module.lines[first_line(node) - 1].lstrip("\f")
    return line[: len(line) - len(line.lstrip(" \t"))]


def indent_unit(module: Module) -> str:
    for statement in module.tree.body:
        body = getattr(statement, "body", None)
        if body and body[0].lineno > statement.lineno and indent_of(module, body[0]):
            return indent_of(module, body[0])
    return "    "


def owns_lines(module: Module, statement: ast.stmt) -> bool:
    """It is no `elif`, and no other statement shares a line with it."""
    start, end = module.span(statement)
    before = module.text[module.offset(statement.lineno) : start]
    line_end = module.offset(end_position(statement)[0] + 1)
    after = module.text[end:line_end].strip().removeprefix(";").strip()
    is_continued = statement.lineno > 1 and module.lines[statement.lineno - 2].endswith("\\")
    is_elif = isinstance(statement, ast.If) and module.text.startswith("elif", start)
    return not (before.strip() or is_continued or is_elif) and after[:1] in ("", "#")


def leans_on_brackets(module: Module, node: ast.expr) -> bool:
    """Only the brackets around it hold its lines together."""
    if node.lineno == node.end_lineno:
        return False
    try:
        parse(f"_ = {module.text_of(node)}")
    except SyntaxError:
        return True
    return False


def literal(module: Module, value: str) -> str:
    doubles = module.text.count('"') - 3 * module.text.count('"""')
    quote = "'" if module.text.count("'") > doubles else '"'
    # With both quotes in it, `repr` always chooses single ones.
    body = repr(value + "'\"")[1:-4].replace("\\'", "'")
    return quote + body.replace(quote, "\\" + quote) + quote
