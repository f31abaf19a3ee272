"""Run feeds before the graph and pass their values in, and run drains after it on the tensors that it returns."""

from __future__ import annotations

import ast
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from tfmigrate.analysis.interpreter.values import Kind
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.program.nodes import Loop
from tfmigrate.boundary import conversions, feeds, slices, stages
from tfmigrate.boundary.carriers import building, parameters, ways
from tfmigrate.boundary.carriers.ways import Carrier, Way
from tfmigrate.boundary.feeds import Form
from tfmigrate.boundary.outward import Outward
from tfmigrate.boundary.pieces import Piece
from tfmigrate.boundary.placing import Time
from tfmigrate.boundary.slices import Slicer, Stuck
from tfmigrate.boundary.spans import Frame, Span
from tfmigrate.rewrite import naming
from tfmigrate.rewrite.code import Comment, Lines, Part, Verbatim, assign, code
from tfmigrate.rewrite.edit import Change, Draft, EagerWhen
from tfmigrate.rewrite.refusal import Refusal

_BUILDING = "Keras runs `call` once more to build a layer, so that call goes as it did."


@dataclass
class Carried:
    in_python: list[Change] = field(default_factory=list)
    eager_when: list[tuple[frozenset[str], EagerWhen]] = field(default_factory=list)
    gates: dict[Piece, str] = field(default_factory=dict)


def carry(
    draft: Draft, span: Span, placed: Mapping[Piece, Time], gated: Mapping[Piece, str | None]
) -> Carried:
    """Raises `Stuck` for a piece that cannot be carried. `gated` callbacks get a flag, or have the one that is named."""
    return _Writer(draft, span, placed, gated).write()


