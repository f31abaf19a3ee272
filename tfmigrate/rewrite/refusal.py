"""Why an edit cannot be made, and where."""

from __future__ import annotations

import ast
import functools
from collections.abc import Callable
from typing import Literal, ParamSpec, TypeVar

from tfmigrate.analysis.program.module import Module
from tfmigrate.results import Place

P = ParamSpec("P")
T = TypeVar("T")


class Refusal(Exception):
    """Raised where it is found, and returned by a `refusing` function. It is false, as the missing edit would be.

    `reason` is a sentence for the user, in which `{code}` stands for the node.
    """

    def __init__(self, module: Module, node: ast.AST, reason: str) -> None:
        self.module, self.node, self._reason = module, node, reason

    def __bool__(self) -> Literal[False]:
        return False

    @property
    def place(self) -> Place:
        return self.module.place(self.node)

    @property
    def reason(self) -> str:
        return self._reason.replace("{code}", f"`{self.module.as_written(self.node)}`")

    def said_at(self, place: Place) -> str:
        """With its own place, if that is another line."""
        own = self.place
        is_there = (own.path, own.cell, own.line) == (place.path, place.cell, place.line)
        return self.reason if is_there else f"{own}: {self.reason}"


def refusing(function: Callable[P, T]) -> Callable[P, T | Refusal]:
    @functools.wraps(function)
    def attempt(*args: P.args, **kwargs: P.kwargs) -> T | Refusal:
        try:
            return function(*args, **kwargs)
        except Refusal as refusal:
            return refusal.with_traceback(None)

    return attempt
