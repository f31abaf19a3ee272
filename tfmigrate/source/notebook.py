"""A notebook as one Python text, and back, changing only the source lines that were edited."""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any

from tfmigrate.errors import CannotProceed
from tfmigrate.source import magics, prompts
from tfmigrate.source.lines import Line

CELL_MARK = "# \u2063cell "
_TIMED_CELL = re.compile(r"=\s*%%(time|timeit|prun)\b")
_TIMEIT_CELL = re.compile(r"=\s*%%timeit(?:\s+-[nrp]\s*\d+|\s+-[qotc]\b)*(?:\s+(.*))?")
_DECODER = json.JSONDecoder()
_SPACE = re.compile(r"\s*")


def to_text(path: str, document: str) -> str:
    return "".join(
        f"{CELL_MARK}{number}\n"
        + "".join(f"{line}\n" for line in magics.masked(prompts.cleaned(_lines(cell))))
        for number, cell in enumerate(_cells(path, document), 1)
        if cell.get("cell_type") == "code"
    )


def is_mark(line: str) -> bool:
    """The line stands for the start of a cell, or holds a magic."""
    return CELL_MARK in line or magics.MARK in line


def split(text: str) -> dict[int, list[str]]:
    """Each code cell's lines as the user wrote them, less any indent and prompts, by the cell's position in the notebook."""
    cells: dict[int, list[str]] = {}
    current: list[str] = []
    for line in text.split("\n")[:-1]:
        if line.startswith(CELL_MARK):
            current = cells[int(line.removeprefix(CELL_MARK))] = []
        else:
            current.append(magics.unmasked(line))
    return cells


def locate(text: str, line: int) -> tuple[int, int]:
    lines = text.split("\n")[:line]
    for index in reversed(range(len(lines))):
        if lines[index].startswith(CELL_MARK):
            return int(lines[index].removeprefix(CELL_MARK)), max(line - index - 1, 1)
    return 1, line


def is_sourceless(lines: Sequence[str], line: int) -> bool:
    """IPython compiles a timed cell itself, and `inspect` finds no source for what that defines."""
    return _opening(lines, line, _TIMED_CELL) is not None


def is_in_timeit_cell(lines: Sequence[str], line: int) -> bool:
    return _opening(lines, line, _TIMEIT_CELL) is not None


def _opening(lines: Sequence[str], line: int, magic: re.Pattern[str]) -> int | None:
    """The index of such a magic above a line, in its cell."""
    for index in reversed(range(line)):
        if lines[index].startswith(CELL_MARK):
            break
        if magic.match(lines[index].partition(magics.MARK)[2]):
            return index
    return None


def with_timed_lines(rows: Sequence[Line], numbers: Collection[int]) -> list[Line]:
    """Each of these lines is all the code of its cell. A `%%timeit` above it becomes a `%timeit` before it."""
    result, lines = list(rows), [row.text for row in rows]
    for number in sorted(numbers, reverse=True):
        opening, row = _opening(lines, number, _TIMEIT_CELL), rows[number - 1]
        if opening is None or is_mark(row.text):
            continue
        magic = magics.unmasked(lines[opening]).strip()
        timed = _TIMEIT_CELL.fullmatch(f"={magic}")
        if timed and not timed[1]:
            result[number - 1] = replace(row, text=magics.masked([f"{magic[1:]} {row.text}"])[0])
            del result[opening]
    return result


def timeit_spans(text: str) -> Iterator[tuple[int, int, str]]:
    """The first and last line under each `%timeit` or `%%timeit`, and the setup code that the latter may have."""
    lines = text.split("\n")
    for number, line in enumerate(lines, 1):
        magic = line.partition(magics.MARK)[2]
        if magic.startswith("+%timeit"):
            yield number, number, ""
        elif cell := _TIMEIT_CELL.fullmatch(magic):
            ends = (index for index in range(number, len(lines)) if lines[index].startswith(CELL_MARK))
            yield number + 1, next(ends, len(lines)), cell[1] or ""


def with_lines(document: str, lines: Sequence[Line]) -> str:
    edited = split("".join(f"{line.text}\n" for line in lines))
    start = next(at for key, at, _ in _members(document, _skip(document, 0)) if key == "cells")
    for number, (_, at, end) in reversed(list(enumerate(_members(document, start), 1))):
        old = _lines(json.loads(document[at:end]))
        if number in edited and edited[number] != prompts.cleaned(old):
            at, end = next((a, b) for key, a, b in _members(document, at) if key == "source")
            source = _rewritten_source(document, at, end, prompts.as_before(old, edited[number]))
            document = document[:at] + source + document[end:]
    return document


def _cells(path: str, document: str) -> list[dict[str, Any]]:
    try:
        parsed = json.loads(document)
    except json.JSONDecodeError as error:
        raise CannotProceed(f"{path}:{error.lineno}: not a valid notebook: {error.msg}.") from error
    except RecursionError as error:
        raise CannotProceed(f"{path}:1: not a valid notebook: it is nested too deeply.") from error
    cells = parsed.get("cells") if isinstance(parsed, dict) else None
    if not isinstance(cells, list):
        raise CannotProceed(f"{path}:1: not a notebook in format 4: it has no list of cells.")
    for number, cell in enumerate(cells, 1):
        source = cell.get("source", "") if isinstance(cell, dict) else None
        if not isinstance(source, str | list) or not all(isinstance(part, str) for part in source):
            raise CannotProceed(f"{path}:cell {number}: not a valid notebook: the cell has no source text.")
    return cells


def _lines(cell: dict[str, Any]) -> list[str]:
    return re.split(r"\r\n|\n", "".join(cell.get("source", "")))


def _skip(document: str, at: int) -> int:
    space = _SPACE.match(document, at)
    return space.end() if space else at


def _members(document: str, at: int) -> Iterator[tuple[str | None, int, int]]:
    """The key and span of each value in the JSON object or array that opens at `at`."""
    keyed = document[at] == "{"
    at = _skip(document, at + 1)
    while document[at] not in "]}":
        key = None
        if keyed:
            key, at = _DECODER.raw_decode(document, at)
            at = _skip(document, _skip(document, at) + 1)
        _, end = _DECODER.raw_decode(document, at)
        yield key, at, end
        at = _skip(document, end)
        at = _skip(document, at + 1) if document[at] == "," else at


def _rewritten_source(document: str, at: int, end: int, lines: list[str]) -> str:
    old_source = json.loads(document[at:end])
    newline = "\r\n" if "\r\n" in "".join(old_source) else "\n"
    new = [line + newline for line in lines[:-1]] + [line for line in lines[-1:] if line]
    escape = document.isascii()
    if isinstance(old_source, str):
        return json.dumps("".join(new), ensure_ascii=escape)
    spans = [(a, b) for _, a, b in _members(document, at)]
    spellings = {line: document[first:last] for line, (first, last) in zip(old_source, spans, strict=True)}
    items = [spellings.get(line) or json.dumps(line, ensure_ascii=escape) for line in new]
    opening, closing = document[at : spans[0][0]], document[spans[-1][1] : end]
    between = document[spans[0][1] : spans[1][0]] if len(spans) > 1 else "," + opening[1:]
    return opening + between.join(items) + closing