class _Writer:
    def __init__(
        self, draft: Draft, span: Span, placed: Mapping[Piece, Time], gated: Mapping[Piece, str | None]
    ) -> None:
        self._gated = gated
        self._draft, self._span, self._scene, self._placed = draft, span, span.scene, placed
        self._pieces = [piece for piece, time in placed.items() if time is not Time.DURING]
        self._early = Outward(span, draft)
        self._carriers: dict[Piece, Carrier] = {}
        self._is_built = ""

    def write(self) -> Carried:
        for piece in self._pieces:
            try:
                self._carriers[piece] = self._carrier(piece)
            except Refusal as refusal:
                raise Stuck(piece, refusal) from None
        carried, built = Carried(), self._test_for_built()
        for carrier in self._carriers.values():
            ways.name(self._span, self._early, carrier)
        before = self._prelude(built)
        late = Outward(self._span, self._draft, self._early.taken, is_late=True)
        after = self._postlude(late)
        self._declare(self._early.globals | late.globals)
        first, last = self._span.statements[0], self._span.statements[-1]
        if before:
            note = [Comment(_BUILDING)] if built else []
            carried.in_python.append(self._draft.before(first, *note, Lines("\n".join(before))).changes[-1])
        if opening := [line for carrier in self._carriers.values() for line in self._opening(carrier)]:
            self._draft.before(first, Lines("\n".join(opening)))
        if after:
            carried.in_python.append(self._draft.after(last, Lines("\n".join(after))).changes[-1])
        if built:
            given = frozenset([self._is_built, *(carrier.holder for carrier in self._carriers.values())])
            carried.eager_when.append((given, EagerWhen(code("not {built}", built=self._is_built))))
        for carrier in self._carriers.values():
            self._replace(carrier)
        scopes = [own for piece in self._gated for own in parameters.functions(self._span, piece)]
        gate = naming.free(self._scene, scopes, ["in_graph", "calls_back"], self._early.taken)
        for piece, name in self._gated.items():
            carried.gates[piece] = name or gate
            parameters.add(
                self._draft, self._span, piece, name or gate, code("False"), self._is_built or code("True")
            )
        return carried

    def _carrier(self, piece: Piece) -> Carrier:
        forms = {name: feeds.form(self._span, piece, name, list(self._placed)) for name in piece.outputs}
        carrier = Carrier(piece, Way.FLAG, forms, is_kept=parameters.has_other_callers(self._span, piece))
        if piece.outputs:
            carrier.is_invariant = self._is_invariant(piece)
            is_single = (piece.runs_at_most_once and not piece.is_staged) or carrier.is_invariant
            carrier.way = Way.VALUE if is_single and self._can_go_alone(carrier) else Way.SEQUENCE
        elif self._placed[piece] is Time.LATE and self._recorded(piece):
            carrier.way = Way.RECORD
        outer = piece.module.parent(piece.statements[0])
        if isinstance(outer, ast.If) and (name := stages.carrier_of(piece.function, outer)):
            way = ways.of_wrapper(outer)
            if list(piece.statements) != outer.body or carrier.way not in (way, Way.VALUE):
                raise piece.refusal("Another graph passes it in another way.")
            carrier.way, carrier.parameter, carrier.wrapper, carrier.is_kept = way, name, outer, True
        if carrier.way is Way.SEQUENCE and piece.is_staged:
            raise piece.refusal("A tensor decides whether it runs.")
        carrier.is_invariant &= carrier.way is Way.VALUE
        return carrier

    def _recorded(self, piece: Piece) -> list[str]:
        """Its inputs, less those that the region has anyway."""
        rebound = flow.binds(*self._span.statements)
        return [name for name in piece.inputs if not piece.is_own or name in rebound]

    def _can_go_alone(self, carrier: Carrier) -> bool:
        """None means that nothing was passed, and a second tensor changes how Keras hands on a mask."""
        (form, *others), piece = carrier.forms.values(), carrier.piece
        called = (frame.function for frame in parameters.layers(self._span, [piece]))
        has_mask = any(
            parameter.arg.endswith("mask") for function in called for parameter in function.parameters
        )
        is_plain = not form.value.may_be(Kind.NONE, Kind.LIST) and not has_mask
        return not others and is_plain

    def _is_invariant(self, piece: Piece) -> bool:
        if piece.runs_at_most_once and not piece.is_staged:
            return False
        others = (other.state for other in self._placed if other is not piece)
        if piece.state.writes or not feeds.is_harmless(piece) or not all(map(piece.state.commutes, others)):
            return False
        try:
            return (
                len(self._invariant_lines(piece, Outward(self._span, Draft(self._scene.module)), "", None))
                == 1
            )
        except Stuck:
            return False

    def _invariant_lines(self, piece: Piece, names: Outward, holder: str, form: Form | None) -> list[str]:
        """One text for each way in which it is reached, if they differ."""

        def write(piece: Piece, frame: Frame) -> list[str]:
            lines, (value,) = self._computed(piece, frame, names, list(piece.outputs)[:1])
            return [*lines, f"{holder} = {form.of(value, names.library('tensorflow')) if form else value}"]

        slicers = [
            Slicer(
                self._span,
                names,
                [replace(piece, frames=(frame,))],
                lambda _, at: write(piece, at),
                unrolls=False,
            )
            for frame in piece.frames
        ]
        return list(dict.fromkeys("\n".join(slicer.lines()) for slicer in slicers))

    def _test_for_built(self) -> str:
        """Where there is one, each piece also stays in its place, for the call that builds."""
        repeated = [
            c.piece for c in self._carriers.values() if c.way is not Way.VALUE or c.piece.state.writes
        ]
        test = building.test_for_built(self._span, self._draft, [*repeated, *self._gated])
        if test:
            self._is_built = self._early.fresh("is_built", "are_built")
        for carrier in self._carriers.values():
            carrier.is_kept |= bool(test)
            is_alone = carrier.piece.is_own and carrier.piece.runs_at_most_once and not carrier.piece.guards
            if (
                is_alone
                and not test
                and carrier.way is Way.RECORD
                and not self._is_rebound_later(carrier.piece)
            ):
                carrier.way = Way.DIRECT
        return test

    def _is_rebound_later(self, piece: Piece) -> bool:
        later = (node for name, node in flow.bindings(*self._span.statements) if name in piece.inputs)
        return any(getattr(node, "lineno", 0) >= piece.statements[0].lineno for node in later)

    def _computed(
        self, piece: Piece, frame: Frame, names: Outward, wanted: list[str]
    ) -> tuple[list[str], list[str]]:
        """The piece in the region's names, and an expression for each of the values that are wanted of it."""
        match piece.statements:
            case [ast.Assign([ast.Name(name)], value)] if wanted == [name] and not self._is_shared(piece):
                return [], [names.value_once(value, frame)]
        lines = [self._start(piece, frame, names, name) for name in self._started_outside(piece)]
        names.bind(frame, piece.statements, keeps_names=piece.is_own)
        lines += [names.text(statement, frame) for statement in piece.statements]
        return lines, [names.local(frame, name) for name in wanted]

    def _is_shared(self, piece: Piece) -> bool:
        """Other Python needs what it binds: a piece, or the test around one."""
        others = (other for other in self._placed if other is not piece)
        for other in others:
            nodes = [*other.statements, *(getattr(guard.node, "test", None) for guard in other.guards)]
            nodes += [getattr(guard.node, "iter", None) for guard in other.guards]
            calls = [frame.call for frame in parameters.way(other)]
            if any(flow.reads(node) & piece.bound for node in (*nodes, *calls) if node):
                return True
        return piece.is_own and bool(piece.bound & flow.live_after(piece.module, self._span.statements[-1]))

    def _started_outside(self, piece: Piece) -> list[str]:
        unset = flow.needs(piece.statements) | piece.outputs.keys() - flow.always_binds(piece.statements)
        held = set() if not piece.is_own else piece.bound - flow.binds(*_others(self._span, piece))
        return sorted(piece.bound & unset - held - piece.inputs.keys())

    def _start(self, piece: Piece, frame: Frame, names: Outward, name: str) -> str:
        """A line for the value that a name has when the piece begins."""
        module, own = piece.module, set(piece.nodes)
        reads = [
            n
            for n in (*piece.nodes, *piece.outputs.get(name, ()))
            if isinstance(n, ast.Name) and n.id == name
        ]
        every = piece.function.bindings[name]
        bindings = list(
            {b: None for read in reads for b in flow.reaching(module, read, every) if b not in own}
        )
        loops = [outer for outer in module.enclosing(piece.statements[0]) if isinstance(outer, Loop)]
        if not all(module.contains(loop, binding) for loop in loops[:1] for binding in bindings):
            raise piece.refusal(f"`{name}` is carried from one turn of its loop to the next.")
        value = names.reached(reads[0], frame, bindings)
        names.bind(frame, piece.statements, keeps_names=piece.is_own)
        return f"{names.local(frame, name)} = {value}"

    def _prelude(self, built: str) -> list[str]:
        early = [carrier for carrier in self._carriers.values() if self._placed[carrier.piece] is Time.EARLY]
        lines = [f"{self._is_built} = {built}"] if built else []
        body: list[str] = []
        for carrier in early:
            is_conditional = any(not guard.repeats and not guard.staged for guard in carrier.piece.guards)
            if carrier.way is Way.SEQUENCE:
                lines.append(f"{carrier.holder} = []")
            elif carrier.way is Way.VALUE and (built or is_conditional):
                lines.append(f"{carrier.holder} = None")
            if carrier.is_invariant:
                (form,) = carrier.forms.values()
                body += self._invariant_lines(carrier.piece, self._early, carrier.holder, form)
        if in_order := [carrier.piece for carrier in early if not carrier.is_invariant]:
            body += Slicer(self._span, self._early, in_order, self._feed).lines()
        return lines + self._if_built(body)

    def _if_built(self, lines: list[str]) -> list[str]:
        return slices.headed(f"if {self._is_built}:", lines) if self._is_built else lines

    def _feed(self, piece: Piece, frame: Frame) -> list[str]:
        carrier = self._carriers[piece]
        lines, given = self._computed(piece, frame, self._early, list(piece.outputs))
        tf = self._early.library("tensorflow") if given else ""
        value = ", ".join(form.of(own, tf) for form, own in zip(carrier.forms.values(), given, strict=True))
        if carrier.way is Way.SEQUENCE:
            return [*lines, f"{carrier.holder}.append({f'({value})' if len(given) > 1 else value})"]
        return [*lines, f"{carrier.holder} = {value}"] if given and value != carrier.holder else lines

    def _postlude(self, names: Outward) -> list[str]:
        late = [piece for piece in self._pieces if self._placed[piece] is Time.LATE]
        apart: list[str] = []
        for piece in list(late):
            if lines := self._by_itself(piece, late, names):
                apart += lines
                late.remove(piece)
        if not late:
            return apart
        holders = [own.holder for own in map(self._carriers.__getitem__, late) if own.way is Way.RECORD]
        replayed = Slicer(
            self._span, names, late, lambda piece, frame: self._drain(piece, frame, names)
        ).lines()
        return apart + self._if_built([*(f"{holder} = iter({holder})" for holder in holders), *replayed])

    def _by_itself(self, piece: Piece, late: list[Piece], names: Outward) -> list[str]:
        """One loop over its records, where it says the same wherever it ran and no other has to come between."""
        carrier, others = self._carriers[piece], [other for other in late if other is not piece]
        is_apart = all(piece.state.commutes(other.state) for other in others) and not self._is_shared(piece)
        if carrier.way is not Way.RECORD or not is_apart:
            return []
        try:
            trial = Outward(self._span, Draft(self._scene.module), names.taken, is_late=True)
            texts = {tuple(self._drain(piece, frame, trial)[1:]) for frame in piece.frames}
        except Refusal:
            return []
        if len(texts) > 1:
            return []
        taking, *lines = self._drain(piece, piece.frames[0], names)
        return slices.headed(f"for {taking.partition(' = ')[0]} in {carrier.holder}:", lines)

    def _drain(self, piece: Piece, frame: Frame, names: Outward) -> list[str]:
        carrier = self._carriers[piece]
        recorded = self._recorded(piece)
        given = [
            names.receive(
                frame, piece.inputs[name], keeps_name=carrier.way is Way.DIRECT or self._is_spent(name)
            )
            for name in recorded
        ]
        taking = [f"{', '.join(given)} = next({carrier.holder})"] if carrier.way is Way.RECORD else []
        lines = taking + self._computed(piece, frame, names, [])[0]
        names.forget(frame, recorded)
        return lines

    def _is_spent(self, name: str) -> bool:
        """The region has the name only for the graph, so the shell can use it again."""
        is_needed = any(own.way is Way.DIRECT and name in own.piece.inputs for own in self._carriers.values())
        is_needed |= name in flow.live_after(self._scene.module, self._span.statements[-1])
        is_once = sum(name in piece.inputs for piece in self._pieces) == 1
        return name in flow.binds(*self._span.statements) and is_once and not is_needed

    def _declare(self, names: set[str]) -> None:
        if names:
            first = next(
                statement for statement in self._span.root.function.body if not flow.is_inert(statement)
            )
            self._draft.open_function(first, code("global {names}", names=sorted(names)))

    def _opening(self, carrier: Carrier) -> list[str]:
        """What the graph does before the span."""
        holder = carrier.holder
        if carrier.way is Way.SEQUENCE:
            return [f"{holder} = {self._unless_new(f'iter({holder})')}"]
        if carrier.way is not Way.RECORD:
            return []
        is_named = carrier.piece.is_own and carrier.is_kept
        return [
            f"{holder} = []",
            *[f"{carrier.parameter} = {self._unless_new(f'{holder}.append')}"] * is_named,
        ]

    def _unless_new(self, value: str) -> str:
        return f"{value} if {self._is_built} else None" if self._is_built else value

    def _replace(self, carrier: Carrier) -> None:
        piece, way, name = carrier.piece, carrier.way, carrier.parameter
        draft = self._draft.in_module(piece.module)
        passed = {Way.RECORD: self._unless_new(f"{carrier.holder}.append")}.get(way, carrier.holder)
        if way is Way.FLAG:
            passed = f"not {self._is_built}" if self._is_built else "False"
        if not piece.is_own and (carrier.is_kept or way is not Way.FLAG):
            has_defaults = bool(self._gated) or any(other.is_kept for other in self._carriers.values())
            default = code("True" if way is Way.FLAG else "None") if has_defaults else None
            parameters.add(draft, self._span, piece, name, default, Verbatim(passed))
        if carrier.wrapper:
            return
        conversions.cast(self._scene, draft, [use for form in carrier.forms.values() for use in form.casts])
        instead = self._instead(carrier)
        if carrier.is_kept:
            test = (
                Verbatim(passed if piece.is_own else name)
                if way is Way.FLAG
                else code("{name} is None", name=name)
            )
            pattern = "if {test}:\n    {kept}" + "\nelse:\n    {instead}" * bool(instead)
            instead = [code(pattern, test=test, kept=piece.statements, instead=instead)]
        elif not instead and len(piece.module.block(piece.statements[0])) == len(piece.statements):
            instead = [code("pass")]
        draft.replace(piece.statements[0], *instead)
        for statement in piece.statements[1:]:
            draft.remove(statement)

    def _instead(self, carrier: Carrier) -> list[Part]:
        piece, name = carrier.piece, carrier.parameter
        outputs, recorded = list(piece.outputs), ", ".join(self._recorded(piece))
        if carrier.way is Way.SEQUENCE:
            return [assign(outputs, code("next({name})", name=name))]
        if carrier.way is Way.RECORD:
            recorder = f"{carrier.holder}.append" if piece.is_own and not carrier.is_kept else name
            return [Verbatim(f"{recorder}(({recorded}))" if "," in recorded else f"{recorder}({recorded})")]
        return [assign(outputs, name)] if carrier.way is Way.VALUE and outputs != [name] else []


def _others(span: Span, piece: Piece) -> list[ast.AST]:
    own = set(piece.nodes)
    return [binding for _, binding in flow.bindings(*span.statements) if binding not in own]
