"""What a tensor's shape depends on: in any run of the program, and not merely in the one that was seen."""

from __future__ import annotations

import ast
import contextlib
from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

from tfmigrate.analysis.interpreter import facts, values
from tfmigrate.analysis.interpreter.signatures import argument_for, default_of
from tfmigrate.analysis.interpreter.values import Kind, Value
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.program.nodes import Loop, last_word
from tfmigrate.analysis.program.scopes import Scope
from tfmigrate.analysis.state import callers, lifetime
from tfmigrate.analysis.state.scene import Scene
from tfmigrate.semantics import catalog

_MOST_STEPS, _MOST_DEPTH = 3000, 60
_SHAPED = values.TENSORS | {Kind.ARRAY}
_SIZELESS = frozenset({Kind.DTYPE, Kind.NONE, Kind.RNG, Kind.GENERATOR, Kind.FUNCTION}) | values.KERAS
_NUMPY_BY_DATA = frozenset(
    (
        "nonzero",
        "flatnonzero",
        "argwhere",
        "extract",
        "compress",
        "repeat",
        "delete",
        "trim_zeros",
        "setdiff1d",
    )
)
_ADD_AN_AXIS = ("expand_dims", "atleast_1d", "atleast_2d")
_KEEP_THE_SHAPE = catalog.ELEMENTWISE | catalog.CONVERSIONS | {"astype", "numpy", "asarray", "array", "copy"}
_LESSEN = ast.Sub | ast.FloorDiv | ast.Mod
_RANGES = ("range", "arange")
_PASS_SIZES_ON = frozenset(
    f"builtins.{word}"
    for word in ("len", "range", "min", "max", "list", "tuple", "zip", "enumerate", "reversed")
)
# For each function that is open, its call, and the calls that had been gone into before that one.
_Calls = dict[Scope, tuple[Module, ast.AST, tuple[ast.AST, ...]]]


@dataclass(frozen=True)
class Basis:
    """With no `sources` the code fixes the shape, so that one run speaks for all."""

    sources: frozenset[Hashable] = frozenset()  # settings, data, draws and choices
    choices: frozenset[Hashable] = frozenset()  # those of them at which the code itself shows several sizes
    marks: frozenset[str] = frozenset()  # the sizes and ops on the way, which tell alternatives apart
    rank_choices: frozenset[Hashable] = frozenset()  # and those at which it shows several ranks
    ranks: frozenset[int] = frozenset()  # of the shapes that are written out on the way
    has_one: bool = False  # the code shows an axis of one item, which broadcasting can widen
    is_cut: bool = False  # it may be empty where its sources are not

    def __or__(self, other: Basis) -> Basis:
        return Basis(
            self.sources | other.sources,
            self.choices | other.choices,
            self.marks | other.marks,
            self.rank_choices | other.rank_choices,
            self.ranks | other.ranks,
            self.has_one or other.has_one,
            self.is_cut or other.is_cut,
        )


FIXED = Basis()


def source(key: Hashable) -> Basis:
    return Basis(frozenset({key}))


def joined(parts: Iterable[Basis]) -> Basis:
    result = FIXED
    for part in parts:
        result |= part
    return result


def _either(key: Hashable, options: list[Basis]) -> Basis:
    """An option with no marks is a scalar, or leads back to the others."""
    found, own = joined(options), frozenset({key})
    if len({option.marks for option in options if option.marks}) > 1:
        found |= Basis(sources=own, choices=own)
    if len({max(option.ranks) for option in options if option.ranks}) > 1:
        found |= Basis(rank_choices=own)
    return found


def _is_counter(module: Module, binding: ast.AST) -> bool:
    over = getattr(module.parent(binding), "iter", None)
    return isinstance(over, ast.Call) and last_word(over.func) in _RANGES


def _is_update(module: Module, binding: ast.AST, name: str) -> bool:
    """A loop hands the tensor from turn to turn, and does not grow it."""
    loops = [outer for outer in module.enclosing(binding) if isinstance(outer, Loop)]
    return any(name in flow.needs([loop]) and name not in flow.grown(loop) for loop in loops[:1])


