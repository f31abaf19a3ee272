"""Small programs written on one line, analysed with no run."""

from tfmigrate.analysis.interpreter.interpret import Analysis
from tfmigrate.analysis.interpreter.observed import Observations
from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.program.project import Project
from tfmigrate.analysis.state.region import Region
from tfmigrate.source import file

IMPORTS = (
    "import argparse, bisect, contextlib, copy, dataclasses, functools, json, operator, random, sys, other_library"
    " | import keras, numpy as np, tensorflow as tf"
)


def parsed(text, path="job.py"):
    """Lines are separated by `|` between spaces, and indented by their leading dots."""
    lines = [line.strip() for line in text.split(" | ")]
    code = "\n".join("    " * (len(line) - len(line.lstrip("."))) + line.lstrip(".") for line in lines)
    return Module(file.decode(path, f"{code}\n".encode()))


def region_of(text, **others):
    """The function called `step`, or else the last loop of job.py."""
    modules = [parsed(f"{IMPORTS} | {code}", f"{name}.py") for name, code in {"job": text, **others}.items()]
    analysis = Analysis(Project(modules), Observations())
    steps = [scope for module in modules for scope in module.index.scopes.values() if scope.name == "step"]
    if steps:
        return Region(analysis, steps[0])
    loop = modules[0].index.loops[-1]
    return Region(analysis, modules[0].scope_of(loop), loop)
