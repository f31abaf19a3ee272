"""Every way of converting a region gives what eager code does at a threshold, on nothing, and over many rows."""

import runpy
import textwrap

import numpy as np
import pytest
import tensorflow as tf
from conftest import IMPORTS, Project

from tfmigrate.analysis.interpreter.interpret import Analysis
from tfmigrate.analysis.state.region import Region
from tfmigrate.analysis.state.scene import Setting
from tfmigrate.levers import all_levers
from tfmigrate.plan import variants

XLA = "jit_compile=True"
# Each has a function `{name}`, which is converted, and may have a caller `{name}_user`. They get a table of zeros and ones.
SHARES = {
    "named": """
        def named(table):
            return tf.math.count_nonzero(tf.reduce_sum(table, axis=1) / QUESTIONS >= 0.8)
    """,
    "by_shape": """
        def by_shape(table):
            share = tf.reduce_sum(table, axis=1) / tf.cast(tf.shape(table)[1], tf.float32)
            return tf.reduce_sum(tf.cast(share >= 1.0, tf.int32))
    """,
    "in_helpers": """
        def ratio(part, whole):
            return part / whole

        def passes(share, mark=0.8):
            return tf.greater_equal(share, mark)

        def in_helpers(table):
            return passes(ratio(tf.reduce_sum(table, axis=1), table.shape[1]))
    """,
    "in_place": """
        def in_place(table):
            share = tf.reduce_sum(table, axis=1)
            share /= len(table[0])
            return tf.floor(share * 10.0)
    """,
    "mean": """
        def mean(table):
            return tf.reduce_mean(tf.cast(table > 0.5, tf.float32), axis=1) == 1.0
    """,
    "by_data": """
        def by_data(table):
            counts = tf.reduce_sum(table, axis=1)
            return counts / tf.reduce_max(counts) >= 1.0
    """,
    "of_its_largest": """
        def of_its_largest(table):
            energy = tf.exp(0.0 * table[:, 0]) * tf.reduce_sum(table, axis=1)
            return energy / energy[-1] == 1.0
    """,
    "returned": """
        def returned(table):
            return tf.reduce_sum(tf.tanh(table)), tf.reduce_mean(tf.abs(table), axis=1)

        def returned_user(table):
            _, shares = returned(table)
            return [int(100 * float(share)) for share in shares]
    """,
    "logged": """
        class Log:
            def __init__(self):
                self.rows = []

            def perfect(self):
                return [sum(row["share"].numpy() == 1) for row in self.rows]

        def logged(table):
            return {"share": tf.reduce_sum(table * table, axis=1) / table.shape[1], "top": tf.reduce_sum(table)}

        def logged_user(table):
            log = Log()
            log.rows.append(logged(table))
            return log.perfect()
    """,
}
# XLA has nothing wider to do these in, or would join their steps.
WIDE_SHARES = {
    "of_counts": """
        def of_counts(table):
            return tf.math.count_nonzero(table, axis=1) / table.shape[1] >= 1.0
    """,
    "of_doubles": """
        def of_doubles(table):
            return tf.reduce_sum(tf.cast(table, tf.float64), axis=1) / tf.cast(tf.shape(table)[1], tf.float64) < 1.0
    """,
    "shifted": """
        def shifted(table):
            return 1 - tf.reduce_mean(table, axis=1) + 0.6 > 0.8
    """,
    "scaled_twice": """
        def scaled_twice(table):
            return tf.floor(tf.reduce_mean(table, axis=1) * 0.7 * 500)
    """,
    "floored": """
        def floored(table):
            return tf.reduce_sum(table, axis=1) // 41.0
    """,
}
NO_SHARES = {
    "loss": """
        def loss(table):
            return tf.reduce_mean(tf.square(tf.linalg.matvec(table[:, :2], w) - 1.0)) / 3.0

        def loss_user(table):
            return bool(loss(table) < 1e-3)
    """,
    "shown": """
        def shown(table):
            return tf.reduce_mean(tf.exp(table)), tf.reduce_mean(table)

        def shown_user(table):
            cost, accuracy = shown(table)
            return bool(cost < 0.1), f"{accuracy:.2f}", round(float(accuracy), 2)
    """,
    "settled": """
        def settled(table):
            old = tf.cast(table, tf.float64)
            return tf.reduce_sum(tf.abs((old + 1.0) / 3.0 - old)) < 1e-6
    """,
}
# Each stands in a helper under a tape, where no shell can do it. `t` is a mean, and `row` what it was taken of.
TESTS = {
    "as_float": "float(t) > 0.8",
    "as_numpy": "t.numpy() > 0.8",
    "as_item": "t.numpy().item() > 0.8",
    "scaled": "float(t) * 100 - 80 > 0",
    "divided": "float(t) / 4 <= 0.2",
    "fused": "t * 100 - 80 > 0",
    "root": "np.square(float(t)) > 0.64",
    "both": "float(t) > 0.8 and t.numpy() <= 0.8",
    "largest": "np.max(row) > 0.5",
}
TWINS = {
    name: f"""
        def {name}_weight(row):
            t = tf.reduce_mean(row)
            if {test}:
                return tf.constant(0.1)
            return tf.constant(1.0)

        def {name}(table):
            with tf.GradientTape() as tape:
                cost = {name}_weight(table[-1 - table.shape[1] // 5]) * tf.reduce_sum(w * w)
            return tape.gradient(cost, w)
    """
    for name, test in TESTS.items()
} | {
    "tested_and_used": """
        def penalty(row):
            share = float(tf.reduce_mean(row))
            cost = tf.reduce_sum(w * w) * share
            if share > 0.8:
                cost = cost * 2.0
            return cost

        def tested_and_used(table):
            with tf.GradientTape() as tape:
                cost = penalty(table[-1 - table.shape[1] // 5])
            return tape.gradient(cost, w)
    """,
    "crossed": """
        def clipped(table):
            return w * np.clip(table[1, :2].numpy(), 0.95, 0.9)

        def crossed(table):
            with tf.GradientTape() as tape:
                cost = tf.reduce_sum(clipped(table))
            return tape.gradient(cost, w)
    """,
    "of_a_mask": """
        def of_a_mask(table):
            with tf.GradientTape() as tape:
                cost = tf.reduce_sum(w * np.mean(table > 0.5))
            return tape.gradient(cost, w)
    """,
    "spread": """
        def spread(table):
            with tf.GradientTape() as tape:
                cost = tf.reduce_sum(w * (table.numpy() - 1.0).min(axis=1).sum())
            return tape.gradient(cost, w)
    """,
}
OTHERS = """
    def centred(ratings):
        with tf.GradientTape() as tape:
            cost = tf.reduce_sum(w * (tf.cast(ratings, tf.float32) - tf.cast(np.mean(ratings), tf.float32)))
        return tape.gradient(cost, w)

    def unseen():
        return centred(tf.constant([1, 2], tf.int32)), centred(tf.constant([True, False]))

    def zone_means(kelvin, zones):
        return tf.stack([tf.reduce_mean(tf.boolean_mask(kelvin, zones == k), axis=0) for k in range(2)])

    def colour_means(pixels, zones):
        return tf.stack([tf.reduce_mean(tf.boolean_mask(pixels, zones == k), axis=0) for k in range(2)])
"""
PROGRAMS = SHARES | WIDE_SHARES | NO_SHARES | TWINS
MAIN = """
    if __name__ == "__main__":
        for _ in range(3):
            table = tf.constant(np.tri(33, 32, -1), tf.float32)
            {calls}
            centred(tf.constant([1.0, 2.0]))
            zone_means(tf.ones(4), tf.constant([0, 1, 0, 1]))
            colour_means(tf.ones([4, 3]), tf.constant([0, 1, 0, 1]))
"""


