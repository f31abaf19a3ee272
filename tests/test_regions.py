"""`profile` says where the time goes, and `explain` what keeps a region out of a graph."""

import json

import pytest

import tfmigrate
from tfmigrate.commands.profile import profile

BLOCKED = """
    w = tf.Variable(3.0)

    def typical(errors):
        return np.median(np.abs(errors.numpy()))

    def export():  # and so the graph may not call back into Python
        tf.saved_model.save(tf.Module(), "exported")

    def step(x):
        with tf.GradientTape() as tape:
            errors = w * x - x
            loss = tf.reduce_mean(tf.square(errors / (1 + typical(errors))))
        w.assign_sub(0.01 * tape.gradient(loss, w))
        return loss

    for i in range(200):
        step(tf.ones(5))
"""


def line_of(project, code):
    return next(number for number, line in enumerate(project.read().splitlines(), 1) if code in line)


@pytest.mark.parametrize(
    ("body", "bound"),
    [
        ("for _ in range(50): small = tf.tanh(small) + 1", "dispatch"),
        ("tf.matmul(large, large)", "compute"),
        ("sum(i * i for i in range(100_000))", "python"),
    ],
)
def test_profile_names_the_hot_function_and_what_bounds_it(project, body, bound):
    project.write(f"""
        def rare():
            return 1

        def work(small, large):
            {body}

        small, large = tf.ones(2), tf.ones([700, 700])
        for i in range(60):
            work(small, large)
        rare()
    """)
    before = project.read()
    regions = profile(project.options(), project.servers).regions
    (hot,) = [region for region in regions if region.region == "work"]
    assert hot.bound == bound
    assert 2 < hot.calls <= 60  # a slow machine's run is stopped early
    assert [region.share for region in regions] == sorted((region.share for region in regions), reverse=True)
    assert "rare" not in [region.region for region in regions]
    assert project.read() == before


def test_a_workload_that_ends_at_once_is_named_with_its_last_line(project):
    project.write("print('restored from checkpoint; nothing to do')\n")
    assert "restored from checkpoint" in " ".join(project.convert().warnings)


def test_explain_leads_from_the_hot_line_to_the_root_blocker(project, monkeypatch):
    monkeypatch.chdir(project.write(BLOCKED).root)
    profile(project.options(), project.servers)
    found = tfmigrate.explain("step")
    assert "In the last run of" in found.notes[0]
    (blocker,) = found.blockers
    assert [link.place.line for link in blocker.chain] == [
        line_of(project, "loss = "),
        line_of(project, "median"),
    ]
    assert line_of(project, "errors = w") in [place.line for place in blocker.frees]
    assert {line.side for line in found.lines if "errors = w" in line.code} == {"python"}
    assert tfmigrate.explain(f"job.py:{line_of(project, 'loss = ')}") == found

    project.write(BLOCKED.replace("np.median(np.abs(errors.numpy()))", "tf.reduce_max(errors)"))
    freed = tfmigrate.explain("step")
    assert "the code has changed" in freed.notes[0]
    assert freed.blockers == ()
    assert {line.side for line in freed.lines[1:]} == {"graph"}


def test_one_root_cause_is_one_finding(project):
    (finding,) = project.write(BLOCKED).convert().kept_eager
    assert (finding.rule, finding.place.line) == ("leaves-tensorflow", line_of(project, "median"))


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("stpe", "step"),
        ("job.py", "add a line"),
        ("job.py:1", "in no function and in no loop"),
        ("job.py:9999", "in no function and in no loop"),
        ("missing.py:3", "no such file"),
    ],
)
def test_a_target_that_is_not_there_gets_a_message(project, monkeypatch, target, message):
    monkeypatch.chdir(project.write(BLOCKED).root)
    with pytest.raises(tfmigrate.CannotProceed, match=message):
        tfmigrate.explain(target)


def test_profile_as_json(project):
    done = project.write(BLOCKED).command("profile", "job.py", "--format", "json")
    (step,) = [region for region in json.loads(done.stdout)["regions"] if region["region"] == "step"]
    assert (step["place"]["path"], step["place"]["line"]) == ("job.py", line_of(project, "def step"))
    assert 2 < step["calls"] <= 200
    assert 0 < step["share"] <= 1
