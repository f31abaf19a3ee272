"""How the iterations of a counting loop are cut into chunks."""

from __future__ import annotations

import ast
from dataclasses import dataclass, replace

from tfmigrate.analysis.program import flow
from tfmigrate.analysis.state import counting, spelling
from tfmigrate.analysis.state.region import Region
from tfmigrate.levers.chunks import early_stops, windows
from tfmigrate.rewrite import naming
from tfmigrate.rewrite.code import Comment, Part, Verbatim, call, code
from tfmigrate.rewrite.edit import Draft, Edit
from tfmigrate.rewrite.refusal import Refusal, refusing

USUAL_SIZE = 100
_PERIODS = range(10, 2001)
_CHUNKS = """\
for {first} in range({earliest}, {limit}, {size}):
    {chunk} = range({start}, min({first} + {size}, {limit}))
    {body}"""
_WHOLE_BATCHES = "{whole} = [{step} for {step} in {steps} if {end} <= {length}]"
_CHUNKS_OF_BATCHES = "{chunks} = [{whole}[{at} : {at} + {size}] for {at} in range(0, len({whole}), {size})]"
_SHORT_BATCHES = "{chunks} += [[{step}] for {step} in {steps}[len({whole}) :]]"


@dataclass(frozen=True)
class Schedule:
    """`last` runs only in the last iteration of a chunk, so it sees the program's state as it always did."""

    region: Region
    loop: ast.For
    start: ast.expr | int
    limit: ast.expr
    size: int = USUAL_SIZE
    written_size: Part = USUAL_SIZE
    earliest: Part | None = None  # where the first chunk would start, were it a whole one
    last: ast.If | None = None
    stop: ast.If | None = None  # which ends in `break`
    batches: windows.Windows | None = None

    @property
    def chunk(self) -> str:
        """The name of one chunk's range."""
        return naming.function(self.region.module, (), "chunk", "chunk_steps")

    def over_chunks(self, draft: Draft, body: list[Part]) -> Draft:
        """Put a loop over chunks in the loop's place."""
        if self.batches:
            *cutting, loop = self._over_batches(self.batches, body)
            return draft.before(self.loop, *cutting).replace(self.loop, loop)
        return draft.replace(self.loop, *self._over_counts(body))

    def _over_counts(self, body: list[Part]) -> list[Part]:
        first = naming.function(self.region.module, (), "first_step", "chunk_start")
        earliest: Part = self.start
        start: Part = first
        if self.earliest is not None:
            earliest, start = self.earliest, code("max({first}, {start})", first=first, start=self.start)
            body = [code("if not {chunk}:\n    break", chunk=self.chunk), *body]
        holes = {"first": first, "earliest": earliest, "start": start, "limit": self.limit}
        loop = code(_CHUNKS, size=self.written_size, chunk=self.chunk, body=body, **holes)
        if self.last is None:
            return [loop]
        return [Comment(f"Each chunk ends with a step for which {ast.unparse(self.last.test)}."), loop]

    def _over_batches(self, batches: windows.Windows, body: list[Part]) -> list[Part]:
        module = self.region.module
        lengths = [call("len", [array]) for array in batches.arrays]
        holes: dict[str, Part] = {
            "whole": naming.function(module, (), "whole", "whole_batches"),
            "chunks": naming.function(module, (), "chunks", "step_chunks"),
            "step": self.loop.target,
            "steps": self.loop.iter,
        }
        length = call("min", lengths) if len(lengths) > 1 else lengths[0]
        return [
            Comment("Only batches of one size stack, so a short one is a chunk of its own."),
            code(_WHOLE_BATCHES, end=Verbatim(batches.end), length=length, **holes),
            code(_CHUNKS_OF_BATCHES, at=naming.function(module, (), "k", "at"), size=self.size, **holes),
            code(_SHORT_BATCHES, **holes),
            code("for {chunk} in {chunks}:\n    {body}", chunk=self.chunk, body=body, **holes),
        ]

    def over_steps(self, body: list[Part]) -> Part:
        return code("for {step} in {chunk}:\n    {body}", step=self.loop.target, chunk=self.chunk, body=body)

    def only_counted(self) -> Edit:
        """The same loop with only its counting changed, to be compared with its chunked form a chunk at a time."""
        steps = self.over_steps([*self.loop.body])
        if self.stop:
            pattern = "for {step} in {chunk}:\n    {body}\nelse:\n    continue\nbreak"
            steps = code(pattern, step=self.loop.target, chunk=self.chunk, body=self.loop.body)
        return self.over_chunks(Draft(self.region.module), [steps]).edit()


