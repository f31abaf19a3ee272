"""Everything that crosses between tfmigrate and a worker, as JSON. Both sides import this, so it has no TensorFlow."""

from __future__ import annotations

from typing import Literal, TypedDict, Union

from .observation import CallSeen, Observation

OF_TENSORFLOW = ("tensorflow", "keras", "tf_keras", "tensorflow_probability")
WorkloadKind = Literal["script", "module", "code", "notebook", "launcher"]
ConfinementMethod = Literal["overlay", "landlock", "none"]  # the best first
Way = Literal["tcp", "udp", "unix", "name"]  # of reaching a server; the last looks its name up
# In a notebook's text, the keyword under which a magic's call lists what the magic reads.
MAGIC_USES = "tfmigrate_uses"
# "enough": the probe had what it came for. "retracing": it gave up on a region that was traced on most calls.
Ending = Literal["finished", "failed", "enough", "budget", "retracing"]
Variation = Literal[
    "a gradient taken from outside",
    "negated inputs",
    "inputs of zero",
    "inputs 100 times as large",
    "one more row",
    "one row",
    "no rows",
]
# A call of the workload has its number, counted from 1, and a call on varied inputs the variation's name.
# One of another thread has a digest of its inputs.
CallIndex = Union[int, str]
Part = Literal["inputs", "before", "outputs", "after"]


class Command(TypedDict):
    kind: WorkloadKind
    target: str
    arguments: list[str]
    cwd: str
    environment: dict[str, str]
    is_pytest: bool
    plugins: str  # a folder for the end of `sys.path`
    # What it changes in the environment before it imports TensorFlow; None until a trial has shown that.
    at_import: dict[str, str | None] | None


class Confinement(TypedDict):
    method: ConfinementMethod
    writable: list[str]  # folders that take real writes
    covered: list[str]  # folders whose writes an overlay takes
    sockets: list[str]  # that have to work under one
    tree: str  # the scratch copy, which an overlay shows at `root`
    root: str
    library: str  # the file of the Landlock package


class Variations(TypedDict):
    """What a function may be put through, beyond the workload's own calls."""

    taped: bool  # a caller takes gradients through it
    bounded: bool  # it ends whatever its inputs are
    has_layers: bool
    changes_python: (
        bool  # it draws or stores in Python, which a change may move to the other side of an error
    )


class ProbeSite(TypedDict):
    """Where a region's probe goes: around the function defined at `first`, around lines `first` to `last`, around
    each call of `tf.function` that ends at one of `wrappers`, or around each step of Keras's own loops: those of the
    model that is compiled in lines `first` to `last`, or without these, of any."""

    id: str
    path: str
    kind: Literal["function", "statements", "wrappers", "keras"]
    first: int
    last: int
    column: int
    under: int  # decorators that the probe stays outside of, counted from the innermost
    wrappers: list[tuple[str, int, int]]
    inputs: list[str]
    outputs: list[str]
    local: list[str]  # those inputs and outputs that the statements' own scope can rebind
    calls: int  # in the baseline
    is_threaded: bool  # its calls come from other threads
    is_varied_inside: (
        bool  # a call from another region is eager in both versions, so its inputs can be varied
    )
    variations: Variations


class TimeitSpan(TypedDict):
    """Lines of a notebook under `%timeit` or `%%timeit`."""

    path: str
    first: int
    last: int
    setup: str


class TrainingLoop(TypedDict):
    """A loop that can reach a gradient tape. Each is known by its path and line."""

    place: tuple[str, int]
    tapes: list[tuple[str, int]]  # it goes on until they have run
    later: list[tuple[str, int]]  # those that can come after it, for which it is left early


class EagerModel(TypedDict):
    """A call of `compile` after which Keras runs its steps eagerly."""

    path: str
    first: int  # line
    end: list[int]  # line and column


class ObserveSettings(TypedDict):
    mode: Literal["observe"]
    observed: list[str]
    awaited: list[tuple[str, int]]  # lines that a long run has to get to before it is stopped
    leaves_loops: bool  # to get to them; otherwise a run is stopped unless it will end within `patience`
    patience: float
    training_loops: list[TrainingLoop]
    eager_models: list[EagerModel]
    seconds: float


class TraceSettings(TypedDict):
    mode: Literal["trace"]
    calls: list[tuple[str, list[int]]]  # each by its path and span
    seconds: float


class PoolSettings(TypedDict):
    """Which random ops read from the pool, beyond the stateful ones without a seed of their own."""

    stateless: bool
    op_seeds: bool


class RecordSettings(TypedDict):
    mode: Literal["record"]
    reference: str | None  # the folder of the recording to follow
    stop_at: dict[str, int] | None  # how many calls of each region that one had made when it stopped
    first_calls: dict[str, int]  # of the regions whose recording starts later than their first
    nudge: bool
    pool: PoolSettings
    open_ended: bool  # the baseline was cut short
    seconds: float
    vary_seconds: float


class _SometimesWatched(TypedDict, total=False):
    is_delayed: bool  # it pauses at some calls, which shows what depends on a real clock


