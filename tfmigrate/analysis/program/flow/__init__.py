"""Which names a piece of code reads, binds, and leaves for the code after it, and what can run after what."""

from tfmigrate.analysis.program.flow.names import (
    bindings,
    binds,
    grown,
    implied,
    is_inert,
    jumps,
    leaves,
    reads,
    suspends,
    walk_own,
    whole_number,
)
from tfmigrate.analysis.program.flow.order import after, before, dominates, is_among, is_repeated, part_of
from tfmigrate.analysis.program.flow.variables import (
    always_binds,
    bound_before,
    live_after,
    live_on_error,
    needs,
    reaching,
    shared,
)

__all__ = [
    "after",
    "always_binds",
    "before",
    "bindings",
    "binds",
    "bound_before",
    "dominates",
    "grown",
    "implied",
    "is_among",
    "is_inert",
    "is_repeated",
    "jumps",
    "leaves",
    "live_after",
    "live_on_error",
    "needs",
    "part_of",
    "reaching",
    "reads",
    "shared",
    "suspends",
    "walk_own",
    "whole_number",
]
