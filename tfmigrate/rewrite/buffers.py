"""Let a tensor that grows by one position a turn do so inside a buffer of its final size, which XLA can compile."""

from __future__ import annotations

import ast

from tfmigrate.analysis.interpreter import facts, values
from tfmigrate.analysis.interpreter.values import Kind
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.program.module import Loop, Module
from tfmigrate.analysis.state.scene import Scene
from tfmigrate.rewrite import naming, text
from tfmigrate.rewrite.edit import Draft, Edit
from tfmigrate.rewrite.substitute import substituted

STEP = "grew a tensor inside a buffer"


def buffered(scene: Scene, loop: facts.Iteration) -> Edit | None:
    """XLA's sizes that vary have faults of their own, so only a loop whose every line runs in every turn will do."""
    module, node = loop.module, loop.node
    assert isinstance(node, Loop)
    grown = flow.grown(node)
    is_simple = all(
        isinstance(s, ast.Assign | ast.AugAssign) and text.owns_lines(module, s) for s in node.body
    )
    if len(grown) != 1 or not is_simple or not text.owns_lines(module, node) or not _always_runs(scene, loop):
        return None
    ((name, axis),) = grown.items()
    before, after = loop.carried[name]
    setters = [statement for statement in node.body if name in flow.binds(statement)]
    if axis is None or not before or not before.only(Kind.TENSOR) or len(setters) != 1:
        return None
    ranks = before.ranks | after.ranks
    if len(ranks) != 1:
        return None
    (rank,) = ranks
    writer = _Writer(scene, loop, name, axis % rank, rank)
    room, piece = writer.room(), _piece(setters[0], name)
    if room is None or piece is None or not _is_one_wide(scene, loop, piece, axis % rank, rank):
        return None
    return writer.write(room, setters[0], piece)


def _always_runs(scene: Scene, loop: facts.Iteration) -> bool:
    for fact in scene.during(loop):
        if isinstance(fact, facts.Call) and fact.effect not in ("op", "pure", "draw"):
            return False
        if any(not guard.repeats for guard in fact.guards[len(loop.guards) :]):
            return False
    return True


def _piece(statement: ast.stmt, name: str) -> ast.expr | None:
    match statement:
        case ast.Assign(
            _, ast.Call(_, [ast.List([ast.Name(own), piece]) | ast.Tuple([ast.Name(own), piece]), *_])
        ):
            return piece if own == name else None
    return None


def _is_one_wide(scene: Scene, loop: facts.Iteration, node: ast.expr, axis: int, rank: int) -> bool:
    """By construction, and not merely in the run that was seen."""
    module = loop.module
    match node:
        case ast.Name(name):
            setters = [s for s in getattr(loop.node, "body", ()) if name in flow.binds(s)]
            match setters:
                case [ast.Assign([ast.Name()], value)] if name not in flow.reads(value):
                    return _is_one_wide(scene, loop, value, axis, rank)
        case ast.Subscript(_, ast.Tuple(parts)):
            written = [module.text_of(part) for part in parts]
            is_new = [word in ("None", "-1:") or word.endswith(".newaxis") for word in written]
            if written[0] == "...":
                return axis == rank - 1 and is_new[1:] == [True]
            return written[:axis] == [":"] * axis and is_new[axis : axis + 1] == [True]
        case ast.Call(function, [first, *rest], keywords):
            given = [scene.value(part).constant for part in (*rest, *(k.value for k in keywords))]
            called = scene.project.resolve(module, function)
            if called == "tensorflow.cast":
                return _is_one_wide(scene, loop, first, axis, rank)
            if called == "tensorflow.expand_dims":
                return given in ([axis], [axis - rank])
            return called == "tensorflow.random.categorical" and axis == 1 and given[:1] == [1]
    return False


