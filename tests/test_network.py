"""A trial reaches no server but its own. Every server here is one that the test starts on loopback."""

import os
import socket
import tempfile

import pytest
from plain_trials import printed
from test_faults import JOB

from tfmigrate.commands import trials
from tfmigrate.commands.profile import profile
from tfmigrate.errors import CannotProceed, NetworkNeeded
from tfmigrate.options import Dialogue
from tfmigrate.trial import confinement, listeners
from tfmigrate.trial.addresses import Address, Allowed
from tfmigrate.trial.server import Servers

needs_filter = pytest.mark.skipif(not confinement.can_filter(), reason="this kernel cannot hold calls back")
IMPORTS = "import _socket, contextlib, os, socket, subprocess, sys\n"
# `_socket` is native code: it goes past the worker's checks, as gRPC or libpq would.
SENDERS = {
    "connect": "s = MAKE; s.connect(TO); s.send(b'x')",
    "sendto": "MAKE.sendto(b'x', TO)",
    "sendmsg": "MAKE.sendmsg([b'x'], [], 0, TO)",
    "write": "s = MAKE; s.connect(TO); os.write(s.fileno(), b'x')",
}
WAYS = [("tcp", "connect"), ("unix", "connect"), ("udp", "connect"), ("udp", "sendto"), ("udp", "sendmsg")]
QUERY = b"\x12\x34\1\0\0\1\0\0\0\0\0\0\7tracker\4test\0\0\1\0\1"


class Outside:
    """A server of this process, which is no part of any trial."""

    def __init__(self, way, folder):
        self.kind = (socket.AF_UNIX if way == "unix" else socket.AF_INET, socket.SOCK_STREAM + (way == "udp"))
        self.socket, self.way = socket.socket(*self.kind), way
        self.socket.bind(os.path.join(folder, "db") if way == "unix" else ("127.0.0.1", 0))
        self.socket.setblocking(False)
        if way != "udp":
            self.socket.listen()
        self.to = self.socket.getsockname()
        self.address = self.to if way == "unix" else f"127.0.0.1:{self.to[1]}"

    def code(self, sender="connect", module="socket"):
        make = f"{module}.socket({self.kind[0]:d}, {self.kind[1]:d})"
        return SENDERS[sender].replace("MAKE", make).replace("TO", repr(self.to))

    def was_reached(self):
        try:
            self.socket.recv(1) if self.way == "udp" else self.socket.accept()[0].close()
        except BlockingIOError:
            return False
        return True


@pytest.fixture
def outside(request):
    with tempfile.TemporaryDirectory() as folder:
        server = Outside(getattr(request, "param", "tcp"), os.path.realpath(folder))
        with server.socket:
            yield server


def assert_stopped(project, outside, command="python job.py", **settings):
    with pytest.raises(NetworkNeeded) as stop:
        printed(project, command, **settings)
    assert stop.value.address == outside.address
    assert not outside.was_reached()
    return str(stop.value)


@pytest.mark.parametrize("module", ["socket", pytest.param("_socket", marks=needs_filter)])
@pytest.mark.parametrize(("outside", "sender"), WAYS, indirect=["outside"])
def test_a_server_is_reached_only_once_it_is_allowed(project, outside, sender, module):
    project.write(
        f"with contextlib.suppress(OSError):\n    {outside.code(sender, module)}\n", imports=IMPORTS
    )
    assert_stopped(project, outside, network=["127.0.0.1:1"])
    printed(project, network=[outside.address])
    assert outside.was_reached()


@needs_filter
@pytest.mark.parametrize("outside", ["udp"], indirect=True)
def test_a_datagram_is_stopped_when_it_is_written_and_not_when_it_is_addressed(project, outside):
    code = outside.code("write")
    assert printed(project.write(code.rpartition(";")[0] + "; print(s.getsockname()[0])", imports=IMPORTS))
    assert_stopped(project.write(code, imports=IMPORTS), outside)


@pytest.mark.parametrize("method", ["overlay", "landlock", "none"])
@pytest.mark.parametrize("outside", ["unix"], indirect=True)
def test_it_holds_under_each_confinement(project, outside, method, monkeypatch):
    monkeypatch.setenv("TFMIGRATE_CONFINEMENT", method)
    assert_stopped(project.write(outside.code(), imports=IMPORTS), outside)
    printed(project, network=[outside.address])
    assert outside.was_reached()


def test_the_message_names_the_address_the_line_and_both_ways_to_allow_it(project, outside):
    said = assert_stopped(project.write(outside.code(), imports=IMPORTS), outside)
    assert f"`python job.py` wants to reach {outside.address}, at job.py:2." in said
    assert f"--allow-network {outside.address}" in said
    assert f'allow-network = ["{outside.address}"]' in said


@needs_filter
def test_a_subprocess_that_keeps_trying_is_stopped(project, outside):
    shell = f"until echo x > /dev/tcp/127.0.0.1/{outside.to[1]}; do sleep 0.1; done"
    project.write(f"subprocess.run(['bash', '-c', {shell!r}], start_new_session=True)", imports=IMPORTS)
    assert "through bash" in assert_stopped(project, outside)


@needs_filter
def test_native_code_in_another_thread_is_stopped(project, outside):
    code = f"import threading\ndef send():\n    {outside.code(module='_socket')}\nthreading.Thread(target=send).start()"
    assert_stopped(project.write(code, imports=IMPORTS), outside)


@needs_filter
def test_a_step_of_a_launcher_is_stopped(project, outside):
    project.write(JOB).write(
        f"echo x > /dev/tcp/127.0.0.1/{outside.to[1]}\npython job.py\n", "go.sh", imports=""
    )
    with pytest.raises(NetworkNeeded, match=f"`bash go.sh` wants to reach {outside.address}"):
        project.convert(runs=("bash go.sh",))
    assert not outside.was_reached()


