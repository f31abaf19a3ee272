"""Turn the arguments of a `print` into arguments of `tf.print` that give the same text."""

from __future__ import annotations

import ast
import itertools
import re
import string
from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce

from tfmigrate.analysis.interpreter import facts, values
from tfmigrate.analysis.interpreter.values import Kind, Value
from tfmigrate.analysis.state.scene import Scene
from tfmigrate.rewrite import loops
from tfmigrate.rewrite.code import Keyword, Part, Text, code

_SPEC = re.compile(r"(?P<flag>[+0]?)(?P<width>\d*)(?:\.(?P<precision>\d+))?(?P<kind>[fed%]?)")
_PERCENT = re.compile(r"%(%|[^a-zA-Z%]*[a-zA-Z])")
_PRINTS_AS_STR = values.NUMBERS | {Kind.STR, Kind.NONE}


class Inexact(Exception):
    """`tf.print` cannot give the same text."""


@dataclass(frozen=True)
class Field:
    node: ast.expr
    spec: str = ""
    is_percent: bool = False  # `%d` takes a float, and `%.3d` pads, where `format` would refuse


class Printer:
    def __init__(self, scene: Scene) -> None:
        self._scene = scene
        self.drops_wrapper = False

    def arguments(self, nodes: list[ast.expr], separator: ast.expr | None) -> tuple[list[Part], bool]:
        """The new arguments, and whether they still need `sep`."""
        if any(isinstance(node, ast.Starred) for node in nodes):
            raise Inexact
        if not any(map(self._formats_tensor, nodes)):
            return [self._plain(node) for node in nodes] or [Text("")], True
        between = getattr(separator, "value", None) if separator else " "
        if not isinstance(between, str):
            raise Inexact
        # Among several arguments, tf.print would put quotes around a string tensor.
        pieces = [piece for node in nodes for piece in (between, *_pieces(node))][1:]
        line = reduce(
            lambda left, right: code("{left} + {right}", left=left, right=right), self._terms(pieces)
        )
        # It also puts them around a string of unknown rank, which a loop's open shape would lead to.
        if any(map(loops.has_invariants, self._scene.walk.of(facts.Iteration))):
            line = code("tf.reshape({line}, [])", line=line)
        return [line], False

    def _terms(self, pieces: list[str | Field]) -> Iterator[Part]:
        for is_literal, run in itertools.groupby(
            filter(None, pieces), key=lambda piece: isinstance(piece, str)
        ):
            if is_literal:
                yield Text("".join(map(str, run)))
            else:
                yield from (term for field in run if isinstance(field, Field) for term in self._field(field))

    def _has_tensor(self, node: ast.AST) -> bool:
        attributes = (part for part in ast.walk(node) if isinstance(part, ast.Attribute))
        described = {part.value for part in attributes if part.attr in ("shape", "dtype")}
        return any(self._scene.value(part).has_tensor for part in ast.walk(node) if part not in described)

    def _formats_tensor(self, node: ast.expr) -> bool:
        return self._has_tensor(node) and not self._scene.value(node).only(Kind.TENSOR)

    def _plain(self, node: ast.expr) -> Part:
        value = self._scene.value(node)
        if not value.only(Kind.TENSOR):
            return node if value.only(_PRINTS_AS_STR) else code("str({value})", value=node)
        if value.ranks != {0} or not _is_numeric(value):
            raise Inexact
        self.drops_wrapper = True
        return node

    def _field(self, field: Field) -> list[Part]:
        node = field.node
        if not self._has_tensor(node):
            if field.spec and field.is_percent:
                return [code("{spec} % {value}", value=node, spec=Text(f"%{field.spec}"))]
            if field.spec:
                return [code("format({value}, {spec})", value=node, spec=Text(field.spec))]
            return [code("str({value})", value=node)]
        is_made_float = False
        match node:
            case ast.Call(ast.Attribute(inner, "numpy"), []):
                node = inner
            case ast.Call(ast.Name("float"), [inner]):
                node, is_made_float = inner, True
        value, spec = self._scene.value(node), _SPEC.fullmatch(field.spec)
        is_scalar = bool(field.spec) or value.ranks == {0} or value.only(Kind.INT)
        if spec is None or not value.is_tensor or not is_scalar:
            raise Inexact
        if not _is_whole(value):
            return _fraction(node, spec)
        if is_made_float or spec["precision"] or spec["kind"] not in ("", "d"):
            raise Inexact
        return [code("tf.strings.as_string({arguments})", arguments=[node, *_padding(spec)])]


