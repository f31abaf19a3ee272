"""Who would get what is sent to an address: a process of the trials, another, or nobody."""

from __future__ import annotations

import contextlib
import os
import socket
from collections.abc import Iterator, Sequence
from typing import Any, Literal

import psutil

from tfmigrate.trial.addresses import Address, ip_of

Owner = Literal["own", "other", "nobody"]


def owner(address: Address, family: Sequence[psutil.Process], thread: int, folder: str) -> Owner:
    """`thread` is the sender, and `folder` holds the scratch copies."""
    if address.way == "unix":
        return _of_socket(address.host, family, thread, folder)
    if not _is_on_this_machine(address):
        return "other"
    try:
        owners = {found.pid for found in psutil.net_connections(address.way) if _takes(found, address)}
    except psutil.AccessDenied:  # macOS shows a user only their own processes
        is_own = any(_takes(found, address) for _, found in _sockets(family, address.way))
        return "own" if is_own else "other" if _is_taken(address) else "nobody"
    if not owners:
        return "nobody"
    return "own" if owners <= {process.pid for process in family} else "other"


def _of_socket(path: str, family: Sequence[psutil.Process], thread: int, folder: str) -> Owner:
    if path.startswith("@"):
        path = path.replace("\0", "@")  # as the kernel lists it
        if not any(str(found.laddr) == path for found in psutil.net_connections("unix")):
            return "nobody"
    elif not os.path.exists(path) and not os.path.exists(f"/proc/{thread}/root{path}"):
        return "nobody"
    elif os.path.realpath(path).startswith(folder + os.sep):
        return "own"
    for process, found in _sockets(family, "unix"):
        with contextlib.suppress(psutil.Error):
            if found.laddr == path or _same_path(os.path.join(process.cwd(), found.laddr), path):
                return "own"
    return "other"


def _same_path(one: str, other: str) -> bool:
    return os.path.realpath(one) == os.path.realpath(other)


def _sockets(family: Sequence[psutil.Process], kind: Any) -> Iterator[tuple[psutil.Process, Any]]:
    for process in family:
        with contextlib.suppress(psutil.Error):
            yield from ((process, found) for found in process.net_connections(kind))


def _is_on_this_machine(address: Address) -> bool:
    ip = ip_of(address.host)
    if ip is None:
        return False
    own = (ip_of(entry.address) for entries in psutil.net_if_addrs().values() for entry in entries)
    return ip.is_loopback or ip.is_unspecified or ip in own


def _takes(found: Any, address: Address) -> bool:
    if not found.laddr or found.laddr.port != address.port:
        return False
    if address.way == "tcp" and found.status != psutil.CONN_LISTEN:
        return False
    bound, wanted = ip_of(found.laddr.ip), ip_of(address.host)
    assert bound and wanted
    return (
        bound == wanted or wanted.is_unspecified or (bound.is_unspecified and bound.version >= wanted.version)
    )


def _is_taken(address: Address) -> bool:
    family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
    try:
        with socket.socket(
            family, socket.SOCK_STREAM if address.way == "tcp" else socket.SOCK_DGRAM
        ) as probe:
            probe.bind((address.host, address.port or 0))
    except OSError:
        return True
    return False
