"""Time fixtures/speed in four versions, and fixtures/project by the clock."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

FIXTURES = Path(__file__).parent.parent / "fixtures" / "speed"
PROJECT = FIXTURES.parent / "project"
NUMBER = re.compile(r"-?\d+\.\d+")
# The clock starts after the imports, whose time varies more than a short run's.
TIMED = """
import runpy, sys, time
import keras, tensorflow
started = time.perf_counter()
runpy.run_path("program.py", run_name="__main__")
print(time.perf_counter() - started, file=sys.stderr)
"""


def run(folder, steps):
    """Returns what it printed and its seconds, or None if it failed."""
    environment = {**os.environ, "STEPS": str(steps)}
    done = subprocess.run(
        [sys.executable, "-c", TIMED], cwd=folder, env=environment, capture_output=True, text=True
    )
    return None if done.returncode else (done.stdout, float(done.stderr.split()[-1]))


def step_seconds(folder, steps, short):
    """The slope between a short run and a longer one, which leaves tracing out."""
    for factor in (4, 40, 400):
        extra = run(folder, steps * factor)[1] - short
        if extra > 1.5:
            break
    return extra / (steps * (factor - 1))


def agree(a, b):
    pairs = zip(NUMBER.findall(a), NUMBER.findall(b), strict=False)
    return NUMBER.sub("", a) == NUMBER.sub("", b) and all(abs(float(x) - float(y)) <= 0.011 for x, y in pairs)


def cell(folder, steps, expected, eager_step):
    result = run(folder, steps)
    if result is None or not agree(result[0], expected):
        return "wrong" if result else "fails"
    return f"{eager_step / step_seconds(folder, steps, result[1]):.1f}x"


def programs():
    print("| Program | Eager, per step | Decorator only | Expert | tfmigrate | Converted in |")
    print("|---|---|---|---|---|---|")
    for fixture in sorted(FIXTURES.glob("*.py")):
        source = fixture.read_text()
        steps = int(re.search(r'"STEPS", (\d+)', source)[1])
        with tempfile.TemporaryDirectory() as folder:
            program = Path(folder, "program.py")
            program.write_text(source)
            expected, seconds = run(folder, steps)
            eager_step = step_seconds(folder, steps, seconds)
            program.write_text(source.replace("def hot(", "@tf.function\ndef hot("))
            decorated = cell(folder, steps, expected, eager_step) if "def hot(" in source else "no function"
            program.write_text((FIXTURES / "expert" / fixture.name).read_text())
            expert = cell(folder, steps, expected, eager_step)
            program.write_text(source)
            started = time.perf_counter()
            command = [sys.executable, "-m", "tfmigrate", "convert", "program.py", "--write", "--no-cache"]
            subprocess.run(
                command,
                cwd=folder,
                env={**os.environ, "STEPS": str(200 * steps)},
                capture_output=True,
                check=True,
            )
            converting = time.perf_counter() - started
            converted = cell(folder, steps, expected, eager_step)
        cells = [
            fixture.stem,
            f"{eager_step * 1e3:.1f} ms",
            decorated,
            expert,
            converted,
            f"{converting:.0f} s",
        ]
        print(f"| {' | '.join(cells)} |", flush=True)


def clocked(folder, *arguments):
    """Returns what it printed and its seconds, imports and all."""
    started = time.perf_counter()
    done = subprocess.run(
        [sys.executable, *arguments], cwd=folder, capture_output=True, text=True, check=True
    )
    return done.stdout, time.perf_counter() - started


def project():
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(PROJECT, folder, dirs_exist_ok=True)
        expected, before = clocked(folder, "-m", "forecaster")
        flags = ["--run", f"{sys.executable} -m forecaster", "--write", "--no-cache", "--format", "json"]
        report, converting = clocked(folder, "-m", "tfmigrate", "convert", ".", *flags)
        printed, after = clocked(folder, "-m", "forecaster")
    gain = f"{before / after:.1f}x" if agree(printed, expected) else "wrong"
    promised = json.loads(report)["overall_speedup"] or 1
    print("| Project | Before | After | Gain | Promised | Converted in |\n|---|---|---|---|---|---|")
    print(f"| forecaster | {before:.0f} s | {after:.0f} s | {gain} | {promised:.1f}x | {converting:.0f} s |")


if __name__ == "__main__":
    parts = {"programs": programs, "project": project}
    for name in sys.argv[1:] or parts:
        parts[name]()
