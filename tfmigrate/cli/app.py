"""The commands and their flags. Nothing heavy is imported until a command runs."""

from __future__ import annotations

import os
import signal
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated, NoReturn

import typer

from tfmigrate import __version__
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


Paths = Annotated[
    list[Path] | None, typer.Argument(help="Files, notebooks or folders.  [default: .]", show_default=False)
]
Runs = Annotated[
    list[str] | None,
    typer.Option("--run", metavar="CMD", help="A workload, as you would type it. Repeatable."),
]
Budget = Annotated[
    float | None,
    typer.Option(metavar="SECONDS", min=1, help="Bounds each run of a workload.  [default: 300]"),
]
Python = Annotated[
    str | None,
    typer.Option(
        metavar="PATH", help="The interpreter for notebooks and `python`.  [default: the project's]"
    ),
]
ForceExclude = Annotated[bool, typer.Option("--force-exclude", help="Apply `exclude` to named files too.")]
Formats = Annotated[Format, typer.Option("--format", help="What goes to stdout.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Agree to run the scripts found in a folder.")]
Verbose = Annotated[bool, typer.Option("--verbose", "-v", help="Show TensorFlow's log and every finding.")]
Debug = Annotated[bool, typer.Option("--pdb", help="Open a debugger where the workload fails.")]
Baseline = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE", help="Fail only on findings that are not in this file. A missing one is written."
    ),
]
Update = Annotated[bool, typer.Option("--update-baseline", help="Accept today's findings into the baseline.")]
Jobs = Annotated[
    int, typer.Option("--jobs", "-j", min=1, help="Workloads to run at once. Timing always runs alone.")
]


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"tfmigrate {__version__}")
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
    from tfmigrate.cli import commands

    flags = {
        "runs": tuple(run or ()),
        "python": python,
        "force_exclude": force_exclude,
        "min_speedup": min_speedup,
        "budget": budget,
        "horizon": horizon,
        "jobs": jobs,
    }
    flags |= {
        "xla": False if no_xla else None,
        "verify": not no_verify,
        "only": tuple(only or ()),
        "debug": pdb,
    }
    session = commands.Session(paths, flags, output.value, yes, verbose)
    raise typer.Exit(commands.convert(session, write, interactive, html, not no_cache))


@app.command()
def check(
    paths: Paths = None,
    run: Runs = None,
    python: Python = None,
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
    from tfmigrate.cli import commands

    number, _, count = shard.partition("/")
    if not (number.isdecimal() and count.isdecimal() and 1 <= int(number) <= int(count)):
        raise CannotProceed(f"--shard {shard}: give it as I/N, with I from 1 to N.")
    flags = {
        "runs": tuple(run or ()),
        "budget": budget,
        "jobs": jobs,
        "python": python,
        "force_exclude": force_exclude,
        "shard": (int(number), int(count)),
        "debug": pdb,
    }
    session = commands.Session(paths, flags, output.value, yes, verbose)
    raise typer.Exit(
        commands.check(session, against, changed, strict, min_speedup, commands.baseline(baseline, update))
    )


@app.command()
def scan(
    paths: Paths = None,
    strict: Annotated[bool, typer.Option("--strict", help="Fail on warnings too.")] = False,
    force_exclude: ForceExclude = False,
    baseline: Baseline = None,
    update: Update = False,
    output: Formats = Format.text,
) -> None:
    """List what could be converted, what blocks the rest, and bugs in existing graphs. Runs nothing."""
    from tfmigrate.cli import commands

    session = commands.Session(paths, {"force_exclude": force_exclude}, output.value)
    raise typer.Exit(commands.scan(session, strict, commands.baseline(baseline, update)))


@app.command()
def explain(
    rule: Annotated[str | None, typer.Argument(help="A rule's name; leave it out for the list.")] = None,
) -> None:
    """Say why a rule exists, with a before and after."""
    from tfmigrate.cli import commands

    commands.explain(rule)


def _interrupt(*_: object) -> NoReturn:
    raise KeyboardInterrupt


def main() -> None:
    for number in signal.Signals:
        if number.name in ("SIGTERM", "SIGHUP"):  # Windows has only the first
            signal.signal(number, _interrupt)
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
