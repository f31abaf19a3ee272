"""How the turns of a counting loop are cut into chunks."""

from __future__ import annotations

import ast
from dataclasses import dataclass

from tfmigrate.analysis.program import flow
from tfmigrate.analysis.state.region import Region
from tfmigrate.rewrite import naming, text
from tfmigrate.rewrite.edit import Draft, Splice

USUAL_SIZE = 100
_PERIODS = range(10, 2001)


@dataclass(frozen=True)
class Schedule:
    """`last` runs only in the last turn of a chunk, so it sees the program's state as it always did."""

    region: Region
    start: str
    limit: str
    size: int = USUAL_SIZE
    size_text: str = str(USUAL_SIZE)
    first: str = ""  # where the first chunk would start, were it a whole one
    last: ast.If | None = None

    def header(self) -> tuple[list[str], str]:
        """The lines that open the loop over chunks, and the name of one chunk's range."""
        module, size = self.region.module, self.size_text
        first = naming.function(module, (), "first_step", "chunk_start")
        turns = naming.function(module, (), "chunk", "chunk_steps")
        indent, step = text.indent_of(module, self.region.node), text.indent_step(module)
        start = f"max({first}, {self.start})" if self.first else first
        lines = (
            [f"# Each chunk ends with a step for which {module.text_of(self.last.test)}."]
            if self.last
            else []
        )
        lines.append(f"for {first} in range({self.first or self.start}, {self.limit}, {size}):")
        lines.append(f"{step}{turns} = range({start}, min({first} + {size}, {self.limit}))")
        lines += [f"{step}if not {turns}:", f"{step}{step}break"] * bool(self.first)
        return [indent + line for line in lines], turns

    def only_counted(self) -> Splice:
        """The same loop with only its counting changed, to be compared with its chunked form a chunk at a time."""
        module, loop = self.region.module, self.region.loop
        assert isinstance(loop, ast.For)
        lines, turns = self.header()
        indent = text.indent_of(module, loop.body[0])
        lines.append(f"{indent}for {module.text_of(loop.target)} in {turns}:")
        lines += [
            line for s in loop.body for line in text.shifted(module, s, indent + text.indent_step(module))
        ]
        return Draft().lines(module, loop.lineno, text.last_line(loop), lines).splices[0]


def of(region: Region, is_aligned: bool = False) -> Schedule | None:
    """For `for step in range(…)`, if no turn can cut the loop short."""
    module, loop = region.module, region.loop
    match loop:
        case ast.For(ast.Name(name), ast.Call(ast.Name("range"), [*start, limit], []) as call, body, []):
            is_plain = not any(isinstance(n, ast.Call) for argument in call.args for n in ast.walk(argument))
            is_steady = not (flow.reads(call) | {name}) & flow.binds(*body) and not any(map(flow.jumps, body))
            has_lines = (
                all(text.owns_lines(module, s) for s in (loop, *body)) and loop.lineno < body[0].lineno
            )
            if len(start) < 2 and is_plain and is_steady and has_lines:
                found = Schedule(region, module.text_of(start[0]) if start else "0", module.text_of(limit))
                return (
                    next(filter(None, (_aligned(found, name, s) for s in body)), None)
                    if is_aligned
                    else found
                )
    return None


def _aligned(plain: Schedule, counter: str, statement: ast.stmt) -> Schedule | None:
    """To `if step % period == 0` or `if (step + 1) % period == 0`."""
    region = plain.region
    match statement:
        case ast.If(ast.Compare(ast.BinOp(count, ast.Mod(), period), [ast.Eq()], [ast.Constant(0)]), _, []):
            offset = {counter: 0, f"{counter} + 1": 1}.get(ast.unparse(count))
        case _:
            return None
    size, written = region.analysis.value_of(region.module, period).constant, region.module.text_of(period)
    is_global = isinstance(period, ast.Name) and region.scope.lookup(period.id) is region.module.scope
    if offset is None or plain.start not in ("0", "1") or type(size) is not int or size not in _PERIODS:
        return None
    if not is_global and not isinstance(period, ast.Constant):
        return None
    first = {("0", 0): f"1 - {written}" if is_global else str(1 - size), ("1", 1): "0"}.get(
        (plain.start, offset), ""
    )
    return Schedule(region, plain.start, plain.limit, size, written, first, statement)
