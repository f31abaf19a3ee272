"""Turn eager TensorFlow code into `tf.function` graph code that is the same program, only faster."""

import importlib
from typing import TYPE_CHECKING

__version__ = "0.1.0"
__all__ = ["CannotProceed", "apply", "check", "convert", "explain", "profile", "scan"]

if TYPE_CHECKING:
    from tfmigrate.api import apply, check, convert, explain, profile, scan
    from tfmigrate.errors import CannotProceed
else:

    def __getattr__(name: str) -> object:
        """Nothing is imported before it is used."""
        if name not in __all__:
            raise AttributeError(f"module 'tfmigrate' has no attribute {name!r}")
        return getattr(importlib.import_module("tfmigrate.api"), name)
