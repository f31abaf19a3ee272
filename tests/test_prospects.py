"""What a plan could save at best, and what is said of one that saved too little."""

import pytest

from tfmigrate.analysis.interpreter.interpret import Analysis
from tfmigrate.analysis.state.region import Region
from tfmigrate.analysis.state.scene import Setting
from tfmigrate.judge import prospects, verdicts
from tfmigrate.plan import variants
from tfmigrate.results import Finding, Place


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


@pytest.mark.parametrize(("left", "rule"), [(0.9, "tensor-loop"), (0.2, "not-faster")])
def test_a_small_graph_that_did_not_pay_hides_no_obstacle(left, rule):
    place = Place("job.py", 1, 1)
    obstacle = Finding(place, "step", "tensor-loop", "", "", share=left)
    timed = Finding(place, "step", "not-faster", "", "", share=0.95)
    assert [own.rule for own in verdicts.reasons(timed, [obstacle])] == [rule]
