"""Find the region that the user names: by a place, as reports write it, or by a function's name."""

from __future__ import annotations

import ast
import re
from dataclasses import dataclass

from tfmigrate.analysis.interpreter.interpret import Analysis
from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.program.nodes import Loop, end_position, first_line
from tfmigrate.analysis.program.scopes import Scope
from tfmigrate.analysis.state.region import Region
from tfmigrate.commands import config, explanations
from tfmigrate.errors import CannotProceed
from tfmigrate.plan import selection
from tfmigrate.source import discover

_PLACE = re.compile(r"(.+?)(?::cell ?(\d{1,9}))?:(\d{1,9})(?::\d+)?")


@dataclass(frozen=True)
class Target:
    """A line of a file, a name in a file, or a name alone."""

    file: str = ""
    name: str = ""
    cell: int = 0
    line: int = 0


def parse(text: str) -> Target:
    if place := _PLACE.fullmatch(text):
        return Target(place[1], cell=int(place[2] or 0), line=int(place[3]))
    if text.endswith(discover.SUFFIXES):
        raise CannotProceed(f"{text}: add a line or a function's name, as in {text}:12.")
    file, _, name = text.rpartition(":")
    if not all(part.isidentifier() for part in name.split(".")):
        raise CannotProceed(f"there is no rule `{text}`. {config.suggestion(text, explanations.summaries())}")
    return Target(file.rstrip(":"), name)


def find(analysis: Analysis, paths: list[str], target: Target) -> Region:
    modules = [analysis.project.modules[path] for path in paths]
    if target.name:
        return Region(analysis, _named(analysis, modules, target.name))
    if len(modules) != 1:
        raise CannotProceed(f"{target.file}: give one Python file or notebook before the line.")
    return _at(analysis, modules[0], target)


def _named(analysis: Analysis, modules: list[Module], name: str) -> Scope:
    last = name.rpartition(".")[2]
    readable = (module for module in modules if module.mentions(last) and analysis.project.parses(module))
    functions = [
        scope for module in readable for scope in module.index.scopes.values() if scope.kind == "function"
    ]
    found = [scope for scope in functions if f".{scope.qualname.partition('#')[0]}".endswith(f".{name}")]
    if len(found) > 1:
        places = ", ".join(f"{scope.module.place(scope.node)}" for scope in found[:10])
        raise CannotProceed(f"{len(found)} functions are called `{name}`. Give the place of one: {places}.")
    if not found:
        known = {word for module in modules for word in re.findall(r"\bdef (\w+)", module.text)}
        hint = config.suggestion(last, {*known, *explanations.summaries()} - {last}, lists_all=False)
        raise CannotProceed(f"there is no rule or function `{name}`. {hint}".strip())
    return found[0]


def _at(analysis: Analysis, module: Module, target: Target) -> Region:
    if module.source.is_notebook and not target.cell:
        raise CannotProceed(f'{target.file}: name the cell too, as in "{target.file}:cell 3:{target.line}".')

    def spot(line: int) -> tuple[int, int]:
        place = module.source.place(line)
        return place.cell, place.line

    wanted = target.cell, target.line
    functions = [node for node, scope in module.index.opened_by.items() if scope.kind == "function"]
    around = [
        node
        for node in (*module.index.loops, *functions)
        if isinstance(node, ast.stmt) and spot(first_line(node)) <= wanted <= spot(end_position(node)[0])
    ]
    if not around:
        raise CannotProceed(f"{target.file}:{target.line}: that line is in no function and in no loop.")
    innermost = max(around, key=first_line)
    if not isinstance(innermost, Loop):
        return Region(analysis, module.index.opened_by[innermost])
    loop = Region(analysis, module.scope_of(innermost), innermost)
    is_on_header = spot(innermost.lineno) == wanted
    return loop if is_on_header or not _is_converted_whole(loop) else Region(analysis, loop.scope)


def _is_converted_whole(loop: Region) -> bool:
    """Its function, that is."""
    function = Region(loop.analysis, loop.scope)
    if loop.scope.kind != "function":
        return False
    return function.activity.runs != 1 and selection.parts(function) == [function]