def _padding(spec: re.Match[str]) -> list[Part]:
    options: list[Part] = []
    if spec["width"]:
        options.append(Keyword("width", int(spec["width"])))
    if spec["flag"]:
        options.append(Keyword("fill", Text(spec["flag"])))
    return options


def _fraction(node: ast.expr, spec: re.Match[str]) -> list[Part]:
    is_percent = spec["kind"] == "%"
    if spec["kind"] in ("", "d") or spec["flag"] == "0" or (is_percent and spec["width"]):
        raise Inexact
    number = code("tf.cast({number}, tf.float64) * 100", number=node) if is_percent else node
    arguments: list[Part] = [number, Keyword("precision", int(spec["precision"] or 6))]
    if spec["kind"] == "e":
        arguments.append(Keyword("scientific", code("True")))
    # C writes the sign of a NaN, and Python does not.
    sign = spec["flag"] or (" " if int(spec["width"] or 0) > len("nan") else "")
    digits = code(
        "tf.strings.regex_replace(tf.strings.as_string({arguments}), {old}, {new})",
        arguments=[*arguments, *_padding(spec)],
        old=Text("-nan"),
        new=Text(f"{sign}nan"),
    )
    return [digits, Text("%")] if is_percent else [digits]


def _is_whole(value: Value) -> bool:
    return value.only(Kind.INT) or (bool(value.dtypes) and all("int" in dtype for dtype in value.dtypes))


def _is_numeric(value: Value) -> bool:
    return bool(value.dtypes) and all("float" in dtype or "int" in dtype for dtype in value.dtypes)


def _pieces(node: ast.expr) -> Iterator[str | Field]:
    """The literal text and the fields of an f-string, a `%` or a `format`."""
    match node:
        case ast.Constant(str(literal)):
            yield literal
        case ast.JoinedStr(parts):
            for part in parts:
                yield from _pieces(part)
        case ast.FormattedValue(inner, -1, spec):
            written = [getattr(part, "value", None) for part in getattr(spec, "values", ())]
            if not all(isinstance(part, str) for part in written):
                raise Inexact
            yield Field(inner, "".join(map(str, written)))
        case ast.FormattedValue():
            raise Inexact
        case ast.BinOp(ast.Constant(str(template)), ast.Mod(), given):
            yield from _percent(template, list(given.elts) if isinstance(given, ast.Tuple) else [given])
        case ast.Call(ast.Attribute(ast.Constant(str(template)), "format"), given, keywords):
            yield from _braces(template, given, {keyword.arg: keyword.value for keyword in keywords})
        case _:
            yield Field(node)


def _percent(template: str, given: list[ast.expr]) -> Iterator[str | Field]:
    for index, part in enumerate(_PERCENT.split(template)):
        if index % 2 == 0 or part == "%":
            yield part
            continue
        spec = "" if part == "s" else part.replace("i", "d")
        if not given or not _SPEC.fullmatch(spec):
            raise Inexact
        yield Field(given.pop(0), spec, is_percent=True)


def _braces(template: str, given: list[ast.expr], named: dict[str | None, ast.expr]) -> Iterator[str | Field]:
    options: dict[str | None, ast.expr] = {**{str(index): node for index, node in enumerate(given)}, **named}
    automatic = 0
    for literal, name, spec, conversion in string.Formatter().parse(template):
        yield literal
        if name is None:
            continue
        if name == "":
            name, automatic = str(automatic), automatic + 1
        if conversion or name not in options or isinstance(options[name], ast.Starred):
            raise Inexact
        yield Field(options[name], spec or "")
