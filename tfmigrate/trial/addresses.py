"""The servers that a workload may want, and those that the user allows."""

from __future__ import annotations

import contextlib
import ipaddress
import json
import os
import re
import shlex
import socket
import urllib.parse
from collections.abc import Iterable
from dataclasses import dataclass

from tfmigrate.errors import CannotProceed, NetworkNeeded
from tfmigrate.worker.messages import Way

_HOST = re.compile(r"\*|[\w.-]+")
# A header that asks one question, and the labels of the name in it.
_QUERY = re.compile(rb"..[\0\x01].\0\x01\0{5}[\0\x01]([\x01-\x3f][^\0]*)\0..\0\x01", re.DOTALL)


@dataclass(frozen=True)
class Address:
    way: Way
    host: str  # or a Unix socket's path, which starts with `@` if it is abstract
    port: int | None = None

    @staticmethod
    def of(way: Way, host: str, port: int | None) -> Address:
        """In one spelling."""
        if way == "unix":
            return Address(way, host)
        ip = ip_of(host)
        return Address(way, str(ip) if ip else host.lower().rstrip("."), port or None)

    @property
    def is_own_name(self) -> bool:
        """Servers look up their machine's name and addresses as they start, and do without an answer."""
        own = socket.gethostname().lower()
        is_reverse = self.host.endswith((".in-addr.arpa", ".ip6.arpa"))
        return (
            is_reverse
            or self.host in ("", own)
            or self.host.startswith(f"{own}.")
            or _is_localhost(self.host)
        )

    def __str__(self) -> str:
        """As the user allows it."""
        if self.way == "unix" or self.port is None:
            return self.host.rstrip("\0")
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


@dataclass(frozen=True)
class Allowed:
    servers: tuple[Address, ...] = ()

    @staticmethod
    def of(entries: Iterable[str]) -> Allowed:
        return Allowed(tuple(map(_parsed, entries)))

    @property
    def names(self) -> list[str]:
        """Those that a name server has to be asked for."""
        hosts = (own.host for own in self.servers if own.way != "unix")
        return [host for host in hosts if not ip_of(host) and not _is_localhost(host)]

    @property
    def paths(self) -> list[str]:
        return [own.host for own in self.servers if own.host.startswith("/")]

    def has(self, address: Address) -> bool:
        return any(_covers(own, address) for own in self.servers)


def _covers(allowed: Address, address: Address) -> bool:
    if allowed.host == "*" and allowed.port is None:
        return True
    if "unix" in (allowed.way, address.way):
        path = os.path.realpath(address.host) if address.host.startswith("/") else str(address)
        return allowed.way == address.way and allowed.host == path
    ip = ip_of(address.host)
    is_loopback = _is_localhost(allowed.host) and ip is not None and ip.is_loopback
    is_its_port = allowed.port in (None, address.port) or (address.way == "name" and address.port is None)
    return is_its_port and (allowed.host in ("*", address.host) or is_loopback)


def _parsed(entry: str) -> Address:
    if entry.startswith(("/", "~")):
        return Address("unix", os.path.realpath(os.path.expanduser(entry)))
    if entry.startswith("@"):
        return Address("unix", entry)
    if ip_of(entry):
        return Address.of("name", entry, None)
    with contextlib.suppress(ValueError):
        parts = urllib.parse.urlsplit(f"//{entry}")
        host = parts.hostname or ""
        is_plain = parts.netloc == entry and parts.username is None and parts.port != 0
        if is_plain and (_HOST.fullmatch(host) or ip_of(host)):
            return Address.of("name", host, parts.port)
    raise CannotProceed(
        f"allow-network: {entry!r} is no address. Give HOST, HOST:PORT, a socket's full path, or * for all."
    )


def _is_localhost(host: str) -> bool:
    return host.rpartition(".")[2] == "localhost"


def ip_of(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        ip = ipaddress.ip_address(host.partition("%")[0])
    except ValueError:
        return None
    return getattr(ip, "ipv4_mapped", None) or ip


def looked_up_by(datagram: bytes) -> Address | None:
    """The name in a DNS query, less the domain that the resolver may have added."""
    if not (query := _QUERY.match(datagram)):
        return None
    labels, rest = [], query[1]
    while rest:
        labels.append(rest[1 : rest[0] + 1].decode(errors="replace"))
        rest = rest[rest[0] + 1 :]
    name = ".".join(labels)
    with contextlib.suppress(OSError), open("/etc/resolv.conf", errors="replace") as file:
        for domain in next((line.split()[1:] for line in file if line.startswith("search")), [])[:1]:
            name = name.removesuffix(f".{domain}")
    return Address.of("name", name, None)


def no_such_name(query: bytes) -> bytes:
    """A name server's answer."""
    return query[:2] + b"\x81\x83" + query[4:]


def needed(command: str, address: Address, by: str) -> NetworkNeeded:
    wish = f"`{command}` wants to reach {address}{by}."
    return NetworkNeeded(
        f"{wish}\n"
        "  It was stopped before it sent anything: a workload runs several times, and each run would send again.\n"
        f"  To allow that, pass --allow-network {shlex.quote(str(address))}, "
        f"or put `allow-network = [{json.dumps(str(address))}]` under [tool.tfmigrate] in pyproject.toml.",
        str(address),
        f"{wish} It runs several times, and each run would send again. Allow that?",
    )
