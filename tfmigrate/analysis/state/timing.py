"""Whether a piece of code can run between two runs of a region. Only then can a graph miss what it changes."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property

from tfmigrate.analysis.interpreter import values
from tfmigrate.analysis.interpreter.interpret import Analysis
from tfmigrate.analysis.interpreter.values import Kind
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.program.scopes import Scope
from tfmigrate.analysis.state import callers, entrances, lifetime
from tfmigrate.analysis.state.answers import Answer, Site
from tfmigrate.analysis.state.entrances import Entrances
from tfmigrate.semantics import models

_WRAPPERS = ("tensorflow.function", "functools.partial")
_RUNS_A_MODEL = ("fit", "evaluate", "predict", "train_on_batch", "test_on_batch", "predict_on_batch")

# Some code, the name of the object that it changes, and the gravest answer that it can still get.
_Question = tuple[Module, ast.AST, ast.Name | None, Answer]


class Timing:
    def __init__(
        self, analysis: Analysis, scope: Scope, ways_in: Entrances, loop: ast.stmt | None, is_in_place: bool
    ) -> None:
        """`loop` is the one before which a step is defined. In place, each run of it has a graph of its own."""
        self._analysis, self._scope, self._loop, self._is_in_place = analysis, scope, loop, is_in_place
        self._ways_in = ways_in
        self._entrances = Entrances() if is_in_place else ways_in
        own: list[Site] = [(scope.module, loop)] if loop and not is_in_place else []
        self._called = _by_scope([*self._entrances.called, *own])
        self._passed = _by_scope(self._entrances.passed)
        self._assumed = _by_scope(self._entrances.assumed)
        self._callers: dict[Scope, callers.Callers] = {}
        self._after: dict[tuple[ast.AST, ...], set[ast.AST]] = {}
        self._late: dict[tuple[ast.AST, ast.Name | None, Scope | None], Answer] = {}

    def between_runs(
        self, module: Module, node: ast.AST, subject: ast.Name | None = None, owner: Scope | None = None
    ) -> Answer:
        """`subject` names the object that `node` changes; or `owner` has the variable that it binds."""
        if (node, subject, owner) not in self._late:
            answer = self.after_first_run(module, node, subject, owner)
            is_harmless = answer is Answer.STEADY or not self.before_last_run(module, node)
            self._late[node, subject, owner] = Answer.STEADY if is_harmless else answer
        return self._late[node, subject, owner]

    def after_first_run(
        self, module: Module, node: ast.AST, subject: ast.Name | None = None, owner: Scope | None = None
    ) -> Answer:
        questions: list[_Question] = [(module, node, subject, Answer.CHANGES)]
        seen, answer = set(questions), Answer.STEADY
        for module, current, subject, gravest in questions:
            scope = module.scope_of(current).host
            if self._is_inside(module, current):
                return gravest
            if subject and self._is_untouched(module, current, subject):
                continue
            is_on_own_object = subject is not None and subject.id == scope.receiver
            here = self._follows_in_scope(module, current, is_exact=current is node or is_on_own_object)
            answer = max(answer, min(here, gravest))
            if scope is owner or self._ends_with(scope):
                continue
            if self._defines_region(scope):
                gravest = Answer.NOT_KNOWN  # the next call makes a new graph, but the old one may be kept
            outer = self._one_level_up(scope, subject)
            if outer is None:
                answer = max(answer, gravest)
            fresh = [(*site, gravest) for site in outer or () if (*site, gravest) not in seen]
            questions += fresh
            seen.update(fresh)
            if answer is Answer.CHANGES:
                break
        return answer

    def may_outlast(self, module: Module, node: ast.AST) -> bool:
        """Whether the region can run at any time after `node`, in this graph or in a later one."""
        return self._whole_run.before_last_run(module, node, is_for_any_graph=True)

    @cached_property
    def _whole_run(self) -> Timing:
        if not self._is_in_place:
            return self
        return Timing(self._analysis, self._scope, self._ways_in, self._loop, is_in_place=False)

    def before_last_run(self, module: Module, node: ast.AST, is_for_any_graph: bool = False) -> bool:
        if not self._entrances.are_direct:
            return True
        sites: list[Site] = [(module, node)]
        seen = set(sites)
        for module, current in sites:
            scope = module.scope_of(current).host
            is_renewed = scope is self._scope.parent and self._stays_at_home and not is_for_any_graph
            if self._is_inside(module, current) or self._is_followed_in_scope(module, current, is_renewed):
                return True
            if self._ends_with(scope) and not is_for_any_graph:
                continue
            if scope.kind == "module" and self._may_run_after(scope):
                return True
            outer = self._one_level_up(scope, None)
            if outer is None:
                return True
            fresh = [(other, use) for other, use, _ in outer if (other, use) not in seen]
            sites += fresh
            seen.update(fresh)
        return False

    def _may_run_after(self, scope: Scope) -> bool:
        """Once a module's own code has run: whoever imported it can go on, and a notebook's cells run again."""
        if self._is_in_place:
            return False
        is_imported = any(entrances.imports(self._analysis.project, scope.module))
        return is_imported or self._entrances.is_open or scope.module.source.is_notebook

    def _is_inside(self, module: Module, node: ast.AST) -> bool:
        if module.scope_of(node).host is not self._scope:
            return False
        return self._loop is None or module.contains(self._loop, node)

    def _defines_region(self, function: Scope) -> bool:
        outer = self._scope.parent
        while outer and outer is not function:
            outer = outer.parent
        return outer is function and function.kind == "function"

    def _ends_with(self, scope: Scope) -> bool:
        """Each run of the scope has a graph of its own, which is dropped when the scope ends."""
        if self._is_in_place:
            return scope is self._scope
        return scope.kind == "function" and scope is self._scope.parent and self._stays_at_home

    @cached_property
    def _stays_at_home(self) -> bool:
        """The region's function is only ever called, and only by the scope that defines it."""
        own = self._callers_of(self._scope)
        homes = {module.scope_of(node).host for module, node in own.called}
        return self._scope.kind == "function" and own.are_known and homes == {self._scope.parent}

    def _callers_of(self, function: Scope) -> callers.Callers:
        if function not in self._callers:
            self._callers[function] = callers.of(self._analysis, function)
        return self._callers[function]

    def _one_level_up(
        self, scope: Scope, subject: ast.Name | None
    ) -> Sequence[tuple[Module, ast.AST, ast.Name | None]] | None:
        """The code that runs a scope, and what it calls the subject. None if the scope can run at any time."""
        if scope.kind == "class":
            return [(scope.module, scope.node, None)]
        if scope.kind == "module":
            return [(module, statement, None) for module, statement in self._late_imports(scope.module)]
        found = self._callers_of(scope)
        if not found.are_known or flow.suspends(scope.node):
            return None
        return [(module, node, self._argument(scope, subject, module, node)) for module, node in found.called]

    def _late_imports(self, module: Module) -> list[Site]:
        """Only the first import runs a module, so one at the top of a file settles it."""
        found = list(entrances.imports(self._analysis.project, module))
        for other, statement in found:
            called = self._called.get(other.scope, [])
            if statement in other.tree.body and not self._is_after(other, statement, called):
                return []
        return found

    def _argument(
        self, function: Scope, subject: ast.Name | None, module: Module, node: ast.expr
    ) -> ast.Name | None:
        if subject is None or len(function.bindings.get(subject.id, ())) != 1:
            return None
        matches = callers.matches(self._analysis, function, module, node)
        given = [match for match in matches if match.parameter.arg == subject.id]
        if len(given) != 1 or given[0].is_unpacked or given[0].is_packed:
            return None
        match given[0].argument:
            # A function that fills an object in, and calls itself for each of its parts.
            case ast.Call(ast.Name("getattr"), [ast.Name(name), _]) | ast.Subscript(ast.Name(name)):
                if name == subject.id and module.scope_of(node) is function:
                    return subject
        return lifetime.owning_name(self._analysis, module, given[0].argument)

    def _follows_in_scope(self, module: Module, node: ast.AST, is_exact: bool) -> Answer:
        """With `is_exact`, handing the region on does not count until some call can have run it."""
        scope = module.scope_of(node).host
        called, passed = self._called.get(scope, []), self._passed.get(scope, [])
        assumed = self._assumed.get(scope, [])
        if is_exact:
            passed = self._calls_from(module, passed, node)
            assumed = self._calls_from(module, assumed, node)
        if self._is_after(module, node, [*called, *passed]):
            return Answer.NOT_KNOWN if self._is_defined_again(module, node) else Answer.CHANGES
        return Answer.NOT_KNOWN if self._is_after(module, node, assumed) else Answer.STEADY

    def _calls_from(self, module: Module, starts: list[ast.AST], node: ast.AST) -> list[ast.AST]:
        """What may run the region, from the places that hand it on up to `node`."""
        if not self._is_after(module, node, starts):
            return []
        parts = {flow.part_of(module, start) for start in starts} | self._parts_after(module, starts)
        parts &= flow.before(module, [node]) | {flow.part_of(module, node)}
        imports = [start for start in starts if isinstance(start, ast.Import | ast.ImportFrom)]
        calls = [call for part in parts for call in self._opaque_calls(module, part)]
        return [*imports, *(call.func for call in calls if call.func not in starts and call is not node)]

    def _is_defined_again(self, module: Module, node: ast.AST) -> bool:
        """No start comes after `node` before the region's `def` has made a new function."""
        scope, definition = module.scope_of(node).host, self._scope.node
        if scope is not self._scope.parent or definition not in flow.after(module, [node]):
            return False
        later = flow.after(module, [node], until=[definition])
        starts = [*self._called.get(scope, []), *self._passed.get(scope, [])]
        return not any(flow.is_among(module, start, later) for start in starts)

    def _is_followed_in_scope(self, module: Module, node: ast.AST, is_renewed: bool) -> bool:
        scope = module.scope_of(node).host
        later = flow.after(module, [node], until=[self._scope.node] if is_renewed else [])
        for start in self._called.get(scope, []):
            if flow.is_among(module, start, later):
                return True
            if _may_run_together(module, start, node) and start is not node:
                return True
        return flow.is_repeated(module, node) and node in self._called.get(scope, [])

    def _parts_after(self, module: Module, starts: list[ast.AST]) -> set[ast.AST]:
        if tuple(starts) not in self._after:
            self._after[tuple(starts)] = flow.after(module, starts)
        return self._after[tuple(starts)]

    def _is_after(self, module: Module, node: ast.AST, starts: list[ast.AST]) -> bool:
        if flow.is_among(module, node, self._parts_after(module, starts)):
            return True
        return any(_may_follow_in_statement(module, start, node) for start in starts)

    def _is_untouched(self, module: Module, node: ast.AST, subject: ast.Name) -> bool:
        """The object was made in this run of the scope, and the region has not run since."""
        scope = module.scope_of(node).host
        called = self._called.get(scope, [])
        if subject.id == scope.receiver and lifetime.is_constructor(self._analysis, scope):
            own = [
                start for start in called if getattr(getattr(start, "value", None), "id", "") == subject.id
            ]
            return not self._is_after(module, node, own)
        bindings = lifetime.fresh_bindings(self._analysis, module, subject)
        if not bindings:
            return False
        since = flow.before(module, [node], until=bindings)
        if not self._leads_to_region(module, node) and not _is_handed_out(module, node, subject, since):
            return True
        if scope is self._scope and self._loop:
            called = [*called, self._loop]
        if any(
            flow.is_among(module, start, since) or _may_follow_in_statement(module, start, node)
            for start in called
        ):
            return False
        return self._entrances.are_direct or not any(self._opaque_calls(module, part) for part in since)

    def _leads_to_region(self, module: Module, callee: ast.AST) -> bool:
        function = self._analysis.project.scope(self._analysis.project.resolve(module, callee) or "")
        return function is None or function in self._ways_in.functions

    def _opaque_calls(self, module: Module, part: ast.AST) -> list[ast.Call]:
        """The calls that may run a function which was handed on earlier."""
        calls = [node for node in flow.walk_own(part) if isinstance(node, ast.Call)]
        return [call for call in calls if self._is_opaque(module, call)]

    def _is_opaque(self, module: Module, call: ast.Call) -> bool:
        analysis = self._analysis
        name = analysis.project.resolve(module, call.func)
        if name in _WRAPPERS:
            return False
        if name and "::" not in name and self._entrances.assumed and not models.of_function(name).is_known:
            return True  # a library that has been given the region by a decorator
        if name is None or "::" in name:
            callee = analysis.value_of(module, call.func)
            receiver = callee.receiver if callee.method else None
            is_library = receiver and receiver.only(
                values.MUTABLE, values.KERAS, values.TENSORS, Kind.STR, Kind.RNG
            )
            if not is_library or callee.method in _RUNS_A_MODEL:
                return True
        arguments = [*call.args, *(keyword.value for keyword in call.keywords)]
        named = [argument for argument in arguments if not isinstance(argument, ast.Call | ast.Constant)]
        return any(
            analysis.value_of(module, argument).holds(Kind.FUNCTION, Kind.OBJECT) for argument in named
        )


