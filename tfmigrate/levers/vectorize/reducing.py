"""Turn the body of a loop that sums, multiplies, counts, compares or collects into statements on whole batches."""

from __future__ import annotations

import ast

from tfmigrate.analysis.interpreter import facts, values
from tfmigrate.analysis.interpreter.values import Kind
from tfmigrate.analysis.program import flow
from tfmigrate.levers.vectorize.batching import Axis, Batch, Unsuitable
from tfmigrate.rewrite.code import Keyword, Part, assign, code, library, size

_UPDATES = {ast.Add: "{name} += {value}", ast.Sub: "{name} -= {value}", ast.Mult: "{name} *= {value}"}
_ORDERINGS = ast.Eq | ast.NotEq | ast.Lt | ast.LtE | ast.Gt | ast.GtE
_LONG = 15  # a term of a larger size gets a name


class Body:
    """Adds its statements to the axis's lines."""

    def __init__(self, axis: Axis, loop: facts.Iteration) -> None:
        self._axis, self._loop = axis, loop
        self.results: list[str] = []
        self.sums: dict[str, tuple[Part, Part]] = {}  # the statement that adds to a name, and what it adds
        self.needs_rows = False  # over no rows, the batched form would still change a shape, or fail
        self.starts_in_python = False

    def translate(self, block: list[ast.stmt]) -> None:
        for statement in block:
            self._translate(statement, block)

    def _translate(self, statement: ast.stmt, block: list[ast.stmt]) -> None:
        axis, is_last = self._axis, statement is block[-1]
        match statement:
            case ast.If(test, [ast.Continue()], []) if self._is_on_indices(test):
                self._keep_indices(test, where_true=False)
            case ast.If(test, inner, []) if is_last and self._is_on_indices(test):
                self._keep_indices(test, where_true=True)
                self.translate(inner)
            case ast.If(test, inner, []) if is_last and not axis.mask:
                self._filter(test)
                self.translate(inner)
            case ast.Expr(ast.Call(ast.Attribute(ast.Name(name), "append"), [item])) if not axis.mask:
                self._collect(name, item, block, block.index(statement))
            case ast.AugAssign(ast.Name(name), operator, term) if type(operator) in _UPDATES:
                self._accumulate(name, operator, term)
            case ast.Assign([ast.Name(name)], value) if name in flow.reads(value):
                self._update(name, value)
            case ast.Assign([ast.Name(name)], value) if not self._is_per_iteration(name):
                self._require_independent(value)
                axis.temporaries[name] = value
            case _:
                raise Unsuitable("{code} is no sum, product, extreme or list.", statement)

    def _is_per_iteration(self, name: str) -> bool:
        return name in self._axis.temporaries or name in self._axis.rows

    def _require_independent(self, node: ast.expr) -> None:
        """It reads nothing that one iteration hands to the next."""
        carried = flow.binds(self._loop.node)
        for part in ast.walk(self._loop.node):
            match part:
                case ast.Attribute(ast.Name(name), "append"):
                    carried = carried | {name}
        if any(
            not self._is_per_iteration(name)
            for name in (flow.reads(node) & carried) - self._axis.indices.keys()
        ):
            raise Unsuitable("{code} needs what an earlier turn gave.", node)

    def _batch(self, node: ast.expr) -> Batch:
        self._require_independent(node)
        parts = (part for whole in (node, *self._axis.temporaries.values()) for part in ast.walk(whole))
        self.needs_rows |= any(map(self._is_fixed_item, parts))
        return self._axis.batched(node)

    def _short_batch(self, node: ast.expr) -> Batch:
        batch = self._batch(node)
        if size(batch.code) <= _LONG:
            return batch
        name = self._axis.name("terms")
        self._axis.lines.append(assign(name, batch.code))
        return Batch(name, batch.rank)

    def _is_fixed_item(self, node: ast.AST) -> bool:
        """A loop of no iterations never looks it up, and it may not be there."""
        scene = self._axis.scene
        if not isinstance(node, ast.Subscript) or not scene.value(node.slice).only(Kind.INT):
            return False
        return scene.value(node).has_tensor and not self._axis.varies(node)

    def _is_on_indices(self, test: ast.expr) -> bool:
        axis = self._axis
        match test:
            case ast.Compare(left, [operator], [right]) if isinstance(operator, _ORDERINGS):
                are_whole = all(axis.scene.value(side).only(Kind.INT) for side in (left, right))
                return are_whole and axis.varies(test) and not axis.rows and not axis.lines
        return False

    def _keep_indices(self, test: ast.expr, where_true: bool) -> None:
        axis, names = self._axis, list(self._axis.indices)
        axis.setup += [assign(name, indices) for name, indices in axis.indices.items() if indices != name]
        axis.indices = {name: name for name in names}
        kept = axis.index(test) if where_true else code("~{test}", test=axis.index(test))
        axis.setup.append(assign(names, [code("{name}[{kept}]", name=name, kept=kept) for name in names]))
        axis.whole, axis.count = None, code("len({indices})", indices=names[0])

    def _filter(self, test: ast.expr) -> None:
        """Rows are dropped before any term is computed, since the test may be what keeps a term finite."""
        axis = self._axis
        is_comparison = isinstance(test, ast.Compare) and len(test.ops) == 1
        if not is_comparison or not axis.scene.value(test).only(Kind.TENSOR):
            raise Unsuitable("{code} is not one comparison of tensors.", test)
        batch, name = self._batch(test), axis.name("chosen")
        flat = batch.code if batch.is_scalar else code("tf.reshape({tests}, [-1])", tests=batch.code)
        axis.lines.append(assign(name, flat))
        axis.mask = Batch(name, batch.rank)

    def _start(self, name: str) -> values.Value:
        before = self._loop.carried.get(name, (None, None))[0]
        if before is None or name in self.results or not before.only(values.NUMBERS, Kind.TENSOR):
            raise Unsuitable(f"`{name}` is not a number or a tensor that only one statement updates.")
        self.results.append(name)
        self.starts_in_python |= before.may_be(values.NUMBERS)
        return before

    def _accumulate(self, name: str, operator: ast.operator, term: ast.expr) -> None:
        axis, pattern, is_product = self._axis, _UPDATES[type(operator)], isinstance(operator, ast.Mult)
        before = self._start(name)
        if axis.scene.value(term).constant == 1 and before.only(Kind.INT) and not is_product:
            count = (
                code("int(tf.math.count_nonzero({mask}))", mask=axis.mask.code) if axis.mask else axis.count
            )
            axis.lines.append(code(pattern, name=name, value=count))
            return
        total = self._over_rows("reduce_prod" if is_product else "reduce_sum", self._short_batch(term))
        axis.lines.append(code(pattern, name=name, value=total))
        if isinstance(operator, ast.Add):
            self.sums[name] = axis.lines[-1], total

    def _over_rows(self, reduction: str, batch: Batch) -> Part:
        mask, arguments = self._axis.mask, [batch.code]
        if not batch.is_scalar:
            # A row that an `if` can test holds one number.
            if mask and (mask.rank_key != batch.rank_key or not isinstance(batch.rank, ast.expr)):
                raise Unsuitable("Its test and its terms differ in rank.")
            self.needs_rows |= not mask
            arguments.append(Keyword("axis", 0))
        return code("{reduce}({arguments})", reduce=library(reduction), arguments=arguments)

    def _update(self, name: str, value: ast.expr) -> None:
        match value:
            case ast.BinOp(ast.Name(own), operator, term) if own == name and type(operator) in _UPDATES:
                self._accumulate(name, operator, term)
            case ast.BinOp(term, ast.Add() | ast.Mult() as operator, ast.Name(own)) if own == name:
                self._accumulate(name, operator, term)
            case ast.Call(function, [ast.Name(own), term], []) if own == name:
                self._extreme(name, function, term, comes_first=True)
            case ast.Call(function, [term, ast.Name(own)], []) if own == name:
                self._extreme(name, function, term, comes_first=False)
            case _:
                raise Unsuitable("{code} needs what an earlier turn gave.", value)

    def _extreme(self, name: str, function: ast.expr, term: ast.expr, comes_first: bool) -> None:
        axis = self._axis
        # A loop gives the whole gradient to one of two equal rows, and a reduction shares it.
        if axis.is_taped:
            raise Unsuitable("Under a tape, equal rows would share the gradient that a loop gives to one.")
        self._start(name)
        called = axis.scene.project.resolve(axis.module, function) or ""
        package, kind = called.partition(".")[0], called.rpartition(".")[2]
        if package == "tensorflow" and kind in ("minimum", "maximum"):
            extreme = self._over_rows(f"reduce_{kind[:3]}", self._short_batch(term))
            axis.lines.append(
                code("{name} = {pick}({name}, {extreme})", name=name, pick=library(kind), extreme=extreme)
            )
        elif package == "builtins" and kind in ("min", "max") and comes_first and not axis.mask:
            self._builtin_extreme(name, kind, self._batch(term))
        else:
            raise Unsuitable("{code} is no plain minimum or maximum.", function)

    def _builtin_extreme(self, name: str, kind: str, batch: Batch) -> None:
        """The builtins pass over a NaN."""
        patterns = {
            "min": "{name} = tf.reduce_min(tf.where({terms} < {name}, {terms}, {name}), axis=0)",
            "max": "{name} = tf.reduce_max(tf.where({terms} > {name}, {terms}, {name}), axis=0)",
        }
        terms = self._axis.name("candidates")
        self._axis.lines += [assign(terms, batch.code), code(patterns[kind], name=name, terms=terms)]
        self.needs_rows = True

    def _collect(self, name: str, item: ast.expr, block: list[ast.stmt], index: int) -> None:
        if name in self.results:
            raise Unsuitable(f"`{name}` is appended to twice.")
        self.results.append(name)
        if isinstance(item, ast.Name) and not self._is_per_iteration(item.id):
            self._collect_running_sum(name, item.id, block, index)
        else:
            rows = self._short_batch(item).code
            self._axis.lines.append(code("{name}.extend(tf.unstack({rows}))", name=name, rows=rows))

    def _collect_running_sum(self, name: str, running: str, block: list[ast.stmt], index: int) -> None:
        additions = [
            (at, term) for at, statement in enumerate(block) if (term := _added_to(running, statement))
        ]
        before = self._loop.carried.get(running, (None, None))[0]
        if len(additions) != 1 or before is None:
            raise Unsuitable(f"`{running}` is not a plain running sum.")
        ((at, term),) = additions
        is_exclusive = index < at
        is_scalar_constant = before.producer[:1] == ("constant",) and before.ranks == {0}
        if not (is_scalar_constant or before.only(values.NUMBERS)) or (
            is_exclusive and before.may_be(values.NUMBERS)
        ):
            raise Unsuitable(f"`{running}` does not start as a scalar tensor.")
        sums = code(
            "tf.cumsum({x}, exclusive=True)" if is_exclusive else "tf.cumsum({x})", x=self._batch(term).code
        )
        line = code("{name}.extend(tf.unstack({running} + {sums}))", name=name, running=running, sums=sums)
        lines = self._axis.lines
        # It needs the total as it was before the loop.
        lines.insert(lines.index(self.sums[running][0]) if running in self.sums else len(lines), line)


def _added_to(name: str, statement: ast.stmt) -> ast.expr | None:
    match statement:
        case ast.AugAssign(ast.Name(own), ast.Add(), term) if own == name:
            return term
        case ast.Assign([ast.Name(own)], ast.BinOp(ast.Name(left), ast.Add(), term)) if own == left == name:
            return term
    return None
