"""What the workload showed, keyed by the user's own nodes, which an edited module still knows."""

from __future__ import annotations

import ast
import copy
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from tfmigrate.analysis.interpreter import values
from tfmigrate.analysis.interpreter.values import Kind, Value
from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.program.nodes import Loop, end_position, own_expressions, position
from tfmigrate.analysis.program.project import Project, canonical
from tfmigrate.analysis.program.scopes import Scope
from tfmigrate.worker.observation import BlockSeen, CallSeen, Observation, SiteSeen, Work

FEW_VALUES = 4  # up to this many values or shapes each get a trace of their own
LoopKey = tuple[str, str, int]  # the scope, the header, and which of the loops with that header it is
_Site = ast.Name | ast.Attribute | ast.Subscript | ast.Call


STEPS = "compile"  # in a key, where a loop has its header


@dataclass
class Activity:
    """Totals for a function or a loop. `runs` counts calls or iterations."""

    runs: int = 0
    entries: int = 0
    seconds: float = 0.0
    met_after: float = 0.0  # how long a trial has to run to see a few runs
    ops: int = 0
    longest: int = 0
    traced: bool = False
    taped: bool = False
    cut: bool = False
    forced_eager: int = 0  # runs under `tf.config.run_functions_eagerly(True)`
    callers: set[str] = field(default_factory=set)
    by_workload: dict[int, int] = field(default_factory=dict)
    left_out: dict[int, float] = field(
        default_factory=dict
    )  # the runs that each workload would still have made
    work: dict[Work, float] = field(default_factory=dict)  # seconds, as sampled
    own_seconds: float = 0.0
    is_threaded: bool = False  # only other threads than the main one ran it
    called_back: set[str] = field(
        default_factory=set
    )  # for a model's steps, the functions that Keras itself called

    @property
    def is_forced_eager(self) -> bool:
        return 0 < self.runs == self.forced_eager


def loop_key(module: Module, loop: Loop) -> LoopKey:
    """Identifies a loop across edits, and across commits that leave its header alone."""
    origin = module.origin(loop)
    if isinstance(origin, Loop):
        return _loop_keys(module.original)[origin]
    return _loop_keys(module)[loop]


@lru_cache(maxsize=256)
def _loop_keys(module: Module) -> dict[Loop, LoopKey]:
    keys, earlier = {}, Counter[tuple[str, str]]()
    for loop in module.index.loops:
        name = module.scope_of(loop).ref, header_of(loop)
        keys[loop] = (*name, earlier[name])
        earlier[name] += 1
    return keys


def compile_calls(module: Module) -> list[ast.Call]:
    calls = (module.parent(node) for node in module.index.attributes.get("compile", ()))
    return sorted(
        (own for own in calls if isinstance(own, ast.Call) and isinstance(own.func, ast.Attribute)),
        key=position,
    )


def steps_key(module: Module, call: ast.Call) -> LoopKey:
    """Identifies the steps of the model that a call compiles. They are a loop of Keras's."""
    scope = module.scope_of(call)
    return (
        scope.ref,
        STEPS,
        [own for own in compile_calls(module) if module.scope_of(own) is scope].index(call),
    )


def header_of(loop: Loop) -> str:
    if isinstance(loop, ast.While):
        return f"while {ast.unparse(loop.test)}:"
    return f"for {ast.unparse(loop.target)} in {ast.unparse(loop.iter)}:"


