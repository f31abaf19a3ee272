"""Liveness, binding and reaching definitions. In each example `HERE` marks the statement that is asked about."""

import ast
import contextlib
import random
import sys
import textwrap

import pytest
from programs_in_lines import parsed

from tfmigrate.analysis.program import flow
from tfmigrate.analysis.program.module import Module
from tfmigrate.source import file


def marked(text):
    module = parsed(text)
    return module, module.statement(module.index.names["HERE"][0])


QUIET = "class Quiet: | .def __exit__(self, *error): | ..return {} | "
GUARD = "@contextmanager | def guard(): | .try: | ..yield | .{}: | ..pass | "
LIVE = {
    "read next": "HERE | f(x)",
    "back edge": "for i in r: | .f(x) | .HERE",
    "while test": "while x: | .HERE",
    "one side binds": "HERE | if c: | .x = 1 | f(x)",
    "loop may be empty": "HERE | for x in r: | .pass | f(x)",
    "break skips the binding": "for i in r: | .HERE | .if c: | ..break | .x = 1 | f(x)",
    "break skips else": "HERE | for i in r: | .break | else: | .x = 1 | f(x)",
    "continue skips the binding": "for i in r: | .f(x) | .HERE | .if c: | ..continue | .x = 1",
    "handler": "try: | .HERE | .x = g() | except E: | .f(x)",
    "after a bare except": "HERE | try: | .x = g() | except: | .pass | f(x)",
    "finally after a handler": "try: | .g() | except E: | .HERE | finally: | .f(x)",
    "finally after return": "def h(): | .try: | ..HERE | ..return | .finally: | ..f(x)",
    "outer handler": "try: | .try: | ..HERE | ..x = g() | .except A: | ..x = 1 | except B: | .f(x)",
    "suppress": "import contextlib | HERE | with contextlib.suppress(E): | .x = g() | f(x)",
    "renamed suppress": "from contextlib import suppress as s | HERE | with s(E): | .x = g() | f(x)",
    "unknown manager": "from util import quiet | HERE | with quiet(): | .x = g() | f(x)",
    "own manager": QUIET.format(True) + "HERE | with Quiet(): | .x = g() | f(x)",
    "own generator": GUARD.format("except E") + "HERE | with guard(): | .x = g() | f(x)",
    "del": "HERE | del x",
    "closure": "x = 0 | def h(): | .return x | HERE",
    "kept generator": "x = 0 | later = (x for _ in r) | HERE | f(later)",
    "no case matches": "HERE | match v: | .case [x]: | ..pass | f(x)",
    "skipped walrus": "HERE | c and (x := 1) | f(x)",
    "annotation": "HERE | x: int | f(x)",
    "item target": "HERE | for x[0] in r: | .pass",
    "default": "HERE | def h(x=x): | .return x",
    "by name": "x = 0 | HERE | f(globals())",
}
DEAD = {
    "bound again": "HERE | x = 1 | f(x)",
    "both sides bind": "HERE | if c: | .x = 1 | else: | .x = 2 | f(x)",
    "other side raises": "HERE | if c: | .x = 1 | else: | .raise E | f(x)",
    "bound first in the loop": "for i in r: | .x = 1 | .f(x) | .HERE",
    "loop is never empty": "HERE | for x in range(3): | .pass | f(x)",
    "endless loop": "HERE | while True: | .x = g() | .if x: | ..break | f(x)",
    "handler binds": "HERE | try: | .x = g() | except E: | .x = 1 | f(x)",
    "finally passes the error on": "HERE | try: | .x = g() | finally: | .h() | f(x)",
    "read only before": "try: | .f(x) | .HERE | except E: | .pass",
    "tape": "import tensorflow as tf | HERE | with tf.GradientTape(): | .x = g() | f(x)",
    "kept tape": "import tensorflow as tf | t = tf.GradientTape() | HERE | with t: | .x = g() | f(x)",
    "own manager": QUIET.format(False) + "HERE | with Quiet(): | .x = g() | f(x)",
    "own generator": GUARD.format("finally") + "HERE | with guard(): | .x = g() | f(x)",
    "every case binds": "HERE | match v: | .case [x]: | ..pass | .case x: | ..pass | f(x)",
    "comprehension's own": "HERE | f([x for x in r])",
    "another function's own": "x = 0 | def h(x): | .return x | HERE",
    "an object's attributes": "x = 0 | HERE | f(vars(options))",
}


@pytest.mark.parametrize("text", LIVE.values(), ids=LIVE)
def test_live(text):
    assert "x" in flow.live_after(*marked(text))


@pytest.mark.parametrize("text", DEAD.values(), ids=DEAD)
def test_dead(text):
    assert "x" not in flow.live_after(*marked(text))


def test_following_replaces_the_rest_of_the_block():
    module, here = marked("try: | .f(x) | .HERE | .y = g() | finally: | .f(z) | f(y)")
    read, _, binding = module.block(here)
    assert flow.live_after(module, here, [read]) >= {"x", "y", "z"}
    assert flow.live_after(module, here, [binding]).isdisjoint({"x", "y"})


def test_what_a_handler_can_read():
    module, here = marked("try: | .HERE | .f(y) | except E: | .f(x) | f(z)")
    assert flow.live_on_error(module, here) & {"x", "y", "z"} == {"x", "z"}
    assert flow.live_on_error(*marked("HERE | f(x)")) == set()


