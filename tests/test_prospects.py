"""What a plan could save at best, before it is timed."""

from tfmigrate.analysis.interpreter.interpret import Analysis
from tfmigrate.analysis.state.region import Region
from tfmigrate.analysis.state.scene import Setting
from tfmigrate.judge import prospects
from tfmigrate.plan import variants


def test_the_time_of_lines_that_stay_in_python_is_not_to_be_gained(project):
    source = """
        def show(x):
            image = tf.tanh(x * 2.0) + tf.sin(x) * tf.cos(x)
            np.save("image.npy", image.numpy())

        for _ in range(5):
            show(tf.ones(3))
    """
    with project.write(source).observed() as runner:
        region = Region.find(Analysis(runner.original, runner.observations), "job.py::show")
    first = region.node.lineno
    region.activity.seconds = 10.0
    runner.observations.line_seconds = {("job.py", first + 1): 1.0, ("job.py", first + 2): 9.0}
    plan = variants.plainest(region, Setting())
    assert (plan.coverage, prospects.part_left_to_python(plan)) == (1, 0.9)
