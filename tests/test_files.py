"""Files as people save them."""

import json
import os
import stat
import subprocess

import pytest

from tfmigrate.commands import config
from tfmigrate.errors import CannotProceed
from tfmigrate.source import diff

SCRIPT = """\
import tensorflow as tf

w = tf.Variable(1.0)
for i in range(4):
    # größe
    with tf.GradientTape() as tape:
        loss = tf.square(w - 3.0)
    w.assign_sub(0.1 * tape.gradient(loss, w))
    print(float(loss))
"""
FORMS = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "latin-1": lambda text: ("# coding: latin-1\n" + text).encode("latin-1"),
    "tabs": lambda text: text.replace("    ", "\t").encode(),
    "two spaces": lambda text: text.replace("    ", "  ").encode(),
    "no final newline": lambda text: text.rstrip("\n").encode(),
    "form feed": lambda text: text.replace("\nw =", "\n\f\nw =").encode(),
    "non-ascii names": lambda text: text.replace("loss", "verlust_ä").encode(),
    "mixed line ends": lambda text: text.replace("as tf\n", "as tf\r\n").encode(),
}


def assert_diff_applies(project, outcome):
    patch = diff.unified(outcome.files, project.root, project.root).patch
    for tool in (["git", "apply"], ["patch", "--binary", "-p1"]):
        for change in outcome.files:
            (project.root / change.path).write_bytes(change.before)
        subprocess.run(tool, input=patch, cwd=project.root, check=True, capture_output=True)
        assert all((project.root / change.path).read_bytes() == change.after for change in outcome.files)


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_a_form_converts_as_the_clean_file_does(project, form):
    project.write(SCRIPT.encode()).convert()
    outcome = project.write(form(SCRIPT), "a script.py").convert("a script.py")
    assert (project.root / "a script.py").read_bytes() == form(project.read())
    assert_diff_applies(project, outcome)


NEWER = """\
type Losses[T] = list[T]
def first[T: (int, float),
          *U](items: list[T]) -> T:
    return items[0]
class Box[T]: ...
names = {"loss": "größe"}
try:
    print(f"{names["loss"]:>{first([9])}}" "!", t"{names}")
except KeyError, TypeError:
    pass
"""


def test_syntax_newer_than_our_python_converts_as_older_syntax_does(project):
    project.write(SCRIPT.encode()).convert(verify=False)
    ending = """    print(f"{names["loss"]} {float(loss)}")\n"""
    project.write((NEWER + SCRIPT + ending).encode(), "new.py").convert("new.py", verify=False)
    assert "@tf.function" in project.read()
    annotated = project.read().replace("train_step():", "train_step() -> tf.Tensor:")
    assert project.read("new.py") == NEWER + annotated + ending


def test_a_tensor_in_a_newer_f_string_is_seen(project):
    source = """
        @tf.function
        def step(x, names):
            print(f"{names["x"]}: {tf.reduce_sum(x)}")
    """
    assert [bug.rule for bug in project.write(source).scan().bugs] == ["print"]


def test_a_cell_may_hold_newer_syntax_and_a_magic(project):
    document = json.dumps(
        {"cells": [{"cell_type": "code", "source": "type A = int\n%time x = 1\n" + SCRIPT}]}
    )
    assert project.write(document.encode(), "job.ipynb").scan("job.ipynb").candidates


def test_code_at_the_limit_on_nesting_converts(project):
    deep = "total = w" + " + w" * 190 + "\n"
    assert project.write((SCRIPT + deep).encode()).convert().files


@pytest.mark.parametrize("mode", [0o755, 0o444])
def test_a_file_keeps_its_mode_and_its_link(project, mode):
    project.write(SCRIPT.encode(), "real.py")
    (project.root / "real.py").chmod(mode)
    (project.root / "job.py").symlink_to("real.py")
    assert project.convert().files
    assert (project.root / "job.py").is_symlink()
    assert stat.S_IMODE(os.stat(project.root / "real.py").st_mode) == mode
    assert "@tf.function" in project.read("real.py")


def notebook(as_lists=True, **layout):
    head, loop = SCRIPT.split("w = ")
    sources = [
        "%matplotlib inline\n!touch installed\n" + head,
        "def loss_of(x):\n    return x",
        "%%time\nw = " + loop,
        "%timeit w + 1",
    ]
    cells = [{"cell_type": "markdown", "id": "m", "metadata": {}, "source": ["# Größe"]}]
    for number, source in enumerate(sources):
        outputs = [{"name": "stdout", "output_type": "stream", "text": ["4.0\n"]}]
        source = source.splitlines(keepends=True) if as_lists else source
        cells.append(
            {
                "cell_type": "code",
                "id": f"c{number}",
                "metadata": {"tags": []},
                "outputs": outputs,
                "source": source,
            }
        )
    return json.dumps(
        {"cells": cells, "metadata": {"colab": {}}, "nbformat": 4, "nbformat_minor": 5}, **layout
    )


