"""Decide what to run when the user has not said."""

from __future__ import annotations

import ast
import os
import re

from tfmigrate.analysis.program import flow
from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.program.project import Project
from tfmigrate.commands import trials
from tfmigrate.commands.sources import Sources
from tfmigrate.errors import CannotProceed
from tfmigrate.judge import baseline
from tfmigrate.options import Dialogue, Inputs, Running
from tfmigrate.trial import interpreters, launchers, scratch, workload
from tfmigrate.trial.server import Servers
from tfmigrate.trial.workload import Workload

_TEST_FILE = re.compile(r"(.*/)?(test_[^/]*|[^/]*_test)\.py")
# How long a launcher may take to start its first Python command, and how long one may run before the next.
_LAUNCHER_SECONDS, _STEP_SECONDS = 100.0, 15.0


def choose(inputs: Inputs, running: Running, dialogue: Dialogue, sources: Sources) -> list[Workload]:
    if not hasattr(os, "killpg"):
        raise CannotProceed(
            "Running a workload needs Linux or macOS. On Windows, use WSL; scan, explain and --no-verify work here."
        )
    number, count = running.shard
    chosen = []
    for given in _choose(inputs, running, dialogue, sources)[number - 1 :: count]:
        chosen += (
            _launched(inputs, running, dialogue, sources, given) if given.kind == "launcher" else [given]
        )
    return chosen


def _choose(inputs: Inputs, running: Running, dialogue: Dialogue, sources: Sources) -> list[Workload]:
    python = running.python
    if running.runs:
        return [workload.parse(command, inputs.cwd, python) for command in running.runs]
    if running.configured_runs:
        return [workload.parse(command, inputs.root, python) for command in running.configured_runs]
    project = sources.project
    scripts = [path for path in sources.targets if is_script(project, project.modules[path])]
    if named := [path for path in scripts if path in sources.named]:
        return [workload.of_file(inputs.root / path, inputs.cwd, python) for path in named]
    if any(_TEST_FILE.fullmatch(path) for path in project.modules):
        return [workload.parse("pytest", inputs.root, interpreters.of_project(inputs.root, python))]
    if scripts and dialogue.confirm(f"Run {', '.join(scripts)} to verify against?"):
        return [workload.of_file(inputs.root / path, inputs.cwd, python) for path in scripts]
    return []


def _launched(
    inputs: Inputs, running: Running, dialogue: Dialogue, sources: Sources, given: Workload
) -> list[Workload]:
    project = sources.project
    scripts = {path for path, module in project.modules.items() if is_script(project, module)}

    def script_of(found: Workload) -> str | None:
        if found.kind == "module":
            names = (f"{found.target}.__main__", found.target)
            return next(filter(None, (project.find_module(name, "") for name in names)), None)
        return os.path.relpath(found.entry, inputs.root) if found.entry else None

    def is_wanted(found: Workload) -> bool:
        return found.is_pytest or script_of(found) in scripts

    def is_all(found: list[Workload]) -> bool:
        return scripts <= set(map(script_of, found))

    dialogue.progress(f"Looking for the Python commands of {given.command}")
    with scratch.folder() as folder, Servers(verbose=True) as servers:
        launcher = trials.launcher_for(inputs, running, dialogue, servers, folder, project)
        return launchers.started_by(launcher, given, is_wanted, is_all, _STEP_SECONDS, _LAUNCHER_SECONDS)


def is_script(project: Project, module: Module) -> bool:
    """It does something when run, beyond defining things, and that may reach TensorFlow."""
    if _TEST_FILE.fullmatch(module.path) or module.path.endswith(("setup.py", "conftest.py", "__init__.py")):
        return False
    reached = (project.modules[path] for path in project.imported_by([module.path]))
    if not any(baseline.imports_tensorflow(project, other) for other in reached):
        return False
    if not project.parses(module):
        return False
    return module.source.is_notebook or has_main_guard(module) or _acts_at_top_level(module)


def has_main_guard(module: Module) -> bool:
    uses = module.index.names.get("__name__", ())
    return any(baseline.is_main_guard(module.statement(name)) for name in uses)


def _acts_at_top_level(module: Module) -> bool:
    own = {scope.name for scope in module.index.scopes.values()}
    for node in (node for statement in module.tree.body for node in flow.walk_own(statement)):
        if isinstance(node, ast.For | ast.While | ast.With):
            return True
        if not isinstance(node, ast.Call):
            continue
        is_for_its_effect = isinstance(module.parent(node), ast.Expr)
        if is_for_its_effect or (isinstance(node.func, ast.Name) and node.func.id in own):
            return True
    return False
