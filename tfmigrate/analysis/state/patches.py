"""Where the project has a library change its settings for it, so that no store in the project shows the write."""

from __future__ import annotations

import ast
from collections.abc import Collection, Iterator
from pathlib import PurePosixPath

from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.program.project import Project, call_of
from tfmigrate.analysis.state.answers import Site

FLAG_HOLDER = "FlagHolder"
_FLAG_TABLES = (
    "absl.flags.FLAGS",
    "tensorflow.compat.v1.flags.FLAGS",
    "tensorflow.compat.v1.app.flags.FLAGS",
)
_SET_FLAGS = (
    "absl.flags.set_default", "absl.flags.override_value", "absl.testing.flagsaver.flagsaver",
    "absl.testing.flagsaver.as_parsed", "absl.testing.flagsaver.restore_flag_values",
)  # fmt: skip
_FLAG_METHODS = ("set_default", "unparse_flags", "parse", "unparse")


def is_flag(name: str) -> bool:
    return any(f"{name}.".startswith(f"{table}.") for table in _FLAG_TABLES)


def of_flags(project: Project, home: Module, flag: str | None) -> Iterator[Site]:
    """Whatever may set one of absl's flags; any of them, if `flag` is None."""
    yield from project.calls_to(home, *_SET_FLAGS)
    for module in project.mentioning(home, "FLAGS"):
        for node in (*module.index.names.get("FLAGS", ()), *module.index.attributes.get("FLAGS", ())):
            if project.resolve(module, node) in _FLAG_TABLES and (write := _flag_write(module, node, flag)):
                yield module, write


def _flag_write(module: Module, table: ast.expr, flag: str | None) -> ast.AST | None:
    """`FLAGS(argv)`, `FLAGS.rate = …`, `FLAGS["rate"].value = …` or `FLAGS.set_default(…)`."""
    if call := call_of(module, table):
        return call
    node: ast.AST = table
    while isinstance(part := module.parent(node), ast.Attribute | ast.Subscript) and part.value is node:
        if not isinstance(part.ctx, ast.Load):
            is_another = node is table and getattr(part, "attr", flag) != flag
            return None if flag and is_another else part
        if getattr(part, "attr", "") in _FLAG_METHODS:
            return call_of(module, part)
        node = part
    return None


def by_dotted_name(
    project: Project, home: Module, holders: Collection[str], name: str | None
) -> Iterator[Site]:
    """Each `mock.patch("holder.name")` or `monkeypatch.setattr("holder.name", …)`; for any name, if that is None."""
    calls = list(project.calls_to(home, "unittest.mock.patch", "mock.patch"))
    for module, method in project.attributes(home, "setattr"):
        calls += [(module, call) for call in [call_of(module, method)] if call]
    for module, call in calls:
        match call.args:
            case [ast.Constant(str(target)), *_] if "." in target:
                *_, holder, word = target.split(".")
                if holder in holders and name in (None, word):
                    yield module, call


def words_for(module: Module) -> set[str]:
    """The last word of each dotted name that a module can have."""
    path = PurePosixPath(module.path)
    return {"__main__", path.parent.name if path.stem == "__init__" else path.stem}
