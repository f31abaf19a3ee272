"""A made-up workload for a library that has none: calls on inputs that its code suggests."""

from __future__ import annotations

import ast
from dataclasses import dataclass
from pathlib import Path

from tfmigrate.analysis.interpreter import signatures
from tfmigrate.analysis.interpreter.interpret import Analysis
from tfmigrate.analysis.interpreter.observed import Observations
from tfmigrate.analysis.interpreter.values import Kind
from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.program.nodes import last_word
from tfmigrate.analysis.program.project import Project
from tfmigrate.analysis.program.scopes import Scope
from tfmigrate.analysis.state.region import Region
from tfmigrate.commands import workloads
from tfmigrate.commands.sources import Sources
from tfmigrate.plan import selection
from tfmigrate.trial import interpreters
from tfmigrate.trial.workload import Workload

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


def write(root: Path, sources: Sources, python: str) -> Driver | None:
    """Scripts are left out: importing one would run it, which the user has not agreed to."""
    project = sources.project
    analysis = Analysis(project, Observations())
    planned = []
    for module in selection.using_tensorflow(project, sources.targets):
        if not _can_be_imported(project, module):
            continue
        folder, dotted = _import_path(project, module.path)
        for function in selection.functions_with_ops(analysis, module, least=1):
            if function.kind != "function" or function.parent is not module.scope:
                continue
            arguments = _arguments(analysis, function)
            if arguments and _only_computes(analysis, function):
                planned.append((folder, dotted, function.name, arguments))
    if not planned:
        return None
    workload = Workload("generated inputs", interpreters.of_project(root, python), "script", _NAME, (), root)
    return Driver(workload, {_NAME: _SCRIPT.format(calls=planned).encode()})


def _can_be_imported(project: Project, module: Module) -> bool:
    if module.source.is_notebook:
        return False
    imported = (project.modules[path] for path in project.imported_by([module.path]))
    scripts = (other for other in imported if workloads.is_script(project, other))
    return all(map(workloads.has_main_guard, scripts))


def _import_path(project: Project, path: str) -> tuple[str, str]:
    """The folder that has to be on `sys.path`, and the module's dotted name from there."""
    parts = path.removesuffix(".py").split("/")
    start = 0
    while start < len(parts) - 1 and "/".join([*parts[: start + 1], "__init__.py"]) not in project.modules:
        start += 1
    return "/".join(parts[:start]) or ".", ".".join(parts[start:]).removesuffix(".__init__")


def _only_computes(analysis: Analysis, function: Scope) -> bool:
    """Nothing that touches files or is unknown is called on made-up inputs."""
    if not selection.can_be_region(Region(analysis, function)):
        return False
    return not any(analysis.walk(function, function.body).calls("io", "unknown", "eager"))


def _arguments(analysis: Analysis, function: Scope) -> list[str] | None:
    """A literal for each parameter that needs one, and an empty string for a tensor."""
    if not isinstance(function.node, ast.FunctionDef):
        return None
    found = []
    for parameter in (*function.node.args.posonlyargs, *function.node.args.args):
        if signatures.default_of(function, parameter):
            break
        literal = _BY_ANNOTATION.get(last_word(parameter.annotation))
        if literal is None and not _is_tensor(analysis, function, parameter):
            return None
        found.append(literal or "")
    return found if "" in found else None


def _is_tensor(analysis: Analysis, function: Scope, parameter: ast.arg) -> bool:
    if parameter.annotation:
        return any(map(_names_a_tensor, ast.walk(parameter.annotation)))
    module = function.module
    uses = [
        node
        for _, node in analysis.project.global_uses(function, parameter.arg)
        if isinstance(node, ast.Name)
    ]
    if not uses:
        return False
    reads = [node for node in uses if isinstance(node.ctx, ast.Load)]
    is_operand = all(isinstance(module.parent(node), ast.BinOp) for node in reads)
    return is_operand or analysis.value_of_name(module, uses[0]).only(Kind.TENSOR)


def _names_a_tensor(node: ast.AST) -> bool:
    """Projects have aliases of their own, such as `FloatTensor` and `TensorLike`, and may quote them."""
    name = node.value if isinstance(node, ast.Constant) else last_word(node)
    return isinstance(name, str) and "Tensor" in name
