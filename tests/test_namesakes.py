"""Folders of experiments hold files of the same names. An import means the one that Python would find."""

import pytest

MODEL = "rate = 1.0\n@tf.function\ndef step(x):\n    return x * rate\n"
SAFE_MODEL = "rate = 1.0\ndef step(x):\n    return x * rate\n"


def training(line="import model", name="model"):
    return f"{line}\nfor _ in range(3):\n    {name}.step(tf.ones(2))\n    {name}.rate *= 0.5\n"


# The script, the file that it means, and a namesake.
LAYOUTS = {
    "beside it": ("exp1/train.py", "exp1/model.py", "exp10/model.py", training()),
    "in the root": ("train.py", "model.py", "trial/model.py", training()),
    "above it": ("runs/b/train.py", "runs/model.py", "runs/backup/model.py", training()),
    "in a package without __init__": (
        "b/train.py", "b/nets/model.py", "a/nets/model.py", training("import nets.model", "nets.model"),
    ),
    "beside a module of the package's name": (
        "b/train.py", "b/nets/model.py", "a/nets.py", training("import nets.model", "nets.model"),
    ),
    "on sys.path": (
        "exp2/train.py", "shared/model.py", "exp1/model.py",
        training("sys.path.append('../shared')\nimport model"),
    ),
}  # fmt: skip


@pytest.mark.parametrize("layout", LAYOUTS)
def test_only_the_module_that_is_meant_is_blamed(project, layout):
    script, meant, namesake, source = LAYOUTS[layout]
    project.write(source, script).write(SAFE_MODEL, meant).write(MODEL, namesake)
    assert project.scan(".").bugs == ()
    project.write(MODEL, meant)
    assert [bug.place.path for bug in project.scan(".").bugs] == [meant]


def test_a_choice_between_equals_gives_only_a_warning(project):
    project.write(training(), "tools/run.py").write(MODEL, "a/model.py")
    assert [bug.place.path for bug in project.scan(".").bugs] == ["a/model.py"]
    survey = project.write(SAFE_MODEL, "b/model.py").scan(".")
    assert survey.bugs == () and "namesake" in survey.suspicions[0].message


def test_a_library_is_not_taken_for_a_file_of_another_experiment(project):
    project.write(training(), "b/train.py").write("", "a/train.py").write(MODEL, "a/model.py")
    assert project.scan(".").bugs == ()
