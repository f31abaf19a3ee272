"""Ask tfmigrate before Python's `socket` looks a name up or addresses a server.

The kernel asks too, where it can. Only here are the host's name and the user's line known.
"""

from __future__ import annotations

import contextlib
import functools
import json
import os
import socket
import traceback
import weakref
from collections.abc import Callable, Mapping
from typing import Any

from .messages import Question, Way

_INTERNET = (socket.AF_INET, socket.AF_INET6)


def guard(gate: str, files: Mapping[str, str]) -> None:
    """The gate answers when the call may go on, and otherwise ends the trial."""
    plain, connect = socket.socket, socket.socket.connect
    passed: set[Any] = set()
    peers: weakref.WeakKeyDictionary[socket.socket, Any] = weakref.WeakKeyDictionary()

    def ask(way: Way, host: Any, port: Any = None, found: tuple[str, ...] = ()) -> None:
        if not isinstance(host, (str, bytes)) or (way, host, port, found) in passed:
            return
        frames = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_stack(None)]
        question = Question(
            pid=os.getpid(),
            way=way,
            host=os.fsdecode(host),
            port=int(port) if str(port).isdecimal() else None,
            found=list(found),
            place=next(((files[path], line) for path, line in frames if path in files), None),
        )
        with plain(socket.AF_UNIX) as channel, open(channel.fileno(), "r+b", 0, closefd=False) as stream:
            channel.settimeout(None)
            connect(channel, gate.replace("@", "\0"))
            stream.write(json.dumps(question).encode() + b"\n")
            answer = stream.read(1)
        if answer == b"y":
            passed.add((way, host, port, found))
        elif not answer:
            raise PermissionError(f"trials may not reach {question['host']}")

    def ask_about(own: socket.socket, address: Any) -> None:
        if own.family == socket.AF_UNIX and isinstance(address, (str, bytes, os.PathLike)):
            path = os.fsdecode(address)
            ask("unix", "@" + path[1:] if path.startswith("\0") else os.path.abspath(path))
        elif own.family in _INTERNET and isinstance(address, tuple) and len(address) > 1:
            ask("tcp" if own.type == socket.SOCK_STREAM else "udp", *address[:2])

    def before_connect(own: socket.socket, address: Any) -> None:
        # Programs connect a datagram socket just to learn their own address, and that sends nothing.
        if own.family in _INTERNET and own.type == socket.SOCK_DGRAM:
            peers[own] = address
        else:
            ask_about(own, address)

    def before_send(own: socket.socket, *_: Any) -> None:
        if own in peers:
            ask_about(own, peers[own])

    checks: dict[str, Callable[..., None]] = {
        "connect": before_connect,
        "connect_ex": before_connect,
        "send": before_send,
        "sendall": before_send,
        "sendto": lambda own, *args: ask_about(own, args[-1]),
        "sendmsg": lambda own, *args: ask_about(own, args[3]) if args[3:] else before_send(own),
    }
    for name, check in checks.items():
        setattr(socket.socket, name, _after(check, getattr(socket.socket, name)))
    for name in ("gethostbyname", "gethostbyname_ex"):
        setattr(socket, name, _after(lambda host: ask("name", host), getattr(socket, name)))
    look_up = socket.getaddrinfo

    @functools.wraps(look_up)
    def getaddrinfo(host: Any, port: Any, *args: Any, **kwargs: Any) -> Any:
        ask("name", host, port)
        found = look_up(host, port, *args, **kwargs)
        # A name can have other addresses by the time that the gate looks it up.
        ask("name", host, port, tuple(str(entry[4][0]) for entry in found))
        return found

    socket.getaddrinfo = getaddrinfo


def _after(check: Callable[..., None], call: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(call)
    def checked(*args: Any, **kwargs: Any) -> Any:
        with contextlib.suppress(
            TypeError, IndexError
        ):  # the call itself says what is wrong with its arguments
            check(*args)
        return call(*args, **kwargs)

    return checked
