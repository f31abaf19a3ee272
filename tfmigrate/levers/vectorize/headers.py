"""Read a loop's header as ranges of indices, and its names as those indices or as rows of tensors."""

from __future__ import annotations

import ast
from dataclasses import replace

from tfmigrate.analysis.interpreter import values
from tfmigrate.analysis.interpreter.values import Kind
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.state import counting, nonnegative, spelling
from tfmigrate.levers.vectorize import meanings, numbers
from tfmigrate.levers.vectorize.meanings import Definition, Index, Meaning, Names, Position, Row
from tfmigrate.levers.vectorize.sheet import Sheet, Unsuitable
from tfmigrate.levers.vectorize.turns import ZERO, Bound, Level, size_of
from tfmigrate.rewrite import naming
from tfmigrate.rewrite.code import Part, code, swapped

_NO_ROWS = "{code} is not a named tensor of a known shape."


class Header:
    """`names` are those around the loop at first, and gain the loop's own."""

    def __init__(self, sheet: Sheet, names: Names) -> None:
        self._sheet, self._outer = sheet, names
        self.names: dict[str, Meaning] = dict(names)

    def levels(self, target: ast.expr, over: ast.expr) -> list[Level]:
        called = self._sheet.called(over.func) if isinstance(over, ast.Call) else ""
        match called, target, over:
            case "itertools.product", ast.Tuple(parts), ast.Call(_, given, []) if len(parts) == len(given):
                return [self._level(part, own) for part, own in zip(parts, given, strict=True)]
            case "itertools.combinations", ast.Tuple([a, b]), ast.Call(_, [items, ast.Constant(2)], []):
                first, second = self._level(a, items), self._level(b, items)
                if first.is_plain and first.is_fixed:
                    start = Bound(code("{index} + 1", index=first.index.name), first.index, 1)
                    return [first, replace(second, start=start, is_fixed=False)]
        return [self._level(target, over)]

    def _level(self, target: ast.expr, over: ast.expr, index: Index | None = None) -> Level:
        sheet = self._sheet
        called = sheet.called(over.func) if isinstance(over, ast.Call) else ""
        match called, target, over:
            case "builtins.range", ast.Name(name), _ if not index and (
                count := counting.of_range(sheet.scene, sheet.module, over)
            ):
                self.names[name] = index = Index(name)
                return self._range(index, count)
            case "builtins.enumerate", ast.Tuple([ast.Name(name), item]), ast.Call(
                _, [items, *rest], keywords
            ):
                starts = [*rest, *(keyword.value for keyword in keywords)]
                level = self._level(item, items, index or (None if starts else Index(name)))
                if not level.is_plain or any(meanings.varies(start, self._outer) for start in starts):
                    raise Unsuitable("{code} counts from another place in each turn.", over)
                self.names[name] = Position(level.index, starts[0]) if starts else level.index
                return level
            case "builtins.zip", ast.Tuple(parts), ast.Call(_, tensors, []) if len(parts) == len(tensors):
                return self._zipped(parts, tensors, index or self._index_for(parts[0]))
            case _, _, ast.Subscript(tensor, ast.Slice(ast.expr() as lower, None, None)) if meanings.varies(
                lower, self._outer
            ) and nonnegative.never_negative(sheet.scene, sheet.module, lower):
                whole = self._zipped([target], [tensor], index or self._index_for(target))
                return replace(whole, start=self._bound(lower), is_fixed=False)
        return self._zipped([target], [over], index or self._index_for(target))

    def _index_for(self, target: ast.expr) -> Index:
        name = self._sheet.name(f"{naming.label(target) or 'row'}_index")
        self._sheet.own.add(name)
        return Index(name)

    def _range(self, index: Index, count: counting.Count) -> Level:
        start, limit = ZERO if count.start is None else self._bound(count.start), self._bound(count.limit)
        step = count.step and self._bound(count.step).code
        is_fixed = not meanings.varies(count.call, self._outer)
        is_a_size = nonnegative.never_negative(self._sheet.scene, self._sheet.module, count.limit)
        return Level(index, start, limit, step, is_fixed, is_a_size=is_a_size)

    def _zipped(self, parts: list[ast.expr], tensors: list[ast.expr], index: Index) -> Level:
        for part, tensor in zip(parts, tensors, strict=True):
            value = self._sheet.value(tensor)
            has_call = any(isinstance(node, ast.Call) for node in ast.walk(tensor))
            is_own = bool(flow.reads(tensor) & self._outer.keys())
            if not isinstance(part, ast.Name) or has_call or is_own or value.dynamic:
                raise Unsuitable(_NO_ROWS, tensor)
            if not value.only(values.TENSORS, Kind.ARRAY):
                raise Unsuitable(_NO_ROWS, tensor)
            self.names[part.id] = Row(tensor, index)
        if not any(self._sheet.value(tensor).only(values.TENSORS) for tensor in tensors) and not self._outer:
            raise Unsuitable(_NO_ROWS, tensors[0])
        lengths = [code("len({rows})", rows=tensor) for tensor in tensors]
        limit = Bound(lengths[0], size_of(tensors[0]))
        if len(tensors) > 1:
            name = self._sheet.name("count", "length")
            self._sheet.setup.append(code("{name} = min({lengths})", name=name, lengths=lengths))
            limit = Bound(name, name)
        return Level(index, ZERO, limit, is_a_size=True)

    def _bound(self, node: ast.expr) -> Bound:
        sheet, value = self._sheet, self._sheet.value(node)
        if not value.only(Kind.INT) or value.staged or value.dynamic:
            raise Unsuitable("Its count is known only when the graph runs.")
        if meanings.varies(node, self._outer) and not numbers.is_static(sheet, node, self._outer):
            raise Unsuitable("Data decide {code}.", node)
        return replace(self._parts(node), code=_in_python(node, self._outer))

    def _parts(self, node: ast.expr) -> Bound:
        if (number := flow.whole_number(node)) is not None:
            return Bound(node, None, number)
        match node if flow.reads(node) & self._outer.keys() else spelling.meaning(self._sheet.module, node):
            case ast.BinOp(left, ast.Add() | ast.Sub() as operator, ast.Constant(int(number))):
                inner = self._parts(left)
                return replace(
                    inner, plus=inner.plus + (number if isinstance(operator, ast.Add) else -number)
                )
            case ast.BinOp(ast.Constant(int(number)), ast.Add(), right):
                inner = self._parts(right)
                return replace(inner, plus=inner.plus + number)
            case ast.Name(name) if isinstance(index := self._outer.get(name), Index):
                return Bound(node, index)
            case _ if flow.reads(node) & self._outer.keys():
                return Bound(node, object())
            case ast.Call(ast.Name("len"), [rows]) | ast.Subscript(
                ast.Attribute(rows, "shape"), ast.Constant(0)
            ):
                return Bound(node, size_of(rows))
        return Bound(node, ast.dump(node))


def _in_python(node: ast.expr, names: Names) -> Part:
    """For one turn, in which each index has its name."""

    def swap(part: ast.expr) -> Part | None:
        if not isinstance(part, ast.Name) or part.id not in names:
            return None
        match names[part.id]:
            case Index(name):
                return name
            case Position(index, start):
                return code("{index} + {start}", index=index.name, start=start)
            case Definition(ast.expr() as value, earlier):
                return _in_python(value, earlier)
        raise Unsuitable("{code} is set in more than one way.", part)

    return swapped(node, swap)
