"""Take an expression or a statement out of the statement around it, so that the two can run apart."""

from __future__ import annotations

import ast
from collections.abc import Collection, Iterator
from dataclasses import replace

from tfmigrate.analysis.interpreter import facts, values
from tfmigrate.analysis.interpreter.values import Kind
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.program.nodes import position
from tfmigrate.analysis.state import footprint, tapes
from tfmigrate.analysis.state.scene import Scene
from tfmigrate.rewrite import naming, order
from tfmigrate.rewrite.code import Part, assign
from tfmigrate.rewrite.edit import Draft, Edit

_PYTHON_EFFECTS = ("pure", "random", "clock", "next", "op")
_PARTS = (ast.keyword, ast.Starred, ast.Slice, ast.FormattedValue, ast.comprehension)


def python_extent(scene: Scene, node: ast.AST) -> ast.AST:
    """The largest expression around `node` that is plain Python and could be computed beforehand."""
    best = node
    for parent in scene.module.ancestors(node):
        is_callee = getattr(scene.module.parent(parent), "func", None) is parent
        if isinstance(parent, _PARTS) or is_callee:
            continue
        if not _is_plain_python(scene, parent) or not order.can_go_first(scene, parent):
            break
        if not isinstance(parent, ast.Tuple | ast.List | ast.Dict):
            best = parent
    return best


def _is_plain_python(scene: Scene, node: ast.AST) -> bool:
    if not isinstance(node, ast.expr) or scene.weight(node):
        return False
    if not isinstance(getattr(node, "ctx", ast.Load()), ast.Load):
        return False
    if scene.value(node).may_be(Kind.ITERATOR, Kind.FUNCTION, Kind.RANGE, Kind.TAPE):
        return False
    return all(call.effect in _PYTHON_EFFECTS for call in scene.found(facts.Call, [node]))


def hoisted(scene: Scene, node: ast.AST, into_graph: bool = False) -> Edit | None:
    """Compute `node` in a statement of its own, before the one that holds it."""
    module, before = scene.module, order.destination(scene, node)
    if before is None or isinstance(node, ast.Name) or not isinstance(node, ast.expr):
        return None
    if not isinstance(getattr(node, "ctx", ast.Load()), ast.Load):
        return None  # a target has no value to compute
    if getattr(module.parent(node), "attr", "") == "assign":
        return None  # a variable's slice can be assigned to only where it was taken
    draft, statement = Draft(module), module.statement(node)
    if isinstance(statement, ast.Expr) and statement.value is node:
        return None
    if isinstance(statement, ast.Assign) and statement.value is node and _binds_only_names(statement):
        if statement is before or not _can_move_up(scene, statement, before):
            return None
        return draft.before(before, statement).remove(statement).edit(serves=before)
    name = _earlier_name(scene, node, before)
    if name is None:
        name = naming.variable(scene, node)
        draft.before(before, assign(name, node))
    for replaced in (node, *_twins(scene, node, before)):
        draft.replace(replaced, name)
    is_a_test = isinstance(before, ast.If) and module.contains(before.test, node) and not into_graph
    return replace(draft.edit(serves=node if is_a_test else before), serves_inserted=into_graph)


def _earlier_name(scene: Scene, node: ast.expr, before: ast.stmt) -> str | None:
    """A name that holds this very tensor already. As a second argument of a graph, it would be another to a tape."""
    if not scene.value(node).may_be(Kind.TENSOR) or not isinstance(node, ast.Attribute | ast.Subscript):
        return None
    if order.runs_code(scene, node) or scene.weight(node) or any(scene.found(facts.Call, [node])):
        return None
    block, own = scene.module.block(before), footprint.of_node(scene, node)
    for statement in reversed(block[: block.index(before)]):
        match statement:
            case ast.Assign([ast.Name(name) as target], value) if ast.dump(value) == ast.dump(node):
                owner = scene.module.scope_of(target).lookup(name)
                if owner and len(owner.bindings[name]) == 1:
                    return name
        if _may_change(scene, statement, own):
            break
    return None


def _may_change(scene: Scene, statement: ast.stmt, lookup: footprint.Footprint) -> bool:
    is_opaque = any(call.effect == "unknown" for call in scene.found(facts.Call, [statement]))
    changed = footprint.of_facts(scene, scene.within(statement)).writes | flow.binds(statement)
    return is_opaque or bool(lookup.reads & changed)


def _twins(scene: Scene, node: ast.expr, start: ast.stmt) -> list[ast.expr]:
    """Later copies of a plain lookup or conversion, up to the first statement that could change it."""
    calls = [part for part in ast.walk(node) if isinstance(part, ast.Call)]
    if any(scene.project.resolve(scene.module, call.func) != "tensorflow.constant" for call in calls):
        return []
    if order.runs_code(scene, node):
        return []
    block, own = scene.module.block(start), footprint.of_node(scene, node)
    if not calls and scene.value(node).only(Kind.VARIABLE):
        own.reads.discard(footprint.VARIABLES)  # it is the same variable, whatever its value
    found = []
    for statement in block[block.index(start) :]:
        if _may_change(scene, statement, own):
            break
        alike = (part for part in flow.walk_own(statement) if type(part) is type(node))
        found += [
            part for part in alike if position(part) > position(node) and ast.dump(part) == ast.dump(node)
        ]
    return found


