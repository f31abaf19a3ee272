"""Each program in fixtures/cases has one trap, and a second run that the tool never sees."""

import re

import pytest
from conftest import REPOSITORY, assert_same_text

CASES = sorted((REPOSITORY / "fixtures" / "cases").glob("*.py"))


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.stem)
def test_case(project, case):
    source = case.read_text()
    expect = re.search(r"^expect: (\w+)", source, re.MULTILINE)[1]
    code = source.split('"""', 2)[2]
    project.write(re.sub(r"@tf\.function.*", "", code) if expect == "repair" else code, imports="")
    before = [project.output(), project.output("other")]
    outcome = project.write(code, imports="").convert()
    assert_same_text(project.output(), before[0])
    assert_same_text(project.output("other"), before[1])
    if expect != "safe":
        assert outcome.conversions, outcome.kept_eager
    if expect == "vectorize":
        assert "vectorized a loop" in outcome.conversions[0].steps
    if expect == "repair":
        assert outcome.conversions[0].repairs_bug
    if shows := re.search(r"^shows: (.+)", source, re.MULTILINE):
        assert re.search(shows[1], project.read())
