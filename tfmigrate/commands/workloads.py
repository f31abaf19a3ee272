"""Decide what to run when the user has not said."""

from __future__ import annotations

import ast
import re
from dataclasses import replace

from tfmigrate.analysis.program import flow
from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.program.project import Project
from tfmigrate.commands.sources import Sources
from tfmigrate.options import Options
from tfmigrate.trial import workload
from tfmigrate.trial.workload import Workload

_TEST_FILE = re.compile(r"(.*/)?(test_[^/]*|[^/]*_test)\.py")
_READ_AT_IMPORT = ("TF_", "KERAS_", "CUDA_", "XLA_", "OMP_")


def choose(options: Options, sources: Sources) -> list[Workload]:
    chosen = _choose(options, sources)
    number, count = options.shard
    return [_with_own_environment(options, sources.project, found) for found in chosen[number - 1 :: count]]


def _choose(options: Options, sources: Sources) -> list[Workload]:
    if options.runs:
        return [workload.parse(command, options.cwd) for command in options.runs]
    if options.configured_runs:
        return [workload.parse(command, options.root) for command in options.configured_runs]
    project = sources.project
    scripts = [path for path in sources.targets if is_script(project, project.modules[path])]
    if named := [path for path in scripts if path in sources.named]:
        return [workload.of_file(options.root / path, options.cwd) for path in named]
    if any(_TEST_FILE.fullmatch(path) for path in project.modules):
        return [workload.parse("pytest", options.root)]
    if scripts and options.confirm(f"Run {', '.join(scripts)} to verify against?"):
        return [workload.of_file(options.root / path, options.cwd) for path in scripts]
    return []


def is_script(project: Project, module: Module) -> bool:
    """It does something when run, beyond defining things, and that may reach TensorFlow."""
    if _TEST_FILE.fullmatch(module.path) or module.path.endswith(("setup.py", "conftest.py", "__init__.py")):
        return False
    reached = (project.modules[path].text for path in project.imported_by([module.path]))
    if not any("tensorflow" in text or "keras" in text for text in reached) or not project.parses(module):
        return False
    if module.source.is_notebook or "__main__" in module.text:
        return True
    own = {scope.name for scope in module.index.scopes.values()}
    for node in (node for statement in module.tree.body for node in flow.walk_own(statement)):
        if isinstance(node, ast.For | ast.While | ast.With):
            return True
        if isinstance(node, ast.Call) and (
            isinstance(module.parent(node), ast.Expr) or getattr(node.func, "id", "") in own
        ):
            return True
    return False


def _with_own_environment(options: Options, project: Project, found: Workload) -> Workload:
    """Workers import TensorFlow before the script runs, so what it sets for that import is set for them."""
    entry = found.entry
    path = entry.relative_to(options.root).as_posix() if entry and entry.is_relative_to(options.root) else ""
    module = project.modules.get(path)
    settings = []
    for statement in module.tree.body if module and project.parses(module) else ():
        match statement:
            case ast.Assign(
                [ast.Subscript(ast.Attribute(_, "environ"), ast.Constant(str(name)))],
                ast.Constant(str(value)),
            ):
                settings.append((name, value))
            case ast.Expr(
                ast.Call(
                    ast.Attribute(ast.Attribute(_, "environ"), "setdefault"),
                    [ast.Constant(str(name)), ast.Constant(str(value))],
                )
            ):
                settings.append((name, value))
    wanted = [
        (name, value)
        for name, value in settings
        if name.startswith(_READ_AT_IMPORT) and "LOG_LEVEL" not in name
    ]
    return replace(found, environment=(*found.environment, *wanted))
