"""Replace the user's files all together or not at all."""

from __future__ import annotations

import contextlib
import os
import shutil
import signal
import tempfile
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path

from tfmigrate.errors import CannotProceed
from tfmigrate.results import FileChange


def write(root: Path, changes: Sequence[FileChange]) -> None:
    """Stage every file beside its target first, so that a full disk fails before anything is replaced."""
    staged: dict[Path, Path] = {}
    name = ""
    try:
        for change in changes:
            name = change.path
            staged[root / name] = _stage(root / name, change.after)
        for change in changes:
            name = change.path
            if (root / name).read_bytes() != change.before:
                raise CannotProceed(f"{name} changed while tfmigrate was running. Nothing was written.")
        with _interrupts_held():
            _replace_all(root, changes, staged)
    except OSError as error:
        raise CannotProceed(f"{name}: cannot write it: {error.strerror}. Nothing was written.") from error
    finally:
        for temporary in staged.values():
            temporary.unlink(missing_ok=True)


def _replace_all(root: Path, changes: Sequence[FileChange], staged: dict[Path, Path]) -> None:
    done: list[FileChange] = []
    try:
        for change in changes:
            os.replace(staged[root / change.path], root / change.path)
            done.append(change)
    except OSError:
        for change in done:
            os.replace(_stage(root / change.path, change.before), root / change.path)
        raise


def _stage(target: Path, data: bytes) -> Path:
    descriptor, name = tempfile.mkstemp(dir=target.parent, prefix=f".{target.name}.", suffix=".tfmigrate")
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(descriptor)
        shutil.copymode(target, name)
        with contextlib.suppress(PermissionError):
            os.chown(name, target.stat().st_uid, target.stat().st_gid)
    except BaseException:
        os.unlink(name)
        raise
    return Path(name)


@contextlib.contextmanager
def _interrupts_held() -> Iterator[None]:
    """Ctrl-C between two renames would leave half a change, and the rest takes microseconds."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    held = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    handlers = [signal.signal(number, signal.SIG_IGN) for number in held]
    try:
        yield
    finally:
        for number, handler in zip(held, handlers, strict=True):
            signal.signal(number, handler)
