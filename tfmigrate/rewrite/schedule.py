"""How the iterations of a counting loop are cut into chunks."""

from __future__ import annotations

import ast
from dataclasses import dataclass, replace

from tfmigrate.analysis.program import flow
from tfmigrate.analysis.state.region import Region
from tfmigrate.rewrite import naming
from tfmigrate.rewrite.code import Comment, Part, code
from tfmigrate.rewrite.edit import Draft, Edit

USUAL_SIZE = 100
_PERIODS = range(10, 2001)
_CHUNKS = """\
for {first} in range({earliest}, {limit}, {size}):
    {chunk} = range({start}, min({first} + {size}, {limit}))
    {body}"""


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

    @property
    def chunk(self) -> str:
        """The name of one chunk's range."""
        return naming.function(self.region.module, (), "chunk", "chunk_steps")

    def over_chunks(self, body: list[Part]) -> list[Part]:
        """The loop over chunks."""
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

    def over_steps(self, body: list[Part]) -> Part:
        return code("for {step} in {chunk}:\n    {body}", step=self.loop.target, chunk=self.chunk, body=body)

    def only_counted(self) -> Edit:
        """The same loop with only its counting changed, to be compared with its chunked form a chunk at a time."""
        chunks = self.over_chunks([self.over_steps([*self.loop.body])])
        return Draft(self.region.module).replace(self.loop, *chunks).edit()


def of(region: Region, is_aligned: bool = False) -> Schedule | None:
    """For `for step in range(…)`, if no iteration can cut the loop short."""
    match region.loop:
        case ast.For(ast.Name(name), ast.Call(ast.Name("range"), [*start, limit], []), body, []) as loop:
            if len(start) > 1 or not _is_steady(loop, name):
                return None
            plain = Schedule(region, loop, start[0] if start else 0, limit)
            if not is_aligned:
                return plain
            return next(filter(None, (_aligned(plain, name, statement) for statement in body)), None)
    return None


def _is_steady(loop: ast.For, counter: str) -> bool:
    """Its bounds can be read again for each chunk, and its body leaves them and the counter alone."""
    if sum(isinstance(node, ast.Call) for node in ast.walk(loop.iter)) > 1 or any(map(flow.jumps, loop.body)):
        return False
    return flow.binds(*loop.body).isdisjoint({counter, *flow.reads(loop.iter)})


def _aligned(plain: Schedule, counter: str, statement: ast.stmt) -> Schedule | None:
    """To `if step % period == 0` or `if (step + 1) % period == 0`."""
    match statement:
        case ast.If(ast.Compare(ast.BinOp(count, ast.Mod(), period), [ast.Eq()], [ast.Constant(0)]), _, []):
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
        case ast.BinOp(ast.Name(name), ast.Add(), ast.Constant(1)) if name == counter:
            return 1
    return None


def _size(region: Region, period: ast.expr) -> int | None:
    """Of a period that is a number or a global constant."""
    is_global = isinstance(period, ast.Name) and region.scope.lookup(period.id) is region.module.scope
    size = region.analysis.value_of(region.module, period).constant
    is_constant = is_global or isinstance(period, ast.Constant)
    return size if is_constant and type(size) is int and size in _PERIODS else None
