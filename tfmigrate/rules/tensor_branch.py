"""A branch that a tensor decides is traced on both sides, and both must give the same kind of thing."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Iterator

from tfmigrate.analysis.interpreter import facts, values
from tfmigrate.analysis.interpreter.values import Kind, Value
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.state import layers, shape_changes
from tfmigrate.analysis.state.scene import Scene
from tfmigrate.analysis.witness.inspection import Inspection
from tfmigrate.analysis.witness.runs import Witness
from tfmigrate.rewrite.code import Part, code, library, swapped
from tfmigrate.rewrite.edit import Draft, Edit
from tfmigrate.rules.base import Bug, Hazard, Rule

_STATIC_FORMS = {"tensorflow.size": "{x}.shape.num_elements()", "tensorflow.rank": "{x}.shape.rank"}


def find(scene: Scene) -> Iterator[Hazard]:
    returns: dict[tuple[ast.AST, ...], list[facts.Syntax]] = defaultdict(list)
    for fact in scene.walk.facts:
        if isinstance(fact, facts.Branch):
            yield from _in_branch(scene, fact)
            yield from _one_sided_weights(scene, fact)
        elif isinstance(fact, facts.Operation):
            yield from _on_staged_number(fact)
        elif isinstance(fact, facts.Use) and fact.role == "test" and fact.value.from_shape:
            yield from _size_test(scene, fact)
        elif isinstance(fact, facts.Use) and fact.role == "operand" and fact.partner:
            if (
                fact.value.staged
                and not fact.value.may_be(Kind.TENSOR)
                and not fits(fact.value, fact.partner)
            ):
                yield Hazard(fact, _changes_type(fact), _cast(fact))
        elif isinstance(fact, facts.Syntax) and isinstance(fact.node, ast.Return):
            returns[fact.via].append(fact)
        elif isinstance(fact, facts.Syntax) and isinstance(fact.node, ast.Raise | ast.Assert):
            if fact.staged or (fact.value and fact.value.is_tensor):
                yield Hazard(
                    fact,
                    f"{fact.code} depends on a tensor, and a graph cannot raise Python's exceptions.",
                    moves=True,
                )
    for found in returns.values():
        yield from _in_returns(found)


def fits(number: Value, tensor: Value) -> bool:
    """The tensor that AutoGraph makes of a Python number has the other's dtype."""
    natural = {Kind.FLOAT: "float32", Kind.INT: "int32", Kind.BOOL: "bool"}
    if number.only(values.NUMBERS) and number.dtypes:
        return tensor.dtypes <= number.dtypes
    return all(tensor.dtypes <= {natural[kind]} for kind in number.kinds & values.NUMBERS)


def agree(a: Value, b: Value) -> bool:
    """One graph value can stand for either."""
    if a.items is not None and b.items is not None:
        return len(a.items) == len(b.items) and all(map(agree, a.items, b.items))
    if a.kinds == b.kinds and a.only(Kind.NONE, Kind.TENSOR_ARRAY) and len(a.kinds) == 1:
        return True
    if not all(value.only(values.NUMBERS, values.TENSORS) for value in (a, b)):
        return False
    if a.dtype and b.dtype and a.dtype != b.dtype:
        return False
    if not a.may_be(values.TENSORS) and not b.may_be(values.TENSORS):
        return len(a.kinds | b.kinds) == 1
    return fits(a, b) and fits(b, a)


def _in_branch(scene: Scene, branch: facts.Branch) -> Iterator[Hazard]:
    live = flow.live_after(branch.module, branch.node) if isinstance(branch.node, ast.If) else {""}
    for name, (a, b) in branch.sides.items():
        subject = f"`{name}`" if name else branch.code
        if name not in live:
            continue
        if a is None or b is None or a.partial or b.partial:
            yield Hazard(branch, f"{subject} is set on only one side of a tensor condition.")
        elif not agree(a, b):
            yield Hazard(branch, f"{subject} has different types on the two sides of a tensor condition.")
        elif scene.setting.aim.compiled and a.may_be(Kind.TENSOR) and b.may_be(Kind.TENSOR):
            # XLA pads the smaller of two results, which then no longer broadcasts.
            if shape_changes.between_sides(scene, branch, name):
                yield Hazard(branch, f"{subject} may have different shapes on the two sides of a condition.")


