"""Plan a program from a stored observation, with no TensorFlow."""

import difflib
import gzip
import json
from dataclasses import replace
from pathlib import Path

from tfmigrate.analysis.interpreter.interpret import Analysis
from tfmigrate.analysis.interpreter.observed import Observations
from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.program.project import Project
from tfmigrate.analysis.state import graphs
from tfmigrate.analysis.state.region import Region
from tfmigrate.analysis.state.scene import Setting
from tfmigrate.levers import all_levers
from tfmigrate.plan import bugs, selection, variants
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


def variants_of(region, setting):
    """Every plan that would be timed, with those that build on the plainest."""
    survey = Analysis(region.project, Observations(), is_survey=True)
    faults = bugs.in_graphs(survey, graphs.of(region), setting)
    if graphs.of(region) and not any(fault.is_error for fault in faults):
        return variants.for_graph(region, setting, all_levers())
    plans = variants.timed(region, setting, all_levers())
    step = plans[0]
    converted = step.edited and Region.find(step.analysis(), region.key)
    path = step.region.module.path
    later = replace(
        setting,
        taken=frozenset((path, name) for name in step.functions),
    )
    for lever in all_levers() if converted else ():
        plans += [sequel.plan for sequel in variants.sequels(step, converted, later, all_levers(), lever)]
    return plans


def planned(analysis, entry=ENTRY):
    """Each region that ran more than once or takes arguments, with its variants."""
    for region in selection.hot_regions(analysis, analysis.project.modules):
        if region.activity.runs > 1 or (region.scope.parameters and not region.loop):
            if plans := variants_of(region, Setting(entry_scripts=(entry,))):
                yield region, plans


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
    lines = [f"--- {'; '.join(plan.labels)}", *(f"note: {note}" for note in plan.notes)]
    for path, text in sorted(plan.texts.items()):
        before = plan.region.project.modules[path].text
        lines += list(difflib.unified_diff(before.split("\n"), text.split("\n"), n=1, lineterm=""))[2:]
    return "".join(f"{line.rstrip()}\n" for line in lines)
