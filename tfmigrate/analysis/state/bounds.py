"""Whether an index is sure to be in range: by construction, and not merely in the run that was seen."""

from __future__ import annotations

import ast

from tfmigrate.analysis.interpreter import facts
from tfmigrate.analysis.interpreter.values import Kind
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.program.nodes import last_word
from tfmigrate.analysis.state import lifetime, spelling
from tfmigrate.analysis.state.scene import Scene

_RANGES = ("builtins.range", "tensorflow.range")
_SMALLER = ("builtins.min", "tensorflow.minimum", "tensorflow.reduce_min")
_LARGER = ("builtins.max", "tensorflow.maximum")


def of_item(scene: Scene, item: facts.Operation) -> bool:
    """Of `tensor[…]`. Tracing checks a Python index."""
    node = item.node
    if not isinstance(node, ast.Subscript):
        return False
    parts = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
    for axis, part in enumerate(parts):
        if not scene.value(part).has_tensor:
            continue
        if is_filled_part(item.module, part):
            continue
        is_shifted = any(shifts_axes(earlier) for earlier in parts[:axis])
        if is_shifted or not _Axis(scene, item.module, node.value, axis).takes(part):
            return False
    return True


def is_filled_part(module: Module, index: ast.expr) -> bool:
    """Of a buffer that an edit has made."""
    return isinstance(index, ast.Slice) and index.upper is not None and module.origin(index.upper) is None


def of_call(scene: Scene, call: facts.Call) -> bool:
    module, word = call.module, call.name.rpartition(".")[2]
    if word == "write" and isinstance(call.node, ast.Call):
        return module.origin(call.node.func) is None  # into an array that was made with a place for each item
    if word == "vectorized_map":
        return True  # what its function does is asked on its own
    if word == "gather" and isinstance(call.node, ast.Call) and module.origin(call.node.func) is None:
        match call.node.args:
            case [_, ast.BinOp(_, ast.Mod()) as index] if module.origin(index) is None:
                return True  # an edit has taken it modulo the size
    if word == "gather" and (given := spelling.in_order(call.node, "params", "indices")):
        return _Axis(scene, module, given[0], 0).takes_all(given[1])
    if word == "gather_nd" and (given := spelling.in_order(call.node, "params", "indices")):
        columns = _columns(scene, module, given[1])
        return bool(columns) and all(
            _Axis(scene, module, given[0], at).takes_all(own) for at, own in enumerate(columns)
        )
    if word == "unsorted_segment_sum" and (
        given := spelling.in_order(call.node, "data", "segment_ids", "num_segments")
    ):
        limit = _limit(scene, module, given[1])
        is_counted = limit is not None and _are_same(module, limit, given[2])
        return is_counted or _is_below(scene, module, _definition(module, given[1]), given[2])
    return False


def _columns(scene: Scene, module: Module, indices: ast.expr) -> list[ast.expr]:
    """Of `np.stack(columns, 1)`."""
    match indices:
        case ast.Call(
            function,
            [ast.List(columns) | ast.Call(ast.Attribute(_, "broadcast_arrays"), columns), ast.Constant(1)],
            [],
        ):
            return columns if scene.project.resolve(module, function) == "numpy.stack" else []
    return []


def _limit(scene: Scene, module: Module, indices: ast.expr) -> ast.expr | None:
    """What a NumPy array of indices stays below, by how it was made. NumPy checks an index into one."""
    match indices:
        case ast.Subscript(whole):
            return _limit(scene, module, whole)
        case ast.Call(function, [size], []) if scene.project.resolve(module, function) == "numpy.arange":
            return size
        case ast.Name() if len(bindings := _bindings(module, indices)) == 1:
            if given := lifetime.assigned(module, bindings[0]):
                return None if module.origin(given) else _limit(scene, module, given)
            return _unpacked_limit(scene, module, bindings[0])
    return None


def _unpacked_limit(scene: Scene, module: Module, target: ast.AST) -> ast.expr | None:
    """Only of an edit's own arrays, which nothing changes in place."""
    names = module.parent(target)
    statement = names and module.parent(names)
    if (
        not isinstance(names, ast.Tuple)
        or not isinstance(statement, ast.Assign)
        or module.origin(statement.value)
    ):
        return None
    at = next(at for at, name in enumerate(names.elts) if name is target)
    match statement.value:
        case ast.Tuple(parts):
            return _limit(scene, module, parts[at])
        case ast.Call(ast.Attribute(_, "triu_indices" | "tril_indices"), [size, *_]):
            return size
        case ast.Call(ast.Attribute(ast.Call(ast.Attribute(_, "indices"), [ast.List(sizes)]), "reshape")):
            return sizes[at]
    return None


def shifts_axes(index: ast.expr) -> bool:
    return last_word(index) == "newaxis" or (isinstance(index, ast.Constant) and index.value in (None, ...))


def _definition(module: Module, node: ast.expr) -> ast.expr:
    """What a name was set to, if only one assignment can have set it."""
    bindings = _bindings(module, node)
    return (lifetime.assigned(module, bindings[0]) if len(bindings) == 1 else None) or node


def _bindings(module: Module, node: ast.expr) -> list[ast.AST]:
    owner = module.scope_of(node).lookup(node.id) if isinstance(node, ast.Name) else None
    if owner is None or not isinstance(node, ast.Name):
        return []
    if owner is not module.scope_of(node).host:
        return list(owner.bindings[node.id])
    return flow.reaching(module, node, owner.bindings[node.id])


