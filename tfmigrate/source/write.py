"""Replace the user's files all together or not at all."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import shutil
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path

from tfmigrate.errors import CannotProceed
from tfmigrate.results import FileChange

# Lists the files of a write that has begun. If we are killed, the next command finishes or undoes it.
JOURNAL = ".tfmigrate-write"


def write(root: Path, changes: Sequence[FileChange]) -> None:
    """Stage every file beside its target first, so that a full disk fails before anything is replaced."""
    name = JOURNAL
    with _locked(root), _interrupts_held():
        try:
            for change in changes:
                name = change.path
                if (root / name).read_bytes() != change.before:
                    raise CannotProceed(f"{name} changed while tfmigrate was running. Nothing was written.")
            _save(
                root / JOURNAL,
                json.dumps({change.path: _digest(change.before) for change in changes}).encode(),
            )
            for change in changes:
                name = change.path
                _stage(root / name, change.after)
            with (root / JOURNAL).open("ab") as journal:
                journal.write(b"\nstaged")
        except OSError as error:
            _settle(root)
            raise CannotProceed(f"{name}: cannot write it: {error.strerror}. Nothing was written.") from error
        _settle(root)


def recover(root: Path) -> list[str]:
    """The files that an interrupted write had yet to replace, and that now are."""
    if not (root / JOURNAL).exists():
        return []
    with _locked(root):
        return _settle(root)


def _settle(root: Path) -> list[str]:
    """Finish a write whose files were all staged, and forget any other."""
    try:
        listed, _, state = (root / JOURNAL).read_text("utf-8").partition("\n")
        digests = dict(json.loads(listed))
    except (OSError, ValueError, TypeError):
        digests, state = {}, ""
    replaced = []
    for name, digest in digests.items():
        target = root / name
        if not target.resolve().is_relative_to(root) or not _staged(target).exists():
            continue
        if state == "staged" and target.exists() and _digest(target.read_bytes()) == digest:
            os.replace(_staged(target), target)
            replaced.append(name)
        _staged(target).unlink(missing_ok=True)
    (root / JOURNAL).unlink(missing_ok=True)
    return replaced


def _staged(target: Path) -> Path:
    return target.with_name(f".{target.name}.tfmigrate")


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _save(path: Path, data: bytes) -> None:
    path.unlink(missing_ok=True)
    with open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())


def _stage(target: Path, data: bytes) -> None:
    _save(_staged(target), data)
    shutil.copymode(target, _staged(target))
    if sys.platform == "win32":
        return
    with contextlib.suppress(PermissionError):
        os.chown(_staged(target), target.stat().st_uid, target.stat().st_gid)


@contextlib.contextmanager
def _locked(root: Path) -> Iterator[None]:
    if sys.platform == "win32":
        yield
        return
    import fcntl

    descriptor = os.open(root, os.O_RDONLY)
    try:
        with contextlib.suppress(OSError):  # some network file systems have no locks
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def _interrupts_held() -> Iterator[None]:
    """The write takes milliseconds, and is better finished than recovered."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    held = [number for number in signal.Signals if number.name in ("SIGINT", "SIGTERM", "SIGHUP")]
    handlers = [signal.signal(number, signal.SIG_IGN) for number in held]
    try:
        yield
    finally:
        for number, handler in zip(held, handlers, strict=True):
            signal.signal(number, handler)
