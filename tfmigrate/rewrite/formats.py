"""Turn the arguments of a `print` into arguments of `tf.print` that give the same text."""

from __future__ import annotations

import ast
import re
import string
from collections.abc import Iterator
from dataclasses import dataclass

from tfmigrate.analysis.interpreter import facts, values
from tfmigrate.analysis.interpreter.values import Kind, Value
from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.state.scene import Scene
from tfmigrate.rewrite import loops, text

_SPEC = re.compile(r"(?P<flag>[+0]?)(?P<width>\d*)(?:\.(?P<precision>\d+))?(?P<kind>[fed%]?)")
_PERCENT = re.compile(r"%(%|[^a-zA-Z%]*[a-zA-Z])")
_PRINTS_AS_STR = values.NUMBERS | {Kind.STR, Kind.NONE}


class Inexact(Exception):
    """`tf.print` cannot give the same text."""


@dataclass(frozen=True)
class Field:
    node: ast.expr
    spec: str = ""


class Printer:
    def __init__(self, scene: Scene, module: Module, tf: str) -> None:
        self._scene, self._module, self._tf = scene, module, tf
        self.drops_wrapper = False

    def arguments(self, nodes: list[ast.expr], separator: ast.expr | None) -> tuple[list[str], bool]:
        """The new arguments, and whether they still need `sep`."""
        if any(isinstance(node, ast.Starred) for node in nodes):
            raise Inexact
        if not any(self._formats_tensor(node) for node in nodes):
            return [self._plain(node) for node in nodes] or [text.quoted(self._module, "")], True
        if separator and not isinstance(getattr(separator, "value", None), str):
            raise Inexact
        # Among several arguments, tf.print would put quotes around a string tensor.
        pieces: list[str | Field] = []
        for node in nodes:
            pieces += [getattr(separator, "value", " ")] * bool(pieces) + list(self._pieces(node))
        terms: list[str] = []
        literal = ""
        for piece in pieces:
            if isinstance(piece, str):
                literal += piece
            else:
                terms += [text.quoted(self._module, literal)] * bool(literal) + [self._field(piece)]
                literal = ""
        line = " + ".join(terms + [text.quoted(self._module, literal)] * bool(literal))
        # It also puts them around a string of unknown rank, which a loop's open shape would lead to.
        is_open = any(map(loops.has_invariants, self._scene.walk.of(facts.Iteration)))
        return [f"{self._tf}.reshape({line}, [])" if is_open else line], False

    def _has_tensor(self, node: ast.AST) -> bool:
        shapes = {
            n.value for n in ast.walk(node) if isinstance(n, ast.Attribute) and n.attr in ("shape", "dtype")
        }
        return any(self._scene.value(n).has_tensor for n in ast.walk(node) if n not in shapes)

    def _formats_tensor(self, node: ast.expr) -> bool:
        return self._has_tensor(node) and not self._scene.value(node).only(Kind.TENSOR)

    def _plain(self, node: ast.expr) -> str:
        value, written = self._scene.value(node), self._module.text_of(node)
        if value.only(Kind.TENSOR):
            if value.ranks != {0} or not _is_numeric(value):
                raise Inexact
            self.drops_wrapper = True
            return written
        return written if value.only(_PRINTS_AS_STR) else f"str({written})"

    def _pieces(self, node: ast.expr) -> Iterator[str | Field]:
        match node:
            case ast.Constant(str(literal)):
                yield literal
            case ast.JoinedStr(parts):
                for part in parts:
                    yield from self._pieces(part)
            case ast.FormattedValue(inner, -1, spec):
                written = [getattr(part, "value", None) for part in getattr(spec, "values", ())]
                if not all(isinstance(part, str) for part in written):
                    raise Inexact
                yield Field(inner, "".join(map(str, written)))
            case ast.BinOp(ast.Constant(str(template)), ast.Mod(), given):
                yield from _percent(template, list(given.elts) if isinstance(given, ast.Tuple) else [given])
            case ast.Call(ast.Attribute(ast.Constant(str(template)), "format"), given, keywords):
                yield from _braces(template, given, {keyword.arg: keyword.value for keyword in keywords})
            case ast.FormattedValue():
                raise Inexact
            case _:
                yield Field(node)

    def _field(self, field: Field) -> str:
        node, module = field.node, self._module
        if not self._has_tensor(node):
            given = f", {text.quoted(module, field.spec)}" if field.spec else ""
            return f"format({module.text_of(node)}{given})" if given else f"str({module.text_of(node)})"
        match node:
            case ast.Call(ast.Attribute(inner, "numpy"), []) | ast.Call(ast.Name("float"), [inner]):
                node = inner
        value, spec = self._scene.value(node), _SPEC.fullmatch(field.spec)
        is_whole = value.only(Kind.INT) or (bool(value.dtypes) and all("int" in d for d in value.dtypes))
        is_scalar = bool(field.spec) or value.ranks == {0} or value.only(Kind.INT)
        if spec is None or not value.is_tensor or not is_scalar or is_whole != (spec["kind"] in ("", "d")):
            raise Inexact
        if (
            spec["kind"] == "%"
            and spec["width"]
            or (is_whole and node is not field.node and "float" in module.text_of(field.node))
        ):
            raise Inexact
        return self._as_string(node, spec, is_whole)

    def _as_string(self, node: ast.expr, spec: re.Match[str], is_whole: bool) -> str:
        module, tf = self._module, self._tf
        number = module.text_of(node)
        arguments = [f"{tf}.cast({number}, {tf}.float64) * 100" if spec["kind"] == "%" else number]
        arguments += [f"precision={spec['precision'] or 6}"] * (not is_whole)
        arguments += ["scientific=True"] * (spec["kind"] == "e") + [f"width={spec['width']}"] * bool(
            spec["width"]
        )
        arguments += [f"fill={text.quoted(module, spec['flag'])}"] * bool(spec["flag"])
        written = f"{tf}.strings.as_string({', '.join(arguments)})"
        if is_whole:
            return written
        if spec["flag"] == "0":
            raise Inexact
        # C writes the sign of a NaN, and Python does not.
        nan = "+nan" if spec["flag"] else " nan" if int(spec["width"] or 0) > 3 else "nan"
        written = f"{tf}.strings.regex_replace({written}, {text.quoted(module, '-nan')}, {text.quoted(module, nan)})"
        return written + (f" + {text.quoted(module, '%')}" if spec["kind"] == "%" else "")


def _is_numeric(value: Value) -> bool:
    return bool(value.dtypes) and all("float" in dtype or "int" in dtype for dtype in value.dtypes)


def _percent(template: str, given: list[ast.expr]) -> Iterator[str | Field]:
    for index, part in enumerate(_PERCENT.split(template)):
        if index % 2 == 0 or part == "%":
            yield part
        elif not given or not _SPEC.fullmatch(spec := re.sub(r"^s$", "", part).replace("i", "d")):
            raise Inexact
        else:
            yield Field(given.pop(0), spec)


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
