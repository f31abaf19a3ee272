"""What a loop adds up, multiplies, counts, compares or collects, as statements on whole batches."""

from __future__ import annotations

import ast
import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, replace

from tfmigrate.analysis.interpreter import facts, values
from tfmigrate.analysis.interpreter.values import Kind, Value
from tfmigrate.analysis.program import flow
from tfmigrate.levers.vectorize import lists, meanings
from tfmigrate.levers.vectorize.batching import OPERATORS, Frame, NeedsDropping
from tfmigrate.levers.vectorize.meanings import Definition, Meaning, Names, Total
from tfmigrate.levers.vectorize.shapes import Batch
from tfmigrate.levers.vectorize.sheet import Sheet, Unsuitable, readable
from tfmigrate.levers.vectorize.turns import Turns
from tfmigrate.rewrite.code import Keyword, Part, assign, code, library
from tfmigrate.rules import python_result

_UPDATES = {ast.Add: "{name} += {value}", ast.Sub: "{name} -= {value}", ast.Mult: "{name} *= {value}"}
_NO_UPDATE = "{code} is no sum, product, extreme or list."


def addition(statement: ast.stmt) -> tuple[str, ast.operator, ast.expr] | None:
    """The name, the operator and the term of `name += term`, however it is spelled. Also for `-` and `*`."""
    match statement:
        case ast.AugAssign(ast.Name(name), operator, term) if type(operator) in _UPDATES:
            return name, operator, term
        case ast.Assign([ast.Name(name)], ast.BinOp(ast.Name(own), operator, term)) if own == name:
            return (name, operator, term) if type(operator) in _UPDATES else None
        case ast.Assign([ast.Name(name)], ast.BinOp(term, ast.Add() | ast.Mult() as operator, ast.Name(own))):
            return (name, operator, term) if own == name else None
    return None


def terms(term: ast.expr, frame: Frame, names: Names, neutral: Part | None) -> Batch:
    """A row for each turn, with `neutral` where the conditions do not hold; or else with no row there."""
    if neutral is not None or not frame.conditions:
        with contextlib.suppress(NeedsDropping):
            return frame.masked(_stacked(term, frame, names), 0 if neutral is None else neutral)
    return _stacked(term, replace(frame, drops=True), names)


def _stacked(term: ast.expr, frame: Frame, names: Names) -> Batch:
    batch = frame.named(frame.batch(term, names), "terms")
    if not batch.is_stacked and not (batch.is_scalar and frame.conditions and not frame.drops):
        raise Unsuitable("{code} is the same in every turn.", term)
    return batch


@dataclass
class _OfEachTurn:
    frame: Frame
    meaning: Meaning


