"""What the interpreter says of values, with a made-up run in place of TensorFlow's."""

import ast
import textwrap

import pytest

from tfmigrate.analysis.interpreter import facts, solver, values
from tfmigrate.analysis.interpreter.interpret import Analysis
from tfmigrate.analysis.interpreter.observed import Observations
from tfmigrate.analysis.interpreter.values import Kind
from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.program.project import Project
from tfmigrate.source import file

HEADER = "import contextlib, functools, math, sys, vendor\nimport numpy as np\nimport tensorflow as tf\n"
TENSOR = ["tensor", ["float32", 1]]
TANH = ["function", "tensorflow.tanh"]


def project_of(**files):
    return Project(Module(file.decode(f"{name}.py", text.encode())) for name, text in files.items())


def analysed(code, seen=None):
    """`seen` describes expressions and parameters by their code, on every line that does not end in `# unrun`."""
    project = project_of(job=HEADER + textwrap.dedent(code))
    module, observations = project.modules["job.py"], Observations()
    sites = []
    for node in ast.walk(module.tree):
        if not isinstance(node, ast.Name | ast.Attribute | ast.Subscript | ast.Call | ast.arg):
            continue
        description = (seen or {}).get(ast.unparse(node))
        is_stored = isinstance(getattr(node, "ctx", None), ast.Store)
        if description is None or is_stored or module.lines[node.lineno - 1].endswith("# unrun"):
            continue
        if isinstance(description, str):
            description = ["function", f"job.py::{module.index.scopes[description].node.lineno}"]
        span = [node.lineno, node.col_offset, node.end_lineno, node.end_col_offset]
        site = {"distinct": 1, "changed": False, "length": 0, "count": 1}
        sites.append({"path": "job.py", "span": span, "descriptions": [description], **site})
    observation = {
        "seconds": 0.0,
        "has_keras_2_optimizer": False,
        "has_keras_2_layer": False,
        "sites": sites,
        "blocks": [],
        "lines": [],
    }
    observations.add(project, 0, observation)
    return Analysis(project, observations)


def walked(code, seen=None):
    analysis = analysed(code, seen)
    step = analysis.project.scope("job.py::step")
    return analysis.walk(step, step.body)


def entered(walk):
    return {fact.function.name for fact in walk.of(facts.Enter)}


def called(walk):
    return {call.name for call in walk.of(facts.Call)}


@pytest.mark.parametrize("length", [1, 3, 12])
def test_a_type_reaches_the_end_of_a_delay_line_of_any_length(length):
    names = [f"slot{index}" for index in range(length + 1)]
    walk = walked(f"""
        def step(frames):
            {" = ".join(names)} = 0.0
            for frame in frames:
                out = slot0
                {", ".join(names)} = {", ".join(names[1:])}, tf.tanh(frame)
    """)
    assert walk.bound["out"].kinds == {Kind.FLOAT, Kind.TENSOR}


def test_deeply_nested_loops_are_walked_whole_and_recorded_once():
    lines = ["def step(rows):", "    total = 0.0"]
    lines += [f"{'    ' * (depth + 1)}for i{depth} in rows:" for depth in range(18)]
    walk = walked("\n".join([*lines, "    " * 19 + "total = total + tf.tanh(i0)"]))
    assert walk.complete
    assert [call.name for call in walk.of(facts.Call)] == ["tensorflow.tanh"]


@pytest.mark.parametrize("wrapped", ["[held]", "{'inner': held}", "Box(held)", "held.follow", "(held, step)"])
def test_a_loop_that_wraps_a_value_in_itself_ends(wrapped):
    walk = walked(f"""
        class Box:
            def follow(self): ...
        def step(rows):
            held = Box()
            for _ in rows:
                held = {wrapped}
    """)
    assert walk.complete


def test_a_break_skips_what_the_else_sets():
    walk = walked("""
        def step(rows):
            for row in rows:
                found = True
                if row:
                    break
            else:
                found = False
    """)
    assert not walk.bound["found"].is_constant


def test_a_handler_sees_every_prefix_of_the_body():
    walk = walked("""
        def step(x):
            stage = 0
            try:
                stage = "middle"
                vendor.risky()
                stage = 0
            except ValueError:
                seen = stage
            finally:
                last = stage
    """)
    assert walk.bound["seen"].kinds == walk.bound["last"].kinds == {Kind.INT, Kind.STR}


