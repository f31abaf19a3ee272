"""The checks in a region that can raise, and what the rest of the program can see once one has."""

from __future__ import annotations

import ast
import builtins

from tfmigrate.analysis.interpreter import facts
from tfmigrate.analysis.interpreter.facts import Fact
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.program.nodes import last_word
from tfmigrate.analysis.state import handlers, lifetime
from tfmigrate.analysis.state.region import Region

_TENSOR_CHECKS = ("tensorflow.debugging.assert", "tensorflow.debugging.Assert", "tensorflow.assert_")
_OTHER_TENSOR_CHECKS = ("tensorflow.debugging.check_numerics", "tensorflow.Assert", "tensorflow.ensure_shape")
_EXITS = ("sys.exit", "builtins.exit", "builtins.quit")
_FROM_OUTSIDE = frozenset({"KeyboardInterrupt", "SystemExit", "GeneratorExit"})


def is_check(fact: Fact) -> bool:
    if isinstance(fact, facts.Syntax):
        return isinstance(fact.node, ast.Raise | ast.Assert)
    return is_tensor_check(fact) or (isinstance(fact, facts.Call) and fact.name in _EXITS)


def is_tensor_check(fact: Fact) -> bool:
    """An op that raises when the graph runs."""
    if not isinstance(fact, facts.Call):
        return False
    return fact.name.startswith(_TENSOR_CHECKS) or fact.name in _OTHER_TENSOR_CHECKS


def handled(region: Region) -> set[str]:
    """The errors of the region's own that some caller handles."""
    return region.caught - _FROM_OUTSIDE


def is_survived(region: Region, check: Fact) -> bool:
    """Some code can run after the check has raised: a handler, a `finally`, a later cell or a library's user."""
    if region.module.source.is_notebook or lifetime.is_public(region.analysis, region.scope):
        return True
    raised = _raised(check)
    if raised is None:
        return bool(handled(region))
    return not region.caught.isdisjoint({*raised, "Exception", handlers.EVERYTHING})


def _raised(check: Fact) -> list[str] | None:
    """The names under which it can be caught; None if there is no telling."""
    if isinstance(check, facts.Call):
        return ["SystemExit"] if check.name in _EXITS else ["InvalidArgumentError", "OpError", "ValueError"]
    if isinstance(check.node, ast.Assert):
        return ["AssertionError"]
    error = getattr(check.node, "exc", None)
    name = last_word(error.func if isinstance(error, ast.Call) else error)
    return [name] if isinstance(getattr(builtins, name, None), type) else None


def names_seen(region: Region, statement: ast.stmt) -> set[str]:
    """The names that some code may read after the statement has raised."""
    names = flow.live_on_error(region.module, statement)
    if region.caught or names:
        names |= flow.shared(region.module, region.scope)
    return names


def may_fail_unannounced(region: Region, statement: ast.stmt) -> bool:
    """A lookup, a call or a division, where some caller handles an error."""
    if not handled(region):
        return False
    return any(
        isinstance(node, ast.Subscript | ast.Call | ast.Div | ast.FloorDiv) for node in ast.walk(statement)
    )
