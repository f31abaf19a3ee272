"""Evaluate expressions on abstract values."""

from __future__ import annotations

import ast
from collections.abc import Sequence

from tfmigrate.analysis.interpreter import attributes, facts, operators, statements, values
from tfmigrate.analysis.interpreter.values import NUMBERS, Kind, Value
from tfmigrate.analysis.interpreter.walker import Arguments, Frame, Walker
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.program.module import Comprehension

_DISPLAYS = {ast.List: Kind.LIST, ast.Tuple: Kind.TUPLE, ast.Set: Kind.SET}
_COMPREHENSIONS = {ast.ListComp: Kind.LIST, ast.SetComp: Kind.SET, ast.DictComp: Kind.DICT}


def evaluate(w: Walker, node: ast.expr) -> Value:
    match node:
        case ast.Name():
            return _name(w, node)
        case ast.Constant():
            return values.constant(node.value)
        case ast.Attribute():
            return attributes.read(w, node)
        case ast.Call():
            return _call(w, node)
        case ast.Subscript():
            return operators.subscript(w, node)
        case ast.BinOp(left, op, right):
            return operators.binary(
                w, node, type(op).__name__, (left, w.evaluate(left)), (right, w.evaluate(right))
            )
        case ast.UnaryOp():
            return _unary(w, node)
        case ast.Compare():
            return _compare(w, node)
        case ast.BoolOp():
            return _boolean(w, node)
        case ast.IfExp():
            return _choice(w, node)
        case ast.List(parts) | ast.Tuple(parts) | ast.Set(parts):
            return _display(w, _DISPLAYS[type(node)], parts)
        case ast.Dict(keys, parts):
            _display(w, Kind.LIST, [key for key in keys if key])
            items = [w.evaluate(part) for part in parts]
            flat = [item if key else operators.element(item) for key, item in zip(keys, items, strict=True)]
            return values.container(Kind.DICT, values.join_all(flat) if flat else None)
        case ast.Slice(lower, upper, step):
            return _display(w, Kind.TUPLE, [part for part in (lower, upper, step) if part])
        case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
            return _comprehension(w, node)
        case ast.JoinedStr(parts):
            return values.of(Kind.STR, origins=_display(w, Kind.LIST, parts).origins)
        case ast.FormattedValue(inner, _, spec):
            value = w.evaluate(inner)
            w.use(inner, value, "format")
            return values.of(
                Kind.STR, origins=value.origins | (w.evaluate(spec).origins if spec else frozenset())
            )
        case ast.Lambda():
            ref = w.module.index.opened_by[node].ref
            return values.of(Kind.FUNCTION, refs=frozenset({ref}), closure=w.frame, fresh=True)
        case ast.NamedExpr(target, inner):
            value = w.evaluate(inner)
            statements.assign(w, target, value)
            w.note(facts.Syntax, node, value)
            return value
        case ast.Starred(inner):
            return w.evaluate(inner)
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.expr):
            w.evaluate(child)
    w.note(facts.Syntax, node)
    return values.UNKNOWN


def _name(w: Walker, node: ast.Name) -> Value:
    frame: Frame | None = w.frame
    owner = w.module.scope_of(node).lookup(node.id)
    inside = values.NOTHING
    while frame and not inside.kinds:
        if node.id in frame.names:
            inside = frame.names[node.id]
            earlier = not frame.whole and owner and len(owner.bindings[node.id]) > 1
            if not inside.partial or not (earlier or node.id in frame.scope.declared):
                return _opened(w, node, _refined(w, node, inside))
        frame = frame.closure
    outside = w.analysis.value_of_name(w.module, node)
    if outside.only(Kind.LIBRARY, Kind.CLASS) and w.project.resolve(w.module, node):
        return outside
    host = w.first_frame.scope
    if owner is not None:
        visible = w.module is host.module and host.lookup(node.id) is owner
        outside = outside.but(origins=frozenset({node}))
        outside = operators.named(outside, node.id) if visible else outside
        if w.open_shapes and owner is host and outside.may_be(values.TENSORS, Kind.ARRAY):
            outside = outside.but(dynamic=not outside.may_be(values.VARIABLES) and outside.ranks != {0})
        w.note(facts.Read, node, outside, owner=owner)
    return values.join(inside, outside)


