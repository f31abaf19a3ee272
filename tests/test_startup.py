"""A trial starts as Python would."""

import shutil

import pytest
from plain_trials import launcher_of, printed, ran

from tfmigrate.trial import confinement
from tfmigrate.trial.server import Servers

KERAS = "import tensorflow as tf\nprint(tf.keras.optimizers.Adam.__module__.partition('.')[0])\n"
LEGACY = """import os
if "TF_USE_LEGACY_KERAS" not in os.environ:
    print("set")
    os.environ.update(TF_USE_LEGACY_KERAS=str(1))
"""


@pytest.mark.parametrize(
    ("command", "files"),
    [
        ("python job.py", {"job.py": LEGACY + KERAS}),
        ("python job.py", {"job.py": "import settings\n" + KERAS, "settings.py": LEGACY}),
        ("python -m lab.job", {"lab/job.py": KERAS, "lab/__init__.py": LEGACY}),
        (
            "python job.py",
            {"job.py": f"{LEGACY}import importlib\nimportlib.import_module('tensorflow')\n{KERAS}"},
        ),
    ],
    ids=["script", "imported", "package", "by name"],
)
def test_what_is_set_before_the_import_holds_and_is_not_there_earlier(project, command, files):
    for name, text in files.items():
        project.write(text, name, imports="")
    with launcher_of(project) as launcher:
        assert [ran(launcher, command).text("stdout").split() for _ in range(2)] == [["set", "tf_keras"]] * 2


def test_setdefault_gives_way_to_the_shell(project):
    project.write(
        "import os\nos.environ.setdefault('TF_FORCE_GPU_ALLOW_GROWTH', 'false')\n"
        "import tensorflow\nprint(os.environ['TF_FORCE_GPU_ALLOW_GROWTH'])\n",
        imports="",
    )
    assert printed(project) == "true\n"


def test_what_is_set_after_the_import_is_too_late(project):
    project.write(
        "import keras, os\nos.environ['KERAS_BACKEND'] = 'numpy'\nimport keras\nprint(keras.backend.backend())\n"
    )
    assert printed(project) == "tensorflow\n"


def test_a_folder_that_the_import_is_given_is_the_copys(project):
    project.write('{"floatx": "float64"}', "home/keras.json", imports="")
    project.write(
        "import os\nos.environ['KERAS_HOME'] = os.path.abspath('home')\nimport keras\nprint(keras.config.floatx())\n",
        imports="",
    )
    assert printed(project) == "float64\n"


def test_the_worker_lives_beside_a_finder_that_asks_all_the_others(project):
    project.write("print('found')\n", "helper.py", imports="").write("""
        class Finder:
            def find_spec(self, name, path=None, target=None):
                others = (finder for finder in sys.meta_path if finder is not self)
                return next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)

        sys.meta_path.insert(1, Finder())
        import helper
    """)
    assert printed(project) == "found\n"


def test_landlocks_first_abi_saves_a_checkpoint_and_still_confines(project, tmp_path, monkeypatch):
    landlock = pytest.importorskip("landlock")

    monkeypatch.setenv("TFMIGRATE_CONFINEMENT", "landlock")
    if confinement.method() != "landlock" or not confinement.can_filter():
        pytest.skip("this kernel has no Landlock")
    # A ruleset that is made for the first ABI has its limits on any kernel.
    old = shutil.copytree(landlock.__path__[0], tmp_path / "old" / "landlock")
    with (old / "plumbing.py").open("a") as file:
        file.write("\n\ndef landlock_abi_version():\n    return 1\n")
    monkeypatch.setattr(landlock.__spec__, "origin", str(old / "__init__.py"))
    monkeypatch.setattr(confinement, "landlock_refuses_moves", lambda: True)
    project.write(f"""
        import os
        print(tf.train.Checkpoint(w=tf.Variable(1.0)).save("checkpoints/model"))
        try:
            os.rename("checkpoints/checkpoint", {str(tmp_path / "taken")!r})
        except OSError:
            print("refused")
    """)
    with Servers() as project.servers:
        assert printed(project).split() == ["checkpoints/model-1", "refused"]
    assert not (tmp_path / "taken").exists()
