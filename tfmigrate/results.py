"""What a command found, in the user's terms. The only types that reports see."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, get_args

Evidence = Literal["workload", "generated inputs", "unverified"]
# From the most to the least. "partly": some of it could not be. "no": it was not attempted.
EndCompared = Literal["yes", "partly", "only nan", "too long", "no"]
WhyNot = Literal[
    "format",
    "other contents",
    "rounding",
    "unrepeatable",
    "too large",
    "no twin",
    "progress bar",
    "shared",
    "too long",
    "other threads",
    "other processes",
]
Side = Literal["graph", "python", "both"]  # where a line runs once its region is converted
Bound = Literal["dispatch", "compute", "input", "python"]


@dataclass(frozen=True, order=True)
class Place:
    """A position in a file. In a notebook, `line` counts from the top of `cell`."""

    path: str
    cell: int
    line: int
    column: int = 1

    def __str__(self) -> str:
        cell = f":cell {self.cell}" if self.cell else ""
        return f"{self.path}{cell}:{self.line}:{self.column}"


@dataclass(frozen=True)
class Finding:
    """Why some code stays eager, or what is wrong with a graph that the project has.

    `witness` is the second place that an error names. `code` is the statement at fault, by which a baseline knows it.
    `via` holds the calls that lead from the region to `place`, and `share` is the part of the run that it keeps eager.
    """

    place: Place
    region: str
    rule: str
    message: str
    advice: str = ""
    witness: Place | None = None
    code: str = ""
    via: tuple[Place, ...] = ()
    share: float = 0.0


@dataclass(frozen=True)
class Timing:
    """Seconds are per call, in the steady state; `low` and `high` bound the speedup at 95%."""

    eager_seconds: float
    graph_seconds: float
    low: float
    high: float
    tracing_seconds: float
    traces: int
    samples: int
    callback_seconds: float = 0.0  # of `graph_seconds`
    part_in_shell: float = 0.0  # of a converted call, in which no graph runs

    @property
    def speedup(self) -> float:
        return self.eager_seconds / self.graph_seconds

    @property
    def break_even(self) -> float:
        """Calls after which the time saved has paid for tracing."""
        saved = self.eager_seconds - self.graph_seconds
        return math.ceil(self.tracing_seconds / saved) if saved > 0 else math.inf


@dataclass(frozen=True)
class NotCompared:
    """A file, a stream, variables or calls, all or part of which verification had to leave out."""

    what: str
    why: WhyNot


@dataclass(frozen=True)
class Coverage:
    """How much of the workloads' runs the verification of one region saw."""

    calls_compared: int = 0
    inputs_varied: int = 0
    calls_nan: int = 0  # further calls, which gave only NaN on both sides
    calls_guarded: int = 0
    end_compared: EndCompared = "no"
    not_compared: tuple[NotCompared, ...] = ()

    def plus(self, other: Coverage) -> Coverage:
        return Coverage(
            self.calls_compared + other.calls_compared,
            self.inputs_varied + other.inputs_varied,
            self.calls_nan + other.calls_nan,
            self.calls_guarded + other.calls_guarded,
            max(self.end_compared, other.end_compared, key=get_args(EndCompared).index),
            tuple(dict.fromkeys(self.not_compared + other.not_compared)),
        )


@dataclass(frozen=True)
class Conversion:
    """A change that is in the diff."""

    place: Place
    region: str
    steps: tuple[str, ...]
    notes: tuple[str, ...]
    evidence: Evidence
    coverage: Coverage = Coverage()
    share: float = 0.0
    timing: Timing | None = None
    repairs_bug: bool = False
    is_partial: bool = False  # most of the region's work stays eager
    is_served: bool = False  # other threads call it, as a server's do, so each call's delay counts
    id: str = ""
    levers: tuple[str, ...] = ()
    sequel_levers: tuple[str, ...] = ()  # of a second change that builds on the first
    diff: str = ""  # this change alone, for reading


@dataclass(frozen=True)
class Unreached:
    place: Place
    region: str
    calls_in_threads: int = 0
    had_processes: bool = False  # the workload started some, and it may have run there


@dataclass(frozen=True)
class Cost:
    """A line outside every graph that takes a notable share of the run."""

    place: Place
    code: str
    share: float


@dataclass(frozen=True)
class RegionTime:
    """A converted region's part of a forecast, less that of the other converted regions inside it."""

    place: Place
    region: str
    seconds_before: float
    seconds_after: float


@dataclass(frozen=True)
class Forecast:
    """The wall clock of a workload's own command. `is_measured` says that the converted run was timed to its end."""

    command: str
    seconds_before: float
    seconds_after: float
    is_measured: bool
    regions: tuple[RegionTime, ...] = ()
    seconds_break_even: float | None = None  # a run of the original that is shorter than this gets slower
    has_length: bool = True  # or else the seconds are those of as much of it as the horizon holds