@pytest.mark.parametrize(
    ("text", "is_bound"),
    [
        ("def h(x): | .HERE", True),
        ("try: | .x = g() | finally: | .h() | HERE", True),
        ("try: | .x = g() | except E: | .x = 1 | HERE", True),
        ("try: | .x = g() | except E: | .pass | else: | .HERE", True),
        ("for x in r: | .HERE", True),
        ("try: | .x = g() | finally: | .HERE", False),
        ("x = 1 | del x | HERE", False),
        ("x = 1 | for i in r: | .HERE | .del x", False),
        ("x = 1 | try: | .g() | except E as x: | .pass | HERE", False),
        ("for x in r: | .pass | else: | .HERE", False),
        ("for i in range(3): | .if c: | ..break | .x = 1 | HERE", False),
        ("with quiet(): | .x = g() | HERE", False),
    ],
)
def test_bound_before(text, is_bound):
    assert ("x" in flow.bound_before(*marked(text))) == is_bound


@pytest.mark.parametrize(
    ("text", "lines"),
    [
        ("x = 1 | x = 2 | HERE(x)", [2]),
        ("x = 1 | if c: | .x = 2 | HERE(x) | x = 3", [1, 3]),
        ("x = 1 | for i in r: | .HERE(x) | .x = 2 | .x = 3", [1, 5]),
        ("x = 1 | try: | .x = 2 | .g() | .x = 3 | except E: | .HERE(x)", [1, 3, 5]),
        ("x = 1 | if c: | .x = 2 | else: | .HERE(x)", [1]),
        ("def h(): | .global x | .x = 1 | x = 2 | x = 3 | HERE(x)", [3, 5]),
        ("def h(x): | .if c: | ..x = 1 | ..return | .HERE(x)", [1]),
    ],
)
def test_reaching(text, lines):
    module, here = marked(text)
    bindings = module.scope_of(here).bindings["x"]
    assert sorted(node.lineno for node in flow.reaching(module, here.value.args[0], bindings)) == lines


def test_a_block_on_its_own():
    block = parsed("a = b | if a: | .c = d | .e = 1 | else: | .c = 2 | f(c, e) | del a").tree.body
    assert flow.needs(block) == {"b", "d", "e", "f"}
    assert flow.always_binds(block) == {"c"}
    assert flow.binds(*block) == {"a", "c", "e"}


def test_jumps_leave_out_those_of_an_inner_loop():
    (outer,) = parsed("while c: | .for i in r: | ..continue | .else: | ..break").tree.body
    assert [type(jump) for jump in flow.jumps(outer.body[0])] == [ast.Break]
    assert flow.jumps(outer) == []


def test_order():
    module, here = marked("a | for i in r: | .b | .HERE | .if c: | ..d | ..break | e")

    def names(parts):
        return {name for part in parts for name in flow.reads(part)}

    assert names(flow.after(module, [here])) == {"b", "HERE", "c", "d", "e"}
    assert names(flow.before(module, [here])) == {"a", "r", "b", "HERE", "c"}
    assert names(flow.before(module, [here], until=module.index.names["b"])) == set()


def random_block(rng, depth, in_loop=False):
    def inner(is_loop=in_loop):
        return textwrap.indent(random_block(rng, depth - 1, is_loop), "    ")

    simple = [
        "x = risky()",
        "read(x)",
        "mark()",
        "mark()",
        "risky()",
        *(["break", "continue"] if in_loop else []),
    ]
    compound = [
        lambda: f"if coin():\n{inner()}\nelse:\n{inner()}",
        lambda: f"while coin():\n{inner(True)}\nelse:\n{inner()}",
        lambda: f"try:\n{inner()}\nexcept KeyError:\n{inner()}",
        lambda: f"try:\n{inner()}\nfinally:\n{inner(False)}",
        lambda: f"with suppress(KeyError):\n{inner()}",
    ]
    count = rng.randint(1, 3)
    return "\n".join(
        rng.choice(compound)() if depth and rng.random() < 0.5 else rng.choice(simple) for _ in range(count)
    )


@pytest.mark.parametrize("seed", range(40))
def test_whatever_python_reads_was_live_and_reached(seed):
    rng = random.Random(seed)
    module = Module(file.decode("job.py", f"x = 0\n{random_block(rng, 3)}\nread(x)\n".encode()))
    calls = {node.lineno: node for node in module.index.homes if isinstance(node, ast.Call)}
    marks, stores = [], []

    class Names(dict):
        def __setitem__(self, name, value):
            marks.clear()
            stores.append(running_line())
            super().__setitem__(name, value)

    def risky():
        if rng.random() < 0.3:
            raise KeyError

    def read(_):
        assert all("x" in flow.live_after(module, module.statement(mark)) for mark in marks)
        reached = flow.reaching(module, calls[running_line()].args[0], module.scope.bindings["x"])
        assert stores[-1] in [binding.lineno for binding in reached]

    helpers = {"risky": risky, "read": read, "suppress": contextlib.suppress}
    helpers |= {"coin": lambda: rng.random() < 0.5, "mark": lambda: marks.append(calls[running_line()])}
    for _ in range(10):
        with contextlib.suppress(KeyError):
            exec(module.text, helpers, Names())


def running_line():
    return sys._getframe(2).f_lineno