def _opened(w: Walker, node: ast.Name, value: Value) -> Value:
    """What the region makes itself may be made in its Python, and so also come into a graph with open shapes."""
    if not w.open_shapes or not w.at_top or not value.may_be(Kind.TENSOR, Kind.ARRAY) or value.ranks == {0}:
        return value
    seen = w.observed(node)
    is_from_python = (
        value.may_be(Kind.ARRAY)
        or value.varies
        or value.producer[:1] in (("constant",), ("convert_to_tensor",))
    )
    return value.but(dynamic=True) if is_from_python or (seen and seen.distinct > 1) else value


def _refined(w: Walker, node: ast.Name, value: Value) -> Value:
    """Fill in from the workload what could not be worked out."""
    if not (value.may_be(Kind.UNKNOWN) or (value.may_be(Kind.TENSOR) and not (value.dtypes and value.ranks))):
        return value
    seen = w.observed(node)
    if seen is None:
        return value
    if value.may_be(Kind.UNKNOWN):
        return values.join(values.known(value), seen.but(origins=value.origins, fresh=value.fresh))
    if not seen.may_be(Kind.TENSOR):
        return (
            seen.but(fresh=True, dynamic=value.dynamic)
            if seen.only(Kind.LIST, Kind.TUPLE, Kind.DICT)
            else value
        )
    return value.but(dtypes=value.dtypes or seen.dtypes, ranks=value.ranks or seen.ranks, length=seen.length)


def _call(w: Walker, node: ast.Call) -> Value:
    callee = w.evaluate(node.func)
    positional: list[Value] = []
    keywords, spread = {}, []
    nodes: dict[int | str, ast.AST] = {}
    for argument in node.args:
        value = w.evaluate(argument)
        if not isinstance(argument, ast.Starred):
            nodes[len(positional)] = argument
            positional.append(value)
        elif value.items is not None:
            positional += value.items
        else:
            spread.append(operators.element(value))
    for keyword in node.keywords:
        value = w.evaluate(keyword.value)
        if keyword.arg:
            keywords[keyword.arg], nodes[keyword.arg] = value, keyword.value
        else:
            spread.append(value.item or values.UNKNOWN)
    return w.call(
        node, callee, Arguments(positional, keywords, nodes, values.join_all(spread) if spread else None)
    )


def _unary(w: Walker, node: ast.UnaryOp) -> Value:
    negation = isinstance(node.op, ast.Not)
    value = operators.test(w, node.operand) if negation else w.evaluate(node.operand)
    if negation:
        result = values.of(
            Kind.BOOL, origins=value.origins, staged=value.is_tensor, from_shape=value.from_shape
        )
        w.note(facts.Operation, node, "Not", (value,), result)
        return result.but(constant=not value.constant) if value.is_constant else result
    if value.may_be(values.TENSORS):
        w.work(node)
        return operators.tensor_from([value], ranks=value.ranks, producer=("USub", None))
    w.use(node.operand, value, "arithmetic")
    flipped = value.is_constant and value.only(NUMBERS) and isinstance(node.op, ast.USub)
    return value.but(constant=-value.constant if flipped else values.NOT_CONSTANT, path=None)


