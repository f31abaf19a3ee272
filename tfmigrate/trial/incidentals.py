"""Take out of a whole run's text what is no result: times, addresses, progress bars and TensorFlow's own messages."""

from __future__ import annotations

import re
import time
from collections.abc import Iterable

from tfmigrate.trial import printed

_NATIVE_LOG = re.compile(f"{printed.NATIVE_LOG}|WARNING: All log messages before")
# Each drawing of a tqdm bar. A message may follow it on the same line.
_TQDM = re.compile(
    r"\r[^\r\n]{0,300}?\[[\d:]+(?:<[\d:?]+)?, (?:[^\[\]\r\n]|\[[^\[\]\r\n]*\])*\] *|\r +\r|^\r(?=[^\r\n]*$)",
    re.M,
)
# With the blanks by which an inner bar wipes its line before it moves up.
_TERMINAL_CODE = re.compile(r"\r *\x1b\[A|\x1b\[[\d;?]*[A-Za-z]")
_REDRAW = re.compile(r"\r(?!\n)|\x08")
_FRAMES = re.compile(r'^  File ".*", line \d+.*\n(?:    .*\n)*', re.M)
_ABSL_PREFIX = re.compile(r"^([IWEF])\d{4} [\d:.]+ +\d+ ", re.M)
_PLACE = re.compile(r"(\.py|\.ipynb):\d+|(?<=\w:)[\w<>]+:\d+(?= - )")
_SCRATCH = re.compile(r"/\d+/(?:tree|tmp)\b|0x[0-9a-f]{6,}|\btmp[a-z0-9_]{8}(?![a-z0-9])")
_ID = re.compile(
    r"\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b"
    r"|(?<![0-9A-Za-z.])(?!\d+e?\d*(?![0-9a-f]))[0-9a-f]{12,}(?![0-9A-Za-z])"
    r"|(?<=base64,)[A-Za-z0-9+/=]+"
)
_DAY = r"20\d\d(?P<mark>[-_/]?)(?:0[1-9]|1[0-2])(?P=mark)(?:0[1-9]|[12]\d|3[01])"
_DATE = re.compile(
    rf"(?<![\d.]){_DAY}(?:[-_T ]?[0-2]\d(?:[-_:]?[0-5]\d){{1,2}}(?:\.\d+|,\d{{3}}(?= ))?)?(?!\d)"
)
_SINCE_1970 = re.compile(r"(?<![\d.])(\d{10})(?:\d{3}){0,3}(?:\.\d+)?(?!\d)")
_DAY_SECONDS = 86_400
_UNITS = r"[nuµm]?s|secs?|seconds|min|[kKMGT]i?B|[A-Za-z]*/s(?:ec)?"
_MEASURE = re.compile(rf"\b\d+(?:\.\d*)? ?(?:{_UNITS})\b")
_TIME_OF_DAY = re.compile(r"\b\d+:\d\d(?::\d\d(?:\.\d+|,\d{3}(?= ))?)?\b")


def without_messages(text: str, chatter: Iterable[str], others: Iterable[str]) -> str:
    """`chatter` was logged in Python. A native message may go on for lines, which are unlike any in some other run."""
    for message in chatter:
        text = text.replace(message + "\n", "")
    if not _NATIVE_LOG.search(text):
        return text
    common = set.intersection(*(set(printed.words(other).split("\n")) for other in others))
    kept, is_in_message = [], False
    for line in text.split("\n"):
        if found := _NATIVE_LOG.search(line):
            line, is_in_message = line[: found.start()], True
        elif is_in_message and line.strip():
            is_in_message = printed.words(line) not in common
            line = "" if is_in_message else line
        if line or not is_in_message:
            kept.append(line)
    return "\n".join(kept)


def without_bars(text: str) -> str:
    """How often a progress bar redraws itself, and so how many blank lines it leaves, depends on the clock."""
    lines = (_REDRAW.split(line.rstrip("\r"))[-1] for line in _undecorated(text).split("\n"))
    return "\n".join(filter(str.strip, lines))


def has_unknown_bar(text: str) -> bool:
    return bool(_REDRAW.search(_undecorated(text)))


def _undecorated(text: str) -> str:
    return _TQDM.sub("", _TERMINAL_CODE.sub("", text))


def timeless(text: str) -> str:
    """And without what tells one process, or one layout of the source, from another."""
    text = _PLACE.sub(r"\1", _ABSL_PREFIX.sub(r"\1 ", _FRAMES.sub("", text)))
    text = _ID.sub("<id>", _SCRATCH.sub("", text))
    text = _SINCE_1970.sub(_unless_long_ago, _DATE.sub(_unless_another_year, text))
    return _TIME_OF_DAY.sub("<time>", _MEASURE.sub("<time>", text))


def _unless_long_ago(found: re.Match[str]) -> str:
    return "<time>" if abs(int(found[1]) - time.time()) < _DAY_SECONDS else found[0]


def _unless_another_year(found: re.Match[str]) -> str:
    """Eight digits alone may be a count."""
    is_a_count = found[0].isdigit() and not found[0].startswith(time.strftime("%Y"))
    return found[0] if is_a_count else "<time>"
