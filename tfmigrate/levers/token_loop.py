"""A decoder that keeps each `int(token)` in a list keeps them in a tensor, so that its whole loop can be a graph."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import replace

from tfmigrate.analysis.interpreter import facts
from tfmigrate.analysis.interpreter.values import Kind
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.program.nodes import last_word
from tfmigrate.analysis.state import definitions
from tfmigrate.analysis.state.scene import Scene
from tfmigrate.levers.base import Examples, Lever, Tried
from tfmigrate.rewrite import loops, naming, rolling
from tfmigrate.rewrite.code import Keyword, Part, Quote, call, code, library, swapped
from tfmigrate.rewrite.edit import Draft, Edit, Outcome
from tfmigrate.rewrite.refusal import Refusal, refusing

_CHOICES = (
    "argmax",
    "argmin",
    "categorical",
    "stateless_categorical",
)  # each gives an index, which int32 holds
_CONVERSIONS = ("tensorflow.constant", "tensorflow.convert_to_tensor")
_COMPARISONS = ast.Eq | ast.NotEq | ast.Lt | ast.LtE | ast.Gt | ast.GtE
_NEEDS_PYTHON = "{code} is needed as a Python value inside the loop."


def edits(scene: Scene) -> Iterator[tuple[facts.Fact, Edit | Refusal]]:
    for loop in scene.walk.of(facts.Iteration):
        if loop.via or not scene.is_observed or not isinstance(loop.node, ast.For | ast.While):
            continue
        if found := _appended_choice(scene, loop):
            yield loop, _in_a_tensor(scene, loop, *found)
        elif not loop.is_staged and _was_rewritten(loop):
            yield loop, rolling.into_graph(scene, loop)


def _was_rewritten(loop: facts.Iteration) -> bool:
    grown = flow.grown(loops.node_of(loop))
    return loops.has_invariants(loop) and any(not loop.module.original.mentions(name) for name in grown)


def _appended_choice(scene: Scene, loop: facts.Iteration) -> tuple[str, ast.Call, ast.expr] | None:
    """The list, the call that makes a Python number of an index, and that index as a tensor."""
    body = loops.node_of(loop).body
    for statement in body:
        match statement:
            case ast.Expr(ast.Call(ast.Attribute(ast.Name(tokens), "append"), [item], [])):
                setters = (own for own in body if isinstance(own, ast.Assign))
                sources = [own.value for own in setters if _target(own) == getattr(item, "id", None)]
                match sources or [item]:
                    case [ast.Call() as number] if (index := _index_in(scene, loop, number)) is not None:
                        return tokens, number, index
    return None


def _target(statement: ast.AST | None) -> str:
    match statement:
        case ast.Assign([ast.Name(name)]):
            return name
    return ""


def _index_in(scene: Scene, loop: facts.Iteration, number: ast.Call) -> ast.expr | None:
    match number:
        case ast.Call(ast.Name("int"), [inner], []) | ast.Call(ast.Attribute(inner, "item"), [], []):
            index = _without_numpy(inner)
        case _:
            return None
    value = scene.value(index)
    is_whole = value.only(Kind.TENSOR) and value.dtype in ("int32", "int64") and value.ranks == {0}
    return index if is_whole and (value.dtype == "int32" or _is_chosen(scene, loop.module, index)) else None


def _is_chosen(scene: Scene, module: Module, index: ast.AST | None) -> bool:
    """It comes from an op that gives a position, and so 32 bits hold it."""
    if index is None:
        return False
    for home, source in definitions.makers(scene.region.analysis, module, index):
        match source:
            case ast.Subscript(inner):
                is_chosen = _is_chosen(scene, home, inner)
            case ast.Call(function, [inner, *_]) if last_word(function) in ("squeeze", "reshape"):
                is_chosen = _is_chosen(scene, home, inner)
            case _:
                is_chosen = isinstance(source, ast.Call) and last_word(source.func) in _CHOICES
        if not is_chosen:
            return False
    return True


def _without_numpy(node: ast.expr) -> ast.expr:
    match node:
        case ast.Call(ast.Attribute(tensor, "numpy"), [], []):
            return tensor
    return node


def _has_items(start: ast.expr) -> bool:
    return isinstance(start, ast.List) and any(not isinstance(own, ast.Starred) for own in start.elts)


def _with(node: ast.expr, old: ast.expr, new: Part) -> Part:
    return Quote(node, ((old, new),))


@refusing
def _in_a_tensor(scene: Scene, loop: facts.Iteration, tokens: str, number: ast.Call, index: ast.expr) -> Edit:
    return _Decoder(scene, loop, tokens, number, index).edit()


class _Decoder:
    def __init__(
        self, scene: Scene, loop: facts.Iteration, tokens: str, number: ast.Call, index: ast.expr
    ) -> None:
        self._scene, self._module, self._node = scene, loop.module, loops.node_of(loop)
        self._number, self._index = number, index
        self._tokens, self._token = tokens, _target(loop.module.parent(number))
        self._ids = naming.fresh(scene, f"{tokens}_tensor", "token_ids")
        self._scope, self._draft = loop.scope, Draft(loop.module)
        self._has_no_dtype = False  # the loop makes a tensor of the list, and leaves its dtype to TensorFlow

    def edit(self) -> Edit:
        start, draft, ids = self._start(), self._draft, self._ids
        for statement in (own for own in flow.walk_own(self._node) if isinstance(own, ast.stmt)):
            self._rewrite(statement)
        shapes = Keyword("shape_invariants", code("[({ids}, tf.TensorShape([None]))]", ids=ids))
        draft.before(self._node.body[0], call(library("autograph.experimental.set_loop_options"), [shapes]))
        # Without a dtype, an empty list gives floats, which a lookup refuses.
        dtype = [] if self._has_no_dtype and not _has_items(start.value) else [library("int32")]
        draft.after(start, code("{ids} = tf.constant({given})", ids=ids, given=[self._tokens, *dtype]))
        draft.after(self._node, code("{tokens} = {ids}.numpy().tolist()", tokens=self._tokens, ids=ids))
        edit = draft.edit(f"kept `{self._tokens}` in a tensor")
        is_fixed = isinstance(start.value, ast.List) and not any(
            isinstance(own, ast.Starred) for own in start.value.elts
        )
        outcome = None if is_fixed else Outcome.OPENS_START
        return replace(edit, outcome=outcome, retypes=self._token, in_python=tuple(draft.changes[-2:]))

    def _start(self) -> ast.Assign:
        """That makes the list anew, so that nothing else can see it grow."""
        module, node = self._module, self._node
        start = loops.last_mention(module, node, self._tokens)
        if (
            not isinstance(start, ast.Assign)
            or _target(start) != self._tokens
            or not self._is_new(start.value)
        ):
            raise Refusal(module, node, f"`{self._tokens}` is not a new list of ints when the loop starts.")
        names = (own for own in flow.walk_own(node) if isinstance(own, ast.Name))
        stored = [own.id for own in names if not isinstance(own.ctx, ast.Load)]
        is_set_again = self._tokens in stored or stored.count(self._token) > 1
        seen = flow.shared(module, self._scope) | flow.live_on_error(module, node.body[0])
        is_seen = self._tokens in seen or self._token in seen | flow.live_after(module, node)
        if is_set_again or is_seen or node.orelse:
            raise Refusal(module, node, "Its tokens are set or read elsewhere.")
        return start

    def _is_new(self, made: ast.expr) -> bool:
        value = self._scene.value(made)
        holds_ints = not value.item or value.item.only(Kind.INT)
        return not isinstance(made, ast.Name) and value.only(Kind.LIST) and value.fresh and holds_ints

    def _rewrite(self, statement: ast.stmt) -> None:
        match statement:
            case ast.Expr(ast.Call(ast.Attribute(ast.Name(self._tokens), "append"), [item], [])):
                if item is not self._number and getattr(item, "id", None) != self._token:
                    raise Refusal(self._module, item, "{code} is not the token that was chosen.")
                token = self._chosen() if item is self._number else item
                longer = code("{ids} = tf.concat([{ids}, [{token}]], 0)", ids=self._ids, token=token)
                self._draft.replace(statement, longer)
            case ast.Return(ast.Name(self._tokens)) if self._is_a_break(statement):
                self._draft.replace(statement, code("break"))
            case ast.Return():
                raise Refusal(self._module, statement, "{code} leaves the loop with something else.")
            case _:
                for part in ast.iter_child_nodes(statement):
                    if not isinstance(part, ast.stmt) and (new := swapped(part, self._swap)) is not part:
                        self._draft.replace(part, new)

    def _is_a_break(self, statement: ast.Return) -> bool:
        block = self._module.block(self._node)
        later = block[block.index(self._node) + 1 :]
        loop = next(own for own in self._module.enclosing(statement) if isinstance(own, ast.For | ast.While))
        return loop is self._node and bool(later) and ast.dump(later[0]) == ast.dump(statement)

    def _chosen(self) -> Part:
        index = swapped(self._index, self._swap)
        is_narrow = self._scene.value(self._index).dtype == "int32"
        return index if is_narrow else code("tf.cast({index}, tf.int32)", index=index)

    def _swap(self, node: ast.expr) -> Part | None:
        """What takes the place of an expression that needs the list or the token as Python's own."""
        if node is self._number:
            return self._chosen()
        match node:
            case ast.Compare(left, [operator], [right]) if isinstance(operator, _COMPARISONS):
                for own, other in ((left, right), (right, left)):
                    if (number := self._as_number(own)) is not None and self._is_an_int(other):
                        return _with(node, own, number)
            case ast.Call(function, [first, *rest], keywords) if self._mentions(first):
                name = self._scene.project.resolve(self._module, function)
                if name == "tensorflow.expand_dims" and (tensor := self._as_tensor(first)) is not None:
                    return _with(node, first, tensor)
                dtypes = [*rest, *(own.value for own in keywords)]
                is_plain = len(dtypes) < 2 and all(own.arg == "dtype" for own in keywords)
                if name in _CONVERSIONS and is_plain and (tensor := self._as_tensor(first)) is not None:
                    named = {self._scene.project.resolve(self._module, own) for own in dtypes}
                    self._has_no_dtype |= not dtypes and self._tokens in flow.reads(first)
                    is_same = named <= {"tensorflow.int32"}
                    return tensor if is_same else code("tf.cast({x}, {dtype})", x=tensor, dtype=dtypes[0])
            case ast.Name(name, ast.Load()) if name in (self._tokens, self._token):
                raise Refusal(self._module, self._module.parent(node) or node, _NEEDS_PYTHON)
        return None

    def _mentions(self, node: ast.expr) -> bool:
        return not flow.reads(node).isdisjoint((self._tokens, self._token))

    def _is_an_int(self, node: ast.expr) -> bool:
        return not self._mentions(node) and self._scene.value(node).only(Kind.INT)

    def _as_number(self, node: ast.expr) -> Part | None:
        match node:
            case ast.Name(self._token):
                return node
            case ast.Call(ast.Name("len"), [ast.Name(self._tokens)]):
                return code("tf.size({ids})", ids=self._ids)
            case ast.Subscript(ast.Name(self._tokens), index) if self._is_an_int(index):
                return code("{ids}[{index}]", ids=self._ids, index=index)
        return None

    def _as_tensor(self, node: ast.expr) -> Part | None:
        """Of the list, a stretch of it or one number, in any number of brackets."""
        depth = 0
        while isinstance(node, ast.List) and len(node.elts) == 1:
            node, depth = node.elts[0], depth + 1
        if (number := self._as_number(node)) is not None:
            return code("tf.reshape({x}, [{ones}])", x=number, ones=[1] * depth) if depth else number
        match node:
            case ast.Name(self._tokens):
                tensor: Part = self._ids
            case ast.Subscript(ast.Name(self._tokens) as whole, ast.Slice() as span) if not self._mentions(
                span
            ):
                tensor = _with(node, whole, self._ids)
            case _:
                return None
        return code("{x}[{axes}]", x=tensor, axes=[library("newaxis")] * depth) if depth else tensor


_DECODER = """
    table = tf.sin(tf.reshape(tf.range(81.0), [9, 9]))

    def step(first):
        tokens = [first]
        for _ in range(6):
            scores = tf.reduce_sum(tf.gather(table, tf.constant(tokens)), 0)
            token = int(tf.argmax(scores))
            tokens.append({kept})
            if token == 3:
                break
        return tokens

    for first in range(9):
        print(step(first))
"""
LEVER = Lever(
    name="token loop",
    summary="A loop that appends `int(token)` to a list, and may stop on it, keeps its tokens in a tensor",
    examples=Examples(fires=(_DECODER.format(kept="token"),), quiet=(_DECODER.format(kept="token // 2"),)),
    rank=25,
    tried=Tried.ALWAYS,
    waived_with="tensor-loop",
    edits=edits,
)
