"""Tell what the program logs from what TensorFlow and Keras log, which a graph changes by design."""

from __future__ import annotations

import logging
import re
import sys
import traceback
import warnings
from collections.abc import Container
from typing import Any

_LIBRARIES = ("tensorflow", "keras", "tf_keras", "tensorflow_probability")
_MARK = "_tfmigrate_is_chatter"  # on a record, which another thread may be the one to format
_MAX_MESSAGES = 500
_PINNED_TIME = 1_700_000_000.0


class Chatter:
    """Notes each such message as it was written, so that it can be taken out of a stream or a log."""

    def __init__(self, files: Container[str]) -> None:
        self._files = files
        self.messages: set[str] = set()
        make, format_record = logging.Logger.makeRecord, logging.Handler.format
        format_warning = warnings.formatwarning

        def made(*args: Any, **kwargs: Any) -> logging.LogRecord:
            record = make(*args, **kwargs)
            is_noted_warning = record.name == "py.warnings" and record.getMessage() in self.messages
            if is_noted_warning or self._is_from_a_library():
                vars(record)[_MARK] = True
            return record

        def formatted(handler: logging.Handler, record: logging.LogRecord) -> str:
            text = format_record(handler, record)
            return self._noted(text) if _MARK in vars(record) else text

        def warned(message: Any, category: type[Warning], *args: Any, **kwargs: Any) -> str:
            text = format_warning(message, category, *args, **kwargs)
            # NumPy warns of an overflow or a division by zero, and its twins in TensorFlow do not.
            is_chatter = issubclass(category, RuntimeWarning) or self._is_from_a_library()
            if is_chatter:
                return self._noted(text)
            self._noted(
                "".join(re.findall(r"\n(  .*\n)\Z", text))
            )  # the line of code, which an edit may change
            return text

        logging.Logger.makeRecord = made  # type: ignore[method-assign]
        logging.Handler.format = formatted  # type: ignore[method-assign, assignment]
        warnings.formatwarning = warned

    def _noted(self, text: str) -> str:
        if len(self.messages) < _MAX_MESSAGES:
            self.messages.add(text)
        return text

    def _is_from_a_library(self) -> bool:
        for frame, _ in traceback.walk_stack(sys._getframe()):
            if frame.f_globals.get("__file__") in self._files or frame.f_code.co_filename in self._files:
                return False
            if frame.f_globals.get("__name__", "").partition(".")[0] in _LIBRARIES:
                return True
        return False


def pin_records() -> None:
    """A log's format may show when, where and by whom a record was made, and an edit moves lines.

    The libraries' own records are dropped, since a handler may lay them out in ways that `Chatter` does not see.
    """
    handle = logging.Handler.handle

    def handled(handler: logging.Handler, record: logging.LogRecord) -> bool:
        record.created, record.msecs, record.relativeCreated = _PINNED_TIME, 0, 0
        record.lineno, record.funcName, record.process, record.thread = 1, "function", 1, 1
        return _MARK not in vars(record) and handle(handler, record)

    logging.Handler.handle = handled  # type: ignore[method-assign, assignment]
