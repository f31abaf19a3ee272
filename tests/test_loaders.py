"""A script that loads another by name shares its process, and can change what its graphs read."""

import pytest

from tfmigrate.analysis.interpreter import facts
from tfmigrate.analysis.interpreter.interpret import Analysis
from tfmigrate.analysis.interpreter.observed import Observations
from tfmigrate.analysis.state.region import Region
from tfmigrate.analysis.state.scene import Scene, Setting
from tfmigrate.commands import sources
from tfmigrate.rules import changing_state

MODEL = "import config\nscale = 2.0\ndef step(x):\n    return tf.tanh(x) * config.rate * scale\n"
TRAIN = """
import model
def main():
    for _ in range(3):
        model.step(tf.ones(2))
if __name__ == "__main__":
    main()
"""
SWEEP = "import importlib.util, runpy\nimport config\n{before}\nfor value in (0.1, 0.2):\n    {body}\n"
SET = "config.rate = value; "
BY_SPEC = (
    "spec = importlib.util.spec_from_file_location('net', 'model.py')\n"
    "net = importlib.util.module_from_spec(spec)\nspec.loader.exec_module(net)"
)
LOADS = {
    "run_path": ("", SET + "runpy.run_path('train.py', run_name='__main__')", "config.rate"),
    "run_module": ("", SET + "runpy.run_module('train', run_name='__main__')", "config.rate"),
    "a script from the command line": (
        "",
        SET + "runpy.run_path(sys.argv[1], run_name='__main__')",
        "config.rate",
    ),
    "exec of a script": ("", SET + "exec(open('train.py').read())", "config.rate"),
    "import_module": ("", SET + "importlib.import_module('train').main()", "config.rate"),
    "a computed name": ("job = importlib.import_module(sys.argv[1])", SET + "job.main()", "config.rate"),
    "a function by name": ("job = __import__('train')", SET + "getattr(job, 'main')()", "config.rate"),
    "its own global": ("net = importlib.import_module('model')", "net.scale = value; net.step(1.0)", "scale"),
    "exec of definitions": ("exec(open('model.py').read())", "scale = value; step(1.0)", "scale"),
    "a store under a computed name": (
        "net = importlib.import_module(sys.argv[1])",
        "net.scale = value; net.step(1.0)",
        "scale",
    ),
    "a spec": (BY_SPEC, "net.scale = value; net.step(1.0)", "scale"),
}
APART = {
    "nothing is loaded": ("", SET + "print(value)"),
    "a library is loaded": ("", SET + "importlib.import_module('json')"),
    "another folder is loaded": ("", SET + "importlib.import_module(f'plots.{sys.argv[1]}').main()"),
    "nothing is changed": ("", "importlib.import_module(sys.argv[1]).main()"),
    "it is changed before": ("config.rate = 3.0", "importlib.import_module('train').main()"),
}


def hazards(project):
    analysis = Analysis(sources.load(project.options(".").inputs).project, Observations())
    scene = Scene.of(Region.find(analysis, "model.py::step"), Setting())
    assert any(scene.walk.of(facts.Read))
    return {hazard.fact.code.strip("`"): hazard.message for hazard in changing_state.find(scene)}


def with_sweep(project, before, body):
    project.write("rate = 1.0\n", "config.py").write(MODEL, "model.py").write(TRAIN, "train.py")
    return project.write(SWEEP.format(before=before, body=body), "sweep.py")


@pytest.mark.parametrize("name", LOADS)
def test_what_the_loading_script_changes_is_not_captured(project, name):
    before, body, changed = LOADS[name]
    assert changed in hazards(with_sweep(project, before, body))


@pytest.mark.parametrize("name", APART)
def test_a_script_that_cannot_change_it_costs_nothing(project, name):
    assert hazards(with_sweep(project, *APART[name])) == {}


@pytest.mark.parametrize(
    ("line", "is_shown"),
    [
        ("options.rate *= 0.5", True),
        ("options.sizes[0] += 1", True),
        ("setattr(options, sys.argv[1], 0.5)", False),
        ("some_library.tune(options)", False),
        ("some_library.schedule().rate = 0.5", False),
    ],
)
def test_only_a_write_that_was_shown_is_said_to_change_a_value(project, line, is_shown):
    source = f"""
        import some_library
        class Options:
            def __init__(self):
                self.rate, self.sizes = 1.0, [1]
        options = Options()
        def step(x):
            return x * options.rate * options.sizes[0]
        for _ in range(3):
            step(tf.ones(2))
            {line}
    """
    messages = hazards(project.write(source, "model.py")).values()
    assert {"changes it" in message for message in messages} == {is_shown}


def test_a_computed_name_joins_no_scripts_that_have_nothing_in_common(project):
    project.write(
        "import importlib\n\ndef plugin(name):\n    return importlib.import_module(name)\n", "plugins.py"
    )
    project.write("print(1)\n", "first.py").write("print(2)\n", "second.py")
    loaded = sources.load(project.options(".").inputs).project
    assert [module.path for module in loaded.related(loaded.modules["first.py"])] == ["first.py"]
