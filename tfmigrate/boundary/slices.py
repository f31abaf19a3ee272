"""Copy pieces out of a span with the loops and conditions around them, so that they run as often and in order."""

from __future__ import annotations

import ast
import re
import textwrap
from collections.abc import Callable, Iterator, Sequence

from tfmigrate.analysis.interpreter import facts
from tfmigrate.analysis.interpreter.values import Kind
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.program.nodes import Comprehension, Loop, end_position, own_expressions
from tfmigrate.analysis.state import presence
from tfmigrate.boundary import outward
from tfmigrate.boundary.outward import Outward
from tfmigrate.boundary.pieces import Piece
from tfmigrate.boundary.spans import Frame, Span
from tfmigrate.rewrite.refusal import Refusal

# The lines for one piece, as one chain of calls reaches it.
Writer = Callable[[Piece, Frame], list[str]]


class Stuck(Exception):
    """This piece cannot go where it was meant to."""

    def __init__(self, piece: Piece, refusal: Refusal) -> None:
        self.piece, self.refusal = piece, refusal


class Slicer:
    """With `unrolls` off, a loop's body is copied once, without the loop."""

    def __init__(
        self, span: Span, names: Outward, pieces: Sequence[Piece], write: Writer, unrolls: bool = True
    ) -> None:
        self._span, self._names, self._pieces, self._write, self._unrolls = (
            span,
            names,
            pieces,
            write,
            unrolls,
        )

    def lines(self) -> list[str]:
        return self._block(self._span.statements, self._span.root)

    def _under(self, nodes: Sequence[ast.AST], frame: Frame) -> list[Piece]:
        inside = {part for node in nodes for part in ast.walk(node)}
        return [piece for piece in self._pieces if inside.intersection(_entrances(piece, frame))]

    def _block(self, block: Sequence[ast.stmt], frame: Frame) -> list[str]:
        lines: list[str] = []
        for index, statement in enumerate(block):
            ahead = self._under(block[index:], frame)
            try:
                if (
                    isinstance(statement, ast.If)
                    and flow.jumps(statement)
                    and not self._is_a_piece(statement)
                ):
                    return lines + self._fork(statement, block[index + 1 :], frame)
                lines += self._statement(statement, frame, self._under(block[index + 1 :], frame))
            except Refusal as refusal:
                raise Stuck((ahead or self._pieces)[0], refusal) from None
        return lines

    def _is_a_piece(self, statement: ast.stmt) -> bool:
        return any(statement in piece.statements for piece in self._pieces)

    def _fork(self, choice: ast.If, rest: Sequence[ast.stmt], frame: Frame) -> list[str]:
        """What follows an early exit belongs to the side that does not take it."""
        sides = [side if flow.leaves(side) else [*side, *rest] for side in (choice.body, choice.orelse)]
        return self._choice(choice.test, frame, lambda taken: self._block(sides[not taken], frame))

    def _choice(self, test: ast.expr, frame: Frame, side: Callable[[bool], list[str]]) -> list[str]:
        value = self._span.scene.value(test)
        if value.is_constant:
            return side(bool(value.constant))
        body, orelse = side(True), side(False)
        if not body and not orelse:
            return []
        if value.has_tensor:
            raise Refusal(frame.function.module, test, "A tensor decides whether it runs, at {code}.")
        if not body and isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
            return headed(f"if {self._names.value(test.operand, frame)}:", orelse)
        written = self._names.value(test, frame)
        if not body:
            is_plain = isinstance(test, ast.Name | ast.Attribute | ast.Call | ast.Subscript)
            return headed(f"if not {written}:" if is_plain else f"if not ({written}):", orelse)
        return [*headed(f"if {written}:", body), *headed("else:", orelse)]

    def _statement(self, statement: ast.stmt, frame: Frame, later: list[Piece]) -> list[str]:
        module = frame.function.module
        if piece := next((piece for piece in self._pieces if statement in piece.statements), None):
            return self._write(piece, frame) if statement is piece.statements[0] else []
        if isinstance(statement, ast.Break):
            return ["break"] if self._unrolls else []
        is_left_early = isinstance(statement, ast.With | ast.Try | ast.Match | Loop) and flow.jumps(statement)
        if is_left_early and later:
            raise Refusal(module, statement, "{code} may be left before it is reached.")
        if not self._under([statement], frame) and not (is_left_early and _breaks(statement)):
            return []
        lines = [line for call in _calls(statement) for line in self._call(statement, call, frame)]
        match statement:
            case ast.If(test, body, orelse):
                return lines + self._choice(
                    test, frame, lambda taken: self._block(body if taken else orelse, frame)
                )
            case ast.With(_, body):
                return lines + self._block(body, frame)
            case ast.For(target, over, body, []) if not is_left_early:
                return lines + self._loop(target, over, frame, lambda: self._block(body, frame))
            case ast.For() | ast.While() | ast.Try() | ast.Match() | ast.FunctionDef():
                raise Refusal(module, statement, "How often it runs under {code} is not known beforehand.")
        return lines

    def _loop(
        self, target: ast.expr, over: ast.expr, frame: Frame, body: Callable[[], list[str]]
    ) -> list[str]:
        if not self._unrolls:
            return body()
        value, module = self._span.scene.value(over), frame.function.module
        if value.is_tensor or (value.may_be(Kind.ITERATOR) and not isinstance(over, ast.Call)):
            raise Refusal(module, over, "A loop over {code} cannot be made a second time outside the graph.")
        written = self._names.value(over, frame)
        self._names.bind(frame, [target])
        names = self._names.text(target, frame)
        return headed(f"for {names} in {written}:", body())

    def _call(self, statement: ast.stmt, call: ast.AST, frame: Frame) -> list[str]:
        module = frame.function.module
        callees = {own for piece in self._pieces for last in piece.frames for own in last.chain}
        here = [own for own in callees if own.caller == frame and own.call is call]
        if not here:
            return []
        if not isinstance(call, ast.Call) or outward.targets(self._span, module, call) != [here[0].function]:
            raise Refusal(module, call, "What {code} runs is not known beforehand.")
        outers = [outer for outer in module.enclosing(call) if isinstance(outer, ast.expr)]
        return self._within(
            [*reversed(outers), call], frame, lambda: self._block(here[0].function.body, here[0])
        )

    def _within(self, chain: list[ast.expr], frame: Frame, inner: Callable[[], list[str]]) -> list[str]:
        """`chain` goes from a statement's own expression down to a call."""
        if len(chain) == 1:
            return inner()
        outer, child, module = chain[0], chain[1], frame.function.module

        def rest() -> list[str]:
            return self._within(chain[1:], frame, inner)

        match outer:
            case ast.IfExp(test, body) if child is not test:
                return self._choice(test, frame, lambda taken: rest() if taken == (child is body) else [])
            case ast.ListComp(item, [ast.comprehension(target, over, [])]) if child is item:
                if len([call for call in _calls(item) if self._under([call], frame)]) == 1:
                    return self._loop(target, over, frame, rest)
            case _ if not isinstance(outer, Comprehension | ast.BoolOp):
                return rest()
        raise Refusal(module, outer, "How often it runs within {code} is not known beforehand.")


