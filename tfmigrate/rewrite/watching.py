"""A variable that is made only so that a tape watches it can be a plain tensor, which the tape is told to watch."""

from __future__ import annotations

import ast

from tfmigrate.analysis.interpreter import facts
from tfmigrate.analysis.interpreter.values import Kind
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.program.nodes import position
from tfmigrate.analysis.program.scopes import Scope
from tfmigrate.analysis.state.scene import Scene
from tfmigrate.rewrite.code import code
from tfmigrate.rewrite.edit import Draft, Edit

_HARMLESS_OPTIONS = ("name", "trainable", "dtype")


def in_place_of_variable(scene: Scene, call: facts.Call) -> Edit | None:
    """Of `x = tf.Variable(start)`, where `x` is only computed with, and named as the source of gradients."""
    module, function = call.module, call.scope.host
    match module.parent(call.node):
        case ast.Assign([ast.Name(name) as target], ast.Call(_, [start], options) as made) if (
            call.name == "tensorflow.Variable" and all(own.arg in _HARMLESS_OPTIONS for own in options)
        ):
            statement = module.statement(made)
        case _:
            return None
    given = {own.arg: own.value for own in options}
    if scene.value(given.get("trainable", made)).constant is False or name in flow.shared(module, function):
        return None
    if "trainable" in given and not scene.value(given["trainable"]).is_constant:
        return None
    reads = _reads(module, function, target)
    tapes = [
        _tape_that_asks(module, function, statement, read) for read in reads if _gradient_of(module, read)
    ]
    others = [read for read in reads if not _gradient_of(module, read)]
    if not tapes or None in tapes or not all(_only_computed_with(scene, module, read) for read in others):
        return None
    if not _is_its_only_value(module, function, target, reads) or any(
        map(_lists_what_it_watched, scene.walk.facts)
    ):
        return None
    dtype = [given["dtype"]] if "dtype" in given else []
    new = code("tf.stop_gradient(tf.convert_to_tensor({arguments}))", arguments=[start, *dtype])
    draft = Draft(module).replace(made, new)
    for block, tape in dict.fromkeys(filter(None, tapes)):
        watch = code("{tape}.watch({name})", tape=tape, name=name)
        draft.after(statement, watch) if module.contains(block, statement) else draft.before(
            block.body[0], watch
        )
    return draft.edit(f"watched `{name}` in place of a new variable")


def _reads(module: Module, function: Scope, target: ast.Name) -> list[ast.Name]:
    same = (
        node for node in module.index.names[target.id] if module.scope_of(node).lookup(node.id) is function
    )
    loads = (
        node
        for node in same
        if isinstance(node.ctx, ast.Load) or isinstance(module.parent(node), ast.AugAssign)
    )
    return [node for node in loads if target in flow.reaching(module, node, function.bindings[target.id])]


def _is_its_only_value(module: Module, function: Scope, target: ast.Name, reads: list[ast.Name]) -> bool:
    return all(flow.reaching(module, read, function.bindings[target.id]) == [target] for read in reads)


def _gradient_of(module: Module, read: ast.AST) -> str | None:
    """The tape's name, if this is among the sources that it is asked about."""
    match outer := module.parent(read):
        case ast.List() | ast.Tuple():
            return _gradient_of(module, outer)
        case ast.Call(
            ast.Attribute(ast.Name(tape), "gradient" | "jacobian" | "batch_jacobian"), [_, sources, *_]
        ):
            return tape if sources is read else None
    return None


def _tape_that_asks(
    module: Module, function: Scope, statement: ast.stmt, read: ast.Name
) -> tuple[ast.With, str] | None:
    """Its block, if that would have watched the variable by itself."""
    tape = _gradient_of(module, read) or ""
    match [module.parent(binding) for binding in function.bindings.get(tape, ())]:
        case [ast.withitem(ast.Call(_, [] | [_], options)) as item]:
            block = module.parent(item)
            is_later = isinstance(block, ast.With) and position(block) > position(statement)
            is_in_reach = isinstance(block, ast.With) and (
                flow.dominates(module, statement, block) if is_later else module.contains(block, statement)
            )
            if (
                isinstance(block, ast.With)
                and is_in_reach
                and all(own.arg == "persistent" for own in options)
            ):
                return block, tape
    return None


def _only_computed_with(scene: Scene, module: Module, read: ast.AST) -> bool:
    match outer := module.parent(read):
        case ast.List() | ast.Tuple():
            return _only_computed_with(scene, module, outer)
        case ast.BinOp() | ast.UnaryOp() | ast.Attribute(_, "shape" | "dtype"):
            return True
        case ast.Subscript():
            return isinstance(outer.ctx, ast.Load) and not isinstance(module.parent(outer), ast.Attribute)
        case ast.Call(callee):
            calls = [fact for fact in scene.walk.of(facts.Call) if fact.node is outer]
            is_op = bool(calls) and all(map(_only_reads, calls))
            return is_op or scene.value(callee).only(Kind.LAYER) or any(own.name == ".watch" for own in calls)
    return False


def _only_reads(call: facts.Call) -> bool:
    """The old API has functions that assign to the variable that they are given."""
    return (
        call.effect == "op"
        and not call.receiver
        and not any(part in call.name for part in (".v1.", ".raw_ops."))
    )


def _lists_what_it_watched(fact: facts.Fact) -> bool:
    return isinstance(fact, facts.Call) and fact.name == ".watched_variables"
