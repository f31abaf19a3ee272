"""State that only a library sees: a layer's constants, a bijector's cache, shared memory and an object's fields."""

import numpy as np
import pytest
from programs_in_lines import region_of

from tfmigrate.analysis.state.scene import Scene, Setting
from tfmigrate.boundary.partition import partition
from tfmigrate.plan import hazards

STEP = "def step(x): | .return tf.reduce_sum(tf.tanh({}) * x)"


def rules(text):
    scene = Scene.of(region_of(text), Setting())
    cores = partition(scene, (), ()).cores
    assert cores
    found = hazards.in_code(scene) + [item for core in cores for item in hazards.at_boundary(scene, core)]
    return {item.rule.name for item in found}


@pytest.mark.parametrize(
    ("view", "is_shared"),
    [
        ("np.array(table, copy=False)", True),
        ("np.array(table, copy=None, ndmin=2)[0]", True),
        ("np.array(table, **{'copy': False})", True),
        ("np.asarray(table)", True),
        ("table.astype('float32', copy=False)", True),
        ("np.nan_to_num(table, copy=False)", True),
        ("np.ravel(table)", True),
        ("np.histogram([1.0], bins=table)[1]", True),
        ("np.broadcast_arrays(*[table, table])[0]", True),
        ("np.array(table)", False),
        ("np.array(table, copy=True)", False),
        ("table.copy()", False),
    ],
)
def test_a_write_through_shared_memory_is_a_change(view, is_shared):
    table = np.arange(3, dtype="float32")
    assert np.shares_memory(eval(view), table) == is_shared
    text = f"table = np.arange(3, dtype='float32') | other = {view} | {STEP.format('x * table')}"
    assert (
        "changing-state" in rules(f"{text} | for _ in range(9): | .step(tf.ones(3)) | .other[0] = 5")
    ) == is_shared


@pytest.mark.parametrize(
    "read", ["dataclasses.asdict(c)['rate']", "dataclasses.replace(c).rate", "copy.copy(c).rate"]
)
@pytest.mark.parametrize("changes", [True, False])
def test_a_copy_reads_every_field(read, changes):
    text = f"@dataclasses.dataclass | class C: | .rate: float = 1.0 | c = C() | {STEP.format(f'x * {read}')}"
    text += " | for _ in range(9): | .step(tf.ones(3))" + " | .c.rate = 0.5" * changes
    assert ("changing-state" in rules(text)) == changes


@pytest.mark.parametrize(
    ("layer", "before", "between", "is_stale"),
    [
        ("Normalization()", "pass", "net.load_weights('a.weights.h5')", True),
        ("Discretization(num_bins=3)", "pass", "keras.saving.load_weights(net, 'a.weights.h5')", True),
        ("Normalization()", "pass", "net.load_own_variables({})", True),
        ("Normalization()", "import tf_keras", "net.set_weights([])", True),
        ("Normalization()", "pass", "net.set_weights([])", False),
        ("Normalization()", "net.load_weights('a.weights.h5')", "pass", False),
        ("Dense(3)", "pass", "net.load_weights('a.weights.h5')", False),
    ],
)
def test_loading_gives_some_layers_new_constants(layer, before, between, is_stale):
    text = f"net = keras.Sequential([keras.layers.{layer}]) | {before} | {STEP.format('net(x)')}"
    assert (
        "layer-setting" in rules(f"{text} | for _ in range(9): | .step(tf.ones(3)) | .{between}")
    ) == is_stale


def test_setting_or_restoring_variables_makes_no_new_constants(project):
    """Which is why a graph may stay in use after either."""
    project.write("""
        import keras

        def adapted(centre):
            layer = keras.layers.Normalization()
            layer.adapt(np.array([[centre - 1.0], [centre + 1.0]]))
            return layer

        layer, other, x = adapted(0.0), adapted(5.0), tf.ones([1, 1])
        layer.set_weights(other.get_weights())
        print(float(layer(x)[0, 0]))
        tf.train.Checkpoint(layer=layer).restore(tf.train.Checkpoint(layer=other).save("saved"))
        print(float(layer(x)[0, 0]))
        store = {}
        other.save_own_variables(store)
        layer.load_own_variables(store)
        print(float(layer(x)[0, 0]))
    """)
    assert project.output().split() == ["1.0", "1.0", "-4.0"]


BIJECTORS = (
    "import tensorflow_probability as tfp | tfd = tfp.distributions | squash = tfp.bijectors.Tanh()"
    " | policy = tfd.TransformedDistribution(tfd.Normal(0.0, 1.0), squash) | plain = tfd.Normal(0.0, 1.0)"
)


@pytest.mark.parametrize(
    ("inside", "outside", "is_missed"),
    [
        ("squash.inverse(x)", "step(squash.forward(tf.ones(3)))", True),
        ("squash.inverse(x)", "step(squash(tf.ones(3)))", True),
        ("squash.forward(x)", "made = squash.inverse(tf.ones(3)) | step(made)", True),
        (
            "policy.log_prob(x)",
            "kept = [] | kept.append(policy.sample(3)) | for one in kept: | .step(one)",
            True,
        ),
        (
            "policy.log_prob(x)",
            "def act(): | .return policy.sample(3), 1 | action, _ = act() | step(action)",
            True,
        ),
        ("squash.forward(tf.exp(x) * 2.0)", "squash.inverse(step(tf.ones(3)))", True),
        ("policy.log_prob(x)", "step(tf.ones(3)) | print(policy.sample(3))", False),
        ("policy.log_prob(x)", "step(policy.sample(3) * 0.5)", False),
        ("policy.log_prob(squash.forward(x))", "step(tf.ones(3))", False),
        ("squash.forward(x)", "step(squash.forward(tf.ones(3)))", False),
        ("plain.log_prob(x)", "step(plain.sample(3))", False),
    ],
)
def test_a_bijector_s_cache_ends_at_the_graph_s_edge(inside, outside, is_missed):
    text = f"{BIJECTORS} | def step(x): | .return {inside} | {outside}"
    assert ("bijector-cache" in rules(text)) == is_missed