def _compare(w: Walker, node: ast.Compare) -> Value:
    operands = [(part, w.evaluate(part)) for part in (node.left, *node.comparators)]
    results = []
    for op, left, right in zip(node.ops, operands, operands[1:], strict=False):
        name, a, b = type(op).__name__, left[1], right[1]
        if name in operators.COMPARISONS:
            results.append(operators.binary(w, node, name, left, right))
            continue
        result = values.of(Kind.BOOL, origins=a.origins | b.origins)
        if name in ("Is", "IsNot") and b.is_constant and b.constant is None:
            # A parameter of the region could be None for a caller outside the project; an attribute's stores are known.
            is_known = a.fresh or (not w.at_top and "." in (a.path or ""))
            if a.is_constant or (is_known and not a.may_be(Kind.NONE, Kind.UNKNOWN)):
                result = result.but(constant=(a.is_constant and a.constant is None) == (name == "Is"))
        else:
            w.use(left[0], a, "python")
            w.use(right[0], b, "python")
        w.note(facts.Operation, node, name, (a, b), result)
        results.append(result)
    return values.join_all(results)


def _boolean(w: Walker, node: ast.BoolOp) -> Value:
    is_and = isinstance(node.op, ast.And)
    operands: list[Value] = []
    with w.changed(guards=w.guards):
        for part in node.values:
            value = w.evaluate(part)
            if part is not node.values[-1]:
                w.use(part, value, "test")
                if value.is_constant and bool(value.constant) == is_and:
                    continue
            operands.append(value)
            if value.is_constant:
                break
            w.guards = (*w.guards, facts.Guard(node, value.is_tensor))
    result = values.join_all(operands)
    if len(operands) > 1 and operands[-1].is_constant and bool(operands[-1].constant) != is_and:
        result = result.but(constant=operands[-1].constant) if result.only(Kind.BOOL) else result
    w.note(facts.Operation, node, type(node.op).__name__, tuple(operands), result)
    return result


def _choice(w: Walker, node: ast.IfExp) -> Value:
    test = operators.test(w, node.test)
    if test.is_constant:
        return w.evaluate(node.body if test.constant else node.orelse)
    with w.guarded(node, test.is_tensor):
        sides = w.evaluate(node.body), w.evaluate(node.orelse)
    match node.test:
        case ast.Call(check, [subject]) if ast.dump(subject) == ast.dump(node.orelse):
            if w.project.resolve(w.module, check) == "tensorflow.is_tensor":
                sides = sides[0], sides[1].but(kinds=sides[1].kinds - values.TENSORS)
    result = values.join(*sides)
    if test.is_tensor:
        w.note(facts.Branch, node, test, {"": sides})
        return statements.staged(result)
    return result if result.is_tensor else result.but(origins=result.origins | test.origins)


def _display(w: Walker, kind: Kind, parts: Sequence[ast.expr]) -> Value:
    items = [w.evaluate(part) for part in parts]
    if not any(isinstance(part, ast.Starred) for part in parts):
        return values.sequence(kind, items)
    flat = [
        operators.element(v) if isinstance(p, ast.Starred) else v for p, v in zip(parts, items, strict=True)
    ]
    return values.container(kind, values.join_all(flat))


def _comprehension(w: Walker, node: Comprehension) -> Value:
    outer = dict(w.frame.names)
    origins: frozenset[ast.AST] = frozenset()
    with w.changed(guards=w.guards):
        for generator in node.generators:
            over = w.evaluate(generator.iter)
            origins |= over.origins
            w.use(generator.iter, over, "iterate")
            statements.assign(w, generator.target, operators.element(over))
            w.guards = (*w.guards, facts.Guard(node, repeats=True))
            for condition in generator.ifs:
                w.use(condition, w.evaluate(condition), "python")
        if isinstance(node, ast.DictComp):
            w.evaluate(node.key)
        item = w.evaluate(node.value if isinstance(node, ast.DictComp) else node.elt)
    own = flow.binds(*(generator.target for generator in node.generators))
    w.frame.names = {name: value for name, value in w.frame.names.items() if name not in own}
    w.frame.names.update({name: outer[name] for name in own & outer.keys()})
    result = values.container(_COMPREHENSIONS.get(type(node), Kind.ITERATOR), item if item.kinds else None)
    return result.but(origins=result.origins | origins)
