"""Do NumPy work on a tensor in TensorFlow, from where it leaves a tensor op to where it comes back to one.

Each value keeps the dtype that NumPy gave it, and has no gradient, as it had none.
"""

from __future__ import annotations

import ast

import numpy as np

from tfmigrate.analysis.interpreter import facts, values
from tfmigrate.analysis.interpreter.values import Kind
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.program.nodes import last_word, position
from tfmigrate.analysis.state.scene import Scene
from tfmigrate.rewrite import naming, order
from tfmigrate.rewrite.code import Keyword, Part, Quote, Text, assign, code, library
from tfmigrate.rewrite.edit import Draft, Edit
from tfmigrate.semantics import catalog

# Each gives what NumPy's function does, NaN included, on operands of the dtype of its result.
OF_FLOATS = {
    **{name: name for name in ("abs", "sqrt", "exp", "square", "tanh", "sin", "cos", "sign", "floor")},
    **{name: f"math.{name}" for name in ("log", "log1p", "expm1", "ceil")},
    "maximum": "maximum",
    "minimum": "minimum",
}
REDUCTIONS = {
    **{name: f"reduce_{name}" for name in ("sum", "mean", "max", "min", "prod", "any", "all")},
    "amax": "reduce_max",
    "amin": "reduce_min",
    "std": "math.reduce_std",
    "var": "math.reduce_variance",
}
COMPARISONS = {
    name: name for name in ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")
}
EXTREMES = ("max", "min", "amax", "amin")
_FRACTIONS = ("mean", "std", "var")
_CATCHING_VALUE_ERRORS = {"ValueError", "Exception", "BaseException"}
_AS_IT_IS = ("numpy", "array", "asarray")
_ARITHMETIC = ast.Add | ast.Sub | ast.Mult | ast.Div
_ORDERINGS = ast.Eq | ast.NotEq | ast.Lt | ast.LtE | ast.Gt | ast.GtE


class Untranslatable(Exception):
    """Some use of the value needs NumPy, or its dtype is not known."""


def may_be_taped(scene: Scene, fact: facts.Fact) -> bool:
    region = scene.region
    return fact.taped or region.under_tape or region.has_unseen_callers


def is_numpy_1_scalar(scene: Scene, node: ast.expr) -> bool:
    """It meets a Python number in 64 bits. Since NumPy 2, the number gives way."""
    return scene.region.analysis.observations.has_numpy_1 and scene.value(node).ranks == {0}


def round_trip(scene: Scene, call: facts.Call) -> Edit | None:
    translator = Translator(scene, call)
    try:
        translator.translate()
    except Untranslatable:
        return None
    return translator.draft.edit(f"`{call.module.brief(call.node)}` -> TensorFlow")


def not_empty(
    scene: Scene, call: facts.Call, draft: Draft, extreme: ast.Call, subject: Part, axis: ast.expr | None
) -> Part:
    """The subject of a largest or smallest item, checked first: of nothing NumPy raises, and TensorFlow gives an infinity."""
    module, statement = call.module, call.module.statement(extreme)
    is_handled = scene.region.caught & _CATCHING_VALUE_ERRORS or any(
        isinstance(outer, ast.Try) for node in (extreme, *call.via) for outer in module.enclosing(node)
    )
    is_known_late = call.staged or any(scene.value(part).dynamic for part in ast.walk(extreme))
    if is_handled or (
        is_known_late and scene.setting.aim.compiled
    ):  # XLA drops a check that tracing did not make
        raise Untranslatable
    others = (fact for fact in scene.during(call, statement) if isinstance(fact, facts.Call))
    can_go_first = all(other.effect in ("op", "pure", "leave") for other in others)
    if order.is_conditional(module, extreme, statement) or not (
        can_go_first or isinstance(subject, ast.Name)
    ):
        raise Untranslatable
    if not isinstance(subject, ast.Name):
        name = naming.variable(scene, extreme, "candidates", scope=module.scope_of(statement))
        draft.before(statement, assign(name, subject))
        subject = name
    if axis is None or scene.value(axis).only(Kind.NONE):
        size = code("tf.size({x})", x=subject)
    elif scene.value(axis).only(Kind.INT):
        # Tracing does not see through an item of `tf.shape`, and XLA would then drop the check.
        size = code("tf.shape({x})[{axis}]" if is_known_late else "{x}.shape[{axis}]", x=subject, axis=axis)
    elif not is_known_late:
        size = code("np.take({x}.shape, {axis}).prod()", x=subject, axis=axis)
    else:
        size = code(
            "tf.reduce_prod(tf.gather(tf.shape({x}), np.mod({axis}, len({x}.shape))))", x=subject, axis=axis
        )
    # `assert_positive` raises while tracing if it can, even on a side that is not taken.
    pattern = (
        "tf.Assert({size} > 0, [{why}])" if call.staged else "tf.debugging.assert_positive({size}, {why})"
    )
    which = "largest" if last_word(extreme.func).endswith("max") else "smallest"
    draft.before(statement, code(pattern, size=size, why=Text(f"no {which} item of nothing")))
    return subject


