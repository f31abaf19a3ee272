"""Plan a program from a stored observation, with no TensorFlow."""

import difflib
import gzip
import json
from pathlib import Path

from tfmigrate.analysis.interpreter.interpret import Analysis
from tfmigrate.analysis.interpreter.observed import Observations
from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.program.project import Project
from tfmigrate.analysis.state.scene import Setting
from tfmigrate.judge import chunking
from tfmigrate.plan import graphs, selection, variants
from tfmigrate.source import file

FIXTURES = Path(__file__).parent.parent / "fixtures"
PLANS = FIXTURES / "plans"
PROGRAMS = sorted(
    path for folder in ("cases", "example", "speed") for path in (FIXTURES / folder).glob("*.py")
)
ENTRY = "job.py"


def golden_file(program):
    return PLANS / f"{program.stem}.diff"


def observation_file(program):
    return PLANS / f"{program.stem}.json.gz"


def stored_observation(program):
    return json.loads(gzip.decompress(observation_file(program).read_bytes()))


def analysed(files, observation):
    project = Project(Module(file.decode(path, text.encode())) for path, text in files.items())
    observations = Observations()
    observations.add(project, 0, observation)
    return Analysis(project, observations)


def planned(analysis, entry=ENTRY):
    """Each region that ran more than once or takes arguments, with every variant that would be timed."""
    setting = Setting(entry_scripts=(entry,))
    static = Analysis(analysis.project, Observations())
    for region in selection.hot_regions(analysis, analysis.project.modules):
        if region.activity.runs < 2 and (region.loop or not region.scope.parameters):
            continue
        if region.graph_decorator:
            own = [
                g
                for g in graphs.existing(analysis.project, [region.module.path])
                if g.function is region.scope
            ]
            if not graphs.bugs(static, own[0], setting):
                continue
        plans = variants.plans(region, setting, variants.TIMED)
        yield region, plans + _sequels(plans[0], setting)


def _sequels(step, setting):
    if not step.texts:
        return []
    region = step.region
    retyped = [name for _, name in step.variables]
    converted = Analysis(region.project.edited(step.texts), region.analysis.observations.without(retyped))
    setting = Setting(
        setting.entry_scripts, taken=frozenset(step.functions), has_seeded_graph=step.draws_under_a_seed
    )
    return [
        plan
        for loop in chunking._driving_loops(converted, region)
        for plan, _ in chunking._plans(loop, step, setting, True)
    ]


def described(analysis, entry=ENTRY):
    """The text of a golden file."""
    sections = []
    for region, plans in planned(analysis, entry):
        lines = [f"=== {region.place} {region.name}\n"]
        lines += [f"kept eager: {f.place} [{f.rule}] {f.message}\n" for f in plans[0].findings]
        lines += sorted(_variant(plan) for plan in plans if plan.texts)
        sections.append("".join(lines))
    return "".join(sorted(sections))


def _variant(plan):
    lines = [f"--- {'; '.join(plan.steps)}", *(f"note: {note}" for note in plan.notes)]
    for path, text in sorted(plan.texts.items()):
        before = plan.region.project.modules[path].text
        lines += list(difflib.unified_diff(before.split("\n"), text.split("\n"), n=1, lineterm=""))[2:]
    return "".join(f"{line.rstrip()}\n" for line in lines)
