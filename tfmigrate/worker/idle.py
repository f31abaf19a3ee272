"""What a probe becomes in another process, where joblib, Dask and Ray send functions with their code."""

from __future__ import annotations

import contextlib
from typing import Any


class _IdleReads:
    def __getattr__(self, name: str) -> Any:
        position = 1 if name == "searched" else 0
        return lambda *values: values[position] if values else None


class Idle:
    """It lets the code run as written."""

    reads = _IdleReads()

    def seen(self, _: Any, value: Any) -> Any:
        return value

    sized = left = seen

    def visit(self, *_: Any) -> contextlib.nullcontext[None]:
        return contextlib.nullcontext()

    span = entered = rewind = visit

    def again(self, *_: Any) -> bool:
        return True

    def replaces(self, _: str) -> bool:
        return False

    def function(self, _: str) -> Any:
        return lambda function: function

    def through(self, _: str, target: Any, args: Any, kwargs: Any) -> Any:
        return target(*args, **kwargs)

    def eagerly(self, function: Any = None, *args: Any, **options: Any) -> Any:
        return function or self.eagerly


IDLE = Idle()
