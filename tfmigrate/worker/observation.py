"""What one run of a workload showed, as plain data: it is stored, and replayed without TensorFlow."""

from __future__ import annotations

from typing import Any, Literal, TypedDict

Work = Literal["dispatch", "compute", "input", "python"]
BlockKind = Literal["function", "loop", "steps"]
Gives = Literal["tensors", "object", "answer"]  # the last is a plain Python value


class SiteSeen(TypedDict):
    """An expression or a parameter that was evaluated."""

    path: str
    span: list[int]  # line, column, end line and end column, as `ast` counts them
    descriptions: list[Any]  # each a kind and its detail, from `describe.Describer`
    distinct: int  # how many values `tf.function` would have told apart
    changed: bool  # an array's contents differed between two evaluations
    length: int  # the longest first axis
    count: int


class _SometimesSeen(TypedDict, total=False):
    met_after: float  # the seconds until its tenth run, or its last, where that is over a second
    timeit_seconds: float  # of the statements under timeit that ran it
    in_threads: int  # its entries in other threads than the main one
    is_threaded: bool  # it had no others, so these are the ones that are counted and timed
    called_back: list[
        tuple[str, list[int]]
    ]  # of a model's steps: where each function starts that Keras called
    runs_left_out: float  # that it would still have made, had no loop been left early or stopped
    forced_eager: int  # its runs under `tf.config.run_functions_eagerly(True)`
    work: dict[Work, float]  # the seconds of the samples that found it running, by what was being done
    own_seconds: float  # of those that found no other function or loop running inside it


class BlockSeen(_SometimesSeen):
    """A function that was called, a loop that was entered, or a model's steps, which start where `compile` ends."""

    path: str
    start: list[int]  # line and column
    kind: BlockKind
    runs: int  # calls or iterations
    entries: int
    seconds: float
    ops: int
    longest: int  # the most iterations after one entry
    traced: bool
    taped: bool
    cap: int | None  # the iteration at which the loop was left early
    callers: list[tuple[str, int, bool]]  # path, line, and whether library code stood in between


class LineSeen(TypedDict):
    """The time that a line in a loop took."""

    path: str
    line: int
    seconds: float
    longest: float  # without a break, which is often a cost that comes only once


class CallTraced(TypedDict):
    """A call without a model that traced twice alike, and changed nothing."""

    gives: Gives
    draws: bool  # from TensorFlow's global seed
    has_open_shape: bool
    may_print: bool  # on a path that the trace did not take
    packages: list[str]  # beyond TensorFlow's own, whose code it runs
    classes: list[str]  # of the objects that it can reach, each by its last name
    fields: list[str]  # their attributes, less leading underscores


class CallSeen(TypedDict):
    """What a trial trace showed of a call: that it can be traced, or the `problem`."""

    path: str
    span: list[int]
    traced: CallTraced | None
    problem: str


class _SometimesObserved(TypedDict, total=False):
    calls: list[CallSeen]
    has_gpu: bool
    has_numpy_1: bool  # whose scalars meet a Python float in 64 bits
    had_processes: bool  # it started a pool of them, or one through `multiprocessing`
    seconds_sampled: float  # in all samples but those of probes
    seconds_sampled_in_loops: float


class Observation(_SometimesObserved):
    seconds: float
    seconds_left_out: float  # that it would still have taken, had no loop been left early or stopped
    has_length: bool  # or else those are a guess
    has_keras_2_optimizer: bool
    has_keras_2_layer: bool
    sites: list[SiteSeen]
    blocks: list[BlockSeen]
    lines: list[LineSeen]
