"""The observer's probes: one on each expression, function and loop, and the tallies that they fill."""

from __future__ import annotations

import ast
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

from .observation import BlockKind, BlockSeen, SiteSeen, Work
from .syntax import at, break_unless, probe_call, within


@dataclass
class Site:
    """An expression or a parameter."""

    path: str
    span: list[int]
    count: int = 0
    descriptions: set[Any] = field(default_factory=set)
    keys: set[Any] = field(default_factory=set)
    array: tuple[Callable[[], Any], int] = (lambda: None, 0)  # the last that it gave, with its checksum
    is_changed: bool = False  # one array was seen with two contents
    longest: int = 0
    # A new object can take the address, and so the key, of a dead one.
    owners: dict[int, weakref.ref[Any]] = field(default_factory=dict)

    def seen(self) -> SiteSeen:
        return SiteSeen(
            path=self.path,
            span=self.span,
            descriptions=sorted(self.descriptions, key=repr),
            distinct=len(self.keys),
            changed=self.is_changed,
            length=self.longest,
            count=self.count,
        )


@dataclass
class InThreads:
    """A function's calls from other threads. `seconds` are those in which at least one was under way."""

    runs: int = 0
    seconds: float = 0.0
    ops: int = 0
    under_way: int = 0
    since: float = 0.0


@dataclass
class Block:
    """A function or a loop. `runs` counts calls or iterations."""

    path: str
    start: list[int]
    kind: BlockKind
    runs: int = 0
    entries: int = 0
    seconds: float = 0.0
    ops: int = 0
    longest: int = 0
    traced: bool = False
    taped: bool = False
    forced_eager: int = 0
    in_threads: int = 0
    cap: int | None = None
    runs_left_out: float = 0.0
    met_after: float = 0.0
    timeit_seconds: float = 0.0
    length: int | None = None  # of what the loop last went over, if that can be told
    callers: set[tuple[str, int, bool]] = field(default_factory=set)
    work: dict[Work, float] = field(default_factory=dict)
    own_seconds: float = 0.0
    called_back: set[tuple[str, int, int]] = field(default_factory=set)
    threads: InThreads = field(default_factory=InThreads)

    def seen(self) -> BlockSeen:
        seen = BlockSeen(
            path=self.path,
            start=self.start,
            kind=self.kind,
            runs=self.runs,
            entries=self.entries,
            seconds=self.seconds,
            ops=self.ops,
            longest=self.longest,
            traced=self.traced,
            taped=self.taped,
            cap=self.cap,
            callers=sorted(self.callers),
        )
        if self.runs_left_out:
            seen["runs_left_out"] = self.runs_left_out
        if self.forced_eager:
            seen["forced_eager"] = self.forced_eager
        if self.in_threads:
            seen["in_threads"] = self.in_threads
        if self.threads.runs and not self.entries:
            seen["runs"] = seen["entries"] = self.threads.runs
            seen["seconds"], seen["ops"], seen["is_threaded"] = self.threads.seconds, self.threads.ops, True
        if self.called_back:
            seen["called_back"] = [(path, [line, column]) for path, line, column in sorted(self.called_back)]
        if self.met_after > 1:
            seen["met_after"] = self.met_after
        if self.work:
            seen["work"], seen["own_seconds"] = dict(self.work), self.own_seconds
        if self.timeit_seconds:
            seen["timeit_seconds"] = self.timeit_seconds
        return seen


class Instrumenter(ast.NodeTransformer):
    def __init__(self, path: str, sites: list[Site], blocks: list[Block]) -> None:
        self._path, self._sites, self._blocks = path, sites, blocks

    def _site(self, node: Any, value: ast.expr) -> ast.expr:
        span = [node.lineno, node.col_offset, node.end_lineno, node.end_col_offset]
        self._sites.append(Site(self._path, span))
        return ast.copy_location(probe_call("seen", len(self._sites) - 1, value), node)

    def _block(self, node: ast.stmt | ast.expr, kind: Literal["function", "loop"]) -> int:
        self._blocks.append(Block(self._path, [node.lineno, node.col_offset], kind))
        return len(self._blocks) - 1

    def _value(self, node: ast.expr) -> ast.expr:
        self.generic_visit(node)
        loaded = isinstance(getattr(node, "ctx", ast.Load()), ast.Load) and hasattr(node, "lineno")
        # `super` has to stay a bare name for the compiler to make its cell.
        if not loaded or getattr(node, "id", "") == "super":
            return node
        return self._site(node, node)

    visit_Name = visit_Attribute = visit_Subscript = visit_Call = _value

    def _kept(self, node: ast.AST) -> ast.AST:
        return node

    visit_arguments = visit_MatchValue = visit_MatchClass = visit_MatchMapping = _kept

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        node.value = node.value and self.visit(node.value)
        return node

    def visit_AugAssign(self, node: ast.AugAssign) -> Any:
        self.generic_visit(node)
        if not isinstance(node.target, ast.Name):
            return node
        return [at(ast.Expr(self._site(node.target, ast.Name(node.target.id, ast.Load()))), node), node]

    def _visited(self, statements: list[ast.stmt]) -> list[ast.stmt]:
        holder = ast.Module(statements, [])
        self.generic_visit(holder)
        return holder.body

    def visit_Lambda(self, node: ast.Lambda) -> ast.AST:
        index = self._block(node, "function")
        entered = probe_call("entered", probe_call("visit", index), *self._parameters(node))
        node.body = probe_call("left", entered, self.visit(node.body))
        return node

    def _parameters(self, node: ast.FunctionDef | ast.Lambda) -> list[ast.expr]:
        return [
            self._site(arg, ast.Name(arg.arg, ast.Load()))
            for arg in ast.iter_child_nodes(node.args)
            if isinstance(arg, ast.arg)
        ]

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        lead = 1 if ast.get_docstring(node, clean=False) is not None else 0
        suspends = any(isinstance(inner, (ast.Yield, ast.YieldFrom)) for inner in ast.walk(node))
        body = self._visited(node.body[lead:]) or [at(ast.Pass(), node)]
        if not suspends:
            body = [within(probe_call("visit", self._block(node, "function")), body)]
        node.body[lead:] = [*(at(ast.Expr(site), body[0]) for site in self._parameters(node)), *body]
        return node

    def _loop(self, node: ast.For | ast.While) -> ast.AST:
        suspends = any(isinstance(inner, (ast.Yield, ast.YieldFrom, ast.Await)) for inner in ast.walk(node))
        enumerated = _enumerate_call(node)
        self.generic_visit(node)
        if suspends:
            return node
        index = self._block(node, "loop")
        if enumerated:
            enumerated.args[0] = probe_call("sized", index, enumerated.args[0])
        elif isinstance(node, ast.For):
            node.iter = probe_call("sized", index, node.iter)
        node.body.insert(0, break_unless(probe_call("again", index), node))
        return within(probe_call("visit", index), [node])

    visit_For = visit_While = _loop


def _enumerate_call(loop: ast.For | ast.While) -> ast.Call | None:
    call = getattr(loop, "iter", None)
    if not isinstance(call, ast.Call) or getattr(call.func, "id", "") != "enumerate":
        return None
    return call if call.args and not isinstance(call.args[0], ast.Starred) else None
