"""Write models in the format that `tfmigrate.semantics.tables` reads."""

import dataclasses
import json
import textwrap
from collections import defaultdict

from tfmigrate.semantics import tables

_HEADER = "# Written by `python -m scripts.library_models derive`. To correct a model, write it in one of the other files.\n"
_SHORT = {key: short for short, key in tables.SHORT_KEYS.items()}


def _option(option):
    parts = ["is_open = true"] if option.is_open else []
    for field in ("without_gradient", "checked", "keys"):
        if items := sorted((tables.NONE if v is None else v for v in getattr(option, field)), key=str):
            parts.insert(0, f"{field} = {json.dumps(items).replace('Infinity', 'inf')}")
    return "{ " + ", ".join(parts) + " }"


def _fields(model):
    for field in dataclasses.fields(model):
        value = getattr(model, field.name)
        if field.name == "options" and value:
            yield "options = [\n" + "".join(sorted(f"    {_option(option)},\n" for option in value)) + "]"
        elif isinstance(value, frozenset) and value:
            yield f"{field.name} = {json.dumps(sorted((_SHORT.get(v, v) for v in value), key=str))}"
        elif value != field.default:
            yield f"{field.name} = {json.dumps(value)}"


def _names(module, words):
    text = " ".join(sorted(words))
    if len(module) + len(text) < 105:
        return f'names."{module}" = "{text}"'
    lines = textwrap.fill(text, 120, initial_indent="    ", subsequent_indent="    ")
    return f"names.\"{module}\" = '''\n{lines}\n'''"


def as_toml(models):
    groups = defaultdict(lambda: defaultdict(list))
    for name, model in models.items():
        module, _, word = name.rpartition(".")
        groups[tuple(_fields(model))][module].append(word)
    entries = [
        "\n".join(["[[functions]]", *fields, *(_names(*item) for item in sorted(groups[fields].items()))])
        for fields in sorted(groups)
    ]
    return _HEADER + "\n" + "\n\n".join(entries) + "\n"
