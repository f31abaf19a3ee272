"""The models that a project gives in `[tool.tfmigrate.calls]`, each by one word."""

from __future__ import annotations

from tfmigrate.semantics.model import EVERYTHING, Model, Xla

Declared = tuple[tuple[str, str], ...]  # each dotted name with its word

_NO_XLA = frozenset({Xla.UNSUPPORTED})
WORDS = {
    "op": Model("op", xla_differences=_NO_XLA, changes_dtype=True),
    "draw": Model("draw", seed=frozenset({"seed"}), xla_differences=_NO_XLA | {Xla.DRAWS_DIFFER}, changes_dtype=True),
    "pure": Model("pure"),
    "random": Model("random"),
    "io": Model("io"),
    "mutates": Model("mutate", writes=EVERYTHING, stores=EVERYTHING, aliases=EVERYTHING),
}  # fmt: skip


def of_function(declared: Declared, name: str) -> Model | None:
    return _find(declared, name.split("."), 1)


def of_method(declared: Declared, cls: str, name: str) -> Model | None:
    return _find(declared, [*cls.split("."), name], 2)


def _find(declared: Declared, parts: list[str], own: int) -> Model | None:
    """A run names an object by the module that defines it, which may lie below the one that exports it.

    The last `own` parts are the object's own name.
    """
    words = dict(declared)
    for length in range(len(parts) - own, 0, -1):
        if word := words.get(".".join(parts[:length] + parts[-own:])):
            return WORDS[word]
    return None
