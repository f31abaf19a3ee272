"""Find the way on which a write comes between two calls of one graph."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from tfmigrate.analysis.interpreter.interpret import Analysis
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.program.nodes import Loop, last_word
from tfmigrate.analysis.program.scopes import Scope
from tfmigrate.analysis.state import callers, lifetime
from tfmigrate.analysis.state.graphs import Maker
from tfmigrate.analysis.witness import steps
from tfmigrate.analysis.witness.runs import Runs, Witness
from tfmigrate.analysis.witness.steps import Climb, Path, Step


@dataclass(frozen=True)
class Order:
    """Without a witness, the write is open to callers that the project does not show."""

    write: Step
    witness: Witness | None = None
    run: Step | None = None  # the call that it comes after


def between_runs(
    runs: Runs, subject: Path | None, writes: Sequence[Step], owner: Scope | None = None
) -> Order | None:
    """`owner` has the variable that the writes bind. None if they are all seen to do no harm."""

    def stops(write: Step) -> bool:
        return write.scope is owner or _is_renewed_after(runs, write)

    if not writes:
        return None
    climbs = {write: _from_outside(runs, steps.climb(runs.analysis, [write], stops)) for write in writes}
    above = [step for own in climbs.values() for step in own.steps]
    is_in_between = any(_is_in_a_callback(runs.analysis, step) for step in above)
    if not is_in_between and _always_sees_one_value(runs, subject, above):
        return None
    calls = runs.about(subject)
    orders = [_order(runs, calls, write, own) for write, own in climbs.items()]
    return max(filter(None, orders), key=lambda order: order.witness is not None, default=None)


def _from_outside(runs: Runs, found: Climb) -> Climb:
    """What the graph's own function sets, by a way that the walk did not see, is set in each trace."""
    own = [
        step for step in found.steps if all(other.scope is not runs.graph.function for other in step.trail)
    ]
    return Climb(
        own, [step for step in found.tops if step in own], [step for step in found.open if step in own]
    )


def _order(runs: Runs, calls: Climb, write: Step, own: Climb) -> Order | None:
    site = (write.module, write.node)
    # For each step: a call that it comes after, and whether it comes before one, there or further down.
    known: dict[Step | None, tuple[Step | None, bool]] = {None: (None, False)}
    for step in own.steps:
        if _is_renewed_after(runs, step):
            continue
        earlier, is_early = known[step.below]
        for call in (call for call in calls.within(step.scope) if _are_the_same(call.subject, step.subject)):
            renewals = runs.renewals(step.scope, call, step)
            earlier = earlier or (call if _leads_to(call, step, renewals) else None)
            is_early = is_early or _leads_to(step, call, renewals)
        known[step] = (earlier, is_early)
        if earlier and (is_early or step in own.open):
            return Order(write, Witness.of(site, step, earlier), earlier)
        if _is_in_a_callback(runs.analysis, step):
            return Order(write, Witness.of(site, step), next(iter(calls.steps), None))
    if runs.graph.maker is Maker.DATASET:
        return Order(write) if any(_is_in_a_later_loop(runs, step) for step in own.steps) else None
    return Order(write) if any(not top.module.is_test for top in own.open) else None


def is_set_first(runs: Runs, code: Step, setters: Climb) -> bool:
    """On every way to the code, one of the setters comes after the graph's last call."""
    return not steps.climb(runs.analysis, [code], partial(_follows_a_setter, runs, setters)).tops


def _follows_a_setter(runs: Runs, setters: Climb, step: Step) -> bool:
    own = [setter.node for setter in setters.within(step.scope) if setter.node is not step.node]
    if not any(flow.dominates(step.module, node, step.node) for node in own):
        return False
    return not any(
        _leads_to(call, step, own) for call in runs.plain.within(step.scope) if call.node is not step.node
    )


