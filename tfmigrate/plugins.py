"""Find the rules, or the levers, by looking in their package."""

from __future__ import annotations

import importlib
import pkgutil
from typing import TypeVar

T = TypeVar("T")


def found_in(package: str, name: str, kind: type[T]) -> list[T]:
    """What each of the package's modules defines under `name`, if it does."""
    listed = pkgutil.iter_modules(importlib.import_module(package).__path__)
    defined = (getattr(importlib.import_module(f"{package}.{found.name}"), name, None) for found in listed)
    return [value for value in defined if isinstance(value, kind)]
