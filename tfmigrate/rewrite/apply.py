"""Carry changes out, and combine projects that were each edited from the same one."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.program.project import Project
from tfmigrate.errors import CannotProceed
from tfmigrate.rewrite import code
from tfmigrate.rewrite.edit import Change, Unwritable
from tfmigrate.source import lines


@dataclass(frozen=True)
class Applied:
    project: Project
    successors: Mapping[ast.AST, list[ast.stmt]]  # what each old statement, moved or replaced, has become
    made: Mapping[Change, list[ast.stmt]]  # the statements that each change wrote


@lru_cache(maxsize=64)  # the variants of one region mostly begin with the same edits
def applied(project: Project, changes: tuple[Change, ...]) -> Applied:
    # libcst takes half a second to import, and a command that plans nothing does without it.
    from tfmigrate.rewrite.tree import writing

    by_module: dict[Module, list[Change]] = defaultdict(list)
    for change in dict.fromkeys(changes):
        _require_builtins(change)
        by_module[change.module].append(change)
    modules = []
    successors: dict[ast.AST, list[ast.stmt]] = {}
    made: dict[Change, list[ast.stmt]] = {}
    for module, own in by_module.items():
        try:
            written = writing.rewritten(module, own)
        except CannotProceed as error:
            raise Unwritable(str(error)) from error
        modules.append(written.module)
        successors |= written.successors
        made |= written.made
    return Applied(project.edited(modules), successors, made)


def _require_builtins(change: Change) -> None:
    scope = change.module.scope_of(change.node)
    for name in code.builtins_in(change.parts):
        if scope.lookup(name):
            raise Unwritable(f"`{name}` is not the builtin here")


def changed(base: Project, edited: Project) -> list[Module]:
    """The modules of `edited` whose text is new."""
    others = [module for path, module in edited.modules.items() if module is not base.modules[path]]
    return [module for module in others if module.text != base.modules[module.path].text]


class Merge:
    """Takes in edited forms of one project."""

    def __init__(self, base: Project) -> None:
        self._base = base
        self._hunks: dict[str, list[lines.Hunk]] = defaultdict(list)

    def clashes_with(self, edited: Project) -> bool:
        for path, hunks in self._of(edited).items():
            if any(hunk.overlaps(other) for hunk in hunks for other in self._hunks.get(path, ())):
                return True
        return False

    def add(self, edited: Project) -> None:
        for path, hunks in self._of(edited).items():
            self._hunks[path] += hunks

    def _of(self, edited: Project) -> dict[str, list[lines.Hunk]]:
        return {
            module.path: lines.hunks(self._base.modules[module.path].rows, module.rows)
            for module in changed(self._base, edited)
        }

    def project(self) -> Project:
        modules = [self._base.modules[path] for path in self._hunks]
        return self._base.edited(_patched(module, self._hunks[module.path]) for module in modules)


def _patched(module: Module, hunks: Sequence[lines.Hunk]) -> Module:
    return module.edited(lines.patched(module.rows, hunks))


def merged(base: Project, edited: Iterable[Project]) -> Project:
    merge = Merge(base)
    for project in edited:
        merge.add(project)
    return merge.project()
