"""Read and answer the system calls that the kernel holds back for a trial. `worker/seccomp.py` has it do so."""

from __future__ import annotations

import contextlib
import ipaddress
import os
import re
import socket
import struct
from collections.abc import Iterator
from dataclasses import dataclass

from tfmigrate.trial.addresses import Address
from tfmigrate.worker import seccomp

RENAMES = ("rename", "renameat", "renameat2")
# The requests and structures of <linux/seccomp.h>.
_RECEIVE, _SEND, _ADD_DESCRIPTOR = 0xC0502100, 0xC0182101, 0x40182103
_NOTICE, _RESPONSE, _ADDITION = struct.Struct("QIIiIQ6Q"), struct.Struct("QqiI"), struct.Struct("QIIII")
_CONTINUE = _IN_PLACE = 1
_MESSAGE_BYTES, _ADDRESS_BYTES, _PATH_BYTES, _MAX_MESSAGES = 64, 128, 4096, 1024
_AT_FDCWD = -100


@dataclass(frozen=True)
class Call:
    """Its thread waits until it is answered. Reading from a thread that has ended raises `OSError`."""

    listener: int
    id: int
    thread: int
    name: str
    arguments: tuple[int, ...]

    @property
    def process(self) -> int:
        with open(f"/proc/{self.thread}/status", errors="replace") as file:
            return next(int(line.split()[1]) for line in file if line.startswith("Tgid:"))

    def go_on(self) -> None:
        self._ask_kernel(_SEND, _RESPONSE.pack(self.id, 0, 0, _CONTINUE))

    def end(self, error: int = 0) -> None:
        """It is not carried out, and returns 0 or fails with this `errno`."""
        self._ask_kernel(_SEND, _RESPONSE.pack(self.id, 0, -error, 0))

    def addresses(self) -> Iterator[Address]:
        if self.name == "connect":
            places = [self.arguments[1:3]]
        elif self.name == "sendto":
            places = [self.arguments[4:6]]
        else:
            count = min(_int(self.arguments[2]), _MAX_MESSAGES) if self.name == "sendmmsg" else 1
            starts = (self.arguments[1] + _MESSAGE_BYTES * number for number in range(count))
            places = [struct.unpack("PI", self._read(start, 12)) for start in starts]
        for start, size in places:
            if start and _int(size) > 2:
                if address := self._address(self._read(start, min(_int(size), _ADDRESS_BYTES))):
                    yield address

    def payload(self) -> bytes:
        return self._read(self.arguments[1], min(self.arguments[2], 512)) if self.name == "sendto" else b""

    def connect_instead(self, sink: socket.socket) -> None:
        """Its datagram socket is replaced by one that sends to `sink`."""
        with open(f"/proc/{self.thread}/fdinfo/{self._descriptor}") as file:
            flags = int(re.findall(r"flags:\s*(\d+)", file.read())[0], 8)
        host, port = sink.getsockname()
        is_v6 = "v6" in self._protocol()
        with socket.socket(socket.AF_INET6 if is_v6 else socket.AF_INET, socket.SOCK_DGRAM) as other:
            other.connect(("::ffff:" * is_v6 + host, port))
            other.setblocking(not flags & os.O_NONBLOCK)
            addition = (self.id, _IN_PLACE, other.fileno(), self._descriptor, flags & os.O_CLOEXEC)
            _ioctl(self.listener, _ADD_DESCRIPTOR, _ADDITION.pack(*addition))
        self.end()

    def renamed(self) -> tuple[str, str] | None:
        """The old path and the new, unless it is one of the special kinds of rename."""
        first, second, third, fourth, flags, _ = self.arguments
        if self.name == "rename":
            return self._path(_AT_FDCWD, first), self._path(_AT_FDCWD, second)
        if self.name == "renameat2" and _int(flags):
            return None
        return self._path(_int(first), second), self._path(_int(third), fourth)

    @property
    def _descriptor(self) -> int:
        return _int(self.arguments[0])

    def _path(self, folder: int, start: int) -> str:
        base = f"/proc/{self.thread}/" + ("cwd" if folder == _AT_FDCWD else f"fd/{folder}")
        path = os.fsdecode(self._read(start, _PATH_BYTES).partition(b"\0")[0])
        parent, name = os.path.split(os.path.join(base, path.rstrip("/")))
        return os.path.join(os.path.realpath(parent), name)

    def _address(self, raw: bytes) -> Address | None:
        (family,) = struct.unpack_from("H", raw)
        if family == socket.AF_UNIX:
            path = os.fsdecode(raw[2:].partition(b"\0")[0])
            if not path:
                return Address("unix", "@" + os.fsdecode(raw[3:]))
            return Address("unix", os.path.join(os.readlink(f"/proc/{self.thread}/cwd"), path))
        if family in (socket.AF_UNSPEC, socket.AF_NETLINK):
            return None  # the one disconnects, and the other is the kernel's
        if family not in (socket.AF_INET, socket.AF_INET6):
            return Address("tcp", f"(a socket of family {family})")
        packed = raw[4:8].ljust(4, b"\0") if family == socket.AF_INET else raw[8:24].ljust(16, b"\0")
        is_datagram = self._protocol().startswith(("UDP", "PING", "RAW"))
        return Address.of(
            "udp" if is_datagram else "tcp", str(ipaddress.ip_address(packed)), int.from_bytes(raw[2:4])
        )

    def _protocol(self) -> str:
        return os.getxattr(f"/proc/{self.thread}/fd/{self._descriptor}", "system.sockprotoname").decode()

    def _read(self, start: int, size: int) -> bytes:
        with open(f"/proc/{self.thread}/mem", "rb", buffering=0) as memory:
            return os.pread(memory.fileno(), size, start)

    def _ask_kernel(self, request: int, data: bytes) -> None:
        with contextlib.suppress(FileNotFoundError):  # a signal has taken the thread out of the call
            _ioctl(self.listener, request, data)


def receive(listener: int) -> Call | None:
    try:
        id_, thread, _, number, _, _, *arguments = _NOTICE.unpack(
            _ioctl(listener, _RECEIVE, bytes(_NOTICE.size))
        )
    except (FileNotFoundError, InterruptedError):
        return None
    numbers = seccomp.MACHINES[os.uname().machine][1]
    return Call(
        listener, id_, thread, next(name for name in numbers if numbers[name] == number), tuple(arguments)
    )


def _ioctl(listener: int, request: int, data: bytes) -> bytes:
    import fcntl  # Windows has none, and scans without this

    return fcntl.ioctl(listener, request, data)


def _int(argument: int) -> int:
    """A C `int` leaves the upper half of its register undefined."""
    return (argument + 2**31) % 2**32 - 2**31
