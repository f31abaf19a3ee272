"""Containers and counters that a call changes only for its own use, so that one trace serves as well as many calls."""

from __future__ import annotations

import ast
from collections import defaultdict

from tfmigrate.analysis.interpreter import facts
from tfmigrate.analysis.interpreter.facts import Fact, Walk
from tfmigrate.analysis.program.nodes import last_word
from tfmigrate.analysis.program.project import call_of
from tfmigrate.analysis.state import lifetime
from tfmigrate.analysis.witness import lazy

_ANY_KEY = object()


class Scratch:
    """By the name of the variable or the attribute."""

    def __init__(self, walk: Walk) -> None:
        self._changes: dict[str, dict[ast.AST, Fact]] = defaultdict(dict)
        self._accesses: dict[str, list[Fact]] = defaultdict(list)
        for fact in walk.facts:
            if word := lazy.set_by(fact):
                self._changes[word].setdefault(fact.node, fact)
                self._accesses[word].append(fact)
            elif isinstance(fact, facts.Read) and not _only_leads_to_a_change(fact):
                self._accesses[last_word(fact.node)].append(fact)

    def is_undone(self, word: str) -> bool:
        """The call leaves it as it found it, or empty."""
        changes = list(self._changes[word].values())
        if len(changes) < 2 or not _conditions(changes[-1]) <= _conditions(changes[0]):
            return False
        if _method(changes[-1]) == "clear" or _puts_back(changes[-1], changes[0]):
            return True
        open_changes: list[Fact] = []
        for change in changes:
            if open_changes and _reverses(change, open_changes[-1]):
                open_changes.pop()
            else:
                open_changes.append(change)
        return not open_changes

    def is_refilled(self, word: str) -> bool:
        """The call reads items of it, and only those that it has put there itself."""
        accesses = self._accesses[word]
        if not any(isinstance(fact, facts.Read) for fact in accesses):
            return False
        if _method(accesses[0]) == "clear":
            return all(_conditions(accesses[0]) <= _conditions(fact) for fact in accesses)
        stored: set[object] = set()
        for fact in accesses:
            if isinstance(fact, facts.Read):
                key = _key_read(fact)
                if not stored or stored.isdisjoint({key, _ANY_KEY}) and key is not _ANY_KEY:
                    return False
            elif isinstance(fact.node, ast.Subscript) and not _is_augmented(fact):
                stored.add(_key(fact.node.slice))
            else:
                return False
        return True


def _only_leads_to_a_change(read: facts.Read) -> bool:
    match parent := read.module.parent(read.node):
        case ast.Subscript(holder, _, ast.Store() | ast.Del()):
            return holder is read.node
        case ast.Attribute(_, "append" | "extend" | "clear"):
            return call_of(read.module, parent) is not None
    return False


def _key(node: ast.expr) -> object:
    return node.value if isinstance(node, ast.Constant) else _ANY_KEY


def _key_read(read: facts.Read) -> object:
    match parent := read.module.parent(read.node):
        case ast.Subscript(holder, index) if holder is read.node:
            return _key(index)
        case ast.Attribute(_, "get") if (call := call_of(read.module, parent)) and call.args:
            return _key(call.args[0])
    return _ANY_KEY


def _method(fact: Fact) -> str:
    return last_word(fact.node.func) if isinstance(fact.node, ast.Call) else ""


def _is_augmented(fact: Fact) -> bool:
    return isinstance(fact.module.parent(fact.node), ast.AugAssign)


def _conditions(fact: Fact) -> set[ast.AST]:
    return {guard.node for guard in fact.guards if not isinstance(guard.node, ast.Try)}


def _reverses(later: Fact, earlier: Fact) -> bool:
    if _conditions(later) != _conditions(earlier):
        return False
    if isinstance(later.node, ast.Call):
        return (_method(earlier), _method(later)) == ("append", "pop") and not later.node.args
    first, second = earlier.module.parent(earlier.node), later.module.parent(later.node)
    if not isinstance(first, ast.AugAssign) or not isinstance(second, ast.AugAssign):
        return False
    are_opposite = {type(first.op), type(second.op)} == {ast.Add, ast.Sub}
    return are_opposite and ast.dump(first.value) == ast.dump(second.value)


def _puts_back(last: Fact, first: Fact) -> bool:
    """`self.mode = old`, where `old = self.mode` came before the first change."""
    module, source = last.module, lifetime.assigned(last.module, last.node)
    if not isinstance(source, ast.Name) or first.scope is not last.scope:
        return False
    match last.scope.bindings.get(source.id):
        case [binding] if saved := lifetime.assigned(module, binding):
            is_earlier = module.statement(binding).lineno <= module.statement(first.node).lineno
            return is_earlier and ast.unparse(saved) == ast.unparse(last.node)
    return False
