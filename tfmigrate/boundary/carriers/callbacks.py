"""The floor: have the graph call back into Python for just one piece, where it stands."""

from __future__ import annotations

import ast
from collections.abc import Sequence

from tfmigrate.analysis.interpreter import facts, values
from tfmigrate.analysis.interpreter.values import Kind
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.program.nodes import Loop
from tfmigrate.analysis.program.scopes import Scope
from tfmigrate.analysis.state import exposure, failures, footprint, graphs, handlers
from tfmigrate.analysis.state.region import Region
from tfmigrate.boundary import conversions, feeds, stages
from tfmigrate.boundary.carriers import building, parameters
from tfmigrate.boundary.feeds import Form
from tfmigrate.boundary.pieces import Piece
from tfmigrate.boundary.spans import Span
from tfmigrate.rewrite import naming
from tfmigrate.rewrite.code import Blank, Keyword, Part, assign, call, code, library
from tfmigrate.rewrite.edit import Draft
from tfmigrate.rewrite.refusal import Refusal, refusing
from tfmigrate.semantics import catalog

_TRACED_BY_KERAS = ("call", "train_step", "test_step", "predict_step")
_COPIED = values.CONTAINERS | {Kind.ARRAY, Kind.ITERATOR, Kind.UNKNOWN}
_CATCH_ALL = {"Exception", handlers.EVERYTHING}


def needs_a_gate(span: Span, piece: Piece) -> bool:
    """Other calls of its function have to run it as they did, and so only the graph's own ask for the callback."""
    if piece.is_own:
        return False
    layers = parameters.layers(span, [piece])
    is_run_twice = bool(piece.state.writes) and any(building.may_run_twice(span, frame) for frame in layers)
    is_shared = gate_around(piece) or is_run_twice or isinstance(_as_others_see_it(span, piece), Refusal)
    return bool(is_shared and parameters.can_be_added(span, piece))


def gate_around(piece: Piece) -> str | None:
    """The parameter that an earlier plan made for just this."""
    outer = piece.module.parent(piece.statements[0])
    is_other_side = (
        isinstance(outer, ast.If)
        and isinstance(outer.test, ast.Name)
        and list(piece.statements) == outer.orelse
    )
    return stages.carrier_of(piece.function, outer) if is_other_side else None


def carry(draft: Draft, span: Span, piece: Piece, others: Sequence[Piece], gate: str | None) -> None:
    """Raises a `Refusal` where a callback would not do what the piece does."""
    if exposure.has_exports(span.scene.region):
        raise piece.refusal("It could only run as a callback, and the project exports graphs.")
    if any(isinstance(fact, facts.Call) and fact.effect == "draw" for fact in piece.facts):
        raise piece.refusal("Its numbers cannot be drawn before the graph.")
    _require_same_errors(piece, span.scene.region)
    guards = {guard.node for fact in piece.facts for guard in span.guards(fact)}
    if any(isinstance(node, ast.Try) for node in guards.difference(piece.nodes)):
        raise piece.refusal("As a callback it would run after its `try` has ended.")
    if gate and gate_around(piece):
        return
    if stages.carrier_of(piece.function, piece.module.parent(piece.statements[0])):
        raise piece.refusal("Another graph passes it in another way.")
    if not gate and not piece.is_own and isinstance(refusal := _as_others_see_it(span, piece), Refusal):
        raise refusal
    _require_inputs(span, piece)
    _require_no_variables(span, piece)
    forms = {name: feeds.form(span, piece, name, others) for name in piece.outputs}
    shared = (other for other in others if other is not piece and other.function is piece.function)
    if any(flow.needs(other.statements) & piece.bound for other in shared):
        raise piece.refusal("Python further on needs what it computes.")
    if name := next((name for name, form in forms.items() if form.dtype is None), None):
        raise Refusal(piece.module, piece.outputs[name][0], "No tensor can stand for {code} there.")
    scene, draft = span.scene, draft.in_module(piece.module)
    is_a_draw = any(isinstance(fact, facts.Call) and fact.effect == "random" for fact in piece.facts)
    verb = "record" if not forms else "draw" if is_a_draw else "compute"
    name = naming.fresh(scene, f"{verb}_{piece.word}", f"{piece.word}_in_python", scope=piece.function)
    given: list[Part] = [*piece.inputs, *(Keyword(own, own) for own in _captured(span, piece, others))]
    declared = piece.function.declared
    shared_names = sorted(flow.binds(*piece.statements) & declared.keys())
    body: list[Part] = [code(declared[own] + " {name}", name=own) for own in shared_names]
    body += _body(piece, forms)
    function = code("def {name}({given}):\n    {body}", name=name, given=given, body=body)
    dtypes = [library(str(form.dtype)) for form in forms.values()]
    results: Part = dtypes[0] if len(dtypes) == 1 else code("[{dtypes}]", dtypes=dtypes)
    run: Part = call(library("py_function"), [name, code("[{inputs}]", inputs=list(piece.inputs)), results])
    lines = [assign(list(forms), run) if forms else run]
    lines += [
        assign(own, fitted)
        for own, form in forms.items()
        if (fitted := _fitted(span, piece, own, form)) != own
    ]
    if gate:
        plain = call(name, list(piece.inputs))
        pattern = "if {gate}:\n    {lines}\nelse:\n    {plain}"
        lines = [code(pattern, gate=gate, lines=lines, plain=assign(list(forms), plain) if forms else plain)]
    conversions.cast(scene, draft, [use for form in forms.values() for use in form.casts])
    draft.replace(piece.statements[0], Blank(), function, Blank(), *lines)
    for statement in piece.statements[1:]:
        draft.remove(statement)


