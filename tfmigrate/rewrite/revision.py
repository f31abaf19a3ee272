"""A region as edits change it, with the statements that each edit was made for."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

from tfmigrate.analysis.interpreter.interpret import Analysis
from tfmigrate.analysis.interpreter.observed import Observations
from tfmigrate.analysis.program.project import Project
from tfmigrate.analysis.state.region import Region, RegionKey
from tfmigrate.rewrite import apply
from tfmigrate.rewrite.edit import Change, Edit, Outcome


@dataclass(frozen=True)
class Made:
    edit: Edit
    served: tuple[ast.stmt, ...]  # as they now stand
    inserted: tuple[ast.stmt, ...] = ()  # before the region's own statements
    in_python: tuple[ast.stmt, ...] = ()
    is_for_a_test: bool = False  # of an `if`, and so of no use to a graph on one of its sides


@dataclass(frozen=True)
class Revision:
    region: Region
    made: tuple[Made, ...] = ()

    @property
    def edits(self) -> list[Edit]:
        return [made.edit for made in self.made]

    @property
    def labels(self) -> list[str]:
        return [edit.label for edit in self.edits if edit.label]

    @property
    def in_python(self) -> list[ast.stmt]:
        return [statement for made in self.made for statement in made.in_python]

    def after(self, edits: Sequence[Edit]) -> Revision:
        """Raises `Unwritable` if the edits cannot be written where they fall."""
        region = self.region
        applied = apply.applied(region.project, tuple(change for edit in edits for change in edit.changes))
        successors = dict(applied.successors)
        for edit in edits:
            if not edit.serves_inserted or edit.serves is None:
                continue
            # What was done for the statement was done for the work that now leaves it.
            inserted = [
                new for change in edit.changes if change.how == "before" for new in applied.made[change]
            ]
            successors[region.module.statement(edit.serves)] = inserted
        for change in (
            change for edit in edits if edit.outcome is Outcome.BATCHES for change in edit.changes
        ):
            if (
                change.how == "replace"
                and isinstance(change.node, ast.For)
                and change.module is region.module
            ):
                inner = (node for node in ast.walk(change.node) if isinstance(node, ast.stmt))
                successors |= dict.fromkeys(inner, list(applied.made.get(change, ())))
        is_changed = any(change.module is region.module for edit in edits for change in edit.changes)

        def now(statements: Iterable[ast.stmt]) -> tuple[ast.stmt, ...]:
            return tuple(
                new for old in statements for new in (successors.get(old, ()) if is_changed else [old])
            )

        def written(changes: Iterable[Change]) -> tuple[ast.stmt, ...]:
            own = (change for change in changes if change.module is region.module)
            return tuple(new for change in own for new in applied.made.get(change, ()))

        made = [
            replace(old, served=now(old.served), inserted=now(old.inserted), in_python=now(old.in_python))
            for old in self.made
        ]
        for edit in edits:
            home = region.module.statement(edit.serves or region.node)
            is_for_a_test = isinstance(home, ast.If) and edit.serves in set(ast.walk(home.test))
            before = written(change for change in edit.changes if change.how == "before")
            made.append(Made(edit, now([home]), before, written(edit.in_python), is_for_a_test))
        observations = region.analysis.observations.without(edit.retypes for edit in edits if edit.retypes)
        return Revision(_found(applied.project, observations, region.key), tuple(made))


@lru_cache(maxsize=64)  # so that the variants of one region share its walks
def _found(project: Project, observations: Observations, key: RegionKey) -> Region:
    region = Region.find(Analysis(project, observations), key)
    assert region, f"an edit lost {key}"
    return region
