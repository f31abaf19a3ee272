"""Loops that go into a graph or become batched ops give what they gave, also on input that the tool never saw."""

import pytest
from conftest import USUAL

ROLLED = (*USUAL, "graph loops")


def test_a_solver_keeps_its_count_of_turns(project):
    project.converts_faithfully("""
        def solve(x, tolerance):
            for k in range(50):
                x = 0.5 * x + 1.0
                if float(tf.abs(x - 2.0)) < tolerance:
                    break
            return x, k + 1

        for start in (9.0, 2.0, 1e30) if sys.argv[1:] else (3.0, 40.0, 7.0):
            x, turns = solve(tf.constant(start), 1e-3)
            print(f"{x:.3g}", turns, type(turns))
    """)
    assert "for _ in tf.range(50):" in project.read()


@pytest.mark.parametrize(
    ("header", "add", "axis"),
    [
        ("t in range(len(xs))", "append(h)", ""),
        ("t in range(len(xs))", "append(h)", ", axis=-1"),
        ("t in range(len(xs) - 1, -1, -1)", "append(h * 2.0)", ""),
        ("t in reversed(range(len(xs)))", "insert(0, h)", ""),
        ("t in range(1, len(xs))", "append(h)", ""),
        ("t in range(len(xs) - 1)", "append(h)", ""),
    ],
)
def test_a_recurrence_fills_a_tensor_array(project, header, add, axis):
    source = f"""
        def step(xs):
            h = tf.zeros(2)
            states = []  # one a turn
            for {header}:
                h = tf.tanh(0.5 * h + xs[t] * 0.1)
                states.{add}
            return tf.stack(states{axis})

        for rows in ({int(bool(axis))}, 1, 3) if sys.argv[1:] else (40, 40, 40):
            states = step(tf.reshape(tf.range(2.0 * rows), [rows, 2]))
            print(states.shape, states.numpy().ravel()[:5].round(3))
    """
    project.converts_with(source, "job.py::step", *ROLLED)
    assert "states = tf.TensorArray(" in project.read()
    assert "# one a turn" in project.read()


@pytest.mark.parametrize(
    "ending", ["tf.stack(states) + states[0]", "tf.stack(states) * len(states)", "tf.concat(states, 0)"]
)
def test_a_list_with_other_uses_stays_a_list(project, ending):
    source = f"""
        def step(h):
            states = []
            for _ in range(60):
                h = tf.tanh(0.5 * h + 0.1)
                states.append(h)
            return {ending}

        for _ in range(3):
            print(f"{{tf.reduce_sum(step(tf.ones(2))):.3f}}")
    """
    project.write(source)
    assert all("TensorArray" not in plan for plan in project.variants("job.py::step"))


def test_sequences_of_many_lengths_share_one_graph_loop(project):
    project.converts_faithfully("""
        def returns(rewards):
            running = 0.0
            out = []
            for reward in rewards[::-1]:
                running = reward + 0.9 * running
                out.insert(0, running)
            return tf.stack(out)

        for length in (0, 1, 50) if sys.argv[1:] else range(2, 12):
            print(returns(tf.range(float(length))).numpy()[:3].round(3))
    """)
    assert "reduce_retracing=True" in project.read()
    assert "out.write(" in project.read()


GROUPS = """
    def centres(points, labels):
        found = []
        for k in range(3):
            members = tf.boolean_mask(points, labels == k)
            if len(members) > 0:
                found.append({summary})
            else:
                found.append(tf.zeros(2))
        return tf.stack(found)

    points = tf.constant([[1.0, 2.0], [3.0, 5.0], [-1.0, 0.5], [float("nan"), 1.0]])
    for labels in [[0, 0, 7, -2], [1, 1, 1, 2]] if sys.argv[1:] else [[0, 1, 2, 2]] * 3:
        print(centres(points, tf.constant(labels)).numpy().tolist())
"""


@pytest.mark.parametrize("summary", ["tf.reduce_mean(members, axis=0)", "2.0 / tf.reduce_sum(members, 0)"])
def test_rows_are_summed_by_label_whatever_the_labels(project, summary):
    project.converts_faithfully(GROUPS.format(summary=summary))
    assert "unsorted_segment_sum" in project.read()
    assert "boolean_mask" not in project.read()


def test_a_group_that_is_needed_whole_keeps_its_mask(project):
    project.converts_faithfully(GROUPS.format(summary="members[0] + tf.reduce_mean(members, axis=0)"))
    assert "boolean_mask" in project.read()


def test_group_means_keep_their_gradient_and_their_nan(project):
    project.converts_faithfully("""
        def step(z, labels):
            with tf.GradientTape() as tape:
                tape.watch(z)
                means = tf.stack([tf.reduce_mean(tf.boolean_mask(z, labels == c), axis=0) for c in range(2)])
                loss = tf.reduce_sum(means[0] ** 2)
            return means, tape.gradient(loss, z)

        for labels in [[0, 0, 5]] if sys.argv[1:] else [[0, 1, 0]] * 3:
            print([x.numpy().tolist() for x in step(tf.constant([[1.0], [2.0], [4.0]]), tf.constant(labels))])
    """)
    assert "unsorted_segment_sum" in project.read()


@pytest.mark.parametrize("skip", ["if j != i:\n{0}    {1}", "if j == i:\n{0}    continue\n{0}{1}"])
def test_a_test_of_indices_picks_the_turns(project, skip):
    body = skip.format(" " * 16, "total += 1.0 / tf.norm(x[j] - x[i])")
    project.converts_faithfully(f"""
        def potential(x, i):
            total = tf.zeros([])
            for j in range(len(x)):
                {body}
            return total

        for rows in (1, 2) if sys.argv[1:] else (5, 5, 5):
            print(f"{{potential(tf.reshape(tf.range(2.0 * rows), [rows, 2]), 0):.4f}}")
    """)
    assert "for j" not in project.read()


