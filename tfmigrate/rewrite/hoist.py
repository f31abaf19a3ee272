"""Take an expression or a statement out of the statement around it, so that the two can run apart."""

from __future__ import annotations

import ast
from collections.abc import Collection, Iterator

from tfmigrate.analysis.interpreter import facts, values
from tfmigrate.analysis.interpreter.values import Kind
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.program.module import Comprehension, Loop, Module, position
from tfmigrate.analysis.state import footprint
from tfmigrate.analysis.state.scene import Scene
from tfmigrate.rewrite import naming, text
from tfmigrate.rewrite.edit import Draft, Edit

_PYTHON_EFFECTS = ("pure", "random", "clock", "next", "op")
_PARTS = (ast.keyword, ast.Starred, ast.Slice, ast.FormattedValue, ast.comprehension)


def python_extent(scene: Scene, node: ast.AST) -> ast.AST:
    """The largest expression around `node` that is plain Python and could be computed beforehand."""
    best = node
    for parent in scene.module.ancestors(node):
        call = scene.module.parent(parent)
        if isinstance(parent, _PARTS) or (isinstance(call, ast.Call) and call.func is parent):
            continue
        if not isinstance(parent, ast.expr) or scene.weight(parent) or not _destination(scene, parent):
            break
        if any(found.effect not in _PYTHON_EFFECTS for found in scene.found(facts.Call, [parent])):
            break
        is_stored = not isinstance(getattr(parent, "ctx", ast.Load()), ast.Load)
        if is_stored or scene.value(parent).may_be(Kind.ITERATOR, Kind.FUNCTION, Kind.RANGE, Kind.TAPE):
            break
        if not isinstance(parent, ast.Tuple | ast.List | ast.Dict):
            best = parent
    return best


def hoisted(scene: Scene, node: ast.AST, step: str = "", into_graph: bool = False) -> Edit | None:
    """Compute `node` in a statement of its own, before the one that holds it."""
    module, before = scene.module, _destination(scene, node)
    statement = module.statement(node)
    if before is None or isinstance(node, ast.Name) or not isinstance(node, ast.expr):
        return None
    if getattr(module.parent(node), "attr", "") == "assign":
        return None  # a variable's slice can be assigned to only where it was taken
    draft = Draft()
    if isinstance(statement, ast.Assign) and statement.value is node and _binds_only_names(statement):
        if statement is before or not _can_move_up(scene, statement, before):
            return None
        line = text.comments_start(module, before)
        draft.lines(module, line, line - 1, text.shifted(module, statement, text.indent_of(module, before)))
        return draft.remove(module, statement).edit(step, serves=before)
    if isinstance(statement, ast.Expr) and statement.value is node:
        return None
    name = naming.variable(scene, node)
    draft.before(module, before, f"{name} = {text.standalone(module, node)}")
    for replaced in (node, *_twins(scene, node, before)):
        draft.splice(module, *_with_brackets(module, replaced), name)
    return draft.edit(step, serves=before, inserted=into_graph)


def _with_brackets(module: Module, node: ast.expr) -> tuple[int, int]:
    """An operand's span with the brackets around it, which a name has no need of."""
    start, end = module.span(node)
    is_operand = isinstance(module.parent(node), ast.BinOp | ast.Attribute)
    is_wrapped = module.text[start - 1] + module.text[end] == "()" and not module.text[start - 2].isalpha()
    return (start - 1, end + 1) if is_operand and is_wrapped else (start, end)


def _twins(scene: Scene, node: ast.expr, start: ast.stmt) -> list[ast.expr]:
    """Later copies of a plain lookup or conversion, up to the first statement that could change it."""
    called = (scene.project.resolve(scene.module, n.func) for n in ast.walk(node) if isinstance(n, ast.Call))
    if any(name != "tensorflow.constant" for name in called) or _runs_code(scene, node):
        return []
    block, own, found = scene.module.block(start), footprint.of_node(scene, node), []
    for statement in block[block.index(start) :]:
        other = footprint.of_facts(scene, scene.within(statement))
        is_opaque = any(call.effect == "unknown" for call in scene.found(facts.Call, [statement]))
        if is_opaque or own.reads & (other.writes | flow.binds(statement)):
            break
        same = (part for part in flow.walk_own(statement) if type(part) is type(node) and part is not node)
        found += [
            part for part in same if ast.dump(part) == ast.dump(node) and position(part) > position(node)
        ]
    return found


