"""`[tool.tfmigrate.calls]`: a project's own models of library calls."""

import pytest

from tfmigrate.analysis.interpreter import facts
from tfmigrate.analysis.interpreter.interpret import Analysis
from tfmigrate.analysis.interpreter.observed import Observations
from tfmigrate.commands import cache, config, sources
from tfmigrate.errors import CannotProceed
from tfmigrate.options import Options

PROGRAM = """
    from mylib import metrics

    def step(x):
        return tf.reduce_sum(metrics.f1(tf.tanh(x)))
"""


def configured(project, lines):
    project.write(f"[tool.tfmigrate.calls]\n{lines}\n", "pyproject.toml", imports="")
    return Options.of(
        root=project.root, cwd=project.root, paths=(project.root,), **config.read(project.root, [])
    )


def effect_of_f1(options):
    loaded = sources.load(options.inputs).project
    step = loaded.edited({}).scope("job.py::step")
    walk = Analysis(loaded.edited({}), Observations()).walk(step, step.body)
    return next(fact.effect for fact in walk.of(facts.Call) if fact.name == "mylib.metrics.f1")


@pytest.mark.parametrize(
    ("lines", "effect"),
    [
        ("", "unknown"),
        ('"mylib.metrics.f1" = "op"', "op"),
        ('mylib.metrics.f1 = "draw"', "draw"),
        ('"mylib.metrics.f1" = "pure"', "leave"),
        ('"mylib.metrics.f1" = "random"', "random"),
        ('"mylib.metrics.f1" = "io"', "io"),
        ('"mylib.metrics.f1" = "mutates"', "mutate"),
        ('"mylib.metrics.f2" = "op"', "unknown"),
    ],
)
def test_analysis_takes_the_word(project, lines, effect):
    assert effect_of_f1(configured(project.write(PROGRAM), lines)) == effect


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (
            '"a.b" = "op"\n"a.c" = "puer"',
            r"pyproject.toml:3: `puer` does not say what `a.c` does. Did you mean `pure`",
        ),
        ('"a.b" = true', r"pyproject.toml:2: `True` does not say .* The choices are: draw, io, mutates"),
        ('"a.*" = "op"', r"pyproject.toml:2: `a.\*` is not a function's full name"),
        ('f1 = "op"', r"pyproject.toml:2: `f1` is not a function's full name"),
        ('"a.b" = "op"\na.b = "io"', r"`a.b` is also declared as `op`"),
    ],
)
def test_a_bad_line_is_explained(project, lines, message):
    with pytest.raises(CannotProceed, match=message):
        configured(project, lines)


def test_calls_has_to_be_a_table(project):
    project.write('[tool.tfmigrate]\ncalls = ["a.b"]\n', "pyproject.toml", imports="")
    with pytest.raises(CannotProceed, match="pyproject.toml:2: `calls` has to be a table"):
        config.read(project.root, [])


def test_another_word_is_another_entry_in_the_cache(project):
    project.write(PROGRAM)
    options = [configured(project, f'"mylib.metrics.f1" = "{word}"') for word in ("op", "io", "op")]
    first, second, third = (cache.key(given, None) for given in options)
    assert first == third != second