@pytest.mark.parametrize(
    ("as_lists", "layout"),
    [
        (True, {"indent": 1, "ensure_ascii": False}),
        (True, {"separators": (",", ":")}),
        (False, {"indent": 2}),
    ],
    ids=["jupyter", "colab", "one string"],
)
def test_only_a_notebooks_changed_source_changes(project, as_lists, layout):
    before = notebook(as_lists, **layout)
    outcome = project.write(before.encode(), "job.ipynb").convert("job.ipynb")
    after, expected = json.loads(project.read("job.ipynb")), json.loads(before)
    source = "".join(after["cells"][3]["source"])
    assert source.startswith(
        "%%time\nw = tf.Variable(1.0)\n\n\n@tf.function(autograph=False)\ndef train_step():"
    )
    expected["cells"][3]["source"] = after["cells"][3]["source"]
    assert project.read("job.ipynb") == json.dumps(expected, **layout)
    assert (outcome.conversions[0].place.cell, outcome.conversions[0].place.line) == (4, 3)
    assert "job.ipynb cell 4" in outcome.conversions[0].diff
    assert_diff_applies(project, outcome)
    assert project.check("job.ipynb").passed


def test_a_name_redefined_in_a_later_cell_is_seen(project):
    sources = [
        "import tensorflow as tf\nscale = 'small'\ndef step(x):\n    return tf.tanh(x) * (2.0 if scale == 'big' else 1.0)",
        "for _ in range(3):\n    step(tf.ones(2))",
        "scale = 'big'\nprint(step(tf.ones(2)))",
    ]
    document = json.dumps({"cells": [{"cell_type": "code", "source": source} for source in sources]})
    project.write(document.encode(), "job.ipynb").convert("job.ipynb")
    assert "_step_graph(x, scale)" in project.read("job.ipynb")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("job.py", b"x = 1\nprint 'old'\n", r"job.py:2:1: cannot parse it.*Python 2"),
        ("job.py", b"x = 1\n\n\ny = '\xff'\n", r"job.py:4: not valid utf-8"),
        ("job.py", "x = 1".encode("utf-16"), r"job.py:1: the file is UTF-16"),
        ("job.py", b"x = " + b"(" * 5000 + b")" * 5000, r"job.py:1.*too many nested"),
        ("job.py", b"y = 1\nx = " + b"y + " * 900 + b"y", r"job.py:2.*the limit is 200 levels"),
        ("job.py", b"if x: pass\n" + b"elif x: pass\n" * 300, r"job.py:\d+.*the limit is 200 levels"),
        ("job.py", b"#" * 6_000_000, r"over the limit"),
        ("job.ipynb", b'{\n"cells": [\n', r"job.ipynb:3: not a valid notebook"),
        ("job.ipynb", b"[" * 100_000, r"nested too deeply"),
        ("job.ipynb", b'{"cells": [{"cell_type": "code", "source": "a\\nb ="}]}', r"job.ipynb:cell 1:2"),
    ],
    ids=[
        "python 2",
        "bad bytes",
        "utf-16",
        "deep",
        "long sum",
        "long elif",
        "huge",
        "cut notebook",
        "deep notebook",
        "bad cell",
    ],
)
def test_a_bad_file_gets_its_place_and_cause(project, name, content, message):
    with pytest.raises(CannotProceed, match=message):
        project.write(content, name).scan(name)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[tool.tfmigrate]\nexclud = []", r"pyproject.toml:2: unknown key `exclud`.*Did you mean `exclude`"),
        ("[tool.tfmigrate]\n\nbudget = 'long'", r"pyproject.toml:3: `budget` has to be a positive number"),
        ("[tool.tfmigrate]\nignore = ['prnt']", r"no rule `prnt`. Did you mean `print`"),
        ("[tool.tfmigrate]\nrun = [1]", r"`run` has to be a list of strings"),
        ("[tool.tfmigrate]\nrun = = 1", r"pyproject.toml:2: not valid TOML"),
    ],
)
def test_a_bad_config_gets_its_line(tmp_path, text, message):
    (tmp_path / "pyproject.toml").write_text(text)
    with pytest.raises(CannotProceed, match=message):
        config.read(tmp_path, ["print"])


def test_a_config_may_have_a_bom_and_crlf(tmp_path):
    (tmp_path / "pyproject.toml").write_bytes(
        b'\xef\xbb\xbf[tool.tfmigrate]\r\nrun = "python a.py"\r\nbudget = 9\r\n'
    )
    assert config.read(tmp_path, []) == {"configured_runs": ("python a.py",), "budget": 9.0}
