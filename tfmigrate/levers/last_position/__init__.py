"""Where only a model's last position is used, as in decoding, run its last layers on that position alone."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass

from tfmigrate.analysis.interpreter import facts
from tfmigrate.analysis.interpreter.values import Kind
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.program.module import Module, Scope
from tfmigrate.analysis.state.scene import Scene
from tfmigrate.levers import xla
from tfmigrate.levers.base import Examples, Lever, Search
from tfmigrate.levers.last_position import positions
from tfmigrate.rewrite import naming
from tfmigrate.rewrite.code import Keyword, code
from tfmigrate.rewrite.edit import Draft, Edit
from tfmigrate.rewrite.plans import Plan
from tfmigrate.rewrite.refusal import Refusal

_FLAG = "last_only"


@dataclass(frozen=True)
class _Site:
    """A call of a model, and each `-1` by which its result is read."""

    call: ast.Call
    indices: tuple[ast.expr, ...]
    method: Scope


def edits(scene: Scene) -> Iterator[tuple[facts.Fact, Edit | Refusal]]:
    for fact in scene.walk.calls("op"):
        site = _site(scene, fact)
        if site is None:
            continue
        draft = Draft(fact.module).add_argument(site.call, Keyword(_FLAG, code("True")))
        for index in site.indices:
            draft.replace(index, 0)
        if _has_flag(site.method) or _narrow(scene, fact, site.method, draft.in_module(site.method.module)):
            yield fact, draft.edit("computed only the last position")
        else:
            yield fact, Refusal(site.method.module, site.method.node, "Its last layers may mix positions.")


def applies(search: Search) -> bool:
    return search.allows(LEVER) and any(edit for _, edit in edits(Scene.of(search.region, search.setting)))


def variants(search: Search) -> Iterator[Plan]:
    if not applies(search):
        return
    yield search.plan(*search.usual, LEVER)
    if search.allows(xla.LEVER):
        yield search.plan(*search.usual, LEVER, xla.LEVER)


def _site(scene: Scene, fact: facts.Call) -> _Site | None:
    call = fact.node
    if fact.name != "()" or not isinstance(call, ast.Call) or len(call.args) != len(fact.args):
        return None
    if any(keyword.arg in (None, _FLAG) for keyword in call.keywords):
        return None
    indices = [_last_index(fact.module, read) for read in _reads(fact.module, call)]
    if not indices or None in indices:
        return None
    method = _call_method(scene, fact)
    return _Site(call, tuple(filter(None, indices)), method) if method else None


def _reads(module: Module, call: ast.Call) -> list[ast.expr]:
    """The call itself, or every read of the local name that takes its result."""
    scope = module.scope_of(call)
    match module.parent(call):
        case ast.Assign([ast.Name(name) as target]) if scope.kind == "function":
            if scope.lookup(name) is not scope or name in flow.shared(module, scope):
                return []
            nodes = [node for node in module.index.names[name] if module.contains(scope.node, node)]
            if any(isinstance(module.parent(node), ast.AugAssign) for node in nodes):
                return []
            loads = [node for node in nodes if isinstance(node.ctx, ast.Load)]
            sources = {node: flow.reaching(module, node, scope.bindings[name]) for node in loads}
            own = [node for node in loads if target in sources[node]]
            return list(own) if all(sources[node] == [target] for node in own) else []
    return [call]


def _last_index(module: Module, result: ast.expr) -> ast.expr | None:
    """The `-1` of `result[:, -1]`, which more indices may follow."""
    match module.parent(result):
        case ast.Subscript(whole, ast.Tuple([first, index, *_])) if whole is result:
            is_batch = isinstance(first, ast.Slice) or flow.whole_number(first) is not None
            return index if is_batch and flow.whole_number(index) == -1 else None
    return None


def _call_method(scene: Scene, fact: facts.Call) -> Scope | None:
    """The one `call` that every model which can come here runs."""
    project, model = scene.project, fact.receiver
    if model is None or not model.only(Kind.LAYER) or model.doubtful or scene.region.has_unseen_callers:
        return None
    classes = project.classes(model.refs)
    if len(classes) != len(model.refs) or any(project.member(cls, "__call__") for cls in classes):
        return None
    match list({project.method(cls, "call") for cls in classes}):
        case [Scope() as method] if not method.decorators:
            return method
    return None


def _has_flag(method: Scope) -> bool:
    """An earlier edit gave it the parameter."""
    return any(p.arg == _FLAG and method.module.origin(p) is None for p in method.parameters)


def _narrow(scene: Scene, fact: facts.Call, method: Scope, draft: Draft) -> bool:
    node = method.node
    if not isinstance(node, ast.FunctionDef) or node.args.vararg or method.module.mentions(_FLAG):
        return False
    tail = positions.tail_of(scene, fact, method)
    if tail is None:
        return False
    # XLA would count a negative index from the end of a buffer, and not from the end of what is in it.
    pattern = "{x}[:, tf.shape({x})[1] - 1, None]" if scene.setting.aim.compiled else "{x}[:, -1:]"
    last = code(pattern, x=tail.name)
    draft.add_parameter(node, Keyword(_FLAG, code("False")))
    if not tail.attentions:
        draft.before(tail.start, code("if {flag}:\n    {x} = {last}", flag=_FLAG, x=tail.name, last=last))
        return True
    query = naming.fresh(scene, "query", "queries", scope=method)
    choice = code("{query} = {last} if {flag} else {x}", query=query, last=last, flag=_FLAG, x=tail.name)
    draft.before(tail.start, choice)
    for read in tail.reads:
        draft.replace(read, query)
    for keyword in (keyword for attention in tail.attentions for keyword in attention.keywords):
        if keyword.arg == "use_causal_mask" and getattr(keyword.value, "value", None):
            draft.replace(keyword.value, code("not {flag}", flag=_FLAG))  # the last position sees them all
    return True


_DECODER = """
    class Decoder(tf.keras.Model):
        def __init__(self):
            super().__init__()
            self.mix = {mix}
            self.head = tf.keras.layers.Dense(3)

        def call(self, x):
            x = x + self.mix({operands})
            return {result}

    model = Decoder()

    def step(x):
        return tf.nn.softmax(model(x)[:, {position}, :])

    print(step(tf.ones([2, 5, 4])).shape)
"""
_USUAL = {
    "mix": "tf.keras.layers.MultiHeadAttention(2, 2)",
    "operands": "x, x, use_causal_mask=True",
    "result": "self.head(x)",
    "position": -1,
}
LEVER = Lever(
    name="last position",
    summary="Where only a model's last position is read, its last layers run on that position alone",
    examples=Examples(
        fires=(
            _DECODER.format_map(_USUAL),
            _DECODER.format_map(
                _USUAL | {"mix": "tf.keras.layers.Conv1D(4, 2, padding='same')", "operands": "x"}
            ),
        ),
        quiet=(
            _DECODER.format_map(_USUAL | {"position": 0}),
            _DECODER.format_map(_USUAL | {"result": "tf.cumsum(self.head(x), 1)"}),
        ),
    ),
    rank=15,
    edits=edits,
    variants=variants,
)
