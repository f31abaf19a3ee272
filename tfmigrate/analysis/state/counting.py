"""What a loop over a range counts, however its call is spelled."""

from __future__ import annotations

import ast
from dataclasses import dataclass

from tfmigrate.analysis.interpreter import facts
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.state import spelling
from tfmigrate.analysis.state.region import Region
from tfmigrate.analysis.state.scene import Scene

_RANGES = ("builtins.range", "tensorflow.range")


@dataclass(frozen=True)
class Count:
    """A start of 0 and a step of 1 are None, whether they are written or not."""

    call: ast.Call
    start: ast.expr | None
    limit: ast.expr
    step: ast.expr | None
    is_of_tensors: bool

    @property
    def is_plain(self) -> bool:
        return self.start is None and self.step is None

    @property
    def bounds(self) -> list[ast.expr]:
        """As few arguments as say the same."""
        if self.is_plain:
            return [self.limit]
        return [self.start or self.call.args[0], self.limit, *filter(None, [self.step])]


def of(scene: Scene, loop: facts.Fact) -> Count | None:
    return of_range(scene, loop.module, loop.node.iter) if isinstance(loop.node, ast.For) else None


def of_range(scene: Scene | Region, module: Module, node: ast.AST) -> Count | None:
    name = scene.project.resolve(module, node.func) if isinstance(node, ast.Call) else None
    given = spelling.arguments(node, "start", "limit", "delta") if isinstance(node, ast.Call) else None
    if (
        name not in _RANGES
        or not given
        or not isinstance(node, ast.Call)
        or given.keys() - {"start", "limit", "delta"}
    ):
        return None
    start, limit, step = given.get("start"), given.get("limit"), given.get("delta")
    if limit is None:
        start, limit = None, start
    if limit is None or (step and flow.whole_number(step) != 1 and not node.args[1:]):
        return None
    start = None if start and flow.whole_number(start) == 0 else start
    step = None if step and flow.whole_number(step) == 1 else step
    return Count(node, start, limit, step, name == "tensorflow.range")


def turns(scene: Scene, loop: facts.Fact) -> int:
    """How many iterations it makes; 0 if the code does not say."""
    count = of(scene, loop)
    bounds = [scene.value(bound).constant for bound in count.bounds] if count else []
    if not bounds or not all(type(bound) is int for bound in bounds) or bounds[2:] == [0]:
        return 0
    return len(range(*bounds))
