"""The `tf.function`s that a project already has, and the options of those that it gets."""

from __future__ import annotations

import ast
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from tfmigrate.analysis.interpreter import facts
from tfmigrate.analysis.interpreter.calls import GRAPH_DECORATOR
from tfmigrate.analysis.interpreter.interpret import Analysis
from tfmigrate.analysis.interpreter.observed import loop_key
from tfmigrate.analysis.interpreter.values import Kind
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.program.module import Loop, Module, Scope, end_position
from tfmigrate.analysis.program.project import Project
from tfmigrate.analysis.state.region import Region, RegionKey, graph_decorator
from tfmigrate.analysis.state.scene import Scene, Setting
from tfmigrate.plan import hazards
from tfmigrate.results import Finding
from tfmigrate.rewrite import text
from tfmigrate.rewrite.edit import Draft, Edit
from tfmigrate.rewrite.partition import Core, partition
from tfmigrate.semantics import catalog

_MENTION = re.compile(r"^[^#>`\n]*(?:\.function\b|import.*\bfunction\b)", re.MULTILINE)
_SLIGHT = 8
_NEEDS_GRAPHS = ("saved_model", ".export(", "distribute", "tf.lite", "concrete_function", "mixed_precision")


@dataclass(frozen=True)
class Graph:
    """`written` is the decorator, or the call `tf.function(function)`, in `module`."""

    function: Scope
    module: Module
    written: ast.expr

    @property
    def place(self) -> tuple[str, int, int]:
        """Where the name `tf.function` ends, which is how a worker finds it."""
        return (self.module.path, *end_position(getattr(self.written, "func", self.written)))

    @property
    def options(self) -> list[str]:
        return [self.module.text_of(keyword) for keyword in getattr(self.written, "keywords", ())]


def existing(project: Project, paths: Iterable[str]) -> Iterator[Graph]:
    for module in (project.modules[path] for path in paths):
        if "function" not in module.text or not _MENTION.search(module.text):
            continue
        if not project.parses(module):
            continue
        for scope in module.index.scopes.values():
            if decorator := graph_decorator(project, scope):
                yield Graph(scope, module, decorator)
        for node in (*module.index.attributes.get("function", ()), *module.index.names.get("function", ())):
            call = module.parent(node)
            if (
                isinstance(call, ast.Call)
                and call.func is node
                and call.args
                and project.resolve(module, node) == GRAPH_DECORATOR
            ):
                if function := _wrapped(project, module, call.args[0]):
                    yield Graph(function, module, call)


def _wrapped(project: Project, module: Module, node: ast.expr) -> Scope | None:
    caller = module.scope_of(node).host
    if (
        isinstance(node, ast.Attribute)
        and caller.owner_class
        and getattr(node.value, "id", None) == caller.receiver
    ):
        member = project.member(caller.owner_class, node.attr)
        scope = member and member[0].module.index.opened_by.get(member[1])
    else:
        scope = project.scope(project.resolve(module, node) or "")
    return scope if scope and isinstance(scope.node, ast.FunctionDef) else None


def bugs(analysis: Analysis, graph: Graph, setting: Setting) -> list[Finding]:
    """What goes wrong in a graph without any error."""
    region = Region(analysis, graph.function, is_graph=True)
    if hazards.is_ignored(region) or not region.body:
        return []
    scene = Scene.of(region, replace(setting, levers=frozenset()))
    found = hazards.in_code(scene)
    found += [item for core in partition(scene, (), ()).cores for item in hazards.at_boundary(scene, core)]
    silent = [
        item.finding(region) for item in found if item.hazard.silent and not _is_deliberate(item.hazard.fact)
    ]
    return list({replace(finding.place, column=1): finding for finding in reversed(silent)}.values())[::-1]


def _is_deliberate(fact: facts.Fact) -> bool:
    """Code that speaks of tracing, or asks whether it runs eagerly, knows where it is."""
    tests = [ast.dump(test) for guard in fact.guards if (test := getattr(guard.node, "test", None))]
    scoped = any(
        "init_scope" in ast.dump(item)
        for n in fact.module.enclosing(fact.node)
        for item in getattr(n, "items", ())
    )
    line = fact.module.lines[getattr(fact.node, "lineno", 1) - 1].lower()
    return scoped or any("eager" in test for test in tests) or "tracing" in line or "trace_count" in line


def preparation(region: Region) -> tuple[Edit, list[str]] | None:
    """The edit that makes a region a plain `def`, and the options that its graph had."""
    module, node, draft = region.module, region.scope.node, Draft()
    if region.loop:
        return None
    if isinstance(node, ast.Lambda):
        statement = module.statement(node)
        indent = text.indent_of(module, statement)
        parameters = (
            module.text[module.span(node)[0] + len("lambda") : module.span(node.body)[0]]
            .rpartition(":")[0]
            .strip()
        )
        body = f"{indent}{text.indent_step(module)}return {text.standalone(module, node.body)}"
        start, end = module.span(statement)
        return draft.splice(module, start, end, f"def {region.scope.name}({parameters}):\n{body}").edit(
            ""
        ), []
    own = [graph for graph in existing(region.project, [module.path]) if graph.function is region.scope]
    for graph in own:
        if graph.written in region.scope.decorators:
            draft.lines(module, graph.written.lineno, text.last_line(graph.written), [])
        else:
            draft.replace(module, graph.written, module.text_of(graph.written.args[0]))  # type: ignore[attr-defined]
    return (draft.edit(""), own[0].options) if own else None


