"""The indent and the prompts of a pasted cell, which IPython takes off before it reads anything else."""

from __future__ import annotations

import importlib
import os
import re

from tfmigrate.source import magics

_MAY_BE_PROMPT = re.compile(r"\s*(>>>|\.{3,}:)|.{0,6}In \[")


def cleaned(lines: list[str]) -> list[str]:
    """Line for line. A magic that runs its cell has the lines below it cleaned once more."""
    first = _first(lines)
    lines = [*lines[:first], *_through_ipython(lines[first:])]
    if first < len(lines) and magics.runs_its_cell(lines[first]):
        return [*lines[: first + 1], *cleaned(lines[first + 1 :])]
    return lines


def as_before(old: list[str], edited: list[str]) -> list[str]:
    """`edited` is the cleaned `old` after a change. It gets its indent back, but no prompts."""
    pairs = [(raw, line) for raw, line in zip(old, cleaned(old), strict=True) if line.strip()]
    margins = [raw.removesuffix(line) for raw, line in pairs if not magics.runs_its_cell(line)]
    margin = os.path.commonprefix(margins)
    if not margin.isspace():
        return edited
    openings = {line: raw for raw, line in pairs if magics.runs_its_cell(line)}
    indented = [openings.get(line, margin + line) if line.strip() else line for line in edited]
    return indented if cleaned(indented) == edited else edited


def _first(lines: list[str]) -> int:
    return next((index for index, line in enumerate(lines) if line.strip()), len(lines))


def _through_ipython(lines: list[str]) -> list[str]:
    # IPython takes half a second to import, and leaves any other cell as it is.
    if not lines or not (lines[0][0].isspace() or any(map(_MAY_BE_PROMPT.match, lines))):
        return lines
    manager = importlib.import_module("IPython.core.inputtransformer2").TransformerManager()
    result = [f"{line}\n" for line in lines]
    for transform in manager.cleanup_transforms:
        result = transform(result)
    found = "".join(result).split("\n")[: len(lines)]
    return found + [""] * (len(lines) - len(found))
