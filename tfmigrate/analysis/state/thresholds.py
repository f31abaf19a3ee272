"""Follow a number to a comparison or a rounding that can tell its last bit, in the graph or in the Python after it."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass, replace

from tfmigrate.analysis.interpreter import values
from tfmigrate.analysis.interpreter.values import Value
from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.program.nodes import last_word
from tfmigrate.analysis.program.project import call_of
from tfmigrate.analysis.state import dataflow, exactness
from tfmigrate.analysis.state.answers import Site
from tfmigrate.analysis.state.dataflow import Holder
from tfmigrate.analysis.state.exactness import Grain, Grains
from tfmigrate.analysis.state.scene import Scene

_COMPARING = frozenset(
    """
    equal not_equal less less_equal greater greater_equal array_equal assert_equal assertEqual int floordiv floor_divide
    floormod mod divmod searchsorted digitize bucketize bisect bisect_left bisect_right histogram histogram_fixed_width
    histogram_fixed_width_bins
    """.split()  # noqa: SIM905
)
_CASTS = ("cast", "astype", "array", "asarray")
# Their results say nothing of the number's last bit.
_ENDS = frozenset(
    """
    print str repr format len isinstance type shape size rank zeros_like ones_like isnan isinf isfinite is_nan is_inf
    is_finite isclose allclose argmax argmin argsort zip enumerate get pop items keys dumps
    """.split()  # noqa: SIM905
)
_OF_ONE_TENSOR = ("abs", "square", "pow", "power")
_MOST_STEPS = 5_000


@dataclass(frozen=True)
class _Step:
    held: Holder
    is_shifted: bool = False  # something was added, so that its sign may depend on its last bit
    is_mixed: bool = False  # with another tensor, so that its size may be a distance


def met_by(scene: Scene, grains: Grains, site: Site, grain: Grain, is_summary: bool) -> Site | None:
    """A count, or a summary of data, stays exact among other exact tensors. Plain data does only among numbers and factors."""
    return _Search(scene, grains, grain is Grain.WHOLE, grain <= Grain.SHARE or is_summary).run(site)


@dataclass
class _Search:
    scene: Scene
    grains: Grains
    is_whole: bool
    mixes: bool

    def run(self, start: Site) -> Site | None:
        first = Holder(*start)
        is_update = isinstance(first.node, ast.AugAssign)
        starts = dataflow.stored(self.scene, first.at(getattr(first.node, "target", first.node)))
        is_sum = isinstance(getattr(first.node, "op", None), ast.Add | ast.Sub)
        pending, seen = [_Step(held, is_sum) for held in (starts if is_update else [first])], set()
        while pending:
            step = pending.pop()
            if step in seen:
                continue
            seen.add(step)
            module, node = step.held.module, step.held.node
            if threshold := self._threshold(step):
                return module, threshold
            if len(seen) > _MOST_STEPS:
                return module, node
            pending += [replace(step, held=held) for held in dataflow.onward(self.scene, step.held)]
            pending += self._computed(step)
        return None

    def _value(self, module: Module, node: ast.expr) -> Value:
        value = self.scene.value(node)
        return value if value.kinds else self.scene.region.analysis.value_of(module, node)

    def _threshold(self, step: _Step) -> ast.AST | None:
        module, node = step.held.module, step.held.node
        match parent := module.parent(node):
            case ast.Compare(_, [ast.Is() | ast.IsNot()]):
                return None
            case ast.Compare(left, _, others):
                sides = (side for side in (left, *others) if side is not node)
                is_of_its_sign = all(self._value(module, side).constant == 0 for side in sides)
                return parent if step.is_shifted or not is_of_its_sign else None
            case ast.BinOp(left, ast.FloorDiv() | ast.Mod()):
                return None if self._value(module, left).only(values.Kind.STR) else parent
            case ast.If() | ast.While() | ast.IfExp() if getattr(parent, "test", None) is node:
                return node if step.is_shifted and not step.held.keys else None
        call = self._library_call(module, node)
        return call if call and self._is_stepwise(module, call) else None

    def _is_stepwise(self, module: Module, call: ast.Call) -> bool:
        word = last_word(call.func)
        if word in _CASTS:
            given = [*call.args, *(keyword.value for keyword in call.keywords)]
            return any(self._is_whole_dtype(module, argument) for argument in given[-1:])
        if word == "round":  # to some digits, it is for show
            own = 1 if self.scene.project.resolve(module, call.func) else 0
            return len(call.args) + len(call.keywords) == own
        return word in _COMPARING or word in exactness.ROUNDINGS

    def _is_whole_dtype(self, module: Module, node: ast.expr) -> bool:
        value = self._value(module, node)
        names = value.dtypes if value.only(values.Kind.DTYPE) else {str(value.constant), last_word(node)}
        return any(name.startswith(("int", "uint")) for name in names)

    def _library_call(self, module: Module, node: ast.AST) -> ast.Call | None:
        """Of a function that is given the value, or of one of its own methods."""
        parent = module.parent(node)
        call = call_of(module, parent) if isinstance(parent, ast.Attribute) else dataflow.taker(module, node)
        return call if call and not dataflow.callees(self.scene, module, call) else None

    def _computed(self, step: _Step) -> Iterator[_Step]:
        held = step.held
        module, node = held.module, held.node
        match parent := module.parent(node):
            case ast.UnaryOp(ast.USub() | ast.UAdd()):
                yield replace(step, held=held.at(parent))
            case ast.BinOp(left, operator, right) | ast.AugAssign(left, operator, right):
                is_distance = isinstance(operator, ast.MatMult) or (
                    isinstance(operator, ast.Pow) and step.is_mixed
                )
                other = right if left is node else left
                if (self.is_whole or not is_distance) and self._keeps(module, operator, other):
                    is_mixed = step.is_mixed or self._value(module, other).may_be(values.TENSORS)
                    is_shifted = step.is_shifted or isinstance(operator, ast.Add | ast.Sub)
                    is_update = isinstance(parent, ast.AugAssign)
                    results = dataflow.stored(self.scene, held.at(left)) if is_update else [held.at(parent)]
                    yield from (_Step(result, is_shifted, is_mixed) for result in results)
        if (call := self._library_call(module, node)) and self._hands_on(step, call):
            keyword = parent.arg if isinstance(parent, ast.keyword) else None
            is_record = last_word(call.func)[:1].isupper() or last_word(call.func) == "dict"
            result = held.inside(call, keyword or dataflow.ANY) if is_record else held.at(call)
            yield _Step(result, step.is_shifted or last_word(call.func) in ("add", "subtract"), step.is_mixed)
            if isinstance(call.func, ast.Name | ast.Attribute) and self._value(module, call.func).may_be(
                values.Kind.METRIC
            ):
                yield from (
                    replace(step, held=read) for read in dataflow.stored(self.scene, held.at(call.func))
                )

    def _keeps(self, module: Module, operator: ast.operator, other: ast.expr) -> bool:
        if self.mixes:
            return self.grains.of(module, other) is not Grain.ROUGH
        value = self._value(module, other)
        return not value.may_be(values.TENSORS) or (
            value.ranks == {0} and isinstance(operator, ast.Mult | ast.Div)
        )

    def _hands_on(self, step: _Step, call: ast.Call) -> bool:
        module, word = step.held.module, last_word(call.func)
        is_distance = step.is_mixed if word in _OF_ONE_TENSOR else word in exactness.PRODUCTS
        if word in _ENDS or exactness.roughens(word) or (is_distance and not self.is_whole):
            return False
        callee = self._value(module, call.func)
        return not callee.may_be(values.Kind.LAYER, values.Kind.LOSS, values.Kind.OPTIMIZER)