@pytest.mark.parametrize(("manager", "kinds"), [
    ("contextlib.suppress(ValueError)", {Kind.NONE, Kind.INT}),
    ("vendor.retrying()", {Kind.NONE, Kind.INT}),
    ("tf.GradientTape()", {Kind.INT}),
])  # fmt: skip
def test_a_manager_that_may_swallow_an_error_may_skip_the_rest_of_its_block(manager, kinds):
    walk = walked(f"""
        def step(x):
            result = None
            with {manager}:
                vendor.risky()
                result = 1
    """)
    assert walk.bound["result"].kinds == kinds


@pytest.mark.parametrize("setting", [
    "flag = False\ndef turn():\n    nonlocal flag\n    flag = True\nturn()",
    "flags = [False]\nvendor.change(flags)\nflag = flags[0]",
    "flag = False\nx or (flag := True)",
    "flag = True\n[flag := False for _ in x]\nflag = not flag",
    "flag = False\ntry:\n    flag = True\n    vendor.risky()\n    flag = False\nexcept OSError:\n    pass",
    "flag = False\nmatch x:\n    case [flag]:\n        pass",
])  # fmt: skip
def test_no_branch_is_skipped_for_a_value_that_can_change(setting):
    body = f"{setting}\nif flag:\n    tf.sin(x)\nelse:\n    tf.cos(x)"
    assert {"tensorflow.sin", "tensorflow.cos"} <= called(
        walked(f"def step(x):\n{textwrap.indent(body, '    ')}")
    )


def test_a_branch_on_a_true_constant_is_skipped():
    assert called(walked("DEBUG = False\ndef step(x):\n    if DEBUG:\n        print(x)")) == set()


def test_a_partial_overrides_a_default():
    walk = walked("""
        def block(x, noisy=False):
            return tf.sin(x) if noisy else x
        noisy_block = functools.partial(block, noisy=True)
        def step(x):
            return noisy_block(x)
    """)
    assert "tensorflow.sin" in called(walk)


@pytest.mark.parametrize("filling", ["collect(out)", "alias = out; alias.append(tf.ones(1))"])
def test_a_list_holds_what_it_was_given_under_another_name(filling):
    walk = walked(f"""
        def collect(into):
            into.append(tf.ones(1))
        def step(x):
            out = []
            {filling}
            first = out[0]
    """)
    assert walk.bound["first"].only(Kind.TENSOR)


def test_iterating_a_dict_gives_its_keys():
    walk = walked("def step(x):\n    for name in {'a': tf.ones(1)}:\n        key = name")
    assert not walk.bound["key"].is_tensor


CHOICES = {
    "flag": "augment = jitter if sys.argv[1:] else mirror",
    "index": "augment = {'m': mirror, 'j': jitter}[sys.argv[1]]",
    "get": "augment = {'m': mirror, 'j': jitter}.get(sys.argv[1])",
    "default of get": "augment = {'m': mirror}.get(sys.argv[1], jitter)",
    "under one key": "table = {'f': jitter if sys.argv[1:] else mirror}\naugment = table['f']",
    "unrun branch": "augment = mirror\nif sys.argv[1:]:\n    augment = jitter  # unrun",
    "unrun append": "table = [mirror]\nif sys.argv[1:]:\n    table.append(jitter)  # unrun\naugment = table[len(table) - 1]",
    "unrun store": "table = {'f': mirror}\nif sys.argv[1:]:\n    table['f'] = jitter  # unrun\naugment = table['f']",
    "attribute": "class C:\n    f = staticmethod(mirror)\nc = C()\nif sys.argv[1:]:\n    c.f = jitter  # unrun\naugment = c.f",
    "getattr": "here = sys.modules[__name__]\naugment = getattr(here, sys.argv[1])",
}  # fmt: skip


@pytest.mark.parametrize("choice", CHOICES.values(), ids=CHOICES)
def test_every_candidate_for_a_callee_is_followed(choice):
    code = f"def mirror(x): ...\ndef jitter(x): ...\n{choice}\ndef step(x):\n    return augment(x)"
    chosen = ast.unparse(ast.parse(choice).body[-1]).rpartition("augment = ")[2]
    seen = {"augment": "mirror", "mirror": "mirror", "x": TENSOR}
    if chosen != "jitter":
        seen[chosen] = "mirror"
    assert {"mirror", "jitter"} <= entered(walked(code, seen))


def test_a_constant_key_does_not_bring_in_the_other_entries():
    code = "def mirror(x): ...\ndef jitter(x): ...\ntable = {'m': mirror, 'j': jitter}\n"
    walk = walked(code + "def step(x):\n    return table['m'](x)", {"table['m']": "mirror", "x": TENSOR})
    assert entered(walk) == {"mirror"}


