"""What a rule is, and the repairs that it can ask for."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Never

from tfmigrate.analysis.interpreter.facts import Fact, Guard
from tfmigrate.analysis.state.answers import Site
from tfmigrate.analysis.state.scene import Scene
from tfmigrate.analysis.witness.inspection import Inspection
from tfmigrate.analysis.witness.order import Order
from tfmigrate.analysis.witness.runs import Witness
from tfmigrate.boundary.cores import Convert, Core, Key, Restore
from tfmigrate.rewrite.edit import EagerWhen, Edit
from tfmigrate.rewrite.refusal import Refusal


@dataclass(frozen=True)
class Pass:
    """The graph takes this name as an argument, and does not close over it."""

    name: str


@dataclass(frozen=True)
class Note:
    """A difference that the report states. With `own_seed`, each trace of the graph takes a seed of its own."""

    text: str
    own_seed: bool = False


@dataclass(frozen=True)
class Detour:
    """A call runs eagerly if these conditions would lead it to the code. `barrier` is a test that lets no run get there."""

    guards: tuple[Guard, ...]
    barrier: Site | None = None


Repair = Edit | Pass | Convert | Restore | Key | EagerWhen | Note | Detour


@dataclass(frozen=True)
class Hazard:
    """Without a repair, the code stays in Python, and the planner moves as much as it can away from it.

    `silent` marks what goes wrong without an error, and so counts even in a callee that is a `tf.function` already.
    `optional` marks a repair that only gains speed.
    `last_resort` marks one that often goes away once the others have moved the graph's boundary.
    `unsteady` says that the fact's value differs from call to call.
    `moves` says that it is a feed or a drain: the code is right wherever Python runs it on each call. A key, a note, or
    an edit that `is_second_best`, is then only for where it cannot be moved.
    """

    fact: Fact
    message: str
    repair: Repair | Refusal | None = None
    silent: bool = False
    optional: bool = False
    last_resort: bool = False
    unsteady: bool = False
    moves: bool = False
    is_second_best: bool = False
    refusal: Refusal | None = None

    def __post_init__(self) -> None:
        if isinstance(self.repair, Refusal):
            vars(self).update(repair=None, refusal=self.repair)


@dataclass(frozen=True)
class Bug:
    """In a graph that the project has already. It is an error only with a witness.

    For a lost effect, which happens while tracing and never again, the witness is a second call. That is sought for
    the rule, if it `is_sure`. `cause` is the write, where the fact is only a read that it spoils.
    """

    fact: Fact
    message: str
    witness: Witness | None = None
    cause: Site | None = None
    is_lost_effect: bool = False
    is_sure: bool = True
    advice: str = ""

    @staticmethod
    def lost(fact: Fact, message: str, is_sure: bool = True) -> Bug:
        return Bug(fact, message, is_lost_effect=True, is_sure=is_sure)

    @staticmethod
    def frozen(fact: Fact, order: Order, what: str = "the value that it had") -> Bug:
        module, node = cause = order.write.module, order.write.node
        message = f"{fact.code} keeps {what} at trace time, but {module.place(node)} changes it"
        if order.witness is None:
            return Bug(fact, f"{message}, if that runs after a first call.", cause=cause)
        first = (
            f" after the call at {order.run.module.place(order.run.node)}" if order.run else " during `fit`"
        )
        return Bug(fact, f"{message}{first}.", order.witness, cause)


def _none(*_: object) -> Iterable[Never]:
    return ()


@dataclass(frozen=True)
class Rule:
    """`find` looks at a region's code, `at_boundary` at what enters and leaves one graph, and `bugs` at a graph
    that the project has already.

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
    follows: bool = (
        False  # its hazards come from other code's staying in Python, which is the cause to report
    )
    goes_first: bool = False  # its edits change what the other rules would find
    find: Callable[[Scene], Iterable[Hazard]] = _none
    at_boundary: Callable[[Scene, Core], Iterable[Hazard]] = _none
    bugs: Callable[[Inspection], Iterable[Bug]] = _none