def of(scene: Scene, fact: facts.Fact, node: ast.AST) -> Basis:
    """Of an expression in the same call as `fact`."""
    return Search(scene, fact).of(fact.module, node)


class Search:
    """Follows expressions back to where their sizes come from. For a whole number, that is its value.

    It ends at the reads and bindings in `stops`. With `by_value`, it takes in all that a value depends on.
    """

    def __init__(
        self,
        scene: Scene,
        fact: facts.Fact,
        stops: Mapping[ast.AST, Basis] | None = None,
        by_value: bool = False,
    ) -> None:
        self._scene, self._analysis = scene, scene.region.analysis
        self._stops, self._by_value = stops or {}, by_value
        self._known: dict[Hashable, Basis] = {}
        self._steps, self._depth = _MOST_STEPS, 0
        entries = (e for e in scene.walk.of(facts.Enter) if (*e.via, e.node) == fact.via[: len(e.via) + 1])
        self._calls: _Calls = {entry.function: (entry.module, entry.node, ()) for entry in entries}
        self._entered: tuple[ast.AST, ...] = ()  # the calls that the search itself has gone into

    def of(self, module: Module, node: ast.AST) -> Basis:
        if node in self._stops:
            return self._stops[node]
        key = (node, self._entered)
        if key not in self._known:
            self._steps -= 1
            if self._steps < 0 or self._depth > _MOST_DEPTH:
                return source(node)
            self._known[key] = FIXED  # a value that is computed from itself is as the others make it
            self._depth += 1
            self._known[key] = self._find(module, node)
            self._depth -= 1
        return self._known[key]

    def _all(self, module: Module, nodes: Iterable[ast.AST | None]) -> Basis:
        return joined(self.of(module, node) for node in nodes if node)

    def _value(self, module: Module, node: ast.expr) -> Value:
        value = self._scene.value(node)
        return value if value.kinds else self._analysis.value_of(module, node)

    def _find(self, module: Module, node: ast.AST) -> Basis:
        if isinstance(node, ast.arg):
            return self._of_parameter(module, node)
        if not isinstance(node, ast.expr):
            return source(node)
        if isinstance(getattr(node, "ctx", None), ast.Store):
            return self._of_target(module, node)
        match node:
            case ast.Constant(int(number)):
                return Basis(marks=frozenset({str(number)}), has_one=number == 1)
            case ast.Constant():
                return FIXED
            case ast.Name():
                return self._of_name(module, node)
            case ast.Attribute():
                return self._of_attribute(module, node)
            case ast.Subscript():
                return self._of_item(module, node)
            case ast.Call():
                return self._of_call(module, node)
            case ast.BinOp(left, operator, right):
                found = self._of_operator(module, [left, right], isinstance(operator, ast.MatMult))
                lessens = isinstance(operator, _LESSEN) and self._value(module, node).only(Kind.INT)
                return found | Basis(is_cut=lessens)
            case ast.Compare(left, _, others):
                return self._of_operator(module, [left, *others])
            case ast.UnaryOp(_, inner) | ast.Starred(inner):
                return replace(self.of(module, inner), has_one=False)
            case ast.IfExp(test, body, other):
                options = [self.of(module, body), self.of(module, other)]
                return _either(node, options) | (self.of(module, test) if self._by_value else FIXED)
            case ast.BoolOp(_, options):
                return _either(node, [self.of(module, option) for option in options])
            case ast.List([_, *_] as items) | ast.Tuple(items):
                return self._of_display(module, items)
            case ast.ListComp(item, generators) | ast.GeneratorExp(item, generators):
                filters = joined(source(test) for own in generators for test in own.ifs)
                return self._all(module, [item, *(own.iter for own in generators)]) | filters
        return source(node)

    def _of_display(self, module: Module, items: list[ast.expr]) -> Basis:
        parts = [self.of(module, item) for item in items]
        mark = str(hash(tuple(part.marks for part in parts)))  # spelled out, it would double at each level
        is_one_row = len(items) == 1 and isinstance(items[0], ast.List)
        is_shape = all(self._value(module, item).only(Kind.INT) for item in items)
        ranks = frozenset({len(items)} if is_shape else ())
        return joined(parts) | Basis(marks=frozenset({mark}), ranks=ranks, has_one=is_one_row)

    def _of_operator(self, module: Module, operands: list[ast.expr], is_product: bool = False) -> Basis:
        shaped = [operand for operand in operands if self._value(module, operand).may_be(_SHAPED)]
        if not shaped or self._by_value:
            return replace(self._all(module, operands), has_one=False)
        parts = [
            self.of(module, one) for one in operands if not self._value(module, one).only(values.NUMBERS)
        ]
        # A matrix product has to fit its operands together, and widens neither.
        ends = joined(self._stops.values()).sources if is_product else frozenset()
        return joined([part for part in parts if part.sources & ends] or parts)

    def _of_name(self, module: Module, node: ast.Name) -> Basis:
        scope, value = module.scope_of(node), self._value(module, node)
        owner = scope.lookup(node.id)
        if value.only(_SIZELESS):
            return FIXED
        if owner is None or self._analysis.set_elsewhere(owner, node.id):
            return source(node.id)
        bindings = owner.bindings[node.id]
        if owner is scope and owner.kind == "function" and node.id not in flow.shared(module, owner):
            bindings = flow.reaching(module, node, bindings)
        key = (owner, node.id)
        if value.only(Kind.TENSOR) and not self._by_value and all(_is_counter(module, b) for b in bindings):
            return FIXED
        updates = [b for b in bindings if value.may_be(_SHAPED) and _is_update(owner.module, b, node.id)]
        found = _either(key, [self.of(owner.module, b) for b in bindings if b not in updates])
        found |= self._all(owner.module, updates)
        return found | source(key) if self._may_be_resized(owner, node.id, value) else found

    def _may_be_resized(self, owner: Scope, name: str, value: Value) -> bool:
        if not value.may_be(Kind.LIST, Kind.DICT, Kind.SET, Kind.OBJECT):
            return False
        uses = self._scene.project.global_uses(owner, name)
        parents = (module.parent(node) for module, node in uses)
        return any(last_word(p) in catalog.MUTATING_METHODS for p in parents if isinstance(p, ast.Attribute))

    def _of_target(self, module: Module, target: ast.expr) -> Basis:
        if given := lifetime.assigned(module, target):
            return self.of(module, given)
        match parent := module.parent(target):
            case ast.AugAssign(_, _, value):
                if self._by_value or not self._value(module, target).may_be(_SHAPED):
                    return source(target) | self.of(module, value)
                return FIXED if self._value(module, value).only(values.NUMBERS) else self.of(module, value)
            case ast.Tuple() | ast.List() if parent:
                whole = self.of(module, parent)
                return (
                    whole | source(target) if whole.sources and not self._is_shape(module, parent) else whole
                )
            case ast.For(_, over) | ast.comprehension(_, over):
                return self._of_any_item(module, over)
        return source(target)

    def _is_shape(self, module: Module, targets: ast.AST) -> bool:
        given = lifetime.assigned(module, targets)
        return bool(given and self._value(module, given).only(Kind.SHAPE))

    def _of_any_item(self, module: Module, over: ast.expr) -> Basis:
        match over:
            case ast.List(items) | ast.Tuple(items):
                return _either(over, [self.of(module, item) for item in items])
            case ast.IfExp(_, body, other):
                return _either(over, [self._of_any_item(module, side) for side in (body, other)])
        whole, value = self.of(module, over), self._value(module, over)
        counts = last_word(getattr(over, "func", over)) in _RANGES
        are_rows = value.only(_SHAPED) and not value.forms and not counts and not self._by_value
        return whole if are_rows else replace(whole, has_one=False) | source(over)

    def _of_parameter(self, module: Module, parameter: ast.arg) -> Basis:
        definition = next(outer for outer in module.ancestors(parameter) if outer in module.index.opened_by)
        function = module.index.opened_by[definition]
        if function in self._calls:
            caller, call, outer = self._calls[function]
            with self._in_context({k: v for k, v in self._calls.items() if k is not function}, outer):
                return self._given(function, parameter, caller, call)
        found = callers.of(self._analysis, function)
        calls = self._analysis.call_sites(function)
        given = _either(function, [self._given(function, parameter, *call) for call in calls])
        are_all = found.are_known and not lifetime.is_public(self._analysis, function)
        return given if are_all else given | source(function) | source(parameter)

    def _given(self, function: Scope, parameter: ast.arg, module: Module, call: ast.AST) -> Basis:
        if not isinstance(call, ast.Call) or parameter.arg == function.receiver:
            return source(function)
        if argument := argument_for(function, parameter, call):
            return self.of(module, argument)
        own = getattr(function.node, "args", None)
        if own and parameter is own.vararg:
            return self._of_display(module, call.args)
        is_spread = any(isinstance(a, ast.Starred) for a in call.args) or not all(
            k.arg for k in call.keywords
        )
        default = None if is_spread else default_of(function, parameter)
        return self.of(function.module, default) if default else source(function)

    def _of_attribute(self, module: Module, node: ast.Attribute) -> Basis:
        value = self._value(module, node)
        if value.only(_SIZELESS) or (
            value.leaves() and all(v.only(values.VARIABLES) for v in value.leaves())
        ):
            return FIXED  # weights are made to fit their inputs
        if value.is_constant:
            return Basis(marks=frozenset({str(value.constant)} if value.only(Kind.INT) else ()))
        if self._value(module, node.value).may_be(_SHAPED):
            whole = self.of(module, node.value)
            return whole if value.may_be(_SHAPED) else replace(whole, has_one=False)
        # What one object holds may well belong together, as a batch and its lengths do.
        return source(node.attr) | (source(ast.dump(node.value)) if value.may_be(_SHAPED) else FIXED)

    def _of_item(self, module: Module, node: ast.Subscript) -> Basis:
        base, whole = self._value(module, node.value), self.of(module, node.value)
        if not base.may_be(_SHAPED):
            is_plain = self._value(module, node.slice).is_constant
            return whole if is_plain else self._of_any_item(module, node.value) | source(node)
        if self._value(module, node).only(Kind.INT) or (base.ranks == {1} and self._by_value):
            whole |= source(node) if not base.from_shape else FIXED
        for part in node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]:
            whole |= self._of_index(module, part)
        return whole

    def _of_index(self, module: Module, index: ast.expr) -> Basis:
        if isinstance(index, ast.Slice):
            bounds = [bound for bound in (index.lower, index.upper, index.step) if bound]
            is_one = not index.lower and getattr(index.upper, "value", None) == 1
            found = replace(self._all(module, bounds), has_one=is_one, is_cut=bool(bounds))
            return found | joined(source(bound) for bound in bounds if self._value(module, bound).is_tensor)
        value = self._value(module, index)
        if value.only(Kind.NONE):
            return Basis(marks=frozenset({"None"}), has_one=True)
        if "bool" in value.dtypes:
            return replace(source(index), is_cut=True)
        is_one_place = value.only(Kind.INT) or value.ranks == {0}
        return FIXED if is_one_place and not self._by_value else self.of(module, index)

    def _of_call(self, module: Module, node: ast.Call) -> Basis:
        name = self._scene.project.resolve(module, node.func) or ""
        function = self._scene.project.scope(name)
        if function and isinstance(function.node, ast.FunctionDef) and not flow.suspends(function.node):
            return self._of_result(module, node, function)
        word, value = last_word(node.func), self._value(module, node)
        receiver = node.func.value if not name and isinstance(node.func, ast.Attribute) else None
        holder = self._value(module, receiver) if receiver else values.NOTHING
        arguments: dict[int | str | None, ast.expr] = dict(enumerate(node.args))
        arguments |= {keyword.arg: keyword.value for keyword in node.keywords}
        if name in _PASS_SIZES_ON:
            has_a_start = word == "range" and len(arguments) > 1
            return replace(self._all(module, arguments.values()), has_one=False) | Basis(is_cut=has_a_start)
        if value.only(_SIZELESS) or (self._is_scalar(module, word, value, node) and not self._by_value):
            return FIXED
        if word == "matmul":
            return self._of_operator(module, node.args[:2], is_product=True)
        found = joined(self._of_argument(module, word, *given) for given in arguments.items())
        if receiver and holder.may_be(_SHAPED, values.CONTAINERS, Kind.SHAPE):
            found |= self.of(module, receiver)
        if word in catalog.SHAPE_OPS:
            return replace(found, has_one=False)
        if word not in _KEEP_THE_SHAPE:
            keeps_an_axis = word in _ADD_AN_AXIS or "keepdims" in arguments
            found |= Basis(marks=frozenset({word}), has_one=keeps_an_axis)
        if word in catalog.DATA_SHAPED | _NUMPY_BY_DATA or (word == "where" and len(arguments) == 1):
            return replace(found | source(node), is_cut=True)
        is_modelled = catalog.effect_of(name) in ("op", "draw", "pure", "random", "create") if name else False
        is_method = holder.only(_SHAPED, Kind.RNG, Kind.GENERATOR, Kind.TAPE, Kind.TENSOR_ARRAY)
        follows_arguments = (
            is_modelled or is_method or (value.has_tensor and self._takes_tensors(module, node))
        )
        return found if follows_arguments and value.holds(_SHAPED) else found | source(node)

    def _takes_tensors(self, module: Module, call: ast.Call) -> bool:
        """As a layer or a method does, whose result is then shaped by them."""
        return any(self._value(module, argument).has_tensor for argument in call.args)

    def _is_scalar(self, module: Module, word: str, value: Value, call: ast.Call) -> bool:
        if word in catalog.REDUCTIONS:
            return len(call.args) == 1 and not call.keywords
        if word in catalog.CONVERSIONS and call.args and len(call.args) < 3:
            has_shape = any(keyword.arg == "shape" for keyword in call.keywords)
            return not has_shape and self._value(module, call.args[0]).only(values.NUMBERS)
        return self._value(module, call.func).only(Kind.LOSS) and value.ranks == {0}

    def _of_argument(self, module: Module, word: str, key: int | str | None, node: ast.expr) -> Basis:
        value = self._value(module, node)
        if value.may_be(_SHAPED):
            is_size = key in catalog.SHAPE_ARGUMENTS.get(word, ()) and not value.from_shape
            return self.of(module, node) | (source(node) if is_size and value.is_tensor else FIXED)
        if key in ("axis", "dtype", "keepdims", "training") or value.only(Kind.STR, Kind.BOOL):
            return FIXED
        if value.only(Kind.FLOAT) and word not in _RANGES and not self._by_value:
            return FIXED
        found = self.of(module, node)
        is_shape = word not in _RANGES and (key in catalog.SHAPE_ARGUMENTS.get(word, ()) or key == "size")
        is_display = value.may_be(values.CONTAINERS) and word != "pad"
        if value.only(Kind.INT) and (key == "size" or (key == 0 and word in ("zeros", "ones"))):
            found = replace(found, ranks=frozenset({1}))
        return found if is_shape or is_display else replace(found, has_one=False)

    def _of_result(self, module: Module, call: ast.Call, function: Scope) -> Basis:
        if call in self._entered:
            return source(call)
        jumps = (jump for statement in function.body for jump in flow.jumps(statement))
        results = [jump.value for jump in jumps if isinstance(jump, ast.Return) and jump.value]
        calls = {**self._calls, function: (module, call, self._entered)}
        with self._in_context(calls, (*self._entered, call)):
            return _either(call, [self.of(function.module, result) for result in results])

    @contextlib.contextmanager
    def _in_context(self, calls: _Calls, entered: tuple[ast.AST, ...]) -> Iterator[None]:
        before = self._calls, self._entered
        self._calls, self._entered = calls, entered
        try:
            yield
        finally:
            self._calls, self._entered = before