def axis_of(node: ast.Call, rest: list[ast.expr]) -> ast.expr | None:
    return next(iter([*rest, *(keyword.value for keyword in node.keywords if keyword.arg == "axis")]), None)


class Translator:
    def __init__(self, scene: Scene, call: facts.Call) -> None:
        self._scene, self._call, self._module = scene, call, call.module
        self.draft = Draft(call.module)
        self._tainted: set[ast.AST] = set()  # what was a NumPy value, and will be a tensor
        self._ends: list[ast.expr] = []  # the largest such expressions

    def translate(self) -> None:
        assert isinstance(self._call.node, ast.expr)
        self._follow(self._call.node)
        for end in dict.fromkeys(self._ends):
            new = self._of_any_dtype(end) or self._written(end, self._wanted_by_its_user(end))
            if new is not end:
                self.draft.replace(end, new)

    def _of_any_dtype(self, end: ast.expr) -> Part | None:
        """A mean of a tensor that has several dtypes. In 64 bits it is right for all, if it is converted at once."""
        if not isinstance(end, ast.Call) or not (called := self._called(end)) or called[0] not in _FRACTIONS:
            return None
        word, (subject, *rest) = called
        if isinstance(subject, ast.Call) and last_word(subject.func) == "numpy":
            subject = getattr(subject.func, "value", subject)
        value, user = self._scene.value(subject), self._module.parent(end)
        if len(value.dtypes) < 2 or not value.only(values.TENSORS):
            return None
        wide: Part = code("tf.cast({x}, tf.float64)", x=subject)
        if may_be_taped(self._scene, self._call):
            wide = code("tf.stop_gradient({x})", x=wide)
        new = _call(REDUCTIONS[word], [wide, *self._axes(end, rest)])
        if (
            isinstance(user, ast.Call)
            and self._scene.project.resolve(self._module, user.func) == "tensorflow.cast"
        ):
            return new
        if not any(use.node is end and use.role == "operand" for use in self._scene.walk.of(facts.Use)):
            raise Untranslatable
        return code("tf.cast({x}, {dtype})", x=new, dtype=library(self._wanted_by_its_user(end)))

    def _follow(self, node: ast.expr) -> None:
        while node not in self._tainted:
            self._tainted.add(node)
            if (outer := self._numpy_user(node)) is None:
                self._ends.append(node)
                for read in self._reads_of_its_name(node):
                    self._follow(read)
                return
            node = outer

    def _numpy_user(self, node: ast.expr) -> ast.expr | None:
        parent = self._module.parent(node)
        if isinstance(parent, ast.Attribute):
            parent = self._module.parent(parent)
        if isinstance(parent, ast.expr) and self._scene.value(parent).only(Kind.ARRAY):
            return parent
        return None

    def _reads_of_its_name(self, node: ast.expr) -> list[ast.expr]:
        match self._module.parent(node):
            case ast.Assign([ast.Name(name)]):
                scope = self._module.scope_of(node)
            case _:
                return []
        if len(scope.bindings.get(name, ())) != 1 or name in flow.shared(self._module, scope):
            raise Untranslatable
        uses = self._scene.project.global_uses(scope, name)
        reads = [use for _, use in uses if isinstance(getattr(use, "ctx", None), ast.Load)]
        if not all(
            self._scene.value(read).only(Kind.ARRAY) and position(read) > position(node) for read in reads
        ):
            raise Untranslatable
        return reads

    def _wanted_by_its_user(self, end: ast.expr) -> str:
        """An array takes the dtype of the tensor that it meets."""
        if isinstance(self._module.parent(end), ast.Assign):
            return self._dtype(end) if self._reads_of_its_name(end) else self._refuse()
        uses = [use for use in self._scene.walk.of(facts.Use) if use.node is end]
        if uses and all(use.role == "data" for use in uses):
            return self._dtype(end)
        dtypes = {use.partner.dtype if use.role == "operand" and use.partner else None for use in uses}
        return (dtypes.pop() if len(dtypes) == 1 else None) or self._refuse()

    def _refuse(self) -> str:
        raise Untranslatable

    def _dtype(self, node: ast.expr) -> str:
        seen = self._scene.region.analysis.observations.at(self._module, node)
        value = self._scene.value(node)
        if node not in self._tainted and value.dtypes:
            return value.dtype or self._refuse()  # a caller that did not run may give another
        match node:
            case ast.Compare():
                return "bool"
            case ast.UnaryOp(_, operand):
                return self._dtype(operand)
            case ast.BinOp(left, operator, right):
                common = self._common_dtype([left, right])
                return "float64" if isinstance(operator, ast.Div) and common not in catalog.FLOATS else common
        return (seen or value).dtype or self._refuse()

    def _common_dtype(self, nodes: list[ast.expr]) -> str:
        """A Python number gives way to an array of its own kind."""
        samples: list[str | float] = []
        numpys = [node for node in nodes if not self._scene.value(node).only(values.NUMBERS)]
        gives_way = not all(is_numpy_1_scalar(self._scene, node) for node in numpys)
        for node in nodes:
            value = self._scene.value(node)
            if value.only(values.NUMBERS):
                number = 1.0 if value.may_be(Kind.FLOAT) else 1
                samples.append(number if gives_way else str(np.result_type(number)))
            else:
                samples.append(self._dtype(node))
        if "bfloat16" in samples or "string" in samples:
            raise Untranslatable
        return str(np.result_type(*samples))

    def _written(self, node: ast.expr, dtype: str) -> Part:
        """With this dtype, unless it is a Python value, which takes the dtype of the tensor that it meets."""
        value = self._scene.value(node)
        if node in self._tainted:
            new = self._as_tensor(node)
        elif value.only(values.TENSORS):
            new = self._without_gradient(node)
        elif value.only(values.NUMBERS, Kind.ARRAY) and not self._leaves_tensorflow(node):
            return node
        else:
            raise Untranslatable
        return (
            new if self._dtype(node) == dtype else code("tf.cast({x}, {dtype})", x=new, dtype=library(dtype))
        )

    def _leaves_tensorflow(self, node: ast.expr) -> bool:
        return any(self._scene.value(part).has_tensor for part in ast.walk(node))

    def _without_gradient(self, node: ast.expr) -> Part:
        is_stopped = self._scene.value(node).producer[:1] == ("stop_gradient",)
        if is_stopped or self._dtype(node) not in catalog.FLOATS or not may_be_taped(self._scene, self._call):
            return node
        return code("tf.stop_gradient({x})", x=node)

    def _as_tensor(self, node: ast.expr) -> Part:
        match node:
            case ast.Name():
                return node
            case ast.BinOp(left, operator, right) if (
                isinstance(operator, _ARITHMETIC) and self._dtype(node) != "bool"
            ):
                return self._with_operands(node, [left, right], self._dtype(node))
            case ast.UnaryOp(ast.USub(), operand):
                return self._with_operands(node, [operand], self._dtype(node))
            case ast.Compare(left, [operator], [right]) if isinstance(operator, _ORDERINGS):
                return self._with_operands(node, [left, right], self._common_dtype([left, right]))
            case ast.Call():
                return self._twin(node)
        raise Untranslatable

    def _with_operands(self, node: ast.expr, operands: list[ast.expr], dtype: str) -> Part:
        written = {operand: self._written(operand, dtype) for operand in operands}
        return Quote(node, tuple((old, new) for old, new in written.items() if new is not old))

    def _called(self, node: ast.Call) -> tuple[str, list[ast.expr]] | None:
        """NumPy's function and its arguments, also where it is called as a method."""
        name, given = self._scene.project.resolve(self._module, node.func), list(node.args)
        if name is None and isinstance(node.func, ast.Attribute):
            name, given = f"numpy.{node.func.attr}", [node.func.value, *given]
        return (name.removeprefix("numpy."), given) if given and name and name.startswith("numpy.") else None

    def _twin(self, node: ast.Call) -> Part:
        called, dtype = self._called(node), self._dtype(node)
        if not called or not self._is_from_a_tensor(called[1][0]):
            raise Untranslatable
        word, given = called
        if word == "astype" or (word in _AS_IT_IS and len(given) == 1 and not node.keywords):
            return self._written(given[0], dtype)
        if word in REDUCTIONS:
            return self._reduction(node, word, given, dtype)
        if word == "clip" and len(given) == 3 and not node.keywords and dtype in catalog.FLOATS:
            return self._clipped(given, dtype)
        if node.keywords or (
            word not in COMPARISONS and (word not in OF_FLOATS or dtype not in catalog.FLOATS)
        ):
            raise Untranslatable
        common = self._common_dtype(given) if word in COMPARISONS else dtype
        return _call((OF_FLOATS | COMPARISONS)[word], [self._written(operand, common) for operand in given])

    def _reduction(self, node: ast.Call, word: str, given: list[ast.expr], dtype: str) -> Part:
        if dtype == "float16" and word not in EXTREMES:  # NumPy adds these up in 32 bits
            raise Untranslatable
        subject, axes = self._written(given[0], dtype), self._axes(node, given[1:])
        if word not in EXTREMES:
            return _call(REDUCTIONS[word], [subject, *axes])
        subject = not_empty(self._scene, self._call, self.draft, node, subject, axis_of(node, given[1:]))
        of_bools = "reduce_any" if word.endswith("max") else "reduce_all"
        return _call(of_bools if dtype == "bool" else REDUCTIONS[word], [subject, *axes])

    def _clipped(self, given: list[ast.expr], dtype: str) -> Part:
        """Where the bounds cross, NumPy gives the upper one, and `clip_by_value` the lower."""
        x, low, high = (self._written(operand, dtype) for operand in given)
        lower, upper = (self._scene.value(bound) for bound in given[1:])
        if lower.is_constant and upper.is_constant and lower.constant <= upper.constant:
            return _call("clip_by_value", [x, low, high])
        return code("tf.minimum(tf.maximum({x}, {low}), {high})", x=x, low=low, high=high)

    def _is_from_a_tensor(self, node: ast.expr) -> bool:
        return node in self._tainted or self._scene.value(node).only(values.TENSORS)

    def _axes(self, node: ast.Call, rest: list[ast.expr]) -> list[Part]:
        if len(rest) > 1 or any(keyword.arg not in ("axis", "keepdims") for keyword in node.keywords):
            raise Untranslatable
        return [*(Keyword("axis", axis) for axis in rest), *node.keywords]


def _call(name: str, arguments: list[Part]) -> Part:
    return code("{twin}({arguments})", twin=library(name), arguments=arguments)
