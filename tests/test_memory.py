"""Trials take no more memory than the machine or the container has free."""

import contextlib

import psutil
import pytest
from plain_trials import launcher_of, ran

from tfmigrate.trial import memory

GROWS = """
    import time
    kept = []
    for _ in range(int(sys.argv[1])):
        kept.append(np.ones(25_000_000, np.uint8))
        time.sleep(0.05)
    print("done")
"""


@pytest.fixture
def little_memory(project, monkeypatch):
    """A container in which trials have 400 MB beyond what they share with the fork server."""

    def free():
        used = 0
        for server in list(project.servers._servers.values()):
            for pid in tuple(server.running):
                with contextlib.suppress(psutil.Error):
                    used += psutil.Process(pid).memory_full_info().uss
        return 400_000_000 - used

    monkeypatch.setattr(memory, "free", free)
    monkeypatch.setattr(memory, "_MAX_RESERVE", 40_000_000)


def test_only_a_trial_that_passes_the_cap_is_ended(project, little_memory):
    with launcher_of(project.write(GROWS)) as launcher:
        assert ran(launcher, "python job.py 2").text("stdout") == "done\n"
        assert "more memory than was free" in ran(launcher, "python job.py 60").failure.summary


def test_a_plan_that_passes_the_cap_is_rejected_for_that(project, little_memory):
    project.write("""
        import time
        kept, trace = [], tf.function

        def hungry(function):  # stands for a graph that needs much more than the eager code
            for _ in range(60):
                kept.append(np.ones(25_000_000, np.uint8))
                time.sleep(0.05)
            return trace(function)

        vars(tf).update(function=hungry)

        def score(x):
            return tf.reduce_sum(tf.tanh(x) * tf.exp(-x) + tf.square(x))

        for i in range(20):
            print(float(score(tf.ones(3) * i)))
    """)
    outcome = project.convert()
    assert not outcome.files
    assert "more memory than was free" in repr(outcome.kept_eager)


@pytest.mark.parametrize(
    ("membership", "mount", "names"),
    [
        ("0::/pod/job", "/ POINT rw - cgroup2 none rw", ("max", "current", "")),
        (
            "4:cpu,memory:/docker/pod/job",
            "/docker POINT rw - cgroup none rw,cpu,memory",
            ("limit_in_bytes", "usage_in_bytes", "total_"),
        ),
    ],
    ids=["v2", "v1"],
)
def test_the_tightest_control_group_counts_and_its_file_cache_is_free(tmp_path, membership, mount, names):
    (tmp_path / "cgroup").write_text(f"3:pids:/other\n{membership}\n")
    (tmp_path / "mountinfo").write_text(f"40 36 0:36 {mount.replace('POINT', str(tmp_path))}\n")
    limit, used, prefix = names
    for name, size in (("pod", 1000), ("pod/job", "max" if limit == "max" else 2**63)):
        (tmp_path / name).mkdir()
        (tmp_path / name / f"memory.{limit}").write_text(f"{size}\n")
        (tmp_path / name / f"memory.{used}").write_text("700\n")
        (tmp_path / name / "memory.stat").write_text(
            f"anon 500\n{prefix}inactive_file 150\n{prefix}active_file 50\n"
        )
    assert min(memory._left_in(memory._groups(tmp_path))) == 500


def test_jobs_are_sized_by_what_is_free(monkeypatch):
    monkeypatch.setattr(memory, "free", lambda: 5000)
    assert [memory.room_for(peak) for peak in (500, 1000, 9000)] == [5, 2, 1]