@dataclass(frozen=True)
class FileChange:
    """`path` is relative to the project root."""

    path: str
    before: bytes
    after: bytes


@dataclass(frozen=True)
class Outcome:
    """Everything that `convert` has to say. Bytes of `diff` that are not UTF-8 are escaped as surrogates."""

    conversions: tuple[Conversion, ...] = ()
    kept_eager: tuple[Finding, ...] = ()
    bugs: tuple[Finding, ...] = ()
    suspicions: tuple[Finding, ...] = ()
    unreached: tuple[Unreached, ...] = ()
    costs: tuple[Cost, ...] = ()
    files: tuple[FileChange, ...] = ()
    warnings: tuple[str, ...] = ()
    device: str = ""
    workloads: tuple[Forecast, ...] = ()
    ran_out: bool = False  # of its budget
    was_declined: bool = False  # every change was, in a review
    root: str = ""  # of the project
    diff: str = ""
    lines_added: int = 0
    lines_removed: int = 0

    @property
    def overall_speedup(self) -> float | None:
        """Of the workload that gains most. With no forecast, Amdahl's law over the timed regions."""
        if self.workloads:
            return max(own.seconds_before / own.seconds_after for own in self.workloads)
        timed = [(c.share, c.timing.speedup) for c in self.conversions if c.timing]
        if not timed:
            return None
        scale = max(1.0, sum(share for share, _ in timed))
        return 1 / (1 - sum(share / scale * (1 - 1 / speedup) for share, speedup in timed))


@dataclass(frozen=True)
class Candidate:
    """A region that analysis alone finds convertible."""

    place: Place
    region: str
    steps: tuple[str, ...]


@dataclass(frozen=True)
class Survey:
    """Everything that `scan` has to say."""

    candidates: tuple[Candidate, ...]
    blocked: tuple[Finding, ...]
    bugs: tuple[Finding, ...]
    warnings: tuple[str, ...]
    files: int
    suspicions: tuple[Finding, ...] = ()  # what may be a bug
    strict: bool = False
    accepted: int = 0  # findings that the baseline holds
    skipped: int = 0  # files that could not be read

    @property
    def passed(self) -> bool:
        return not self.bugs and not (self.strict and (self.suspicions or self.skipped))


@dataclass(frozen=True)
class Checked:
    place: Place
    region: str
    coverage: Coverage
    timing: Timing | None = None


@dataclass(frozen=True)
class Verdict:
    """Everything that `check` has to say."""

    checked: tuple[Checked, ...] = ()
    failures: tuple[Finding, ...] = ()
    unreached: tuple[Unreached, ...] = ()
    warnings: tuple[str, ...] = ()
    strict: bool = False
    is_empty_by_request: bool = False  # `--changed` or `--shard` left nothing to do
    suspicions: tuple[Finding, ...] = ()
    accepted: int = 0
    skipped: int = 0
    differed: int = 0  # graphs that were compared and differed, accepted or not

    @property
    def is_exercised(self) -> bool:
        return bool(self.checked or self.differed) or self.is_empty_by_request

    @property
    def passed(self) -> bool:
        has_warnings = self.unreached or self.suspicions or self.skipped
        return self.is_exercised and not self.failures and not (self.strict and has_warnings)


@dataclass(frozen=True)
class HotRegion:
    """`share` includes what it calls. `most_speedup` is the whole run's, were all its dispatch to take no time."""

    place: Place
    region: str
    share: float
    calls: int  # or iterations
    ops_per_call: float
    bound: Bound
    parts: Mapping[Bound, float]  # of its own share
    most_speedup: float
    is_graph: bool


@dataclass(frozen=True)
class Profile:
    """Everything that `profile` has to say. The hottest region comes first."""

    regions: tuple[HotRegion, ...]
    seconds: float  # that were watched
    device: str
    warnings: tuple[str, ...]


@dataclass(frozen=True)
class SourceLine:
    place: Place
    code: str
    side: Side | None = None  # none for a header, a comment or a blank line
    share: float = 0.0  # of the last run, without the project's functions that it calls


@dataclass(frozen=True)
class Blocker:
    """`chain` leads from the region's own line to the root cause. Without that, `frees` would run in a graph."""

    finding: Finding
    chain: tuple[SourceLine, ...]
    frees: tuple[Place, ...]


@dataclass(frozen=True)
class Explanation:
    """Everything that `explain` has to say of a region."""

    place: Place
    region: str
    lines: tuple[SourceLine, ...]
    steps: tuple[str, ...] = ()
    blockers: tuple[Blocker, ...] = ()
    bugs: tuple[Finding, ...] = ()
    suspicions: tuple[Finding, ...] = ()
    notes: tuple[str, ...] = ()


Result = Outcome | Survey | Verdict
