"""Nested loops with branches and counters become batched ops, with the values and gradients that they had."""

import ast
import textwrap

import pytest
from conftest import USUAL

PROGRAM = """
import itertools

scale, w = tf.Variable(0.7), tf.Variable([0.5, -1.5])

def pairs(x, y, kinds):
    n = len(x)
    total, count = tf.constant(0.0), 0
{loop}
    return total, count

def step(x, y, kinds):
    with tf.GradientTape() as tape:
        tape.watch(x)
        total, count = pairs(x, y, kinds)
        loss = total / max(count, 1) + 0.0 * scale * tf.reduce_sum(w)
    return loss, count, tape.gradient(loss, [x, scale, w], unconnected_gradients="zero")

def show(rows):
    x, at = tf.reshape(tf.constant(rows, tf.float32), [-1, 2]), np.arange(len(rows))
    loss, count, gradients = step(x, tf.constant(at % 2), at // 2)
    print(f"{{loss:.4f}}", repr(count), [(tf.convert_to_tensor(own) + 0.0).numpy().round(3).tolist() for own in gradients])

if sys.argv[1:]:
    for rows in ([], [[1, 2]], [[1, 2], [0, 3], [1, 2]], [[0, 1], [9, 9], [0.5, 1], [0.5, 1], [3, 1]]):
        show(rows)
else:
    for shift in (0.1, 0.2, 0.3):
        show([[shift, 1], [1, 0.5], [2, 2], [0.5, -shift]])
"""
LOOPS = {
    "a triangle with two sides": """
        for i in range(n):
            for j in range(i + 1, n):
                d = tf.norm(x[i] - x[j])
                if y[i] == y[j]:
                    total += d**2
                else:
                    total += tf.maximum(1.5 - d, 0.0) * scale
                count += 1
    """,
    "a test that keeps a term finite": """
        for i in range(n):
            for j in range(n):
                if i == j:
                    continue
                delta = x[i] - x[j]
                d = tf.sqrt(tf.reduce_sum(delta * delta))
                if d > 0 and d < 2.5:
                    total += scale / d
                    count += 1
    """,
    "an array decides": """
        for i, j in itertools.combinations(range(n), 2):
            if kinds[i] < kinds[j]:
                total += tf.nn.softplus(x[i][0] - x[j, 1]) * 0.9 ** abs(i - j)
                count += 2
    """,
    "a sum for each row": """
        for i, a in enumerate(x):
            near = 0.0
            for b in x[i + 1 :]:
                near += tf.exp(-tf.reduce_sum(tf.square(a - b)))
            total += tf.math.log(1.0 + near)
    """,
    "a window, and a name that both sides set": """
        for i in range(n):
            for j in range(max(0, i - 2), i):
                d = tf.reduce_sum(tf.abs(x[i] - x[j]))
                if d > 1.0:
                    term = tf.math.log(d)
                else:
                    term = d * d
                total -= term
    """,
    "a branch with a vector that all turns share": """
        for i in range(1, n):
            for j in range(i):
                d = tf.reduce_sum(tf.square(x[i] - x[j]))
                if d > 0:
                    total += tf.reduce_sum(w * (x[i] - x[j])) / d
    """,
    "a comprehension": """
        total += sum(tf.norm(x[i] - x[j]) for i in range(n) for j in range(n) if i != j)
    """,
}


def program(loop):
    return PROGRAM.format(loop=textwrap.indent(textwrap.dedent(loop).strip(), "    "))


def has_a_loop(project, function):
    (found,) = (node for node in ast.parse(project.read()).body if getattr(node, "name", "") == function)
    return any(isinstance(node, ast.For | ast.GeneratorExp) for node in ast.walk(found))


@pytest.mark.parametrize("name", LOOPS)
def test_pairs_are_batched_under_a_tape(project, name):
    project.converts_with(program(LOOPS[name]), "job.py::step", *USUAL)
    assert not has_a_loop(project, "pairs")


@pytest.mark.parametrize("name", list(LOOPS)[:3])
def test_masks_are_compiled(project, name):
    project.converts_with(program(LOOPS[name]), "job.py::step", *USUAL, "graph loops", "xla")
    assert not has_a_loop(project, "pairs")
    assert "jit_compile=True" in project.read()


def test_a_norm_keeps_its_gradient_at_zero(project):
    project.converts_faithfully("""
        def length(x):
            total = tf.constant(0.0)
            for row in x:
                total += tf.norm(row)
            return total

        for rows in ([[0.0, 0.0], [3.0, 4.0]], [[[0.0]], [[2.0]]]) if sys.argv[1:] else [[[1.0, 2.0]]] * 3:
            x = tf.Variable(rows)
            with tf.GradientTape() as tape:
                total = length(x * 1.0)
            print(tape.gradient(total, x).numpy().round(3).tolist())
    """)
    assert not has_a_loop(project, "length")


def test_a_list_that_is_only_averaged_may_have_a_condition(project):
    project.converts_faithfully("""
        def mean_gain(x):
            gains = []
            for i in range(1, len(x)):
                gain = tf.reduce_sum(x[i] - x[i - 1])
                if gain > 0:
                    gains.append(tf.math.log(gain))
            return tf.reduce_mean(gains)

        for rows in ([3.0, 1.0], [1.0]) if sys.argv[1:] else [[1.0, 3.0, 2.0, 7.0]] * 3:
            print(f"{mean_gain(tf.constant(rows)[:, None]):.4f}")
    """)
    assert not has_a_loop(project, "mean_gain")


def test_a_flag_stays_a_python_test(project):
    project.converts_faithfully("""
        def cost(x, squared):
            total = tf.constant(0.0)
            for row in x:
                d = tf.reduce_sum(row)
                if squared:
                    d = d * d
                total += d
            return total

        for _ in range(3):
            print(f"{cost(tf.ones([3, 2]), bool(sys.argv[1:])):.1f}")
    """)
    assert not has_a_loop(project, "cost")
    assert "if squared:" in project.read()


def test_new_names_leave_the_loops_totals_alone(project):
    project.converts_faithfully("""
        def agreement(got, wanted):
            count, terms = 0, tf.constant(0.0)
            for a, b in zip(got, wanted):
                terms += tf.reduce_sum(tf.square(tf.tanh(a * 2.0 + 1.0) - tf.sin(a * 3.0 - 1.0)) * tf.exp(-a))
                if tf.reduce_sum(b) > 0:
                    count += 1
            return terms, count

        for rows in (2, 5) if sys.argv[1:] else (3, 3, 3):
            terms, count = agreement(tf.ones([rows, 2]), tf.ones([4, 2]))
            print(f"{terms:.3f} {count}")
    """)
    assert "zip" not in project.read()
