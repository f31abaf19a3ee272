"""`[tool.tfmigrate]` in the project's pyproject.toml."""

from __future__ import annotations

import difflib
import math
import re
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from tfmigrate.errors import CannotProceed

# Each key, and the field in `options.py` that it sets.
_LISTS = {"run": "configured_runs", "exclude": "exclude", "link": "link", "ignore": "ignored"}
_NUMBERS = {"tolerance": "tolerance", "budget": "budget", "min-speedup": "min_speedup", "horizon": "horizon"}
_MAX_BYTES = 5_000_000


def suggestion(word: str, known: Iterable[str]) -> str:
    options = sorted(known)
    close = difflib.get_close_matches(word, options, n=1)
    return f"Did you mean `{close[0]}`?" if close else f"The choices are: {', '.join(options)}."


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
    except RecursionError as error:
        raise CannotProceed("pyproject.toml:1: it is nested too deeply.") from error
    except OSError as error:
        raise CannotProceed(f"pyproject.toml: cannot read it: {error.strerror}.") from error
    table = tool.get("tfmigrate", {}) if isinstance(tool, dict) else {}
    if not isinstance(table, dict):
        raise CannotProceed(f"{_place(text, 'tfmigrate')}: tool.tfmigrate has to be a table.")
    return dict(_setting(_place(text, key), key, value, list(rules)) for key, value in table.items())


def _place(text: str, key: str) -> str:
    found = re.compile(rf"^[ \t]*[\"']?{re.escape(key)}\b", re.MULTILINE).search(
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
        return _LISTS[key], frozenset(items) if key == "ignore" else tuple(items)
    if key in _NUMBERS:
        is_number = type(value) in (int, float) and math.isfinite(value)
        if not is_number or value < 0 or (value == 0 and key != "min-speedup"):
            raise CannotProceed(f"{place}: `{key}` has to be a positive number.")
        return _NUMBERS[key], float(value)
    if key == "xla":
        if not isinstance(value, bool):
            raise CannotProceed(f"{place}: `xla` has to be true or false.")
        return key, value
    raise CannotProceed(
        f"{place}: unknown key `{key}` in [tool.tfmigrate]. {suggestion(key, [*_LISTS, *_NUMBERS, 'xla'])}"
    )
