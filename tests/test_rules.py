import pytest
from conftest import REPOSITORY, assert_same_text

from tfmigrate.analysis.interpreter.interpret import Analysis
from tfmigrate.analysis.interpreter.observed import Observations
from tfmigrate.analysis.state.region import Region
from tfmigrate.analysis.state.scene import Scene, Setting
from tfmigrate.commands import explanations, sources
from tfmigrate.plan import hazards
from tfmigrate.rewrite.partition import partition
from tfmigrate.rules import all_rules

RULES = pytest.mark.parametrize("rule", all_rules().values(), ids=lambda rule: rule.name)


@RULES
def test_the_example_has_the_hazard(project, rule):
    loaded = sources.load(project.write(explanations.before(rule), imports="").options().inputs)
    scene = Scene.of(Region.find(Analysis(loaded.project, Observations()), "job.py::step"), Setting())
    found = hazards.in_code(scene)
    found += [item for core in partition(scene, (), ()).cores for item in hazards.at_boundary(scene, core)]
    assert rule.name in {item.rule.name for item in found}


@RULES
def test_the_repaired_example_is_a_graph_that_prints_the_same(project, rule):
    before = project.write(explanations.before(rule), imports="").output()
    after = explanations.after(rule)
    assert "@tf.function" in after
    assert_same_text(project.write(after, imports="").output(), before)


def test_the_rules_page_is_what_explain_says():
    assert (REPOSITORY / "docs" / "rules.md").read_text() == explanations.rules_page()
