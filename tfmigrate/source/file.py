"""One file of the user's, as Python text that can be turned back into its own bytes."""

from __future__ import annotations

import io
import re
import tokenize
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tfmigrate.errors import CannotProceed
from tfmigrate.results import Place
from tfmigrate.source import notebook
from tfmigrate.source.lines import Line

MAX_MODULE_BYTES = 5_000_000
MAX_NOTEBOOK_BYTES = 200_000_000
_RAW_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")


@dataclass(frozen=True)
class Source:
    """`text` always ends its lines with a line feed; for a notebook it is the code cells in order."""

    path: str
    raw: bytes
    text: str
    encoding: str

    @property
    def is_notebook(self) -> bool:
        return self.path.endswith(".ipynb")

    def encode(self, lines: Sequence[Line]) -> bytes:
        """The file's bytes once it has these lines. Lines that did not change keep theirs."""
        rebuild = notebook.with_lines if self.is_notebook else _with_line_ends
        return rebuild(self.raw.decode(self.encoding), lines).encode(self.encoding)

    def place(self, line: int, column: int = 1) -> Place:
        cell, line = notebook.locate(self.text, line) if self.is_notebook else (0, line)
        return Place(self.path, cell, line, column)


def read(root: Path, path: str) -> Source:
    limit = MAX_NOTEBOOK_BYTES if path.endswith(".ipynb") else MAX_MODULE_BYTES
    try:
        if (size := (root / path).stat().st_size) > limit:
            raise CannotProceed(f"{path}: {size:,} bytes is over the limit of {limit:,}.")
        return decode(path, (root / path).read_bytes())
    except OSError as error:
        raise CannotProceed(f"{path}: cannot read it: {error.strerror}.") from error


def decode(path: str, raw: bytes) -> Source:
    try:
        if raw.startswith((b"\xff\xfe", b"\xfe\xff")):
            raise CannotProceed(f"{path}:1: the file is UTF-16, which Python cannot run. Save it as UTF-8.")
        if path.endswith(".ipynb"):
            encoding = "utf-8-sig" if raw.startswith(b"\xef\xbb\xbf") else "utf-8"
            return Source(path, raw, notebook.to_text(path, raw.decode(encoding)), encoding)
        encoding = tokenize.detect_encoding(io.BytesIO(raw).readline)[0]
        lines = _RAW_LINE.findall(raw.decode(encoding))
    except SyntaxError as error:
        raise CannotProceed(f"{path}:1: {error.msg}. Save it as UTF-8, or add a coding line.") from error
    except LookupError as error:
        raise CannotProceed(f"{path}:1: its coding line names no text encoding. Save it as UTF-8.") from error
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise CannotProceed(
            f"{path}:{line}: not valid {error.encoding}. Save it as UTF-8, or add a coding line."
        ) from error
    except UnicodeError as error:
        raise CannotProceed(f"{path}:1: {error}. Save it as UTF-8.") from error
    return Source(path, raw, "".join(line.rstrip("\r\n") + "\n" for line in lines), encoding)


def _with_line_ends(decoded: str, lines: Sequence[Line]) -> str:
    old = _RAW_LINE.findall(decoded)
    ends = [line[len(line.rstrip("\r\n")) :] for line in old]
    usual = max(("\n", "\r\n", "\r"), key=ends.count)
    new_ends = [ends[line.number - 1] or usual for line in lines]
    if ends and not ends[-1]:
        new_ends[-1] = ""
    return "".join(line.text + end for line, end in zip(lines, new_ends, strict=True))
