import io
import json
import re
import shutil
import subprocess
from dataclasses import replace
from html.parser import HTMLParser

import pytest
from rich.console import Console

from tfmigrate.commands import explanations
from tfmigrate.report import data, markdown, page, terminal, wording
from tfmigrate.results import Conversion, Cost, Coverage, FileChange, Finding, Outcome, Place, Timing
from tfmigrate.trial.timing import TimedCall, estimate

HOSTILE = "<script>alert(1)</script> | ``` [x](y) @all\n::error::owned,%"
TIMING = Timing(0.010, 0.001, 9.0, 11.0, 0.45, 1, 50)
PLACE = Place("a, b:c.py", 0, 3, 5)
DIFF = f"--- a.py\n+++ a.py\n@@ -1 +1,2 @@\n+@tf.function\n-old = '```'\n def step(x):  # {HOSTILE.splitlines()[0]}\n"
OUTCOME = Outcome(
    conversions=(
        Conversion(
            PLACE,
            HOSTILE,
            ("@tf.function",),
            (HOSTILE,),
            "workload",
            Coverage(20, 3, 0, 500, "yes"),
            0.9,
            TIMING,
            diff=DIFF,
        ),
    ),
    kept_eager=(Finding(PLACE, HOSTILE, "print", HOSTILE, "Move it."),),
    costs=(Cost(PLACE, HOSTILE, 0.5),),
    files=(FileChange("a.py", b"", b""),),
    warnings=(HOSTILE,),
    device="CPU",
)


def test_json_has_the_documented_fields():
    report = json.loads(data.as_json(replace(OUTCOME, diff="patch")))
    assert (report["version"], report["command"], report["diff"]) == (1, "convert", "patch")
    assert report["conversions"][0]["timing"]["break_even"] == 50
    assert report["overall_speedup"] == pytest.approx(1 / (0.1 + 0.9 / 10))
    assert report["findings"][0]["place"] == {"path": "a, b:c.py", "cell": 0, "line": 3, "column": 5}


def test_an_annotation_is_one_line_whatever_the_text():
    first, second = data.as_github(OUTCOME).splitlines()
    assert first.startswith("::notice file=a%2C b%3Ac.py,line=3,col=5,title=tfmigrate print::kept eager")
    assert "%0A::error::owned,%25" in second


def test_sarif_locations_are_uris():
    (run,) = json.loads(data.as_sarif(OUTCOME, explanations.texts()))["runs"]
    assert (
        run["results"][0]["locations"][0]["physicalLocation"]["artifactLocation"]["uri"] == "a%2C%20b%3Ac.py"
    )
    assert {result["ruleId"] for result in run["results"]} == {
        rule["id"] for rule in run["tool"]["driver"]["rules"]
    }


def test_sarif_has_the_texts_and_links_that_github_shows():
    texts = explanations.texts()
    findings = tuple(Finding(PLACE, "step", name, HOSTILE, witness=Place("[b].py", 0, 7)) for name in texts)
    (run,) = json.loads(data.as_sarif(replace(OUTCOME, kept_eager=findings), texts))["runs"]
    assert len(run["tool"]["driver"]["rules"]) == len(texts) + 1
    for rule in run["tool"]["driver"]["rules"]:
        assert all(0 < len(rule[key]["text"]) <= 1024 for key in ("shortDescription", "fullDescription"))
        assert "tfmigrate" in rule["help"]["text"]
    result = run["results"][0]
    assert result["relatedLocations"][0]["id"] == 1
    assert re.findall(r"(?<!\\)\]\((\w+)\)", result["message"]["text"]) == ["1"]
    assert result["message"]["text"].endswith(r"[\[b\].py:7:1](1).")


def test_regions_of_one_name_are_told_apart_by_their_places():
    twins = tuple(
        Conversion(Place(path, 0, 3), "step", (), (), "workload", timing=TIMING) for path in ("a.py", "b.py")
    )
    outcome = Outcome(conversions=twins)
    assert [wording.row(outcome, twin)[0] for twin in twins] == ["step (a.py:3:1)", "step (b.py:3:1)"]


