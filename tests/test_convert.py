"""Whole conversions of programs as people write them."""

import pytest
from conftest import assert_same_text

from tfmigrate.options import Dialogue

STEP = """
    def step(x):
        return tf.reduce_sum(tf.tanh(x @ x))
"""
CALLS = """
    for i in range(5):
        print(f"{step(tf.fill([2, 2], 0.1 * i)):.4f}")
"""


def test_converting_twice_changes_nothing_more(project):
    project.write("""
        power, history = 2, []

        def step(x):
            total = 0.0
            for row in x:
                total += tf.reduce_mean(row**power)
            history.append(total.numpy())
            return total

        w = tf.Variable(1.0)
        for i in range(6):
            power = 1 + i
            with tf.GradientTape() as tape:
                loss = tf.square(w - 3.0)
            w.assign_sub(0.1 * tape.gradient(loss, w))
            print(f"{step(tf.fill([2, 3], 0.5)):.4f} {loss:.4f}")
    """)
    assert len(project.converts_faithfully().conversions) == 2
    again = project.convert()
    assert not again.files
    assert not again.bugs


def test_a_global_that_another_module_sets_becomes_a_variable(project):
    project.write("power = 2\n\ndef step(x):\n    return tf.reduce_sum(tf.pow(x, power))\n", "lib.py")
    project.write("""
        import lib

        for i in range(6):
            lib.power = 2 + i // 3
            print(f"{lib.step(tf.constant([1.0, 2.0])):.1f}")
    """)
    before = project.output()
    project.convert(".", runs=("python job.py",))
    assert "power = tf.Variable(2, dtype=tf.float32, trainable=False)" in project.read("lib.py")
    assert "lib.power.assign(2 + i // 3)" in project.read()
    assert project.output() == before


def test_a_true_constant_is_left_alone(project):
    project.write(
        "SCALE = 2\n\ndef step(x):\n    return tf.reduce_sum(x * SCALE)\n\nstep(tf.ones(2))\nstep(tf.ones(2))\n"
    )
    before = project.read()
    project.convert()
    assert project.read() == before.replace("def step", "@tf.function\ndef step")


@pytest.mark.parametrize(
    ("start", "update"),
    [
        ("0.0", "total += tf.reduce_sum(row)"),
        ("1.0", "total *= tf.reduce_mean(row)"),
        ("0.0", "total = total + tf.reduce_mean(row) / len(x)"),
        ("tf.constant(9.0)", "total = tf.minimum(total, tf.reduce_min(row))"),
        ("tf.constant(-9.0)", "total = max(total, tf.reduce_sum(row))"),
        ("tf.constant(0.0)", "total -= tf.square(row)"),
    ],
)
@pytest.mark.parametrize("header", ["for row in x:", "for i in range(len(x)):"])
def test_a_reduction_loop_is_right_for_any_shape(project, header, start, update):
    outcome = project.converts_faithfully(f"""
        def step(x):
            total = {start}
            {header}
                {update if "row" in header else update.replace("row", "x[i]")}
            return total

        rng = np.random.default_rng(0)
        for shape in [(2, 5), (3,), (2, 3, 4), (0, 3), (1, 1)] if sys.argv[1:] else [(3, 3)] * 4:
            print(np.round(np.asarray(step(tf.constant(rng.normal(size=shape), tf.float32)), float), 4).tolist())
    """)
    assert "vectorized a loop" in outcome.conversions[0].steps


def test_draws_in_a_callee_keep_their_order(project):
    outcome = project.converts_faithfully("""
        np.random.seed(0)
        w = tf.Variable([1.0, 2.0])

        def augment(x):
            noise = np.random.normal(size=2).astype("float32")
            return tf.tanh(x * w + noise) * np.random.uniform()

        def step(x):
            with tf.GradientTape() as tape:
                loss = tf.reduce_sum(tf.square(augment(x)))
            w.assign_sub(0.1 * tape.gradient(loss, w))
            return loss

        for _ in range(12):
            print(f"{step(tf.ones(2)):.4f}")
        print(f"{augment(tf.ones(2))[0]:.4f}")
    """)
    assert [conversion.region for conversion in outcome.conversions] == ["step"]


