"""Compare what two trials printed: the words exactly, and the numbers as far as rounding lets them agree."""

from __future__ import annotations

import difflib
import math
import re
from collections.abc import Iterator
from typing import NamedTuple

_NUMBER = re.compile(r"(?<![A-Za-z_])[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?")
_TENSOR = re.compile(r"tf\.Tensor\(\s*(.*?), shape=\([^)]*\), dtype=\w+\)", re.DOTALL)
NATIVE_LOG = r"(?:[IWEF]\d{4} [\d:.]+ +\d+|\d{4}-\d\d-\d\d [\d:.]+: [IWEF]) \S+\.(?:cc?|cpp|h|cu):\d+\]"
# A native message that passes on a compiler's output, as on a GPU, ends with a blank line.
_LOG_LINE = re.compile(
    rf"^{NATIVE_LOG}.*\n{{0,2}}"
    r"|^(?:[IWEF]\d{4} |\d{4}-\d\d-\d\d \d\d:|WARNING: All log).*\n?",
    re.MULTILINE,
)
_SCRATCH = re.compile(r"/\d+/tree\b|0x[0-9a-f]{6,}")
_LETTER = re.compile(r"[^\W\d]")
_LONG_LINE = 32  # numbers

# The same for the same place in each line that one `print` writes, and for all the items of one list.
Slot = tuple[str, str, int]


class Token(NamedTuple):
    """A number, or the words between two numbers."""

    text: str
    is_number: bool
    line: str
    column: int
    slot: Slot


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
    """Without spacing: NumPy pads and wraps an array by the widths of its numbers."""
    found, label = [], ""
    for line in _TENSOR.sub(r"\1", text).split("\n"):
        numbers = list(_NUMBER.finditer(line))
        between = ["".join(part.split()) for part in _NUMBER.split(line)]
        form = "#".join(between)
        has_words = bool(_LETTER.search(form))
        holds_lists = len(numbers) > _LONG_LINE and (has_words or "[" in form)
        for index, part in enumerate(between):
            label = part if has_words and _LETTER.search(part) else label
            slot = (label, "", 0) if holds_lists else ("" if has_words else label, form, index)
            if part:
                found.append(Token(part, False, line, numbers[index - 1].end() if index else 0, slot))
            if index < len(numbers):
                found.append(Token(numbers[index][0], True, line, numbers[index].start(), slot))
    return found
