"""Whether an expression can be computed ahead of its statement, with the same result."""

from __future__ import annotations

import ast

from tfmigrate.analysis.interpreter import facts, values
from tfmigrate.analysis.interpreter.values import Kind
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.program.nodes import Comprehension, Loop, position
from tfmigrate.analysis.state import footprint, nonnegative, presence
from tfmigrate.analysis.state.scene import Scene


def is_conditional(module: Module, node: ast.AST, statement: ast.AST) -> bool:
    """Whether the statement can run without running `node` exactly once."""
    while node is not statement:
        parent = module.parent(node)
        assert parent
        if _may_skip(parent, node):
            return True
        node = parent
    return False


def _may_skip(parent: ast.AST, child: ast.AST) -> bool:
    match parent:
        case ast.If(test) | ast.IfExp(test) | ast.BoolOp(_, [test, *_]) | ast.For(_, test):
            return child is not test
        case ast.Compare(left, _, [right, *_]):
            return child is not left and child is not right
        case ast.Assert(test):
            return child is not test
        case ast.With(_, body):
            return any(map(flow.jumps, body))
    return isinstance(parent, ast.While | ast.Try | ast.Match | ast.Lambda | ast.FunctionDef | Comprehension)


def can_go_first(scene: Scene, node: ast.AST) -> bool:
    return destination(scene, node) is not None


def destination(scene: Scene, node: ast.AST) -> ast.stmt | None:
    """The statement before which `node` can be computed."""
    for statement in dict.fromkeys((scene.fact_at(node).top, scene.home(node))):
        if not scene.module.contains(statement, node) or scene.module.holds_magic(statement):
            continue
        if is_conditional(scene.module, node, statement) and not _is_harmless(scene, node):
            continue
        if _has_its_names(scene, node, statement) and _can_overtake(scene, node, statement):
            return statement
    return None


def _loops_between(module: Module, node: ast.AST, statement: ast.stmt) -> list[Loop]:
    return [n for n in module.enclosing(node) if isinstance(n, Loop) and module.contains(statement, n)]


def _has_its_names(scene: Scene, node: ast.AST, statement: ast.stmt) -> bool:
    """It binds no name, and the statement binds none of those that it reads before reaching it."""
    module = scene.module
    for name in (part for part in ast.walk(node) if isinstance(part, ast.Name)):
        owner = module.scope_of(name).lookup(name.id)
        if owner and module.contains(statement, owner.node) and not module.contains(node, owner.node):
            return False
    holder = module.statement(node)
    stores = [part for part in ast.walk(statement) if isinstance(part, ast.Name | ast.FunctionDef)]
    earlier = [
        part for part in stores if position(part) < position(node) and not _is_target(module, part, holder)
    ]
    rebound = flow.binds(*earlier, *_loops_between(module, node, statement))
    return not flow.binds(node) and footprint.of_node(scene, node).reads.isdisjoint(rebound)


def _is_target(module: Module, name: ast.AST, statement: ast.stmt) -> bool:
    if not isinstance(statement, ast.Assign | ast.AugAssign | ast.AnnAssign | ast.For):
        return False
    return module.contains(statement, name) and not isinstance(module.parent(name), ast.NamedExpr)


def _can_overtake(scene: Scene, node: ast.AST, statement: ast.stmt) -> bool:
    """What the statement does before reaching it makes no difference to it, nor it to that."""
    inside, passed = scene.within(node), scene.within(statement)
    if any(fact.taped for fact in inside if isinstance(fact, facts.Work)) and has_gradient(scene, node):
        return False
    if not _loops_between(scene.module, node, statement):
        first = next((index for index, fact in enumerate(passed) if inside and fact is inside[0]), 0)
        passed = passed[:first]
    own, before = footprint.of_node(scene, node), footprint.of_facts(scene, passed)
    own.writes.discard(footprint.OPS)
    own.reads.discard(footprint.RECORDING)  # it has no gradient to lose
    return own.commutes(before) or not (before.writes or before.barrier or own.writes & before.reads)


def has_gradient(scene: Scene, node: ast.AST) -> bool:
    """Ops that leave a tape's block are no longer recorded."""
    own = footprint.of_node(scene, node)
    if footprint.VARIABLES in own.reads | own.writes:
        return True
    shaped = {use.node for use in scene.found(facts.Use, [node]) if use.role == "shape"}
    for call in scene.found(facts.Call, [node]):
        if call.result.from_shape:
            shaped.update(ast.walk(call.node))
    names = (part for part in ast.walk(node) if isinstance(part, ast.Name))
    return any(scene.value(name).has_tensor and name not in shaped for name in names)


def _is_harmless(scene: Scene, node: ast.AST) -> bool:
    """Computing it when the original would not have is harmless."""
    return _cannot_fail(scene, node) and presence.is_there(scene, node)


def _cannot_fail(scene: Scene, node: ast.AST) -> bool:
    match node:
        case ast.Constant():
            return True
        case ast.Name(name):
            is_local = scene.module.scope_of(node).lookup(name) is scene.region.scope
            return not is_local or name in flow.bound_before(scene.module, scene.fact_at(node).top)
        case ast.Attribute(holder):
            has_attributes = scene.value(holder).only(Kind.OBJECT, Kind.LIBRARY, Kind.CLASS, values.KERAS)
            is_data = not scene.value(node).only(Kind.UNKNOWN) and not runs_code(scene, node)
            return has_attributes and is_data and _cannot_fail(scene, holder)
        case ast.BinOp(left, ast.Add() | ast.Sub() | ast.Mult(), right):
            return _are_safe_numbers(scene, left, right)
        case ast.BinOp(left, ast.Pow(), right) if _decays(scene, left, right):
            return _are_safe_numbers(scene, left, right)
        case ast.BinOp(left, _, right):
            divisor = scene.value(right)
            return divisor.is_constant and bool(divisor.constant) and _are_safe_numbers(scene, left, right)
        case ast.Compare(left, _, others):
            return _are_safe_numbers(scene, left, *others)
    return False


def _decays(scene: Scene, base: ast.expr, exponent: ast.expr) -> bool:
    """Any other power can overflow, which Python reports."""
    number = scene.value(base).constant
    is_small = isinstance(number, float) and 0 <= number <= 1
    return is_small and nonnegative.never_negative(scene, scene.module, exponent)


def _are_safe_numbers(scene: Scene, *nodes: ast.expr) -> bool:
    return all(scene.value(node).only(values.NUMBERS) and _cannot_fail(scene, node) for node in nodes)


def runs_code(scene: Scene, node: ast.AST) -> bool:
    return any(scene.found(facts.Enter, [node]))
