"""With nothing else to go on, a name is what its uses suggest."""

from __future__ import annotations

import ast

from tfmigrate.analysis.interpreter import values
from tfmigrate.analysis.interpreter.observed import Observations
from tfmigrate.analysis.interpreter.values import Kind, Value
from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.program.project import Project
from tfmigrate.analysis.program.scopes import Scope
from tfmigrate.semantics import catalog, models

_SUGGESTED_BY = {
    "apply_gradients": Kind.OPTIMIZER, "trainable_variables": Kind.LAYER, "trainable_weights": Kind.LAYER,
    "update_state": Kind.METRIC, "numpy": Kind.TENSOR, "assign": Kind.VARIABLE, "assign_sub": Kind.VARIABLE,
    "assign_add": Kind.VARIABLE, "append": Kind.LIST,
}  # fmt: skip
_TAKE_PYTHON_VALUES = ("constant", "stack", "concat", "add_n")


class NoRun(Observations):
    """For edits that no run will check: a wrong guess would be written."""


def are_allowed(observations: Observations) -> bool:
    return not isinstance(observations, NoRun)


def from_uses(project: Project, owner: Scope, name: str) -> Value | None:
    module = owner.module
    for node in module.index.names.get(name, ()):
        if module.scope_of(node).lookup(name) is not owner:
            continue
        match module.parent(node):
            case ast.Attribute(_, attribute) if attribute in _SUGGESTED_BY:
                return values.of(_SUGGESTED_BY[attribute], guessed=True)
            case ast.Call(function, [first, *_]) if first is node and _takes_a_tensor(
                project, module, function
            ):
                return values.of(Kind.TENSOR, guessed=True)
    return None


def _takes_a_tensor(project: Project, module: Module, function: ast.expr) -> bool:
    op = project.resolve(module, function) or ""
    if models.of_function(op).effect != "op" or op.endswith(_TAKE_PYTHON_VALUES):
        return False
    return 0 not in catalog.SHAPE_ARGUMENTS.get(op.rpartition(".")[2], ())
