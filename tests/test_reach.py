"""Habits of ordinary Keras code that are no reason to keep a step eager."""

import pytest
from test_boundary import TRAINING, tapes_are_in_graphs

LAYER = (
    TRAINING
    + """
    layers = tf.keras.layers
    tf.keras.utils.set_random_seed(2)

    class Net(layers.Layer):
        def __init__(self):
            super().__init__()
            self.dense, self.scale, self.notes = layers.Dense(3), 2.0, []

        def call(self, x):
            return {result}

    net = Net()

    def step(x):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.square(net(x) * net.scale))
        optimizer.apply_gradients(zip(tape.gradient(loss, net.trainable_weights), net.trainable_weights))
        return loss

    for x in data:
        print(f"{{step(tf.constant(x / 9)):.4f}}")
        if OTHER:
            {later}
    """
)


@pytest.mark.parametrize(
    "result", ["layers.Concatenate()([self.dense(x), x])", "layers.Lambda(lambda y: y * 0.5)(self.dense(x))"]
)
def test_a_layer_without_weights_may_be_made_in_call(project, result):
    project.converts_faithfully(LAYER.format(result=result, later="pass"))
    assert tapes_are_in_graphs(project.read())


HABITS = """
    import tensorflow.compat.v1 as older
    import tensorflow as older

    def total(x):
        try:
            return tf.reduce_sum(x, axis=-1, keep_dims=True)
        except TypeError:
            return tf.reduce_sum(x, axis=-1, keepdims=True)

    class Shift(older.keras.layers.Layer):
        def __init__(self, by):
            super().__init__()
            self.by = by

        def call(self, x):
            return x + self.by

    class Centre(tf.keras.layers.Layer):
        def call(self, x):
            self.add_loss(0.1 * tf.reduce_mean(tf.abs(x)))
            return x - self._middle(x)

        def _middle(self, x):
            return total(x) / 4.0

    class Net(tf.keras.layers.Layer):
        def __init__(self):
            super().__init__()
            self.stack = [tf.keras.layers.Dense(3), tf.keras.layers.ReLU()]
            self.stack = tf.keras.Sequential(self.stack)
            self.norm = tf.keras.layers.UnitNormalization() if OTHER else Centre()

        def call(self, x):
            return Shift(0.5)(self.norm(self.stack(x)))

    tf.keras.utils.set_random_seed(2)
    net = Net()
    for x in data:
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.square(net(tf.constant(x)))) + sum(net.losses)
        optimizer.apply_gradients(zip(tape.gradient(loss, net.trainable_weights), net.trainable_weights))
        print(f"{loss:.4f}")
"""


def test_the_habits_of_a_library_of_layers_leave_the_tape_in_a_graph(project):
    project.converts_faithfully(TRAINING + HABITS)
    assert tapes_are_in_graphs(project.read())


@pytest.mark.parametrize(
    ("old", "new", "rule"),
    [
        ("except TypeError", "except (TypeError, tf.errors.OpError)", "unsupported-syntax"),
        ("self.by = by", "self.by = tf.Variable(by)", "variable-inside"),
        ("self.by = by", "self.by = by * len(sys.argv) if OTHER else by", "variable-inside"),
        ("self.by = by", "self.by = Shift.last = by", "variable-inside"),
        ("+ sum(net.losses)", "+ (net.add_loss(gain[0]) or 0.0)", "eager-only"),
    ],
)
def test_their_harmful_kin_still_stay_out(project, old, new, rule):
    outcome = project.stays_faithful(TRAINING + HABITS.replace(old, new))
    assert rule in [finding.rule for finding in outcome.kept_eager]


def test_a_result_keeps_its_type_when_its_name_is_used_again(project):
    project.converts_faithfully("""
        for turn in range(4):
            x = tf.constant([2.0, -1.0, 3.0]) * (turn + 0.3 * len(sys.argv[1:]))
            size = tf.reduce_sum(tf.abs(x) * tf.ones(3))
            first = size
            size = 0
            for item in x:
                if item > 0:
                    size += turn
            print(float(first), size, float(tf.reduce_sum(tf.abs(x) - x)))
    """)
    assert "int(size)" not in project.read().split("first = size")[0]