def _entrances(piece: Piece, frame: Frame) -> Iterator[ast.AST | None]:
    """The nodes of one frame through which a piece is reached."""
    for last in piece.frames:
        if last == frame:
            yield piece.statements[0]
        yield from (own.call for own in last.chain if own.caller == frame)


def _calls(node: ast.AST) -> list[ast.AST]:
    """In the order in which they are made. A property and an operator may be calls too."""
    return sorted(own_expressions(ast.Expr(node) if isinstance(node, ast.expr) else node), key=end_position)


def _breaks(statement: ast.stmt) -> bool:
    return any(isinstance(jump, ast.Break) for jump in flow.jumps(statement))


def headed(header: str, body: list[str]) -> list[str]:
    return [header, *(textwrap.indent(line, "    ") for line in body)] if body else []


def every(span: Span, names: Outward, frame: Frame, node: ast.expr) -> str:
    """An expression for all that a lookup in some frame gives: a list, if it depends on a loop's variable."""
    clauses: list[tuple[str, str]] = []
    frames = (span.root, *frame.chain)
    for own, inner in zip(frames, (*(callee.call for callee in frame.chain), node), strict=True):
        assert inner
        for target, over in reversed(list(_loops_around(own.function.module, inner))):
            if own.caller or span.holds(over):
                try:
                    written = names.value(over, own)
                except Refusal:
                    continue  # which matters only if its variable is needed
                names.bind(own, [target])
                clauses.append((names.text(target, own), written))
    text = names.value(node, frame)
    needed: list[str] = []
    for variables, items in reversed(clauses):
        if _words(variables) & _words(" ".join([text, *needed])):
            needed.insert(0, f"for {variables} in {items}")
    return f"[{text} {' '.join(needed)}]" if needed else text


def _loops_around(module: Module, node: ast.AST) -> Iterator[tuple[ast.expr, ast.expr]]:
    for outer in module.enclosing(node):
        for loop in reversed(getattr(outer, "generators", [outer] if isinstance(outer, ast.For) else [])):
            if not module.contains(loop.iter, node):
                yield loop.target, loop.iter


def _words(text: str) -> set[str]:
    """The names in an expression, less its attributes."""
    return set(re.findall(r"(?<![\w.])\w+", text))


def can_be_read_anywhere(span: Span, fact: facts.Fact) -> bool:
    """No test on the way to a read keeps it from something that is not there."""
    if not presence.is_behind_a_test(fact):
        return True
    reads = (
        other
        for other in span.facts
        if isinstance(other, facts.Read) and other.via == fact.via[: len(other.via)]
    )
    return not any(presence.may_fail(span.scene, read) for read in reads if presence.is_behind_a_test(read))
