"""Read the models in `data/`.

A file is a list of `[[functions]]` and `[[methods]]`. Each has the fields of one `Model`, and under `names` the
functions of each module, or the methods of each kind or family, that it describes. Among arguments, "self" is the
receiver and "*" is any. Among names, "*" is whatever else the module or kind has; it never stands for a call that
may go into a graph.
"""

from __future__ import annotations

import tomllib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from tfmigrate.semantics.kinds import Kind
from tfmigrate.semantics.model import EVERY_ARGUMENT, RECEIVER, Ambient, Key, Model, Option, Xla

FOLDER = Path(__file__).with_name("data")
DERIVED = FOLDER / "derived.toml"
WRITTEN = tuple(FOLDER / f"{name}.toml" for name in ("python", "numpy", "tensorflow", "keras"))
REST = "*"
NONE = "<none>"  # TOML has no such value
SHORT_KEYS: dict[Key, Key] = {"self": RECEIVER, "*": EVERY_ARGUMENT}
_SWITCHES = ("in_place_with", "aliases_with", "draws_with")
KEY_FIELDS = ("writes", "stores", "aliases", "shares_items", "calls", "seed", *_SWITCHES)


@dataclass(frozen=True)
class Tables:
    functions: Mapping[str, Model]  # by dotted name
    methods: Mapping[str, Model]  # by kind or family, a dot, and name


def _set_of(convert: Callable[[Any], Any]) -> Callable[[Iterable[Any]], frozenset[Any]]:
    return lambda items: frozenset(map(convert, items))


def _option(entry: dict[str, Any]) -> Option:
    checked, without_gradient = (
        frozenset(None if value == NONE else value for value in entry.get(field, ()))
        for field in ("checked", "without_gradient")
    )
    return Option(frozenset(entry["keys"]), checked, without_gradient, entry.get("is_open", False))


_READERS: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(KEY_FIELDS, _set_of(lambda key: SHORT_KEYS.get(key, key))),
    "options": _set_of(_option),
    "returns": Kind,
    "reads": _set_of(Ambient),
    "sets": _set_of(Ambient),
    "xla_differences": _set_of(Xla),
}


def _models(entries: Iterable[dict[str, Any]]) -> dict[str, Model]:
    found = {}
    for entry in entries:
        names = entry.pop("names")
        fields: dict[str, Any] = {
            field: _READERS[field](value) if field in _READERS else value for field, value in entry.items()
        }
        model = Model(**fields)
        for holder, words in names.items():
            found.update({f"{holder}.{word}": model for word in words.split()})
    return found


def read(*paths: Path) -> Tables:
    documents = [tomllib.loads(path.read_text(encoding="utf-8")) for path in paths]
    functions = (entry for document in documents for entry in document.get("functions", ()))
    methods = (entry for document in documents for entry in document.get("methods", ()))
    return Tables(_models(functions), _models(methods))


@cache
def everything() -> Tables:
    return read(DERIVED, *WRITTEN)