def test_the_reason_is_what_stays_in_the_way_once_the_rest_is_mended(project):
    result = "self.dense(x) * len(range(int(7.0 / tf.cast(tf.shape(x)[0], tf.float32) * 4.0)))"
    outcome = project.stays_faithful(LAYER.format(result=result, later="pass"))
    assert "graph-optimiser" not in [finding.rule for finding in outcome.kept_eager]
    assert outcome.files


def test_the_function_of_such_a_layer_is_followed_where_it_did_not_run(project):
    result = "layers.Lambda(lambda y: y * np.random.rand())(self.dense(x)) if OTHER else self.dense(x)"
    outcome = project.stays_faithful(LAYER.format(result=result, later="pass"))
    assert "python-random" in [finding.rule for finding in outcome.kept_eager]


@pytest.mark.parametrize(
    ("later", "is_passed"),
    [
        ('for name in ["notes", "spare"]: setattr(net, name, None)', False),
        ('setattr(net, f"copy_{len(x)}", None)', False),
        ('for name in ["notes", "scale"]: setattr(net, name, 0.5)', True),
        ("""setattr(net, f"{'sca'}le", 0.5)""", True),
    ],
)
def test_setattr_changes_only_the_names_that_it_can_spell(project, later, is_passed):
    source = LAYER.format(result="self.dense(x)", later=later).replace("layers.Layer", "tf.Module")
    project.stays_faithful(source.replace("def call", "def __call__").replace("net.train", "net.dense.train"))
    assert ("@tf.function\ndef step" in project.read()) != is_passed


def test_predict_on_a_dict_with_two_outputs_becomes_a_call(project):
    project.converts_faithfully(
        TRAINING
        + """
    tf.keras.utils.set_random_seed(2)
    given = tf.keras.Input([3], name="given")
    model = tf.keras.Model({"given": given}, [tf.keras.layers.Dense(size)(given) for size in (2, 1)])

    def choose(x):
        scores, worth = model.predict({"given": x}, verbose=0)
        return scores.argmax(axis=1).tolist(), worth.mean()

    for x in data:
        moves, worth = choose(x[: 2 if OTHER else 4])
        print(moves, f"{worth:.4f}")
    """
    )
    assert "predict(" not in project.read()


def test_a_model_that_was_dropped_is_no_difference(project):
    project.converts_faithfully(
        TRAINING
        + """
    def fitted():
        layer = tf.keras.layers.Normalization()
        layer.adapt(data[0])
        return tf.keras.Sequential([tf.keras.Input([3]), layer])

    fitted(), fitted()
    model = fitted()

    def score(x):
        return tf.reduce_mean(tf.square(model(x)))

    for x in data:
        print(f"{score(tf.constant(x)):.4f}")
    """
    )
    assert "@tf.function\ndef score" in project.read()


def test_the_test_of_an_if_that_stays_in_python_is_left_as_it_is(project):
    project.converts_faithfully(
        TRAINING
        + """
    memory = []
    for x in data:
        memory.append(x)
        if len(memory) > 2:
            z = tf.reduce_sum(tf.tanh(tf.constant(np.stack(memory[-2:])) * gain) * tf.cos(gain))
            print(f"{z.numpy():.3f}")
    """
    )
    assert "if len(memory) > 2:" in project.read()


def test_work_that_is_too_slight_is_named_with_the_next_step(project):
    project.write("""
        import time

        def overlap(a):
            return tf.reduce_sum(tf.tanh(a) * tf.cos(a))

        time.sleep(0.2)
        print([float(overlap(tf.ones(3))) for _ in range(2)])
    """)
    outcome = project.convert(min_speedup=1.1)
    assert not outcome.conversions
    assert any("in overlap (job.py:" in said and "--min-speedup 0" in said for said in outcome.warnings)


