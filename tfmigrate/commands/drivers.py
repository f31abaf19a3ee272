"""A made-up workload for a library that has none: calls on inputs that its code suggests."""

from __future__ import annotations

import ast
from dataclasses import dataclass
from pathlib import Path

from tfmigrate.analysis.interpreter import signatures
from tfmigrate.analysis.interpreter.interpret import Analysis
from tfmigrate.analysis.interpreter.observed import Observations
from tfmigrate.analysis.interpreter.values import Kind
from tfmigrate.analysis.program.module import Scope
from tfmigrate.analysis.state.region import Region
from tfmigrate.commands import workloads
from tfmigrate.commands.sources import Sources
from tfmigrate.plan import selection
from tfmigrate.trial.workload import Workload, default_interpreter

_NAME = "_tfmigrate_driver.py"
_BY_ANNOTATION = {"float": "0.5", "int": "2", "bool": "True"}
_SCRIPT = """\
import importlib
import sys

import numpy as np
import tensorflow as tf

rng = np.random.default_rng(0)
for folder, module, name, parameters in {calls!r}:
    sys.path.insert(0, folder)
    for shape in [(16, 16), (16,), (4, 16, 16), (4, 16, 16, 3)]:
        try:
            function = getattr(importlib.import_module(module), name)
            for _ in range(40):
                function(*[eval(p) if p else tf.constant(rng.uniform(0.1, 0.9, shape), tf.float32) for p in parameters])
            break
        except Exception:
            continue
"""


@dataclass(frozen=True)
class Driver:
    workload: Workload
    files: dict[str, bytes]


def write(root: Path, sources: Sources) -> Driver | None:
    """Scripts are left out: importing one would run it, which the user has not agreed to."""
    project = sources.project
    analysis = Analysis(project, Observations())
    planned = []
    for module in selection.using_tensorflow(project, sources.targets):
        if module.source.is_notebook:
            continue
        if any(
            workloads.is_script(project, project.modules[p])
            and not workloads.has_main_guard(project.modules[p])
            for p in project.imported_by([module.path])
        ):
            continue
        parts = module.path.removesuffix(".py").split("/")
        start = next(
            (
                i
                for i in range(len(parts) - 1)
                if "/".join([*parts[: i + 1], "__init__.py"]) in project.modules
            ),
            len(parts) - 1,
        )
        dotted = ".".join(parts[start:]).removesuffix(".__init__")
        for scope in selection.functions_with_ops(analysis, module, least=1):
            arguments = (
                _arguments(analysis, scope)
                if scope.parent is module.scope and scope.kind == "function"
                else None
            )
            if (
                arguments
                and selection.can_be_region(Region(analysis, scope))
                and _only_computes(analysis, scope)
            ):
                planned.append(("/".join(parts[:start]) or ".", dotted, scope.name, arguments))
    if not planned:
        return None
    workload = Workload("generated inputs", default_interpreter(), "script", _NAME, (), root)
    return Driver(workload, {_NAME: _SCRIPT.format(calls=planned).encode()})


def _only_computes(analysis: Analysis, function: Scope) -> bool:
    """Nothing that touches files or is unknown is called on made-up inputs."""
    return not any(analysis.walk(function, function.body).calls("io", "unknown", "eager"))


def _arguments(analysis: Analysis, function: Scope) -> list[str] | None:
    """A literal for each parameter that needs one, and an empty string for a tensor."""
    if not isinstance(function.node, ast.FunctionDef):
        return None
    found = []
    for parameter in (*function.node.args.posonlyargs, *function.node.args.args):
        if signatures.default_of(function, parameter):
            break
        annotation = ast.unparse(parameter.annotation) if parameter.annotation else ""
        uses = [
            node
            for _, node in analysis.project.global_uses(function, parameter.arg)
            if isinstance(node, ast.Name)
        ]
        if annotation in _BY_ANNOTATION:
            found.append(_BY_ANNOTATION[annotation])
        elif "Tensor" in annotation or (not annotation and uses and _is_tensor(analysis, function, uses)):
            found.append("")
        else:
            return None
    return found if "" in found else None


def _is_tensor(analysis: Analysis, function: Scope, uses: list[ast.Name]) -> bool:
    is_operand = all(
        isinstance(function.module.parent(node), ast.BinOp) for node in uses if isinstance(node.ctx, ast.Load)
    )
    return is_operand or analysis.value_of_name(function.module, uses[0]).only(Kind.TENSOR)