def _is_handed_out(module: Module, writer: ast.AST, subject: ast.Name, parts: set[ast.AST]) -> bool:
    """These parts mention the object, other than to give it to the function that `writer` calls."""
    if subject.id in flow.shared(module, module.scope_of(subject)) or not callers.call_of(module, writer):
        return True
    for name in (node for part in parts for node in flow.walk_own(part) if isinstance(node, ast.Name)):
        callee = getattr(module.parent(name), "func", None)
        if name.id == subject.id and isinstance(name.ctx, ast.Load):
            if callee is None or ast.dump(callee) != ast.dump(writer):
                return True
    return False


def _by_scope(sites: Iterable[Site]) -> dict[Scope, list[ast.AST]]:
    found: dict[Scope, list[ast.AST]] = defaultdict(list)
    for module, node in dict.fromkeys(sites):
        found[module.scope_of(node).host].append(node)
    return found


def _may_run_together(module: Module, a: ast.AST, b: ast.AST) -> bool:
    """In one run of one statement."""
    if flow.part_of(module, a) is not flow.part_of(module, b):
        return False
    for outer in module.enclosing(a):
        if isinstance(outer, ast.IfExp) and module.contains(outer, b):
            is_in_test = module.contains(outer.test, a) or module.contains(outer.test, b)
            is_apart = module.contains(outer.body, a) != module.contains(outer.body, b)
            return is_in_test or not is_apart or flow.is_repeated(module, outer)
    return True


def _may_follow_in_statement(module: Module, start: ast.AST, node: ast.AST) -> bool:
    if not _may_run_together(module, start, node):
        return False
    if flow.is_repeated(module, node):
        return True
    call = callers.call_of(module, start)
    return start is not node and not (call and module.contains(call, node))
