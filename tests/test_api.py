"""The commands as functions, and the questions that the command line asks on their behalf."""

import io
import subprocess
import sys

import pytest

import tfmigrate
from tfmigrate.cli.session import Session
from tfmigrate.report import page, terminal, wording
from tfmigrate.results import Forecast, Outcome, Place, RegionTime

JOB = """
    def step(x):
        return tf.reduce_sum(tf.tanh(x * 2.0) + x)

    for i in range(5):
        print(f"{step(tf.fill([3], float(i))):.3f}")
"""


def test_importing_it_loads_nothing_else():
    probe = "import sys, tfmigrate; print([name for name in sys.modules if name.startswith(('tfmigrate.', 'libcst'))])"
    assert subprocess.check_output([sys.executable, "-c", probe], text=True).strip() == "[]"


def test_convert_gives_the_diff_and_only_apply_writes_it(project, monkeypatch, capfd):
    monkeypatch.chdir(project.write(JOB).root)
    assert [candidate.region for candidate in tfmigrate.scan("job.py").candidates] == ["step"]
    outcome = tfmigrate.convert(["job.py"], min_speedup=0)
    assert "+@tf.function\n" in outcome.diff
    assert "tf.function" not in project.read()
    tfmigrate.apply(outcome)
    assert "@tf.function\ndef step" in project.read()
    assert tuple(capfd.readouterr()) == ("", "")


@pytest.mark.parametrize("budget", [0, -1, float("nan")])
def test_a_wrong_argument_is_named(project, budget):
    with pytest.raises(tfmigrate.CannotProceed, match="`budget` has to be at least 1"):
        tfmigrate.convert(project.write(JOB).root, budget=budget)


def test_a_budget_that_runs_out_offers_nothing_unverified(project):
    outcome = project.write(f"\n    import time{JOB}        time.sleep(2)\n").convert(
        budget=1, min_speedup=1.1
    )
    assert (outcome.ran_out, outcome.files) == (True, ())
    assert "within the --budget" in wording.summary(outcome)


@pytest.mark.parametrize(
    ("typed", "accepted"),
    [("y n y", "ac"), ("n a", "bc"), ("y q", "a"), ("? x Y n n", "a"), ("y", "a"), ("q", "")],
)
def test_the_keys_of_interactive(monkeypatch, capsys, typed, accepted):
    monkeypatch.setattr(terminal, "show_conversion", lambda *_, **__: None)
    monkeypatch.setattr(sys, "stdin", io.StringIO("".join(f"{key}\n" for key in typed.split())))
    assert "".join(Session(interactive=True).review(list("abc"))) == accepted
    assert ("show this help" in capsys.readouterr().err) == ("?" in typed)


def test_the_page_has_each_regions_seconds_as_text():
    region = RegionTime(Place("a.py", 0, 3, 1), "<step>", 30.0, 2.0)
    forecast = Forecast("python a.py <in", 35.0, 7.0, True, (region,), seconds_break_even=6.0)
    html = page.as_html(Outcome(workloads=(forecast,)))
    assert "&lt;step&gt; (a.py:3:1)</td><td>30.0 s</td><td>2.0 s</td>" in html
    assert "everything else</td><td>5.0 s</td><td>5.0 s</td>" in html
    assert "python a.py &lt;in" in html
    assert "under 6.0 s" in html


def test_the_page_sets_code_apart_without_its_backticks():
    html = page.as_html(Outcome(warnings=("`python <a>.py` was stopped.",)))
    assert "<code>python &lt;a&gt;.py</code> was stopped." in html
