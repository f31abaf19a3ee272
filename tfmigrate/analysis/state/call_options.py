"""Whether a library's call is given, on every path, only options with which it was checked under XLA."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from tfmigrate.analysis.interpreter.interpret import Analysis
from tfmigrate.analysis.interpreter.values import Kind
from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.state import provenance
from tfmigrate.semantics.model import Choice, Model, Option

# The members of TensorFlow's enums are strings, mostly their own names in lower case.
_ENUMS = (".ResizeMethod", ".Reduction")
_MEMBERS = {"NEAREST_NEIGHBOR": "nearest"}


def are_checked(analysis: Analysis, module: Module, call: ast.AST, model: Model, is_taped: bool) -> bool:
    """`call` may be another node, such as the `map` that makes the call, whose arguments then do not show."""
    if not isinstance(call, ast.Call):
        return True
    for option in model.options:
        allowed = option.checked if is_taped else option.checked | option.without_gradient
        for given in _arguments(analysis, module, call, option):
            for source in provenance.sources(analysis, module, given):
                if not _is_among(analysis, source, allowed, option):
                    return False
    return True


def _arguments(analysis: Analysis, module: Module, call: ast.Call, option: Option) -> Iterator[ast.expr]:
    for keyword in call.keywords:
        if keyword.arg is None or keyword.arg in option.keys:
            yield keyword.value
    last = max((key for key in option.keys if isinstance(key, int)), default=-1)
    for position, argument in enumerate(call.args):
        if isinstance(argument, ast.Starred):
            if position <= last and analysis.value_of(module, argument.value).holds(Kind.STR, Kind.BOOL):
                yield argument
        elif position in option.keys:
            yield argument


def _is_among(
    analysis: Analysis, source: provenance.Source, allowed: frozenset[Choice], option: Option
) -> bool:
    module, node = source.module, source.node
    if not isinstance(node, ast.expr):
        return option.is_open
    value = analysis.value_of(module, node)
    if value.is_constant:
        return value.constant in allowed
    enum, _, member = (analysis.project.resolve(module, node) or "").rpartition(".")
    if enum.endswith(_ENUMS):
        return _MEMBERS.get(member, member.lower()) in allowed
    # A function that stands for an activation is judged as any other that a model may hold.
    return (
        option.is_open or value.only(Kind.FUNCTION, Kind.LIBRARY, Kind.LAYER) and "activation" in option.keys
    )