def test_an_activation_that_keras_2_looks_up_by_name_is_known(project):
    project.write("""
        import tf_keras

        class Scaled:
            def __init__(self, name):
                self.activation = tf_keras.activations.get(name)

            def apply(self, x):
                return tf.reduce_sum(self.activation(2.0 * x) * tf.cos(x))

        scaled = Scaled("elu")
        for turn in range(5):
            print(f"{scaled.apply(tf.fill([3], turn - 2.0)):.4f}")
    """)
    project.converts_faithfully()
    assert "@tf.function\n    def apply" in project.read()


def test_an_update_behind_an_early_return_and_a_setting_is_one_graph(project):
    project.converts_faithfully("""
        class Learner:
            def __init__(self, tunes):
                self.memory, self.notes, self.tunes = [], {}, tunes
                self.layer, self.optimizer = tf.keras.layers.Dense(1), tf.keras.optimizers.SGD(0.1)
                self.heat = tf.Variable(0.5)

            def learn(self):
                if len(self.memory) < 2:
                    return
                rows = np.stack(self.memory[-2:])
                with tf.GradientTape(persistent=True) as tape:
                    loss = tf.reduce_mean(tf.square(self.layer(rows) - self.heat))
                    if self.tunes:
                        heat_loss = self.heat * tf.stop_gradient(loss)
                weights = self.layer.trainable_weights
                self.optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights))
                self.notes["loss"] = loss
                if self.tunes:
                    self.heat.assign_sub(0.1 * tape.gradient(heat_loss, self.heat))
                    self.notes["heat"] = heat_loss

        tf.keras.utils.set_random_seed(0)
        learner = Learner(tunes=len(sys.argv) == 1)
        if learner:
            for turn in range(8):
                learner.memory.append(np.float32([turn, 1]) / 8)
                learner.learn()
                print([f"{note:.4f}" for note in learner.notes.values()])
            # for later:
            # learner.save()
    """)
    assert tapes_are_in_graphs(project.read())
    assert "python_function" not in project.read()
    assert project.read().endswith("    # for later:\n    # learner.save()\n")


def test_tensors_that_the_parts_of_listed_blocks_keep_are_handed_back(project):
    project.converts_faithfully(
        TRAINING
        + """
    class Gate(tf.keras.layers.Layer):
        def __init__(self, offset=False):
            super().__init__()
            self.dense, self.opened, self.offset = tf.keras.layers.Dense(3), None, offset
            if self.offset:
                self.offset = self.add_weight(shape=[3], initializer="zeros")

        def call(self, x):
            self.opened = tf.sigmoid(self.dense(x))
            if self.offset:
                x += self.offset
            return x * self.opened

    class Block:
        def __init__(self):
            self.gate = Gate()

    tf.keras.utils.set_random_seed(2)
    blocks = [Block() for _ in range(2 + OTHER)]

    def step(x):
        with tf.GradientTape() as tape:
            for block in blocks:
                x = block.gate.call(x * gain)
            loss = tf.reduce_mean(tf.square(x))
        optimizer.apply_gradients([(tape.gradient(loss, gain), gain)])

    for x in data:
        step(tf.constant(x))
        print([f"{block.gate.opened.numpy().mean():.4f}" for block in blocks])
    """
    )
    assert tapes_are_in_graphs(project.read())


def test_a_rollout_is_handed_over_as_one_tensor_and_predicted_on_in_a_graph(project):
    project.converts_faithfully("""
        tf.keras.utils.set_random_seed(2)
        model = tf.keras.Sequential([tf.keras.Input([2]), tf.keras.layers.Dense(1)])
        optimizer = tf.keras.optimizers.SGD(0.1)

        def worth(state):
            return model.predict_on_batch(state[None])[0, 0]

        def learn(states, targets, old):
            with tf.GradientTape() as tape:
                ratio = model(tf.stack(states)) / old
                loss = tf.reduce_mean(tf.maximum(0, ratio - tf.convert_to_tensor(targets, dtype=tf.float32)))
            optimizer.apply_gradients(zip(tape.gradient(loss, model.weights), model.weights))
            return loss

        for turn in range(5):
            states = [np.float32([turn, row]) / 4 for row in range(4 + len(sys.argv))]
            targets = [[np.float64(worth(state)) - 1] for state in states]
            print(f"{learn(states, targets, tf.ones([len(states), 1])):.4f}")
    """)
    text = project.read()
    assert tapes_are_in_graphs(text)
    assert "predict_on_batch" not in text
    assert "tf.convert_to_tensor(states)" in text
    assert "tf.convert_to_tensor(targets, tf.float32)" in text