def may_hide_a_weight(scene: Scene, branch: facts.Branch) -> bool:
    """From an optimizer that the region itself calls."""
    return _has_an_optimizer(scene) and any(_one_sided_weights(scene, branch))


def _has_an_optimizer(scene: Scene) -> bool:
    return any(call.receiver and call.receiver.may_be(Kind.OPTIMIZER) for call in scene.walk.calls("op"))


def _one_sided_weights(scene: Scene, branch: facts.Branch) -> Iterator[Hazard]:
    """An optimizer passes over a weight whose gradient is None, and moves one whose gradient is zero."""
    if not (scene.region.under_tape or (branch.taped and _has_an_optimizer(scene))):
        return
    sides: dict[str, set[bool | None]] = defaultdict(set)
    first: dict[str, facts.Fact] = {}
    orelse = getattr(branch.node, "orelse", [])
    other_side = {
        node for part in (orelse if isinstance(orelse, list) else [orelse]) for node in ast.walk(part)
    }
    for fact in scene.walk.facts:
        if weight := _weight_used(fact):
            if any(guard.node is branch.node for guard in fact.guards):
                first.setdefault(weight, fact)
                sides[weight].add(
                    not other_side.isdisjoint((*fact.via, fact.node)) or _is_after(branch, fact)
                )
            elif not fact.staged and fact.taped == branch.taped:
                sides[weight].add(None)
    for weight, fact in first.items():
        if len(sides[weight]) == 1:
            message = f"{fact.code} would get a gradient of zeros, and not None, when a tensor keeps it from running."
            yield Hazard(branch, message)
            return


def _is_after(branch: facts.Branch, fact: facts.Fact) -> bool:
    return set(ast.walk(branch.node)).isdisjoint((*fact.via, fact.node))


def _weight_used(fact: facts.Fact) -> str | None:
    """Of a variable or a layer that goes into an op."""
    if (
        isinstance(fact, facts.Use)
        and fact.role in ("operand", "data")
        and fact.value.may_be(values.VARIABLES)
    ):
        return fact.value.path or ast.unparse(fact.node)
    if (
        isinstance(fact, facts.Call)
        and fact.name == "()"
        and fact.receiver
        and fact.receiver.may_be(Kind.LAYER)
    ):
        if not layers.has_no_weights(fact.receiver):
            return fact.receiver.path or ast.unparse(getattr(fact.node, "func", fact.node))
    return None


def _in_returns(found: list[facts.Syntax]) -> Iterator[Hazard]:
    def is_own(guard: facts.Guard) -> bool:
        return guard.staged and first.module.contains(first.scope.node, guard.node)

    first = found[0]
    decided = [fact for fact in found if any(map(is_own, fact.guards))]
    results = [fact.value or values.NONE for fact in found] + [values.NONE] * (
        not flow.leaves(first.scope.body)
    )
    if decided and not all(agree(results[0], other) for other in results):
        yield Hazard(
            decided[0],
            f"A tensor decides whether {decided[0].code} runs, and the other results differ in type.",
        )
    elif decided and any(guard.repeats and is_own(guard) for fact in decided for guard in fact.guards):
        yield Hazard(decided[0], f"{decided[0].code} leaves a tensor loop.")


def _changes_type(fact: facts.Fact) -> str:
    return (
        f"{fact.code} uses a Python number that a tensor condition would turn into a tensor of another dtype."
    )


