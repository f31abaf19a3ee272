"""Replace a loop that sums, multiplies, counts, compares or collects with batched ops."""

from __future__ import annotations

import ast
from collections.abc import Sequence

from tfmigrate.analysis.interpreter import facts, operators, values
from tfmigrate.analysis.interpreter.values import Kind, Value
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.state.scene import Scene
from tfmigrate.rewrite import batching, text
from tfmigrate.rewrite.batching import Axis, Batch, Unsuitable
from tfmigrate.rewrite.edit import Draft, Edit

_REDUCTIONS = {ast.Add: ("+", "reduce_sum"), ast.Sub: ("-", "reduce_sum"), ast.Mult: ("*", "reduce_prod")}
STEP = "vectorized a loop"
_LONG = 64
_MAX_LINE = 240


def loop(scene: Scene, fact: facts.Iteration, keeps_python_start: bool) -> Edit | None:
    """With `keeps_python_start`, an empty loop leaves its starting number as it was, and not as a tensor."""
    node, module = fact.node, fact.module
    if not isinstance(node, ast.For) or node.orelse or not text.owns_lines(module, node) or not fact.weight:
        return None
    axis = Axis(scene, module, fact.scope, node, Draft(), fact.taped or scene.region.under_tape)
    try:
        _require_pure(scene.during(fact), fact)
        innermost = node.body[0] if len(node.body) == 1 and isinstance(node.body[0], ast.For) else node
        if innermost is node:
            batching.bind(axis, node.target, node.iter)
        else:
            batching.bind_pairs(axis, node, innermost)
        axis.setup, axis.lines = axis.lines, []
        body = _Body(axis, fact)
        body.translate(innermost.body)
        local = flow.binds(node.target, innermost.target) | axis.temporaries.keys()
        if local & (flow.live_after(module, node) | flow.needs([node])) or not body.results:
            raise Unsuitable
        lines = axis.lines
        if body.needs_rows or (keeps_python_start and body.starts_in_python):
            step = text.indent_step(module)
            lines = [f"if {axis.count}:", *(step + line if line else "" for line in _trimmed(lines))]
        else:
            lines = _without_zero_start(axis, node, lines)
        lines = _finished(axis, fact, [*_comments(axis, node), *axis.setup, *lines])
    except Unsuitable:
        return None
    indent = text.indent_of(module, node)
    return axis.draft.lines(
        module, node.lineno, text.last_line(node), [x and indent + x for x in lines]
    ).edit(STEP)


def comprehension(scene: Scene, use: facts.Use, keeps_python_start: bool) -> Edit | None:
    """`[f(row) for row in x]`, and the `sum` of one."""
    module = use.module
    generator = module.parent(use.node)
    node = generator and module.parent(generator)
    if (
        not isinstance(node, ast.ListComp | ast.GeneratorExp)
        or len(node.generators) > 1
        or node.generators[0].ifs
    ):
        return None
    axis, call = (
        Axis(scene, module, use.scope, node, Draft(), use.taped or scene.region.under_tape),
        module.parent(node),
    )
    try:
        _require_pure(scene.during(use, node), use)
        batching.bind(axis, node.generators[0].target, node.generators[0].iter)
        batch = axis.batched(node.elt)
        is_sum = isinstance(call, ast.Call) and scene.project.resolve(module, call.func) == "builtins.sum"
        if (
            is_sum
            and isinstance(call, ast.Call)
            and len(call.args) == 1
            and batch.is_scalar
            and not keeps_python_start
        ):
            target, new = call, f"{axis.tf}.reduce_sum({batch.text})"
        else:
            target, new = node, f"{axis.tf}.unstack({batch.text})"  # type: ignore[assignment]
            # A lone generator shares its brackets with the call around it.
            shares = isinstance(call, ast.Call) and module.span(call)[1] == module.span(node)[1]
            new = f"({new})" if shares else new
        if axis.lines:
            raise Unsuitable
        (new,) = _finished(axis, use, [new])
    except Unsuitable:
        return None
    return axis.draft.replace(module, target, new).edit(STEP)


