"""What the workload showed, keyed by scope and source text so that it still applies after an edit."""

from __future__ import annotations

import ast
import copy
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from tfmigrate.analysis.interpreter import values
from tfmigrate.analysis.interpreter.values import Kind, Value
from tfmigrate.analysis.program.module import Loop, Module, Scope, end_position, position
from tfmigrate.analysis.program.project import Project, canonical
from tfmigrate.worker.observation import BlockSeen, Observation

FEW_VALUES = 4  # up to this many values or shapes each get a trace of their own
LoopKey = tuple[str, str, int]


@dataclass
class Activity:
    """Totals for a function or a loop. `runs` counts calls or iterations."""

    runs: int = 0
    entries: int = 0
    seconds: float = 0.0
    ops: int = 0
    longest: int = 0
    traced: bool = False
    taped: bool = False
    cut: bool = False
    callers: set[str] = field(default_factory=set)
    by_workload: dict[int, int] = field(default_factory=dict)


def loop_key(module: Module, loop: Loop) -> LoopKey:
    scope, header = module.scope_of(loop), module.lines[loop.lineno - 1].strip()
    twins = [n for n in module.index.loops if module.lines[n.lineno - 1].strip() == header]
    return scope.ref, header, [n for n in twins if module.scope_of(n) is scope].index(loop)


class Observations:
    """Empty for `scan`, where nothing runs."""

    def __init__(self) -> None:
        self._on_line: dict[tuple[str, str, str], Value] = {}
        self._in_scope: dict[tuple[str, str], Value] = {}
        self._lines_run: Counter[tuple[str, str]] = Counter()
        self.activity: dict[str | LoopKey, Activity] = {}
        self._callbacks: dict[tuple[str, str], set[str]] = defaultdict(set)
        self._original_lines: set[tuple[str, str]] = set()
        self.line_seconds: dict[tuple[str, int], float] = defaultdict(float)
        self.seconds = 0.0
        self.has_keras_2_optimizer = False
        self.passed: dict[tuple[str, str], Value] = {}  # what calls that did not run add to each parameter
        self._retyped: frozenset[str] = frozenset()

    def without(self, names: Iterable[str]) -> Observations:
        """For code in which an edit has given these names another type."""
        other = copy.copy(self)
        other._retyped = self._retyped | frozenset(names)
        other.passed = self.passed if other._retyped == self._retyped else {}
        return other

    def with_lines_moved(self, source: str, target: str) -> Observations:
        """For code in which an edit has moved the lines of one scope into another."""
        other = copy.copy(self)
        other._on_line = {
            (target, *k[1:]): v for k, v in self._on_line.items() if k[0] == source
        } | self._on_line
        other._in_scope = {
            (target, k[1]): v for k, v in self._in_scope.items() if k[0] == source
        } | self._in_scope
        return other

    def __bool__(self) -> bool:
        return bool(self._on_line)

    def at(self, module: Module, node: ast.AST) -> Value | None:
        if not self._on_line or (self._retyped and _spelling(node) in self._retyped):
            return None
        scope, text, line = _key(module, node)
        exact = self._on_line.get((scope, text, line))
        # An edit changed this line, so fall back on the same expression elsewhere in the function.
        if exact is None and (module.path, line) not in self._original_lines:
            spellings = (_plain(form) for form in (node, self._as_it_ran(module, node)))
            return next(filter(None, (self._in_scope.get((scope, plain)) for plain in spellings)), None)
        return exact

    def _as_it_ran(self, module: Module, node: Any) -> Any:
        """A copy of an expression, with whatever edits have given a name of its own put back in its place."""
        if isinstance(node, list):
            return [self._as_it_ran(module, part) for part in node]
        if not isinstance(node, ast.AST):
            return node
        if isinstance(node, ast.Name) and (value := self._named_by_an_edit(module, node)):
            return self._as_it_ran(module, value)
        return type(node)(**{name: self._as_it_ran(module, part) for name, part in ast.iter_fields(node)})

    def _named_by_an_edit(self, module: Module, name: ast.Name) -> ast.expr | None:
        owner = module.scope_of(name).lookup(name.id)
        bindings = owner.bindings[name.id] if owner else []
        statement = module.parent(bindings[0]) if len(bindings) == 1 else None
        if not isinstance(statement, ast.Assign) or end_position(statement) > position(name):
            return None
        was_seen = (module.scope_of(name).host.ref, name.id) in self._in_scope
        is_original = (module.path, module.lines[statement.lineno - 1].strip()) in self._original_lines
        return None if was_seen or is_original else statement.value

    def ran(self, module: Module, node: ast.AST) -> bool:
        scope, _, line = _key(module, node)
        return (scope, line) in self._lines_run

    def times_run(self, module: Module, node: ast.AST) -> int:
        """For a line that an edit made, the count of the nearest statement around it that the workload ran."""
        for current in (node, *module.enclosing(node)):
            scope, _, line = _key(module, current) if hasattr(current, "lineno") else ("", "", "")
            if isinstance(current, Loop) and current is not node:
                return self.of_loop(module, current).runs
            if (module.path, line) in self._original_lines:
                return self._lines_run[scope, line]
        return self.of_function(module.scope_of(node).host).runs

    def of_function(self, scope: Scope) -> Activity:
        return self.activity.get(scope.ref) or Activity()

    def of_loop(self, module: Module, loop: Loop) -> Activity:
        return (self.activity and self.activity.get(loop_key(module, loop))) or Activity()

    def callbacks(self, module: Module, node: ast.AST) -> set[str]:
        """The project's functions that library code called back while this line ran."""
        scope, _, line = _key(module, node)
        return self._callbacks.get((scope, line), set())

    def add(self, project: Project, workload: int, result: Observation) -> None:
        self.seconds += result["seconds"]
        self.has_keras_2_optimizer |= result["has_keras_2_optimizer"]
        nodes, counts = _Nodes(), Counter[tuple[str, str]]()
        for site in result["sites"]:
            module, distinct, count = project.modules[site["path"]], site["distinct"], site["count"]
            if node := nodes.spanning(module, tuple(site["span"])):
                value = values.join_all(_value(project, *description) for description in site["descriptions"])
                # A slow job shows few calls, and if most had a shape of their own, more shapes are to come.
                is_restless = value.only(Kind.TENSOR) and distinct > 2 and 3 * distinct > count
                value = value.but(
                    varies=distinct > FEW_VALUES or is_restless,
                    distinct=distinct,
                    changed=site["changed"],
                    length=site["length"],
                )
                key = _key(module, node)
                self._on_line[key] = values.join(self._on_line.get(key, values.NOTHING), value)
                anywhere = key[0], _plain(node)
                self._in_scope[anywhere] = values.join(self._in_scope.get(anywhere, values.NOTHING), value)
                counts[key[0], key[2]] = max(counts[key[0], key[2]], count)
        self._lines_run += counts
        for module in nodes.modules:
            self._original_lines.update((module.path, line.strip()) for line in module.lines)
        for block in result["blocks"]:
            self._add_block(project, nodes, workload, block)
        for timed in result["lines"]:
            self.line_seconds[timed["path"], timed["line"]] += timed["seconds"] - timed["longest"]

    def _add_block(self, project: Project, nodes: _Nodes, workload: int, block: BlockSeen) -> None:
        line, column = block["start"]
        module = project.modules[block["path"]]
        node = nodes.starting(module, (line, column))
        key = loop_key(module, node) if isinstance(node, Loop) else module.index.opened_by[node].ref
        activity = self.activity.setdefault(key, Activity())
        for name in ("runs", "entries", "seconds", "ops"):
            setattr(activity, name, getattr(activity, name) + block[name])
        activity.longest = max(activity.longest, block["longest"])
        activity.traced |= block["traced"]
        activity.taped |= block["taped"]
        activity.cut |= block["cap"] is not None
        activity.by_workload[workload] = block["runs"]
        for caller_path, caller_line, through_library in block["callers"]:
            caller = project.modules[caller_path]
            for call in nodes.calls_on(caller, caller_line):
                scope, _, text = _key(caller, call)
                activity.callers.add(scope)
                if through_library and isinstance(key, str):
                    self._callbacks[scope, text].add(key)