class _Writer:
    def __init__(self, scene: Scene, loop: facts.Iteration, name: str, axis: int, rank: int) -> None:
        self._scene, self._loop, self._module = scene, loop, loop.module
        self._name, self._axis, self._rank = name, axis, rank
        self._draft = Draft()
        self._tf = self._draft.library(loop.module, loop.node)
        self._length = self._fresh("length", f"{name}_length")
        self._first: list[str] = []  # lines that the statement being written needs before it

    def _fresh(self, *ideas: str) -> str:
        return naming.variable(self._scene, ast.Pass(), *ideas, scope=self._loop.scope)

    def room(self) -> str | None:
        """How many turns the loop makes, if that is known before it starts."""
        module, node, name = self._module, self._loop.node, self._name
        sizes = [
            f"{shape}[{axis}]"
            for shape in (f"{name}.shape", f"{self._tf}.shape({name})")
            for axis in (self._axis, self._axis - self._rank)
        ]
        match node:
            case ast.While(ast.Compare(size, [ast.Lt()], [limit])) if module.text_of(size) in sizes:
                room = f"{text.operand(module, limit)} - {sizes[0]}"
            case ast.For(ast.Name(target), ast.Call(ast.Name("range"), [limit]), body) if (
                target not in flow.needs(body) | flow.live_after(module, node)
            ):
                room = module.text_of(limit)
            case _:
                return None
        is_steady = self._scene.value(limit).only(Kind.INT) and not flow.reads(limit) & flow.binds(node)
        return f"max({room}, 0)" if is_steady else None

    def write(self, room: str, setter: ast.stmt, piece: ast.expr) -> Edit:
        module, node, tf = self._module, self._loop.node, self._tf
        assert isinstance(node, Loop)
        name, axis, length = self._name, self._axis, self._length
        size = f"{tf}.shape({name})[{axis}]"
        paddings = ", ".join(f"[0, {room if index == axis else 0}]" for index in range(self._rank))
        self._draft.before(
            module,
            node,
            f"# XLA needs fixed shapes, so `{name}` grows inside a buffer of its final size.",
            f"{length} = {size}",
            f"{name} = {tf}.pad({name}, [{paddings}])",
        )
        header_end = module.span(node.test if isinstance(node, ast.While) else node.iter)[1]
        self._draft.splice(module, module.span(node)[0], header_end, f"while {length} < {size}")
        for statement in node.body:
            self._first = []
            if statement is setter:
                spread = "[:" + ", None" * (self._rank - axis - 1) + "]" if axis < self._rank - 1 else ""
                new = substituted(module, piece, self._part)
                lines = [f"{name} = {tf}.where({tf}.range({size}){spread} == {length}, {new}, {name})"]
                lines.append(f"{length} += 1")
            else:
                lines = [substituted(module, statement, self._part)]
            joint = f"\n{text.indent_of(module, statement)}"
            self._draft.replace(module, statement, joint.join([*self._first, *lines]))
        return self._draft.edit(STEP)

    def _part(self, node: ast.AST) -> str | None:
        module = self._module
        if isinstance(node, ast.Name) and node.id == self._name and isinstance(node.ctx, ast.Load):
            return f"{self._name}[{':, ' * self._axis}:{self._length}]"
        last = _from_the_end(module, node, self._axis)
        if last is None or not isinstance(node, ast.Subscript):
            return None
        if not self._scene.value(node.value).only(values.TENSORS):
            return None
        # XLA counts a negative index from the end of the buffer, and not from the end of what is in it.
        whole = substituted(module, node.value, self._part)
        if not whole.isidentifier():
            name = self._fresh("outputs", "sequence")
            self._first.append(f"{name} = {whole}")
            whole = name
        position = f"{self._tf}.shape({whole})[{self._axis}] - {module.text_of(last.operand)}"
        return f"{whole}[{substituted(module, node.slice, lambda part: position if part is last else None)}]"


def _from_the_end(module: Module, node: ast.AST, axis: int) -> ast.UnaryOp | None:
    index = node.slice if isinstance(node, ast.Subscript) else None
    parts = index.elts if isinstance(index, ast.Tuple) else [index] if index else []
    match parts[axis:]:
        case [ast.UnaryOp(ast.USub(), ast.Constant(int())) as last, *_]:
            return last if all(module.text_of(part) == ":" for part in parts[:axis]) else None
    return None
