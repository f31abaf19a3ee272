"""Replace a chain of NumPy calls, or `float()`, on one float tensor, wherever its result then goes among ops and tests."""

from __future__ import annotations

import ast

from tfmigrate.analysis.interpreter import facts, values
from tfmigrate.analysis.interpreter.values import Kind, Value
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.program.scopes import Scope
from tfmigrate.analysis.state import callers
from tfmigrate.analysis.state.scene import Scene
from tfmigrate.rewrite.code import Part, code, library
from tfmigrate.rewrite.edit import Draft, Edit
from tfmigrate.rules.leaves_tensorflow import twins

# NumPy functions whose TensorFlow twin gives the same on one float tensor.
_TWINS = {
    **{name: name for name in ("abs", "sqrt", "exp", "square", "tanh", "sin", "cos", "sign", "floor")},
    **{name: f"reduce_{name}" for name in ("sum", "mean", "max", "min", "prod")},
    "log": "math.log",
    "std": "math.reduce_std",
    "var": "math.reduce_variance",
    "linalg.norm": "norm",
}
_TO_PYTHON = ("builtins.float", "numpy.item")
_PYTHONS = "float64"


def of(scene: Scene, call: facts.Call) -> Edit | None:
    """For the longest chain that holds this call."""
    module = call.module
    candidates = [node for node in (call.node, *module.enclosing(call.node)) if isinstance(node, ast.Call)]
    for node in reversed(candidates):
        if chain := _chain(scene, call, node):
            try:
                return _replaced(scene, call, node, *chain)
            except twins.Untranslatable:
                return None
    return None


def _chain(
    scene: Scene, call: facts.Call, node: ast.expr
) -> tuple[ast.expr, list[tuple[str, ast.Call]]] | None:
    """The tensor, and each call on it by its dotted name, the innermost first."""
    value = scene.value(node)
    if value.only(Kind.TENSOR):
        return (node, []) if value.dtype in ("float32", "float64") else None
    if not isinstance(node, ast.Call) or any(k.arg not in ("axis", "keepdims") for k in node.keywords):
        return None
    name = scene.project.resolve(call.module, node.func) or ""
    if isinstance(node.func, ast.Attribute) and not name and not node.args:
        subject, name = node.func.value, f"numpy.{node.func.attr}"
    elif len(node.args) == 1:
        subject = node.args[0]
    else:
        return None
    has_twin = name.startswith("numpy.") and name.removeprefix("numpy.") in _TWINS
    inner = _chain(scene, call, subject) if has_twin or name in ("numpy.numpy", *_TO_PYTHON) else None
    return inner and (inner[0], [*inner[1], (name, node)])


def _replaced(
    scene: Scene, call: facts.Call, node: ast.Call, tensor: ast.expr, links: list[tuple[str, ast.Call]]
) -> Edit | None:
    chain, draft = {link for _, link in links}, Draft(call.module)
    consumed = [use for use in scene.uses_of(chain) if use.node is node or use.node not in chain]
    if not consumed or _escapes(scene, chain) or _suits_the_shell(scene, call, node, consumed):
        return None
    own = dtype = scene.value(tensor).dtype or ""
    # Python's float has 64 bits, which shows in anything but an op that rounds it back.
    goes_back = all(use.role == "operand" and use.partner and use.partner.dtype == own for use in consumed)
    new: Part = tensor
    for name, link in links:
        word = name.removeprefix("numpy.")
        if name in _TO_PYTHON and dtype != _PYTHONS and not (goes_back and link is node):
            new, dtype = code("tf.cast({x}, tf.float64)", x=new), _PYTHONS
        elif word in _TWINS:
            if word in twins.EXTREMES:
                new = twins.not_empty(scene, call, draft, link, new, twins.axis_of(link, []))
            new = code("{twin}({arguments})", twin=library(_TWINS[word]), arguments=[new, *link.keywords])
    if dtype != _PYTHONS and not goes_back and twins.is_numpy_1_scalar(scene, node):
        new, dtype = code("tf.cast({x}, tf.float64)", x=new), _PYTHONS
    if any(use.role == "operand" for use in consumed) and twins.may_be_taped(scene, call):
        new = code("tf.stop_gradient({value})", value=new)
    draft.replace(node, new)
    if not all(_fit(scene, draft, use, own, dtype) for use in {use.node: use for use in consumed}.values()):
        return None
    return draft.edit(f"`{call.module.brief(node)}` -> TensorFlow")


def _fit(scene: Scene, draft: Draft, use: facts.Use, own: str, dtype: str) -> bool:
    """Whether a tensor of `dtype` does here what the value did that came from a tensor of dtype `own`."""
    if use.role == "test":
        return True
    if use.role == "operand":
        if not use.partner or use.partner.dtype != own or not isinstance(use.node, ast.expr):
            return False
        if dtype != own or use.value.may_be(Kind.BOOL):
            draft.in_module(use.module).wrap(use.node, "tf.cast({inner}, {dtype})", dtype=library(own))
        return True
    match use.module.parent(use.node):
        case ast.Compare(left, _, rest):
            others = [left, *rest]
        case ast.BinOp(left, operator, right) if use.role == "arithmetic":
            # Python raises where a tensor would give an infinity.
            if isinstance(operator, ast.Div) and use.value.may_be(Kind.FLOAT):
                divisor = scene.region.analysis.value_of(use.module, right)
                if not divisor.is_constant or not divisor.constant:
                    return False
            others = [left, right]
        case ast.AugAssign(target, _, term) if use.role == "arithmetic" and not use.value.may_be(Kind.FLOAT):
            others = [target, term]
        case parent:
            return isinstance(parent, ast.UnaryOp)
    # A Python number gives way to the other side's dtype. NumPy's does not, but would to a tensor's.
    rest_values = (scene.value(other) for other in others if other is not use.node)
    return all(value.only(values.NUMBERS) or value.dtype == dtype for value in rest_values)


def _suits_the_shell(scene: Scene, call: facts.Call, node: ast.Call, consumed: list[facts.Use]) -> bool:
    """Python can make this choice, or do this arithmetic, between two graphs, which leaves the code as it was."""
    is_own = not call.via and scene.home(node) is scene.module.statement(node)
    computes = any(use.role == "arithmetic" and use.value.may_be(Kind.FLOAT) for use in consumed)
    return (
        is_own
        and not scene.setting.aim.in_keras
        and (computes or all(use.role != "operand" for use in consumed))
    )


def _escapes(scene: Scene, chain: set[ast.Call]) -> bool:
    """To code that was not walked, and would get a tensor."""

    def holds(value: Value | None) -> bool:
        return value is not None and any(not chain.isdisjoint(leaf.origins) for leaf in value.leaves())

    returns = (f for f in scene.walk.of(facts.Syntax) if isinstance(f.node, ast.Return) and holds(f.value))
    live = flow.live_after(scene.module, scene.region.body[-1]) if scene.region.loop else set()
    return (
        any(holds(write.value) for write in scene.walk.of(facts.Write))
        or any(holds(value) for name, value in scene.walk.bound.items() if name in live)
        or any(not fact.via or _has_other_takers(scene, fact.scope.host) for fact in returns)
    )


def _has_other_takers(scene: Scene, helper: Scope) -> bool:
    """Other than the walk, and than a test, to which a tensor is as good."""
    found = callers.of(scene.region.analysis, helper)
    calls = [
        (module, module.parent(node) or node)
        for module, node in found.called
        if node not in scene.walk.values
    ]
    return not found.are_known or any(
        getattr(module.parent(call), "test", None) is not call for module, call in calls
    )
