"""The three answers to "can this change after tracing?"."""

from __future__ import annotations

import ast
from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntEnum

from tfmigrate.analysis.program.module import Module

Site = tuple[Module, ast.AST]


class Answer(IntEnum):
    """`convert` captures only what is STEADY, and `scan` calls only CHANGES a bug."""

    STEADY = 0
    NOT_KNOWN = 1
    CHANGES = 2


@dataclass(frozen=True)
class Verdict:
    """`site` is the write, or the place where analysis lost sight of the value."""

    answer: Answer
    site: Site | None = None


STEADY = Verdict(Answer.STEADY)


def worst(verdicts: Iterable[Verdict]) -> Verdict:
    found = STEADY
    for verdict in verdicts:
        if verdict.answer is Answer.CHANGES:
            return verdict
        if verdict.answer > found.answer:
            found = verdict
    return found
