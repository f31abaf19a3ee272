"""`[tool.tfmigrate]` in the project's pyproject.toml."""

from __future__ import annotations

import difflib
import re
import sys
import tomllib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from tfmigrate.analysis.program.project import canonical
from tfmigrate.errors import CannotProceed
from tfmigrate.semantics import declarations
from tfmigrate.source import ignores

# Each key, and the field in `options.py` that it sets.
_LISTS = {
    "run": "configured_runs",
    "exclude": "exclude",
    "link": "link",
    "writable": "writable",
    "allow-network": "network",
    "ignore": "ignored",
}
_NUMBERS = {"tolerance": "tolerance", "budget": "budget", "min-speedup": "min_speedup", "horizon": "horizon"}
_MAX_BYTES = 5_000_000


def suggestion(word: str, known: Iterable[str], lists_all: bool = True) -> str:
    options = sorted(known)
    close = difflib.get_close_matches(word, options, n=1)
    if close:
        return f"Did you mean `{close[0]}`?"
    return f"The choices are: {', '.join(options)}." if lists_all else ""


def read(root: Path, rules: Iterable[str]) -> dict[str, Any]:
    path = root / "pyproject.toml"
    if not path.is_file():
        return {}
    try:
        if path.stat().st_size > _MAX_BYTES:
            raise CannotProceed(f"pyproject.toml:1: it is over the limit of {_MAX_BYTES:,} bytes.")
        text = path.read_bytes().decode("utf-8-sig")
        tool = tomllib.loads(text).get("tool", {})
    except tomllib.TOMLDecodeError as error:
        line = re.search(r"at line (\d+)", str(error))
        raise CannotProceed(
            f"pyproject.toml:{line[1] if line else text.count(chr(10)) + 1}: not valid TOML: {error}."
        ) from error
    except UnicodeDecodeError as error:
        line_number = error.object.count(b"\n", 0, error.start) + 1
        raise CannotProceed(f"pyproject.toml:{line_number}: not valid UTF-8, which TOML requires.") from error
    except ValueError as error:
        raise CannotProceed(f"pyproject.toml:1: not valid TOML: {error}.") from error
    except RecursionError as error:
        raise CannotProceed("pyproject.toml:1: it is nested too deeply.") from error
    except OSError as error:
        raise CannotProceed(f"pyproject.toml: cannot read it: {error.strerror}.") from error
    table = tool.get("tfmigrate", {}) if isinstance(tool, dict) else {}
    if not isinstance(table, dict):
        raise CannotProceed(f"{_place(text, 'tfmigrate')}: tool.tfmigrate has to be a table.")
    calls = _calls(text, table.pop("calls", {}))
    settings = dict(_setting(_place(text, key), key, value, list(rules)) for key, value in table.items())
    return settings | {"calls": calls} if calls else settings


def _calls(text: str, table: Any) -> declarations.Declared:
    if not isinstance(table, dict):
        raise CannotProceed(
            f'{_place(text, "calls")}: `calls` has to be a table, of lines such as "lib.f" = "op".'
        )
    declared: dict[str, str] = {}
    for name, word in _flattened(table):
        place = _place(text, name)
        parts = name.split(".")
        if len(parts) < 2 or not all(part.isidentifier() for part in parts):
            raise CannotProceed(
                f"{place}: `{name}` is not a function's full name. Give one with its package, such as "
                "`mylib.metrics.f1`; patterns are not allowed."
            )
        if not isinstance(word, str) or word not in declarations.WORDS:
            hint = suggestion(str(word), declarations.WORDS)
            raise CannotProceed(f"{place}: `{word}` does not say what `{name}` does. {hint}")
        if declared.setdefault(canonical(name), word) != word:
            raise CannotProceed(f"{place}: `{name}` is also declared as `{declared[canonical(name)]}`.")
    return tuple(sorted(declared.items()))


def _flattened(table: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """TOML reads a dotted name without quotes as tables within tables."""
    pending = list(table.items())
    for name, value in pending:
        if isinstance(value, dict):
            pending += [(f"{name}.{inner}", item) for inner, item in value.items()]
        else:
            yield name, value


def _place(text: str, key: str) -> str:
    found = re.compile(rf"^[ \t]*[\"']?{re.escape(key)}(?!\w)", re.MULTILINE).search(
        text, max(text.find("tool.tfmigrate"), 0)
    )
    return f"pyproject.toml:{text.count(chr(10), 0, found.start()) + 1 if found else 1}"


def _setting(place: str, key: str, value: Any, rules: list[str]) -> tuple[str, Any]:
    if key in _LISTS:
        items = [value] if isinstance(value, str) else value
        if not isinstance(items, list) or not all(isinstance(item, str) for item in items):
            raise CannotProceed(f"{place}: `{key}` has to be a list of strings.")
        for name in items if key == "ignore" else ():
            if name not in rules:
                raise CannotProceed(f"{place}: there is no rule `{name}`. {suggestion(name, rules)}")
        for pattern in items if key == "exclude" else ():
            if not ignores.is_pattern(pattern):
                raise CannotProceed(f"{place}: `{pattern}` in `exclude` is not a pattern as in .gitignore.")
        return _LISTS[key], frozenset(items) if key == "ignore" else tuple(items)
    if key in _NUMBERS:
        is_number = type(value) in (int, float) and abs(value) <= sys.float_info.max
        if not is_number or value < 0 or (value == 0 and key != "min-speedup"):
            raise CannotProceed(f"{place}: `{key}` has to be a positive number.")
        return _NUMBERS[key], float(value)
    if key == "python":
        if not isinstance(value, str):
            raise CannotProceed(f"{place}: `python` has to be the path of an interpreter.")
        return key, value
    if key == "baseline":
        if not isinstance(value, str) or not value or "\0" in value:
            raise CannotProceed(f"{place}: `baseline` has to be the path of a file.")
        return key, Path(value)
    if key == "xla":
        if not isinstance(value, bool):
            raise CannotProceed(f"{place}: `xla` has to be true or false.")
        return key, value
    keys = [*_LISTS, *_NUMBERS, "baseline", "xla", "python", "calls"]
    raise CannotProceed(f"{place}: unknown key `{key}` in [tool.tfmigrate]. {suggestion(key, keys)}")
