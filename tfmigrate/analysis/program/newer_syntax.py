"""Parse code that is newer than the Python that runs tfmigrate.

libcst reads it. Each new form is then overwritten with an old one of the same length, so that `ast` gives every
other node its true position.
"""

from __future__ import annotations

import ast
from collections.abc import Sequence

import libcst as cst
from libcst.metadata import ByteSpanPositionProvider, MetadataWrapper

Span = tuple[int, int]


def parse(text: str) -> ast.Module | None:
    try:
        module = cst.parse_module(text)
        masker = _Masker(text.encode(), module)
        if module.code != text:
            return None
        MetadataWrapper(module, unsafe_skip_copy=True).visit(masker)
        return _Strings(masker.data, masker.strings).restored(ast.parse(masker.data.decode()))
    except (cst.ParserSyntaxError, cst.CSTValidationError, SyntaxError):
        return None


class _Masker(cst.CSTVisitor):
    METADATA_DEPENDENCIES = (ByteSpanPositionProvider,)

    def __init__(self, data: bytes, module: cst.Module) -> None:
        self.data, self._module = bytearray(data), module
        self.strings: set[int] = set()  # where a formatted string now stands as a list of its fields

    def _span(self, node: cst.CSTNode) -> Span:
        span = self.get_metadata(ByteSpanPositionProvider, node)
        return span.start, span.start + span.length

    def _bracketed(self, start: int, end: int, brackets: bytes, kept: Sequence[Span] = ()) -> None:
        """Blank all but the `kept` parts and the line ends, which the brackets make harmless."""
        old = bytes(self.data)
        self.data[start:end] = bytes(byte if byte == ord("\n") else ord(" ") for byte in old[start:end])
        for first, last in kept:
            self.data[first:last] = old[first:last]
        self.data[start], self.data[end - 1] = brackets

    def visit_TypeAlias(self, node: cst.TypeAlias) -> None:
        end = self._span(node.type_parameters or node.name)[1]
        start, name = self._span(node)[0], self._span(node.name)
        if node.type_parameters:
            self._bracketed(start, end, b"()", [name])
        else:
            self.data[start:end] = node.name.value.encode().ljust(end - start)

    def visit_FunctionDef(self, node: cst.FunctionDef) -> None:
        if node.type_parameters:
            start, end = self._span(node.type_parameters)
            self._bracketed(start, self.data.index(b"(", end) + 1, b"( ")

    def visit_ClassDef(self, node: cst.ClassDef) -> None:
        if node.type_parameters:
            start, end = self._span(node.type_parameters)
            has_bases = isinstance(node.lpar, cst.LeftParen)
            self._bracketed(
                start, self.data.index(b"(", end) + 1 if has_bases else end, b"( " if has_bases else b"()"
            )

    def visit_ExceptHandler(self, node: cst.ExceptHandler | cst.ExceptStarHandler) -> None:
        if isinstance(node.type, cst.Tuple) and not node.type.lpar:
            for element in node.type.elements[:-1]:
                self.data[self.data.index(b",", self._span(element.value)[1])] = ord("|")

    visit_ExceptStarHandler = visit_ExceptHandler

    def on_visit(self, node: cst.CSTNode) -> bool:
        if not isinstance(node, cst.ConcatenatedString | cst.FormattedString | cst.TemplatedString):
            return super().on_visit(node)
        try:
            ast.parse(f"({self._module.code_for_node(node)})")
        except SyntaxError:
            fields = _fields(node)
            for field in fields:
                field.visit(self)
            spans = [(self._span([*f.lpar, f][0])[0], self._span([f, *f.rpar][-1])[1]) for f in fields]
            start, end = self._span(node)
            self._bracketed(start, end, b"[]", spans)
            for _, last in spans:
                self.data[self.data.index(b" ", last)] = ord(",")
            self.strings.add(start)
        return False


def _fields(node: cst.CSTNode) -> list[cst.BaseExpression]:
    if isinstance(node, cst.FormattedStringExpression | cst.TemplatedStringExpression):
        return [node.expression, *(field for part in node.format_spec or () for field in _fields(part))]
    return [field for child in node.children for field in _fields(child)]


class _Strings(ast.NodeTransformer):
    def __init__(self, data: bytearray, starts: set[int]) -> None:
        self._places = {(data.count(b"\n", 0, at) + 1, at - data.rfind(b"\n", 0, at) - 1) for at in starts}

    def restored(self, tree: ast.Module) -> ast.Module:
        self.visit(tree)
        return tree

    def visit_List(self, node: ast.List) -> ast.AST:
        self.generic_visit(node)
        if (node.lineno, node.col_offset) not in self._places:
            return node
        # Its words are lost, and a conversion keeps any rewrite from counting on them.
        fields = [ast.copy_location(ast.FormattedValue(item, ord("s"), None), node) for item in node.elts]
        return ast.copy_location(ast.JoinedStr([*fields]), node)
