import pytest
from conftest import REPOSITORY, assert_same_text

from tfmigrate.analysis.interpreter.interpret import Analysis
from tfmigrate.analysis.interpreter.observed import Observations
from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.program.project import Project
from tfmigrate.analysis.state.region import Region
from tfmigrate.analysis.state.scene import Scene, Setting
from tfmigrate.boundary.partition import partition
from tfmigrate.commands import explanations
from tfmigrate.plan import bugs, hazards
from tfmigrate.rules import all_rules
from tfmigrate.source import file

RULES = pytest.mark.parametrize("rule", all_rules().values(), ids=lambda rule: rule.name)


def rules_that_fire(example):
    project = Project([Module(file.decode("job.py", explanations.program(example).encode()))])
    scene = Scene.of(Region.find(Analysis(project, Observations()), "job.py::step"), Setting())
    found = hazards.in_code(scene)
    found += [item for core in partition(scene, (), ()).cores for item in hazards.at_boundary(scene, core)]
    survey = Analysis(project, Observations(), is_survey=True)
    faults = bugs.in_graphs(survey, bugs.all_graphs(survey, ["job.py"]), Setting())
    return {item.rule.name for item in found} | {fault.finding.rule for fault in faults}


@RULES
def test_the_example_has_the_hazard(rule):
    assert rule.name in rules_that_fire(rule.example)


@RULES
def test_the_harmless_example_does_not(rule):
    assert rule.name not in rules_that_fire(rule.harmless)


@RULES
def test_the_repaired_example_is_a_graph_that_prints_the_same(project, rule):
    before = project.write(explanations.before(rule), imports="").output()
    after = explanations.after(rule)
    assert "@tf.function" in after
    assert_same_text(project.write(after, imports="").output(), before)


def test_the_rules_page_is_what_explain_says():
    assert (REPOSITORY / "docs" / "rules.md").read_text() == explanations.rules_page()
