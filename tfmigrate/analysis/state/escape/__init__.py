"""Follow an object under all its names, and list what can write to it."""

from tfmigrate.analysis.state.escape.search import Search
from tfmigrate.analysis.state.escape.trail import Change, Findings
from tfmigrate.analysis.state.escape.variables import imported_from, may_be_same

__all__ = ["Change", "Findings", "Search", "imported_from", "may_be_same"]
