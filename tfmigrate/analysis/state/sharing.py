"""The containers that a region changes in place, and every expression that may mean one of them."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Iterable, Iterator

from tfmigrate.analysis.interpreter import facts, values
from tfmigrate.analysis.interpreter.facts import Fact, Walk
from tfmigrate.analysis.interpreter.interpret import Analysis
from tfmigrate.analysis.interpreter.values import Kind
from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.state import escape
from tfmigrate.semantics import models

ANY_CONTAINER = "<any container>"
ANY_ARRAY = "<any array>"
_NOT_ARRAYS = values.MUTABLE - {Kind.ARRAY}


class Sharing:
    """Each changed container gets a word, which a footprint holds as it does a name."""

    def __init__(self, analysis: Analysis, walk: Walk) -> None:
        self._values = walk.values
        self._written: dict[ast.AST, set[str]] = defaultdict(set)
        self._read: dict[ast.AST, set[str]] = defaultdict(set)
        self.has_unseen_code = any(walk.calls("next", "unknown"))
        # A survey moves nothing.
        changes = (
            [] if analysis.is_survey else [(f, target) for f in walk.facts for target in _targets(walk, f)]
        )
        places = {(fact.module, fact.node, target): None for fact, target in changes}
        for number, (module, node, target) in enumerate(places):
            self._add(analysis, module, node, target, f"<container {number}>")

    def _add(self, analysis: Analysis, module: Module, node: ast.AST, target: ast.AST, word: str) -> None:
        # An array shares its numbers with its slices, where a list's items are objects of their own.
        is_array = self._values.get(target, values.UNKNOWN).may_be(Kind.ARRAY)
        search = escape.Search(analysis)
        found = search.contents(module, target) if is_array else search.attributes(module, target)
        self._written[node].add(word)
        if found.lost:
            self._written[node].add(ANY_CONTAINER)
            if not self._is_changed_itself(module, target):
                self._written[node].add(ANY_ARRAY)
        for other, alias in found.names:
            if alias in self._values and self._shows_contents(other, alias):
                self._read[alias].add(word)

    def _is_changed_itself(self, module: Module, target: ast.AST) -> bool:
        """A list's own method leaves the arrays in it as they are. A function that is given the list may not."""
        is_holder = isinstance(module.parent(target), ast.Attribute | ast.Subscript)
        return is_holder and self._values.get(target, values.UNKNOWN).only(_NOT_ARRAYS)

    def _shows_contents(self, module: Module, node: ast.AST) -> bool:
        """An object that only holds the container does not: its attribute is an expression of its own."""
        is_indexed = isinstance(module.parent(node), ast.Subscript)
        return is_indexed or self._values[node].holds(values.MUTABLE, Kind.VIEW, Kind.UNKNOWN)

    def read_by(self, nodes: Iterable[ast.AST]) -> set[str]:
        found: set[str] = set()
        for node in nodes:
            found.update(self._read.get(node, ()))
            value = self._values.get(node, values.NOTHING)
            if value.holds(_NOT_ARRAYS):
                found.add(ANY_CONTAINER)
            if value.holds(Kind.ARRAY):
                found.add(ANY_ARRAY)
        return found

    def written_by(self, fact: Fact) -> set[str]:
        return self._written.get(fact.node, set()) if isinstance(fact, facts.Write | facts.Call) else set()


def _targets(walk: Walk, fact: Fact) -> Iterator[ast.AST]:
    """The expressions whose values a fact may change in place."""
    node = fact.node
    if isinstance(fact, facts.Write) and fact.holder:
        # Another object may be a container too, whose items are its attributes.
        is_of_keras = isinstance(node, ast.Attribute) and fact.holder.only(values.KERAS)
        if isinstance(node, ast.Subscript | ast.Attribute) and not is_of_keras:
            yield node.value
        if walk.values.get(node, values.NOTHING).may_be(values.MUTABLE):  # the target of `+=`
            yield node
    elif isinstance(fact, facts.Call) and isinstance(node, ast.Call) and fact.effect not in ("op", "draw"):
        operands = _written_operands(fact, node)
        yield from (
            operand for operand in operands if walk.values.get(operand, values.NOTHING).holds(values.MUTABLE)
        )


def _written_operands(call: facts.Call, node: ast.Call) -> Iterator[ast.AST]:
    if call.receiver is None:
        possible = [models.of_function(call.name)]
    else:
        possible = [
            models.of_method(kind, call.name.lstrip(".")) for kind in call.receiver.kinds - {Kind.NONE}
        ]
        if call.effect in ("mutate", "unknown") and isinstance(node.func, ast.Attribute):
            yield node.func.value
    keyed: list[tuple[int | str, ast.expr]] = [
        *enumerate(node.args),
        *((keyword.arg or "**", keyword.value) for keyword in node.keywords),
    ]
    for key, operand in keyed:
        if any(model.may_write(key) for model in possible):
            yield operand
