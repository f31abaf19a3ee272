"""Answer questions about values that depend on one another, in circles and to any depth."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable
from typing import Any

from tfmigrate.analysis.interpreter import values
from tfmigrate.analysis.interpreter.values import Value
from tfmigrate.analysis.interpreter.walker import TooLong

# Deeper questions wait for their turn, which spares Python's stack and changes no answer.
_MAX_NESTING = 6
# An answer that rests on unfinished ones is replaced a few times, then only widened, and then given up.
_REPLACEMENTS = 4
_MAX_ATTEMPTS = 40


class Solver:
    """An unfinished answer is "nothing yet". Whatever read it is worked out again when it changes."""

    def __init__(self, lasting: dict[Any, Value], most_questions: int) -> None:
        """`lasting` is shared with the solvers of edited code, for the answers that no edit changes."""
        self._lasting, self._most_questions = lasting, most_questions
        self._lasting_keys: dict[Hashable, Hashable] = {}
        self._answers: dict[Hashable, Value] = {}
        self._methods: dict[Hashable, Callable[[], Value]] = {}
        self._readers: dict[Hashable, dict[Hashable, None]] = defaultdict(dict)
        self._changes: Counter[Hashable] = Counter()
        self.settled = 0  # how many questions from outside it has answered
        self._open: list[Hashable] = []
        self._pending: dict[Hashable, None] = {}

    @property
    def is_busy(self) -> bool:
        """An answer that is given now may not be the last word."""
        return bool(self._open)

    def answer(self, question: Hashable, method: Callable[[], Value], lasts_as: Hashable = None) -> Value:
        if lasts_as is not None and lasts_as in self._lasting:
            return self._lasting[lasts_as]
        if question not in self._answers:
            if len(self._methods) >= self._most_questions:
                return values.DOUBTFUL
            self._answers[question], self._methods[question] = values.NOTHING, method
            if lasts_as is not None:
                self._lasting_keys[question] = lasts_as
            if len(self._open) < _MAX_NESTING:
                self._work_out(question)
            else:
                self._pending[question] = None
        if self._open:
            self._readers[question][self._open[-1]] = None
        else:
            self._settle()
        return self._answers[question]

    def _settle(self) -> None:
        while self._pending:
            self._work_out(self._pending.popitem()[0])
        for question, key in self._lasting_keys.items():
            self._lasting[key] = self._answers[question]
        self.settled += 1
        self._lasting_keys.clear()
        self._methods.clear()
        self._readers.clear()
        self._changes.clear()

    def _work_out(self, question: Hashable) -> None:
        if self._changes[question] > _MAX_ATTEMPTS:
            return
        self._open.append(question)
        try:
            new = self._methods[question]()
        except (TooLong, RecursionError):
            new = values.DOUBTFUL
        finally:
            self._open.pop()
        old, changes = self._answers[question], self._changes[question]
        if changes >= _REPLACEMENTS:
            new = values.join(old, new)
        if new == old:
            return
        self._answers[question] = new if changes < _MAX_ATTEMPTS else values.join(new, values.DOUBTFUL)
        self._changes[question] += 1
        self._pending.update(self._readers.pop(question, {}))
