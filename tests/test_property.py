"""A converted program does what the original does, on inputs and settings that the tool never saw.

`python tests/hunt.py 2000` tries many more.
"""

import pytest
from programs import program

SEEDS = range(16)


@pytest.mark.parametrize("seeds", [SEEDS[::2], SEEDS[1::2]], ids=["even", "odd"])
def test_random_programs_are_converted_and_never_wrongly(project, seeds):
    converted = 0
    for seed in seeds:
        for name, text in program(seed).items():
            project.write(text, name, imports="")
        outcome = project.stays_faithful()
        assert not outcome.warnings, seed
        converted += bool(outcome.conversions)
    assert converted >= 0.75 * len(seeds)