@needs_filter
def test_what_runs_as_python_starts_is_stopped(project, outside):
    project.write(JOB).write(outside.code(), "site/sitecustomize.py", imports=IMPORTS)
    with Servers() as project.servers:
        assert "as it starts" in assert_stopped(project, outside, "PYTHONPATH=site python job.py")


def test_a_name_is_not_looked_up_unless_it_is_allowed(project, outside):
    project.write(
        f"""
        _socket.getaddrinfo = lambda *_: [(2, 1, 6, "", {outside.to!r})]  # so that no name server is asked
        socket.create_connection(("Tracker.test", {outside.to[1]}))
        """,
        imports=IMPORTS,
    )
    outside.address = f"tracker.test:{outside.to[1]}"
    assert_stopped(project, outside)
    printed(project, network=["tracker.test"])
    assert outside.was_reached()


@needs_filter
@pytest.mark.parametrize("sender", ["connect", "sendto"])
@pytest.mark.parametrize("outside", ["udp"], indirect=True)
def test_a_native_lookup_is_stopped_and_its_name_is_read(project, outside, sender):
    project.write(outside.code(sender, "_socket").replace("b'x'", repr(QUERY)), imports=IMPORTS)
    outside.address = "tracker.test"
    assert_stopped(project, outside)


def test_a_trials_processes_talk_to_each_other(project):
    project.write(
        """
        import http.server, multiprocessing, socketserver, time, urllib.request

        def serve(port):
            time.sleep(0.2)
            socketserver.TCPServer(("127.0.0.1", port), http.server.SimpleHTTPRequestHandler).serve_forever()

        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        context = multiprocessing.get_context("fork")
        context.Process(target=serve, args=(port,), daemon=True).start()
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        for _ in range(200):
            with contextlib.suppress(OSError):
                print(opener.open(f"http://127.0.0.1:{port}/job.py").status)
                break
            time.sleep(0.05)
        with context.Manager() as manager:
            print(manager.list([1, 2])[1])
        for address in (("127.0.0.1", 0), "relative", f"\\0own{os.getpid()}\\0\\0"):
            family = socket.AF_UNIX if isinstance(address, str) else socket.AF_INET
            with socket.socket(family, socket.SOCK_DGRAM) as own, socket.socket(family, socket.SOCK_DGRAM) as other:
                own.bind(address)
                other.sendto(b"x", own.getsockname())
                print(own.recv(1).decode())
        """,
        imports=IMPORTS,
    )
    assert printed(project).split() == ["200", "2", "x", "x", "x"]


def test_without_the_kernel_pythons_sockets_are_stopped_and_the_rest_is_said(project, outside, monkeypatch):
    monkeypatch.setattr(confinement, "can_filter", lambda: False)
    dialogue, warnings = Dialogue(), []
    dialogue.warn = warnings.append
    with Servers() as project.servers, pytest.raises(NetworkNeeded, match=outside.address):
        project.write(f"{IMPORTS}{JOB}{outside.code()}\n").convert(dialogue=dialogue)
    assert confinement.UNFILTERED in warnings
    assert not outside.was_reached()


@pytest.mark.parametrize("answer", [True, False])
def test_the_user_is_asked(project, outside, answer):
    dialogue, questions = Dialogue(), []
    dialogue.permit = lambda question: questions.append(question) or answer
    options = project.write(f"{IMPORTS}{JOB}{outside.code()}\n").options(dialogue=dialogue)
    try:
        has_run = bool(trials.asking(options, lambda own: profile(own, project.servers)))
    except NetworkNeeded:
        has_run = False
    assert has_run == outside.was_reached() == answer
    assert len(questions) == 1 and outside.address in questions[0]


def test_trackers_are_offline_unless_their_server_is_allowed(project, outside, monkeypatch):
    monkeypatch.setenv("WANDB_BASE_URL", f"http://{outside.address}")
    project.write(
        """
        import importlib.metadata
        stores = [own for found in importlib.metadata.distributions() for own in found.entry_points]
        names = {own.name for own in stores if own.group == "mlflow.tracking_store" and own.load()}
        print(os.environ.get("WANDB_MODE"), *sorted(names))
        """,
        imports=IMPORTS,
    )
    assert printed(project).split() == ["offline", "http", "https"]
    assert printed(project, network=[outside.address]).split()[0] != "offline"


@pytest.mark.parametrize(
    ("entry", "address", "is_allowed"),
    [
        ("*", Address("unix", "/run/db"), True),
        ("*:443", Address("tcp", "192.0.2.1", 443), True),
        ("*:443", Address("unix", "/run/db"), False),
        ("DB.test", Address("name", "db.test", 5432), True),
        ("db.test:5432", Address("name", "db.test", 22), False),
        ("db.test", Address("name", "other.db.test", 22), False),
        ("localhost:80", Address.of("tcp", "::ffff:127.0.0.1", 80), True),
        ("[::1]:80", Address("tcp", "::1", 80), True),
        ("::1", Address("tcp", "127.0.0.1", 80), False),
    ],
)
def test_what_an_entry_allows(entry, address, is_allowed):
    assert Allowed.of([entry]).has(address) == is_allowed


@pytest.mark.parametrize(
    "entry", ["", "https://db.test/x", "db.test:port", "db.test:99999", "me@db.test", "a b"]
)
def test_an_entry_that_is_no_address_is_refused(entry):
    with pytest.raises(CannotProceed, match="allow-network.*is no address"):
        Allowed.of([entry])


def test_another_machine_is_never_the_trials_own():
    assert listeners.owner(Address("tcp", "192.0.2.1", 80), [], 0, "") == "other"