def test_python_that_changes_stays_under_its_handler(project):
    outcome = project.stays_faithful(
        TRAINING
        + """
    class Settings:
        rate = 0.5

    def scaled(h):
        try:
            return tf.tanh(h) * min(1.0, Settings.rate * 2)
        except TypeError:
            return h * 3.0

    for turn, x in enumerate(data):
        Settings.rate = None if OTHER and turn % 3 == 0 else turn / 30
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.square(scaled(x * gain) - 1.0))
        optimizer.apply_gradients([(tape.gradient(loss, gain), gain)])
        print(f"{loss:.4f}")
    """
    )
    assert "unsupported-syntax" in [finding.rule for finding in outcome.kept_eager]


def test_a_field_from_a_factory_can_change_under_another_name(project):
    project.stays_faithful("""
        import dataclasses

        @dataclasses.dataclass
        class Plan:
            marks: list = dataclasses.field(default_factory=list)

        plan = Plan()
        marks = plan.marks

        def step(x):
            y = tf.tanh(x) + tf.sin(x)
            if tf.reduce_max(x) > 2.5:
                y = tf.cos(y * len(plan.marks))
            return tf.reduce_sum(y)

        for turn in range(5):
            print(f"{step(tf.ones(3) * len(sys.argv) ** 2):.4f}")
            if sys.argv[1:]:
                marks.append(turn)
    """)
    assert "@tf.function" in project.read()


def test_two_drains_of_one_name_each_get_their_own_tensor(project):
    project.converts_faithfully(
        TRAINING
        + """
    seen = []
    for turn, x in enumerate(data):
        is_quiet = OTHER and turn > 2
        with tf.GradientTape() as tape:
            z = tf.tanh(x * gain)
            if is_quiet:
                z = z * 0.5
            else:
                print(f"spread {tf.math.reduce_std(z):.3f}")
            seen.append(float(tf.reduce_sum(z)))
            loss = tf.reduce_mean(tf.square(z - 1.0))
        optimizer.apply_gradients([(tape.gradient(loss, gain), gain)])
        print(f"{seen[-1]:.3f}")
    """
    )
    assert tapes_are_in_graphs(project.read())


def test_true_as_a_bound_of_a_slice_gets_a_trace_of_its_own(project):
    project.write("""
        for turn in range(4):
            count = True if sys.argv[1:] and turn else 1
            x = tf.ones([3, 2]) * turn
            total = tf.reduce_sum(tf.tanh(x[:count]) + tf.cos(x))
            print(f"{total:.3f}")
    """)
    assert project.convert().files
    assert "type(count)" in project.read()


def test_a_python_float_is_not_rounded_to_meet_whole_numbers(project):
    project.write("""
        import random

        random.seed(0)

        def shifted(x):
            total = tf.reduce_sum(x)
            for _ in range(3):
                total = total + random.random()
            return total

        def step(x):
            return shifted(x) + tf.reduce_sum(tf.abs(x) + x * x)

        for turn in range(4):
            dtype = tf.int32 if sys.argv[1:] and turn else tf.float32
            print(f"{step(tf.ones(3, dtype)):.3f}")
    """)
    before = project.output()
    assert project.convert().files
    assert project.output() == before
    with pytest.raises(Exception, match="int32"):
        project.output("other")


@pytest.mark.parametrize(
    "start", ["tf.zeros_like(x[0])", "tf.ones(tf.shape(x[-1] * 2))", "tf.zeros_like(first)"]
)
def test_an_index_whose_result_is_only_measured_still_fails_without_rows(project, start):
    project.write(f"""
        def step(x):
            {"first = x[0]" if "first" in start else "pass"}
            return {start} + tf.reduce_sum(tf.tanh(x) + tf.sin(x), axis=0)

        for rows in range(1, 12):
            print(f"{{step(tf.ones([rows, 2]))[0]:.3f}}")
    """)
    assert project.convert().files
    assert "reduce_retracing=True" in project.read()
    assert "0 in x.shape" in project.read()