class Observations:
    """Empty for `scan`, where nothing runs."""

    def __init__(self) -> None:
        self._values: dict[ast.AST, Value] = {}
        self._names: dict[tuple[str, str], Value] = {}  # all that a name held in a scope
        self._parameters: dict[tuple[str, str], Value] = {}
        self._statements_run: Counter[ast.AST] = Counter()
        self._callbacks: dict[ast.AST, set[str]] = defaultdict(set)
        self._traced: dict[ast.AST | None, CallSeen] = {}
        self._retyped: frozenset[str] = frozenset()
        self.activity: dict[str | LoopKey, Activity] = {}
        self.line_seconds: dict[tuple[str, int], float] = defaultdict(float)
        self.seconds = 0.0
        self.has_keras_2_optimizer = self.has_keras_2_layer = False
        self.in_threads: Counter[str | LoopKey] = Counter()  # calls of each function outside the main thread
        self.had_processes = self.has_gpu = self.has_numpy_1 = False
        self.lasting: dict[object, Value] = {}  # the values that no edit changes, once analysis has them

    def without(self, names: Iterable[str]) -> Observations:
        """For code in which an edit has given these names another type."""
        retyped = self._retyped | frozenset(names)
        if retyped == self._retyped:
            return self
        other = copy.copy(self)
        other._retyped, other.lasting = retyped, {}
        return other

    def with_activity(self, key: str | LoopKey, activity: Activity) -> Observations:
        """For code in which an edit has changed how often a region runs."""
        other = copy.copy(self)
        other.activity = {**self.activity, key: activity}
        return other

    def __bool__(self) -> bool:
        return bool(self._values or self._parameters)

    def at(self, module: Module, node: ast.AST) -> Value | None:
        if not self or _spelling(node) in self._retyped:
            return None
        if isinstance(node, ast.arg):
            return self._parameters.get(_parameter_key(module, node))
        if origin := module.origin(node):
            return self._values.get(origin)
        return self._of_new_name(module, node) if isinstance(node, ast.Name) else None

    def _of_new_name(self, module: Module, node: ast.Name) -> Value | None:
        """An edit wrote it: as one of the user's names, or as its own name for one of the user's expressions."""
        scope = module.scope_of(node)
        if seen := self._names.get((scope.host.ref, node.id)):
            return seen
        owner = scope.lookup(node.id)
        match [module.parent(binding) for binding in owner.bindings[node.id]] if owner else []:
            case [ast.Assign([ast.Name()], value)] if not isinstance(value, ast.Name):
                return self.at(module, value)
        return None

    def ran(self, module: Module, node: ast.AST) -> bool:
        """Its statement ran, as it now stands."""
        if not self._statements_run:
            return False
        statement = module.statement(node)
        origin = module.origin(statement)
        if origin is None or not self._statements_run[origin]:
            return False
        sites = [part for part in own_expressions(statement) if isinstance(part, _Site)]
        if not all(map(module.origin, sites)):
            return False
        # One side of a conditional expression can go unrun.
        return not isinstance(node, ast.Call) or module.origin(node) in self._values

    def traced(self, module: Module, call: ast.AST) -> CallSeen | None:
        """What a trial trace showed of it."""
        return self._traced.get(module.origin(call)) if self._traced else None

    def times_run(self, module: Module, node: ast.AST) -> int:
        """For code that an edit made, the count of the nearest thing around it that is the user's."""
        for current in (node, *module.enclosing(node)):
            if isinstance(current, Loop) and current is not node:
                return self.of_loop(module, current).runs
            if origin := module.origin(current):
                return self._statements_run[module.original.statement(origin)]
        return self.of_function(module.scope_of(node).host).runs

    def share_of(self, lines: Iterable[tuple[str, int]]) -> float:
        """Of the time that the workloads spent in loops."""
        total = sum(self.line_seconds.values())
        return sum(self.line_seconds.get(line, 0.0) for line in lines) / total if total > 0 else 0.0

    def of_function(self, scope: Scope) -> Activity:
        return self.activity.get(scope.ref) or Activity()

    def of_loop(self, module: Module, loop: Loop) -> Activity:
        if not self.activity:
            return Activity()
        return self.activity.get(loop_key(module, loop)) or Activity()

    def callbacks(self, module: Module, node: ast.AST) -> set[str]:
        """The project's functions that library code called back while this node's statement ran."""
        origin = module.origin(node) or module.origin(module.statement(node))
        return self._callbacks.get(module.original.statement(origin), set()) if origin else set()

    def add(self, project: Project, workload: int, observation: Observation) -> None:
        self.seconds += observation["seconds"]
        self.has_keras_2_optimizer |= observation["has_keras_2_optimizer"]
        self.has_gpu |= observation.get("has_gpu", False)
        self.has_numpy_1 |= observation.get("has_numpy_1", False)
        self.has_keras_2_layer |= observation["has_keras_2_layer"]
        self.had_processes |= observation.get("had_processes", False)
        nodes, counts = _Nodes(), Counter[ast.AST]()
        for site in observation["sites"]:
            module = project.modules[site["path"]]
            node = nodes.spanning(module, tuple(site["span"]))
            if node is None:
                continue
            self._add_value(module, node, _site_value(project, site))
            if not isinstance(node, ast.arg):
                statement = module.statement(node)
                counts[statement] = max(counts[statement], site["count"])
        self._statements_run += counts
        for block in observation["blocks"]:
            self._add_block(project, nodes, workload, block)
        for call in observation.get("calls", ()):
            node = nodes.spanning(project.modules[call["path"]], tuple(call["span"]))
            if node and (call["problem"] or node not in self._traced):
                self._traced[node] = call
        for timed in observation["lines"]:
            self.line_seconds[timed["path"], timed["line"]] += timed["seconds"] - timed["longest"]

    def _add_value(self, module: Module, node: ast.AST, value: Value) -> None:
        def widen(table: dict[Any, Value], key: object) -> None:
            table[key] = values.join(table.get(key, values.NOTHING), value)

        if isinstance(node, ast.arg):
            widen(self._parameters, _parameter_key(module, node))
            return
        widen(self._values, node)
        if isinstance(node, ast.Name):
            widen(self._names, (module.scope_of(node).host.ref, node.id))

    def _add_block(self, project: Project, nodes: _Nodes, workload: int, block: BlockSeen) -> None:
        line, column = block["start"]
        module = project.modules[block["path"]]
        key = nodes.key_of(module, (line, column), block["kind"])
        is_threaded = bool(block.get("is_threaded"))
        self.in_threads[key] += 0 if is_threaded else block.get("in_threads", 0)
        if not block["entries"] and not block["traced"]:
            return
        activity = self.activity.setdefault(key, Activity())
        activity.is_threaded |= is_threaded
        for path, start in block.get("called_back", ()):
            activity.called_back.add(
                str(nodes.key_of(project.modules[path], (start[0], start[1]), "function"))
            )
        activity.runs += block["runs"]
        activity.entries += block["entries"]
        activity.seconds += block["seconds"]
        activity.met_after = max(activity.met_after, block.get("met_after", 0.0))
        activity.ops += block["ops"]
        activity.forced_eager += block.get("forced_eager", 0)
        activity.longest = max(activity.longest, block["longest"])
        activity.traced |= block["traced"]
        activity.taped |= block["taped"]
        activity.cut |= block["cap"] is not None
        activity.own_seconds += block.get("own_seconds", 0.0)
        for kind, seconds in block.get("work", {}).items():
            activity.work[kind] = activity.work.get(kind, 0.0) + seconds
        activity.by_workload[workload] = block["runs"]
        activity.left_out[workload] = block.get("runs_left_out", 0.0)
        for caller_path, caller_line, through_library in block["callers"]:
            caller = project.modules[caller_path]
            for call in nodes.calls_on(caller, caller_line):
                activity.callers.add(caller.scope_of(call).host.ref)
                if through_library and isinstance(key, str):
                    self._callbacks[caller.statement(call)].add(key)


