"""Whether a number may be exact, as a count is. A loss is not: any graph may change its last bit, and no program counts on it."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator
from enum import IntEnum

from tfmigrate.analysis.interpreter import facts, values
from tfmigrate.analysis.interpreter.values import Kind, Value
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.program.nodes import Function, last_word
from tfmigrate.analysis.program.project import call_of
from tfmigrate.analysis.program.scopes import Scope
from tfmigrate.analysis.state import callers, dataflow, lifetime
from tfmigrate.analysis.state.scene import Scene
from tfmigrate.semantics import catalog


class Grain(IntEnum):
    WHOLE = 1  # made of counts
    SHARE = 2  # a count over a number, or a mean of data
    DATA = 3  # it comes from outside, and may be whole
    ROUGH = 4


ROUNDINGS = frozenset({"floor", "ceil", "round", "rint", "trunc", "fix"})
# Of whole numbers these are whole, and of any others rough.
PRODUCTS = frozenset("square squared_difference pow power matmul matvec tensordot einsum dot".split())  # noqa: SIM905
_ROUGHENING = frozenset(
    """
    sqrt rsqrt exp expm1 log log1p log2 log10 sin cos tan asin acos atan atan2 sinh cosh tanh sigmoid log_sigmoid softplus
    softsign softmax log_softmax elu selu gelu silu swish erf erfc lgamma norm global_norm l2_normalize l2_loss std var
    reduce_std reduce_variance reduce_logsumexp reduce_euclidean_norm normal truncated_normal standard_normal randn
    log_prob gradient jacobian batch_jacobian solve inv mse mean_squared_error
    """.split()  # noqa: SIM905
)
_WHOLE = ROUNDINGS | {"sign", "one_hot", "ones", "ones_like"}
MEANS = ("reduce_mean", "unsorted_segment_mean", "mean", "average")
DIVISIONS = ("divide", "truediv", "realdiv", "true_divide")
# These may give nothing but their bound.
_BOUNDING = ("clip_by_value", "clip", "minimum", "maximum", "relu6", "where")
_BLANK = ("zeros", "zeros_like")


def roughens(word: str) -> bool:
    """Whatever it is given."""
    return word in _ROUGHENING or word.startswith("conv") and word[4:5].isdigit() or "entropy" in word


def is_summary(value: Value) -> bool:
    return any(word in catalog.REDUCTIONS for word in value.producer[:1])


class Grains:
    """Of the expressions that a walk met. Literals and zeros have none, since a sum of anything starts with them."""

    def __init__(self, scene: Scene) -> None:
        self._scene = scene
        self._known: dict[ast.AST, Grain | None] = {}

    def of(self, module: Module, node: ast.AST) -> Grain | None:
        if node not in self._known:
            self._known[node] = None
            self._known[node] = self._derived(module, node)
        return self._known[node]

    def _derived(self, module: Module, node: ast.AST) -> Grain | None:
        value = self._scene.value(node)
        if isinstance(node, ast.Constant) or value.only(values.NUMBERS, Kind.DTYPE, Kind.STR, Kind.NONE):
            return None
        if isinstance(node, ast.Compare) or (value.dtypes and not any("float" in d for d in value.dtypes)):
            return Grain.WHOLE
        if node not in self._scene.walk.values:
            return Grain.DATA
        if value.only(values.VARIABLES) and isinstance(node, ast.Name | ast.Attribute | ast.Subscript):
            return self._either(self._put_in(module, node)) or Grain.ROUGH  # an optimizer's, then
        match node:
            case ast.Name():
                return self._either([*self._given(module, node), *self._put_in(module, node)])
            case ast.BinOp(left, ast.Pow() | ast.MatMult(), right):
                return _product(self._both(module, [left, right]))
            case ast.BinOp(ast.Constant(0), ast.Mult()) | ast.BinOp(_, ast.Mult(), ast.Constant(0)):
                return None
            case ast.BinOp(left, ast.Div(), right):
                return self._quotient(left, self._both(module, [left, right]))
            case ast.BinOp(left, _, right):
                return self._both(module, [left, right])
            case ast.UnaryOp(_, inner) | ast.Subscript(inner) | ast.Starred(inner) | ast.NamedExpr(_, inner):
                return self.of(module, inner)
            case ast.ListComp(inner) | ast.GeneratorExp(inner):
                return self.of(module, inner)
            case ast.List(parts) | ast.Tuple(parts):
                return self._either(self.of(module, part) for part in parts)
            case ast.IfExp(_, first, second):
                return self._either(self.of(module, part) for part in (first, second))
            case ast.Call():
                return self._of_call(module, node)
        return Grain.DATA

    def _either(self, grains: Iterable[Grain | None]) -> Grain | None:
        return min(filter(None, grains), default=None)

    def _both(self, module: Module, nodes: Iterable[ast.AST]) -> Grain | None:
        return max(filter(None, (self.of(module, node) for node in nodes)), default=None)

    def _quotient(self, dividend: ast.expr, grain: Grain | None) -> Grain | None:
        is_summed = grain is Grain.DATA and is_summary(self._scene.value(dividend))
        return Grain.SHARE if grain is Grain.WHOLE or is_summed else grain

    def _of_call(self, module: Module, call: ast.Call) -> Grain | None:
        if functions := dataflow.callees(self._scene, module, call):
            return self._either(self.of(own.module, result) for own in functions for result in _results(own))
        word = last_word(call.func)
        if roughens(word) or self._scene.value(call.func).may_be(Kind.LAYER, Kind.LOSS):
            return Grain.ROUGH
        if word in _WHOLE or word in _BLANK:
            return Grain.WHOLE if word in _WHOLE else None
        given = [*call.args, *(keyword.value for keyword in call.keywords)]
        if isinstance(call.func, ast.Attribute) and not self._scene.project.resolve(module, call.func):
            given.append(call.func.value)
        grain = self._both(module, given)
        if word in catalog.CONVERSIONS or word == "cast":
            return grain
        if word in MEANS and grain is not Grain.ROUGH:
            return Grain.SHARE
        if word in (*DIVISIONS, "divide_no_nan") and given:
            return self._quotient(given[0], grain)
        if (
            word in _BOUNDING
            and grain is Grain.ROUGH
            and any(self.of(module, own) is not grain for own in given)
        ):
            return Grain.DATA
        return _product(grain) if word in PRODUCTS else grain or Grain.DATA

    def _given(self, module: Module, name: ast.Name) -> Iterator[Grain | None]:
        owner = module.scope_of(name).lookup(name.id)
        if owner is None:
            yield Grain.DATA
            return
        bindings = owner.bindings.get(name.id, [])
        is_local = owner is module.scope_of(name).host
        for binding in flow.reaching(module, name, bindings) if is_local else bindings:
            match module.parent(binding):
                case ast.AugAssign(_, _, term) if isinstance(binding, ast.Name):
                    earlier = self._either(self._earlier(module, binding))
                    yield max(filter(None, (earlier, self.of(module, term))), default=None)
                case ast.For(_, over) | ast.comprehension(_, over):
                    yield self.of(module, over)
                case _ if isinstance(binding, ast.arg):
                    yield from self._passed(owner, binding)
                case _:
                    yield from self._assigned(module, binding)

    def _earlier(self, module: Module, target: ast.Name) -> Iterator[Grain | None]:
        if target not in self._known:
            self._known[target] = None
            self._known[target] = self._either(self._given(module, target))
        yield self._known[target]

    def _assigned(self, module: Module, target: ast.AST) -> Iterator[Grain | None]:
        if value := lifetime.assigned(module, target):
            yield self.of(module, value)
            return
        parts = module.parent(target)
        call = lifetime.assigned(module, parts) if isinstance(parts, ast.Tuple) else None
        functions = dataflow.callees(self._scene, module, call) if isinstance(call, ast.Call) else []
        if not functions or not isinstance(parts, ast.Tuple):
            yield Grain.DATA
            return
        at = [*map(id, parts.elts)].index(id(target))
        for function in functions:
            for result in _results(function):
                is_alike = isinstance(result, ast.Tuple) and len(result.elts) == len(parts.elts)
                yield self.of(function.module, getattr(result, "elts", [])[at] if is_alike else result)

    def _passed(self, function: Scope, parameter: ast.arg) -> list[Grain | None]:
        analysis, found = self._scene.region.analysis, []
        for enter in self._scene.walk.of(facts.Enter):
            if enter.function is function and isinstance(enter.node, ast.Call):
                if isinstance(function.node, Function):
                    matches = callers.matches(analysis, function, enter.module, enter.node.func)
                    found += [self.of(enter.module, m.argument) for m in matches if m.parameter is parameter]
        return found or [Grain.DATA]

    def _put_in(self, module: Module, place: ast.expr) -> Iterator[Grain | None]:
        """By methods such as `append` and `assign_add`, and by stores to its items."""
        if not isinstance(place, ast.Name | ast.Attribute):
            return
        if not self._scene.value(place).may_be(values.VARIABLES, values.CONTAINERS, Kind.TENSOR_ARRAY):
            return
        for other, read in dataflow.reads(self._scene, module, place):
            outer = other.parent(read)
            if outer and (call := call_of(other, outer)) and dataflow.is_keeping(call):
                yield self._both(other, call.args[-1:])
            elif isinstance(outer, ast.Subscript) and isinstance(outer.ctx, ast.Store):
                yield from self._assigned(other, outer)


def _product(grain: Grain | None) -> Grain | None:
    return Grain.ROUGH if grain is Grain.DATA else grain


def _results(function: Scope) -> list[ast.expr]:
    if isinstance(function.node, ast.Lambda):
        return [function.node.body]
    nodes = (node for statement in function.body for node in flow.walk_own(statement))
    return [node.value for node in nodes if isinstance(node, ast.Return) and node.value]
