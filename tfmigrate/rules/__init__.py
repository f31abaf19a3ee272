"""One hazard a file. A module here is a rule if it has a `RULE`; nothing else has to know of it."""

from __future__ import annotations

from functools import cache

from tfmigrate.plugins import found_in
from tfmigrate.rules.base import Rule


@cache
def all_rules() -> dict[str, Rule]:
    return {rule.name: rule for rule in sorted(found_in(__name__, "RULE", Rule), key=lambda rule: rule.name)}
