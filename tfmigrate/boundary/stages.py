"""Which code of a span has to run in Python on each call, and the edits that give it statements of its own."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator

from tfmigrate.analysis.interpreter import facts, values
from tfmigrate.analysis.interpreter.facts import Fact
from tfmigrate.analysis.interpreter.values import Kind
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.program.nodes import Loop, position, root_name
from tfmigrate.analysis.program.scopes import Scope
from tfmigrate.analysis.state import footprint
from tfmigrate.boundary import spans
from tfmigrate.boundary.spans import Span
from tfmigrate.rewrite import naming, order
from tfmigrate.rewrite.code import Part, assign, code
from tfmigrate.rewrite.edit import Draft, Edit
from tfmigrate.rewrite.refusal import Refusal
from tfmigrate.semantics import catalog

# A helper that gives no tensor and does no more than this, such as a logger's, is Python as a whole.
_SLIGHT_WORK = 3
_PARTS = (ast.keyword, ast.Starred, ast.Slice, ast.FormattedValue, ast.comprehension)
_DISPLAYS = (ast.Tuple, ast.List, ast.Dict, ast.GeneratorExp)
_NO_VALUES = (Kind.ITERATOR, Kind.RANGE, Kind.VIEW)


class Stages:
    """`statements` are those that are Python, each with its function. `seeds` are the facts that have to be."""

    def __init__(self, span: Span, seeds: Iterable[Fact]) -> None:
        self.span, self._scene = span, span.scene
        self.statements: dict[ast.stmt, Scope] = {}
        self._inside_work: dict[ast.expr, Scope] = {}  # Python that shares its statement with tensor work
        self._seeds: dict[ast.AST, Scope] = {}
        self._seeds.update([self._outermost(fact) for fact in seeds])
        done: set[ast.AST] = set()
        while pending := [seed for seed in self._seeds if seed not in done]:
            for seed in pending:
                self._mark(self._seeds[seed], seed)
            done.update(pending)
            while self._absorb():
                pass
            self._follow_names()
        self.statements = {s: own for s, own in self.statements.items() if not self._is_inside(own, s)}

    def has(self, function: Scope, node: ast.AST) -> bool:
        return node in self.statements or self._is_inside(function, node)

    def _is_inside(self, function: Scope, node: ast.AST) -> bool:
        return any(outer in self.statements for outer in function.module.ancestors(node))

    def covers(self, fact: Fact) -> bool:
        frames = (self.span.root, *self.span.frame_of(fact).chain)
        for frame, node in zip(frames, (*fact.via, fact.node), strict=True):
            around = (node, *frame.function.module.ancestors(node))
            if any(outer in self.statements or outer in self._inside_work for outer in around):
                return True
        return False

    def readers(self, function: Scope, statements: Iterable[ast.stmt], name: str) -> list[ast.Name]:
        """The reads in the span that may get what these statements bind a name to."""
        module, bindings = function.module, function.bindings.get(name, [])
        own = {node for statement in statements for node in ast.walk(statement)}
        found = []
        for node in module.index.names.get(name, ()):
            is_read = isinstance(node.ctx, ast.Load) or isinstance(module.parent(node), ast.AugAssign)
            if is_read and node in self._scene.walk.values and module.scope_of(node).lookup(name) is function:
                is_in_span = function is not self.span.root.function or self.span.holds(node)
                if is_in_span and own.intersection(flow.reaching(module, node, bindings)):
                    found.append(node)
        return found

    def _outermost(self, fact: Fact) -> tuple[ast.AST, Scope]:
        """The first call on the way to a fact that is Python as a whole, or else the fact's own code."""
        frame = self.span.frame_of(fact)
        for callee in frame.chain:
            if callee.call and callee.caller and self._is_python_call(callee.call):
                return callee.call, callee.caller.function
        return fact.node, frame.function

    def _is_python_call(self, call: ast.AST) -> bool:
        inside = self.span.at(call)
        if self._scene.value(call).has_tensor:
            return not spans.weight_of(inside) and not self._takes_tensors(call)
        return spans.weight_of(inside) <= _SLIGHT_WORK * self._times(call) and self._only_computes(inside)

    def _times(self, node: ast.AST) -> int:
        return len({fact.via for fact in self.span.at(node) if fact.node is node}) or 1

    def _only_computes(self, happenings: Iterable[Fact]) -> bool:
        """Its ops give the same whenever they run."""
        calls = [
            fact for fact in happenings if isinstance(fact, facts.Call) and fact.effect in ("op", "draw")
        ]
        touched = footprint.of_facts(self._scene, calls).writes
        return touched.isdisjoint({footprint.VARIABLES, footprint.DRAWS, footprint.RECORDING})

    def _takes_tensors(self, node: ast.AST) -> bool:
        names = (part for part in ast.walk(node) if isinstance(part, ast.Name) and part not in self._seeds)
        return any(self._scene.value(name).has_tensor for name in names)

    def _mark(self, function: Scope, seed: ast.AST) -> None:
        module = function.module
        if isinstance(function.node, ast.Lambda):
            raise Refusal(module, seed, "It is in a lambda, which has no room for a statement.")
        statement = module.statement(seed)
        top, extent = self._extent(function, seed)
        if isinstance(statement, ast.Raise | ast.Assert | ast.Delete) or self._fills(statement, top):
            self.statements[statement] = function
        elif isinstance(extent, ast.expr):
            self._inside_work[extent] = function

    def _fills(self, statement: ast.stmt, top: ast.AST) -> bool:
        """All that the statement does is to store or drop this."""
        if not isinstance(getattr(top, "ctx", ast.Load()), ast.Load):
            return not isinstance(top, ast.Name) or not self._scene.value(top).has_tensor
        if isinstance(statement, ast.AugAssign):
            return top is statement.value and not self._scene.value(statement.target).has_tensor
        return isinstance(statement, ast.Expr | ast.Assign | ast.AnnAssign) and top in (
            statement,
            statement.value,
        )

    def _extent(self, function: Scope, seed: ast.AST) -> tuple[ast.AST, ast.AST]:
        """The largest Python around a seed, and the largest of that which is a value worth a name."""
        module, top, extent = function.module, seed, seed
        for outer in module.ancestors(seed):
            if isinstance(outer, _PARTS):
                continue
            if not isinstance(outer, ast.expr) or not self._is_python(outer):
                break
            top = outer
            is_method = getattr(module.parent(outer), "func", None) is outer
            if not (
                is_method or isinstance(outer, _DISPLAYS) or self._scene.value(outer).may_be(*_NO_VALUES)
            ):
                extent = outer
        return top, extent

    def _is_python(self, node: ast.expr) -> bool:
        value, own = self._scene.value(node), self.span.at(node)
        ops = [fact for fact in own if isinstance(fact, facts.Call) and fact.node is node]
        if any(op.effect in ("op", "draw") and not is_conversion(op) for op in ops):
            return False
        if value.has_tensor:
            return not self.span.weight(node) and not self._takes_tensors(node)
        return self._is_python_call(node) if self.span.callees(node) else not spans.weight_of(own)

    def _absorb(self) -> bool:
        """Take in a condition, a loop or a block that has nothing but Python in it."""
        inner = [(s, own) for s, own in self.statements.items() if not self._is_inside(own, s)]
        for statement, function in inner:
            outer = function.module.parent(statement)
            outer = outer if isinstance(outer, ast.stmt) else outer and function.module.parent(outer)
            is_in_reach = function is not self.span.root.function or (outer and self.span.holds(outer))
            if isinstance(outer, ast.If | ast.With | ast.Try | Loop) and is_in_reach:
                if self._is_all_python(function, outer):
                    self.statements[outer] = function
                    return True
        return False

    def _is_all_python(self, function: Scope, block: ast.stmt) -> bool:
        module = function.module
        kept = flow.binds(block) & flow.live_after(module, block) - function.declared.keys()
        if (
            flow.jumps(block)
            or carrier_of(function, block)
            or not self._only_computes(self.span.during(block))
        ):
            return False
        for node in flow.walk_own(block):
            value = self._scene.value(getattr(node, "value", node))
            if isinstance(node, ast.Assign | ast.AugAssign) and flow.binds(node) & kept:
                if node not in self.statements and (value.has_tensor or self.span.weight(node)):
                    return False
            elif self._scene.value(node).may_be(Kind.TAPE):
                return False
        if not isinstance(block, ast.If):
            return True
        is_decided_late = any(part in self._seeds for part in ast.walk(block.test))
        return is_decided_late or bool(kept) or self._scene.value(block.test).is_tensor

    def _follow_names(self) -> None:
        """What is computed from a Python value is one too."""
        for statement, function in self.statements.items():
            for name in flow.binds(statement) - function.declared.keys():
                for read in self.readers(function, [statement], name):
                    if not self._scene.value(read).has_tensor and not self.has(function, read):
                        self._seeds.setdefault(read, function)

    def isolation(self) -> Edit | None:
        """What is still needed for Python and tensor work to share no statement."""
        draft = Draft(self._scene.module)
        named: set[ast.AST] = set()
        apart = {node: own for node, own in self._inside_work.items() if self._needs_a_name(own, node)}
        for node, function in sorted(apart.items(), key=lambda pair: position(pair[0])):
            if named.isdisjoint((node, *function.module.ancestors(node))):
                if choice := self._as_statements(function, node):
                    return choice
                self._require_first(function, node, apart)
                same = [node, *self._repeats(function, node)]
                self._name(draft, function, same, node)
                named.update(same)
        for statement, function in self.statements.items():
            for part in self._tensor_parts(function, statement):
                is_variable = self._scene.value(part).may_be(values.VARIABLES)
                self._name(draft, function, [part], code("tf.identity({x})", x=part) if is_variable else part)
        return draft.edit() if draft.changes else None

    def _needs_a_name(self, function: Scope, node: ast.expr) -> bool:
        is_local = isinstance(node, ast.Name) and node.id in function.bindings and function.kind != "module"
        is_bound_here = isinstance(node, ast.Name) and any(node.id in flow.binds(s) for s in self.statements)
        return not self.has(function, node) and not (is_local or is_bound_here)

    def _name(self, draft: Draft, function: Scope, nodes: list[ast.expr], value: Part) -> None:
        module = function.module
        name = naming.variable(self._scene, nodes[0], scope=function)
        draft = draft.in_module(module).before(module.statement(nodes[0]), assign(name, value))
        for node in nodes:
            draft.replace(node, name)

    def _as_statements(self, function: Scope, node: ast.expr) -> Edit | None:
        """Python on one side of `a if test else b` needs an `if` to stand in."""
        module = function.module
        statement = module.statement(node)
        if not order.is_conditional(module, node, statement):
            return None
        match statement:
            case ast.Assign([target], ast.IfExp(test, first, second)):
                sides = [assign(target, side) for side in (first, second)]
            case ast.Return(ast.IfExp(test, first, second)):
                sides = [code("return {value}", value=side) for side in (first, second)]
            case _ if self._is_invariant(function, node) and _is_in_comprehensions(function, node):
                return None
            case _:
                raise Refusal(module, node, "It may run many times or never within one statement.")
        choice = code(
            "if {test}:\n    {first}\nelse:\n    {second}", test=test, first=sides[0], second=sides[1]
        )
        return Draft(module).replace(statement, choice).edit()

    def _require_first(self, function: Scope, node: ast.expr, apart: Iterable[ast.expr]) -> None:
        """It is about to overtake the calls that its statement makes before it."""
        statement = function.module.statement(node)
        own = self.span.during(node)
        moving = {id(fact) for fact in self.span.during(*apart)}
        calls = (part for part in ast.walk(statement) if isinstance(part, ast.Call))
        earlier = [call for call in calls if position(call) < position(node) and node not in ast.walk(call)]
        passed = [fact for fact in self.span.during(*earlier) if id(fact) not in moving]
        if not footprint.in_python(self._scene, own).commutes(footprint.in_python(self._scene, passed)):
            raise Refusal(function.module, node, "A call earlier in its statement uses the same state.")

    def _is_invariant(self, function: Scope, node: ast.expr) -> bool:
        """It gives the same throughout one call of its function."""
        own = footprint.in_python(self._scene, self.span.during(node))
        if own.writes or flow.reads(node) & flow.binds(*function.body) - self._outer_names(function):
            return False
        return own.commutes(footprint.in_python(self._scene, self.span.facts))

    def _outer_names(self, function: Scope) -> set[str]:
        is_own = function is self.span.root.function
        return set(function.bindings) - flow.binds(*self.span.statements) if is_own else set()

    def _repeats(self, function: Scope, node: ast.expr) -> list[ast.expr]:
        """The same expression further on, where one name can serve."""
        module, written = function.module, ast.dump(node)
        statement = module.statement(node)
        block = module.block(statement)
        later = {part for other in block[block.index(statement) :] for part in ast.walk(other)}
        same = [other for other in self._inside_work if other in later and ast.dump(other) == written]
        same = [other for other in same if other is not node and not self.has(function, other)]
        return same if same and self._is_invariant(function, node) else []

    def _tensor_parts(self, function: Scope, statement: ast.stmt) -> Iterator[ast.expr]:
        """The largest tensor expressions that a Python statement always computes."""
        pending = [part for part in ast.iter_child_nodes(statement) if isinstance(part, ast.expr)]
        for node in pending:
            if order.is_conditional(function.module, node, statement) or isinstance(statement, ast.While):
                continue
            if self._is_for_the_graph(function, node):
                yield node
            else:
                children = (
                    getattr(c, "value", c) if isinstance(c, ast.keyword) else c for c in _children(node)
                )
                pending += [child for child in children if isinstance(child, ast.expr)]

    def _is_for_the_graph(self, function: Scope, node: ast.expr) -> bool:
        value, parent = self._scene.value(node), function.module.parent(node)
        if any(part in self._seeds for part in ast.walk(node)) or isinstance(
            getattr(node, "ctx", None), ast.Store
        ):
            return False
        if value.only(values.VARIABLES):
            uses = (fact for fact in self.span.at(parent or node) if isinstance(fact, facts.Call))
            is_taken = isinstance(parent, ast.Attribute) and parent.attr == "numpy"
            return is_taken or any(use.effect == "leave" or use.name == "builtins.float" for use in uses)
        if isinstance(node, ast.Name) or not value.only(Kind.TENSOR) or value.from_shape:
            return False
        root = next((part for part in ast.walk(node) if getattr(part, "id", "") == root_name(node)), node)
        is_shared = root_name(node) == function.receiver and not self._scene.value(root).fresh
        is_local = root_name(node) in function.bindings and not is_shared
        return bool(self.span.weight(node)) or (is_local and function is not self.span.root.function)


