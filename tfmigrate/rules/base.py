"""What a rule is, and the repairs that it can ask for."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from tfmigrate.analysis.interpreter.facts import Fact
from tfmigrate.analysis.state.scene import Scene
from tfmigrate.rewrite.cores import Convert, Core, EagerWhen, Key, Restore
from tfmigrate.rewrite.edit import Edit


@dataclass(frozen=True)
class Pass:
    """The graph takes this name as an argument, and does not close over it."""

    name: str


@dataclass(frozen=True)
class Note:
    """A difference that the report states. Only one graph in a program may carry an `exclusive` one."""

    text: str
    exclusive: bool = False


Repair = Edit | Pass | Convert | Restore | Key | EagerWhen | Note


@dataclass(frozen=True)
class Hazard:
    """Without a repair, the code stays in Python, and the planner moves as much as it can away from it.

    `silent` marks what goes wrong without an error, and so is a live bug in an existing `tf.function`.
    `optional` marks a repair that only gains speed. `otherwise` takes the place of an edit that turns out useless.
    `last_resort` marks one that often goes away once the others have moved the graph's boundary.
    `unsteady` says that the fact's value differs from call to call.
    """

    fact: Fact
    message: str
    repair: Repair | None = None
    silent: bool = False
    optional: bool = False
    otherwise: Repair | None = None
    last_resort: bool = False
    unsteady: bool = False


def _none(*_: object) -> Iterable[Hazard]:
    return ()


@dataclass(frozen=True)
class Rule:
    """`find` looks at a region's code, and `at_boundary` at what enters and leaves one graph.

    `example` is a program whose `step` has the hazard; `tf` and `np` are imported. `by_hand` is its repair, where
    the planner has none. `harmless` is a program much like it whose `step` does not have the hazard.
    """

    name: str
    summary: str
    reason: str
    advice: str
    example: str
    harmless: str
    by_hand: str = ""
    goes_first: bool = False  # its edits change what the other rules would find
    find: Callable[[Scene], Iterable[Hazard]] = _none
    at_boundary: Callable[[Scene, Core], Iterable[Hazard]] = _none
