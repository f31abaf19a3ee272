"""Attributes that a first call fills with a constant tensor: `if self.mask is None: self.mask = …`."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from tfmigrate.analysis.interpreter import facts, values
from tfmigrate.analysis.interpreter.values import Kind
from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.program.nodes import last_word
from tfmigrate.analysis.program.project import Project
from tfmigrate.analysis.state.scene import Scene

_INIT_SCOPE = "tensorflow.init_scope"
_TAKE_ONLY_A_SHAPE = ("tensorflow.ones_like", "tensorflow.zeros_like")


def of(scene: Scene) -> Iterator[facts.Write]:
    """Such a tensor is the same whether the first call or the first trace makes it, and it carries no gradient."""
    for write in scene.walk.of(facts.Write):
        if _is_filled_once(scene, write) and _is_of_constants(scene, write):
            yield write


def settled(scene: Scene) -> set[ast.AST]:
    """The stores, and the `tf.init_scope()` around each, of those that are made outside the graph already."""
    found: set[ast.AST] = set()
    for write in of(scene):
        statement = write.module.statement(write.node)
        if is_outside_the_graph(scene.project, write.module, statement):
            opened = write.module.parent(statement)
            assert isinstance(opened, ast.With)
            found |= {write.node, opened.items[0].context_expr}
    return found


def is_outside_the_graph(project: Project, module: Module, statement: ast.stmt) -> bool:
    match module.parent(statement):
        case ast.With([ast.withitem(ast.Call(manager))], [_]):
            return project.resolve(module, manager) == _INIT_SCOPE
    return False


def _is_filled_once(scene: Scene, write: facts.Write) -> bool:
    module, target = write.module, write.node
    if not isinstance(target, ast.Attribute) or not write.value.only(Kind.TENSOR) or write.staged:
        return False
    if getattr(target.value, "id", None) != write.scope.receiver or not write.holder or write.holder.fresh:
        return False
    statement = module.statement(target)
    outer = module.parent(statement) if is_outside_the_graph(scene.project, module, statement) else statement
    match outer and module.parent(outer):
        case ast.If(ast.Compare(asked, [ast.Is()], [ast.Constant(None)]), body, []) if outer in body:
            return ast.unparse(asked) == ast.unparse(target) and _is_the_only_store(scene, module, target)
    return False


def _is_the_only_store(scene: Scene, module: Module, target: ast.Attribute) -> bool:
    """And this function is the only one to ask, so that no graph can have seen it empty."""
    for other, node in scene.project.attributes(module, target.attr):
        host = other.scope_of(node).host
        is_own = host is module.scope_of(target).host
        if isinstance(node.ctx, ast.Load):
            if is_own and node.lineno < target.lineno and not isinstance(other.parent(node), ast.Compare):
                return False
        elif node is not target and host.name != "__init__":
            return False
    return True


def _is_of_constants(scene: Scene, write: facts.Write) -> bool:
    source = getattr(write.module.statement(write.node), "value", None)
    if source is None:
        return False
    for fact in scene.during(write, source):
        if (
            isinstance(fact, facts.Enter)
            or isinstance(fact, facts.Call)
            and fact.effect not in ("op", "pure")
        ):
            return False
    leaves = (node for node in ast.walk(source) if isinstance(node, ast.Name | ast.Attribute))
    return all(_gives_no_numbers(scene, write.module, node) for node in leaves)


def _gives_no_numbers(scene: Scene, module: Module, node: ast.expr) -> bool:
    value, parent = scene.value(node), module.parent(node)
    if not value.has_tensor:
        return not value.may_be(Kind.UNKNOWN)
    if last_word(parent) in ("shape", "dtype"):
        return not value.dynamic
    is_a_model = (
        isinstance(parent, ast.Call) and scene.project.resolve(module, parent.func) in _TAKE_ONLY_A_SHAPE
    )
    return is_a_model and value.only(values.VARIABLES)
