"""A diff that a team can merge: its formatter's style, and annotations where the neighbours have them."""

import subprocess
import sys

import pytest

from tfmigrate.source.tidy import tidied

BEFORE = b"import os\n\nprint(os.sep, 'a')\n"
AFTER = BEFORE + b'value = max("first argument", "second argument", "third argument")\n'


def test_without_a_formatter_nothing_is_reformatted(tmp_path):
    assert tidied(tmp_path, "a.py", BEFORE, AFTER) == AFTER


def test_a_formatted_file_stays_formatted(tmp_path):
    (tmp_path / "ruff.toml").write_text('line-length = 40\n[format]\nquote-style = "single"\n')
    (tmp_path / "a.py").write_bytes(tidied(tmp_path, "a.py", BEFORE, AFTER))
    assert b"    'first argument',\n" in (tmp_path / "a.py").read_bytes()
    assert subprocess.run([sys.executable, "-m", "ruff", "format", "--check"], cwd=tmp_path).returncode == 0


def test_in_an_unformatted_file_only_new_long_lines_are_wrapped(tmp_path):
    (tmp_path / "pyproject.toml").write_text("[tool.black]\nline-length = 40\n")
    result = tidied(tmp_path, "a.py", BEFORE, AFTER)
    assert result.startswith(BEFORE)
    assert max(map(len, result.splitlines())) <= 40


@pytest.mark.parametrize(
    ("header", "wanted"),
    [("def step(x: tf.Tensor) -> float:", "(x: tf.Tensor) -> tf.Tensor:"), ("def step(x):", "_graph(x):")],
)
def test_a_new_function_is_annotated_if_its_source_is(project, header, wanted):
    project.converts_faithfully(f"""
        {header}
            total = tf.reduce_sum(tf.tanh(x * x) + x)
            return round(float(total), 3)

        for turn in range(5):
            print(step(tf.fill([3], turn / 9)))
    """)
    assert wanted in project.read()