OWN_STATE = """
    tf.keras.utils.set_random_seed(4)

    class Net(tf.keras.layers.Layer):
        def __init__(self):
            super().__init__()
            self.dense = tf.keras.layers.Dense(3)

        def call(self, x):
            self.rows = x.shape[0]
            self.hidden = tf.tanh(self.dense(x))
            return self.spread(self.hidden)

        def spread(self, h):
            return h * tf.cast(tf.sequence_mask(tf.range(self.rows), 3), tf.float32)

    class Trainer:
        def __init__(self):
            self.net = Net()
            self.net(tf.constant(data[0]))

        def __step(self, x):
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean(tf.square(self.net(x) - x))
            size = tf.reduce_mean(self.net.hidden)
            vars = self.net.trainable_weights
            optimizer.apply_gradients(zip(tape.gradient(loss, vars), vars))
            return loss + size

        def run(self):
            for turn, x in enumerate(data):
                print(f"{self.__step(tf.constant(x[: 2 + turn % 3 if OTHER else 4])):.4f}")

    trainer = Trainer()
    trainer.run()
    print(f"{tf.reduce_sum(trainer.net.hidden):.4f}")
"""


def test_a_private_method_whose_layer_notes_a_size_and_a_tensor(project):
    project.converts_faithfully(TRAINING + OWN_STATE)
    assert tapes_are_in_graphs(project.read()) and "py_function" not in project.read()


def test_a_size_that_is_read_after_the_step_is_stored_on_each_call(project):
    project.converts_faithfully(TRAINING + OWN_STATE.replace(':.4f}")\n\n', ':.4f}", self.net.rows)\n\n'))
    assert "self.net.rows" in project.read()


LOOKED_UP = """
    tf.keras.utils.set_random_seed(4)
    net = tf.keras.layers.Dense(3)
    net(data[0])

    for x in data:
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.square(net(tf.constant(x)) - 1.0))
        weights = net.trainable_weights
        gradients = tape.gradient(loss, weights)
        print(f"{loss:.4f}", np.isfinite(gradients[0].numpy()).all())
        optimizer.apply_gradients(zip(gradients, weights))
"""


def test_the_shell_looks_up_the_variables_that_a_graph_cannot_return(project):
    project.converts_faithfully(TRAINING + LOOKED_UP)
    assert tapes_are_in_graphs(project.read())


def test_a_module_that_is_imported_by_name_from_a_folder_is_followed(project):
    project.write("RATE = 1.0\ndef shape(h):\n    return tf.tanh(h) * RATE\n", "kinds/soft.py")
    project.write("RATE = 1.0\ndef shape(h):\n    return tf.sin(h) * RATE\n", "kinds/wavy.py")
    project.write("", "kinds/__init__.py").converts_faithfully(
        TRAINING
        + """
    import importlib
    kind = importlib.import_module(f"kinds.{'wavy' if OTHER else 'soft'}")

    def slow_down(module):
        module.RATE *= 0.5

    for x in data:
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.square(kind.shape(tf.constant(x) * gain) - 1.0))
        optimizer.apply_gradients([(tape.gradient(loss, gain), gain)])
        print(f"{loss:.4f}")
        if OTHER:
            slow_down(kind)
    """
    )
    assert tapes_are_in_graphs(project.read())


def test_a_helper_may_be_given_a_function_that_uses_the_helper(project):
    project.converts_faithfully(
        TRAINING
        + """
    def twice(function, h):
        return function(function(h))

    for x in data:
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(twice(lambda h: twice(tf.tanh, h * gain), tf.constant(x)))
        optimizer.apply_gradients([(tape.gradient(loss, gain), gain)])
        print(f"{loss:.4f}")
    """
    )
    assert tapes_are_in_graphs(project.read())