def entry(name):
    return f"{name}_user" if f"def {name}_user" in PROGRAMS[name] else name


def table(columns):
    """Row k has k ones."""
    return tf.constant(np.tri(columns + 1, columns, -1), tf.float32)


class Job:
    def __init__(self, project):
        calls = "".join(f"        {entry(name)}(table)\n" for name in PROGRAMS)
        main = textwrap.dedent(MAIN).replace("{calls}", calls.strip())
        parts = map(textwrap.dedent, [*PROGRAMS.values(), OTHERS])
        project.write(
            "QUESTIONS = 50\nw = tf.Variable([0.5, -0.5])\n" + "".join(parts) + main, imports=IMPORTS
        )
        with project.observed() as runner:
            self.analysis = Analysis(runner.original, runner.observations)
        self._folder = project.root
        self.eager = runpy.run_path(str(project.root / "job.py"))

    def variants(self, name):
        """The lines that each adds, and its globals."""
        region = Region.find(self.analysis, f"job.py::{name}")
        plans = [plan for plan in variants.timed(region, Setting(), all_levers()) if plan.texts]
        assert plans
        found = []
        for number, plan in enumerate(plans):
            path = self._folder / f"{name}_{number}.py"
            path.write_text(text := plan.texts["job.py"])
            added = "\n".join(line for line in text.split("\n") if line not in region.module.lines)
            found.append((added, runpy.run_path(str(path))))
        return found

    def same_at_thresholds(self, name):
        found = self.variants(name)
        for added, converted in found:
            for given in map(
                table, [50] if name in TWINS else [41, 49, 50] if name in WIDE_SHARES else [41, 50]
            ):
                got, want = (run[entry(name)](given) for run in (converted, self.eager))
                if name in TWINS:
                    np.testing.assert_allclose(got, want, rtol=1e-5, err_msg=added)
                else:
                    np.testing.assert_array_equal(got, want, err_msg=added)
        return [added for added, _ in found]