def after_a_run(runs: Runs, subject: Path | None, code: Step, setters: Climb) -> Witness | None:
    """For code that reads what the graph is meant to have left behind."""
    calls, is_set = runs.about(subject), partial(_follows_a_setter, runs, setters)
    for step in steps.climb(runs.analysis, [code], is_set).steps:
        for call in () if is_set(step) else calls.within(step.scope):
            is_apart = call.node is not step.node and _are_the_same(call.subject, step.subject)
            if is_apart and _leads_to(call, step, runs.renewals(step.scope, call, step)):
                return Witness.of((code.module, code.node), step, call)
    return None


def _leads_to(first: Step, second: Step, renewals: list[ast.AST]) -> bool:
    until = [node for node in renewals if node is not second.node or first.node is second.node]
    return flow.is_among(second.module, second.node, flow.after(first.module, [first.node], until))


def _are_the_same(a: Path | None, b: Path | None) -> bool:
    """Their classes agree already, so it takes two names that are plainly different to tell them apart."""
    if a is None or b is None or a == b:
        return True
    if (a.owner, a.name) == (b.owner, b.name):
        return len(a.attributes) != len(b.attributes)
    return bool(a.attributes or b.attributes) or not (_is_made(a) and _is_made(b))


def _is_made(path: Path) -> bool:
    sources = [lifetime.assigned(path.owner.module, binding) for binding in path.bindings]
    return bool(sources) and all(isinstance(source, ast.Call | ast.Dict | ast.List) for source in sources)


def _is_renewed_after(runs: Runs, write: Step) -> bool:
    """The same function goes on to make the graph anew."""
    if write.scope.kind != "function":
        return False
    later = flow.after(write.module, [write.node])
    makes = [make for make in runs.makes.within(write.scope) if make.node is not write.node]
    return any(flow.is_among(make.module, make.node, later) for make in makes)


def _is_in_a_callback(analysis: Analysis, step: Step) -> bool:
    """Keras calls these between the batches and the epochs of one `fit`."""
    function = step.scope
    if cls := function.owner_class:
        bases = [base for base in analysis.project.bases(cls) if isinstance(base, str)]
        is_in_use = bool(callers.of_class(analysis.project, cls).called)
        return (
            _is_a_hook(function.name)
            and is_in_use
            and any(base.startswith("keras.callbacks.") for base in bases)
        )
    given = (
        function.module.parent(node)
        for node in (function.node, *function.module.index.names.get(function.name, ()))
    )
    return any(isinstance(keyword, ast.keyword) and _is_a_hook(keyword.arg or "") for keyword in given)


def _is_a_hook(name: str) -> bool:
    return name.startswith("on_") and name.endswith(("batch_begin", "batch_end", "epoch_begin", "epoch_end"))


def _is_in_a_later_loop(runs: Runs, write: Step) -> bool:
    """A dataset traces its function when `map` is called."""
    loop = next((outer for outer in write.module.enclosing(write.node) if isinstance(outer, Loop)), None)
    makes = runs.makes.within(write.scope)
    if loop is None or any(write.module.contains(loop, make.node) for make in makes):
        return False
    return any(_leads_to(make, write, []) for make in makes)


def _always_sees_one_value(runs: Runs, subject: Path | None, writes: list[Step]) -> bool:
    """`self.training = True` stands before every call, whatever is set for other code in between."""
    settings: set[str | None] = set()

    def is_set_before(call: Step) -> bool:
        own = [write for write in writes if write.scope is call.scope and write.node is not call.node]
        if not any(flow.dominates(call.module, write.node, call.node) for write in own):
            return False
        for write in own:
            if _leads_to(write, call, [other.node for other in own if other is not write]):
                settings.add(_constant_set_by(write))
        return True

    calls = steps.climb(runs.analysis, runs.calls(subject), is_set_before)
    return not calls.tops and len(settings) == 1 and None not in settings


def _constant_set_by(write: Step) -> str | None:
    store = write.trail[-1]
    source = lifetime.assigned(store.module, store.node)
    if isinstance(source, ast.Constant):
        return repr(source.value)
    is_parameter = any(parameter.arg == last_word(source) for parameter in store.scope.parameters)
    match write.module.parent(write.node):
        case ast.Call(_, [ast.Constant(value)], []) if is_parameter and write.below is store:
            return repr(value)
    return None
