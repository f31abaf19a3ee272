"""Spell out `tf.cond` and `tf.while_loop` where AutoGraph will not: it stops at Keras 3, and at what Keras calls back.

These edits come after all analysis, which has made each branch and loop fit for a graph as AutoGraph would take it.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from functools import reduce

from tfmigrate.analysis.interpreter import called_back, facts, values
from tfmigrate.analysis.interpreter.values import Kind
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.state import counting, nonnegative
from tfmigrate.analysis.state.scene import Scene
from tfmigrate.rewrite import loops, naming
from tfmigrate.rewrite.code import Blank, Comment, Keyword, Part, assign, call, code, library
from tfmigrate.rewrite.edit import Draft, Edit
from tfmigrate.rewrite.refusal import Refusal, refusing

_NO_AUTOGRAPH = "{} would need AutoGraph, which Keras does not use."
_FUNCTION = "def {name}({parameters}):\n    {body}"


def keras_caller(scene: Scene, fact: facts.Fact) -> facts.Fact | None:
    """The innermost use of one of Keras's objects on the way to a fact, unless that turns AutoGraph on again."""
    happenings = scene.within(fact.anchor)
    for depth in reversed(range(len(fact.via))):
        here = [f for f in happenings if f.node is fact.via[depth] and f.via == fact.via[:depth]]
        if caller := next(filter(_is_keras_own, here), None):
            inner = (*fact.via, fact.node)[depth + 1]
            entered = (f.function for f in here if isinstance(f, facts.Enter))
            names = {function.name for function in entered if function.module.contains(function.node, inner)}
            return None if _is_converted_by_keras_2(scene, caller, names) else caller
    return None


def _is_keras_own(fact: facts.Fact) -> bool:
    if isinstance(fact, facts.Call):
        return bool(fact.receiver and fact.receiver.may_be(values.KERAS))
    return isinstance(fact, facts.Read) and getattr(fact.node, "attr", "") in called_back.COMPUTED


def _is_converted_by_keras_2(scene: Scene, caller: facts.Fact, entered: set[str]) -> bool:
    """It does that for a layer's `call`, a loss and a metric."""
    is_keras_2 = scene.region.analysis.observations.has_keras_2_layer
    if not is_keras_2 and not scene.project.mentioning(scene.module, "tf_keras"):
        return False
    receiver = getattr(caller, "receiver", None) or values.NOTHING
    return "call" in entered or receiver.only(Kind.LOSS, Kind.METRIC)


def _unconverted(scene: Scene, happenings: Sequence[facts.Fact]) -> dict[ast.AST, facts.Fact]:
    staged = (
        fact
        for fact in happenings
        if isinstance(fact, facts.Branch) or (isinstance(fact, facts.Iteration) and fact.is_staged)
    )
    return {fact.node: fact for fact in staged if _lacks_autograph(scene, fact)}


def _lacks_autograph(scene: Scene, fact: facts.Fact) -> bool:
    return not fact.in_graph and (scene.setting.aim.in_keras or bool(fact.via and keras_caller(scene, fact)))


def obstacles(scene: Scene) -> Iterator[tuple[facts.Fact, Refusal]]:
    """What a tensor decides under Keras, and cannot be spelled out."""
    staged = _unconverted(scene, scene.walk.facts)
    for fact in staged.values():
        if isinstance(outcome := _attempt(scene, staged, fact), Refusal):
            yield fact, outcome
    tests = {part for node in staged for part in ast.walk(getattr(node, "test", ast.Pass()))}
    for use in scene.walk.of(facts.Use):
        if use.role == "test" and use.value.only(values.TENSORS) and use.node not in tests:
            if _lacks_autograph(scene, use):
                yield use, Refusal(use.module, use.node, "Only an `if` or a loop can be spelled out.")


@refusing
def _attempt(scene: Scene, staged: dict[ast.AST, facts.Fact], fact: facts.Fact) -> None:
    promised = dict(scene.promised)
    try:
        _Speller(scene, staged, fact).spelled(fact.node)
    finally:
        scene.promised = promised


def spelled_out(scene: Scene, inside: Sequence[facts.Fact]) -> Edit | None:
    staged, draft = _unconverted(scene, inside), Draft(scene.module)
    taken: set[ast.AST] = set()
    for fact in reversed(staged.values()):  # a statement is noted after those inside it
        speller = _Speller(scene, staged, fact)
        if fact.node not in taken:
            draft.in_module(fact.module).replace(fact.node, *speller.spelled(fact.node))
            for statement in speller.swallowed:
                draft.in_module(fact.module).remove(statement)
            taken |= speller.done
    words = {"tf.cond" if isinstance(fact, facts.Branch) else "tf.while_loop" for fact in staged.values()}
    return draft.edit(f"spelled out {' and '.join(sorted(words))}") if staged else None