class WatchSettings(_SometimesWatched):
    mode: Literal["watch"]
    guarded: list[
        tuple[str, int, int]
    ]  # a graph function's path, and the lines between which its code starts
    stop_at_stale: bool
    pool: PoolSettings | None
    nudge: int | None  # the seed of the nudges, in a control
    seconds: float | None  # after the first call, until it may stop or leave a loop that the baseline left
    limit: float


class TimeSettings(TypedDict):
    mode: Literal["time"]
    socket: str
    device: str


class ClockSettings(TypedDict):
    mode: Literal["clock"]
    seconds: float  # of steady running, after which it is stopped


class PlainSettings(TypedDict):
    """No probe. Under "debug", the terminal is the user's and a failure opens a debugger."""

    mode: Literal["plain", "debug"]


Settings = Union[
    ObserveSettings, TraceSettings, RecordSettings, WatchSettings, TimeSettings, ClockSettings, PlainSettings
]


class Job(TypedDict):
    command: Command
    confinement: Confinement
    gate: str  # the socket on which to ask before reaching a server; `@` starts an abstract one
    root: str  # where the trial sees its copy
    real_root: str
    files: dict[str, str]  # the project's name for each file of the scratch copy
    sites: list[ProbeSite]
    caps: list[tuple[str, int, int]]  # a loop's path and line, and the iteration at which it is left
    added_variables: list[tuple[str, int]]
    undecorated: list[tuple[str, int, int]]
    graph_types: bool
    eager_keras: bool
    timeit_spans: list[TimeitSpan]
    repeats: list[int] | None  # how often the baseline ran each statement under timeit, in order
    settings: Settings


class Error(TypedDict):
    type: str
    message: str
    in_tracing: bool
    frames: list[tuple[str, int]]  # the project's, outermost first
    tensors: list[tuple[str, str]]  # each that the failing line names, with its dtype and shape in words


class _Typed(TypedDict):
    type: str


class Leaf(_Typed, total=False):
    """One recorded value. A plain one has `value`. An array has the rest, and its bytes are in the file `arrays`."""

    value: str
    dtype: str
    shape: list[int]
    stored: str  # the dtype of the bytes
    digest: str
    is_nan: bool  # every element is
    at: int | None  # None where the reference has the same bytes


Leaves = dict[str, Leaf]


class RecordedCall(TypedDict):
    """One line of the file `calls`."""

    region: str
    index: CallIndex
    in_step: bool  # every call before it was recorded too, so both versions come to it in one state
    error: Error | None
    inputs: Leaves
    before: Leaves  # all variables
    outputs: Leaves
    after: Leaves
    position: int  # in the pool of random numbers
    text: list[tuple[int, int]]  # the bytes of stdout and of stderr that it wrote
    traces: int
    seconds: float


class Recorded(TypedDict):
    calls: dict[str, int]
    nested_calls: dict[str, int]  # inside the recorded calls of other regions
    text_end: int | None  # where the workload's own stdout ends
    retraced: str | None  # the region for which the trial ended in "retracing"
    drew_in_a_graph: bool


class StaleValue(TypedDict):
    """A value that a trace read, and that has changed with no new trace."""

    region: str
    call: int
    last_call: int  # at which it was found changed once more
    label: str
    change: tuple[str, str] | None  # what it was and is


class Watched(TypedDict):
    calls: dict[str, int]
    guarded: dict[str, int]
    stale: list[StaleValue]
    left_a_loop: bool


class Clocked(TypedDict):
    seconds: float
    once: float  # before the first call of a region, and in calls that traced
    calls: dict[str, int]  # of each region, outside every graph
    spent: dict[str, float]  # in each region, outside every other


class ProbeResult(TypedDict, total=False):
    observation: Observation
    traced: list[CallSeen]
    recorded: Recorded
    watched: Watched
    clocked: Clocked
    final: dict[str, list[Leaf]]  # the variables at the end, by name and shape, in order of creation


class Result(TypedDict):
    ending: Ending
    error: Error | None
    device: str
    import_seconds: float  # of Python's start and TensorFlow's import, which a forked trial is spared
    peak_bytes: int
    stream_bytes: dict[str, int]  # of stdout and stderr, as the workload ended
    repeats: list[int]
    probe: ProbeResult


class Turn(TypedDict):
    """One side of a race runs until it has made this many calls, or this much time has passed."""

    calls: float
    seconds: float
    is_shared: bool  # the other sides run meanwhile


class Sample(TypedDict):
    region: str
    seconds: float
    traces: int
    cold: bool  # the first of a turn, which finds the caches as the other side left them
    builds: bool  # it made variables, as the first use of a layer or an optimizer does
    in_graphs: float  # seconds for which a graph ran
    in_callbacks: float  # seconds for which a graph called back into Python


class Question(TypedDict):
    """May this process reach a server? The answer is `y`, `?` if nobody is there now, or nothing."""

    pid: int
    way: Way
    host: str
    port: int | None
    found: list[str]  # the addresses that the name turned out to have
    place: tuple[str, int] | None


class Ready(TypedDict):
    event: Literal["ready"]
    problem: str | None


class Started(TypedDict):
    event: Literal["started"]
    pid: int


class Ended(TypedDict):
    event: Literal["ended"]
    pid: int
    status: int


# The other way, a server is sent nothing but the folders of jobs.
ServerEvent = Union[Ready, Started, Ended]
