"""Compare what two trials printed: the words exactly, and the numbers as far as rounding lets them agree."""

from __future__ import annotations

import difflib
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass

_NUMBER = re.compile(r"(?<![A-Za-z_])[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?")
_TENSOR = re.compile(r"tf\.Tensor\(\s*(.*?), shape=\([^)]*\), dtype=\w+\)", re.DOTALL)
_LOG_LINE = re.compile(r"^(?:[IWEF]\d{4} |\d{4}-\d\d-\d\d \d\d:|WARNING: All log).*\n?", re.MULTILINE)
_SCRATCH = re.compile(r"/\d+/tree\b|0x[0-9a-f]{6,}")
_UNITS = ("ns", "us", "µs", "ms", "s", "sec", "secs", "seconds", "min", "it/s")
_DURATION = re.compile(rf"\b\d+(?:\.\d*)? ?(?:{'|'.join(_UNITS)})\b")
_TIME_OF_DAY = re.compile(r"\b\d+:\d\d(?::\d\d(?:[.,]\d+)?)?\b")


@dataclass(frozen=True)
class Token:
    """A number, or the words between two numbers."""

    text: str
    is_number: bool
    line: str
    slot: tuple[str, int]  # the same for the same place in each line that one `print` writes


def without_logs(text: str) -> str:
    return _SCRATCH.sub("", _LOG_LINE.sub("", text))


def words(text: str) -> str:
    """The text without its numbers, whose widths vary, and without the `tf.Tensor(…)` wrapper."""
    bare = _TENSOR.sub(r"\1", _SCRATCH.sub("", text))
    return re.sub(r"[ \t]*#[ \t]*", "#", _NUMBER.sub("#", bare))


def is_same(want: str, got: str, tolerance: float) -> bool:
    if want == got:
        return True
    if words(want) != words(got):
        return False
    # `tf.print` shows a tensor's 2.0 as 2.
    may_drop_the_point = bool(_TENSOR.search(want))
    wanted, gotten = (_NUMBER.findall(_TENSOR.sub(r"\1", text)) for text in (want, got))
    for a, b in zip(wanted, gotten, strict=True):
        if ("." in a) != ("." in b) and not may_drop_the_point:
            return False
        relative = 0 if is_whole(a) else tolerance
        if not math.isclose(float(a), float(b), rel_tol=relative, abs_tol=last_place(a)):
            return False
    return True


def is_whole(number: str) -> bool:
    return number.lstrip("+-").isdigit()


def last_place(number: str) -> float:
    """Rounding can move the last printed decimal by one."""
    mantissa, _, exponent = number.lower().partition("e")
    decimals = len(mantissa.partition(".")[2])
    return 1.01 * float(f"1e{int(exponent or 0) - decimals}") if decimals else 0.0


def changed_lines(want: str, got: str) -> Iterator[tuple[int, str, str]]:
    """Where the words differ: the line's index in `want`, and the line on either side."""
    wanted, gotten = want.split("\n"), got.split("\n")
    ours, theirs = words(want).split("\n"), words(got).split("\n")
    if ours == theirs:
        return
    for tag, a, a_end, b, b_end in difflib.SequenceMatcher(None, ours, theirs).get_opcodes():
        if tag != "equal":
            yield a, "".join(wanted[a:a_end][:1]), "".join(gotten[b:b_end][:1])


def tokens(text: str) -> list[Token]:
    """Without durations, and without spacing: NumPy pads and wraps an array by the widths of its numbers."""
    found = []
    for line in map(_as_left_on_screen, _TENSOR.sub(r"\1", without_logs(text)).split("\n")):
        timeless = _TIME_OF_DAY.sub("<time>", _DURATION.sub("<time>", line))
        between = ["".join(part.split()) for part in _NUMBER.split(timeless)]
        numbers, form = _NUMBER.findall(timeless), "#".join(between)
        for index, part in enumerate(between):
            if part:
                found.append(Token(part, False, line, (form, index)))
            if index < len(numbers):
                found.append(Token(numbers[index], True, line, (form, index)))
    return found


def _as_left_on_screen(line: str) -> str:
    """How often a progress bar redraws itself depends on the clock."""
    return re.split(r"[\r\b]", line.rstrip("\r"))[-1]