def test_a_loop_in_a_method_is_extracted_with_its_comments(project):
    project.converts_faithfully("""
        class Trainer:
            def __init__(self):
                self.w, self.losses = tf.Variable([1.0, 2.0]), []

            def fit(self, steps):
                done = 0
                while done < steps:
                    done += 1
                    if done % 4 == 0:
                        continue
                    # the forward pass
                    with tf.GradientTape() as tape:
                        loss = tf.reduce_sum(tf.square(self.w - 0.5))  # squared error
                    self.w.assign_sub(0.1 * tape.gradient(loss, self.w))
                    self.losses.append(float(loss))
                    if loss < 1e-2:
                        break

        trainer = Trainer()
        trainer.fit(3 if sys.argv[1:] else 40)
        print(len(trainer.losses), f"{trainer.losses[-1]:.4f}")
    """)
    assert "    @tf.function\n    def _train_step(self):\n        # the forward pass\n" in project.read()
    assert project.read().count("# squared error") == 1


def test_the_graph_goes_around_strategy_run(project):
    outcome = project.converts_faithfully("""
        cpu = tf.config.list_physical_devices("CPU")[0]
        tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
        strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
        with strategy.scope():
            w = tf.Variable([1.0, 2.0])
            optimizer = tf.keras.optimizers.SGD(0.05)

        def replica_step(x):
            with tf.GradientTape() as tape:
                loss = tf.reduce_sum(tf.square(x * w - 1.0)) / 4
            optimizer.apply_gradients([(tape.gradient(loss, w), w)])
            return loss

        data = tf.data.Dataset.from_tensor_slices(np.linspace(0, 1, 64, dtype="float32").reshape(32, 2)).batch(4)
        for x in strategy.experimental_distribute_dataset(data):
            losses = strategy.run(replica_step, args=(x,))
            loss = strategy.reduce("SUM", losses, axis=None)
            print(f"{loss:.4f}")
    """)
    assert len(outcome.conversions) == 1
    assert "@tf.function\ndef train_step(x):\n    losses = strategy.run(" in project.read()


def test_a_second_model_and_optimizer_still_work(project):
    outcome = project.converts_faithfully("""
        def step(model, optimizer, x):
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean(tf.square(model(x) - 1.0))
            optimizer.apply_gradients(zip(tape.gradient(loss, model.trainable_variables), model.trainable_variables))
            return loss

        tf.keras.utils.set_random_seed(0)
        for _ in range(2 if sys.argv[1:] else 1):
            model, optimizer = tf.keras.layers.Dense(1), tf.keras.optimizers.Adam(0.1)
            for _ in range(4):
                print(f"{step(model, optimizer, tf.ones([2, 3])):.4f}")
    """)
    assert outcome.conversions


def test_a_packages_step_works_with_an_optimizer_that_the_project_never_passes(project):
    project.write("", "library/__init__.py", imports="").write(
        """
        def step(model, optimizer, x):
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean(tf.square(model(x) - 1.0))
            optimizer.apply_gradients(zip(tape.gradient(loss, model.trainable_variables), model.trainable_variables))
            return loss
        """,
        "library/steps.py",
    )
    user = """
        from library.steps import step

        tf.keras.utils.set_random_seed(0)
        model, optimizer = tf.keras.layers.Dense(1), tf.keras.optimizers.Adam(0.1)
        for _ in range(4):
            print(f"{step(model, optimizer, tf.ones([2, 3])):.4f}")
    """
    later_user = user + '    print(f"{step(model, tf.keras.optimizers.Adam(), tf.ones([2, 3])):.4f}")\n'
    before = project.write(later_user).output()
    assert project.write(user).convert("library", runs=("python job.py",)).conversions
    assert_same_text(project.write(later_user).output(), before)


