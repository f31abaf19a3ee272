"""Keep a fork server and its trials from every server but their own and those that the user allows.

A thread answers the kernel's questions and the worker's. It guards against accidents, not against a hostile workload.
"""

from __future__ import annotations

import contextlib
import errno
import json
import os
import secrets
import select
import signal
import socket
import struct
import sys
import threading
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import psutil

from tfmigrate.trial import addresses, listeners, syscalls
from tfmigrate.trial.addresses import Address, Allowed
from tfmigrate.worker.messages import Question

# "vacant": nobody is there. "absent": the sender is told so, since it can do without.
Verdict = Literal["pass", "vacant", "absent", "stop"]
_DNS_PORT = 53
# The C library asks these who a user is, and CUDA asks them for the GPU.
_PART_OF_THE_SYSTEM = ("/run/systemd/userdb/", "/var/lib/sss/pipes/nss", "/run/nvidia-", "/tmp/nvidia-mps/")
# It asks these for names, and without them goes on to its files and to DNS, where the name can be read.
_NAME_SERVICES = ("/run/nscd/", "/run/systemd/resolve/", "/run/avahi-daemon/")


@dataclass(frozen=True)
class Rules:
    allowed: Allowed
    folder: str  # of the scratch copies
    moves_in: tuple[Path, ...] = ()  # the folders in which files are renamed on a trial's behalf


@dataclass(frozen=True)
class Need:
    address: Address
    place: tuple[str, int] | None = None
    program: str = ""  # unless it is the trial's own process


