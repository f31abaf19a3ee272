"""Code under a tape that no workload ran does not keep the tape eager. A call that would run it is eager itself."""

import pytest
from test_boundary import TRAINING, tapes_are_in_graphs

PROGRAM = """
    def shrunk(h, how):
        if how == "sorted":
            while h.numpy().max() > 0.1:
                h = h * 0.5
        return h

    def step(x, how):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.square(shrunk(tf.tanh(x * gain), how) - 1.0))
        optimizer.apply_gradients([(tape.gradient(loss, gain), gain)])
        return loss

    for turn, x in enumerate(data):
        how = "sorted" if OTHER and turn % 3 == 2 else "plain"
        print(f"{step(tf.constant(x), how):.4f}")
"""


def test_the_call_that_takes_an_unseen_branch_runs_eagerly(project):
    project.converts_faithfully(TRAINING + PROGRAM)
    assert tapes_are_in_graphs(project.read()) and ".python_function" in project.read()


LAYERS = """
    class Peak(tf.keras.layers.Layer):
        def call(self, h):
            while h.numpy().max() > 0.1:
                h = h * 0.5
            return h

    class Block(tf.keras.layers.Layer):
        def __init__(self, limited=False, style="plain"):
            super().__init__()
            self.style = style
            self.last = Peak() if limited else tf.keras.layers.Identity()

        def call(self, h):
            if self.style in ("plain", "bare"):
                return self.last(tf.tanh(h))
            while h.numpy().max() > 0.1:
                h = h * 0.5
            return h

    class Net(tf.keras.layers.Layer):
        def __init__(self, limited=False, **settings):
            super().__init__()
            self.limited = limited
            self.blocks = [Block(self.limited), Block({style})]

        def call(self, h):
            for block in self.blocks:
                h = block(h)
            return h

    net = Net({given})
    {later}
    for x in data:
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.square(net(tf.constant(x) * gain) - 1.0))
        optimizer.apply_gradients([(tape.gradient(loss, gain), gain)])
        print(f"{{loss:.4f}}")
"""
AS_WRITTEN = {"given": "", "style": "style='bare'", "later": ""}


def test_code_behind_a_setting_that_no_call_gives_is_no_obstacle(project):
    (conversion,) = project.converts_faithfully(TRAINING + LAYERS.format(**AS_WRITTEN)).conversions
    assert tapes_are_in_graphs(project.read())
    assert sum("comes out the same for every call" in note for note in conversion.notes) == 2


def test_a_decorator_may_give_a_setting(project):
    configured = """
    def configured(cls):
        cls.__init__.__defaults__ = (OTHER,)
        return cls
    """
    source = LAYERS.format(**AS_WRITTEN).replace("class Net", "@configured\n    class Net")
    project.stays_faithful(TRAINING + configured + source)


@pytest.mark.parametrize(
    "change",
    [
        {"given": "OTHER"},
        {"given": "**{'limited': OTHER}"},
        {"style": "**settings", "given": "style='peak' if OTHER else 'plain'"},
        {"later": "if OTHER: net.blocks[0].style = 'peak'"},
        {"later": "if OTHER: setattr(net.blocks[0], ''.join(['sty', 'le']), 'peak')"},
        {"later": "if OTHER: net = functools.partial(Net, True)()"},
        {"later": "if OTHER: net = type(net)(True)"},
        {"later": "if OTHER: net = net.__class__(True)"},
    ],
    ids=str,
)
def test_a_setting_that_another_run_can_give_still_counts(project, change):
    project.stays_faithful("\n    import functools" + TRAINING + LAYERS.format(**AS_WRITTEN | change))


FOR_TRAINING = """
    import functools

    tf.random.set_seed(1)

    def shaken(h, training):
        if training and len(h.shape) > 0:
            h += tf.random.uniform([3], seed=1)
        return h

    class Noise(tf.keras.layers.Layer):
        def call(self, h, training=False):
            if not training:
                return tf.tanh(shaken(h, training))
            while h.numpy().max() > 0.1:
                h = h * 0.5
            return h

    class Net(tf.keras.layers.Layer):
        def __init__(self):
            super().__init__()
            self.noise = Noise()

        def call(self, h):
            return self.noise(h)

    net = Net()
    model = {model}
    for x in data:
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.square(model(tf.constant(x) * gain{mode}) - 1.0))
        optimizer.apply_gradients([(tape.gradient(loss, gain), gain)])
        print(f"{{loss:.4f}}")
"""


@pytest.mark.parametrize("mode", ["", ", training=False"])
def test_code_for_training_is_no_obstacle_to_a_step_that_never_asks_for_it(project, mode):
    project.converts_faithfully(TRAINING + FOR_TRAINING.format(model="net", mode=mode))
    assert tapes_are_in_graphs(project.read())


@pytest.mark.parametrize(
    ("model", "mode"),
    [
        ("net", ", training=OTHER"),
        ("net", ", **{'training': OTHER}"),
        ("functools.partial(net, training=OTHER)", ""),
        ("functools.partial(lambda h, noisy=False: net(h, training=noisy), noisy=OTHER)", ""),
        ("tf.keras.layers.Lambda(lambda h: net(h))", ", training=OTHER"),
        ("lambda h: net(h, training=OTHER)", ""),
        ("tf.keras.Sequential([net])", ", training=OTHER"),
    ],
)
def test_a_mode_that_another_run_can_give_still_counts(project, model, mode):
    project.stays_faithful(TRAINING + FOR_TRAINING.format(model=model, mode=mode))