def _body(piece: Piece, forms: dict[str, Form]) -> list[Part]:
    def result(name: str, value: Part) -> Part:
        return code("bool({value})", value=value) if "bool(" in forms[name].pattern else value

    match piece.statements:
        case [ast.Assign([ast.Name(name)], value)] if name in forms:
            return [code("return {value}", value=result(name, value))]
    results = [result(name, name) for name in forms]
    return [*piece.statements, *[code("return {results}", results=results)] * bool(forms)]


def _fitted(span: Span, piece: Piece, name: str, form: Form) -> Part:
    """A callback's result has no known rank, and one that was computed outside TensorFlow had no gradient."""
    fitted: Part = name
    ranks = {0} if form.value.only(values.NUMBERS) else form.value.ranks
    if len(ranks) == 1:
        sizes = [code("None")] * min(ranks)
        fitted = code("tf.ensure_shape({x}, [{sizes}])", x=fitted, sizes=sizes)
    if piece.inputs and form.dtype in catalog.FLOATS:
        fitted = code("tf.stop_gradient({x})", x=fitted)
    return fitted


@refusing
def _as_others_see_it(span: Span, piece: Piece) -> None:
    """In a graph that exists a callback would change what happens, and an eager caller would lose by it."""
    analysis = span.scene.region.analysis
    functions = dict.fromkeys(frame.function for frame in parameters.way(piece))
    is_given_to_keras = any(
        any(span.scene.project.attributes(piece.module, word)) for word in ("fit", "predict")
    )
    for function in functions:
        if _is_traced_elsewhere(span, function) or (is_given_to_keras and function.name == "call"):
            raise piece.refusal(
                f"It could only run as a callback, and {function.qualname} may be traced elsewhere."
            )
    _require_same_errors(piece, Region(analysis, piece.function))
    if any(map(_keeps_a_tensor, piece.facts)) and _may_be_taped_elsewhere(span, piece):
        raise piece.refusal(
            "As a callback it would keep a tensor without the gradient that another caller may need."
        )


def _keeps_a_tensor(fact: facts.Fact) -> bool:
    if isinstance(fact, facts.Call) and fact.effect == "mutate":
        return any(value.has_tensor for value in fact.arguments)
    return isinstance(fact, facts.Write) and fact.value.has_tensor


def _is_traced_elsewhere(span: Span, function: Scope) -> bool:
    analysis = span.scene.region.analysis
    on_the_way = {fact.function for fact in span.facts if isinstance(fact, facts.Enter)} | {
        span.root.function
    }
    callers = {
        module.scope_of(node).host for module, node in Region(analysis, function).entrances
    } - on_the_way
    for caller in callers:
        bases = analysis.project.bases(caller.owner_class) if caller.owner_class else []
        if caller.name in _TRACED_BY_KERAS and any(
            isinstance(base, str) and "keras" in base for base in bases
        ):
            return True
    in_graphs = graphs.only_in_graphs(analysis, {caller.module.path for caller in callers})
    return any(caller.ref in in_graphs or graphs.of_function(analysis.project, caller) for caller in callers)


