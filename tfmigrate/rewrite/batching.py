"""Lift an expression over a loop's axis: by a rule for each op where there is one, else with `tf.vectorized_map`."""

from __future__ import annotations

import ast
from collections.abc import Mapping
from dataclasses import dataclass, field

from tfmigrate.analysis.interpreter import values
from tfmigrate.analysis.interpreter.values import Kind
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.program.module import Module, Scope
from tfmigrate.analysis.state.scene import Scene
from tfmigrate.rewrite import naming, text
from tfmigrate.rewrite.edit import Draft
from tfmigrate.rewrite.substitute import substituted
from tfmigrate.semantics import catalog

_SCALAR, _CONSTANT = "<scalar>", "<constant>"
NUMPY = "\0numpy"  # stands for NumPy's name, so that it is imported only if an index ends up in the result
_LONG = 30  # a longer source gets a name
_BINARY = ("add", "subtract", "multiply", "divide", "pow", "maximum", "minimum", "squared_difference")
_BY_AXIS = catalog.REDUCTIONS - {"norm", "l2_loss"}


class Unsuitable(Exception):
    """The loop cannot be batched."""


@dataclass(frozen=True)
class Batch:
    """Text for the values of all turns, stacked. `shape` names the tensor whose rank it has, if it is no scalar."""

    text: str
    shape: str = _SCALAR

    @property
    def is_scalar(self) -> bool:
        return self.shape == _SCALAR


