"""Give this process a file system of its own: the real one, read-only, with overlays where it may want to write.

Linux lets any user do that in a new user namespace, unless the distribution or a container forbids it.
The kernel's overlayfs.rst forbids layers that overlap, so the upper ones are on a tmpfs, which no lower one can hold.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import re
import struct
import sys
from collections.abc import Iterator, Sequence

from .messages import Confinement

_CLONE_NEWNS, _CLONE_NEWUSER = 0x20000, 0x10000000
_MS_BIND, _MS_REC, _MS_PRIVATE = 0x1000, 0x4000, 0x40000
_SYS_MOUNT_SETATTR, _AT_FDCWD, _AT_RECURSIVE, _MOUNT_ATTR_RDONLY = 442, -100, 0x8000, 1
_MAX_OVERLAYS, _MAX_DEPTH = 30, 3
UPPERS: dict[
    str, str
] = {}  # for each folder that an overlay covers, the one that holds what was written there


def enter(folder: str, confinement: Confinement) -> None:
    """Afterwards `tree` is seen at `root`, and what was there at `folder`/real. Only `writable` takes real writes.

    The process must have one thread.
    """
    writable, tree, root = confinement["writable"], confinement["tree"], confinement["root"]
    is_in_user_namespace = _unshare()
    _mount("none", "/", flags=_MS_REC | _MS_PRIVATE)
    covered = list(_coverable(confinement["covered"]))[:_MAX_OVERLAYS]
    for path in writable:
        _bind(path, path)
    _set_read_only("/", True, _AT_RECURSIVE)
    for path in (*writable, "/proc"):
        _set_read_only(path, False)
    os.mkdir(f"{folder}/overlays")
    _mount("tmpfs", f"{folder}/overlays", "tmpfs", options="mode=700")

    # An overlay hides what is mounted below it, so these are held open and mounted again.
    with contextlib.ExitStack() as stack:
        own, copy = (stack.enter_context(_held(path)) for path in (folder, tree))
        # Under an overlay, a library that is loaded already would look like another file, and a socket is dead.
        sockets = filter(os.path.exists, confinement["sockets"])
        kept = {path: stack.enter_context(_held(path)) for path in (sys.prefix, *writable, *sockets)}
        for number, path in enumerate(covered):
            with contextlib.suppress(OSError):  # it stays read-only
                _overlay(path, f"{own}/overlays/{number}", is_in_user_namespace)
                UPPERS[path] = f"{folder}/overlays/{number}/upper"
        for path, handle in kept.items():
            _bind(handle, path)
        os.mkdir(f"{folder}/real")
        _bind(root, f"{folder}/real")
        _bind(copy, root)
        for path in writable:
            if not os.path.lexists(path):
                os.makedirs(path)
                _bind(f"{own}/real/{os.path.relpath(path, root)}", path)


def _unshare() -> bool:
    user, group = os.geteuid(), os.getegid()
    with contextlib.suppress(PermissionError):
        _call("unshare", _CLONE_NEWNS)
        return False
    _call("unshare", _CLONE_NEWUSER | _CLONE_NEWNS)
    for name, text in (
        ("setgroups", "deny"),
        ("uid_map", f"{user} {user} 1"),
        ("gid_map", f"{group} {group} 1"),
    ):
        with open(f"/proc/self/{name}", "w") as file:
            file.write(text)
    return True


def _coverable(wanted: Sequence[str]) -> Iterator[str]:
    """The largest folders of these with nothing mounted inside them. None is inside another."""
    with open("/proc/self/mountinfo", "rb") as file:
        escaped = [line.split()[4] for line in file]
    points = [os.fsdecode(re.sub(rb"\\(\d{3})", lambda code: bytes([int(code[1], 8)]), p)) for p in escaped]
    pending, found = [(path, 1) for path in sorted(wanted)], []
    for path, depth in pending:
        if not any(point.startswith(path + "/") for point in points):
            found.append(path)
        elif depth < _MAX_DEPTH:
            pending += [(inner, depth + 1) for inner in _folders_in(path)]
    return (path for path in dict.fromkeys(found) if not any(path.startswith(outer + "/") for outer in found))


def _folders_in(path: str) -> list[str]:
    try:
        return sorted(entry.path for entry in os.scandir(path) if entry.is_dir(follow_symlinks=False))
    except OSError:
        return []


def _overlay(path: str, layers: str, is_in_user_namespace: bool) -> None:
    os.makedirs(f"{layers}/upper")
    os.mkdir(f"{layers}/work")
    os.chmod(f"{layers}/upper", os.stat(path).st_mode | 0o700)
    with _held(path) as lower:
        options = f"lowerdir={lower},upperdir={layers}/upper,workdir={layers}/work"
        _mount("overlay", path, "overlay", options=options + ",userxattr" * is_in_user_namespace)


@contextlib.contextmanager
def _held(path: str) -> Iterator[str]:
    """Another name for it, which outlasts mounts on top and has no character that mount options mind."""
    descriptor = os.open(path, os.O_PATH)
    try:
        yield f"/proc/self/fd/{descriptor}"
    finally:
        os.close(descriptor)


def _bind(source: str, target: str) -> None:
    _mount(source, target, flags=_MS_BIND | _MS_REC)


def _mount(source: str, target: str, kind: str = "", flags: int = 0, options: str = "") -> None:
    _call("mount", os.fsencode(source), os.fsencode(target), kind.encode(), flags, options.encode() or None)


def _set_read_only(path: str, is_on: bool, flags: int = 0) -> None:
    attributes = struct.pack("4Q", _MOUNT_ATTR_RDONLY * is_on, _MOUNT_ATTR_RDONLY * (not is_on), 0, 0)
    _call("syscall", _SYS_MOUNT_SETATTR, _AT_FDCWD, os.fsencode(path), flags, attributes, len(attributes))


def _call(name: str, *arguments: int | bytes | None) -> None:
    typed = [ctypes.c_long(value) if isinstance(value, int) else value for value in arguments]
    if getattr(ctypes.CDLL(None, use_errno=True), name)(*typed):
        raise OSError(ctypes.get_errno(), f"{name}: {os.strerror(ctypes.get_errno())}")
