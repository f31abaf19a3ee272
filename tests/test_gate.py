"""`scan` and `check` as a build's gate: it is never green for want of having looked."""

import json

import pytest
from conftest import REPOSITORY

import tfmigrate
from tfmigrate.commands import accepted
from tfmigrate.commands.check import Request
from tfmigrate.errors import CannotProceed

BUGGY = """
    seen = []

    @tf.function
    def step(x):
        seen.append(1)
        return x * len(seen)

    for _ in range(3):
        print(float(step(tf.ones([]))))
"""


@pytest.fixture
def gated(project, monkeypatch):
    project.write(BUGGY).write(b"[tool.tfmigrate]\n", "pyproject.toml").write("", "inner/empty.py")
    monkeypatch.chdir(project.root)
    assert tfmigrate.scan(baseline="known.json", update_baseline=True).passed
    return project


def entries(project):
    return json.loads(project.read("known.json"))["accepted"]


@pytest.mark.parametrize("command", [tfmigrate.scan, tfmigrate.check])
def test_a_missing_baseline_stops_the_command_and_is_not_written(gated, command):
    with pytest.raises(CannotProceed, match="knwon.json: there is no such baseline.*--update-baseline"):
        command(baseline="knwon.json")
    assert not (gated.root / "knwon.json").exists()


def test_from_a_subfolder_the_baseline_at_the_root_is_named(gated, monkeypatch):
    monkeypatch.chdir(gated.root / "inner")
    with pytest.raises(CannotProceed, match=r"Did you mean \.\./known.json"):
        tfmigrate.scan(baseline="known.json")


def test_the_configured_baseline_holds_from_any_folder(gated, monkeypatch):
    gated.write(b'[tool.tfmigrate]\nbaseline = "known.json"\n', "pyproject.toml")
    monkeypatch.chdir(gated.root / "inner")
    survey = tfmigrate.scan("..")
    assert survey.passed and survey.accepted == len(entries(gated))
    gated.write(BUGGY, "inner/new.py")
    assert {bug.place.path for bug in tfmigrate.scan("..").bugs} == {"inner/new.py"}


def test_an_update_drops_only_what_was_looked_for_and_is_gone(gated):
    def entry(path, rule):
        return {"path": path, "rule": rule, "code": "step", "level": "error"}

    today = entries(gated)
    kept = [entry("job.py", "differs"), entry("other.py", "print")]
    content = {"version": 1, "accepted": [*today, *kept, entry("job.py", "print")]}
    gated.write(json.dumps(content).encode(), "known.json")
    tfmigrate.scan("job.py", baseline="known.json", update_baseline=True)
    assert sorted(map(str, entries(gated))) == sorted(map(str, [*today, *kept]))


def test_an_accepted_finding_counts_as_exercised_only_if_its_graph_ran(gated):
    known = gated.root / "known.json"
    assert gated.check(request=Request(baseline=accepted.Request(known, update=True))).passed
    gated.write("print(tf.ones([]))", "idle.py")
    verdict = gated.check(request=Request(baseline=accepted.Request(known)), runs=("python idle.py",))
    assert verdict.accepted and not verdict.failures and not verdict.passed


@pytest.mark.parametrize(
    ("name", "content"),
    [("book.ipynb", b'{"cells": [],}'), ("bad.py", b"import tensorflow as tf\ndef f(:\n")],
)
def test_strict_fails_on_a_file_that_was_skipped(project, monkeypatch, name, content):
    monkeypatch.chdir(project.write(content, name).root)
    assert tfmigrate.scan().passed
    survey = tfmigrate.scan(strict=True)
    assert survey.skipped == 1 and not survey.passed


def test_the_hooks_name_no_stage_that_pre_commit_3_0_refuses():
    lines = (REPOSITORY / ".pre-commit-hooks.yaml").read_text().splitlines()
    assert [line.strip() for line in lines if "stages:" in line] == ["stages: [push]"]
