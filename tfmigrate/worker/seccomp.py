"""Start a program so that the kernel asks tfmigrate before it, or any process that it starts, addresses a socket.

This is seccomp's user notification, which any user may have. `trial/syscalls.py` is the other end.
"""

from __future__ import annotations

import ctypes
import errno
import os
import queue
import socket
import struct
import sys
import threading
from collections.abc import Sequence

# Each machine's code in <linux/audit.h>, and its numbers of the system calls.
MACHINES = {
    "x86_64": (
        0xC000003E,
        {"connect": 42, "sendto": 44, "sendmsg": 46, "sendmmsg": 307, "seccomp": 317}
        | {"rename": 82, "renameat": 264, "renameat2": 316},
    ),
    "aarch64": (
        0xC00000B7,
        {"connect": 203, "sendto": 206, "sendmsg": 211, "sendmmsg": 269, "seccomp": 277}
        | {"renameat": 38, "renameat2": 276},
    ),
}
_IO_URING_SETUP = 425  # a ring would connect and send with no call of its own
_LOAD, _IF_EQUAL, _RETURN = 0x20, 0x15, 0x06
_ALLOW, _ASK, _FAIL = 0x7FFF0000, 0x7FC00000, 0x50000
_NUMBER, _MACHINE, _FIFTH_ARGUMENT = 0, 4, 48  # in `struct seccomp_data`
_PR_SET_NO_NEW_PRIVS, _SET_MODE_FILTER = 38, 1
# Without the first, kernels before 5.16 slow a filtered process down with defences against speculation.
_SPEC_ALLOW, _NEW_LISTENER, _WAIT_KILLABLE = 4, 8, 32


def start(gate: str, also: str, command: Sequence[str]) -> None:
    """`also` names further calls to ask about."""
    with socket.socket(socket.AF_UNIX) as channel:
        channel.connect(gate.replace("@", "\0"))
        # A filter holds only its own thread, which would wait for ever for leave to send the listener.
        made: queue.SimpleQueue[int] = queue.SimpleQueue()
        sender = threading.Thread(target=lambda: socket.send_fds(channel, [b"\n"], [made.get()]), daemon=True)
        sender.start()
        made.put(install(also.split()))
        sender.join()
    try:
        os.execvp(command[0], list(command))
    except OSError as error:
        sys.exit(f"It could not be started: {error.strerror}.")


def install(also: Sequence[str] = ()) -> int:
    """Gives the descriptor on which the kernel asks. An exec closes it."""
    libc = ctypes.CDLL(None, use_errno=True)
    machine, numbers = MACHINES[os.uname().machine]
    asked = [numbers[name] for name in ("connect", "sendmsg", "sendmmsg", *also) if name in numbers]
    steps = _filter(machine, asked, numbers["sendto"])
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    program = struct.pack("HP", len(steps), ctypes.addressof(code))
    libc.prctl(*map(ctypes.c_long, (_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)))
    for newer in (_WAIT_KILLABLE, 0):
        arguments = (numbers["seccomp"], _SET_MODE_FILTER, _SPEC_ALLOW | _NEW_LISTENER | newer)
        if (listener := int(libc.syscall(*map(ctypes.c_long, arguments), program))) >= 0:
            return listener
    raise OSError(ctypes.get_errno(), "seccomp")


def _filter(machine: int, asked: Sequence[int], sendto: int) -> list[tuple[int, int, int, int]]:
    """A step is an operation, the steps to skip if a test holds and if it fails, and an operand."""
    steps = [(_LOAD, 0, 0, _MACHINE), (_IF_EQUAL, 1, 0, machine), (_RETURN, 0, 0, _ALLOW)]
    steps.append((_LOAD, 0, 0, _NUMBER))
    for number, action in (*((own, _ASK) for own in asked), (_IO_URING_SETUP, _FAIL | errno.ENOSYS)):
        steps += [(_IF_EQUAL, 0, 1, number), (_RETURN, 0, 0, action)]
    # With no address, `sendto` is a `send` on a socket whose `connect` was asked about.
    return [
        *steps,
        (_IF_EQUAL, 0, 4, sendto),
        (_LOAD, 0, 0, _FIFTH_ARGUMENT),
        (_IF_EQUAL, 0, 3, 0),
        (_LOAD, 0, 0, _FIFTH_ARGUMENT + 4),
        (_IF_EQUAL, 0, 1, 0),
        (_RETURN, 0, 0, _ALLOW),
        (_RETURN, 0, 0, _ASK),
    ]
