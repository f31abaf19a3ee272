"""A plan: one way to convert one region, and what the judge has to know of it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import astuple, dataclass, field, replace

from tfmigrate.analysis.interpreter.interpret import Analysis
from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.program.project import Project
from tfmigrate.analysis.state.region import Region, RegionKey
from tfmigrate.results import Finding, Side
from tfmigrate.rewrite import apply
from tfmigrate.rewrite.edit import Outcome
from tfmigrate.rewrite.refusal import Refusal


@dataclass(frozen=True)
class Needs:
    """What timing and verification have to allow for."""

    compiles: bool = False  # its first call may take long, and its random generators are its own
    is_plain_python: bool = False  # it makes no graph, so even the shortest call may gain

    def __or__(self, other: Needs) -> Needs:
        return Needs(*(own or theirs for own, theirs in zip(astuple(self), astuple(other), strict=True)))


@dataclass(frozen=True, eq=False)
class Plan:
    """With no `edited` project, nothing can be converted and `findings` says why."""

    region: Region
    edited: Project | None = None
    labels: tuple[str, ...] = ()  # of its edits, for the report alone
    notes: tuple[str, ...] = ()
    findings: tuple[Finding, ...] = ()
    refusal: Refusal | None = None  # of a lever that could not write it
    levers: frozenset[str] = frozenset()  # that were tried, by which the same plan can be made again
    pulled: frozenset[str] = frozenset()  # those of them that made a difference
    needs: Needs = Needs()
    outcomes: frozenset[Outcome] = frozenset()
    weight: int = 0  # of the work that is now in a graph
    coverage: float = 0.0  # roughly what part of the region's work that is, by how often each line ran
    own_weight_left: int = 0  # of the work in the region's own lines that stays eager
    lines: frozenset[tuple[str, int]] = frozenset()  # the user's, that now run in a graph or are gone
    sides: Mapping[int, Side] = field(
        default_factory=dict
    )  # of the region's own lines, as the user numbers them
    functions: tuple[str, ...] = ()  # new ones
    covered: frozenset[RegionKey] = frozenset()  # the functions and loops that are now in a graph, or gone
    retyped: tuple[str, ...] = ()  # names that now hold something other than the workload showed
    draws: bool = False
    shapes: int = 0  # how many an input had, if that is more than a few
    compared: tuple[
        Region, ...
    ] = ()  # all at which it has to be verified, if that is more than its own region
    was_eager: frozenset[str] = frozenset()  # functions with a `tf.function` that had no effect until now

    def followed_by(self, other: Plan) -> Plan:
        """`other` was made for the project as this one leaves it."""
        return replace(
            self,
            edited=other.project,
            labels=tuple(dict.fromkeys(self.labels + other.labels)),
            notes=tuple(dict.fromkeys(self.notes + other.notes)),
            needs=self.needs | other.needs,
            lines=self.lines | other.lines,
            functions=self.functions + other.functions,
            covered=self.covered | other.covered | {other.region.key},
            retyped=self.retyped + other.retyped,
            draws=self.draws or other.draws,
        )

    @property
    def project(self) -> Project:
        """As the plan leaves it."""
        return self.edited or self.region.project

    @property
    def modules(self) -> list[Module]:
        """Those that it changes, in their new form."""
        return apply.changed(self.region.project, self.project)

    @property
    def texts(self) -> dict[str, str]:
        return {module.path: module.text for module in self.modules}

    def analysis(self) -> Analysis:
        """Of the project as the plan leaves it."""
        return Analysis(self.project, self.region.analysis.observations.without(self.retyped))
