"""One hazard a file. A module here is a rule if it has a `RULE`; nothing else has to know of it."""

from __future__ import annotations

import importlib
import pkgutil
from functools import cache

from tfmigrate.rules.base import Rule


@cache
def all_rules() -> dict[str, Rule]:
    modules = (
        importlib.import_module(f"{__name__}.{found.name}") for found in pkgutil.iter_modules(__path__)
    )
    rules: list[Rule] = [module.RULE for module in modules if hasattr(module, "RULE")]
    return {rule.name: rule for rule in sorted(rules, key=lambda rule: rule.name)}
