"""What a lever is: a rewrite that is never needed for a right result, and is kept only where it measures faster."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Protocol

from tfmigrate.analysis.interpreter.facts import Fact
from tfmigrate.analysis.interpreter.interpret import Analysis
from tfmigrate.analysis.program.project import Project
from tfmigrate.analysis.state.graphs import Graph, Option
from tfmigrate.analysis.state.region import Region, RegionKey
from tfmigrate.analysis.state.scene import Aim, Scene, Setting
from tfmigrate.boundary.cores import Layout
from tfmigrate.boundary.render import Rendering
from tfmigrate.results import Timing
from tfmigrate.rewrite.edit import Edit
from tfmigrate.rewrite.plans import Needs, Plan
from tfmigrate.rewrite.refusal import Refusal


class Tried(Enum):
    ALWAYS = auto()  # in the plainest variant, and so also when nothing is timed
    COMBINED = auto()  # in every combination with the others of its kind
    BY_ITSELF = auto()  # only as its own hooks ask


class Search(Protocol):
    """The hunt for one region's variants, as a lever sees it."""

    @property
    def region(self) -> Region: ...

    @property
    def setting(self) -> Setting: ...

    @property
    def found(self) -> Sequence[Plan]:
        """So far. The first is the plainest."""

    @property
    def usual(self) -> Sequence[Lever]:
        """The levers that are always tried."""

    def allows(self, lever: Lever) -> bool: ...

    def plan(self, *levers: Lever, region: Region | None = None, improve: bool = True) -> Plan: ...


@dataclass(frozen=True)
class Sequel:
    """A change on top of a conversion. It is timed and verified against `baseline`, at that one's `region`."""

    plan: Plan
    baseline: Project
    region: RegionKey
    calls: int  # of the converted region, in one run of `region`
    least_gain: float


@dataclass(frozen=True)
class Examples:
    """Programs for whose function `step` the lever is pulled, or is not. `tf` and `np` are imported."""

    fires: tuple[str, ...]
    quiet: tuple[str, ...]


def _nothing(*_: object) -> tuple[()]:
    return ()


def _none(*_: object) -> None:
    return None


def _always(*_: object) -> bool:
    return True


@dataclass(frozen=True, eq=False)
class Lever:
    """Every hook is optional.

    While a plan is made with the lever:
    - `edits` are made before any rule's, each for the code of its fact, and `explain` prints its refusals;
    - the statements that it `keeps_eager` stay in Python;
    - any of its `objections` to the facts inside the graph means that there is no such plan;
    - `option` is added to the decorator, given the facts inside the graph;
    - `write` takes the place of the usual rendering.

    While a region's variants are sought:
    - `improve` may replace any plan, given a way to make the same plan with one more lever;
    - `variants` adds plans of its own;
    - `admits` may drop any plan, given all of them.

    Afterwards, `sequels` builds on an accepted plan, if `suits` its timing and number of calls. `for_graph` plans
    for a `tf.function` that the user wrote. `for_project` comes last, and plans for code that is no region.
    """

    name: str
    summary: str
    examples: Examples
    rank: int  # lower ones edit first, and are tried first
    tried: Tried = Tried.BY_ITSELF
    aim: Aim = Aim()
    needs: Needs = Needs()
    goes_first: bool = False  # its `variants` are preferred to the plainest plan, also where nothing is timed
    note: str = ""  # for the report, where it is pulled
    waived_with: str = ""  # the rule whose `ignore` also keeps its edits away, and overrules its objections
    objection: str = ""  # what `explain` says before the code of one
    edits: Callable[[Scene], Iterable[tuple[Fact, Edit | Refusal]]] = _nothing
    keeps_eager: Callable[[Scene], Iterable[ast.stmt]] = _nothing
    objections: Callable[[Scene, Sequence[Fact]], Iterable[Fact]] = _nothing
    option: Callable[[Scene, Sequence[Fact]], Option | None] = _none
    write: Callable[[Scene, Layout, Sequence[Option]], Rendering | Refusal] | None = None
    improve: Callable[[Plan, Callable[[Lever], Plan]], Plan | None] = _none
    variants: Callable[[Search], Iterable[Plan]] = _nothing
    admits: Callable[[Plan, Sequence[Plan]], bool] = _always
    suits: Callable[[Timing, float], bool] = _always
    sequels: Callable[[Search, Plan], Iterable[Sequel]] = _nothing
    for_graph: Callable[[Region, Graph], Plan | None] = _none
    for_project: Callable[[Analysis, Sequence[str], Setting], Iterable[Plan]] = _nothing

    @property
    def has_edits(self) -> bool:
        return self.edits is not _nothing