def test_a_lookup_by_position_becomes_a_gather(project):
    project.converts_faithfully("""
        known, labels = tf.constant([[0.0], [2.0], [2.0]]), tf.constant([5, 6, 7])

        def classify(queries):
            found = []
            for query in queries:
                found.append(labels[tf.argmin(tf.reduce_sum(tf.square(known - query), axis=1))])
            return tf.stack(found)

        for value in (1.0, 9.0) if sys.argv[1:] else (0.1, 0.2, 1.9):
            print(classify(tf.fill([3, 1], value)).numpy())
    """)
    assert "tf.gather(labels, " in project.read()


@pytest.mark.parametrize("header", ["while ids.shape[1] < 9:", "for _ in range(5):"])
def test_a_growing_sequence_goes_into_a_buffer_under_xla(project, header):
    source = f"""
        table = tf.sin(tf.reshape(tf.range(49.0), [7, 7]))

        def complete(ids):
            {header}
                logits = tf.cumsum(tf.one_hot(ids, 7) @ table, axis=1)[:, -1, :]
                chosen = tf.argmax(logits, axis=-1, output_type=tf.int32)
                ids = tf.concat([ids, chosen[:, None]], axis=1)
            return ids

        for shape in ([3, 1], [1, 12]) if sys.argv[1:] else [[2, 3]] * 3:
            print(complete(tf.ones(shape, tf.int32)).numpy())
    """
    project.converts_with(source, "job.py::complete", "buffer", *USUAL, "xla")
    assert "jit_compile=True" in project.read()
    assert "tf.concat" not in project.read()


def test_xla_is_not_offered_where_it_would_take_the_wrong_last_item(project):
    project.write("""
        def step(x):
            return tf.boolean_mask(x, x > 0)[-1] * 2.0

        for _ in range(3):
            step(tf.constant([1.0, 2.0]))
        print(tf.function(step, jit_compile=True)(tf.constant([1.0, 2.0, -1.0, -5.0])).numpy() == 4.0)
    """)
    assert project.output() == "False\n"
    project.write(project.read().rpartition("print(")[0], imports="")
    plans = project.variants("job.py::step")
    assert plans
    assert all("jit_compile" not in plan for plan in plans)


def test_a_size_that_the_loops_own_python_decides_is_read_when_the_graph_runs(project):
    project.converts_faithfully("""
        w = tf.Variable(0.5)

        def unroll(xs):
            batch, length = xs.shape
            h = tf.zeros([batch])
            outputs = []
            for t in range(length):
                h = tf.tanh(xs[:, t] + h * w)
                outputs.append(h)
            return tf.stack(outputs, axis=1)

        for length in (3, 2, 1) if sys.argv[1:] else range(2, 14):
            xs = tf.constant(np.ones((2, length), "float32"))
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean(unroll(xs)) * (3.0 if xs.shape[1] == 1 else 1.0)
            w.assign_sub(0.1 * tape.gradient(loss, w))
            print(f"{loss:.4f}")
    """)
    assert "reduce_retracing=True" in project.read()
    assert "tf.unstack(tf.shape(xs), 2)" in project.read()


def test_a_vector_that_only_the_loop_sets_gets_a_first_value(project):
    project.converts_faithfully("""
        def balance(u):
            while True:
                v = 1.0 / (u + 1.0)
                change = tf.reduce_max(tf.abs(v - u)).numpy()
                u = v * 1.0
                if change < 1e-3:
                    break
            return u + v

        for size in (1, 4) if sys.argv[1:] else (2, 2, 2):
            print(balance(tf.ones(size)).numpy().round(3))
    """)
    assert "while tf.constant(True):" in project.read()


@pytest.mark.parametrize(
    ("header", "label"),
    [("x, y in zip(xs, ys)", "y"), ("i, x in enumerate(xs)", "ys[i]")],
    ids=["zip", "enumerate"],
)
def test_rows_of_several_tensors_go_through_one_graph_loop(project, header, label):
    source = f"""
        def hits(xs, ys):
            count = 0
            for {header}:
                if tf.argmax(tf.sin(x)) == {label}:
                    count += 1
                else:
                    count = 0
            return count

        for rows in (0, 3) if sys.argv[1:] else (20, 20, 20):
            print(hits(tf.reshape(tf.range(2.0 * rows), [rows, 2]), tf.ones(rows + 1, tf.int64)))
    """
    project.converts_with(source, "job.py::hits", *ROLLED)
    assert "in tf.range(" in project.read()


@pytest.mark.parametrize("start", ["0.0", "tf.zeros([])"])
def test_a_running_value_may_take_the_shape_of_the_rows(project, start):
    project.converts_faithfully(f"""
        def last(x):
            state = {start}
            for row in x:
                state = tf.tanh(state + row)
            return state

        for shape in [[3, 2]] if sys.argv[1:] else [[n] for n in range(2, 10)]:
            print(last(tf.ones(shape)).numpy().round(3))
    """)
    assert "reduce_retracing=True" in project.read()


@pytest.mark.parametrize(("start", "is_open"), [("target", False), ("tf.ones([])", True)])
def test_a_running_value_prints_without_quotes(project, start, is_open):
    project.converts_faithfully(f"""
        def root(target):
            guess = {start}
            while tf.abs(guess * guess - target) > 0.01:
                guess = 0.5 * (guess + target / guess)
                print(f"at {{guess:.2f}}")
            return guess

        for n in range(2, 12):
            root(tf.constant(float(n)))
    """)
    assert "@tf.function\ndef root" in project.read()
    assert ("TensorShape(None)" in project.read()) == is_open