def named_first(scene: Scene, fact: facts.Fact, draft: Draft, node: ast.expr, *ideas: str) -> str | None:
    """A name for an expression that a rewrite needs twice, in whichever function it stands."""
    module, statement = fact.module, fact.module.statement(node)
    if isinstance(node, ast.Name | ast.Constant):
        return module.text_of(node)
    if is_conditional(module, node, statement) or not text.owns_lines(module, statement):
        return None
    if module.scope_of(node) is not module.scope_of(statement):
        return None
    if any(
        call.effect not in ("op", "pure")
        for call in scene.during(fact, statement)
        if isinstance(call, facts.Call)
    ):
        return None
    name = naming.variable(scene, node, *ideas, scope=module.scope_of(statement))
    draft.before(module, statement, f"{name} = {text.standalone(module, node)}")
    return name


def is_conditional(module: Module, node: ast.AST, statement: ast.AST) -> bool:
    """Whether the statement can run without running `node` exactly once."""
    while node is not statement:
        parent = module.parent(node)
        assert parent
        if isinstance(parent, ast.If | ast.IfExp):
            if node is not parent.test:
                return True
        elif isinstance(parent, ast.BoolOp):
            if node is not parent.values[0]:
                return True
        elif isinstance(parent, ast.For):
            if node is not parent.iter:
                return True
        elif (
            isinstance(parent, ast.While | ast.Try | ast.Match | ast.Lambda | ast.FunctionDef | Comprehension)
            or isinstance(parent, ast.With)
            and any(flow.jumps(s) for s in parent.body)
        ):
            return True
        node = parent
    return False


def can_go_first(scene: Scene, node: ast.AST) -> bool:
    return _destination(scene, node) is not None


def _destination(scene: Scene, node: ast.AST) -> ast.stmt | None:
    """The statement before which `node` can be computed with the same result."""
    for statement in dict.fromkeys((scene.fact_at(node).top, scene.home(node))):
        if not scene.module.contains(statement, node) or not text.owns_lines(scene.module, statement):
            continue
        if is_conditional(scene.module, node, statement) and not _cannot_fail(scene, node):
            continue
        if _is_ready(scene, node, statement):
            return statement
    return None


def _is_ready(scene: Scene, node: ast.AST, statement: ast.stmt) -> bool:
    module, own = scene.module, footprint.of_node(scene, node)
    for name in (n for n in ast.walk(node) if isinstance(n, ast.Name)):
        owner = module.scope_of(name).lookup(name.id)
        if owner and module.contains(statement, owner.node) and not module.contains(node, owner.node):
            return False
    loops = [n for n in module.enclosing(node) if isinstance(n, Loop) and module.contains(statement, n)]
    holder = module.statement(node)
    stores = [n for n in ast.walk(statement) if isinstance(n, ast.Name | ast.FunctionDef) and flow.binds(n)]
    earlier = [n for n in stores if position(n) < position(node) and not _is_target(module, n, holder)]
    if own.reads & flow.binds(*earlier, *loops) or flow.binds(node):
        return False
    inside, everything = scene.within(node), scene.within(statement)
    first = next((i for i, fact in enumerate(everything) if inside and fact is inside[0]), 0)
    before = footprint.of_facts(scene, everything if loops else everything[:first])
    own.writes.discard(footprint.OPS)
    if any(fact.taped for fact in inside if isinstance(fact, facts.Work)) and _has_gradient(scene, node):
        return False
    return own.commutes(before) or not (before.writes or before.barrier or own.writes & before.reads)


def _is_target(module: Module, name: ast.AST, statement: ast.stmt) -> bool:
    is_assignment = isinstance(statement, ast.Assign | ast.AugAssign | ast.AnnAssign | ast.For)
    return (
        is_assignment
        and module.contains(statement, name)
        and not isinstance(module.parent(name), ast.NamedExpr)
    )


def _has_gradient(scene: Scene, node: ast.AST) -> bool:
    """Ops that leave a tape's block are no longer recorded."""
    if footprint.VARIABLES in (found := footprint.of_node(scene, node)).reads | found.writes:
        return True
    shaped = {use.node for use in scene.found(facts.Use, [node]) if use.role == "shape"}
    shaped |= {
        a for call in scene.found(facts.Call, [node]) if call.result.from_shape for a in ast.walk(call.node)
    }
    return any(
        isinstance(n, ast.Name) and scene.value(n).has_tensor and n not in shaped for n in ast.walk(node)
    )