def test_markdown_keeps_text_as_text():
    prose, fenced, rest = markdown.as_markdown(OUTCOME).split("````")
    assert fenced == f"diff\n{DIFF}"
    assert not re.search(r"(?<!\\)[<\[`]|@all", prose + rest)


def test_the_page_holds_no_script_and_loads_nothing():
    tags = []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.feed(page.as_html(OUTCOME))
    assert not [
        tag for tag, attributes in tags if tag in ("script", "link") or {"src", "href"} & attributes.keys()
    ]
    assert {"added", "removed", "interval"} <= {attributes.get("class") for _, attributes in tags}


BROWSER = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
PROBE = """<script>
const box = (name) => document.querySelector(name).getBoundingClientRect();
document.title = JSON.stringify({
  background: getComputedStyle(document.body).backgroundColor,
  overflows: document.documentElement.scrollWidth > innerWidth,
  sideBySide: box('.removed').top == box('.added').top && box('.removed').right <= box('.added').left + 1,
  barEndsInInterval: box('.interval').left <= box('.bar').right && box('.bar').right <= box('.interval').right,
});
</script>"""


@pytest.mark.skipif(not BROWSER, reason="needs Chromium or Chrome")
@pytest.mark.parametrize(
    ("scheme", "background"), [(1, "rgb(255, 255, 255)"), (0, "rgb(20, 23, 29)")], ids=["light", "dark"]
)
def test_the_page_in_a_browser(tmp_path, scheme, background):
    (tmp_path / "report.html").write_text(page.as_html(OUTCOME) + PROBE)
    flags = [
        "--headless",
        "--no-sandbox",
        "--disable-background-networking",
        f"--user-data-dir={tmp_path / 'profile'}",
    ]
    flags += [
        f"--blink-settings=preferredColorScheme={scheme}",
        "--dump-dom",
        (tmp_path / "report.html").as_uri(),
    ]
    shown = subprocess.run([BROWSER, *flags], capture_output=True, text=True, timeout=120).stdout
    facts = json.loads(re.search(r"<title>(.*?)</title>", shown)[1])
    assert facts == {
        "background": background,
        "overflows": False,
        "sideBySide": True,
        "barEndsInInterval": True,
    }


def test_an_estimate_separates_tracing_from_the_steady_state():
    timing = estimate(
        [TimedCall(0.010, 0.501, 1)] + [TimedCall(0.010 + i // 20 * 1e-4, 0.001, 0) for i in range(60)]
    )
    assert timing.low < timing.speedup == pytest.approx(10.1, rel=0.01)
    assert (timing.traces, timing.tracing_seconds) == (1, pytest.approx(0.5, rel=0.01))


def test_a_few_waits_for_a_core_do_not_move_an_estimate():
    timing = estimate([TimedCall(0.006, 0.0003 + 0.004 * (i in (30, 70)), int(not i)) for i in range(101)])
    assert (timing.low, timing.speedup, timing.high) == pytest.approx((20, 20, 20))


def test_endless_retracing_counts_as_the_steady_state():
    assert estimate([TimedCall(0.001, 0.05, 1)] * 20).speedup == pytest.approx(0.02)


def test_the_cost_of_callbacks_is_measured_and_said():
    timing = estimate([TimedCall(0.01, 0.002, int(not index), in_callbacks=0.0005) for index in range(20)])
    conversion = replace(OUTCOME.conversions[0], timing=timing)
    assert wording.details(conversion)[-1] == "Callbacks take 500 µs of each call's 2.0 ms."


@pytest.mark.parametrize(("is_partial", "comes_first"), [(True, True), (False, False)])
def test_what_keeps_most_of_the_run_eager_comes_before_a_small_graph(is_partial, comes_first):
    conversion = replace(OUTCOME.conversions[0], region="update", is_partial=is_partial)
    finding = Finding(PLACE, "forward", "print", "It prints.", share=0.6)
    outcome = replace(OUTCOME, conversions=(conversion,), kept_eager=(finding,), warnings=())
    console = Console(file=io.StringIO())
    terminal.show(console, outcome)
    assert ("partly converted: update" in console.file.getvalue()) == is_partial
    for text in (console.file.getvalue(), markdown.as_markdown(outcome), page.as_html(outcome)):
        assert (text.index("forward") < text.index("update")) == comes_first and text.count("It prints") == 1
