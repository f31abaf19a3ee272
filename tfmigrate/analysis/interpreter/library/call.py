"""One call of a library, and what the treatment of every such call shares."""

from __future__ import annotations

import ast
from dataclasses import dataclass

from tfmigrate.analysis.interpreter import facts, values
from tfmigrate.analysis.interpreter.observed import FEW_VALUES
from tfmigrate.analysis.interpreter.values import Kind, Value
from tfmigrate.analysis.interpreter.walker import Arguments, Walker
from tfmigrate.semantics.kinds import Effect
from tfmigrate.semantics.model import Key, Model

_NOT_CALLED_BACK = ("build", "__init__", "compute_output_shape", "get_config")
_LAST_IS_DRAWN = {"random.randint": True, "random.randrange": False, "numpy.random.randint": False}


@dataclass(frozen=True)
class LibraryCall:
    """`name` is as in `facts.Call`."""

    w: Walker
    node: ast.AST
    name: str
    model: Model
    arguments: Arguments
    receiver: Value | None = None

    @property
    def word(self) -> str:
        return self.name.rpartition(".")[2]

    @property
    def given(self) -> list[Value]:
        """Every argument, with whatever `*args` and `**kwargs` may add."""
        found = [value for _, value in self.arguments.each()]
        if self.arguments.spread:
            found.append(self.arguments.spread)
        return found

    @property
    def observed(self) -> Value | None:
        # A function that is called through `map` or the like has no call of its own in the source.
        return self.w.observed(self.node) if isinstance(self.node, ast.Call) else None

    @property
    def writes_an_argument(self) -> bool:
        return any(
            self.model.may_write(key) and not value.only(Kind.NONE) for key, value in self.arguments.each()
        )

    def source(self, key: Key) -> ast.AST:
        return self.arguments.nodes.get(key, self.node)

    def consume(self, role: str) -> None:
        for key, value in self.arguments.each():
            self.w.use(self.source(key), value, role)

    def python_result(self, default: Value) -> Value:
        """What the workload showed, or else `default`. It comes from wherever the arguments do."""
        origins = self.arguments.origins | (self.receiver.origins if self.receiver else frozenset())
        return (self.observed or default).but(origins=origins, fresh=True)

    def apply_functions(self, to: Value, staged: bool = False) -> Value:
        """Walk the functions among the arguments, as if they were called on `to`. Gives what they return."""
        results = []
        for key, value in self.arguments.each():
            for leaf in value.leaves():
                if self._is_called(key, leaf):
                    with self.w.guarded(self.node, staged, repeats=True):
                        results.append(self.w.call(self.node, leaf, Arguments(spread=to)))
        return values.join_all(results)

    def _is_called(self, key: Key, value: Value) -> bool:
        if value.only(Kind.NONE, Kind.DTYPE) or key == "dtype":
            return False
        if self.model.may_call(key):
            return True
        # An op has no use for a function but to call it.
        return self.model.effect in ("op", "draw") and value.may_be(Kind.FUNCTION, values.KERAS)

    def _has_few_outcomes(self) -> bool:
        """It draws one of so few Python values that each can have a trace."""
        given, is_plain = self.arguments.positional, not self.arguments.keywords
        if self.name == "random.choice" and len(given) == 1:
            return given[0].items is not None and given[0].fresh and len(given[0].items) <= FEW_VALUES
        ends = [value.constant for value in given if value.is_constant and value.only(Kind.INT)]
        if self.name not in _LAST_IS_DRAWN or not is_plain or not 0 < len(ends) == len(given) < 3:
            return False
        return len(range(*ends)) + _LAST_IS_DRAWN[self.name] <= FEW_VALUES

    def record(self, result: Value, effect: Effect | None = None) -> Value:
        effect = effect or self.model.effect
        if effect in ("random", "clock", "leave"):
            result = result.but(varies=not self._has_few_outcomes(), origins=result.origins | {self.node})
        if self.name == "random.choice" and self._has_few_outcomes():
            result = result.but(fresh=any(item.fresh for item in self.arguments.positional[0].items or ()))
        arguments = self.arguments
        keywords = arguments.keywords
        if arguments.spread and "seed" in self.model.seed:
            keywords = {"seed": arguments.spread, **keywords}
        details = (self.name, effect, self.receiver, tuple(arguments.positional), keywords, result)
        self.w.note(facts.Call, self.node, *details, self.model)
        return result


def for_arguments(model: Model, arguments: Arguments) -> Model:
    return model if arguments.spread else model.given([key for key, _ in arguments.each()])


def follow_callbacks(w: Walker, node: ast.AST) -> None:
    """Walk the project's functions that a library was seen to call from here."""
    callbacks = w.observations.callbacks(w.module, node)
    if not w.recording or not callbacks:
        return
    entered = {fact.function.ref for fact in w.walk.of(facts.Enter) if fact.top is w.top}
    for ref in sorted(callbacks - entered):
        function = w.project.scope(ref)
        if function and function.name not in _NOT_CALLED_BACK:
            w.call(node, values.of(Kind.FUNCTION, refs=frozenset({ref})), Arguments(spread=values.UNKNOWN))