@refusing
def of(region: Region, is_aligned: bool = False, size: int = USUAL_SIZE) -> Schedule:
    """For `for step in range(…)`, whose body leaves the counter and the bounds alone."""
    loop, module = region.loop, region.module
    count = counting.of_range(region, module, loop.iter) if isinstance(loop, ast.For) else None
    if (
        not isinstance(loop, ast.For)
        or not isinstance(loop.target, ast.Name)
        or not count
        or count.is_of_tensors
        or loop.orelse
    ):
        raise Refusal(module, region.node, "It is no loop over a `range`.")
    name, bounds, body, stop = loop.target.id, count.bounds, loop.body, early_stops.only_exit(loop)
    if flow.binds(*body) & {name, *flow.reads(loop.iter)} or (any(map(flow.jumps, body)) and not stop):
        raise Refusal(module, loop, "It changes its own count, or has more than one way out.")
    plain = Schedule(region, loop, bounds[0] if bounds[1:] else 0, bounds[:2][-1], size, size, stop=stop)
    calls = [
        ast.unparse(node.func) for bound in bounds for node in ast.walk(bound) if isinstance(node, ast.Call)
    ]
    batches = windows.of(loop)
    if batches and getattr(plain.start, "value", plain.start) == 0 and set(calls) <= {"len"}:
        if not is_aligned:
            return replace(plain, batches=batches)
    elif calls or len(bounds) > 2:
        raise Refusal(module, loop.iter, "{code} would be computed again for each chunk.")
    elif not is_aligned:
        return plain
    elif aligned := next(filter(None, (_aligned(plain, name, statement) for statement in body)), None):
        return aligned
    raise Refusal(module, loop, "No `if step % period == 0` shows where a chunk may end.")


def _aligned(plain: Schedule, counter: str, statement: ast.stmt) -> Schedule | None:
    """To `if step % period == 0` or `if (step + 1) % period == 0`."""
    if not isinstance(statement, ast.If) or statement.orelse:
        return None
    match [pair for pair in spelling.comparisons(statement.test, ast.Eq) if flow.whole_number(pair[1]) == 0]:
        case [(ast.BinOp(count, ast.Mod(), period), _)]:
            offset, size = _offset(count, counter), _size(plain.region, period)
        case _:
            return None
    start = getattr(plain.start, "value", plain.start)
    if offset is None or size is None or start not in (0, 1):
        return None
    earliest: Part | None = None
    if start == offset == 0:
        earliest = code("1 - {period}", period=period) if isinstance(period, ast.Name) else 1 - size
    elif start == offset == 1:
        earliest = 0
    return replace(plain, size=size, written_size=period, earliest=earliest, last=statement)


def _offset(count: ast.expr, counter: str) -> int | None:
    match count:
        case ast.Name(name) if name == counter:
            return 0
        case ast.BinOp(ast.Name(name), ast.Add(), ast.Constant(1)) | ast.BinOp(
            ast.Constant(1), ast.Add(), ast.Name(name)
        ) if name == counter:
            return 1
    return None


def _size(region: Region, period: ast.expr) -> int | None:
    """Of a period that is a number or a global constant."""
    is_global = isinstance(period, ast.Name) and region.scope.lookup(period.id) is region.module.scope
    size = region.analysis.value_of(region.module, period).constant
    is_constant = is_global or isinstance(period, ast.Constant)
    return size if is_constant and type(size) is int and size in _PERIODS else None