CALLERS = "def step(x, squash):\n    y = x\n    return squash(x)\nstep(tf.ones(1), tf.tanh)\n"
SEEN = {"x": TENSOR, "squash": TANH, "tf.ones(1)": TENSOR, "step(tf.ones(1), tf.tanh)": TENSOR}


def test_an_unknown_function_from_an_unrun_caller_makes_the_call_unknown():
    walk = walked(CALLERS + "def other():\n    step(tf.ones(2), vendor.pick())  # unrun", SEEN)
    assert list(walk.calls("unknown"))
    assert not walk.bound["y"].doubtful


def test_unknown_data_from_an_unrun_caller_is_doubtful_however_many_callers_come_first():
    others = "def other():\n" + "    step(tf.ones(2), tf.tanh)  # unrun\n" * 60
    walk = walked(CALLERS + others + "    step(vendor.load(), tf.tanh)  # unrun", SEEN)
    assert walk.bound["y"].doubtful
    assert walk.bound["y"].only(Kind.TENSOR)


def test_a_caller_that_only_outside_code_calls_adds_no_doubt():
    walk = walked(
        CALLERS + "def fit(batch, model):  # unrun\n    step(batch['x'], model.squash)  # unrun", SEEN
    )
    assert not list(walk.calls("unknown"))
    assert not walk.bound["y"].doubtful


def test_a_value_is_followed_through_a_long_chain_of_callers():
    chain = "def pass0(f):  # unrun\n    step(tf.ones(2), f)  # unrun\n"
    for link in range(1, 30):
        chain += f"def pass{link}(f):  # unrun\n    pass{link - 1}(f)  # unrun\n"
    walk = walked(CALLERS + chain + "pass29(np.sinh)  # unrun", SEEN)
    assert "numpy.sinh" in called(walk)


@pytest.mark.parametrize("first", ["a", "b"])
def test_values_in_a_circle_are_whole_whichever_is_asked_first(first):
    analysis = analysed("""
        def left(a): right(a)
        def right(b): left(b)
        left(1)
        right("text")
    """)
    module = analysis.project.modules["job.py"]
    for name in (first, "a", "b"):
        assert analysis.value_of(module, module.index.names[name][0]).kinds == {Kind.INT, Kind.STR}


def test_running_out_of_questions_is_doubt():
    questions = solver.Solver({}, most_questions=50)

    def ask(number):
        return questions.answer(number, lambda: values.join(values.TENSOR, ask(number + 1)))

    assert ask(0).doubtful


def test_a_dtype_that_a_setting_picks_is_not_the_one_that_was_seen():
    made = "tf.cast(tf.ones(1), sys.argv[1])"
    seen = {"x": TENSOR, made: TENSOR, "sys.argv[1]": ["str", None]}
    walk = walked(f"def step(x):\n    y = x\nstep({made})", seen)
    assert {"float32", "float64"} <= walk.bound["y"].dtypes


@pytest.mark.parametrize("spelling", [
    "import os; import lib",
    "import \\\n    lib",
    "if True: import lib",
    "from lib \\\n  import (  # a comment )\n    rate)",
    "from  lib  import*",
    "def late():\n    import lib\nlate()",
    "try:\n    import lib\nexcept ImportError:\n    pass\n",
])  # fmt: skip
def test_an_import_is_found_however_it_is_written(spelling):
    assert project_of(job=spelling, lib="rate = 1").imported_by(["job.py"]) == {"job.py", "lib.py"}


@pytest.mark.parametrize("text", ['"""\nimport lib\nx\n"""', "# import lib\nx = 1", "x = 'import lib'"])
def test_words_are_no_import(text):
    assert project_of(job=text, lib="rate = 1").imported_by(["job.py"]) == {"job.py"}


@pytest.mark.parametrize("store", [
    "lib . rate = 2",
    "lib.rate \\\n    = 2",
    "(lib.\n    rate) = 2",
    "(lib.  # why\n    rate) = 2",
    "(lib.rate  # why\n, x) = 2, 3",
    "for lib.rate in [2]: pass",
    "del(lib.rate)",
])  # fmt: skip
def test_a_store_is_found_however_it_is_written(store):
    project = project_of(job=f"import lib\n{store}", lib="rate = 1")
    assert Analysis(project, Observations()).set_elsewhere(project.scope("lib.py::"), "rate")
