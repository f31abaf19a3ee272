"""What each command does with its flags: ask for its result, print that, choose the exit status."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.text import Text

from tfmigrate.cli import config, subprojects
from tfmigrate.commands import accepted, explanations
from tfmigrate.errors import CannotProceed
from tfmigrate.options import Dialogue, Options
from tfmigrate.report import data, markdown, page, terminal
from tfmigrate.results import Outcome, Result
from tfmigrate.rules import all_rules
from tfmigrate.source import diff, discover, write


class Session(Dialogue):
    """One command's options and its two streams."""

    def __init__(
        self,
        paths: Sequence[Path] | None,
        flags: Mapping[str, Any],
        output: str,
        yes: bool = False,
        verbose: bool = False,
    ) -> None:
        self.errors = Console(stderr=True, highlight=False, width=None if sys.stderr.isatty() else 200)
        self.output, self.is_verbose, self._yes = output, verbose, yes
        self._status = self.errors.status("")
        self._warned: set[str] = set()
        cwd, given = Path.cwd().resolve(), tuple(paths or [Path()])
        root = discover.find_root(given, cwd)
        settings = subprojects.settings(root, given, all_rules()) | {
            name: value for name, value in flags.items() if value is not None
        }
        self.options = Options.of(self, root=root, cwd=cwd, paths=given, **settings)
        if recovered := write.recover(root):
            terminal.say(self.errors, f"Finished an interrupted write of {', '.join(recovered)}.")

    def progress(self, message: str, *, is_minor: bool = False) -> None:
        if self.errors.is_terminal:
            self._status.update(Text(message))
            self._status.start()
        elif self.is_verbose or not is_minor:
            terminal.say(self.errors, f"{message} ...")

    def warn(self, words: str) -> None:
        if words not in self._warned:
            self._warned.add(words)
            terminal.say(self.errors, (f"warning: {words}", "yellow"))

    def pause(self) -> None:
        self._status.stop()

    def log(self, words: str) -> None:
        if self.is_verbose and words.strip():
            terminal.say(self.errors, (words.rstrip(), "dim"))

    def ask(self, question: str) -> bool:
        self._status.stop()
        print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
        return sys.stdin.readline().strip().lower() in ("y", "yes")

    def confirm(self, question: str) -> bool:
        return self._yes or (sys.stdin.isatty() and self.ask(question))

    @contextlib.contextmanager
    def working(self) -> Iterator[None]:
        try:
            yield
        except KeyboardInterrupt:
            self._status.stop()
            terminal.say(self.errors, "Interrupted. No file was changed.")
            raise
        finally:
            self._status.stop()

    def report(self, result: Result, patch: bytes = b"") -> None:
        """In a format for programs, stdout holds that alone, and people still get theirs on stderr."""
        if self.output != "text":
            _write_out(
                _formatted(result, self.output, patch, self.options.inputs.root).encode(errors="replace")
            )
            terminal.show(self.errors, result, everything=self.is_verbose)
        elif not isinstance(result, Outcome):
            terminal.show(Console(highlight=False), result)
        elif sys.stdout.isatty() and self.errors.is_terminal:
            terminal.show(self.errors, result, with_diffs=True, everything=self.is_verbose)
        else:
            _write_out(patch)
            terminal.show(self.errors, result, everything=self.is_verbose)


def _formatted(result: Result, output: str, patch: bytes, root: Path) -> str:
    if output == "json":
        return data.as_json(result, patch.decode(errors="replace"))
    if output == "markdown":
        return markdown.as_markdown(result)
    writer = data.as_github if output == "github" else data.as_sarif
    return writer(result, discover.place_in_repository(root))


def _write_out(content: bytes) -> None:
    sys.stdout.buffer.write(content)
    sys.stdout.flush()


def convert(session: Session, apply: bool, interactive: bool, html: Path | None, use_cache: bool) -> int:
    inputs = session.options.inputs
    if html:
        _check_page(html)
    with session.working():
        outcome = _measured(session.options, html, use_cache)
        if interactive:
            outcome = _reviewed(session, outcome)
    patch = diff.unified(outcome.files, inputs.root, inputs.cwd)
    session.report(outcome, patch.patch)
    if html:
        html.write_text(page.as_html(outcome), "utf-8", "replace")
    if apply and outcome.files:
        write.write(inputs.root, outcome.files)
        paths = ", ".join(change.path for change in outcome.files)
        terminal.say(session.errors, f"Wrote {paths} (+{patch.added} -{patch.removed}).")
    elif outcome.files:
        terminal.say(session.errors, "This was a dry run; --write applies it.")
    return 0


def _check_page(html: Path) -> None:
    """`--html` is easily taken for a switch, and then gets the first file to convert."""
    real = html.resolve()
    if not real.parent.is_dir():
        raise CannotProceed(f"--html {html}: its folder does not exist.")
    is_taken = real.is_dir() or (real.is_file() and real.stat().st_size > 0 and not page.is_page(real))
    if real.suffix.lower() in discover.SUFFIXES or is_taken:
        raise CannotProceed(
            f"--html {html}: the report would replace something that is no report. Give it a name such as report.html."
        )


def _measured(options: Options, html: Path | None, use_cache: bool) -> Outcome:
    from tfmigrate.commands import cache
    from tfmigrate.commands.convert import convert as run

    key = cache.key(options, html)
    cached = cache.load(key) if use_cache else None
    if cached:
        note = "Nothing has changed since these results were measured; --no-cache measures again."
        return replace(cached, warnings=(*cached.warnings, note))
    outcome = run(options)
    cache.store(key, outcome)
    return outcome


def _reviewed(session: Session, outcome: Outcome) -> Outcome:
    """The changes that the user accepts. If that is not all, they are verified again without the others."""
    from tfmigrate.commands.convert import convert as run

    chosen = {}
    for conversion in outcome.conversions:
        session.pause()
        terminal.show_conversion(session.errors, conversion, with_diff=True)
        if session.ask("Accept this change?"):
            chosen[conversion.id] = conversion
    if len(chosen) == len(outcome.conversions):
        return outcome
    if not chosen:
        return replace(outcome, conversions=(), files=(), costs=())
    return run(session.options, chosen=chosen)


def baseline(file: Path | None, update: bool) -> accepted.Request | None:
    if file is None and update:
        raise CannotProceed("--update-baseline needs --baseline FILE.")
    if file is None:
        return None
    request = accepted.Request(file, update)
    accepted.validate(request)
    return request


def check(
    session: Session,
    against: str | None,
    changed: str | None,
    strict: bool,
    min_speedup: float | None,
    known: accepted.Request | None,
) -> int:
    from tfmigrate.commands.check import Request
    from tfmigrate.commands.check import check as run

    with session.working():
        verdict = run(session.options, Request(against, changed, strict, min_speedup, known))
    session.report(verdict)
    return int(not verdict.passed)


def scan(session: Session, strict: bool, known: accepted.Request | None) -> int:
    from tfmigrate.commands.scan import scan as run

    survey = run(session.options.inputs, strict, known)
    session.report(survey)
    return int(not survey.passed)


def explain(name: str | None) -> None:
    known = explanations.summaries()
    if name is None:
        print("\n".join(f"{rule:20}{summary}" for rule, summary in known.items()))
    elif name in known:
        print(explanations.as_markdown(name), end="")
    else:
        raise CannotProceed(f"there is no rule `{name}`. {config.suggestion(name, known)}")