def named_first(scene: Scene, fact: facts.Fact, draft: Draft, node: ast.expr, *ideas: str) -> Part | None:
    """A name for an expression that a rewrite needs twice, in whichever function it stands."""
    module, statement = fact.module, fact.module.statement(node)
    if isinstance(node, ast.Name | ast.Constant):
        return node
    if order.is_conditional(module, node, statement) or module.scope_of(node) is not module.scope_of(
        statement
    ):
        return None
    calls = (other for other in scene.during(fact, statement) if isinstance(other, facts.Call))
    if any(call.effect not in ("op", "pure") for call in calls):
        return None
    name = naming.variable(scene, node, *ideas, scope=module.scope_of(statement))
    draft.before(statement, assign(name, node))
    return name


def _binds_only_names(statement: ast.Assign) -> bool:
    parts = (node for target in statement.targets for node in ast.walk(target))
    return not any(isinstance(part, ast.Attribute | ast.Subscript) for part in parts)


def _can_move_up(scene: Scene, statement: ast.stmt, outer: ast.stmt) -> bool:
    module = scene.module
    if order.is_conditional(module, statement, outer) or len(module.block(statement)) == 1:
        return False
    names = (node for node in ast.walk(outer) if isinstance(node, ast.Name))
    earlier = {name.id for name in names if position(name) < position(statement)}
    return earlier.isdisjoint(flow.binds(statement))


def out_of_tape(scene: Scene, node: ast.AST) -> Edit | None:
    """Move the Python statement around `node` to just after, or just before, the tape block that holds it."""
    module, outer = scene.module, scene.home(node)
    if not isinstance(outer, ast.With) or not all(_only_concerns_ops(scene, item) for item in outer.items):
        return None
    statement = next((inner for inner in outer.body if module.contains(inner, node)), None)
    if statement is None or len(outer.body) == 1 or _belongs_on_the_tape(scene, statement, outer):
        return None
    own, index = footprint.of_node(scene, statement), outer.body.index(statement)
    own.reads.discard(footprint.RECORDING)
    draft = Draft(module).remove(statement)
    if all(own.commutes(footprint.of_node(scene, later)) for later in outer.body[index + 1 :]):
        return draft.after(outer, statement).edit(serves=outer)
    if all(
        own.commutes(footprint.of_node(scene, earlier)) for earlier in (*outer.items, *outer.body[:index])
    ):
        return draft.before(outer, statement).edit(serves=outer)
    return None


def _belongs_on_the_tape(scene: Scene, statement: ast.stmt, block: ast.With) -> bool:
    if any(map(tapes.is_steering, scene.within(statement))):
        return True
    if not scene.weight(statement):
        return False
    if order.has_gradient(scene, statement) and _reaches_a_gradient(scene, statement, block):
        return True
    made = (scene.walk.bound.get(name, values.UNKNOWN) for name in flow.binds(statement))
    return any(value.has_tensor for value in made) or 2 * scene.weight(statement) > scene.weight(block)


def _reaches_a_gradient(scene: Scene, statement: ast.stmt, block: ast.With) -> bool:
    """It leaves a tensor in an object or a container, from which a later gradient may start."""
    gradients = [
        call.anchor
        for call in scene.walk.of(facts.Call)
        if call.receiver and call.receiver.may_be(Kind.TAPE) and position(call.anchor) > position(block)
    ]
    stored = footprint.of_node(scene, statement).writes - {footprint.VARIABLES, footprint.OPS}
    end = max(map(position, gradients), default=position(block))
    between = [s for s in scene.module.block(block) if position(block) < position(s) <= end]
    handed_on = [s for s in between if isinstance(s, ast.Assign)]
    return any(stored & footprint.of_node(scene, later).reads for later in (*handed_on, *gradients))


def _only_concerns_ops(scene: Scene, item: ast.withitem) -> bool:
    manager = item.context_expr
    if scene.value(manager).only(Kind.TAPE):
        return True
    name = scene.project.resolve(scene.module, manager.func) if isinstance(manager, ast.Call) else None
    return name == "tensorflow.name_scope" and not item.optional_vars


def tensor_parts(scene: Scene, statement: ast.stmt, blocked: Collection[ast.AST]) -> Iterator[ast.expr]:
    """The largest tensor expressions in a statement that must itself stay in Python."""
    pending: list[ast.AST] = []
    if isinstance(statement, ast.If):
        pending.append(statement.test)
    elif isinstance(statement, ast.Assign | ast.AugAssign | ast.Expr | ast.Return) and statement.value:
        pending.append(statement.value)
    for node in pending:
        is_clean = not any(inner in blocked for inner in ast.walk(node))
        if is_clean and isinstance(node, ast.expr) and _is_tensor_work(scene, node):
            yield node
        else:
            pending += ast.iter_child_nodes(node)


def _is_tensor_work(scene: Scene, node: ast.expr) -> bool:
    if scene.value(node).only(Kind.TENSOR):
        return True
    return any(call.node is node and call.name == ".gradient" for call in scene.found(facts.Call, [node]))