class Gate:
    def __init__(self) -> None:
        self.server = 0  # the process that all others descend from
        # An abstract socket works under an overlay. Not in TMPDIR: a socket's path is limited to a hundred bytes.
        self.path = f"{'@' if sys.platform == 'linux' else '/tmp/'}tfmigrate-{secrets.token_hex(8)}"
        self._door = socket.socket(socket.AF_UNIX)
        self._door.bind(self.path.replace("@", "\0"))
        self._door.listen(socket.SOMAXCONN)
        self._closed, self._closing = os.pipe()
        self._kernel: list[int] = []
        self._rules, self._has_rules = Rules(Allowed(), ""), threading.Event()
        self._passed: set[Address] = set()
        self._ours = {self.path}
        self._names: dict[str, set[str]] = defaultdict(set)  # of each address
        self._sinks: dict[tuple[int, Need], socket.socket] = {}
        self._needs: dict[int, Need] = {}
        self._lock = threading.Lock()
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def follow(self, rules: Rules) -> None:
        """A fork server starts before they are known. What it wants from outside waits until then."""
        self._rules, self._passed = rules, set()
        self._has_rules.set()

    def admit(self, path: str) -> None:
        """A socket of tfmigrate's own."""
        self._ours.add(path)

    def need_of(self, pid: int | None = None) -> Need | None:
        """For which a trial was stopped, or else any process."""
        self._read_sinks()
        return self._needs.pop(next(iter(self._needs), 0) if pid is None else pid, None)

    def close(self) -> None:
        self._has_rules.set()
        os.close(self._closing)
        self._thread.join()
        for own in (self._door, *self._sinks.values()):
            own.close()
        os.close(self._closed)
        if self.path.startswith("/"):
            Path(self.path).unlink(missing_ok=True)

    def _serve(self) -> None:
        try:
            while self._answer_those_waiting():
                self._read_sinks()
        finally:
            # With no listener, the kernel fails the calls that it would have asked about.
            self._door.close()
            for listener in self._kernel:
                os.close(listener)

    def _answer_those_waiting(self) -> bool:
        waiting = select.poll()
        sockets = (self._door, *self._sinks.values())
        for source in (self._closed, *self._kernel, *(own.fileno() for own in sockets)):
            waiting.register(source, select.POLLIN)
        for descriptor, event in waiting.poll():
            if descriptor == self._closed:
                return False
            if descriptor == self._door.fileno():
                with contextlib.suppress(OSError, ValueError, psutil.Error), self._door.accept()[0] as caller:
                    self._answer_worker(caller)
            elif descriptor in self._kernel and not event & select.POLLIN:
                self._kernel.remove(descriptor)
                os.close(descriptor)
            elif descriptor in self._kernel and (call := syscalls.receive(descriptor)):
                try:
                    self._rename(call) if call.name in syscalls.RENAMES else self._answer_kernel(call)
                except (OSError, ValueError, OverflowError, psutil.Error) as error:
                    call.end(getattr(error, "errno", None) or errno.EACCES)
        return True

    def _answer_worker(self, caller: socket.socket) -> None:
        if not _is_ours(caller):
            return
        line, listener, _, _ = socket.recv_fds(caller, 65536, 1)
        self._kernel += listener
        if listener or not line:
            return
        question: Question = json.loads(line)
        address = Address.of(question["way"], question["host"], question["port"])
        for found in question["found"]:
            self._names[Address.of("name", found, None).host].add(address.host)
        if address.way != "unix" and not addresses.ip_of(address.host):
            address = replace(address, way="name")
        verdict = self._verdict(address, question["pid"])
        if verdict == "stop":
            place = question["place"]
            self._stop(*self._need(question["pid"], address, (place[0], place[1]) if place else None))
        elif verdict != "absent":
            caller.send(b"y" if verdict == "pass" else b"?")

    def _answer_kernel(self, call: syscalls.Call) -> None:
        for address in call.addresses():
            verdict = self._verdict(address, call.thread)
            if verdict == "pass" or (verdict == "vacant" and address.way == "udp"):
                continue
            if verdict != "stop":
                # Not left to the kernel: a port can be forwarded with no process listening on it.
                return call.end(errno.ENOENT if address.host.startswith("/") else errno.ECONNREFUSED)
            if call.name == "connect" and address.way == "udp":
                # That sends nothing, and is how programs learn their own address. A later `write` would.
                return call.connect_instead(self._sink(*self._need(call.process, address)))
            name = addresses.looked_up_by(call.payload())
            if not (name and name.is_own_name):
                self._stop(*self._need(call.process, name or address))
            return call.end(errno.EACCES)
        return call.go_on()

    def _rename(self, call: syscalls.Call) -> None:
        """Landlock's first ABI refuses every rename between folders, and saving a checkpoint makes one."""
        paths = call.renamed()
        if not paths or not all(set(Path(path).parents) & set(self._rules.moves_in) for path in paths):
            return call.go_on()
        os.rename(*paths)
        return call.end()

    def _verdict(self, address: Address, thread: int) -> Verdict:
        if address in self._passed or address.host in self._ours:
            return "pass"
        verdict = self._judge(address, thread)
        if verdict == "stop" and not self._has_rules.is_set():
            self._has_rules.wait()
            verdict = self._judge(address, thread)
        if verdict == "pass":
            self._passed.add(address)
        return verdict

    def _judge(self, address: Address, thread: int) -> Verdict:
        allowed = self._rules.allowed
        if allowed.has(address):
            return "pass"
        if address.way == "name":
            return "pass" if addresses.ip_of(address.host) or address.is_own_name else "stop"
        path = os.path.realpath(address.host) if address.host.startswith("/") else ""
        if path.startswith(_PART_OF_THE_SYSTEM):
            return "pass"
        if path.startswith(_NAME_SERVICES):
            return "pass" if allowed.names else "absent"
        if address.port == _DNS_PORT:
            return "pass" if allowed.names else "stop"
        owner = self._owner(address, thread)
        if owner == "other":
            # So seems a server of the trial's that began to listen while the sockets were being listed.
            owner = self._owner(address, thread)
        if owner == "own" or self._has_an_allowed_name(address):
            return "pass"
        return "vacant" if owner == "nobody" else "stop"

    def _owner(self, address: Address, thread: int) -> listeners.Owner:
        server = psutil.Process(self.server)
        return listeners.owner(
            address, [server, *server.children(recursive=True)], thread, self._rules.folder
        )

    def _has_an_allowed_name(self, address: Address) -> bool:
        allowed = self._rules.allowed
        if address.way == "unix":
            return False
        for name in set(allowed.names) - {"*"} - self._names[address.host]:
            with contextlib.suppress(OSError, UnicodeError):
                for *_, found in socket.getaddrinfo(name, None):
                    self._names[Address.of("name", str(found[0]), None).host].add(name)
        return any(allowed.has(replace(address, host=name)) for name in self._names[address.host])

    def _need(self, pid: int, address: Address, place: tuple[str, int] | None = None) -> tuple[int, Need]:
        """With the trial that `pid` belongs to, or else the fork server."""
        sender = psutil.Process(pid)
        line = [sender, *sender.parents()]
        trial = next((own for own in line if own.ppid() == self.server), sender)
        return trial.pid, Need(address, place, "" if sender.exe() == trial.exe() else sender.name())

    def _stop(self, pid: int, need: Need) -> None:
        self._needs.setdefault(pid, need)
        with contextlib.suppress(OSError):
            os.kill(pid, signal.SIGKILL)

    def _sink(self, pid: int, need: Need) -> socket.socket:
        with self._lock:
            if (pid, need) not in self._sinks:
                self._sinks[pid, need] = sink = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
                sink.bind(("127.0.0.1", 0))
                sink.setblocking(False)
            return self._sinks[pid, need]

    def _read_sinks(self) -> None:
        with self._lock:
            for (pid, need), sink in self._sinks.items():
                with contextlib.suppress(OSError):
                    datagram, sender = sink.recvfrom(512)
                    name = addresses.looked_up_by(datagram)
                    if name and name.is_own_name:
                        sink.sendto(addresses.no_such_name(datagram), sender)
                    else:
                        self._stop(pid, replace(need, address=name or need.address))


def _is_ours(caller: socket.socket) -> bool:
    """Any user can connect to an abstract socket."""
    if sys.platform != "linux":
        return True
    _, user, _ = struct.unpack("iII", caller.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    return bool(user == os.geteuid())