def options(kept: Sequence[str], levers: Collection[str], suits_xla: bool) -> list[str]:
    written = " ".join(kept)
    added = []
    if "open shapes" in levers and "reduce_retracing" not in written and "input_signature" not in written:
        added.append("reduce_retracing=True")
    if "xla" in levers and suits_xla and "jit_compile" not in written:
        added.append("jit_compile=True")
    return [*kept, *added]


def suits_xla(scene: Scene, inside: Iterable[facts.Fact]) -> bool:
    """XLA ignores seeds, lacks some ops, and gives a wrong item for a negative index where data decide a size."""
    calls = [fact for fact in inside if isinstance(fact, facts.Call)]
    is_seeded = any(scene.project.calls_to(scene.module, *catalog.SEEDERS))
    if is_seeded and any(call.effect == "draw" for call in calls):
        return False
    if any(catalog.NOT_FOR_XLA.fullmatch(call.name) or call.name == ".run" for call in calls):
        return False
    # Sizes that are open only while tracing are known again when XLA compiles.
    operations = scene.region.walk.of(facts.Operation)
    return not any(
        operation.operator == "Subscript" and operation.operands[0].dynamic and _may_be_negative(operation)
        for operation in operations
        if operation.operands[0].may_be(Kind.TENSOR)
    )


def _may_be_negative(subscript: facts.Operation) -> bool:
    indices = [leaf for leaf in subscript.operands[1].leaves() if leaf.may_be(Kind.INT, Kind.TENSOR)]
    return any(leaf.constant < 0 if leaf.is_constant else not leaf.from_shape for leaf in indices)


def loops_gone(original: Region, scene: Scene, cores: list[Core]) -> frozenset[RegionKey]:
    """The original's loops that are now inside a graph, or no more."""

    def inner(module: Module, statements: Iterable[ast.stmt]) -> set[RegionKey]:
        return {
            loop_key(module, node) for s in statements for node in flow.walk_own(s) if isinstance(node, Loop)
        }

    graphed = inner(scene.module, (statement for core in cores for statement in core.statements))
    return frozenset(
        inner(original.module, original.body) - (inner(scene.module, scene.region.body) - graphed)
    )


def only_in_graphs(analysis: Analysis, paths: Iterable[str]) -> set[str]:
    """Graph functions, what they call or define, and what is handed to a dataset."""
    project, paths = analysis.project, list(paths)
    roots = [graph.function for graph in existing(project, paths)]
    for module in (project.modules[path] for path in paths):
        is_relevant = ".map(" in module.text and "tensorflow" in module.text and project.parses(module)
        for node in module.index.attributes.get("map", ()) if is_relevant else ():
            call = module.parent(node)
            if isinstance(call, ast.Call) and call.args:
                roots += filter(
                    None,
                    [module.index.opened_by.get(call.args[0]) or _wrapped(project, module, call.args[0])],
                )
    found = set()
    for root in roots:
        found |= {enter.function.ref for enter in analysis.walk(root, root.body).of(facts.Enter)}
        found |= {
            scope.ref
            for scope in root.module.index.scopes.values()
            if f"{scope.qualname}.".startswith(f"{root.qualname}.")
        }
    return found


def is_slight(analysis: Analysis, graph: Graph) -> bool:
    """A graph of so few ops that calling it may cost more than it saves, and which nothing needs to be a graph."""
    function, project = graph.function, analysis.project
    if (
        graph.written not in function.decorators
        or graph.options
        or hazards.is_ignored(Region(analysis, function))
    ):
        return False
    if any(word in module.text for module in project.related(graph.module) for word in _NEEDS_GRAPHS):
        return False
    calls = analysis.call_sites(function)
    if not calls or len(calls) != len(project.references(function)):
        return False
    walk = analysis.walk(function, function.body)
    results = [
        fact.value for fact in walk.of(facts.Syntax) if isinstance(fact.node, ast.Return) and fact.value
    ]
    given = [analysis.value_of(module, argument) for module, call in calls for argument in call.args]
    is_plain = all(call.effect == "op" and not call.receiver for call in walk.of(facts.Call))
    only_tensors = all(value.only(Kind.TENSOR, Kind.UNKNOWN) for value in (*results, *given))
    return (
        is_plain and only_tensors and walk.weight() <= _SLIGHT and not any(fact.guards for fact in walk.facts)
    )
