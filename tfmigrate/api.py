"""The commands as functions. An argument has the meaning of the flag of its name, and None leaves it to the config.

They print nothing, and raise `CannotProceed` where the command line exits with status 2.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from tfmigrate.commands import accepted, subprojects
from tfmigrate.errors import CannotProceed
from tfmigrate.options import Dialogue, Inputs, Options
from tfmigrate.report import page
from tfmigrate.results import Explanation, Outcome, Profile, Survey, Verdict
from tfmigrate.rules import all_rules
from tfmigrate.source import diff, discover
from tfmigrate.source import write as writing

File = str | os.PathLike[str]
Paths = File | Sequence[File]
Words = str | Sequence[str]
_LEAST = {"budget": 1, "horizon": 1, "jobs": 1, "min_speedup": 0}


def convert(
    paths: Paths = ".",
    run: Words = (),
    *,
    write: bool = False,
    only: Words = (),
    min_speedup: float | None = None,
    budget: float | None = None,
    horizon: float | None = None,
    xla: bool | None = None,
    verify: bool = True,
    cache: bool = True,
    html: File | None = None,
    python: str | None = None,
    allow_network: Words = (),
    force_exclude: bool = False,
    jobs: int = 1,
    pdb: bool = False,
    dialogue: Dialogue | None = None,
) -> Outcome:
    """Rewrite, verify and time the code. The result's `diff` is the patch; only `write` changes a file."""
    from tfmigrate.commands import offers, trials

    choice = {"only": _words(only), "min_speedup": min_speedup, "horizon": horizon, "xla": xla}
    running = {"runs": _words(run), "python": python, "jobs": jobs, "debug": pdb, "budget": budget}
    options = _options(
        paths, dialogue, allow_network, force_exclude=force_exclude, verify=verify, **choice, **running
    )
    report = Path(html) if html else None
    if report:
        _check_page(report)
    outcome = trials.asking(options, lambda own: offers.reviewed(own, offers.measured(own, report, cache)))
    patch = diff.unified(outcome.files, options.inputs.root, options.inputs.cwd)
    outcome = replace(
        outcome,
        root=str(options.inputs.root),
        diff=patch.patch.decode(errors="surrogateescape"),
        lines_added=patch.added,
        lines_removed=patch.removed,
    )
    if report:
        report.write_text(page.as_html(outcome), "utf-8", "replace")
    if write:
        apply(outcome)
    return outcome


def apply(outcome: Outcome) -> None:
    """Write a conversion to all its files or to none. A file that has changed since is refused."""
    if outcome.files:
        writing.write(Path(outcome.root), outcome.files)


def check(
    paths: Paths = ".",
    run: Words = (),
    *,
    against: str | None = None,
    changed: str | None = None,
    strict: bool = False,
    baseline: File | None = None,
    update_baseline: bool = False,
    min_speedup: float | None = None,
    shard: tuple[int, int] = (1, 1),
    budget: float | None = None,
    python: str | None = None,
    allow_network: Words = (),
    force_exclude: bool = False,
    jobs: int = 1,
    pdb: bool = False,
    dialogue: Dialogue | None = None,
) -> Verdict:
    """Run every `tf.function` as a graph and eagerly. The result has `passed`."""
    from tfmigrate.commands import check as command
    from tfmigrate.commands import trials

    if not 1 <= shard[0] <= shard[1]:
        raise CannotProceed(f"--shard {shard[0]}/{shard[1]}: give it as I/N, with I from 1 to N.")
    running = {"runs": _words(run), "python": python, "jobs": jobs, "debug": pdb, "budget": budget}
    options = _options(paths, dialogue, allow_network, force_exclude=force_exclude, shard=shard, **running)
    known = _baseline(options.inputs, baseline, update_baseline)
    request = command.Request(against, changed, strict, min_speedup, known)
    return trials.asking(options, lambda own: command.check(own, request))


def scan(
    paths: Paths = ".",
    *,
    strict: bool = False,
    baseline: File | None = None,
    update_baseline: bool = False,
    force_exclude: bool = False,
    dialogue: Dialogue | None = None,
) -> Survey:
    """List what could be converted, what blocks the rest, and bugs in existing graphs. Runs nothing."""
    from tfmigrate.commands import scan as command

    inputs = _options(paths, dialogue, force_exclude=force_exclude).inputs
    return command.scan(inputs, strict, _baseline(inputs, baseline, update_baseline))


def profile(
    paths: Paths = ".",
    run: Words = (),
    *,
    budget: float | None = None,
    python: str | None = None,
    allow_network: Words = (),
    force_exclude: bool = False,
    dialogue: Dialogue | None = None,
) -> Profile:
    """Run each workload once, and say where its time goes."""
    from tfmigrate.commands import profile as command
    from tfmigrate.commands import trials

    settings = {"runs": _words(run), "python": python, "budget": budget, "force_exclude": force_exclude}
    return trials.asking(_options(paths, dialogue, allow_network, **settings), command.profile)


def explain(target: str, *, dialogue: Dialogue | None = None) -> Explanation:
    """Which lines of a region can run in a graph, and what keeps the others out. `target` is `FILE:LINE` or a name."""
    from tfmigrate.commands import explain as command
    from tfmigrate.commands import targets

    wanted = targets.parse(target)
    return command.explain(_options(wanted.file or ".", dialogue).inputs, wanted)


def _words(given: Words) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(given)


def _options(paths: Paths, dialogue: Dialogue | None, allow_network: Words = (), **flags: Any) -> Options:
    given = tuple(map(Path, [paths] if isinstance(paths, str | os.PathLike) else paths or ["."]))
    flags = {name: value for name, value in flags.items() if value is not None}
    for name, least in _LEAST.items():
        if not flags.get(name, least) >= least:
            raise CannotProceed(f"`{name}` has to be at least {least}.")
    cwd = Path.cwd().resolve()
    root = discover.find_root(given, cwd)
    settings = subprojects.settings(root, given, all_rules()) | flags
    settings["network"] = (*settings.get("network", ()), *_words(allow_network))
    options = Options.of(dialogue, root=root, cwd=cwd, paths=given, **settings)
    if recovered := writing.recover(root):
        options.dialogue.tell(f"Finished an interrupted write of {', '.join(recovered)}.")
    return options


def _baseline(inputs: Inputs, given: File | None, update: bool) -> accepted.Request | None:
    file = inputs.baseline if given is None else Path(given)
    if file is None and update:
        raise CannotProceed("--update-baseline needs --baseline FILE, or `baseline` under [tool.tfmigrate].")
    if file is None:
        return None
    request = accepted.Request(file, update)
    accepted.validate(request, inputs.root)
    return request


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