def _require_pure(inside: Sequence[facts.Fact], own: facts.Fact) -> None:
    for fact in inside:
        is_append = isinstance(fact, facts.Call) and fact.name == ".append" and fact.via == own.via
        if isinstance(fact, facts.Call) and not is_append:
            if (
                fact.effect not in ("op", "pure")
                or fact.receiver
                or fact.result.dynamic
                or fact.result.only(Kind.NONE)
            ):
                raise Unsuitable
        elif isinstance(fact, facts.Write) or (
            isinstance(fact, facts.Branch | facts.Iteration) and fact.via != own.via
        ):
            raise Unsuitable


def _finished(axis: Axis, fact: facts.Fact, lines: list[str]) -> list[str]:
    # Outside a graph `tf.vectorized_map` traces on every call, so other callers would be slowed down.
    is_shared = fact.via and len(axis.scene.project.references(fact.scope)) > 1
    if any(len(line) > _MAX_LINE for line in lines) or (
        axis.uses_map and (is_shared or "no graph" in axis.scene.setting.levers)
    ):
        raise Unsuitable
    return [line.replace(batching.NUMPY, axis.np) if batching.NUMPY in line else line for line in lines]


def _without_zero_start(axis: Axis, loop: ast.For, lines: list[str]) -> list[str]:
    """`total = 0.0` and `total += …` become one assignment."""
    block = axis.module.block(loop)
    match block[: block.index(loop)][-1:]:
        case [ast.Assign([ast.Name(name)], ast.Constant(0)) as start] if (
            "#" not in axis.module.lines[start.lineno - 1]
        ):
            is_own = lines[-1].startswith(f"{name} += {axis.tf}.") and name not in "".join(lines[:-1])
            if is_own and text.owns_lines(axis.module, start):
                axis.draft.lines(axis.module, start.lineno, start.lineno, [])
                return [*lines[:-1], lines[-1].replace("+=", "=", 1)]
    return lines


def _trimmed(lines: list[str]) -> list[str]:
    return lines[1:] if lines and not lines[0] else lines


def _comments(axis: Axis, node: ast.For) -> list[str]:
    lines = axis.module.lines[node.lineno - 1 : text.last_line(node)]
    return [
        line[line.index("#") :]
        for line in lines
        if "#" in line and not set(line[: line.index("#")]) & set("'\"")
    ]


