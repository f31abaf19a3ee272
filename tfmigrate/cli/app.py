"""The commands and their flags. Nothing heavy is imported until a command runs."""

from __future__ import annotations

import gc
import os
import signal
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated, NoReturn

import typer

import tfmigrate
from tfmigrate.errors import CannotProceed

app = typer.Typer(
    help="Turn eager TensorFlow code into tf.function graph code, verified on your own workload.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


class Format(StrEnum):
    text = "text"
    json = "json"
    markdown = "markdown"
    github = "github"
    sarif = "sarif"


class PlainFormat(StrEnum):
    text = "text"
    json = "json"


Paths = Annotated[
    list[Path] | None, typer.Argument(help="Files, notebooks or folders.  [default: .]", show_default=False)
]
Runs = Annotated[
    list[str] | None,
    typer.Option("--run", metavar="CMD", help="A workload, as you would type it. Repeatable."),
]
Budget = Annotated[
    float | None,
    typer.Option(metavar="SECONDS", min=1, help="Bounds all of convert, and else each run.  [default: 300]"),
]
Python = Annotated[
    str | None,
    typer.Option(
        metavar="PATH", help="The interpreter for notebooks and `python`.  [default: the project's]"
    ),
]
AllowNetwork = Annotated[
    list[str] | None,
    typer.Option(metavar="HOST[:PORT]", help="Let every trial reach this server; `*` for all. Repeatable."),
]
ForceExclude = Annotated[bool, typer.Option("--force-exclude", help="Apply `exclude` to named files too.")]
Formats = Annotated[Format, typer.Option("--format", help="What goes to stdout.")]
PlainFormats = Annotated[PlainFormat, typer.Option("--format", help="What goes to stdout.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Agree to run the scripts found in a folder.")]
Verbose = Annotated[bool, typer.Option("--verbose", "-v", help="Show TensorFlow's log and every finding.")]
Debug = Annotated[bool, typer.Option("--pdb", help="Open a debugger where the workload fails.")]
Baseline = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="Fail only on findings that are not in this file."),
]
Update = Annotated[bool, typer.Option("--update-baseline", help="Write today's findings to the baseline.")]
Jobs = Annotated[
    int,
    typer.Option(
        "--jobs", "-j", min=1, help="Workloads to watch or verify, and further variants to trace, at once."
    ),
]


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"tfmigrate {tfmigrate.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    pass


@app.command()
def convert(
    paths: Paths = None,
    run: Runs = None,
    python: Python = None,
    allow_network: AllowNetwork = None,
    force_exclude: ForceExclude = False,
    write: Annotated[
        bool, typer.Option("--write/--dry-run", help="Apply the diff, or only print it.")
    ] = False,
    min_speedup: Annotated[
        float | None,
        typer.Option(
            metavar="X", min=0, help="Keep changes clearly this much faster; 0 skips timing.  [default: 1.1]"
        ),
    ] = None,
    budget: Budget = None,
    horizon: Annotated[
        float | None,
        typer.Option(
            metavar="SECONDS",
            min=1,
            help="Longest that a run which was cut short is taken to last.  [default: 1800]",
        ),
    ] = None,
    no_xla: Annotated[bool, typer.Option("--no-xla", help="Never add jit_compile=True.")] = False,
    no_verify: Annotated[
        bool, typer.Option("--no-verify", help="Run nothing, and print the unverified edits.")
    ] = False,
    no_cache: Annotated[
        bool, typer.Option("--no-cache", help="Measure again, even if nothing has changed.")
    ] = False,
    only: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Only this function, or FILE:LINE. Repeatable.")
    ] = None,
    interactive: Annotated[
        bool, typer.Option("--interactive", "-i", help="Accept or skip each change.")
    ] = False,
    html: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write the report as one HTML page.")
    ] = None,
    output: Formats = Format.text,
    jobs: Jobs = 1,
    yes: Yes = False,
    verbose: Verbose = False,
    pdb: Debug = False,
) -> None:
    """Rewrite, verify and time the code; print the diff on stdout and the report on stderr."""
    from tfmigrate.cli.session import Session

    session = Session(output.value, yes, verbose, interactive)
    with session.working():
        outcome = tfmigrate.convert(
            paths or (),
            run or (),
            only=only or (),
            min_speedup=min_speedup,
            budget=budget,
            horizon=horizon,
            xla=False if no_xla else None,
            verify=not no_verify,
            cache=not no_cache,
            html=html,
            python=python,
            allow_network=allow_network or (),
            force_exclude=force_exclude,
            jobs=jobs,
            pdb=pdb,
            dialogue=session,
        )
    # The report comes first, so that it is not lost if a file is refused.
    session.report(outcome, paths or ())
    if write and outcome.files:
        tfmigrate.apply(outcome)
        written = ", ".join(change.path for change in outcome.files)
        session.tell(f"Wrote {written} (+{outcome.lines_added} -{outcome.lines_removed}).")
    elif outcome.files:
        session.tell("This was a dry run; --write applies it.")