FOR_BOTH_MODES = """
    tf.keras.utils.set_random_seed(4)
    kept = []

    class Net(tf.keras.layers.Layer):
        def build(self, shape):
            self.dense = tf.keras.layers.Dense(3)
            self.built = True

        def call(self, x):
            if not self.built:
                self.build(x.shape)
            try:
                h = tf.concat([self.dense(x), x], axis=1)
            except (ValueError, tf.errors.InvalidArgumentError) as error:
                raise ValueError(f"The rows differ: {{error}}")
            if not tf.executing_eagerly():
                h.set_shape([None, 6])
            {more}
            return h

    net = Net()
    for x in data:
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.square(net(tf.constant(x))))
        optimizer.apply_gradients(zip(tape.gradient(loss, net.trainable_weights), net.trainable_weights))
        print(f"{{loss:.4f}}", len(kept))
"""


def test_a_layer_that_is_written_for_both_modes(project):
    project.converts_faithfully(TRAINING + FOR_BOTH_MODES.format(more="pass"))
    assert tapes_are_in_graphs(project.read()) and "python_function" not in project.read()


def test_what_it_does_only_eagerly_still_happens(project):
    project.converts_faithfully(
        TRAINING + FOR_BOTH_MODES.format(more="if OTHER and tf.executing_eagerly(): kept.append(1)")
    )
    assert "@tf.function" in project.read()


SUBCLASS = """
    tf.keras.utils.set_random_seed(4)

    def noisy(h):
        return h * np.random.uniform(0.5, 1.5)

    class Scaled(tf.keras.layers.Dense):
        def call(self, x):
            return self.activation(2.0 * tf.matmul(x, self.kernel))

    net = Scaled(3, activation={activation})
    net(data[0])
    for x in data:
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.square(net(tf.constant(x)) - 1.0))
        optimizer.apply_gradients([(tape.gradient(loss, net.kernel), net.kernel)])
        print(f"{{loss:.4f}}")
"""


def test_a_subclass_calls_the_activation_that_keras_keeps(project):
    project.converts_faithfully(TRAINING + SUBCLASS.format(activation="'tanh'"))
    assert tapes_are_in_graphs(project.read())


@pytest.mark.parametrize("result", ["self.activation(2.0 * tf.matmul(x, self.kernel))", "super().call(x)"])
def test_that_may_be_the_projects_own_in_another_run(project, result):
    source = SUBCLASS.replace("self.activation(2.0 * tf.matmul(x, self.kernel))", result)
    project.converts_faithfully(TRAINING + source.format(activation="noisy if OTHER else 'tanh'"))
    assert "@tf.function" in project.read()


def test_a_loop_may_count_to_a_size_that_is_a_tensor(project):
    project.converts_faithfully(
        TRAINING
        + """
    def summary(x):
        state = tf.zeros([3])
        for t in range(tf.shape(x)[0]):
            state = tf.tanh(state + x[t] * gain)
        return state

    for turn, x in enumerate(data):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.square(summary(tf.constant(x[: 1 + turn % 4 if OTHER else 4])) - 1.0))
        optimizer.apply_gradients([(tape.gradient(loss, gain), gain)])
        print(f"{loss:.4f}")
    """
    )
    assert tapes_are_in_graphs(project.read())


CAREFUL_LIBRARY = """
    def sizes(x):
        if tf.executing_eagerly():
            return x.shape.as_list()
        found = []
        for axis, size in enumerate(x.shape.as_list()):
            found.append(tf.shape(x)[axis] if size is None else size)
        return found

    def pooled(x, how):
        if callable(how):
            return how(x)
        if isinstance(how, (list, tf.SparseTensor)):
            return x * np.random.rand()
        return x * how

    class Tied(tf.keras.layers.Dense):
        def add_weight(self, *args, **kwargs):
            return super().add_weight(*args, **kwargs)

        def plain(self):
            layer = tf.keras.layers.Dense(self.units)
            layer.build([None, 4])
            return layer

    class Net(tf.keras.layers.Layer):
        def __init__(self):
            super().__init__()
            self.dense = Tied(3)

        def call(self, x):
            self.was_called = True
            rows = tf.shape(x)[0]
            tf.debugging.assert_positive(rows, message=f"{rows} rows")
            return pooled(self.dense(x), tf.abs(x[:, :1] * 2.0)) / sizes(x)[-1]

    tf.keras.utils.set_random_seed(2)
    net = Net()
    for x in data:
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.square(net(tf.constant(x / 9) * gain[0])))
        optimizer.apply_gradients(zip(tape.gradient(loss, net.trainable_weights), net.trainable_weights))
        print(f"{loss:.4f}", net.was_called)
        net.was_called = False
"""