def _spelling(node: ast.AST) -> str | None:
    return getattr(node, "id", None) or getattr(node, "attr", None) or getattr(node, "arg", None)


def _plain(node: ast.AST) -> str:
    """The same for two spellings that differ only in brackets and spaces."""
    return f"parameter {node.arg}" if isinstance(node, ast.arg) else ast.unparse(node)


def _key(module: Module, node: ast.AST) -> tuple[str, str, str]:
    if isinstance(node, ast.arg):
        function = module.parent(module.parent(node) or node) or node
        return module.index.opened_by[function].ref, _plain(node), ""
    line = module.lines[position(node)[0] - 1].strip()
    return module.scope_of(node).host.ref, module.text_of(node), line


class _Nodes:
    """Finds nodes by the positions that the worker reports."""

    def __init__(self) -> None:
        self._spans: dict[Module, dict[tuple[int, ...], ast.AST]] = {}
        self._calls: dict[Module, dict[int, list[ast.AST]]] = {}

    @property
    def modules(self) -> list[Module]:
        return list(self._spans)

    def spanning(self, module: Module, span: tuple[int, ...]) -> ast.AST | None:
        if module not in self._spans:
            kinds = (ast.Name, ast.Attribute, ast.Subscript, ast.Call, ast.arg)
            self._spans[module] = {
                (*position(n), *end_position(n)): n for n in module.index.homes if isinstance(n, kinds)
            }
        return self._spans[module].get(span)

    def starting(self, module: Module, start: tuple[int, int]) -> ast.AST:
        functions = [node for node, scope in module.index.opened_by.items() if scope.kind == "function"]
        return next(node for node in (*module.index.loops, *functions) if position(node) == start)

    def calls_on(self, module: Module, line: int) -> list[ast.AST]:
        if module not in self._calls:
            self._calls[module] = defaultdict(list)
            for node in module.index.homes:
                if isinstance(node, ast.Call):
                    for number in range(node.lineno, end_position(node.func)[0] + 1):
                        self._calls[module][number].append(node)
        return self._calls[module].get(line, [])


def _value(project: Project, word: str, detail: Any) -> Value:
    kind = Kind(word)
    if kind in values.TENSORS or kind is Kind.ARRAY:
        dtype, rank = detail
        return values.of(kind, dtypes=frozenset({dtype} - {None}), ranks=frozenset({rank} - {None}))
    if kind in values.CONTAINERS and detail:
        exact, described = detail
        items = tuple(_value(project, *item) for item in described)
        return values.of(kind, items=items if exact else None, item=values.join_all(items) if items else None)
    if isinstance(detail, str):
        return values.of(kind, refs=_refs(project, kind, detail))
    return values.of(kind)


def _refs(project: Project, kind: Kind, name: str) -> frozenset[str]:
    path, separator, rest = name.partition("::")
    if not separator:
        return frozenset({canonical(name)})
    scopes = project.modules[path].index.scopes.values()
    if kind is Kind.FUNCTION:
        # A code object starts at its first decorator.
        return frozenset(
            s.ref
            for s in scopes
            if s.kind == "function" and position((*s.decorators, s.node)[0])[0] == int(rest)
        )
    qualname = rest.replace("<locals>.", "")
    return frozenset(s.ref for s in scopes if s.qualname.partition("#")[0] == qualname)