class Updates:
    def __init__(self, sheet: Sheet, loop: facts.Iteration) -> None:
        self._sheet, self._loop = sheet, loop
        self.kinds: dict[str, str] = {}  # how each name is updated: only like updates can trade places
        self.sums: list[
            tuple[str, Part, Part]
        ] = []  # a name, the statement that adds to it, and what that adds
        self.turns: list[Turns] = []  # that results are taken over
        self.needs: list[Turns] = []  # over none of these, the batched form would change a shape or a type
        self.emptied: list[ast.stmt] = []  # the starts of lists that are now tensors
        self._inner: dict[str, _OfEachTurn] = {}

    def update(self, statement: ast.stmt, frame: Frame, names: Names) -> None:
        added = addition(statement)
        self.turns += [] if added and added[0] in self._inner else [frame.turns]
        if added:
            (self._add_for_each_turn if added[0] in self._inner else self._accumulate)(*added, frame, names)
            return
        match statement:
            case ast.Assign([ast.Name(name)], ast.Call(function, [ast.Name(own), term], [])) if own == name:
                self._extreme(name, function, term, True, frame, names)
            case ast.Assign([ast.Name(name)], ast.Call(function, [term, ast.Name(own)], [])) if own == name:
                self._extreme(name, function, term, False, frame, names)
            case ast.Assign([ast.Name()], value):
                raise Unsuitable("{code} needs what an earlier turn gave.", value)
            case _:
                raise Unsuitable(_NO_UPDATE, statement)

    def _start(self, name: str, kind: str) -> Value:
        before = self._loop.carried.get(name, (None, None))[0]
        if before is None or name in self._inner or not before.only(values.NUMBERS, Kind.TENSOR):
            raise Unsuitable(f"`{name}` does not start as a number or a tensor before the loop.")
        if self.kinds.setdefault(name, kind) != kind:
            raise Unsuitable(f"`{name}` is updated in two ways, whose order matters.")
        return before

    def _accumulate(
        self, name: str, operator: ast.operator, term: ast.expr, frame: Frame, names: Names
    ) -> None:
        pattern, is_product = _UPDATES[type(operator)], isinstance(operator, ast.Mult)
        before = self._start(name, "product" if is_product else "sum")
        if (
            not is_product
            and not meanings.varies(term, names)
            and self._sheet.value(term).only(Kind.INT, Kind.FLOAT)
        ):
            frame.block.add(code(pattern, name=name, value=self._counted(term, before, frame, names)))
            return
        batch = terms(term, frame, names, int(is_product))
        total = self._over_turns("reduce_prod" if is_product else "reduce_sum", batch, term, before, frame)
        line = self._write(code(pattern, name=name, value=total), before, frame)
        self.sums += [(name, line, total)] * isinstance(operator, ast.Add)

    def _counted(self, term: ast.expr, before: Value, frame: Frame, names: Names) -> Part:
        value = self._sheet.value(term)
        if before.only(Kind.INT) and not value.only(Kind.INT):
            raise Unsuitable("{code} would make a float of a count that no turn adds to.", term)
        count = (
            code("int(tf.math.count_nonzero({mask}))", mask=frame.mask())
            if frame.conditions
            else frame.turns.count
        )
        if value.constant == 1:
            return count
        return code("{term} * {count}", term=meanings.spelled_out(term, names), count=count)

    def _over_turns(self, reduction: str, batch: Batch, term: ast.expr, before: Value, frame: Frame) -> Part:
        given: list[Part] = [batch.code]
        if not batch.is_scalar:
            # A total that nothing is added to keeps the shape of its start.
            seen, start = self._sheet.value(term).ranks, before.ranks or {0}
            if frame.conditions and max(seen or self._ranks_after(term), default=1) > min(start):
                raise Unsuitable("If no turn is chosen, {code} does not give the total its shape.", term)
            self.needs += [] if frame.conditions else [frame.turns]
            given.append(Keyword("axis", 0))
        return code("{reduce}({given})", reduce=library(reduction), given=given)

    def _ranks_after(self, term: ast.expr) -> frozenset[int]:
        (name,) = flow.binds(self._sheet.module.statement(term))
        return self._loop.carried[name][1].ranks

    def _write(self, line: Part, before: Value, frame: Frame) -> Part:
        """A loop that adds nothing leaves its starting number as it was, which a caller may show."""
        line = readable(line)
        if before.may_be(values.NUMBERS) and python_result.callers_show_the_type(self._sheet.scene):
            self.needs.append(frame.turns)
            if frame.conditions:
                line = code("if tf.reduce_any({mask}):\n    {line}", mask=frame.mask(), line=line)
        if any(own is not self.needs[0] for own in self.needs):
            raise Unsuitable("Its totals are over different turns, of which any may be none.")
        frame.block.add(line)
        return line

    def _extreme(
        self, name: str, function: ast.expr, term: ast.expr, comes_first: bool, frame: Frame, names: Names
    ) -> None:
        if self._sheet.is_taped:
            raise Unsuitable("Under a tape, equal rows would share the gradient that a loop gives to one.")
        package, _, word = self._sheet.called(function).rpartition(".")
        before, kind = self._start(name, word), word[:3]
        if package.startswith("tensorflow") and word in ("minimum", "maximum"):
            batch = terms(
                term, frame, names, name if before.only(Kind.TENSOR) and before.ranks == {0} else None
            )
            extreme = self._over_turns(f"reduce_{kind}", batch, term, before, frame)
            line = code("{name} = {pick}({name}, {extreme})", name=name, pick=library(word), extreme=extreme)
        elif package == "builtins" and word in ("min", "max") and comes_first:
            # The builtins pass over a NaN.
            own = frame.named(terms(term, frame, names, name), "candidates", longer_than=0).code
            better = code("{own} < {name}" if kind == "min" else "{own} > {name}", own=own, name=name)
            pattern = "{name} = {reduce}(tf.where({better}, {own}, {name}), axis=0)"
            line = code(pattern, name=name, reduce=library(f"reduce_{kind}"), better=better, own=own)
            self.needs.append(frame.turns)
        else:
            raise Unsuitable("{code} is no plain minimum or maximum.", function)
        self._write(line, before, frame)

    @contextlib.contextmanager
    def for_each_turn(self, starts: Names, frame: Frame) -> Iterator[dict[str, Meaning]]:
        """While an inner loop is read. Afterwards the result holds what it has added to."""
        inner = {name: _OfEachTurn(frame, meaning) for name, meaning in starts.items()}
        outer, self._inner = self._inner, {**self._inner, **inner}
        totals: dict[str, Meaning] = {}
        yield totals
        self._inner = outer
        totals |= {name: own.meaning for name, own in inner.items() if own.meaning is not starts[name]}

    def _add_for_each_turn(
        self, name: str, operator: ast.operator, term: ast.expr, frame: Frame, names: Names
    ) -> None:
        own, sheet = self._inner[name], self._sheet
        outer, level = own.frame, own.frame.turns.levels[0]
        is_plain = (
            outer.turns.is_one_range
            and level.is_plain
            and not outer.conditions
            and frame.block is outer.block
        )
        if not is_plain or isinstance(operator, ast.Mult) or not sheet.value(term).only(values.TENSORS):
            raise Unsuitable(f"`{name}` is no plain sum of tensors for each turn of the outer loop.")
        groups = frame.turns.array(level.index)
        if sheet.scene.setting.aim.compiled:
            groups = code("np.arange({count})[{groups}]", count=outer.turns.count, groups=groups)
        try:
            batch = frame.masked(_stacked(term, frame, names), 0)
        except NeedsDropping:
            batch = _stacked(term, replace(frame, drops=True), names)
            groups = code("tf.boolean_mask({groups}, {mask})", groups=groups, mask=frame.mask())
        given = [frame.named(batch, "terms").code, groups, outer.turns.count]
        sums = Batch(code("tf.math.unsorted_segment_sum({given})", given=given), batch.rank)
        if not (isinstance(operator, ast.Add) and self._is_zero(own.meaning)):
            sums = outer.named(sums, f"{name}_sums")
            sums = outer.combined(OPERATORS[type(operator)], [outer.of_name(name, own.meaning), sums])
        own.meaning = Total(outer.named(sums, name, f"new_{name}", longer_than=0), level.index)

    def _is_zero(self, meaning: Meaning) -> bool:
        return isinstance(meaning, Definition) and self._sheet.value(meaning.value).constant == 0

    def collect(self, name: str, item: ast.expr, statement: ast.stmt, frame: Frame, names: Names) -> None:
        if name in self.kinds:
            raise Unsuitable(f"`{name}` is appended to twice.")
        self.kinds[name] = "list"
        self.turns.append(frame.turns)
        if isinstance(item, ast.Name) and names.get(item.id, True) is None:
            self._collect_running_sum(name, item.id, statement, frame, names)
            return
        if not self._sheet.value(item).only(values.TENSORS):
            raise Unsuitable("{code} is no tensor.", item)
        rows = terms(item, frame, names, None)
        start = lists.start_if_only_packed(self._sheet, name, self._loop.node) if rows.is_scalar else None
        if start and frame.block.is_outermost:
            self.emptied.append(start)
            frame.block.add(assign(name, readable(rows.code)))
        elif frame.conditions:
            raise Unsuitable(f"Tensors decide the length of `{name}`, which is used as a list.")
        else:
            frame.block.add(code("{name}.extend(tf.unstack({rows}))", name=name, rows=readable(rows.code)))

    def _collect_running_sum(
        self, name: str, running: str, statement: ast.stmt, frame: Frame, names: Names
    ) -> None:
        block, loop = self._sheet.module.block(statement), self._loop.node
        setters = [own for own in ast.walk(loop) if isinstance(own, ast.stmt) and own is not loop]
        setters = [own for own in setters if running in flow.binds(own)]
        before = self._loop.carried.get(running, (None, None))[0]
        added = addition(setters[0]) if len(setters) == 1 and setters[0] in block else None
        if before is None or not added or not isinstance(added[1], ast.Add) or frame.conditions:
            raise Unsuitable(f"`{running}` is not a plain running sum.")
        first, last = sorted((block.index(statement), block.index(setters[0])))
        is_exclusive = block[first] is statement
        between = block[first + 1 : last]
        if flow.binds(*between) & flow.reads(added[2]) or any(map(flow.jumps, between)):
            raise Unsuitable(f"`{running}` is not a plain running sum.")
        is_scalar_constant = before.producer[:1] == ("constant",) and before.ranks == {0}
        if not (is_scalar_constant or before.only(values.NUMBERS)) or (
            is_exclusive and before.may_be(values.NUMBERS)
        ):
            raise Unsuitable(f"`{running}` does not start as a scalar tensor.")
        rows = _stacked(added[2], frame, names).code
        sums = code("tf.cumsum({x}, exclusive=True)" if is_exclusive else "tf.cumsum({x})", x=rows)
        line = code("{name}.extend(tf.unstack({running} + {sums}))", name=name, running=running, sums=sums)
        # It needs the total as it was before the loop.
        frame.block.add_before(next((own for total, own, _ in self.sums if total == running), None), line)