def _require_same_errors(piece: Piece, region: Region) -> None:
    """What a callback raises reaches its caller as one of TensorFlow's errors."""
    caught = failures.handled(region)
    has_check = any(map(failures.is_check, piece.facts))
    if (caught and has_check) or (caught - _CATCH_ALL and not feeds.is_harmless(piece) and _may_raise(piece)):
        raise piece.refusal(
            f"As a callback it would raise another error than the {min(caught)} that a caller handles."
        )


def _may_raise(piece: Piece) -> bool:
    calls = (fact for fact in piece.facts if isinstance(fact, facts.Call))
    has_operation = any(isinstance(node, ast.Subscript | ast.Div | ast.FloorDiv) for node in piece.nodes)
    return has_operation or any(
        own.effect != "random" and own.name not in (".append", ".numpy") for own in calls
    )


def _require_no_variables(span: Span, piece: Piece) -> None:
    """The graph optimiser can drop the order between a variable's update and a read that only a callback needs."""
    if footprint.VARIABLES not in footprint.of_facts(span.scene, span.facts).writes:
        return
    module, own = piece.module, set(piece.nodes)
    for name, node in piece.inputs.items():
        readers = (other for other in module.index.names[name] if isinstance(other.ctx, ast.Load))
        if any(other not in own and module.scope_of(other) is piece.function for other in readers):
            continue
        sources = map(module.statement, flow.reaching(module, node, piece.function.bindings[name]))
        plain = [source for source in sources if isinstance(source, ast.Assign)]
        for use in span.during(*plain):
            if isinstance(use, facts.Use) and use.value.holds(values.VARIABLES):
                raise Refusal(use.module, use.node, "A callback could see {code} after its update.")


def _require_inputs(span: Span, piece: Piece) -> None:
    for node in piece.inputs.values():
        value = span.scene.value(node)
        if not value.only(Kind.TENSOR) or value.forms:
            raise Refusal(
                piece.module, node, "{code} is not one dense tensor, which is all that a callback takes."
            )


def _may_be_taped_elsewhere(span: Span, piece: Piece) -> bool:
    tapes = span.scene.project.attributes(piece.module, "GradientTape")
    own = {node for fact in span.facts for node in (getattr(fact.node, "func", None),)}
    return span.scene.region.under_tape or any(node not in own for _, node in tapes)


def _captured(span: Span, piece: Piece, others: Sequence[Piece]) -> list[str]:
    """The locals that have to be bound as they are now. The graph keeps each as it was traced."""
    function, region, module = piece.function, span.scene.region, piece.module
    unset = flow.needs(piece.statements) | piece.outputs.keys() - flow.always_binds(piece.statements)
    in_a_loop = any(isinstance(outer, Loop) for outer in module.enclosing(piece.statements[0]))
    found: list[str] = []
    for node in (*piece.nodes, *(reads[0] for reads in piece.outputs.values())):
        if not isinstance(node, ast.Name) or node.id not in unset or node.id in (*piece.inputs, *found):
            continue
        owner = module.scope_of(node).lookup(node.id)
        is_rebound_here = piece.is_own and node.id in flow.binds(*span.statements) - function.declared.keys()
        if owner is not function or (
            piece.is_own and not is_rebound_here and not region.is_parameter(node.id, owner)
        ):
            continue
        is_fed = any(
            node.id in other.bound for other in others if other is not piece and other.function is function
        )
        value = span.scene.value(node)
        is_made_here = value.fresh and value.may_be(Kind.OBJECT)
        if (
            is_fed
            or is_made_here
            or value.may_be(_COPIED)
            or (node.id in piece.bound and (in_a_loop or piece.is_own))
        ):
            raise Refusal(
                module, node, "A callback would see {code} only as it was when the graph was traced."
            )
        if len(function.bindings[node.id]) > 1 or not isinstance(function.bindings[node.id][0], ast.arg):
            found.append(node.id)
    if piece.is_own and (
        live := piece.bound & flow.live_after(module, span.statements[-1]) - piece.outputs.keys()
    ):
        raise piece.refusal(f"`{min(live)}` is needed after the graph, and a callback cannot set it.")
    return found