def _on_staged_number(operation: facts.Operation) -> Iterator[Hazard]:
    staged = [value for value in operation.operands if value.staged and not value.may_be(Kind.TENSOR)]
    if not staged:
        return
    if operation.operator in ("Is", "IsNot") and not operation.operands[1].only(Kind.NONE):
        yield Hazard(
            operation, f"{operation.code} is never true of a tensor.", _without_is(operation), silent=True
        )
    elif operation.operator == "Div" and any(value.may_be(Kind.INT) for value in staged):
        if not any(value.may_be(values.TENSORS) for value in operation.operands):
            yield Hazard(operation, _changes_type(operation))
    elif any(value.may_be(Kind.INT) for value in staged) and any(
        v.only(Kind.FLOAT) for v in operation.operands
    ):
        yield Hazard(operation, _changes_type(operation))


def _without_is(operation: facts.Operation) -> Edit | None:
    node, (flag, other) = operation.node, operation.operands
    if (
        not isinstance(node, ast.Compare)
        or len(node.ops) > 1
        or not flag.only(Kind.BOOL)
        or not other.is_constant
    ):
        return None
    test = node.left if other.constant is (operation.operator == "Is") else code("not {flag}", flag=node.left)
    return Draft(operation.module).replace(node, test).edit("tested a flag without `is`")


def _cast(use: facts.Use) -> Edit | None:
    if not use.partner or not use.partner.dtype or not (use.value.only(Kind.INT) or use.value.dtypes):
        return None
    draft = Draft(use.module).wrap(use.node, "tf.cast({inner}, {dtype})", dtype=library(use.partner.dtype))
    return draft.edit("cast a counter" if use.value.only(Kind.INT) else "cast a running number")


def _size_test(scene: Scene, use: facts.Use) -> Iterator[Hazard]:
    """A test of a size often guards code that cannot even be traced for the other sizes."""
    module = use.module

    def static(node: ast.expr) -> Part | None:
        call = node.value if isinstance(node, ast.Subscript) else node
        if not isinstance(call, ast.Call) or len(call.args) != 1 or call.keywords:
            return None
        name, subject = scene.project.resolve(module, call.func), scene.value(call.args[0])
        if not subject.only(values.TENSORS) or subject.dynamic:
            return None
        if isinstance(node, ast.Subscript):
            is_shape = name == "tensorflow.shape"
            return code("{x}.shape[{axis}]", x=call.args[0], axis=node.slice) if is_shape else None
        return code(_STATIC_FORMS[name], x=call.args[0]) if name in _STATIC_FORMS else None

    if (new := swapped(use.node, static)) is not use.node:
        edit = Draft(module).replace(use.node, new).edit("tested a size in Python")
        yield Hazard(use, f"{use.code} would be traced both ways, whatever the size.", edit)


def bugs(case: Inspection) -> Iterator[Bug]:
    for operation in case.walk.of(facts.Operation):
        for hazard in (hazard for hazard in _on_staged_number(operation) if hazard.silent):
            yield Bug(operation, hazard.message, Witness((case.graph.module, case.graph.written)))


RULE = Rule(
    name="tensor-branch",
    summary="Both sides of a tensor condition are traced",
    reason="AutoGraph turns the branch into `tf.cond`. Both sides must set the same names to tensors of one dtype, and "
    "neither can raise. A check that raises moves after the graph. Any other branch that does not fit "
    "stays in Python, with graphs before it and inside it.",
    advice="Give every name a tensor of the same dtype on both sides, and use tf.debugging for checks.",
    example="""
        def step(x):
            scores = tf.nn.softmax(tf.tanh(x) * 4.0)
            if tf.reduce_max(scores) < 0.5:
                return None
            return scores

        print(step(tf.ones(3)) is None)
        print(step(tf.constant([2.0, 0.0, 0.0])) is None)
    """,
    harmless="""
        def step(x):
            scores = tf.nn.softmax(tf.tanh(x) * 4.0)
            if tf.reduce_max(scores) < 0.5:
                scores = scores * 2.0
            return scores

        step(tf.ones(3))
    """,
    find=find,
    bugs=bugs,
)
