"""Each lever is pulled for the examples that say so, and not for the others."""

import pytest
import replay
from record_plans import observe

from tfmigrate.analysis.state.region import Region
from tfmigrate.analysis.state.scene import Setting
from tfmigrate.commands import explanations
from tfmigrate.levers import all_levers

EXAMPLES = [
    pytest.param(lever.name, example, fires, id=f"{lever.name}-{'fires' if fires else 'quiet'}")
    for lever in all_levers()
    for fires, examples in ((True, lever.examples.fires), (False, lever.examples.quiet))
    for example in examples
]


def test_every_lever_has_examples_of_both_kinds():
    assert all(lever.examples.fires and lever.examples.quiet for lever in all_levers())


@pytest.mark.parametrize(("name", "example", "fires"), EXAMPLES)
def test_an_example(servers, name, example, fires):
    text = explanations.program(example)
    analysis = replay.analysed({replay.ENTRY: text}, observe(text, servers))
    setting = Setting(entry_scripts=(replay.ENTRY,))
    plans = replay.variants_of(Region.find(analysis, "job.py::step"), setting)
    assert any(name in plan.pulled for plan in plans) == fires
