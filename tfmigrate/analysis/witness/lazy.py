"""Code that is meant to run only on a first call, so that running only while tracing takes nothing from it."""

from __future__ import annotations

import ast
from collections import defaultdict

from tfmigrate.analysis.interpreter import facts
from tfmigrate.analysis.interpreter.facts import Fact, Guard, Walk
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.program.nodes import last_word
from tfmigrate.analysis.program.scopes import Scope
from tfmigrate.analysis.state import lifetime

# Keras sets this itself once a layer has its weights.
BUILT = frozenset({"built", "_built"})
_COUNTING = ast.BinOp | ast.Lt | ast.LtE | ast.Gt | ast.GtE
_FILLS = ("add", "append", "extend", "update", "setdefault")
_MAX_HOPS = 4  # through names and helpers, from a condition to the test that decides it


class Starts:
    """The conditions of one walk that their own branch turns off, such as `if self.table is None:`."""

    def __init__(self, walk: Walk) -> None:
        self._guards: set[Guard] = set()
        self._handlers: set[ast.AST] = set()
        self._filled: set[str] = set()
        self._callees: dict[ast.AST, set[Scope]] = defaultdict(set)
        self._modules: dict[ast.AST, Module] = {}
        for fact in walk.facts:
            if isinstance(fact, facts.Enter):
                self._callees[fact.node].add(fact.function)
                self._modules[fact.node] = fact.module
            if word := set_by(fact):
                self._filled.update([word] if _fills(fact) else ())
                self._handlers.update(_handlers_of_a_miss(fact, word))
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
        if any(guard in self._guards or not BUILT.isdisjoint(_asked(guard)) for guard in fact.guards):
            return True
        if not self._handlers and not self._filled:
            return False
        sites = [(self._modules[call], call) for call in fact.via if call in self._modules]
        return any(self._is_on_a_first_side(*site) for site in (*sites, (fact.module, fact.node)))

    def _is_on_a_first_side(self, module: Module, node: ast.AST) -> bool:
        if not self._handlers.isdisjoint(module.enclosing(node)):
            return True
        scope = module.scope_of(node).host
        return any(self._at_first(scope, test) is truth for test, truth in _tests_passed(module, node))

    def _at_first(self, scope: Scope, test: ast.expr | None, hops: int = 0) -> bool | None:
        """What a test gives only until the walk has put a key in a container. None for any other test."""
        match test if hops <= _MAX_HOPS else None:
            case ast.Compare(_, [ast.In() | ast.NotIn() as operator], [held]) if (
                word_of(held) in self._filled
            ):
                return isinstance(operator, ast.NotIn)
            case ast.UnaryOp(ast.Not(), operand):
                inner = self._at_first(scope, operand, hops)
                return None if inner is None else not inner
            case ast.BoolOp(operator, operands):
                needed = isinstance(operator, ast.And)
                return needed if any(self._at_first(scope, one, hops) is needed for one in operands) else None
            case ast.Name(name) if len(bindings := scope.bindings.get(name, [])) == 1:
                return self._at_first(scope, lifetime.assigned(scope.module, bindings[0]), hops + 1)
            case ast.Call() as call if len(self._callees[call]) == 1:
                return self._returned_at_first(next(iter(self._callees[call])), hops + 1)
        return None

    def _returned_at_first(self, function: Scope, hops: int) -> bool | None:
        at_first: set[bool | None] = set()
        later: set[bool | None] = set()
        for node in (n for s in function.body for n in flow.walk_own(s) if isinstance(n, ast.Return)):
            if node.value and not isinstance(node.value, ast.Constant):
                at_first.add(self._at_first(function, node.value, hops))
                continue
            tests = _tests_passed(function.module, node)
            is_first = any(self._at_first(function, test, hops) is truth for test, truth in tests)
            (at_first if is_first else later).add(bool(getattr(node.value, "value", None)))
        return at_first.pop() if len(at_first) == 1 and at_first.isdisjoint(later) else None


def _tests_passed(module: Module, node: ast.AST) -> list[tuple[ast.expr, bool]]:
    """Those of its function's `if`s that decide whether it runs, each with what it has to give."""
    found = []
    for statement in (outer for outer in (node, *module.enclosing(node)) if isinstance(outer, ast.stmt)):
        block, parent = module.block(statement), module.parent(statement)
        if isinstance(parent, ast.If):
            found.append((parent.test, block is parent.body))
        for earlier in block[: block.index(statement)]:
            if isinstance(earlier, ast.If) and flow.leaves(earlier.body) != flow.leaves(earlier.orelse):
                found.append((earlier.test, flow.leaves(earlier.orelse)))
    return found


def _fills(fact: Fact) -> bool:
    if isinstance(fact.node, ast.Call):
        return last_word(fact.node.func) in _FILLS
    return not isinstance(getattr(fact.node, "ctx", None), ast.Del)


def _handlers_of_a_miss(store: Fact, word: str) -> list[ast.AST]:
    """`try: return table[key]`, and then under `except KeyError:`, `table[key] = …`"""
    found: list[ast.AST] = []
    for outer in store.module.enclosing(store.node):
        if isinstance(outer, ast.ExceptHandler):
            tried = getattr(store.module.parent(outer), "body", ())
            found += [outer] if any(last_word(n) == word for s in tried for n in ast.walk(s)) else []
    return found


def set_by(fact: Fact) -> str | None:
    """The name or the attribute that a fact gives a value, or adds an item to."""
    return last_word(target_of(fact)) or None


def target_of(fact: Fact) -> ast.AST | None:
    node = fact.node
    if isinstance(fact, facts.Write):
        return without_items(node)
    if isinstance(fact, facts.Call) and isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
        if fact.effect == "mutate" or node.func.attr in ("assign", "assign_add"):
            return without_items(node.func.value)
    return None


def without_items(node: ast.AST) -> ast.AST:
    """`self.table`, of `self.table[key]`."""
    while isinstance(node, ast.Subscript):
        node = node.value
    return node


def word_of(node: ast.AST) -> str:
    return last_word(without_items(node))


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


def is_first_item(module: Module, change: ast.AST) -> bool:
    """It stands under `if not table:`, so a graph that found an item there was traced after it."""
    target = without_items(change)
    for outer in module.enclosing(change) if target is not change else ():
        match outer:
            case ast.If(ast.UnaryOp(ast.Not(), asked), body) if ast.unparse(asked) == ast.unparse(target):
                return any(module.contains(statement, change) for statement in body)
    return False


def _asked(guard: Guard) -> set[str]:
    test = None if guard.repeats else getattr(guard.node, "test", None)
    return words_tested(test) if test else set()


def _asks_if_empty(test: ast.expr) -> bool:
    match test:
        case ast.Compare(ast.Call(ast.Name("len")), [operator], [ast.Constant(bound)]):
            return bound == (1 if isinstance(operator, ast.Lt | ast.GtE) else 0)
    return False


def words_tested(test: ast.expr) -> set[str]:
    """None, of a test that counts, such as `self.seen % 4 == 0`: that comes true again."""
    nodes = list(ast.walk(test))
    if any(isinstance(node, _COUNTING) for node in nodes) and not _asks_if_empty(test):
        return set()
    texts = {node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)}
    return set(filter(None, map(last_word, nodes))) | texts