class _Speller:
    """What it quotes directly, it spells out itself. Anything deeper is left to a change of its own."""

    def __init__(self, scene: Scene, staged: dict[ast.AST, facts.Fact], fact: facts.Fact) -> None:
        self._scene, self._staged, self._module, self._scope = scene, staged, fact.module, fact.scope
        self.done: set[ast.AST] = set()
        self.swallowed: list[ast.stmt] = []  # after an early return, which are now its other side

    def spelled(self, node: ast.AST) -> list[Part]:
        fact = self._staged.get(node)
        if fact is None:
            return [node]
        self.done.add(node)
        if isinstance(node, ast.IfExp):
            return [self._choice(node.test, self._lambda(node.body), self._lambda(node.orelse))]
        self._require_movable(node)
        if isinstance(fact, facts.Iteration):
            return self._loop(fact)
        assert isinstance(node, ast.If)
        return self._returning(node) if flow.jumps(node) else self._assigning(node)

    def _block(self, block: Sequence[ast.stmt]) -> list[Part]:
        return [part for statement in block for part in self.spelled(statement)]

    def _lambda(self, value: ast.expr | str) -> Part:
        return code("lambda: {value}", value=value if isinstance(value, str) else self.spelled(value)[0])

    def _require_movable(self, node: ast.AST) -> None:
        is_shared = not flow.binds(node).isdisjoint(flow.shared(self._module, self._scope))
        if is_shared or "super" in flow.reads(node):
            raise Refusal(self._module, node, "{code} cannot move into a function of its own.")

    def _choice(self, test: ast.expr, first: Part, second: Part) -> Part:
        return call(library("cond"), [self._test(test), first, second])

    def _test(self, node: ast.expr) -> Part:
        """Both operands of an `and` are computed, so neither may fail or change anything."""
        match node:
            case ast.UnaryOp(ast.Not(), operand):
                return code("tf.logical_not({test})", test=self._test(operand))
            case ast.BoolOp(operator, operands):
                found = (
                    f
                    for f in self._scene.walk.of(facts.Call)
                    if any(self._module.contains(o, f.node) for o in operands[1:])
                )
                are_plain = all(own.model.never_fails and not own.receiver for own in found)
                if not are_plain or not all(self._scene.value(operand).is_tensor for operand in operands):
                    raise Refusal(self._module, node, "{code} counts on stopping at its first operand.")
                pattern = (
                    "tf.logical_and({a}, {b})" if isinstance(operator, ast.And) else "tf.logical_or({a}, {b})"
                )
                return reduce(lambda a, b: code(pattern, a=a, b=b), map(self._test, operands))
            case ast.Compare(_, [_, _, *_]):
                raise Refusal(self._module, node, "{code} counts on stopping at its first comparison.")
        # Other callers may have a Python bool there, which `tf.cond` refuses in a graph.
        is_sure = self._scene.value(node).only(values.TENSORS) and self._module.origin(node) is not None
        return self.spelled(node)[0] if is_sure else code("tf.convert_to_tensor({test})", test=node)

    def _function(
        self, idea: str, block: Sequence[ast.stmt], results: Sequence[str]
    ) -> tuple[str, list[Part]]:
        """What it rebinds, it has to be handed."""
        name = naming.fresh(self._scene, idea, scope=self._scope)
        needed = flow.needs(block) | set(results) - flow.always_binds(block)
        given = [Keyword(own, own) for own in sorted(needed & flow.binds(*block))]
        body = [*self._block(block), *[code("return {results}", results=results)] * bool(results)]
        return name, [Blank(), code(_FUNCTION, name=name, parameters=given, body=body), Blank()]

    def _assigning(self, node: ast.If) -> list[Part]:
        names = sorted(flow.binds(node) & flow.live_after(self._module, node))
        sides: list[Part] = []
        lines: list[Part] = []
        for idea, block in (("if_true", node.body), ("if_false", node.orelse)):
            match block:
                case []:
                    sides.append(code("lambda: {names}", names=names or code("None")))
                case [ast.Assign([ast.Name(name)], value)] if names == [name]:
                    sides.append(self._lambda(value))
                case _:
                    function, definition = self._function(idea, block, names)
                    sides.append(function)
                    lines += definition
        choice = self._choice(node.test, *sides)
        return [*lines, Comment(_NO_AUTOGRAPH.format("An `if`")), assign(names, choice) if names else choice]

    def _returning(self, node: ast.If) -> list[Part]:
        block = self._module.block(node)
        rest = block[block.index(node) + 1 :]
        sides = [side if flow.leaves(side) else [*side, *rest] for side in (node.body, node.orelse)]
        is_plain = all(isinstance(jump, ast.Return) for jump in flow.jumps(node)) and all(
            map(flow.leaves, sides)
        )
        has_another = any(
            other in self._staged and flow.jumps(other) for other in (*node.body, *node.orelse, *rest)
        )
        if (
            not is_plain
            or has_another
            or block is not self._scope.body
            or not any(map(flow.leaves, (node.body, node.orelse)))
        ):
            raise Refusal(self._module, node, "{code} jumps in a way that tf.cond cannot.")
        for statement in rest:
            self._require_movable(statement)
        self.swallowed += rest
        given: list[Part] = []
        lines: list[Part] = []
        for idea, side in zip(("if_true", "if_false"), sides, strict=True):
            match side:
                case [ast.Return(ast.expr() as value)]:
                    given.append(self._lambda(value))
                case _:
                    function, definition = self._function(idea, side, [])
                    given.append(function)
                    lines += definition
        result = code("return {choice}", choice=self._choice(node.test, *given))
        return [*lines, Comment(_NO_AUTOGRAPH.format("An `if`")), result]

    def _loop(self, loop: facts.Iteration) -> list[Part]:
        node = loops.node_of(loop)
        body, stop = self._with_its_stop(node)
        counter, limit = self._counter(loop, node) if isinstance(node, ast.For) else ("", node.test)
        carried = [name for name in loops.needed(loop) if name != counter]
        names = [*filter(None, [counter]), *carried]
        starts: list[Part] = [*[code("tf.constant(0)")] * bool(counter), *carried]
        results: list[Part] = [*[code("{counter} + 1", counter=counter)] * bool(counter), *carried]
        lines: list[Part] = []
        if isinstance(node, ast.For):
            steps = naming.fresh(self._scene, "steps", "iterations", scope=self._scope)
            lines.append(assign(steps, limit))
            test: Part = code("{counter} < {steps}", counter=counter, steps=steps)
        else:
            test = self._test(node.test)
        if stop:
            is_done = naming.fresh(self._scene, "is_done", scope=self._scope)
            names.append(is_done)
            starts.append(code("False"))
            results.append(self._test(stop))
            test = code("tf.logical_and({test}, tf.logical_not({is_done}))", test=test, is_done=is_done)
        if not carried:
            raise Refusal(self._module, node, "{code} hands nothing from one turn to the next.")
        advance = naming.fresh(self._scene, "advance", "loop_body", scope=self._scope)
        ending = code("return ({results},)" if len(results) == 1 else "return {results}", results=results)
        function = code(_FUNCTION, name=advance, parameters=names, body=[*self._block(body), ending])
        arguments: list[Part] = [
            code("lambda {names}: {test}", names=names, test=test),
            advance,
            code("[{starts}]", starts=starts),
        ]
        run = call(library("while_loop"), [*arguments, *self._invariants(loop, names)])
        targets = code("({names},)", names=names) if len(names) == 1 else names
        why = Comment(_NO_AUTOGRAPH.format("A `for`" if counter else "A `while`"))
        return [Blank(), function, Blank(), why, *lines, assign(targets, run)]

    def _with_its_stop(self, node: ast.For | ast.While) -> tuple[list[ast.stmt], ast.expr | None]:
        body = [statement for statement in node.body if loops.invariants_in(statement) is None]
        stop = None
        match body[-1]:
            case ast.If(test, [ast.Break()], []) as last:
                self.done.add(last)
                body, stop = body[:-1], test
        if jump := next((jump for statement in body for jump in flow.jumps(statement)), None):
            raise Refusal(self._module, jump, "{code} can be spelled out only at the end of its loop.")
        return body, stop

    def _counter(self, loop: facts.Iteration, node: ast.For) -> tuple[str, ast.expr]:
        """It counts from zero in int32. `tf.range` refuses a limit below zero, unless it stands for a `range`."""
        count, name = counting.of(self._scene, loop), getattr(node.target, "id", "")
        if not count or not count.is_plain or not count.is_of_tensors or not name:
            raise Refusal(self._module, node, "{code} does not count up from zero.")
        limit = self._scene.value(count.limit)
        is_rolled = self._module.origin(node.iter) is None
        is_safe = is_rolled or nonnegative.never_negative(self._scene, self._module, count.limit)
        is_free = name not in flow.binds(*node.body) | flow.live_after(self._module, node)
        if not (limit.only(Kind.INT) or limit.dtype == "int32") or not is_safe or not is_free:
            raise Refusal(self._module, node, "{code} does not count up from zero.")
        return naming.fresh(self._scene, "turn", scope=self._scope) if name == "_" else name, count.limit

    def _invariants(self, loop: facts.Iteration, names: list[str]) -> list[Part]:
        declared = loops.invariants_in(loops.node_of(loop).body[0])
        if declared is None:
            return []
        shapes: list[Part] = []
        for name in names:
            own = (
                code("tf.convert_to_tensor({name}).shape", name=name)
                if name in loop.carried
                else code("tf.TensorShape([])")
            )
            shapes.append(declared.get(name, own))
        return [Keyword("shape_invariants", code("[{shapes}]", shapes=shapes))]
