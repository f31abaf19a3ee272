"""Whether the last two statements of a region can trade places, and what its callers catch."""

import pytest
from programs_in_lines import region_of

from tfmigrate.analysis.state import footprint
from tfmigrate.analysis.state.scene import Scene, Setting

START = (
    "w = tf.Variable(1.0) | cfg = {'rate': 0.1} | same = cfg | log = [] | table = np.zeros(4) | half = table[:2]"
    " | args = argparse.Namespace(rate=0.1) | count = 0"
    " | class Box: | .def __init__(self, held): | ..self.held = held | .def turn(self): | ..self.held['rate'] = 2"
    " | box = Box(cfg)"
    " | def check(value): | .if value > 1: | ..raise FloatingPointError"
    " | def bump(): | .global count | .count += 1"
    " | def batches(): | .while True: | ..bump() | ..yield 1 | stream = batches()"
)
PLAIN = "step(tf.ones(2))"
UPDATE = "w.assign_sub(x)"


def caught_by(handler):
    return f"try: | .{PLAIN} | {handler}: | .print(w)"


def commute(first, second, call=PLAIN):
    region = region_of(f"{START} | def step(x): | .{first} | .{second} | for _ in sys.argv: | .pass | {call}")
    scene = Scene.of(region, Setting())
    a, b = (footprint.of_node(scene, statement) for statement in region.body[-2:])
    assert a.commutes(b) == b.commutes(a)
    return a.commutes(b)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("y = tf.exp(x)", "z = tf.exp(y)"),
        ("same['rate'] = 2", "y = x * cfg['rate']"),
        ("box.turn()", "y = x * cfg['rate']"),
        ("a = [1.0] | .b = a | .b.append(2.0)", "y = tf.constant(a)"),
        ("table[0] = 1", "y = x * half"),
        ("mine = half | .mine += 1", "y = x * table"),
        ("np.random.shuffle(half)", "y = x * table"),
        ("other_library.tune(same)", "y = x * cfg['rate']"),
        ("vars(args)['rate'] = 2", "y = x * args.rate"),
        ("bump()", "y = x * count"),
        ("next(stream)", "y = x * count"),
        ("log.append(w.numpy())", UPDATE),
        ("log.append(float(w))", "w[0].assign(x)"),
        ("print(1)", "print(2)"),
        ("check(2)", "print(2)"),
        ("tf.debugging.check_numerics(x, '')", "print(2)"),
        ("assert cfg", "y = tf.exp(x)"),
    ],
)
def test_they_keep_their_order(first, second):
    assert not commute(first, second)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("y = tf.exp(x)", "z = tf.exp(x)"),
        ("log.append(1)", "y = x * cfg['rate']"),
        ("box.turn()", "y = x * table"),
        ("mine = table.copy() | .mine[0] = 1", "y = x * table"),
        ("next(stream)", "y = x * args.rate"),
        ("print(1)", UPDATE),
        ("check(2)", UPDATE),
    ],
)
def test_they_can_trade_places(first, second):
    assert commute(first, second)


@pytest.mark.parametrize(
    ("call", "can_tell"),
    [
        (caught_by("except FloatingPointError"), True),
        (caught_by("except"), True),
        (caught_by("except (KeyError, ArithmeticError)"), True),
        (caught_by("finally"), True),
        ("BAD = (OSError, FloatingPointError) | " + caught_by("except BAD"), True),
        (
            f"from contextlib import suppress as quietly | with quietly(KeyError, ArithmeticError): | .{PLAIN}",
            True,
        ),
        (f"def run(): | .{PLAIN} | try: | .run() | except Exception: | .pass", True),
        ("def safely(f): | .try: | ..f(1) | .except Exception: | ..pass | safely(step)", True),
        (caught_by("except KeyboardInterrupt"), False),
        (f"try: | .open('a') | except Exception: | .{PLAIN}", False),
        (f"try: | .{PLAIN} | finally: | .sys.stdout.flush()", False),
        (f"with open('raises_and_suppresses'): | .{PLAIN}", False),
    ],
)
def test_a_check_in_a_callee_keeps_its_place_where_a_caller_can_tell(call, can_tell):
    assert commute("check(2)", UPDATE, call) != can_tell


def test_a_lookup_that_a_caller_guards_stays_on_its_side_of_an_update():
    assert commute(UPDATE, "rate = cfg['rate']")
    assert not commute(UPDATE, "rate = cfg['rate']", caught_by("except KeyError"))


@pytest.mark.parametrize(("read", "commutes"), [("done", False), ("other", True)])
def test_a_name_that_a_finally_reads_keeps_its_place(read, commutes):
    loop = "for i in sys.argv: | ...tf.exp(x) | ...done = i"
    region = region_of(f"def run(x, other): | .try: | ..{loop} | .finally: | ..print({read})")
    scene = Scene.of(region, Setting())
    work, count = (footprint.of_node(scene, statement) for statement in region.body)
    assert work.commutes(count) == commutes


def test_a_handler_catches_the_classes_below_its_own():
    text = "class Diverged(ValueError): | .pass | def step(x): | .pass | " + caught_by("except ValueError")
    assert {"Diverged", "UnicodeError"} <= region_of(text).caught
    assert "KeyError" not in region_of(text).caught
