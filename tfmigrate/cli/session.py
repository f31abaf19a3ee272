"""One command's two streams: progress and questions while it works, and then its result."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from rich.console import Console
from rich.text import Text

from tfmigrate.commands import explanations
from tfmigrate.options import Dialogue
from tfmigrate.report import data, markdown, regions, terminal
from tfmigrate.results import Conversion, Explanation, Outcome, Profile, Result
from tfmigrate.source import discover

_KEYS = """\
y - accept this change
n - skip this change
a - accept this change and all later ones
q - quit: skip this change and all later ones
? - show this help"""
_SPELLED_OUT = {"yes": "y", "no": "n", "": "n"}


class Session(Dialogue):
    def __init__(
        self, output: str = "text", yes: bool = False, verbose: bool = False, interactive: bool = False
    ) -> None:
        self.errors = Console(stderr=True, highlight=False, width=None if sys.stderr.isatty() else 200)
        self.output, self.is_verbose, self._yes, self._is_interactive = output, verbose, yes, interactive
        self._status = self.errors.status("")
        self._warned: set[str] = set()

    def progress(self, message: str, *, is_minor: bool = False) -> None:
        if self.errors.is_terminal:
            self._status.update(Text(message))
            self._status.start()
        elif self.is_verbose or not is_minor:
            terminal.say(self.errors, f"{message} ...")

    def tell(self, words: str) -> None:
        terminal.say(self.errors, words)

    def warn(self, words: str) -> None:
        if words not in self._warned:
            self._warned.add(words)
            terminal.say(self.errors, (f"warning: {words}", "yellow"))

    def pause(self) -> None:
        self._status.stop()

    def log(self, words: str) -> None:
        if self.is_verbose and words.strip():
            terminal.say(self.errors, (words.rstrip(), "dim"))

    def confirm(self, question: str) -> bool:
        return self._yes or (sys.stdin.isatty() and self._answer(f"{question} [y/N]") == "y")

    def permit(self, question: str) -> bool:
        return sys.stdin.isatty() and self.errors.is_terminal and self._answer(f"{question} [y/N]") == "y"

    def review(self, conversions: Sequence[Conversion]) -> Sequence[Conversion]:
        if not self._is_interactive:
            return conversions
        accepted: list[Conversion] = []
        for number, conversion in enumerate(conversions):
            self.pause()
            terminal.show_conversion(self.errors, conversion, with_diff=True)
            question = f"({number + 1}/{len(conversions)}) Accept this change? [y,n,a,q,?]"
            while (key := self._answer(question)) not in ("y", "n", "a", "q"):
                self.tell(_KEYS)
            if key == "a":
                return [*accepted, *conversions[number:]]
            if key == "q":
                break
            if key == "y":
                accepted.append(conversion)
        return accepted

    def _answer(self, question: str) -> str:
        """The end of the input counts as quitting."""
        self.pause()
        print(question, end=" ", file=sys.stderr, flush=True)
        typed = (sys.stdin.readline() or "q").strip().lower()
        return _SPELLED_OUT.get(typed, typed)

    @contextlib.contextmanager
    def working(self) -> Iterator[None]:
        try:
            yield
        except KeyboardInterrupt:
            self.pause()
            self.tell("Interrupted. No file was changed.")
            raise
        finally:
            self.pause()

    def report(self, result: Result, paths: Sequence[Path]) -> None:
        """In a format for programs, stdout holds that alone, and people still get theirs on stderr."""
        if self.output != "text":
            _write_out(self._formatted(result, paths).encode(errors="replace"))
            terminal.show(self.errors, result, everything=self.is_verbose)
        elif not isinstance(result, Outcome):
            terminal.show(Console(highlight=False), result)
        elif sys.stdout.isatty() and self.errors.is_terminal:
            terminal.show(self.errors, result, with_diffs=True, everything=self.is_verbose)
        else:
            _write_out(result.diff.encode(errors="surrogateescape"))
            terminal.show(self.errors, result, everything=self.is_verbose)

    def report_regions(self, result: Profile | Explanation) -> None:
        if self.output == "json":
            _write_out(data.regions_as_json(result).encode())
        console = self.errors if self.output == "json" else Console(highlight=False)
        if isinstance(result, Profile):
            regions.show_profile(console, result)
        else:
            regions.show_explanation(console, result)

    def _formatted(self, result: Result, paths: Sequence[Path]) -> str:
        if self.output == "json":
            return data.as_json(result)
        if self.output == "markdown":
            return markdown.as_markdown(result)
        root = discover.find_root(paths or [Path()], Path.cwd().resolve())
        folder = discover.place_in_repository(root)
        if self.output == "github":
            return data.as_github(result, folder)
        return data.as_sarif(result, explanations.texts(), folder)


def _write_out(content: bytes) -> None:
    sys.stdout.buffer.write(content)
    sys.stdout.flush()
