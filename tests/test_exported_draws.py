"""A graph that calls back into Python cannot be exported, so code that an export may reach gets no callback."""

import replay

from tfmigrate.analysis.state.region import Region
from tfmigrate.analysis.state.scene import Setting
from tfmigrate.plan import variants

SOURCE = """
    rng = np.random.default_rng(0)
    w = tf.Variable(tf.ones([3, 2]))
    def jitter(code):
        return code + rng.normal(size=code.shape).astype("float32")
    def encode(x):
        return jitter(tf.tanh(x @ w))
    def step(x):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.square(encode(x)))
        w.assign_sub(0.1 * tape.gradient(loss, w))
    for _ in range(4):
        step(tf.ones([4, 3]))
"""
EXPORT = """
def export():
    tf.function(lambda x: tf.nn.softmax(encode(x))).get_concrete_function(tf.TensorSpec([1, 3]))
"""


def test_a_draw_that_an_export_may_reach_stays_as_it_is(project):
    with project.write(SOURCE).observed() as runner:
        observation = runner.baselines[0].observation

    def converted(text):
        region = Region.find(replay.analysed({"job.py": text}, observation), "job.py::step")
        return variants.plainest(region, Setting()).texts.get("job.py", "")

    assert "py_function" in converted(project.read())
    assert "py_function" not in converted(project.read() + EXPORT)
