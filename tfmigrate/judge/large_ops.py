"""Work that no graph makes faster, and that need not be timed to show it."""

from __future__ import annotations

import ast

from tfmigrate.analysis.interpreter import facts
from tfmigrate.analysis.program.nodes import last_word
from tfmigrate.analysis.state.region import Region

_NEARLY_ALL, _FEW_OPS, _ENOUGH_SAMPLED_SECONDS = 0.9, 8, 0.5
_PRODUCTS = ("matmul", "tensordot", "einsum")


def why_no_gain(region: Region) -> str:
    """Why no graph can gain, where that needs no timing: dispatch is next to nothing, and XLA has nothing to fuse."""
    work, activity = region.activity.work, region.activity
    share = work.get("compute", 0.0) / max(sum(work.values()), 1e-9)
    if (
        share < _NEARLY_ALL
        or sum(work.values()) < _ENOUGH_SAMPLED_SECONDS
        or activity.ops > _FEW_OPS * activity.runs
    ):
        return ""
    ops = list(region.walk.of(facts.Work))
    light = [fact for fact in ops if not _is_a_product(fact.node)]
    if (
        len(light) > 1
        or len(light) == len(ops)
        or any(guard.repeats for fact in ops for guard in fact.guards)
    ):
        return ""
    return f"{share:.0%} of its time is arithmetic in a few large ops, which a graph does not make faster."


def _is_a_product(node: ast.AST) -> bool:
    is_operator = isinstance(getattr(node, "op", None), ast.MatMult)
    return is_operator or (isinstance(node, ast.Call) and last_word(node.func) in _PRODUCTS)
