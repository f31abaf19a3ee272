"""Lift an expression over a loop's axis: by a rule for each op where there is one, else with `tf.vectorized_map`."""

from __future__ import annotations

import ast
from collections.abc import Hashable
from dataclasses import dataclass, field
from enum import Enum, auto

from tfmigrate.analysis.interpreter import values
from tfmigrate.analysis.interpreter.values import Kind
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.program.module import Module, Scope
from tfmigrate.analysis.state import nonnegative, ranks
from tfmigrate.analysis.state.scene import Scene
from tfmigrate.rewrite import naming
from tfmigrate.rewrite.code import (
    Blank,
    Part,
    assign,
    attribute,
    code,
    library,
    path,
    signature,
    size,
    swapped,
)
from tfmigrate.semantics import catalog

_LONG = 9  # a source of a larger size gets a name
_BINARY = ("add", "subtract", "multiply", "divide", "pow", "maximum", "minimum", "squared_difference")
_NO_DTYPE = "The dtype of {code} is not known."
_BY_AXIS = catalog.REDUCTIONS - {"l2_loss"}


class Unsuitable(Exception):
    """The loop cannot be batched. Without a node of its own, the reason is about the loop."""

    def __init__(self, reason: str, node: ast.AST | None = None) -> None:
        self.reason, self.node = reason, node


class Rank(Enum):
    SCALAR = auto()  # one number an iteration
    CONSTANT = auto()  # one number for them all
    UNKNOWN = auto()


@dataclass(frozen=True)
class Batch:
    """The values of all iterations, stacked. `rank` may be the tensor whose rank they have."""

    code: Part
    rank: ast.expr | Rank = Rank.SCALAR

    @property
    def is_scalar(self) -> bool:
        return self.rank is Rank.SCALAR

    @property
    def rank_key(self) -> Hashable:
        return self.rank if isinstance(self.rank, Rank) else signature(self.rank)