def _spelling(node: ast.AST) -> str | None:
    return getattr(node, "id", None) or getattr(node, "attr", None) or getattr(node, "arg", None)


def _parameter_key(module: Module, parameter: ast.arg) -> tuple[str, str]:
    function = next(outer for outer in module.ancestors(parameter) if outer in module.index.opened_by)
    return module.index.opened_by[function].ref, parameter.arg


def _site_value(project: Project, site: SiteSeen) -> Value:
    value = values.join_all(_value(project, *description) for description in site["descriptions"])
    distinct = site["distinct"]
    # A slow job shows few calls, and if most had a shape of their own, more shapes are to come.
    is_restless = value.only(Kind.TENSOR) and distinct > 2 and 3 * distinct > site["count"]
    return value.but(
        varies=distinct > FEW_VALUES or is_restless,
        distinct=distinct,
        changed=site["changed"],
        length=site["length"],
    )


class _Nodes:
    """Finds nodes by the positions that the worker reports."""

    def __init__(self) -> None:
        self._spans: dict[Module, dict[tuple[int, ...], ast.AST]] = {}
        self._calls: dict[Module, dict[int, list[ast.AST]]] = {}

    def spanning(self, module: Module, span: tuple[int, ...]) -> ast.AST | None:
        if module not in self._spans:
            self._spans[module] = {
                (*position(n), *end_position(n)): n
                for n in module.index.homes
                if isinstance(n, _Site | ast.arg)
            }
        return self._spans[module].get(span)

    def key_of(self, module: Module, start: tuple[int, int], kind: str) -> str | LoopKey:
        if kind == "steps":
            return steps_key(module, next(own for own in compile_calls(module) if end_position(own) == start))
        functions = [node for node, scope in module.index.opened_by.items() if scope.kind == "function"]
        node = next(node for node in (*module.index.loops, *functions) if position(node) == start)
        return loop_key(module, node) if isinstance(node, Loop) else module.index.opened_by[node].ref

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
        exact, described, *classes = detail
        refs = frozenset().union(*(_refs(project, kind, name) for name in classes))
        items = tuple(_value(project, *item) for item in described)
        item = values.join_all(items) if items else None
        return values.of(kind, items=items if exact else None, item=item, refs=refs)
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