@app.command()
def check(
    paths: Paths = None,
    run: Runs = None,
    python: Python = None,
    allow_network: AllowNetwork = None,
    force_exclude: ForceExclude = False,
    against: Annotated[
        str | None, typer.Option(metavar="GIT_REF", help="Compare with this commit, and not with eager.")
    ] = None,
    changed: Annotated[
        str | None, typer.Option(metavar="GIT_REF", help="Only graphs that changes since it affect.")
    ] = None,
    strict: Annotated[
        bool, typer.Option("--strict", help="Fail on warnings too, such as a function that is not reached.")
    ] = False,
    baseline: Baseline = None,
    update: Update = False,
    min_speedup: Annotated[
        float | None, typer.Option(metavar="X", min=0, help="Fail if a graph is clearly below this.")
    ] = None,
    shard: Annotated[str, typer.Option(metavar="I/N", help="Run every Nth workload, from the Ith.")] = "1/1",
    budget: Budget = None,
    output: Formats = Format.text,
    jobs: Jobs = 1,
    yes: Yes = False,
    verbose: Verbose = False,
    pdb: Debug = False,
) -> None:
    """Run every tf.function as a graph and eagerly, and fail if the two differ."""
    from tfmigrate.cli.session import Session

    number, _, count = shard.partition("/")
    if not (number.isdecimal() and count.isdecimal()):
        raise CannotProceed(f"--shard {shard}: give it as I/N, with I from 1 to N.")
    session = Session(output.value, yes, verbose)
    with session.working():
        verdict = tfmigrate.check(
            paths or (),
            run or (),
            against=against,
            changed=changed,
            strict=strict,
            baseline=baseline,
            update_baseline=update,
            min_speedup=min_speedup,
            shard=(int(number), int(count)),
            budget=budget,
            python=python,
            allow_network=allow_network or (),
            force_exclude=force_exclude,
            jobs=jobs,
            pdb=pdb,
            dialogue=session,
        )
    session.report(verdict, paths or ())
    raise typer.Exit(int(not verdict.passed))


@app.command()
def scan(
    paths: Paths = None,
    strict: Annotated[
        bool, typer.Option("--strict", help="Fail on warnings too, and on a file that was skipped.")
    ] = False,
    force_exclude: ForceExclude = False,
    baseline: Baseline = None,
    update: Update = False,
    output: Formats = Format.text,
) -> None:
    """List what could be converted, what blocks the rest, and bugs in existing graphs. Runs nothing."""
    from tfmigrate.cli.session import Session

    # This process ends with the scan, and a collection afterwards would walk all that it has made.
    gc.disable()
    session = Session(output.value)
    survey = tfmigrate.scan(
        paths or (),
        strict=strict,
        baseline=baseline,
        update_baseline=update,
        force_exclude=force_exclude,
        dialogue=session,
    )
    gc.freeze()
    session.report(survey, paths or ())
    raise typer.Exit(int(not survey.passed))


@app.command()
def profile(
    paths: Paths = None,
    run: Runs = None,
    python: Python = None,
    allow_network: AllowNetwork = None,
    force_exclude: ForceExclude = False,
    budget: Budget = None,
    output: PlainFormats = PlainFormat.text,
    yes: Yes = False,
    verbose: Verbose = False,
) -> None:
    """Run the workload once, and show where its time goes and what converting could give."""
    from tfmigrate.cli.session import Session

    session = Session(output.value, yes, verbose)
    with session.working():
        result = tfmigrate.profile(
            paths or (),
            run or (),
            budget=budget,
            python=python,
            allow_network=allow_network or (),
            force_exclude=force_exclude,
            dialogue=session,
        )
    session.report_regions(result)


@app.command()
def explain(
    target: Annotated[
        str | None,
        typer.Argument(help="FILE:LINE, a function's name, or a rule's; leave it out for the list of rules."),
    ] = None,
    output: PlainFormats = PlainFormat.text,
) -> None:
    """Show which lines of a function or a loop can run in a graph and why, or say why a rule exists."""
    from tfmigrate.cli.session import Session
    from tfmigrate.commands import explanations

    rules = explanations.summaries()
    if target is not None and target not in rules:
        session = Session(output.value)
        session.report_regions(tfmigrate.explain(target, dialogue=session))
    elif output is not PlainFormat.text:
        raise CannotProceed("--format json is for FILE:LINE or a function's name; a rule has only its text.")
    elif target:
        print(explanations.as_markdown(target), end="")
    else:
        print("\n".join(f"{rule:20}{summary}" for rule, summary in rules.items()))


def _interrupt(*_: object) -> NoReturn:
    raise KeyboardInterrupt


def main() -> None:
    for number in signal.Signals:
        if number.name in ("SIGTERM", "SIGHUP"):  # Windows has only the first
            signal.signal(number, _interrupt)
    # Syntax trees are many small objects that last, and at Python's own pace of collection a sixth of the time goes to them.
    gc.set_threshold(100_000)
    try:
        app(prog_name="tfmigrate")
    except CannotProceed as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
    except OSError as error:
        print(f"error: {error.filename or 'cannot go on'}: {error.strerror or error}.", file=sys.stderr)
        sys.exit(2)
    except Exception as error:
        if os.environ.get("TFMIGRATE_TRACEBACK"):
            raise
        print(
            f"error: tfmigrate has a bug ({type(error).__name__}: {error}). Set TFMIGRATE_TRACEBACK=1 to see where.",
            file=sys.stderr,
        )
        sys.exit(2)
