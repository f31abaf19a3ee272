"""Leave to `tf.vectorized_map` what no rule batches. It sees the ranks that a caller gives."""

from __future__ import annotations

import ast
from collections.abc import Callable, Hashable, Mapping, Sequence

from tfmigrate.analysis.interpreter import values
from tfmigrate.levers.vectorize import lookups, meanings, ops
from tfmigrate.levers.vectorize.meanings import Names
from tfmigrate.levers.vectorize.shapes import SCALAR, Batch
from tfmigrate.levers.vectorize.sheet import Block, Sheet, Unsuitable, readable
from tfmigrate.rewrite.code import Blank, Part, code, signature, swapped
from tfmigrate.semantics import catalog


def of_expression(
    sheet: Sheet, block: Block, node: ast.expr, names: Names, source: Callable[[ast.expr], Batch | None]
) -> Batch:
    inputs: dict[Hashable, tuple[str, Part]] = {}
    scalars: set[ast.expr] = set()

    def swap(part: ast.expr) -> Part | None:
        if isinstance(part, ast.Name) and part.id in names and not meanings.varies(part, names):
            return meanings.spelled_out(part, names)
        if batch := source(part):
            scalars.update([part] * batch.is_scalar)
            if (key := signature(batch.code)) not in inputs:
                inputs[key] = (
                    _parameter(sheet, part, batch, [name for name, _ in inputs.values()]),
                    batch.code,
                )
            return inputs[key][0]
        if isinstance(part, ast.Subscript) and _is_lookup(sheet, part, names):
            return lookups.gather(sheet, swapped(part.value, swap), swapped(part.slice, swap), True)
        if isinstance(part, ast.IfExp | ast.BoolOp) and meanings.varies(part, names):
            raise Unsuitable("{code} makes a choice in the middle of an expression.", part)
        return None

    body = swapped(node, swap)
    rank = SCALAR if _is_scalar(sheet, node, scalars) else None
    return Batch(_written(sheet, block, dict(inputs.values()), body), rank)


def of_operands(sheet: Sheet, block: Block, pattern: str, operands: Sequence[Batch]) -> Batch:
    ideas = zip(("start", "part"), operands, strict=True)
    a, b = (sheet.name(idea) if batch.is_stacked else batch.code for idea, batch in ideas)
    inputs = {str(name): batch.code for name, batch in zip((a, b), operands, strict=True) if batch.is_stacked}
    return Batch(_written(sheet, block, inputs, code(pattern, a=a, b=b)), None)


def _written(sheet: Sheet, block: Block, inputs: Mapping[str, Part], body: Part) -> Part:
    sheet.uses_map = True
    names, batches = list(inputs), list(inputs.values())
    if len(inputs) == 1:
        return code("tf.vectorized_map(lambda {name}: {body}, {batch})", name=names, body=body, batch=batches)
    if not sheet.can_add_lines:
        raise Unsuitable("It needs statements of its own.")
    key = signature((tuple(names), body))
    if key not in block.named:
        function = sheet.name("term", "batched_term")
        pattern = "def {function}({turn}):\n    {names} = {turn}\n    return {body}"
        definition = code(
            pattern, function=function, turn=sheet.name("turn"), names=names, body=readable(body)
        )
        block.add(Blank(), definition, Blank(), only_sets=function)
        block.named[key] = Batch(function)
    return code(
        "tf.vectorized_map({function}, {batches})", function=block.named[key].code, batches=[tuple(batches)]
    )


def _parameter(sheet: Sheet, node: ast.expr, batch: Batch, taken: Sequence[str]) -> str:
    """It may hide the batch that it is one turn of."""
    if isinstance(node, ast.Name) and node.id not in taken:
        return node.id
    if isinstance(batch.code, str) and batch.code not in taken:
        return batch.code
    name = sheet.name(ops.idea(node) if isinstance(node, ast.Subscript) else "weight")
    del sheet.scene.promised[name]
    return name if name not in taken else sheet.name(f"other_{name}")


def _is_lookup(sheet: Sheet, node: ast.Subscript, names: Names) -> bool:
    """`tf.vectorized_map` has a rule for a gather, and falls back on a slow loop for an index."""
    is_found = sheet.value(node.slice).producer[:1] in (("argmin",), ("argmax",))  # and so is never negative
    return is_found and meanings.varies(node.slice, names) and sheet.value(node.value).only(values.TENSORS)


def _is_scalar(sheet: Sheet, node: ast.expr, scalars: set[ast.expr]) -> bool:
    """By construction, and not merely in the run that was seen."""
    match node:
        case _ if node in scalars:
            return True
        case ast.BinOp(left, _, right) | ast.Compare(left, _, [right]):
            return _is_scalar(sheet, left, scalars) and _is_scalar(sheet, right, scalars)
        case ast.Call(function, [argument], []) if sheet.op(function) in catalog.ELEMENTWISE:
            return _is_scalar(sheet, argument, scalars)
        case ast.Call(function, [_], []):
            return sheet.op(function) in catalog.REDUCTIONS
    return sheet.value(node).only(values.NUMBERS)