class _Body:
    def __init__(self, axis: Axis, fact: facts.Iteration) -> None:
        self._axis, self._fact = axis, fact
        self.results: list[str] = []
        self.needs_rows = False  # over no rows, the batched form would still change a shape, or fail
        self.starts_in_python = False

    def translate(self, block: list[ast.stmt]) -> None:
        axis = self._axis
        for index, statement in enumerate(block):
            match statement:
                case ast.If(test, [ast.Continue()], []) if self._is_on_indices(test):
                    self._keep_indices(f"~({axis.index(test)})")
                case ast.If(test, inner, []) if statement is block[-1] and self._is_on_indices(test):
                    self._keep_indices(axis.index(test))
                    self.translate(inner)
                case ast.If(test, inner, []) if statement is block[-1] and not axis.mask:
                    self._filter(test)
                    self.translate(inner)
                case ast.Expr(ast.Call(ast.Attribute(ast.Name(name), "append"), [item])) if not axis.mask:
                    self._collect(name, item, block, index)
                case ast.AugAssign(ast.Name(name), operator, term) if type(operator) in _REDUCTIONS:
                    self._accumulate(name, operator, term)
                case ast.Assign([ast.Name(name)], value) if name in flow.reads(value):
                    self._update(name, value)
                case ast.Assign([ast.Name(name)], value) if (
                    name not in axis.temporaries.keys() | axis.rows.keys()
                ):
                    self._require_independent(value)
                    axis.temporaries[name] = value
                case _:
                    raise Unsuitable

    def _require_independent(self, node: ast.expr) -> None:
        loop = self._fact.node
        lists = {
            n.value.id
            for n in ast.walk(loop)
            if isinstance(n, ast.Attribute) and n.attr == "append" and isinstance(n.value, ast.Name)
        }
        carried = (
            (flow.binds(loop) | lists)
            - self._axis.temporaries.keys()
            - self._axis.rows.keys()
            - self._axis.indices.keys()
        )
        if flow.reads(node) & carried:
            raise Unsuitable

    def _batch(self, node: ast.expr, idea: str = "terms") -> Batch:
        self._require_independent(node)
        batch = self._axis.batched(node)
        parts = (part for whole in (node, *self._axis.temporaries.values()) for part in ast.walk(whole))
        self.needs_rows |= any(self._is_fixed_item(part) for part in parts)
        if len(batch.text) <= _LONG or not idea:
            return batch
        name = self._axis.name(idea)
        self._axis.lines.append(f"{name} = {batch.text}")
        return Batch(name, batch.shape)

    def _is_fixed_item(self, node: ast.AST) -> bool:
        """A loop of no turns never looks it up, and it may not be there."""
        is_item = isinstance(node, ast.Subscript) and self._axis.scene.value(node.slice).only(Kind.INT)
        return is_item and self._axis.scene.value(node).has_tensor and not self._axis.varies(node)

    def _is_on_indices(self, test: ast.expr) -> bool:
        axis = self._axis
        if not isinstance(test, ast.Compare) or len(test.ops) > 1 or axis.rows or axis.lines:
            return False
        is_order = type(test.ops[0]).__name__ in operators.COMPARISONS
        sides = (test.left, *test.comparators)
        return is_order and axis.varies(test) and all(axis.scene.value(side).only(Kind.INT) for side in sides)

    def _keep_indices(self, test: str) -> None:
        axis = self._axis
        for name, written in axis.indices.items():
            axis.setup += [f"{name} = {written}"] * (name != written)
            test = test.replace(written, name)
        names = list(axis.indices)
        axis.setup.append(f"{', '.join(names)} = {', '.join(f'{name}[{test}]' for name in names)}")
        axis.indices, axis.whole, axis.count = dict(zip(names, names, strict=True)), None, f"len({names[0]})"

    def _filter(self, test: ast.expr) -> None:
        """Rows are dropped before any term is computed, since the test may be what keeps a term finite."""
        axis = self._axis
        if (
            not isinstance(test, ast.Compare)
            or len(test.ops) > 1
            or not axis.scene.value(test).only(Kind.TENSOR)
        ):
            raise Unsuitable
        batch, name = self._batch(test, ""), axis.name("chosen")
        axis.lines.append(
            f"{name} = {batch.text}" if batch.is_scalar else f"{name} = {axis.tf}.reshape({batch.text}, [-1])"
        )
        axis.mask = name

    def _start(self, name: str) -> Value:
        before = self._fact.carried.get(name, (None, None))[0]
        if before is None or name in self.results or not before.only(values.NUMBERS, Kind.TENSOR):
            raise Unsuitable
        self.results.append(name)
        self.starts_in_python |= before.may_be(values.NUMBERS)
        return before

    def _accumulate(self, name: str, operator: ast.operator, term: ast.expr) -> None:
        axis, (sign, reduction) = self._axis, _REDUCTIONS[type(operator)]
        before = self._start(name)
        if axis.scene.value(term).constant == 1 and sign != "*" and before.only(Kind.INT):
            count = f"int({axis.tf}.math.count_nonzero({axis.mask}))" if axis.mask else axis.count
            axis.lines.append(f"{name} {sign}= {count}")
            return
        batch = self._batch(term)
        self._note_shape(batch)
        axis.lines.append(
            f"{name} {sign}= {axis.tf}.{reduction}({batch.text}{'' if batch.is_scalar else ', axis=0'})"
        )

    def _note_shape(self, batch: Batch) -> None:
        axis = self._axis
        # A row that an `if` can test holds one number.
        if (
            not batch.is_scalar
            and axis.mask
            and not any(batch.shape in line and "reshape" in line for line in axis.lines)
        ):
            raise Unsuitable
        self.needs_rows |= not batch.is_scalar and not axis.mask

    def _update(self, name: str, value: ast.expr) -> None:
        axis = self._axis
        match value:
            case ast.BinOp(ast.Name(own), operator, term) if own == name and type(operator) in _REDUCTIONS:
                self._accumulate(name, operator, term)
            case ast.BinOp(term, ast.Add() | ast.Mult() as operator, ast.Name(own)) if own == name:
                self._accumulate(name, operator, term)
            case ast.Call(function, [ast.Name(own), term], []) if own == name:
                self._extreme(name, axis.scene.project.resolve(axis.module, function) or "", term)
            case ast.Call(function, [term, ast.Name(own)], []) if own == name:
                called = axis.scene.project.resolve(axis.module, function) or ""
                self._extreme(name, called if called.startswith("tensorflow.") else "", term)
            case _:
                raise Unsuitable

    def _extreme(self, name: str, function: str, term: ast.expr) -> None:
        axis, tf = self._axis, self._axis.tf
        kind = function.rpartition(".")[2]
        # A loop gives the whole gradient to one of two equal rows, and a reduction shares it.
        if kind not in ("minimum", "maximum", "min", "max") or axis.is_taped:
            raise Unsuitable
        self._start(name)
        batch = self._batch(term, "terms" if function.startswith("tensorflow.") else "")
        if function.startswith("tensorflow."):
            self._note_shape(batch)
            over = "" if batch.is_scalar else ", axis=0"
            axis.lines.append(f"{name} = {tf}.{kind}({name}, {tf}.reduce_{kind[:3]}({batch.text}{over}))")
        elif function.startswith("builtins.") and not axis.mask:
            # The builtins pass over a NaN.
            self.needs_rows = True
            terms, sign = axis.name("candidates"), "<" if kind == "min" else ">"
            axis.lines.append(f"{terms} = {batch.text}")
            axis.lines.append(
                f"{name} = {tf}.reduce_{kind}({tf}.where({terms} {sign} {name}, {terms}, {name}), axis=0)"
            )
        else:
            raise Unsuitable

    def _collect(self, name: str, item: ast.expr, block: list[ast.stmt], index: int) -> None:
        axis, tf = self._axis, self._axis.tf
        if name in self.results:
            raise Unsuitable
        self.results.append(name)
        running = (
            item.id
            if isinstance(item, ast.Name) and item.id not in axis.temporaries.keys() | axis.rows.keys()
            else None
        )
        if running is None:
            axis.lines.append(f"{name}.extend({tf}.unstack({self._batch(item).text}))")
            return
        steps = [(i, term) for i, statement in enumerate(block) if (term := _added_to(running, statement))]
        before = self._fact.carried.get(running, (None, None))[0]
        if (
            len(steps) != 1
            or before is None
            or not (
                before.only(values.NUMBERS) or before.producer[:1] == ("constant",) and before.ranks == {0}
            )
        ):
            raise Unsuitable
        is_exclusive = index < steps[0][0]
        if is_exclusive and before.may_be(values.NUMBERS):
            raise Unsuitable
        sums = f"{tf}.cumsum({self._batch(steps[0][1], '').text}{', exclusive=True' * is_exclusive})"
        line = f"{name}.extend({tf}.unstack({running} + {sums}))"
        # It needs the total as it was before the loop.
        axis.lines.insert(
            next((i for i, x in enumerate(axis.lines) if x.startswith(f"{running} ")), len(axis.lines)), line
        )


def _added_to(name: str, statement: ast.stmt) -> ast.expr | None:
    match statement:
        case ast.AugAssign(ast.Name(own), ast.Add(), term) if own == name:
            return term
        case ast.Assign([ast.Name(own)], ast.BinOp(ast.Name(left), ast.Add(), term)) if own == left == name:
            return term
    return None
