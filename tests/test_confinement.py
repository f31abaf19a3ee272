"""A trial changes no real file, under each way of confining it."""

import os
import signal
import subprocess
import sys

import pytest
from plain_trials import printed
from test_faults import JOB, is_alive, wait_until

from tfmigrate.errors import CannotProceed
from tfmigrate.trial import confinement

WRITERS = {
    "open": "open(path + '/model', 'w').write('new')",
    "remove": "import shutil; shutil.rmtree(path)",
    "checkpoint": "tf.train.Checkpoint(w=tf.Variable(1.0)).write(path + '/model')",
    "write_file": "tf.io.write_file(path + '/model', 'new')",
    "subprocess": "import subprocess; subprocess.run(['sh', '-c', f'echo new > \"{path}/model\"'], check=True)",
}


@pytest.fixture(params=["overlay", "landlock", "none"])
def method(request, monkeypatch):
    monkeypatch.setenv("TFMIGRATE_CONFINEMENT", request.param)
    if confinement.method() != request.param:
        pytest.skip(f"this kernel has no {request.param}")
    return request.param


def precious(folder):
    folder.mkdir()
    (folder / "model").write_text("old")
    return folder


def assert_unharmed(project, folder, method, **settings):
    """An overlay redirects the write, and the others refuse it."""
    if method == "overlay":
        assert project.convert(**settings).files
    else:
        with pytest.raises(CannotProceed, match="could not write(?s:.*)writable"):
            project.convert(**settings)
    assert {path.name: path.read_text() for path in folder.iterdir()} == {"model": "old"}


@pytest.mark.parametrize("writer", WRITERS)
def test_no_writer_reaches_an_absolute_path(project, tmp_path, method, writer):
    if (method, writer) == ("none", "subprocess"):
        pytest.skip("the warning says that this is not protected")
    folder = precious(tmp_path / "runs")
    project.write(f"{JOB}path = {str(folder)!r}\n{WRITERS[writer]}\n")
    assert_unharmed(project, folder, method)


@pytest.mark.parametrize("route", ["symlink", "link", "root", "parent"])
def test_no_route_leads_a_write_to_a_real_file(project, tmp_path, method, route):
    folder = precious((project.root if route in ("link", "root") else tmp_path) / "runs")
    if route == "symlink":
        (project.root / "runs").symlink_to(folder)
    path = {"root": str(folder), "parent": "../runs"}.get(route, "runs")
    project.write(
        f"path = {path!r}\nassert open(path + '/model').read() == 'old'\n{JOB}{WRITERS['write_file']}\n"
    )
    assert_unharmed(project, folder, method, link=("runs",) * (route == "link"))


def test_a_writable_folder_is_really_written(project, tmp_path, method):
    folder = precious(tmp_path / "downloads")
    project.write(f"{JOB}path = {str(folder)!r}\n{WRITERS['open']}\n")
    assert project.convert(writable=(str(folder),)).files
    assert (folder / "model").read_text() == "new"


def test_what_is_not_protected_is_said_before_the_first_run(project):
    environment = {**os.environ, "TFMIGRATE_CONFINEMENT": "none"}
    said = project.write(JOB).command("convert", "job.py", "--min-speedup", "0", env=environment).stderr
    assert said.count("cannot confine") == 1
    assert said.index("cannot confine") < said.index("Running")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=["ctrl-c", "sigkill"])
def test_no_process_outlives_the_command(project, tmp_path, number):
    notes, scratch = precious(tmp_path / "notes"), tmp_path / "scratch"
    pids = notes / "model"
    scratch.mkdir()
    project.write(f"[tool.tfmigrate]\nwritable = [{str(notes)!r}]\n", "pyproject.toml", imports="")
    project.write(f"""
        import os, subprocess, time
        child = subprocess.Popen(["sleep", "1000"], start_new_session=True)
        open({str(pids)!r}, "w").write(f"{{os.getppid()}} {{os.getpid()}} {{child.pid}} end")
        time.sleep(1000)
    """)
    with subprocess.Popen(
        [sys.executable, "-m", "tfmigrate", "convert", "job.py", "--write"],
        cwd=project.root,
        stderr=subprocess.PIPE,
        text=True,
        env={**os.environ, "TMPDIR": str(scratch)},
        # A shell's background jobs ignore SIGINT, and their children inherit that.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as command:
        try:
            wait_until(lambda: pids.read_text().endswith("end"))
            assert [folder.stat().st_mode & 0o077 for folder in scratch.glob("tfmigrate-*")] == [0]
        finally:
            command.send_signal(number)
        said = command.communicate()[1]
    wait_until(lambda: not any(map(is_alive, pids.read_text().split()[:3])), 10)
    assert "Traceback" not in said
    if number == signal.SIGINT:
        assert "Interrupted" in said
        assert not list(scratch.glob("tfmigrate-*"))


@pytest.mark.parametrize("name", ["job.py", "new.py", "notes.txt"])
def test_the_page_replaces_only_a_report(project, name):
    before = project.write(JOB).write("mine", "notes.txt", imports="").read()
    done = project.command("convert", "--no-verify", "--html", name)
    assert (done.returncode, project.read(), project.read("notes.txt")) == (2, before, "mine")
    assert name in done.stderr


def test_overlays_cover_only_what_is_written_and_hold_none_of_their_layers(project, tmp_path, monkeypatch):
    monkeypatch.setenv("TFMIGRATE_CONFINEMENT", "overlay")
    if confinement.method() != "overlay":
        pytest.skip("this kernel has no overlay")
    monkeypatch.setattr(confinement, "usually_written", lambda root, linked: {root})
    folder = precious(tmp_path / "runs")
    project.write(f"""
        import os
        tf.io.write_file({str(folder / "model")!r}, "new")
        uppers = sys.modules["_tfmigrate_worker.mounts"].UPPERS
        print(sorted(uppers), {{os.stat(upper).st_dev for upper in uppers.values()}} & {{{tmp_path.stat().st_dev}}})
    """)
    assert printed(project) == f"{[str(project.root), str(folder)]} set()\n"
    assert (folder / "model").read_text() == "old"
