"""Edits as splices into the text of modules, so that everything else keeps its bytes."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from tfmigrate.analysis.program.module import Module, position
from tfmigrate.analysis.program.project import Project
from tfmigrate.rewrite import text

_USUAL_ALIASES = {"tensorflow": ("tf", "tensorflow"), "sys": ("sys",), "numpy": ("np", "numpy")}


@dataclass(frozen=True)
class Splice:
    path: str
    start: int
    end: int
    text: str

    def overlaps(self, other: Splice) -> bool:
        return self != other and self.path == other.path and self.start < other.end and other.start < self.end


@dataclass(frozen=True)
class Edit:
    """A change that keeps what the code does eagerly, made so that the code at `serves` can run in a graph.

    If that code stays eager after all, the edit is dropped. `serves_inserted` points at the edit's own new line.
    """

    step: str
    splices: tuple[Splice, ...]
    note: str = ""
    serves: ast.AST | None = None
    serves_inserted: bool = False
    # Lines of the form (path, name) that now make a variable which the original did not have.
    variables: tuple[tuple[str, str], ...] = ()

    @property
    def size(self) -> int:
        return max(splice.end - splice.start for splice in self.splices)


class Draft:
    """Collects the splices of one edit."""

    def __init__(self) -> None:
        self.splices: list[Splice] = []

    def edit(self, step: str, note: str = "", serves: ast.AST | None = None, inserted: bool = False) -> Edit:
        return Edit(step, tuple(dict.fromkeys(self.splices)), note, serves, inserted)

    def splice(self, module: Module, start: int, end: int, new: str) -> Draft:
        self.splices.append(Splice(module.path, start, end, new))
        return self

    def replace(self, module: Module, node: ast.AST, new: str) -> Draft:
        return self.splice(module, *module.span(node), new)

    def lines(self, module: Module, first: int, last: int, new: Iterable[str]) -> Draft:
        """Replace whole lines; with `last` one less than `first`, insert before `first`."""
        return self.splice(module, module.offset(first), module.offset(last + 1), text.joined(new))

    def before(self, module: Module, statement: ast.stmt, *new: str) -> Draft:
        line, indent = text.comments_start(module, statement), text.indent_of(module, statement)
        return self.lines(module, line, line - 1, [indent + part for part in new])

    def after(self, module: Module, statement: ast.stmt, *new: str) -> Draft:
        line, indent = text.last_line(statement), text.indent_of(module, statement)
        return self.lines(module, line + 1, line, [indent + part for part in new])

    def remove(self, module: Module, statement: ast.stmt) -> Draft:
        return self.lines(module, text.comments_start(module, statement), text.last_line(statement), [])

    def library(self, module: Module, at: ast.AST, name: str = "tensorflow") -> str:
        """The file's own spelling of a library at some place, importing it if there is none."""
        scope = module.scope_of(at)
        for statement in module.index.imports:
            for alias in statement.names if isinstance(statement, ast.Import) else ():
                spelling = alias.asname or alias.name.partition(".")[0]
                meant = alias.name.removesuffix(".compat.v2") if alias.asname else spelling
                owner = scope.lookup(spelling)
                if meant == name and owner is module.scope and position(statement) < position(at):
                    bindings = owner.bindings[spelling]
                    if module.scope_of(statement) is owner and all(
                        isinstance(b, ast.alias) for b in bindings
                    ):
                        return spelling
        options = (*_USUAL_ALIASES[name], f"{name}_")
        spelling = next(option for option in options if _is_free(module, option, name))
        line = _import_line(module, at, name)
        self.lines(
            module, line, line - 1, [f"import {name}" + (f" as {spelling}" if spelling != name else "")]
        )
        return spelling


def _is_free(module: Module, spelling: str, library: str) -> bool:
    bindings = [b for scope in module.index.opened_by.values() for b in scope.bindings.get(spelling, ())]
    return all(isinstance(binding, ast.alias) and binding.name == library for binding in bindings)


def _import_line(module: Module, at: ast.AST, name: str) -> int:
    """The standard library goes before the other imports, and other libraries after them."""
    earlier = [
        s for s in module.tree.body if text.last_line(s) < position(at)[0] and text.owns_lines(module, s)
    ]
    imports = [s for s in earlier if isinstance(s, ast.Import | ast.ImportFrom)]
    ordinary = [s for s in imports if getattr(s, "module", "") != "__future__"]
    if name == "sys" and ordinary:
        return ordinary[0].lineno
    if imports:
        return text.last_line(imports[-1]) + 1
    has_docstring = ast.get_docstring(module.tree) is not None
    return text.last_line(module.tree.body[0]) + 1 if has_docstring else text.first_line(module.tree.body[0])


def compatible(edits: Iterable[Edit]) -> list[Edit]:
    """As many edits as can be made at once. One that rewrites a larger piece wins over those inside it."""
    edits = list(edits)
    chosen: list[Edit] = []
    for edit in sorted(edits, key=lambda edit: -edit.size):
        if not any(a.overlaps(b) for other in chosen for a in other.splices for b in edit.splices):
            chosen.append(edit)
    return [edit for edit in edits if edit in chosen]


def applied(project: Project, splices: Iterable[Splice]) -> dict[str, str]:
    """The new text of each module. Insertions at one place keep their order."""
    by_path: dict[str, list[Splice]] = defaultdict(list)
    for splice in dict.fromkeys(splices):
        by_path[splice.path].append(splice)
    texts = {}
    for path, changes in by_path.items():
        old, parts, done = project.modules[path].text, [], 0
        for splice in sorted(changes, key=lambda splice: (splice.start, splice.end)):
            parts += [old[done : splice.start], splice.text]
            done = max(done, splice.end)
        texts[path] = "".join(parts) + old[done:]
    return texts


def moved(offset: int, path: str, splices: Sequence[Splice]) -> int:
    """Where a position ends up. One inside a replaced piece goes to the start of its replacement."""
    own = [splice for splice in dict.fromkeys(splices) if splice.path == path]
    start = next((s.start for s in own if s.start <= offset < s.end), offset)
    return start + sum(len(s.text) - (s.end - s.start) for s in own if s.end <= start)