def test_a_buggy_call_form_is_repaired(project):
    project.write("""
        calls = []

        def step(x):
            calls.append(1)
            return tf.reduce_sum(tf.tanh(x))

        fast = tf.function(step)
        for _ in range(4):
            fast(tf.ones(2))
        print(len(calls))
    """)
    assert project.output() == "1\n"
    (conversion,) = project.convert().conversions
    assert any("changes behaviour" in note for note in conversion.notes)
    assert project.output() == "4\n"


def test_what_only_runs_in_a_graph_is_not_decorated(project):
    outcome = project.write("""
        class Net(tf.keras.Model):
            def call(self, x):
                return tf.reduce_sum(tf.tanh(x * 2.0), axis=1)

        def prepare(x):
            return tf.square(tf.cast(x, tf.float32) / 2.0)

        def inner(x):
            return tf.exp(tf.sin(x))

        @tf.function
        def outer(x):
            return inner(x)

        data = tf.data.Dataset.from_tensor_slices(np.ones((8, 2))).map(prepare).batch(2)
        Net().predict(data, verbose=0)
        for x in data:
            outer(x)
    """).convert()
    assert not outcome.files
    assert not outcome.unreached


def test_a_function_that_never_ran_is_not_reached(project):
    outcome = project.write(STEP + STEP.replace("step", "spare") + CALLS).convert()
    assert [item.region for item in outcome.unreached] == ["spare"]
    assert project.read().count("@tf.function") == 1


@pytest.mark.parametrize(
    ("mark", "converts"), [("# tfmigrate: ignore", False), ("# tfmigrate: ignore[print]", True)]
)
def test_ignore_marks(project, mark, converts):
    assert bool(project.write(STEP.replace("(x):", f"(x):  {mark}") + CALLS).convert().files) == converts


def test_a_waived_rule_is_still_verified(project):
    outcome = project.write("""
        def step(x):
            return tf.tanh(x + np.random.rand())  # tfmigrate: ignore[python-random]

        for _ in range(4):
            step(tf.ones(2))
    """).convert()
    assert not outcome.files
    assert [finding.rule for finding in outcome.kept_eager] == ["differs"]


def test_a_package_under_pytest_and_as_a_module(project):
    project.write("", "src/pkg/__init__.py", imports="").write(STEP, "src/pkg/maths.py")
    project.write("def broken(:\n", "src/pkg/old.py").write(STEP, "src/pkg/generated.py").write(
        STEP, "src/venv/pyvenv.cfg"
    )
    project.write(STEP.replace("step", "other"), "src/pkg/more.py").write(
        "generated.py\n", ".gitignore", imports=""
    )
    project.write(
        "from .more import other as step\nfrom .generated import step as hidden\n"
        + "for _ in range(3):\n    step(tf.ones([2, 2]))\n    hidden(tf.ones([2, 2]))\n",
        "src/pkg/__main__.py",
    )
    project.write(
        "from src.pkg.maths import step\n\ndef test_step():\n    for _ in range(3):\n        assert step(tf.ones([2, 2])) > 0\n",
        "test_maths.py",
    )
    outcome = project.convert("src", runs=("python -m pytest -q -p no:xdist", "python -m src.pkg"))
    assert "src/pkg/maths.py" in {change.path for change in outcome.files}
    assert "src/pkg/generated.py" not in {change.path for change in outcome.files}
    assert len(outcome.conversions) == 2


def test_one_bad_region_does_not_stop_the_rest(project):
    bad = "\n    def bad(x):\n        return tf.tanh(x + np.random.rand())  # tfmigrate: ignore[python-random]\n"
    calls = "    for _ in range(3):\n        bad(tf.ones(2))\n"
    outcome = project.write(STEP + bad + CALLS + calls).convert()
    assert [conversion.region for conversion in outcome.conversions] == ["step"]


def test_a_library_without_a_workload_gets_generated_inputs(project):
    project.write(
        STEP + "\n    def obscure(config):\n        return tf.tanh(tf.exp(config.value))\n", "lib.py"
    )
    outcome = project.convert("lib.py")
    assert [(conversion.region, conversion.evidence) for conversion in outcome.conversions] == [
        ("step", "generated inputs")
    ]
    assert [item.region for item in outcome.unreached] == ["obscure"]


