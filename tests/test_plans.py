"""Planning is a function of source and observation, so each fixture's diffs are golden files.

`python tests/record_plans.py` writes them again.
"""

import pytest
import replay


@pytest.mark.parametrize("program", replay.PROGRAMS, ids=lambda program: program.stem)
def test_the_planned_diffs_are_the_golden_ones(program):
    analysis = replay.analysed({replay.ENTRY: program.read_text()}, replay.stored_observation(program))
    assert replay.described(analysis) == replay.golden_file(program).read_text()
