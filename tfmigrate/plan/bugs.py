"""What goes wrong, without any error, in the graphs that a project has."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from tfmigrate.analysis.interpreter import facts
from tfmigrate.analysis.interpreter.facts import Fact
from tfmigrate.analysis.interpreter.interpret import Analysis
from tfmigrate.analysis.program.nodes import last_word, own_expressions
from tfmigrate.analysis.state import graphs, switches
from tfmigrate.analysis.state.answers import Site
from tfmigrate.analysis.state.graphs import Graph
from tfmigrate.analysis.state.scene import Setting
from tfmigrate.analysis.witness import implicit
from tfmigrate.analysis.witness.inspection import Inspection
from tfmigrate.plan import hazards
from tfmigrate.results import Finding
from tfmigrate.rules import all_rules
from tfmigrate.rules.base import Bug, Rule

_OF_TRACING = ("tracing", "trace_count", "traced")
_IF_IMPORTED = "If an import here means the file in another folder, and not a namesake:"


@dataclass(frozen=True)
class Fault:
    """One cause, in one graph. It is an error if it has a witness or a run confirms it, and else a warning."""

    graph: Graph
    finding: Finding
    cause: Site
    paths: frozenset[str]  # the files that have a part in it
    is_error: bool


def all_graphs(analysis: Analysis, paths: Iterable[str]) -> list[Graph]:
    paths = list(paths)
    written = graphs.existing(analysis.project, paths)
    return [*written, *implicit.of_keras(analysis, paths), *implicit.of_datasets(analysis, paths)]


def in_graphs(analysis: Analysis, found: Iterable[Graph], setting: Setting) -> list[Fault]:
    return [fault for graph in found for fault in _in_graph(Inspection(analysis, graph, setting))]


def distinct(faults: Iterable[Fault]) -> tuple[tuple[Finding, ...], tuple[Finding, ...]]:
    """The errors and the warnings. A cause counts once, however many reads and graphs it spoils."""
    by_cause: dict[tuple[str, int, int], Fault] = {}
    for fault in sorted(faults, key=lambda fault: not fault.is_error):
        place = fault.cause[0].place(fault.cause[1])
        by_cause.setdefault((place.path, place.cell, place.line), fault)
    kept = sorted(by_cause.values(), key=lambda fault: fault.finding.place)
    errors = tuple(fault.finding for fault in kept if fault.is_error)
    return errors, tuple(fault.finding for fault in kept if not fault.is_error)


def _in_graph(case: Inspection) -> Iterator[Fault]:
    if hazards.is_ignored(case.scene.region):
        return
    seen: set[tuple[str, ast.AST]] = set()
    for rule in all_rules().values():
        for bug in rule.bugs(case):
            if (rule.name, bug.fact.node) not in seen and not _is_excused(case, rule, bug):
                seen.add((rule.name, bug.fact.node))
                yield _fault(case, rule, _with_its_second_call(case, bug))


def _is_excused(case: Inspection, rule: Rule, bug: Bug) -> bool:
    if bug.is_lost_effect and (case.starts.hold(bug.fact) or _ends_in_an_error(bug.fact)):
        return True
    if bug.fact.module.is_test and not case.graph.module.is_test:
        return True  # a stand-in that one test puts in, and knows to be traced
    if bug.cause and hazards.is_marked(*bug.cause, rule.name):
        return True
    return hazards.is_waived(case.scene, bug.fact, rule.name) or _is_deliberate(bug.fact)


def _with_its_second_call(case: Inspection, bug: Bug) -> Bug:
    """An effect is lost only from the second call on."""
    is_sure = bug.is_sure and not _is_behind_a_decorator(case, bug.fact) and not _would_raise(case, bug.fact)
    if not bug.is_lost_effect or not is_sure:
        return bug
    again = case.runs.again
    if again is None:
        return replace(bug, message=f"{bug.message} No second call of the graph was found.")
    module, node = again.site
    how = "It is made a graph" if node is case.graph.written else "The graph runs again"
    return replace(bug, witness=again, message=f"{bug.message} {how} at {module.place(node)}.")


def _fault(case: Inspection, rule: Rule, bug: Bug) -> Fault:
    fact, graph, witness, message = bug.fact, case.graph, bug.witness, bug.message
    module, node = cause = bug.cause or (fact.module, fact.node)
    on_the_way = (enter.module.path for enter in case.walk.of(facts.Enter) if enter.node in fact.via)
    own = {graph.module.path, graph.function.module.path, fact.module.path, module.path, *on_the_way}
    paths = frozenset(own | (witness.paths if witness else set()))
    if witness and case.analysis.project.rests_on_a_guess(paths):
        witness, message = None, f"{_IF_IMPORTED} {message}"
    if witness and (switch := switches.around(case.analysis.project, graph.module)):
        witness, message = None, f"Once {switch[0].place(switch[1])} no longer turns graphs off: {message}"
    finding = Finding(
        fact.module.place(fact.node),
        case.scene.region.name,
        rule.name,
        message,
        bug.advice or rule.advice,
        witness=witness.site[0].place(witness.site[1]) if witness else None,
        code=module.brief(module.statement(node)),
    )
    return Fault(graph, finding, cause, paths, bool(witness))


def _would_raise(case: Inspection, fact: Fact) -> bool:
    """`.numpy()` in a trace, or a second `pop` of one key: a program that works does not come to that."""
    calls = [
        own for own in (fact, *case.scene.during(fact)) if isinstance(own, facts.Call) and own.via == fact.via
    ]
    pops = (own for own in calls if own.name == ".pop" and len(own.args) == 1)
    return any(own.name == ".numpy" for own in calls) or any(
        isinstance(own.args[0].constant, str) for own in pops
    )


def _is_behind_a_decorator(case: Inspection, fact: Fact) -> bool:
    """One of the project's own, which may let the function run only once."""
    enters = (enter for enter in case.walk.of(facts.Enter) if enter.node in fact.via)
    return any(enter.problem in ("decorator", "cache") for enter in enters)


def _ends_in_an_error(fact: Fact) -> bool:
    statement = fact.module.statement(fact.node)
    return isinstance(fact.module.block(statement)[-1], ast.Raise)


def _is_deliberate(fact: Fact) -> bool:
    """Code that speaks of tracing, or asks whether it runs eagerly, knows where it is."""
    module = fact.module
    tests = [test for guard in fact.guards if (test := getattr(guard.node, "test", None))]
    if any("eager" in _word(node) for test in tests for node in ast.walk(test)):
        return True
    managers = [
        item.context_expr for outer in module.enclosing(fact.node) for item in getattr(outer, "items", ())
    ]
    if any(last_word(getattr(manager, "func", None)) == "init_scope" for manager in managers):
        return True
    words = [_word(node) for node in own_expressions(module.statement(fact.node))]
    return any(telling in word for word in words for telling in _OF_TRACING)


def _word(node: ast.AST) -> str:
    """What a name is called, or what a string says."""
    is_text = isinstance(node, ast.Constant) and isinstance(node.value, str)
    return (getattr(node, "value", "") if is_text else last_word(node)).lower()
