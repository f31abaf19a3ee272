"""Have the graph call back into Python for a NumPy draw whose size only a callee knows."""

from __future__ import annotations

import ast

from tfmigrate.analysis.interpreter import facts
from tfmigrate.analysis.interpreter.values import Kind
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.program.module import Scope, last_word
from tfmigrate.analysis.state import exposure, graphs
from tfmigrate.analysis.state.region import Region
from tfmigrate.analysis.state.scene import Scene
from tfmigrate.rewrite import loops, naming
from tfmigrate.rewrite.code import Part, Quote, assign, code, library
from tfmigrate.rewrite.edit import Draft, Edit

_NOTE = "A NumPy draw runs through tf.numpy_function, so this graph cannot be exported."
# Each gives floats, and takes its size as an array of integers.
_DRAWS = frozenset(
    {"beta", "exponential", "gamma", "gumbel", "laplace", "logistic", "lognormal", "normal", "random"}
    | {"random_sample", "standard_cauchy", "standard_exponential", "standard_normal", "standard_t", "uniform"}
)
_FLOATS = ("float16", "float32", "float64")
_TRACED_BY_KERAS = ("call", "train_step", "test_step", "predict_step")


def drawn_on_each_call(scene: Scene, call: facts.Call) -> Edit | None:
    """The same generator gives the same numbers in the same order, as a tensor where there was an array."""
    draw, module = call.node, call.module
    if not call.via or not isinstance(draw, ast.Call) or not _has_a_lasting_generator(call, draw):
        return None
    node, dtype = _with_its_dtype(scene, call, draw)
    size = _size(scene, draw)
    if size is None or dtype not in _FLOATS or _may_be_traced_already(scene, call):
        return None
    statement = module.statement(node)
    is_named = isinstance(statement, ast.Assign) and statement.value is node
    draft = Draft(module)
    reads = _reads(scene, call, statement) if is_named else [node]
    if not reads or not all(_takes_a_tensor(scene, call, draft, read, dtype, is_named) for read in reads):
        return None
    name = naming.variable(scene, size, "size", scope=call.scope)
    callback = code(
        "tf.numpy_function(lambda {name}: {draw}, [{size}], {dtype})",
        name=name,
        draw=Quote(node, ((size, name),)),
        size=size,
        dtype=library(dtype),
    )
    if not is_named:
        draft.replace(node, _shaped(callback, size))
    else:
        assert isinstance(statement, ast.Assign)
        draft.before(statement, assign(statement.targets[0], callback))
        draft.replace(node, _shaped(statement.targets[0], size))
    return draft.edit("drew NumPy's numbers from inside the graph", _NOTE)


def _shaped(tensor: Part, size: ast.expr) -> Part:
    return code("tf.reshape({tensor}, {size})", tensor=tensor, size=size)


def _has_a_lasting_generator(call: facts.Call, draw: ast.Call) -> bool:
    """The lambda looks it up when the graph runs, so the callee must not bind its name again."""
    root = draw.func
    while isinstance(root, ast.Attribute):
        root = root.value
    if not isinstance(root, ast.Name) or last_word(draw.func) not in _DRAWS:
        return False
    return call.scope.kind == "function" and root.id not in flow.binds(*call.scope.body)


def _with_its_dtype(scene: Scene, call: facts.Call, draw: ast.Call) -> tuple[ast.expr, str | None]:
    method = call.module.parent(draw)
    match method and call.module.parent(method):
        case ast.Call(ast.Attribute(_, "astype"), [ast.Constant(str(dtype))], []) as converted:
            return converted, dtype
        case ast.Call(ast.Attribute(_, "astype"), [dtype], []) as converted:
            return converted, (scene.project.resolve(call.module, dtype) or "").removeprefix("numpy.")
    return draw, "float64"


def _size(scene: Scene, draw: ast.Call) -> ast.expr | None:
    """A tensor's shape, if every other argument is a literal."""
    given = [*draw.args, *(keyword.value for keyword in draw.keywords)]
    computed = [node for node in given if not _is_a_literal(node)]
    if len(computed) != 1 or any(
        keyword.arg not in ("loc", "scale", "low", "high", "size") for keyword in draw.keywords
    ):
        return None
    (size,) = computed
    is_plain = all(isinstance(node, ast.Name | ast.Attribute | ast.Load) for node in ast.walk(size))
    is_last = size is given[-1] and all(keyword.arg == "size" for keyword in draw.keywords[-1:])
    is_size = bool(draw.keywords) or len(draw.args) == _place_of_the_size(last_word(draw.func)) + 1
    return size if is_plain and is_last and is_size and scene.value(size).only(Kind.SHAPE) else None


def _place_of_the_size(method: str) -> int:
    if method in ("exponential", "standard_t"):
        return 1
    return 0 if method.startswith(("standard_", "random")) else 2


def _is_a_literal(node: ast.expr) -> bool:
    return isinstance(node.operand if isinstance(node, ast.UnaryOp) else node, ast.Constant)


def _may_be_traced_already(scene: Scene, call: facts.Call) -> bool:
    """There the draw is frozen, which is another matter, and the graph may be exported."""
    analysis = scene.region.analysis
    own = Region(analysis, call.scope)
    if own.has_unseen_callers and exposure.has_exports(own):
        return True
    entrances = own.entrances
    callers = [call.scope, *(module.scope_of(node).host for module, node in entrances)]
    if any(caller.name in _TRACED_BY_KERAS and _is_of_a_library(scene, caller) for caller in callers):
        return True
    return call.scope.ref in graphs.only_in_graphs(analysis, {caller.module.path for caller in callers})


def _is_of_a_library(scene: Scene, method: Scope) -> bool:
    bases = scene.project.bases(method.owner_class) if method.owner_class else []
    return any(isinstance(base, str) and "keras" in base for base in bases)


def _reads(scene: Scene, call: facts.Call, statement: ast.stmt) -> list[ast.expr]:
    match statement:
        case ast.Assign([ast.Name(name)]) if len(call.scope.bindings.get(name, ())) == 1:
            uses = (use for _, use in scene.project.global_uses(call.scope, name))
            return [use for use in uses if isinstance(use, ast.Name) and isinstance(use.ctx, ast.Load)]
    return []


def _takes_a_tensor(
    scene: Scene, call: facts.Call, draft: Draft, read: ast.expr, dtype: str, may_cast: bool
) -> bool:
    """An array takes the dtype of the tensor that it meets. Adds the cast that this needs."""
    uses = [use for use in scene.walk.of(facts.Use) if use.node is read]
    if uses and all(use.role == "data" for use in uses):
        return True
    if not uses or any(use.role != "operand" or not use.partner for use in uses):
        return False
    if all(use.partner and use.partner.dtype == dtype for use in uses):
        return True
    operation = call.module.parent(read)
    return (
        may_cast
        and isinstance(operation, ast.BinOp)
        and loops.cast_to_partner(scene, call, draft, read, operation)
    )