def test_no_verify_runs_nothing(project):
    outcome = project.write(STEP + CALLS + "    raise SystemExit(3)\n").convert(verify=False)
    assert [conversion.evidence for conversion in outcome.conversions] == ["unverified"]
    assert "UNVERIFIED" in outcome.warnings[-1]


def test_scripts_in_a_folder_need_consent(project):
    project.write(STEP + CALLS)
    assert not project.convert(".").files
    dialogue = Dialogue()
    dialogue.confirm = lambda question: "job.py" in question
    assert project.convert(".", dialogue=dialogue).files


def test_only_selects_by_name(project):
    project.write(STEP + STEP.replace("step", "spare") + CALLS + CALLS.replace("step", "spare"))
    assert [conversion.region for conversion in project.convert(only=("spare",)).conversions] == ["spare"]


def test_an_endless_job_is_stopped_and_its_checkpoint_is_spared(project):
    project.write("precious", "checkpoint.txt", imports="")
    outcome = project.write(
        STEP
        + """
    while True:
        step(tf.ones([2, 2]))
        open("checkpoint.txt", "w").write("overwritten")
    """
    ).convert()
    assert outcome.conversions[0].coverage.calls_compared > 10
    assert project.read("checkpoint.txt") == "precious"


def test_the_patched_code_runs_in_an_editable_install(project):
    """The script finds the package by its real path, as `pip install -e` arranges."""
    project.write(
        "def step(x):\n    return tf.tanh(x + np.random.rand())  # tfmigrate: ignore[python-random]\n",
        "src/lib.py",
    )
    project.write(
        f"sys.path.append({str(project.root / 'src')!r})\nfrom lib import step\nfor _ in range(3):\n    step(tf.ones(2))\n"
    )
    outcome = project.convert("src", runs=("python job.py",))
    assert [finding.rule for finding in outcome.kept_eager] == ["differs"]


def test_prints_to_stderr_and_in_callees_keep_their_text(project):
    project.write("""
        def step(x):
            while tf.reduce_max(x) > 0.2:
                x = x * 0.5
                print("peak %6.3f" % tf.reduce_max(x), "low {:.1e}".format(tf.reduce_min(x)), sep=" | ", end="!\\n")
                print("halved", file=sys.stderr)
            return x

        for i in range(3):
            print("from", i)
            step(tf.constant([1.0 + i, 0.3]))
    """)
    before = project.output()
    assert "print -> tf.print" in project.convert().conversions[0].steps
    assert_same_text(project.output(), before)


def test_a_graph_for_many_shapes_survives_another_rank(project):
    outcome = project.converts_faithfully("""
        def step(x):
            y = tf.tanh(tf.square(x) - 0.5)
            return tf.reduce_sum(tf.boolean_mask(y, y > 0)) + tf.reduce_mean(tf.exp(y) * tf.sin(y) + y)

        for shape in [(2,), (3,), (2, 2), (2, 3, 2)] if sys.argv[1:] else [(n,) for n in range(1, 8)]:
            print(f"{step(tf.fill(shape, 0.9)):.4f}")
    """)
    assert outcome.conversions


def test_a_name_that_only_a_loop_binds_is_not_passed_in(project):
    outcome = project.converts_faithfully("""
        TURNS = 3

        def step(x):
            for _ in range(TURNS):
                x = tf.tanh(x)
                size = tf.norm(x)
            return size

        for _ in range(3):
            print(f"{step(tf.ones(2)):.4f}")
    """)
    assert [conversion.steps for conversion in outcome.conversions] == [("@tf.function",)]


def test_python_on_both_sides_of_tensor_work_in_one_expression(project):
    project.converts_faithfully("""
        rng = np.random.default_rng(0)
        for _ in range(4):
            print(round(float(tf.reduce_sum(tf.tanh(tf.square(rng.normal(size=3))))), 4))
    """)
    assert "@tf.function" in project.read()