def _children(node: ast.AST) -> Iterator[ast.AST]:
    return iter(()) if isinstance(node, ast.Lambda) else ast.iter_child_nodes(node)


def _is_in_comprehensions(function: Scope, node: ast.AST) -> bool:
    """And behind no test, and apart from their variables."""
    outers = [outer for outer in function.module.enclosing(node) if isinstance(outer, ast.expr)]
    generators = [own for outer in outers for own in getattr(outer, "generators", ())]
    if any(isinstance(outer, ast.IfExp | ast.BoolOp) for outer in outers) or any(
        own.ifs for own in generators
    ):
        return False
    return flow.reads(node).isdisjoint(flow.binds(*(own.target for own in generators)))


def is_conversion(call: facts.Call) -> bool:
    return call.name.startswith("tensorflow.") and call.name.rpartition(".")[2] in catalog.CONVERSIONS


def carrier_of(function: Scope, statement: ast.AST | None) -> str | None:
    """The parameter that an earlier plan added, if this is its test for the callers that pass none."""
    match statement:
        case ast.If(ast.Compare(ast.Name(name), [ast.Is()]) | ast.Name(name)):
            is_parameter = any(parameter.arg == name for parameter in function.parameters)
            written = function.module.original.index.scopes.get(function.qualname)
            if is_parameter and written and all(parameter.arg != name for parameter in written.parameters):
                return name
    return None