def _cannot_fail(scene: Scene, node: ast.AST) -> bool:
    """Computing it when the original would not have is harmless."""
    match node:
        case ast.Constant():
            return True
        case ast.Name(name):
            local = scene.module.scope_of(node).lookup(name) is scene.region.scope
            return not local or name in flow.bound_before(scene.module, scene.fact_at(node).top)
        case ast.Attribute(holder):
            sure = scene.value(holder).only(Kind.OBJECT, Kind.LIBRARY, Kind.CLASS, values.KERAS)
            return (
                sure
                and not scene.value(node).only(Kind.UNKNOWN)
                and not _runs_code(scene, node)
                and _cannot_fail(scene, holder)
            )
        case ast.BinOp(left, operator, right):
            divides = not isinstance(operator, ast.Add | ast.Sub | ast.Mult)
            if divides and not (scene.value(right).is_constant and scene.value(right).constant):
                return False
            return all(scene.value(n).only(values.NUMBERS) and _cannot_fail(scene, n) for n in (left, right))
        case ast.Compare(left, _, others):
            return all(
                scene.value(n).only(values.NUMBERS) and _cannot_fail(scene, n) for n in (left, *others)
            )
    return False


def _runs_code(scene: Scene, node: ast.AST) -> bool:
    return any(scene.found(facts.Enter, [node]))


def _binds_only_names(statement: ast.Assign) -> bool:
    parts = (node for target in statement.targets for node in ast.walk(target))
    return not any(isinstance(part, ast.Attribute | ast.Subscript) for part in parts)


def _can_move_up(scene: Scene, statement: ast.stmt, outer: ast.stmt) -> bool:
    module = scene.module
    if is_conditional(module, statement, outer) or not text.owns_lines(module, statement):
        return False
    bound = flow.binds(statement)
    mentions = (n for n in ast.walk(outer) if isinstance(n, ast.Name) and position(n) < position(statement))
    return len(module.block(statement)) > 1 and all(name.id not in bound for name in mentions)


def out_of_tape(scene: Scene, node: ast.AST) -> Edit | None:
    """Move the Python statement around `node` to just after, or just before, the tape block that holds it."""
    module, outer = scene.module, scene.home(node)
    if not isinstance(outer, ast.With) or not all(_only_concerns_ops(scene, item) for item in outer.items):
        return None
    statement = next((s for s in outer.body if module.contains(s, node)), None)
    if (
        statement is None
        or len(outer.body) == 1
        or not all(text.owns_lines(module, s) for s in (statement, outer))
    ):
        return None
    own = footprint.of_node(scene, statement)
    stores = (n for n in ast.walk(statement) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store))
    makes_tensors = any(scene.walk.bound.get(name.id, values.UNKNOWN).has_tensor for name in stores)
    if scene.weight(statement) and (makes_tensors or 2 * scene.weight(statement) > scene.weight(outer)):
        return None
    index, lines = outer.body.index(statement), text.shifted(module, statement, text.indent_of(module, outer))
    if all(own.commutes(footprint.of_node(scene, later)) for later in outer.body[index + 1 :]):
        line = text.last_line(outer) + 1
    elif all(own.commutes(footprint.of_node(scene, n)) for n in (*outer.items, *outer.body[:index])):
        line = text.comments_start(module, outer)
    else:
        return None
    return Draft().remove(module, statement).lines(module, line, line - 1, lines).edit("", serves=outer)


def _only_concerns_ops(scene: Scene, item: ast.withitem) -> bool:
    manager = item.context_expr
    name = scene.project.resolve(scene.module, manager.func) if isinstance(manager, ast.Call) else None
    return scene.value(manager).only(Kind.TAPE) or (
        name == "tensorflow.name_scope" and not item.optional_vars
    )


def tensor_parts(scene: Scene, statement: ast.stmt, blocked: Collection[ast.AST]) -> Iterator[ast.expr]:
    """The largest tensor expressions in a statement that must itself stay in Python."""
    if isinstance(statement, ast.If):
        pending: list[ast.AST] = [statement.test]
    else:
        simple = isinstance(statement, ast.Assign | ast.AugAssign | ast.Expr | ast.Return)
        pending = [value] if simple and (value := getattr(statement, "value", None)) else []
    while pending:
        node = pending.pop(0)
        clean = not any(inner in blocked for inner in ast.walk(node))
        is_gradient = any(c.node is node and c.name == ".gradient" for c in scene.found(facts.Call, [node]))
        if clean and isinstance(node, ast.expr) and (is_gradient or scene.value(node).only(Kind.TENSOR)):
            yield node
        else:
            pending += ast.iter_child_nodes(node)