@dataclass
class Axis:
    """What changes between iterations. An index is a NumPy array, so that Python's arithmetic on it stays exact."""

    scene: Scene
    module: Module
    scope: Scope
    is_taped: bool
    can_add_lines: bool
    count: Part = 0
    rows: dict[str, Batch] = field(default_factory=dict)
    indices: dict[str, Part] = field(default_factory=dict)
    whole: tuple[Hashable, Hashable] | None = (
        None  # an index, and the tensor whose rows it goes through in order
    )
    temporaries: dict[str, ast.expr] = field(default_factory=dict)
    mask: Batch | None = None
    setup: list[Part] = field(
        default_factory=list
    )  # statements that come before even the test for no iterations
    lines: list[Part] = field(default_factory=list)
    uses_map: bool = False
    _named: dict[Hashable, str] = field(default_factory=dict)

    def name(self, *ideas: str) -> str:
        return naming.fresh(self.scene, *ideas, scope=self.scope)

    def varies(self, node: ast.AST) -> bool:
        names = flow.reads(node)
        if names & (self.rows.keys() | self.indices.keys()):
            return True
        return any(self.varies(self.temporaries[name]) for name in names & self.temporaries.keys())

    def batched(self, node: ast.expr) -> Batch:
        if not self.varies(node):
            raise Unsuitable("{code} is the same in every turn.", node)
        try:
            return self._direct(node)
        except Unsuitable:
            return self._mapped(node)

    def _is_index(self, node: ast.AST) -> bool:
        return self.scene.value(node).only(Kind.INT, Kind.FLOAT) and self.varies(node)

    def index(self, node: ast.expr) -> Part:
        """Python arithmetic on the loop's indices, for all of them at once."""
        has_power = any(isinstance(part, ast.Pow) for part in ast.walk(node))
        is_float = has_power or self.scene.value(node).only(Kind.FLOAT)

        def swap(inner: ast.expr) -> Part | None:
            name = getattr(inner, "id", "")
            if name in self.temporaries:
                return self.index(self.temporaries[name])
            if name in self.indices:
                indices = self.indices[name]
                return code("{indices}.astype(float)", indices=indices) if is_float else indices
            if self.varies(inner) and not isinstance(inner, ast.BinOp | ast.UnaryOp | ast.Compare):
                raise Unsuitable("{code} needs each index as a Python number.", inner)
            return None

        return swapped(node, swap)

    def _source(self, node: ast.expr) -> Batch | None:
        """The batch for a piece that comes straight from the loop's variables."""
        if isinstance(node, ast.Name) and node.id in self.rows:
            found = self.rows[node.id]
        elif isinstance(node, ast.Subscript) and self._is_index(node.slice) and not self.varies(node.value):
            found = self._gathered(node)
        elif self._is_index(node):
            found = self._weights(node)
        else:
            return None
        if self.can_add_lines and size(found.code) > _LONG:
            found = self._under_a_name(found)
        if self.mask:
            return Batch(
                code("tf.boolean_mask({rows}, {mask})", rows=found.code, mask=self.mask.code), found.rank
            )
        return found

    def _under_a_name(self, batch: Batch) -> Batch:
        key = signature(batch.code)
        if key not in self._named:
            idea = (
                "weights" if isinstance(batch.rank, Rank) else f"{naming.snake(ast.unparse(batch.rank))}_rows"
            )
            self._named[key] = self.name(idea)
            self.lines.append(assign(self._named[key], batch.code))
        return Batch(self._named[key], batch.rank)

    def _gathered(self, node: ast.Subscript) -> Batch:
        tensor = node.value
        if not self.scene.value(tensor).only(values.TENSORS):
            raise Unsuitable("{code} is not a tensor, whose rows could be gathered.", tensor)
        if self.whole == (signature(node.slice), signature(tensor)):
            return Batch(tensor, tensor)
        index = self.index(node.slice)
        # NumPy counts a negative index from the end, which `tf.gather` does not, and checks it, which XLA does not.
        if self.scene.setting.aim.compiled or not nonnegative.never_negative(
            self.scene, self.module, node.slice
        ):
            index = code("np.arange(len({tensor}))[{index}]", index=index, tensor=tensor)
        return Batch(self._gather(tensor, index), tensor)

    def _gather(self, tensor: Part, index: Part) -> Part:
        # The gradient of a gather is sparse, where the loop's was dense. A slice makes it dense again.
        pattern = "tf.gather({tensor}[:], {index})" if self.is_taped else "tf.gather({tensor}, {index})"
        return code(pattern, tensor=tensor, index=index)

    def _weights(self, node: ast.expr) -> Batch:
        parent = self.module.parent(node)
        if not isinstance(parent, ast.BinOp):
            raise Unsuitable("{code} is used other than as a factor or a term.", node)
        dtype = self._dtype_of(parent.left if parent.right is node else parent.right)
        return Batch(code("tf.cast({numbers}, {dtype})", numbers=self.index(node), dtype=dtype))

    def _dtype_of(self, node: ast.expr) -> Part:
        value = self.scene.value(node)
        if not value.only(values.TENSORS):
            raise Unsuitable(_NO_DTYPE, node)
        owners = [self.rows[name].rank for name in sorted(flow.reads(node) & self.rows.keys())]
        if value.like and owners and not isinstance(owners[0], Rank):
            return attribute(owners[0], "dtype")
        if value.like and self.scope is self.scene.region.scope:
            return attribute(path(value.like), "dtype")
        if value.dtype is None:
            raise Unsuitable(_NO_DTYPE, node)
        return library(value.dtype)

    def _direct(self, node: ast.expr) -> Batch:
        if source := self._source(node):
            return source
        if isinstance(node, ast.Name) and node.id in self.temporaries:
            return self._direct(self.temporaries[node.id])
        if not self.varies(node):
            is_number = self.scene.value(node).only(values.NUMBERS, Kind.DTYPE)
            if not is_number or flow.reads(node) & self.temporaries.keys():
                raise Unsuitable("{code} would have to be broadcast against the rows.", node)
            return Batch(node, Rank.CONSTANT)
        match node:
            case ast.BinOp(left, operator, right) if not isinstance(operator, ast.MatMult):
                return self._elementwise(node, [left, right])
            case ast.Compare(left, [_], [right]):
                return self._elementwise(node, [left, right])
            case ast.UnaryOp(ast.USub(), operand):
                return self._elementwise(node, [operand])
            case ast.Call(function, arguments, []) if self._op(function) in (*catalog.ELEMENTWISE, *_BINARY):
                return self._elementwise(node, arguments)
            case ast.Call(function, [argument], []) if self._op(function) in _BY_AXIS:
                return self._reduced(node, self._direct(argument))
        raise Unsuitable("No rule batches {code}.", node)

    def _op(self, function: ast.expr) -> str:
        name = self.scene.project.resolve(self.module, function) or ""
        return name.rpartition(".")[2] if name.startswith("tensorflow.") else ""

    def _elementwise(self, node: ast.expr, parts: list[ast.expr]) -> Batch:
        batches = {part: self._direct(part) for part in parts}
        varying = [batch for batch in batches.values() if batch.rank is not Rank.CONSTANT]
        if len({batch.rank_key for batch in varying}) != 1:
            raise Unsuitable("The operands of {code} differ in rank.", node)
        written = swapped(node, lambda part: batches[part].code if part in batches else None)
        return Batch(written, varying[0].rank)

    def _reduced(self, node: ast.Call, inner: Batch) -> Batch:
        """Over every axis but the first, whatever the rank."""
        if isinstance(inner.rank, Rank):
            raise Unsuitable("{code} reduces what has no axes of its own.", node)
        axes = self._later_axes(inner.rank)
        if self._op(node.func) != "norm":
            return Batch(code("{reduce}({rows}, axis={axes})", reduce=node.func, rows=inner.code, axes=axes))
        if any("complex" in dtype for dtype in self.scene.value(node).dtypes):
            raise Unsuitable("{code} is of complex numbers.", node)
        return Batch(
            code("tf.sqrt(tf.reduce_sum(tf.square({rows}), axis={axes}))", rows=inner.code, axes=axes)
        )

    def _later_axes(self, tensor: ast.expr) -> Part:
        rank = ranks.of(self.scene.region.analysis, self.module, tensor)
        if rank is None or rank < 2:
            return code("list(range(1, len({tensor}.shape)))", tensor=tensor)
        return 1 if rank == 2 else code("[{axes}]", axes=list(range(1, rank)))

    def _mapped(self, node: ast.expr) -> Batch:
        sources: dict[Hashable, tuple[str, Part]] = {}

        def swap(inner: ast.expr) -> Part | None:
            if isinstance(inner, ast.Name) and inner.id in self.temporaries:
                return swapped(self.temporaries[inner.id], swap)
            if source := self._source(inner):
                key = signature(source.code)
                if key not in sources:
                    sources[key] = self._item_name(inner, source), source.code
                return sources[key][0]
            if isinstance(inner, ast.Subscript) and self._is_lookup(inner):
                return self._gather(swapped(inner.value, swap), swapped(inner.slice, swap))
            return None

        body = swapped(node, swap)
        names, batches = zip(*sources.values(), strict=True)
        self.uses_map = True
        rank = Rank.SCALAR if self._is_scalar(node) else Rank.UNKNOWN
        if len(sources) == 1:
            pattern = "tf.vectorized_map(lambda {name}: {body}, {batch})"
            return Batch(code(pattern, name=names, body=body, batch=batches), rank)
        function, parts = self.name("term", "batched_term"), self.name("parts")
        pattern = "def {function}({parts}):\n    {names} = {parts}\n    return {body}"
        self.lines += [
            Blank(),
            code(pattern, function=function, parts=parts, names=names, body=body),
            Blank(),
        ]
        return Batch(
            code("tf.vectorized_map({function}, {batches})", function=function, batches=[batches]), rank
        )

    def _item_name(self, node: ast.expr, source: Batch) -> str:
        if isinstance(node, ast.Name) and node.id in self.rows:
            return node.id
        return self.name("weight" if source.is_scalar else naming.snake(ast.unparse(node)))

    def _is_lookup(self, node: ast.Subscript) -> bool:
        """`tf.vectorized_map` has a rule for a gather, and falls back on a slow loop for an index."""
        position = self.scene.value(node.slice)
        is_found = position.producer[:1] in (("argmin",), ("argmax",))  # and so is never negative
        return is_found and self.varies(node.slice) and self.scene.value(node.value).only(values.TENSORS)

    def _is_scalar(self, node: ast.expr) -> bool:
        """By construction, and not merely in the run that was seen."""
        match node:
            case ast.Name(name) if name in self.temporaries:
                return self._is_scalar(self.temporaries[name])
            case ast.BinOp(left, _, right) | ast.Compare(left, _, [right]):
                return self._is_scalar(left) and self._is_scalar(right)
            case ast.Call(function, [argument], []) if self._op(function) in catalog.ELEMENTWISE:
                return self._is_scalar(argument)
            case ast.Call(function, [_], []):
                return self._op(function) in catalog.REDUCTIONS
        return self.scene.value(node).only(values.NUMBERS)
