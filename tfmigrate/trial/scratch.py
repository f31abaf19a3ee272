"""A throwaway copy of the project for one trial."""

from __future__ import annotations

import contextlib
import os
import shutil
import tempfile
import weakref
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from tfmigrate.errors import CannotProceed

MAX_BYTES = 2_000_000_000
MAX_FILES = 100_000
_LARGE_BYTES = 20_000_000
_LEVELS_UP, _MAX_NEIGHBOURS = 3, 1000
_PREFIX = "tfmigrate-trials-"
_CACHES = {"__pycache__", ".mypy_cache", ".pytest_cache", ".ruff_cache", ".ipynb_checkpoints"}
_TOOLING = {".git", ".hg", ".svn", ".tox", ".nox", "node_modules"}


def is_disposable(folder: Path) -> bool:
    """Version control, caches and virtual environments: never searched, never copied."""
    if folder.name in _CACHES or folder.name in _TOOLING:
        return True
    return os.path.exists(folder / "pyvenv.cfg") or os.path.isdir(folder / "conda-meta")


class Prepared:
    """What the earlier steps of a launcher changed in its copy."""

    def __init__(self, removed: Sequence[str]) -> None:
        stack = contextlib.ExitStack()
        weakref.finalize(self, stack.close)
        self.removed, self.written = removed, stack.enter_context(folder()) / "written"
        self.written.mkdir()

    def apply(self, target: Path) -> None:
        for name in self.removed:
            if (target / name).is_dir() and not (target / name).is_symlink():
                shutil.rmtree(target / name)
            else:
                (target / name).unlink(missing_ok=True)
        shutil.copytree(self.written, target, symlinks=True, dirs_exist_ok=True)


@dataclass(frozen=True)
class Layout:
    """What a copy holds, as paths relative to `root`. Listed once, copied for every trial."""

    root: Path
    folders: tuple[str, ...]
    files: tuple[str, ...]
    links: tuple[tuple[str, Path], ...]  # the project's own
    shared: tuple[str, ...]  # linked to the real ones, and not copied

    def copy(self, target: Path, seen_at: Path, real_at: Path) -> None:
        """A trial sees `target` at `seen_at`, and the real project at `real_at`."""
        for name in self.folders:
            (target / name).mkdir(parents=True, exist_ok=True)
        for name in self.files:
            shutil.copy2(self.root / name, target / name)
        for name, destination in self.links:
            is_inside = destination.is_relative_to(self.root)
            (target / name).symlink_to(
                seen_at / destination.relative_to(self.root) if is_inside else destination
            )
        for name in self.shared:
            (target / name).symlink_to(real_at / name)

    def surround(self, target: Path) -> None:
        """Link what lies beside the project and above it, so that `../data` means what it does."""
        for real, copy in zip(self.root.parents, target.parents[:_LEVELS_UP], strict=False):
            with contextlib.suppress(OSError):
                for name in os.listdir(real)[:_MAX_NEIGHBOURS]:
                    if not (copy / name).exists():
                        (copy / name).symlink_to(real / name)

    def changes_in(self, target: Path) -> Prepared:
        now = survey(target, (), target / "none")
        links = {name for name, _ in self.links} | set(self.shared)
        alike = {name for name in set(self.files) & set(now.files) if _same(self.root / name, target / name)}
        kept = alike | (links & {name for name, _ in now.links}) | (set(self.folders) & set(now.folders))
        prepared = Prepared([name for name in (*self.files, *links, *self.folders) if name not in kept])
        for name in now.folders:
            (prepared.written / name).mkdir(exist_ok=True)
        for name in {*now.files, *(name for name, _ in now.links)} - kept:
            shutil.copy2(target / name, prepared.written / name, follow_symlinks=False)
        return prepared


def _same(original: Path, copy: Path) -> bool:
    return original.stat().st_mtime_ns == copy.stat().st_mtime_ns


def overlay(target: Path, files: Mapping[str, bytes]) -> None:
    for name, data in files.items():
        if any((target / parent).is_symlink() for parent in Path(name).parents):
            raise CannotProceed(f"{name} is in a linked folder, so trials cannot run a changed copy of it.")
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        (target / name).unlink(missing_ok=True)
        (target / name).write_bytes(data)


@contextlib.contextmanager
def folder() -> Iterator[Path]:
    """A private folder for one command. Those that killed commands left behind are removed first."""
    import fcntl  # Windows has none, and scans without this

    for stale in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        with contextlib.suppress(OSError), (stale / "lock").open() as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(stale, ignore_errors=True)
    with tempfile.TemporaryDirectory(prefix=_PREFIX, ignore_cleanup_errors=True) as name:
        path = Path(name).resolve()
        with (path / "new lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            (path / "new lock").rename(path / "lock")
            yield path


def survey(root: Path, link: Sequence[str], skip: Path, shares_large: bool = False) -> Layout:
    """Large files are safe to share only where the kernel keeps writes from them."""
    linked = {os.path.normpath(name) for name in link}
    for name in linked:
        if not (root / name).exists():
            raise CannotProceed(f"pyproject.toml: `link` names {name}, which does not exist.")
    folders, links, shared = ["."], [], []
    sizes: dict[str, int] = {}
    total = 0
    for folder in folders:
        try:
            entries = list(os.scandir(root / folder))
        except OSError:
            continue
        for entry in entries:
            name, path = os.path.normpath(os.path.join(folder, entry.name)), Path(entry.path)
            if entry.name in _CACHES or path == skip:
                continue
            if entry.is_symlink():
                links.append((name, Path(os.path.realpath(path))))
            elif name in linked or (entry.is_dir() and is_disposable(path)):
                shared.append(name)
            elif entry.is_dir():
                folders.append(name)
            elif entry.is_file() and shares_large and entry.stat().st_size > _LARGE_BYTES:
                shared.append(name)
            elif entry.is_file() and os.access(path, os.R_OK):
                sizes[name] = entry.stat().st_size
                total += sizes[name]
        if len(sizes) > MAX_FILES or total > MAX_BYTES:
            raise CannotProceed(
                f"{root} holds over {MAX_BYTES // 10**9} GB or {MAX_FILES:,} files, too much to copy for each trial. "
                f'Link data instead: `link = ["{_heaviest_data(sizes)}"]` under [tool.tfmigrate] in pyproject.toml.'
            )
    return Layout(root, tuple(folders), tuple(sizes), tuple(links), tuple(shared))


def _heaviest_data(sizes: Mapping[str, int]) -> str:
    """A file, or a folder with no code in it."""
    code = [Path(name) for name in sizes if name.endswith((".py", ".ipynb"))]
    with_code = {Path(), *(parent for path in code for parent in path.parents)}
    weights: dict[Path, float] = {}
    for name, size in sizes.items():
        top = next(path for path in (*reversed(Path(name).parents), Path(name)) if path not in with_code)
        weights[top] = weights.get(top, 0) + size / MAX_BYTES + 1 / MAX_FILES
    return max(weights, key=weights.__getitem__).as_posix()