def _are_same(module: Module, a: ast.expr, b: ast.expr) -> bool:
    """They are written alike, and their names have the same bindings."""
    if ast.dump(a) != ast.dump(b):
        return False
    pairs = zip(ast.walk(a), ast.walk(b), strict=True)
    names = [(x, y) for x, y in pairs if isinstance(x, ast.Name) and isinstance(y, ast.Name)]
    return all(_bindings(module, x) == _bindings(module, y) for x, y in names)


def _is_below(scene: Scene, module: Module, groups: ast.expr, number: ast.expr) -> bool:
    """`tf.where(labels < number, labels, -1)`. A segment sum leaves out a negative label."""
    match groups:
        case ast.Call(where, [ast.Compare(labels, [ast.Lt()], [limit]), kept, ast.UnaryOp(ast.USub())]):
            is_where = scene.project.resolve(module, where) == "tensorflow.where"
            return is_where and _are_same(module, labels, kept) and _are_same(module, limit, number)
    return False


def _shifted(node: ast.expr) -> tuple[ast.expr, int]:
    """An expression, and the whole number that is added to it."""
    match node:
        case ast.BinOp(left, ast.Add() | ast.Sub() as operator, ast.Constant(int(number))):
            base, shift = _shifted(left)
            return base, shift + (number if isinstance(operator, ast.Add) else -number)
    return node, 0


class _Axis:
    def __init__(self, scene: Scene, module: Module, tensor: ast.expr, axis: int) -> None:
        self._scene, self._module, self._tensor, self._axis = scene, module, tensor, axis
        match tensor:
            case ast.Subscript(whole, ast.Slice(None, None, None)):
                self._tensor = whole

    def takes(self, index: ast.expr) -> bool:
        base, shift = _shifted(index)
        if self._is_size(base):
            return shift < 0
        loops = [self._module.parent(binding) for binding in _bindings(self._module, base)]
        return bool(loops) and all(
            isinstance(loop, ast.For) and self._covers(loop.iter, shift) for loop in loops
        )

    def takes_all(self, indices: ast.expr) -> bool:
        limit = _limit(self._scene, self._module, _definition(self._module, indices))
        return self._covers(indices, 0) if limit is None else self._fits(limit, 0)

    def _name_of(self, function: ast.expr) -> str:
        return self._scene.project.resolve(self._module, function) or ""

    def _covers(self, steps: ast.expr, shift: int) -> bool:
        """Each of the steps, with `shift` added, is an index. -1 is one wherever there is a step."""
        match steps:
            case ast.Subscript(forwards, ast.Slice()):
                return self._covers(forwards, shift)
            case ast.Call(function, [forwards], []) if self._name_of(function) == "builtins.reversed":
                return self._covers(forwards, shift)
            case ast.Call(function, bounds, []) if self._name_of(function) in _RANGES:
                return self._covers_range(bounds, shift)
        return False

    def _covers_range(self, bounds: list[ast.expr], shift: int) -> bool:
        match bounds, [self._scene.value(bound).constant for bound in bounds]:
            case [limit], _:
                return shift >= -1 and self._fits(limit, shift)
            case [_, limit], [int(start), _]:
                return start + shift >= -1 and self._fits(limit, shift, start)
            case [first, _, _], [_, -1, -1]:
                return shift >= -1 and self._fits(first, shift + 1)
        return False

    def _fits(self, limit: ast.expr, shift: int, start: int = 0) -> bool:
        """With `shift` added, it is at most the size; or else a range from `start` up to it is empty."""
        limit, own = _shifted(limit)
        if self._is_size(limit):
            return shift + own <= 0
        match limit:
            case ast.Call(function, [ast.List(sizes)] | sizes, []) if self._name_of(function) in _SMALLER:
                return any(self._fits(size, shift + own) for size in sizes)
            case ast.Call(function, [size, ast.Constant(int(least))], []) if (
                self._name_of(function) in _LARGER
            ):
                return least + own <= start and self._fits(size, shift + own)
            case ast.Name() if (definition := _definition(self._module, limit)) is not limit:
                return limit.id not in flow.reads(definition) and self._fits(definition, shift + own, start)
        return False

    def _is_size(self, node: ast.expr) -> bool:
        match node:
            case ast.Call(function, [tensor], []) if self._name_of(function) == "builtins.len":
                return self._axis == 0 and self._is_tensor(tensor)
            case ast.Subscript(shape, axis) if self._scene.value(axis).only(Kind.INT):
                return self._scene.value(axis).constant == self._axis and self._is_shape(shape)
            case ast.Name() if len(bindings := _bindings(self._module, node)) == 1:
                return self._is_unpacked_size(bindings[0])
        return False

    def _is_unpacked_size(self, target: ast.AST) -> bool:
        """`batch, steps, width = tensor.shape`"""
        names = self._module.parent(target)
        if not isinstance(names, ast.Tuple) or names.elts[self._axis : self._axis + 1] != [target]:
            return False
        match self._module.parent(names):
            case ast.Assign(_, ast.Call(function, [shape, *_])) if (
                self._name_of(function) == "tensorflow.unstack"
            ):
                return self._is_shape(shape)
            case ast.Assign(_, shape):
                return self._is_shape(shape)
        return False

    def _is_shape(self, node: ast.expr) -> bool:
        match node:
            case ast.Attribute(tensor, "shape"):
                return self._is_tensor(tensor)
            case ast.Call(function, [tensor], []):
                return self._name_of(function) == "tensorflow.shape" and self._is_tensor(tensor)
        return False

    def _is_tensor(self, node: ast.expr) -> bool:
        return _are_same(self._module, node, self._tensor)