@dataclass
class Axis:
    """What changes from turn to turn. An index is a NumPy array, so that Python's arithmetic on it stays exact."""

    scene: Scene
    module: Module
    scope: Scope
    at: ast.AST
    draft: Draft
    is_taped: bool
    count: str = ""
    rows: dict[str, Batch] = field(default_factory=dict)
    indices: dict[str, str] = field(default_factory=dict)
    whole: tuple[str, str] | None = None  # an index, and the tensor whose rows it goes through in order
    temporaries: dict[str, ast.expr] = field(default_factory=dict)
    mask: str = ""
    setup: list[str] = field(default_factory=list)  # lines that come before even the test for no turns
    lines: list[str] = field(default_factory=list)
    uses_map: bool = False
    _named: dict[str, str] = field(default_factory=dict)

    @property
    def at_statement(self) -> bool:
        return isinstance(self.at, ast.stmt)

    @property
    def tf(self) -> str:
        return self.draft.library(self.module, self.at)

    @property
    def np(self) -> str:
        return self.draft.library(self.module, self.at, "numpy")

    def name(self, *ideas: str) -> str:
        return naming.variable(self.scene, ast.Pass(), *ideas, scope=self.scope)

    def varies(self, node: ast.AST) -> bool:
        names = flow.reads(node)
        own = names & (self.rows.keys() | self.indices.keys())
        return bool(own) or any(
            self.varies(self.temporaries[name]) for name in names & self.temporaries.keys()
        )

    def batched(self, node: ast.expr) -> Batch:
        if not self.varies(node):
            raise Unsuitable
        try:
            return self._direct(node)
        except Unsuitable:
            return self._mapped(node)

    def _is_index(self, node: ast.AST) -> bool:
        return self.scene.value(node).only(Kind.INT, Kind.FLOAT) and self.varies(node)

    def index(self, node: ast.expr) -> str:
        def part(inner: ast.AST) -> str | None:
            if isinstance(inner, ast.Name) and inner.id in self.temporaries:
                return f"({self.index(self.temporaries[inner.id])})"
            if isinstance(inner, ast.Name) and inner.id in self.indices:
                is_float = self.scene.value(node).only(Kind.FLOAT) or "**" in self.module.text_of(node)
                return self.indices[inner.id] + ".astype(float)" * is_float
            if self.varies(inner) and not isinstance(inner, ast.BinOp | ast.UnaryOp | ast.Compare):
                raise Unsuitable
            return None

        return substituted(self.module, node, part)

    def _source(self, node: ast.AST) -> Batch | None:
        """The batch for a piece that comes straight from the loop's variables."""
        found = None
        if isinstance(node, ast.Name) and node.id in self.rows:
            found = self.rows[node.id]
        elif isinstance(node, ast.Subscript) and self._is_index(node.slice) and not self.varies(node.value):
            found = self._gathered(node)
        elif isinstance(node, ast.expr) and self._is_index(node):
            found = self._weights(node)
        if found and len(found.text) > _LONG and self.at_statement:
            if found.text not in self._named:
                self._named[found.text] = self.name(
                    "weights" if found.is_scalar else f"{naming.snake(found.shape)}_rows"
                )
                self.lines.append(f"{self._named[found.text]} = {found.text}")
            found = Batch(self._named[found.text], found.shape)
        if found and self.mask:
            return Batch(f"{self.tf}.boolean_mask({found.text}, {self.mask})", found.shape)
        return found

    def _gathered(self, node: ast.Subscript) -> Batch:
        if not self.scene.value(node.value).only(values.TENSORS):
            raise Unsuitable
        tensor, written = text.operand(self.module, node.value), self.module.text_of(node.slice)
        if self.whole == (written, tensor):
            return Batch(tensor, tensor)
        index = self.index(node.slice)
        # Python counts a negative index from the end, and `tf.gather` does not.
        wrapped = f"({index}) % len({tensor})" if "-" in index else index
        # The gradient of a gather is sparse, where the loop's was dense. A slice makes it dense again.
        return Batch(f"{self.tf}.gather({tensor}{'[:]' * self.is_taped}, {wrapped})", tensor)

    def _weights(self, node: ast.expr) -> Batch:
        parent = self.module.parent(node)
        if not isinstance(parent, ast.BinOp):
            raise Unsuitable
        other = parent.left if parent.right is node else parent.right
        partner = self.scene.value(other)
        owner = next((self.rows[name].shape for name in flow.reads(other) if name in self.rows), None)
        like = owner if owner and partner.like else partner.like
        if not partner.only(values.TENSORS) or not (like or partner.dtype):
            raise Unsuitable
        is_own = like and (owner or self.scope is self.scene.region.scope)
        dtype = f"{like}.dtype" if is_own else f"{self.tf}.{partner.dtype}"
        return Batch(f"{self.tf}.cast({self.index(node)}, {dtype})")

    def _direct(self, node: ast.expr) -> Batch:
        if source := self._source(node):
            return source
        if isinstance(node, ast.Name) and node.id in self.temporaries:
            inner = self._direct(self.temporaries[node.id])
            return Batch(self._in_place_of(node, inner.text), inner.shape)
        if not self.varies(node):
            if (
                not self.scene.value(node).only(values.NUMBERS, Kind.DTYPE)
                or flow.reads(node) & self.temporaries.keys()
            ):
                raise Unsuitable
            return Batch(self.module.text_of(node), _CONSTANT)
        match node:
            case ast.BinOp(left, operator, right) if not isinstance(operator, ast.MatMult):
                return self._elementwise(node, [left, right])
            case ast.Compare(left, [_], [right]):
                return self._elementwise(node, [left, right])
            case ast.UnaryOp(ast.USub(), operand):
                return self._elementwise(node, [operand])
            case ast.Call(function, arguments, []) if name := self.scene.project.resolve(
                self.module, function
            ):
                last = name.rpartition(".")[2] if name.startswith("tensorflow.") else ""
                if last in catalog.ELEMENTWISE or last in _BINARY:
                    return self._elementwise(node, arguments)
                if len(arguments) == 1 and (last in _BY_AXIS or last == "norm"):
                    return self._reduced(node, last, self._direct(arguments[0]))
        raise Unsuitable

    def _in_place_of(self, temporary: ast.Name, written: str) -> str:
        is_argument = temporary in getattr(self.module.parent(temporary), "args", ())
        is_atom = text.operand(self.module, self.temporaries[temporary.id])[0] != "("
        return written if is_argument or is_atom else f"({written})"

    def _elementwise(self, node: ast.expr, parts: list[ast.expr]) -> Batch:
        batches: dict[ast.AST, Batch] = {part: self._direct(part) for part in parts}
        shapes = {batch.shape for batch in batches.values()} - {_CONSTANT}
        if len(shapes) != 1:
            raise Unsuitable
        written = substituted(self.module, node, lambda part: batches[part].text if part in batches else None)
        return Batch(written, shapes.pop())

    def _reduced(self, node: ast.Call, name: str, inner: Batch) -> Batch:
        """Over every axis but the first, whatever the rank."""
        tf = self.tf
        if inner.is_scalar or (name == "norm" and any("complex" in d for d in self.scene.value(node).dtypes)):
            raise Unsuitable
        axes = f"axis=list(range(1, len({inner.shape}.shape)))"
        if name == "norm":
            return Batch(f"{tf}.sqrt({tf}.reduce_sum({tf}.square({inner.text}), {axes}))")
        return Batch(f"{self.module.text_of(node.func)}({inner.text}, {axes})")

    def _mapped(self, node: ast.expr) -> Batch:
        sources: dict[str, str] = {}

        def part(inner: ast.AST) -> str | None:
            if isinstance(inner, ast.Name) and inner.id in self.temporaries:
                return self._in_place_of(inner, substituted(self.module, self.temporaries[inner.id], part))
            if source := self._source(inner):
                if source.text not in sources:
                    idea = naming.snake(self.module.text_of(inner)) if source.shape != _SCALAR else "weight"
                    sources[source.text] = (
                        inner.id if isinstance(inner, ast.Name) and inner.id in self.rows else self.name(idea)
                    )
                return sources[source.text]
            if isinstance(inner, ast.Subscript) and self._is_lookup(inner):
                table, position = (
                    substituted(self.module, side, part) for side in (inner.value, inner.slice)
                )
                return f"{self.tf}.gather({table}{'[:]' * self.is_taped}, {position})"
            return None

        body, step = substituted(self.module, node, part), text.indent_step(self.module)
        self.uses_map = True
        shape = _SCALAR if self._is_scalar(node) else "<unknown>"
        if len(sources) == 1:
            ((batch, name),) = sources.items()
            return Batch(f"{self.tf}.vectorized_map(lambda {name}: {body}, {batch})", shape)
        function, parts = self.name("term", "batched_term"), self.name("parts")
        self.lines += [
            "",
            f"def {function}({parts}):",
            f"{step}{', '.join(sources.values())} = {parts}",
            f"{step}return {body}",
            "",
        ]
        return Batch(f"{self.tf}.vectorized_map({function}, ({', '.join(sources)}))", shape)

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
            case ast.Call(function, [argument], []):
                last = (self.scene.project.resolve(self.module, function) or "").rpartition(".")[2]
                return last in catalog.REDUCTIONS or (
                    last in catalog.ELEMENTWISE and self._is_scalar(argument)
                )
        return self.scene.value(node).only(values.NUMBERS)


