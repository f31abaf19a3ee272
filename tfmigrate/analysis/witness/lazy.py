"""Code that is meant to run only on a first call, so that running only while tracing takes nothing from it."""

from __future__ import annotations

import ast

from tfmigrate.analysis.interpreter import facts
from tfmigrate.analysis.interpreter.facts import Fact, Guard, Walk
from tfmigrate.analysis.program.module import Module, last_word

# Keras sets this itself once a layer has its weights.
_BUILT = frozenset({"built", "_built"})
_COUNTING = ast.BinOp | ast.Lt | ast.LtE | ast.Gt | ast.GtE


class Starts:
    """The conditions of one walk that their own branch turns off, such as `if self.table is None:`."""

    def __init__(self, walk: Walk) -> None:
        self._guards: set[Guard] = set()
        for fact in walk.facts:
            if word := set_by(fact):
                # `row = table.get(key)`, and then under `if row is None:`, `table[key] = row`
                words = {word, getattr(getattr(fact.module.statement(fact.node), "value", None), "id", word)}
                self._guards.update(guard for guard in fact.guards if _turns_off(guard, word, words))

    def hold_for(self, write: facts.Write) -> bool:
        """The condition asks about the very attribute that is stored."""
        return any(word_of(write.node) in _asked(guard) for guard in write.guards)

    def hold(self, fact: Fact) -> bool:
        if fact.scope.name == "build" or any(
            last_word(getattr(c, "func", None)) == "build" for c in fact.via
        ):
            return True
        return any(guard in self._guards or not _BUILT.isdisjoint(_asked(guard)) for guard in fact.guards)


def set_by(fact: Fact) -> str | None:
    """The name or the attribute that a fact gives a value, or adds an item to."""
    node = fact.node
    if isinstance(fact, facts.Write):
        return word_of(node)
    if isinstance(fact, facts.Call) and isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
        if fact.effect == "mutate" or node.func.attr in ("assign", "assign_add"):
            return word_of(node.func.value)
    return None


def word_of(node: ast.AST) -> str:
    """`table`, of `self.table[key]`."""
    while isinstance(node, ast.Subscript):
        node = node.value
    return last_word(node)


def _turns_off(guard: Guard, stored: str, words: set[str]) -> bool:
    match getattr(guard.node, "test", None):
        case ast.Compare(ast.Name(name), [ast.Is()], [ast.Constant(None)]) if name in words:
            return True
    return stored in _asked(guard)


def is_first_value(module: Module, store: ast.AST) -> bool:
    """It stands under `if self.table is None:`, so it replaces nothing that a graph could have used."""
    for outer in module.enclosing(store):
        match outer:
            case ast.If(ast.Compare(asked, [ast.Is()], [ast.Constant(None)]), body):
                if ast.unparse(asked) == ast.unparse(store) and any(module.contains(s, store) for s in body):
                    return True
    return False


def _asked(guard: Guard) -> set[str]:
    test = None if guard.repeats else getattr(guard.node, "test", None)
    return words_tested(test) if test else set()


def words_tested(test: ast.expr) -> set[str]:
    """None, of a test that counts, such as `self.seen % 4 == 0`: that comes true again."""
    nodes = list(ast.walk(test))
    if any(isinstance(node, _COUNTING) for node in nodes):
        return set()
    texts = {node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)}
    return set(filter(None, map(last_word, nodes))) | texts
