"""Load the project, and settle which files to work on."""

from __future__ import annotations

from dataclasses import dataclass, replace

from tfmigrate.analysis.interpreter.interpret import Analysis
from tfmigrate.analysis.interpreter.observed import Observations
from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.program.project import Project
from tfmigrate.analysis.state.scene import Setting
from tfmigrate.errors import CannotProceed
from tfmigrate.options import Inputs
from tfmigrate.plan import bugs
from tfmigrate.plan.bugs import Fault
from tfmigrate.source import discover, file


@dataclass(frozen=True)
class Sources:
    project: Project
    targets: list[str]
    named: list[str]
    unreadable: list[str]

    @property
    def warnings(self) -> list[str]:
        """Files that are passed over. One that was named outright stops the command instead."""
        unparsable = [message for path, message in self.project.unparsable.items() if path in self.targets]
        return [f"{message} It was skipped." for message in (*self.unreadable, *unparsable)]


def load(inputs: Inputs) -> Sources:
    targets, named = discover.select(inputs.root, inputs.paths, inputs.exclude, inputs.force_exclude)
    modules, unreadable = [], []
    # Excluded files are not changed, but they can still change what a region reads.
    for path in sorted({*discover.project_files(inputs.root), *targets}):
        try:
            modules.append(Module(file.read(inputs.root, path)))
        except CannotProceed as error:
            if path in named:
                raise
            if path in targets:
                unreadable.append(str(error))
    package = inputs.root.name if (inputs.root / "__init__.py").exists() else ""
    project = Project(modules, package=package, declared=inputs.calls)
    for path in named:
        if not project.parses(project.modules[path]):
            raise CannotProceed(project.unparsable[path])
    return Sources(project, [path for path in targets if path in project.modules], named, unreadable)


def with_imports(inputs: Inputs, loaded: Sources) -> Sources:
    """A file that was named brings in those of the project that it imports, unless they are excluded."""
    imported = loaded.project.imported_by(loaded.named) - set(loaded.targets)
    if not imported:
        return loaded
    allowed, _ = discover.select(inputs.root, (inputs.root,), inputs.exclude)
    return replace(loaded, targets=[*loaded.targets, *(path for path in allowed if path in imported)])


def faults(inputs: Inputs, loaded: Sources, survey: Analysis | None = None) -> list[Fault]:
    """Those in which a target has a part, even if only the write is there and the graph is in another file."""
    project, targets = loaded.project, set(loaded.targets)
    survey = survey or Analysis(project, Observations(), is_survey=True)
    paths = list(loaded.targets)
    if related := {other.path for other in project.related_to_any(targets)} - targets:
        allowed, _ = discover.select(inputs.root, (inputs.root,), inputs.exclude)
        paths += [path for path in allowed if path in related]
    found = bugs.in_graphs(survey, bugs.all_graphs(survey, paths), Setting(ignored=inputs.ignored))
    return [fault for fault in found if not targets.isdisjoint(fault.paths)]
