"""New code, as templates whose holes take the user's own nodes.

    code("tf.cast({number}, {tensor}.dtype)", number=node, tensor="x")

These are plain values. libcst makes nodes of them when an edit is applied, and adds the brackets that they need.
In a pattern, `tf`, `np`, `sys` and `types` stand for the libraries, however the file spells them.
"""

from __future__ import annotations

import ast
import builtins
import re
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache

HOLE = "_hole_"
LIBRARIES = {"tf": "tensorflow", "np": "numpy", "sys": "sys", "types": "types"}


@dataclass(frozen=True)
class Template:
    """An expression, or statements. With `wraps`, its arguments or parameters may be spread over lines."""

    pattern: str
    holes: tuple[tuple[str, Part], ...] = ()
    wraps: bool = False


@dataclass(frozen=True)
class Quote:
    """A node of the user's with some of its parts swapped. A statement brings its comments along."""

    node: ast.AST
    swaps: tuple[tuple[ast.AST, Part], ...]


@dataclass(frozen=True)
class Text:
    """A string literal, in the quotes that the file prefers."""

    value: str


@dataclass(frozen=True)
class Verbatim:
    """An expression that is no longer in the file, as the user wrote it."""

    source: str


@dataclass(frozen=True)
class Lines:
    """Statements that are put together from the user's own text."""

    source: str


@dataclass(frozen=True)
class Keyword:
    """`name=value` in a call or among parameters; without a name, `**value`."""

    name: str | None
    value: Part


@dataclass(frozen=True)
class Annotated:
    """`name: value` among parameters."""

    name: str
    value: Part


@dataclass(frozen=True)
class Slice:
    """`:` or `:upper` in a subscript."""

    upper: Part | None = None


@dataclass(frozen=True)
class Comment:
    words: str


@dataclass(frozen=True)
class Blank:
    """At least this many blank lines, except at the start of a block or a cell."""

    count: int = 1


@dataclass(frozen=True)
class Gap:
    """The blank lines, and comments set off by them, that stand above a statement."""

    statement: ast.stmt


@dataclass(frozen=True)
class Inner:
    """Whatever stands in the place that is being wrapped."""


# A string is a name. A tuple fills a list of arguments, items or statements, and is elsewhere written `a, b`.
Part = (
    ast.AST | Template | Quote | Text | Verbatim | Lines | Keyword | Annotated | Slice | Comment | Blank | Gap
    | Inner | str | int | tuple["Part", ...]
)  # fmt: skip
Given = Part | Sequence[Part]


def code(pattern: str, /, **holes: Given) -> Template:
    return Template(pattern, tuple((name, as_part(given)) for name, given in holes.items()))


def as_part(given: Given) -> Part:
    if isinstance(given, Sequence) and not isinstance(given, str):
        return tuple(given)
    return given


def call(function: Part, arguments: Sequence[Part]) -> Template:
    """A call that is spread over lines if it is too long for one."""
    return replace(code("{function}({arguments})", function=function, arguments=arguments), wraps=True)


def assign(target: Given, value: Given) -> Template:
    return code("{target} = {value}", target=target, value=value)


def attribute(holder: Part, *names: str) -> Part:
    for name in names:
        holder = code("{holder}.{name}", holder=holder, name=name)
    return holder


def library(dotted: str) -> Part:
    """One of TensorFlow's names, such as `float32` or `math.log`."""
    return attribute(code("tf"), *dotted.split("."))


def path(expression: str) -> Part:
    """One of the analysis's expressions for a value: a name, then attributes and constant items."""

    def built(node: ast.expr) -> Part:
        match node:
            case ast.Name(name):
                return name
            case ast.Attribute(holder, name):
                return attribute(built(holder), name)
            case ast.Subscript(holder, key):
                return code("{holder}[{key}]", holder=built(holder), key=built(key))
            case ast.Constant(str(value)):
                return Text(value)
        return Verbatim(ast.unparse(node))

    return built(ast.parse(expression, mode="eval").body)


def swapped(node: ast.AST, swap: Callable[[ast.expr], Part | None]) -> Part:
    """`swap` sees outer expressions first, and None from it leaves an expression to its parts."""
    swaps: list[tuple[ast.AST, Part]] = []
    pending = [node]
    while pending:
        current = pending.pop()
        new = swap(current) if isinstance(current, ast.expr) else None
        if new is None:
            pending += reversed(list(ast.iter_child_nodes(current)))
        elif current is node:
            return new
        else:
            swaps.append((current, new))
    return Quote(node, tuple(swaps)) if swaps else node


def parts_in(part: Part) -> Iterator[Part]:
    """The part and all that it is made of, down to the user's nodes."""
    yield part
    for child in _children(part):
        yield from parts_in(child)


def _children(part: Part) -> Sequence[Part]:
    match part:
        case Template(_, holes):
            return [given for _, given in holes]
        case Quote(node, swaps):
            return [node, *(new for _, new in swaps)]
        case Keyword(_, inner) | Annotated(_, inner) | Slice(inner) if inner is not None:
            return [inner]
        case tuple():
            return part
    return ()


def signature(part: Part) -> Hashable:
    """Equal for two parts that say the same, wherever their nodes stand."""
    match part:
        case ast.Name(name):
            return name
        case ast.AST():
            return ast.AST, ast.unparse(part)
        case Gap():
            return Gap
        case Template(pattern, holes):
            return pattern, *((name, signature(given)) for name, given in holes)
        case Quote(node, swaps):
            return signature(node), *((signature(old), signature(new)) for old, new in swaps)
        case Keyword(name, value) | Annotated(name, value):
            return type(part).__name__, name, signature(value)
        case tuple():
            return tuple(map(signature, part))
    return part


def size(part: Part) -> int:
    """How many names, constants and operations it has: its length, whatever the names and the layout."""
    match part:
        case ast.AST():
            return sum(isinstance(node, ast.expr) for node in ast.walk(part))
        case Template(pattern, holes):
            given = dict(holes)
            used = [name.removeprefix(HOLE) for name in _names(pattern) if name.startswith(HOLE)]
            return size(_parsed(pattern)) + sum(size(given[name]) - 1 for name in used)
        case Quote(node, swaps):
            return size(node) + sum(size(new) - size(old) for old, new in swaps)
    return sum(map(size, _children(part))) or 1


def names_in(part: Part) -> set[str]:
    """The user's names, and new ones, that it mentions."""
    names = set()
    for inner in parts_in(part):
        if isinstance(inner, str):
            names.add(inner)
        elif isinstance(inner, ast.AST):
            names.update(node.id for node in ast.walk(inner) if isinstance(node, ast.Name))
    return names


def libraries_in(part: Part) -> list[str]:
    return [name for name in _pattern_names(part) if name in LIBRARIES]


def builtins_in(part: Part) -> list[str]:
    return [name for name in _pattern_names(part) if hasattr(builtins, name) and name != "_"]


def _pattern_names(part: Part) -> list[str]:
    templates = [inner for inner in parts_in(part) if isinstance(inner, Template)]
    return list(dict.fromkeys(name for template in templates for name in _names(template.pattern)))


def as_python(pattern: str) -> str:
    """The pattern with each hole written as a name."""
    return re.sub(r"\{(\w+)\}", rf"{HOLE}\1", pattern)


@cache
def _parsed(pattern: str) -> ast.Module:
    return ast.parse(as_python(pattern))


@cache
def _names(pattern: str) -> list[str]:
    return [node.id for node in ast.walk(_parsed(pattern)) if isinstance(node, ast.Name)]
