"""Lift an expression over a loop's turns: by a rule for each op where there is one, else with `tf.vectorized_map`.

Under a condition, it is computed for all turns and the others are masked, which XLA can compile. A turn that is masked
may give NaN, and zero times its derivative is NaN too, so under a tape its inputs pass no gradient. Where an op could
raise, or an input cannot be shielded so, the turns that the condition leaves out are dropped first.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from tfmigrate.analysis.interpreter import values
from tfmigrate.analysis.interpreter.values import Kind
from tfmigrate.analysis.program import flow
from tfmigrate.levers.vectorize import lookups, mapping, meanings, numbers, ops, shapes
from tfmigrate.levers.vectorize.meanings import Choice, Condition, Definition, Meaning, Names, Row, Total
from tfmigrate.levers.vectorize.shapes import SCALAR, Batch, Rank
from tfmigrate.levers.vectorize.sheet import Block, Sheet, Unsuitable
from tfmigrate.levers.vectorize.turns import Turns
from tfmigrate.rewrite.code import Part, assign, code, signature, size

_LONG_SOURCE, _LONG_TERM = 9, 15  # one of a larger size gets a name
_SHIELD = "A turn that skips this branch could make its gradient NaN."
EITHER = "if {test}:\n    {yes}\nelse:\n    {no}"
OPERATORS = {ast.Add: "{a} + {b}", ast.Sub: "{a} - {b}", ast.Mult: "{a} * {b}", ast.Div: "{a} / {b}"}


class NeedsDropping(Unsuitable):
    """It cannot be computed for the turns that its condition leaves out."""


class _NoRule(Unsuitable):
    pass


@dataclass(frozen=True)
class Frame:
    """Some turns, under conditions. With `drops`, a batch has a row only for those in which the conditions hold."""

    turns: Turns
    block: Block
    conditions: tuple[Condition, ...] = ()
    drops: bool = False
    is_of_a_test: bool = False  # and so passes no gradient

    @property
    def sheet(self) -> Sheet:
        return self.turns.sheet

    def under(self, test: ast.expr, names: Names, holds: bool) -> Frame:
        condition = Condition(test, names, holds, numbers.is_static(self.sheet, test, names))
        return replace(self, conditions=(*self.conditions, condition))

    def narrowed(self, test: ast.expr, names: Names, holds: bool) -> Frame:
        """A test of indices picks turns while tracing."""
        masked = self.under(test, names, holds)
        last = masked.conditions[-1]
        return replace(self, turns=self.turns.where(last)) if last.is_static else masked

    def is_flag(self, test: ast.expr, names: Names) -> bool:
        """Python decides it, alike for all turns."""
        return not meanings.varies(test, names) and not self.sheet.value(test).has_tensor

    def named(self, batch: Batch, *ideas: str, longer_than: int = _LONG_TERM, reason: str = "") -> Batch:
        key = signature(batch.code)
        if key not in self.block.named:
            if isinstance(batch.code, str | ast.Name) or size(batch.code) <= longer_than:
                return batch
            if not self.sheet.can_add_lines:
                return batch
            name = self.sheet.name(*ideas)
            self.block.define(name, batch.code, reason)
            own = Rank(-1, name) if batch.is_stacked else None
            self.block.named[key] = replace(batch, code=name, rank=batch.rank or own)
        return self.block.named[key]

    # Conditions

    def mask(self) -> Part:
        """One bool a turn."""
        *outer, last = self.conditions
        testing = Frame(self.turns, self.block, tuple(outer), is_of_a_test=True)
        key = last.test, id(last.names), self.turns
        if key not in self.block.named:
            test = Batch(testing._test(last.test, last.names))
            self.block.named[key] = self.named(test, "chosen", "passes", longer_than=0)
        own = self.block.named[key].code
        own = own if last.holds else code("~{mask}", mask=own)
        if not outer:
            return own
        both = Batch(code("{outer} & {own}", outer=testing.mask(), own=own))
        return self.named(both, "both", longer_than=0).code

    def _test(self, node: ast.expr, names: Names) -> Part:
        if numbers.is_static(self.sheet, node, names):
            return self.turns.numbers.test(node, names)
        match node:
            case ast.BoolOp(operator, tests):
                holds, frame, parts = isinstance(operator, ast.And), self, []
                for test in tests:
                    parts.append(frame._test(test, names))
                    frame = frame.under(test, names, holds)
                return numbers.joined("{a} & {b}" if holds else "{a} | {b}", parts)
            case ast.UnaryOp(ast.Not(), operand):
                return code("~{mask}", mask=self._test(operand, names))
        value = self.sheet.value(node)
        if not meanings.varies(node, names) or not (value.only(Kind.BOOL) or value.dtypes == {"bool"}):
            raise Unsuitable("{code} is no comparison of each turn's own values.", node)
        batch = self.batch(node, names)
        if batch.is_scalar:
            return batch.code
        # An `if` takes a tensor of any rank, if it holds one value.
        return code("tf.reshape({tests}, [{count}])", tests=batch.code, count=self.turns.count)

    def masked(self, batch: Batch, other: Part) -> Batch:
        """With `other` for the turns that the conditions leave out."""
        if not self.conditions or self.drops:
            return batch
        mask, batch = self._mask_for(batch)
        return Batch(
            code("tf.where({mask}, {own}, {other})", mask=mask, own=batch.code, other=other), batch.rank
        )

    def _mask_for(self, batch: Batch) -> tuple[Part, Batch]:
        batch = batch if batch.rank else self.named(batch, "terms", longer_than=0)
        if batch.rank is None:
            raise NeedsDropping("The rank of its terms is not known.")
        return self._spread_mask(batch.rank), batch

    def _spread_mask(self, rank: Rank) -> Part:
        return self.named(Batch(shapes.spread(self.mask(), rank)), "mask", longer_than=_LONG_SOURCE).code

    @property
    def _shields(self) -> bool:
        return bool(self.conditions) and self.sheet.is_taped and not self.drops and not self.is_of_a_test

    def _entered(self, batch: Batch, idea: str, has_gradient: bool) -> Batch:
        """A value from outside the conditions, as the code under them may use it."""
        if self.drops and batch.is_stacked:
            batch = Batch(
                code("tf.boolean_mask({rows}, {mask})", rows=batch.code, mask=self.mask()), batch.rank
            )
            return self.named(batch, f"chosen_{idea}", longer_than=0)
        if not self._shields or not has_gradient:
            return batch
        if not batch.is_stacked and not batch.is_scalar:
            raise NeedsDropping("A masked turn could reach the gradient of what all turns share.")
        mask, batch = self._mask_for(self.named(batch, idea, longer_than=2))
        shielded = code("tf.where({mask}, {own}, tf.stop_gradient({own}))", mask=mask, own=batch.code)
        word = "chosen" if self.conditions[-1].holds else "other"
        return self.named(Batch(shielded, batch.rank), f"{word}_{idea}", longer_than=0, reason=_SHIELD)

    # Values

    def batch(self, node: ast.expr, names: Names) -> Batch:
        try:
            return self._by_rules(node, names)
        except _NoRule:
            return self._mapped(node, names)

    def of_name(self, name: str, meaning: Meaning) -> Batch:
        differs = self.drops or self._shields
        key = meaning, self.turns, self.conditions if differs else (), self.drops
        if key not in self.block.named:
            self.block.named[key] = self._computed(name, meaning)
        return self.block.named[key]

    def _computed(self, name: str, meaning: Meaning) -> Batch:
        sheet = self.sheet
        match meaning:
            case Row(tensor, index):
                rows = self.named(lookups.rows(self.turns, tensor, index), name, longer_than=_LONG_SOURCE)
                return self._entered(rows, name, lookups.may_have_a_gradient(sheet, tensor))
            case Total(batch, index) if self.turns.is_one_range and self.turns.levels[0].index is index:
                return self._entered(batch, name, has_gradient=True)
            case Total(batch, index):
                rows = Batch(lookups.gather(sheet, batch.code, self.turns.array(index), False), batch.rank)
                return self._entered(rows, name, has_gradient=True)
            case Definition(value, names) if outer := self._where_it_can_be_computed(meaning):
                return self._entered(
                    outer.of_name(name, meaning), name, lookups.may_have_a_gradient(sheet, value)
                )
            case Definition(ast.AugAssign(_, operator, term), names):
                operands = [self.of_name(name, names[name]), self.batch(term, names)]
                batch = self.combined(OPERATORS[type(operator)], operands)
            case Definition(ast.expr() as value, names):
                batch = self.batch(value, names)
            case Choice(test, names, sides):
                batch = self._chosen(test, names, lambda frame, side: frame.of_name(name, sides[side]))
            case _:
                raise Unsuitable(f"`{name}` is used other than as a factor, a term or an index.")
        if not batch.is_stacked:
            return batch
        word = (
            "chosen"
            if self.conditions and self.conditions[-1].holds
            else "other"
            if self.conditions
            else "new"
        )
        return self.named(batch, name, f"{word}_{name}", longer_than=0)

    def _where_it_can_be_computed(self, definition: Definition) -> Frame | None:
        """For more turns than these, if their gradient of zero cannot turn into a NaN that the loop did not have."""
        turns, conditions = definition.place
        if not self.conditions or not meanings.varies(definition.value, definition.names):
            return None
        is_static = any(condition.is_static for condition in conditions)
        if not is_static and ops.is_linear(self.sheet, definition.value, definition.names):
            return Frame(self.turns, self.block)
        is_outside = turns is self.turns and len(conditions) < len(self.conditions)
        is_harmless = definition.is_always_added or not self.sheet.is_taped or self.is_of_a_test
        if is_outside and is_harmless and not (conditions and self.drops):
            return Frame(self.turns, self.block, conditions, is_of_a_test=self.is_of_a_test)
        return None

    def combined(self, pattern: str, operands: Sequence[Batch]) -> Batch:
        """Two values, which the pattern calls `a` and `b`."""
        if not any(batch.is_stacked for batch in operands):
            rank = SCALAR if all(batch.is_scalar for batch in operands) else None
            return Batch(code(pattern, a=operands[0].code, b=operands[1].code), rank, is_stacked=False)
        if found := shapes.aligned(operands):
            (a, b), rank = found
            return Batch(code(pattern, a=a, b=b), rank)
        return mapping.of_operands(self.sheet, self.block, pattern, operands)

    def _by_rules(self, node: ast.expr, names: Names) -> Batch:
        if source := self._source(node, names):
            return source
        if not meanings.varies(node, names):
            return self._shared(node, names)
        if self._shields and not self._is_under_indices and ops.is_linear(self.sheet, node, names):
            outside = Frame(self.turns, self.block).batch(node, names)
            has_gradient = lookups.may_have_a_gradient(self.sheet, node)
            return self._entered(outside, ops.idea(node), has_gradient)
        if isinstance(node, ast.IfExp):
            sides = (node.body, node.orelse)
            return self._chosen(node.test, names, lambda frame, side: frame.batch(sides[side], names))
        if not (rule := ops.rule_for(self.sheet, node, names, None if self.drops else self.turns)):
            raise _NoRule("No rule batches {code}.", node)
        self._require_no_error(node, is_whole=False)
        if batch := rule.write([self._by_rules(operand, names) for operand in rule.operands]):
            return batch
        raise _NoRule("The operands of {code} differ in rank.", node)

    @property
    def _is_under_indices(self) -> bool:
        return any(condition.is_static for condition in self.conditions)

    def _source(self, node: ast.expr, names: Names) -> Batch | None:
        """The batch for a piece that comes straight from the loop's own names."""
        sheet = self.sheet
        if not meanings.varies(node, names):
            return None
        found = lookups.parts(sheet, node, names)
        is_number = sheet.value(node).only(values.NUMBERS, Kind.ARRAY) and not ops.is_a_test(node)
        if numbers.is_static(sheet, node, names):
            weights = Batch(self._as_its_partner(node, self.turns.numbers.of(node, names), names))
            return self._entered(self.named(weights, "weights", longer_than=_LONG_SOURCE), "weights", False)
        if isinstance(node, ast.Name):
            batch = self.of_name(node.id, names[node.id])
        elif found:
            if self._is_under_indices and any(isinstance(index, ast.BinOp) for index in found[1]):
                raise Unsuitable("A test of indices may be what keeps {code} in range.", node)
            items = self.named(
                lookups.items(self.turns, *found, names), ops.idea(node), longer_than=_LONG_SOURCE
            )
            batch = self._entered(items, ops.idea(node), lookups.may_have_a_gradient(sheet, node))
        else:
            return None
        return replace(batch, code=self._as_its_partner(node, batch.code, names)) if is_number else batch

    def _as_its_partner(self, node: ast.expr, batch: Part, names: Names) -> Part:
        dtype = ops.dtype_taken_by(self.sheet, node, names)
        return batch if dtype is None else code("tf.cast({numbers}, {dtype})", numbers=batch, dtype=dtype)

    def _shared(self, node: ast.expr, names: Names) -> Batch:
        sheet, written = self.sheet, meanings.spelled_out(node, names)
        sheet.looks_up_fixed_items |= ops.has_fixed_item(sheet, node)
        self._require_no_error(node, is_whole=True)
        if sheet.value(node).only(values.NUMBERS, Kind.DTYPE):
            return Batch(written, SCALAR, is_stacked=False)
        source, earlier = ops.behind_names(node, names)
        rank = None if flow.reads(source) & earlier.keys() else lookups.rank_of(sheet, source)
        if self._shields and not ops.is_linear(sheet, node, names):
            if not (rule := ops.rule_for(sheet, source, earlier)):
                raise NeedsDropping("A masked turn could reach the gradient of {code}.", node)
            if batch := rule.write([self._shared(operand, earlier) for operand in rule.operands]):
                return batch
        has_gradient = lookups.may_have_a_gradient(sheet, node)
        return self._entered(Batch(written, rank, is_stacked=False), ops.idea(node), has_gradient)

    def _chosen(self, test: ast.expr, names: Names, side_of: Callable[[Frame, int], Batch]) -> Batch:
        if self.is_flag(test, names):
            return self._by_a_flag(meanings.spelled_out(test, names), side_of)
        if self.drops:
            raise Unsuitable("{code} chooses between values that cannot be computed for every turn.", test)
        frames = [self.under(test, names, holds) for holds in (True, False)]
        sides = [self.named(side_of(frame, side), "terms") for side, frame in enumerate(frames)]
        if not any(side.is_stacked for side in sides):
            raise Unsuitable("{code} chooses between Python numbers.", test)
        found = shapes.aligned(sides)
        if not found or not found[1]:
            raise Unsuitable("The two sides of {code} differ in rank.", test)
        return Batch(code("tf.where({given})", given=[frames[0]._spread_mask(found[1]), *found[0]]), found[1])

    def _by_a_flag(self, test: Part, side_of: Callable[[Frame, int], Batch]) -> Batch:
        blocks = [self.block.inner(), self.block.inner()]
        first, second = (side_of(replace(self, block=block), side) for side, block in enumerate(blocks))
        if not first.is_stacked or not second.is_stacked or not self.sheet.can_add_lines:
            raise Unsuitable("A flag decides whether a value is the same in every turn.")
        name = self.sheet.name("terms")
        for block, batch in zip(blocks, (first, second), strict=True):
            block.add(assign(name, batch.code))
        yes, no = (block.written() for block in blocks)
        self.block.add(code(EITHER, test=test, yes=yes, no=no), only_sets=name)
        return Batch(name, SCALAR if first.is_scalar and second.is_scalar else Rank(-1, name))

    def _mapped(self, node: ast.expr, names: Names) -> Batch:
        self._require_no_error(node, is_whole=True)
        if self._shields and ops.shares_a_tensor(self.sheet, node, names):
            raise NeedsDropping("A masked turn could reach the gradient of what all turns share.", node)
        self.sheet.looks_up_fixed_items |= ops.has_fixed_item(self.sheet, node, names)
        return mapping.of_expression(
            self.sheet, self.block, node, names, lambda part: self._source(part, names)
        )

    def _require_no_error(self, node: ast.expr, is_whole: bool) -> None:
        if self.conditions and not self.drops and ops.may_fail(self.sheet, node, is_whole):
            raise NeedsDropping("Its condition may be what keeps {code} from failing.", node)