def bind(axis: Axis, target: ast.expr, over: ast.expr) -> None:
    """Set the axis up for `for target in over`."""
    module, scene = axis.module, axis.scene
    name = scene.project.resolve(module, over.func) if isinstance(over, ast.Call) else None
    arguments = [*getattr(over, "args", ()), *(keyword.value for keyword in getattr(over, "keywords", ()))]
    parts = target.elts if isinstance(target, ast.Tuple) else []
    if name == "builtins.range" and isinstance(target, ast.Name):
        if not all(
            scene.value(a).only(Kind.INT) and not scene.value(a).staged and not scene.value(a).dynamic
            for a in arguments
        ):
            raise Unsuitable
        bounds = ", ".join(map(module.text_of, arguments))
        axis.indices[target.id] = f"{NUMPY}.arange({bounds})"
        is_length = len(arguments) == 1 and _length_of(arguments[0])
        axis.count = bounds if is_length else f"len(range({bounds}))"
        axis.whole = (target.id, module.text_of(is_length)) if is_length else None
    elif name == "builtins.enumerate" and len(parts) == 2 and isinstance(parts[0], ast.Name):
        bind(axis, parts[1], arguments[0])
        start = text.operand(module, arguments[1]) if len(arguments) > 1 else ""
        axis.indices[parts[0].id] = (
            f"{NUMPY}.arange({f'{start}, {axis.count} + {start}' if start else axis.count})"
        )
    elif name == "builtins.zip" and len(parts) == len(arguments) and not getattr(over, "keywords", None):
        tensors = [_tensor(axis, part, argument) for part, argument in zip(parts, arguments, strict=True)]
        axis.count = axis.name("count")
        axis.lines.append(f"{axis.count} = min({', '.join(f'len({tensor})' for _, tensor in tensors)})")
        axis.rows.update({row: Batch(f"{tensor}[:{axis.count}]", tensor) for row, tensor in tensors})
    else:
        row, tensor = _tensor(axis, target, over)
        axis.rows[row], axis.count = Batch(tensor, tensor), f"len({tensor})"


def _length_of(node: ast.expr) -> ast.expr | None:
    match node:
        case ast.Call(ast.Name("len"), [tensor]) | ast.Subscript(
            ast.Attribute(tensor, "shape"), ast.Constant(0)
        ):
            return tensor
    return None


def _tensor(axis: Axis, target: ast.expr, node: ast.expr) -> tuple[str, str]:
    value = axis.scene.value(node)
    is_plain = not any(isinstance(part, ast.Call) for part in ast.walk(node))
    if not isinstance(target, ast.Name) or not is_plain or not value.only(values.TENSORS) or value.dynamic:
        raise Unsuitable
    return target.id, text.operand(axis.module, node)


def bind_pairs(axis: Axis, outer: ast.For, inner: ast.For) -> None:
    """Two nested index loops, as the list of their pairs in the same order."""
    module = axis.module
    bounds: list[list[str]] = []
    for loop in (outer, inner):
        call = loop.iter
        is_range = (
            isinstance(call, ast.Call) and axis.scene.project.resolve(module, call.func) == "builtins.range"
        )
        if not is_range or not isinstance(loop.target, ast.Name) or axis.scene.value(call).dynamic:
            raise Unsuitable
        bounds.append([ast.unparse(argument) for argument in getattr(call, "args", ())])
    i, j = module.text_of(outer.target), module.text_of(inner.target)
    if len(bounds[0]) != 1:
        raise Unsuitable
    (n,) = bounds[0]
    forms: Mapping[tuple[str, ...], str] = {
        (f"{i} + 1", n): f"triu_indices({n}, 1)", (i, n): f"triu_indices({n})",
        (i,): f"tril_indices({n}, -1)", (f"{i} + 1",): f"tril_indices({n})",
    }  # fmt: skip
    pairs = forms.get(tuple(bounds[1]))
    if pairs is None:
        if len(bounds[1]) != 1 or i in flow.reads(inner.iter):
            raise Unsuitable
        pairs = f"indices(({n}, {bounds[1][0]})).reshape(2, -1)"
    axis.lines.append(f"{i}, {j} = {NUMPY}.{pairs}")
    axis.indices.update({i: i, j: j})
    axis.count = f"len({i})"
