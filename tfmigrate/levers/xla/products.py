"""Products that XLA computes in another way than TensorFlow's own kernels do."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from tfmigrate.analysis.interpreter import facts
from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.program.nodes import last_word
from tfmigrate.analysis.state import provenance
from tfmigrate.analysis.state.answers import Site
from tfmigrate.analysis.state.scene import Scene
from tfmigrate.rewrite.code import code
from tfmigrate.rewrite.edit import Draft, Edit
from tfmigrate.semantics import catalog

_RESHAPES = ("expand_dims", "reshape", "squeeze", "transpose", "broadcast_to", "stop_gradient")
_NEED_A_SIGN = ("sqrt", "rsqrt", "log")


def masks(scene: Scene) -> Iterator[tuple[facts.Call, Edit]]:
    """XLA turns `x * cast(mask)` into a choice between `x` and 0, which hides a NaN or an infinity."""
    casts = {call.node: call for call in scene.walk.calls("op") if _makes_a_mask(call)}
    for module, factor in _factors(scene) if casts else ():
        for _, node in _before_reshaping(scene, module, factor):
            if isinstance(node, ast.Call) and (call := casts.pop(node, None)):
                draft, mask = Draft(call.module), node.args[0]
                if call.result.dtype == "float32" and _names_its_dtype(scene, call, node):
                    draft.replace(node, code("tf.where({mask}, 1.0, 0.0)", mask=mask))
                else:
                    draft.wrap(mask, "tf.cast({inner}, tf.int32)")
                yield call, draft.edit("kept what a NaN does")


def _makes_a_mask(call: facts.Call) -> bool:
    if not call.name.endswith(".cast") or not isinstance(call.node, ast.Call) or not call.node.args:
        return False
    is_own = call.module.origin(call.node.func) is not None
    may_be_float = not call.result.dtypes or not call.result.dtypes.isdisjoint(catalog.FLOATS)
    return is_own and may_be_float and bool(call.args) and call.args[0].dtype == "bool"


def _names_its_dtype(scene: Scene, call: facts.Call, node: ast.Call) -> bool:
    given = [*node.args[1:], *(keyword.value for keyword in node.keywords)]
    return len(given) == 1 and scene.project.resolve(call.module, given[0]) == "tensorflow.float32"


def _factors(scene: Scene) -> Iterator[Site]:
    for fact in scene.walk.facts:
        match fact, fact.node:
            case facts.Operation(operator="Mult"), ast.BinOp(left, _, right) | ast.AugAssign(left, _, right):
                yield from ((fact.module, side) for side in (left, right))
            case facts.Call(effect="op"), ast.Call(_, given) if fact.name.endswith(".multiply"):
                yield from ((fact.module, side) for side in given)


def _before_reshaping(scene: Scene, module: Module, node: ast.AST) -> set[Site]:
    found: set[Site] = set()
    pending = [(module, node)]
    while pending:
        for source in provenance.sources(scene.region.analysis, *pending.pop()):
            if (source.module, source.node) not in found:
                found.add((source.module, source.node))
                match source.node:
                    case ast.Subscript(inner):
                        pending.append((source.module, inner))
                    case ast.Call(function, [inner, *_]) if last_word(function) in _RESHAPES:
                        pending.append((source.module, inner))
    return found


def may_lose_its_sign(scene: Scene, call: facts.Call) -> bool:
    """XLA rounds only one product of `a * a - b * b`, so where the two are equal the root may be of less than 0."""
    if call.name.rpartition(".")[2] not in _NEED_A_SIGN or not isinstance(call.node, ast.Call):
        return False
    analysis = scene.region.analysis
    for source in (
        s for given in call.node.args[:1] for s in provenance.sources(analysis, call.module, given)
    ):
        match source.node:
            case ast.BinOp(left, ast.Sub(), right):
                sides = (provenance.sources(analysis, source.module, side) for side in (left, right))
                if all(any(_is_a_product(made.node) for made in side) for side in sides):
                    return True
    return False


def _is_a_product(node: ast.AST) -> bool:
    match node:
        case ast.BinOp(_, ast.Mult() | ast.Pow()):
            return True
        case ast.Call(function):
            return last_word(function) in ("square", "multiply", "pow")
    return False