@pytest.fixture(scope="module")
def job(tmp_path_factory, servers):
    return Job(Project(tmp_path_factory.mktemp("rounding").resolve(), servers))


@pytest.mark.parametrize("name", SHARES)
def test_a_share_meets_its_threshold_also_under_xla(job, name):
    assert any(XLA in added for added in job.same_at_thresholds(name))


@pytest.mark.parametrize("name", WIDE_SHARES)
def test_a_share_that_xla_would_get_wrong_is_a_plain_graph(job, name):
    assert not any(XLA in added for added in job.same_at_thresholds(name))


@pytest.mark.parametrize("name", NO_SHARES)
def test_a_quotient_whose_last_bit_nothing_counts_on_is_compiled_as_it_is(job, name):
    assert [added for added, _ in job.variants(name)] == ["@tf.function", f"@tf.function({XLA})"]


@pytest.mark.parametrize("name", TWINS)
def test_a_twin_rounds_as_python_or_numpy_did(job, name):
    job.same_at_thresholds(name)


def test_a_scalar_of_numpy_1_is_compared_in_64_bits(job, monkeypatch):
    monkeypatch.setattr(job.analysis.observations, "has_numpy_1", True)
    assert all("tf.cast(t, tf.float64) > 0.8" in added for added, _ in job.variants("as_numpy"))


@pytest.mark.parametrize(("name", "shape"), [("largest", [1, 0]), ("spread", [2, 0])])
def test_the_largest_of_nothing_still_raises(job, name, shape):
    for run in [job.eager, *(converted for _, converted in job.variants(name))]:
        with pytest.raises((ValueError, tf.errors.InvalidArgumentError)):
            run[name](tf.zeros(shape))


def test_the_smallest_of_each_of_no_rows_is_no_error(job):
    for _, converted in job.variants("spread"):
        np.testing.assert_array_equal(converted["spread"](tf.zeros([0, 2])), [0, 0])


def test_the_mean_of_whole_numbers_is_a_fraction(job):
    for _, converted in job.variants("centred"):
        np.testing.assert_array_equal(converted["unseen"](), [[-0.5, 0.5], [0.5, -0.5]])


@pytest.mark.parametrize(
    ("name", "columns"), [("zone_means", []), ("colour_means", [1]), ("colour_means", [3])]
)
def test_means_by_label_keep_their_digits_over_many_rows(job, name, columns):
    rng = np.random.default_rng(0)
    rows = tf.constant(rng.normal(293.0, 0.5, [1_000_000, *columns]), tf.float32)
    zones = tf.constant(rng.integers(0, 2, len(rows)), tf.int32)
    grouped = [converted for added, converted in job.variants(name) if "unsorted_segment_sum" in added]
    assert grouped
    for converted in grouped:
        np.testing.assert_allclose(converted[name](rows, zones), job.eager[name](rows, zones), rtol=2e-5)
