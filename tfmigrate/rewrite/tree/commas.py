"""Lists of arguments and parameters: one more at the end, or all spread over lines."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

import libcst as cst

Item = TypeVar("Item", cst.Arg, cst.Param)
TIGHT_EQUAL = cst.AssignEqual(cst.SimpleWhitespace(""), cst.SimpleWhitespace(""))
_NO_SPACE = cst.SimpleWhitespace("")


def _tail(item: cst.Arg | cst.Param) -> str:
    return "whitespace_after_arg" if isinstance(item, cst.Arg) else "whitespace_after_param"


def appended(items: Sequence[Item], new: Item, opening: cst.BaseParenthesizableWhitespace) -> list[Item]:
    """`opening` follows the opening bracket. A list with one item a line stays one."""
    if not items:
        return [new]
    *earlier, last = items
    tail = _tail(last)
    closing = getattr(last, tail)
    if not isinstance(last.comma, cst.Comma):
        return [*earlier, last.with_changes(**{tail: _NO_SPACE}), new.with_changes(**{tail: closing})]
    if closing.empty:
        closing = last.comma.whitespace_after
    between: cst.BaseParenthesizableWhitespace = cst.SimpleWhitespace(" ")
    if isinstance(closing, cst.ParenthesizedWhitespace) and isinstance(opening, cst.ParenthesizedWhitespace):
        between = closing.with_changes(indent=opening.indent, last_line=opening.last_line)
        closing = closing.with_changes(first_line=cst.TrailingWhitespace(), empty_lines=())
    return [
        *earlier,
        last.with_changes(comma=cst.Comma(whitespace_after=between), **{tail: _NO_SPACE}),
        new.with_changes(comma=cst.Comma(whitespace_after=closing)),
    ]


def line_break(indent: str) -> cst.ParenthesizedWhitespace:
    return cst.ParenthesizedWhitespace(indent=True, last_line=cst.SimpleWhitespace(indent))


def spread(items: Sequence[Item], indent: str, one_a_line: bool) -> list[Item]:
    """For the lines between an opening and a closing bracket."""
    *earlier, last = items
    if not one_a_line:
        return [*earlier, last.with_changes(**{_tail(last): line_break("")})]
    return [*(_ending_its_line(item, indent) for item in earlier), _ending_its_line(last, "")]


def _ending_its_line(item: Item, next_indent: str) -> Item:
    return item.with_changes(comma=cst.Comma(whitespace_after=line_break(next_indent)))
