"""Two versions of the program, as the judge runs them side by side."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from tfmigrate.analysis.interpreter.interpret import Analysis
from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.program.nodes import position
from tfmigrate.analysis.program.project import Project
from tfmigrate.analysis.state import graphs
from tfmigrate.analysis.state.region import KerasSteps, Region, RegionKey
from tfmigrate.judge import sites
from tfmigrate.judge.runner import Runner, Version
from tfmigrate.results import Place
from tfmigrate.rewrite import cell_graphs
from tfmigrate.semantics import catalog
from tfmigrate.trial.compare import Difference
from tfmigrate.trial.launch import Failure, ScratchCopy
from tfmigrate.worker.messages import PoolSettings, ProbeSite


@dataclass(frozen=True)
class Change:
    """The program before and after, and the regions of the first at which the two are compared."""

    old: Version
    new: Version
    regions: Sequence[Region]
    compiles: bool = False
    draws: bool = False  # as far as analysis can tell, a new graph has a random op
    # Where the cells of the new version make a function's graph.
    makers: Mapping[str, list[tuple[str, int, int]]] = field(default_factory=dict)
    # Regions that may run inside another of them, and those of these that its new graph holds.
    inner: frozenset[RegionKey] = frozenset()
    absorbed: frozenset[RegionKey] = frozenset()

    def as_written(self, runner: Runner) -> Change:
        """With a notebook's graphs where the user will get them."""
        old, new = (cell_graphs.placed(own.project, runner.observations) for own in (self.old, self.new))
        regions = self.regions
        if old.project is not self.old.project:
            regions = [
                Region.find(Analysis(old.project, own.analysis.observations), own.key) or own
                for own in regions
            ]
        return replace(
            self,
            old=replace(self.old, project=old.project),
            new=replace(self.new, project=new.project),
            regions=regions,
            makers=new.makers,
        )

    @property
    def is_of_keras(self) -> bool:
        """Its one region runs in the steps of `fit`, and those are compared."""
        return self.old.eager_keras and not self.new.eager_keras

    def by_thread(self) -> list[Change]:
        """The calls of other threads are recorded in another way, and so in trials of their own."""
        groups = ([own for own in self.regions if own.activity.is_threaded == kind] for kind in (False, True))
        return [replace(self, regions=regions) for regions in groups if regions]

    def copies(self, runner: Runner, workload: int) -> tuple[ScratchCopy, ScratchCopy]:
        analysis = Analysis(self.new.project, runner.observations)
        old_sites, new_sites = [], []
        for region in self.regions:
            twin = Region.find(analysis, region.key)
            if twin and workload in runner.reaching(region):
                is_in_any_step = self.is_of_keras and not isinstance(region, KerasSteps)
                before, after = (sites.around_keras if is_in_any_step else sites.around)(
                    region, twin, workload
                )
                if makers := self.makers.get(sites.name_of(region)):
                    after = {**after, "wrappers": makers}
                old_sites.append(self._nested(region, before))
                new_sites.append(self._nested(region, after))
        baseline = runner.baselines[workload]
        return runner.copy_of(self.old, old_sites, baseline), runner.copy_of(self.new, new_sites, baseline)

    def _nested(self, region: Region, site: ProbeSite) -> ProbeSite:
        """No trial waits for calls that may all come inside another region's."""
        if region.key not in self.inner:
            return site
        return {**site, "calls": 0, "is_varied_inside": region.key not in self.absorbed}

    def place(self, failure: Difference | Failure) -> Place | None:
        """The user's own line, where the converted program failed."""
        if not failure.frames:
            return None
        path, line = failure.frames[-1]
        return self.new.project.modules[path].place_of_line(line)

    def new_graphs(self) -> list[tuple[str, int, int]]:
        """Each function that is a graph only afterwards: its file, its first decorator's line, and its own."""
        old, new = self.old.project, self.new.project
        paths = [path for path, module in new.modules.items() if _has_changed(old, module)]
        before = {graph.function.ref for graph in graphs.existing(old, old.modules.keys() & paths)}
        left_out = (before - self.old.eager) | self.new.eager
        found = [*graphs.existing(new, paths), *Version(new, self.old.eager).eager_graphs]
        functions = [graph.function for graph in found]
        functions += filter(None, map(new.scope, self.makers))
        steps = [region for region in self.regions if isinstance(region, KerasSteps)]
        if self.is_of_keras:
            functions += [region.scope for region in self.regions if region not in steps]
        # Whatever is traced in a model's steps is guarded, so these only say that there is something.
        return [(own.module.path, own.call.lineno, own.call.lineno) for own in steps] + [
            (
                function.module.path,
                position((*function.decorators, function.node)[0])[0],
                position(function.node)[0],
            )
            for function in dict.fromkeys(functions)
            if function.ref not in left_out
        ]

    @property
    def pool(self) -> PoolSettings:
        """A program that asks for certain numbers has to get them, unless it was a graph from the start."""
        was_a_graph = self.old.graph_types
        project = self.old.project
        is_seeded = any(any(project.calls_to(region.module, *catalog.SEEDERS)) for region in self.regions)
        # XLA has random generators of its own.
        return PoolSettings(stateless=self.compiles and (was_a_graph or not is_seeded), op_seeds=was_a_graph)


def _has_changed(old: Project, module: Module) -> bool:
    return module.path not in old.modules or old.modules[module.path].text != module.text
