"""What a call that leaves the project returns, and how it uses its arguments. `semantics` has the models."""

from tfmigrate.analysis.interpreter.library.call import follow_callbacks
from tfmigrate.analysis.interpreter.library.functions import function
from tfmigrate.analysis.interpreter.library.methods import keras_call, method, unknown

__all__ = ["follow_callbacks", "function", "keras_call", "method", "unknown"]