def test_code_that_is_written_for_many_callers_leaves_the_tape_in_a_graph(project):
    outcome = project.converts_faithfully(TRAINING + CAREFUL_LIBRARY)
    assert tapes_are_in_graphs(project.read()), outcome.kept_eager


BY_NAME_AND_BY_NEST = """
    def scaled(nest):
        if isinstance(nest, list):
            return [scaled(part) for part in nest]
        return nest * 0.5

    class Noisy(tf.keras.layers.Layer):
        def __init__(self, activation):
            super().__init__()
            self.activation = tf.keras.activations.get(activation)

        def call(self, x):
            return self.activation(x)

    class Net(tf.keras.layers.Layer):
        def __init__(self, extra):
            super().__init__()
            self.stack = [tf.keras.layers.Dense(3)]
            if extra:
                self.stack += [getattr(tf.keras.layers, extra)(), Noisy("tanh")]

        @tf.autograph.experimental.do_not_convert
        def call(self, x):
            for layer in self.stack:
                x = layer(x)
            sizes = x.shape.as_list()
            sizes[0] = -1
            return {result}

    tf.keras.utils.set_random_seed(2)
    net = Net("ELU" if OTHER else None)
    for x in data:
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.square(net(tf.constant(x / 9))))
        optimizer.apply_gradients(zip(tape.gradient(loss, net.trainable_weights), net.trainable_weights))
        print(f"{{loss:.4f}}")
"""


def test_layers_by_name_and_a_walk_of_a_nest_leave_the_tape_in_a_graph(project):
    result = "tf.reshape(scaled([[x], x])[1], sizes)"
    outcome = project.converts_faithfully(TRAINING + BY_NAME_AND_BY_NEST.format(result=result))
    assert tapes_are_in_graphs(project.read()), outcome.kept_eager


def test_a_tensor_condition_without_autograph_stays_out(project):
    result = "x if tf.reduce_sum(x) > 0 else -2.0 * x"
    outcome = project.stays_faithful(TRAINING + BY_NAME_AND_BY_NEST.format(result=result))
    assert any("turns AutoGraph off" in finding.message for finding in outcome.kept_eager)


def test_a_models_train_step_is_a_region_where_nothing_calls_fit(project):
    outcome = project.converts_faithfully("""
        class Agent(tf.keras.Model):
            def __init__(self):
                super().__init__()
                self.w, self.memory = tf.Variable([1.0, 2.0]), []

            def train_step(self, data=None):
                x = tf.constant(self.memory[-1])
                with tf.GradientTape() as tape:
                    loss = tf.reduce_sum(tf.square(tf.tanh(self.w * x) - 0.5))
                self.w.assign_sub(0.1 * tape.gradient(loss, self.w))

        agent = Agent()
        for turn in range(6):
            agent.memory.append(np.full(2, 0.1 * turn, "float32"))
            if turn > len(sys.argv):
                agent.train_step()
        print(agent.w.numpy().round(4))
    """)
    assert [conversion.region for conversion in outcome.conversions] == ["Agent.train_step"]


def test_a_name_that_is_an_alias_twice_and_a_deprecated_function(project):
    source = """
    from tensorflow.python.util import deprecation

    ops = tf.compat.v1
    ops = tf.compat.v2

    @deprecation.deprecated(None, "Use another.")
    def energy(x):
        return ops.reduce_sum(ops.square(x * gain))
    """
    loop = """
    for x in data:
        with tf.GradientTape() as tape:
            loss = energy(x)
        optimizer.apply_gradients(zip(tape.gradient(loss, [gain]), [gain]))
        print(f"{loss:.4f}")
    """
    project.converts_faithfully(source + TRAINING + loop)
    assert tapes_are_in_graphs(project.read())


