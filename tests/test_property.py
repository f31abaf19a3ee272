"""A converted program does what the original does, on inputs and settings that the tool never saw.

`PROGRAMS=500 pytest tests/test_property.py` runs it long.
"""

import os

import pytest
from programs import program


@pytest.mark.parametrize("seed", range(int(os.environ.get("PROGRAMS", 16))))
def test_a_random_program_is_never_converted_wrongly(project, seed):
    outcome = project.converts_faithfully(program(seed))
    assert not outcome.warnings
    assert outcome.conversions or outcome.kept_eager or "@tf.function" not in project.read()