HELPERS = """
    import tf_keras

    def blend(parts, weights):
        if len(weights) == 1:
            return parts[0] * weights[0] + parts[1]
        return blend(parts=parts[::2], weights=weights[:-1]) * blend(parts=parts[1::2], weights=weights[:-1])

    def fitted(x, shape):
        rank = len(shape) if isinstance(shape, (list, tuple)) else shape.num_elements()
        count = tf.size(shape) if OTHER else rank
        if isinstance(count, int):
            assert count == 2
        with tf_keras.backend.name_scope("fit"):
            return tf.reshape(x, shape) if x.shape.dims[-1].is_compatible_with(1) else x

    for x in data:
        with tf.GradientTape() as tape:
            image = tf.keras.layers.Resizing(2, 2)(tf.reshape(x * gain, [1, 4, 3, 1]))
            loss = tf.reduce_mean(blend(tf.unstack(fitted(image, (4, 1))), [0.5, 0.25]))
        optimizer.apply_gradients([(tape.gradient(loss, gain), gain)])
        print(f"{loss:.4f}")
"""


def test_helpers_that_ask_for_types_and_halve_lists_leave_the_tape_in_a_graph(project):
    project.converts_faithfully(TRAINING + HELPERS)
    assert tapes_are_in_graphs(project.read())


CONFIGURED = """
    class Block(tf.keras.layers.Layer):
        def __init__(self):
            super().__init__()
            self.scales, self.add = [0.5, 2.0], tf.keras.layers.Add()

        def call(self, x, cache=None):
            if cache is not None:
                cache["last"] = x.numpy()
            if isinstance(x, tf.keras.initializers.Initializer):
                x = x.__class__.from_config(x.get_config())
            return self.add([x * tf.reduce_prod(self.scales), x])

        def get_config(self):
            config = super().get_config()
            config["scales"] = self.scales
            config["kind"] = "sum"
            return config

    block = Block()
    for x in data:
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.square(block(x * gain)))
        optimizer.apply_gradients([(tape.gradient(loss, gain), gain)])
        print(f"{loss:.4f}")
"""


def test_what_only_keras_could_give_or_take_leaves_the_tape_in_a_graph(project):
    unasked = CONFIGURED.replace("x.__class__.from_config(x.get_config())", "x.__class__.zeros()")
    project.converts_faithfully(TRAINING + unasked)
    assert tapes_are_in_graphs(project.read()) and project.read().count("scales") == unasked.count("scales")


def test_a_config_that_the_project_asks_for_may_be_changed(project):
    project.stays_faithful(
        TRAINING + CONFIGURED + "        if OTHER: block.get_config()['scales'][0] = 3.0\n"
    )


def test_a_setting_of_a_part_that_build_makes_is_not_read_before_it_is_there(project):
    source = """
    class Power(tf.keras.layers.Layer):
        def __init__(self):
            super().__init__()
            self.degree = 2

        def call(self, x):
            return tf.tanh(tf.pow(x, self.degree)) + x

    class Net(tf.keras.layers.Layer):
        def build(self, shape):
            self.power = Power()

        def call(self, x):
            return tf.sin(self.power(x)) * x

    net = Net()
    for x in data:
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.square(net(tf.constant(x) * gain)))
        optimizer.apply_gradients([(tape.gradient(loss, gain), gain)])
        print(f"{loss:.4f}")
        if OTHER:
            net.power.degree = 3
    """
    project.converts_faithfully(TRAINING + source)
    assert tapes_are_in_graphs(project.read())


@pytest.mark.parametrize("made", ["MaxNorm(0.9)", "MinMaxNorm(0.2, 0.4, 0.5)", "NonNeg()", "UnitNorm()"])
def test_a_constraint_may_be_made_where_it_is_applied(project, made):
    result = f"tf.keras.constraints.{made}(self.dense(x))"
    project.converts_faithfully(LAYER.format(result=result, later="pass"))
    assert tapes_are_in_graphs(project.read())
