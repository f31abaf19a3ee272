"""Names for new variables and functions, taken from the code around them."""

from __future__ import annotations

import ast
import builtins
import itertools
import keyword
import re
from collections.abc import Collection, Iterable

from tfmigrate.analysis.interpreter import facts, values
from tfmigrate.analysis.interpreter.values import Kind
from tfmigrate.analysis.program.module import Module, Scope
from tfmigrate.analysis.state.scene import Scene

_FOR_CALLS = {
    "normal": "noise", "randn": "noise", "standard_normal": "noise", "uniform": "draw", "rand": "draw",
    "random": "draw", "randint": "draw", "integers": "draw", "choice": "chosen", "permutation": "order",
    "time": "now", "perf_counter": "now", "next": "item", "len": "count", "reduce_sum": "total",
    "reduce_max": "largest", "reduce_min": "smallest", "argmax": "best", "argmin": "best",
    "count_nonzero": "matches", "predict": "prediction", "gradient": "gradients",
    "min": "limited", "max": "limited",
}  # fmt: skip
_MAKERS = ("get", "load", "make", "next", "read", "sample", "draw", "generate")
_WRAPPERS = {
    **dict.fromkeys(("constant", "convert_to_tensor", "cast"), "tensor"),
    **dict.fromkeys(("astype", "array", "asarray"), "array"),
    **dict.fromkeys(("float", "int", "float32"), "number"),
}


def variable(scene: Scene, node: ast.AST, *ideas: str, scope: Scope | None = None) -> str:
    """An unused name for the value of `node`."""
    scope = scope or scene.region.scope
    used = set(scope.module.index.names) if scope.kind == "module" else _names_in(scope.node)
    used |= {name for name, other in scene.promised.items() if other is not node}
    name = _unused([*ideas, *_ideas(scene, scope.module, node)], used | set(scope.bindings))
    scene.promised[name] = node
    return name


def fresh(scene: Scene, *ideas: str, scope: Scope | None = None) -> str:
    """An unused name for a value that the user's code does not have."""
    return variable(scene, ast.Pass(), *ideas, scope=scope)


def function(module: Module, taken: Collection[str], *ideas: str) -> str:
    """A name that is used nowhere in the file."""
    index = module.index
    bound = {name for scope in index.opened_by.values() for name in scope.bindings}
    return _unused(ideas, {*index.names, *index.attributes, *bound, *taken})


def step_ideas(scene: Scene, statements: Iterable[ast.stmt]) -> list[str]:
    """What to call the work of a loop body."""
    calls = list(scene.found(facts.Call, statements))
    names = {call.name for call in calls}
    updated = [call.receiver for call in calls if call.name in (".apply_gradients", ".apply", ".minimize")]
    if updated or (".gradient" in names and any(name.startswith(".assign") for name in names)):
        kind = "train_step"
    elif ".gradient" in names:
        kind = "gradient_step"
    elif any(call.receiver and call.receiver.may_be(Kind.METRIC, Kind.LAYER) for call in calls):
        kind = "eval_step"
    else:
        kind = "step"
    host = scene.region.scope
    hosted = []
    if host.kind == "function" and not host.name.endswith(("main", "step")):
        hosted.append(f"{host.name.strip('_')}_{kind}")
    return [*hosted, "loop_step"] if kind == "step" else [kind, *hosted, f"run_{kind}"]


def only_updates_metrics(scene: Scene, statements: Iterable[ast.stmt]) -> bool:
    own = [call for call in scene.found(facts.Call, statements) if not call.via]
    return bool(own) and all(call.receiver and call.receiver.only(Kind.METRIC) for call in own)


def snake(name: str) -> str:
    return re.sub(r"\W+", "_", re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", name)).strip("_").lower()


def _names_in(node: ast.AST) -> set[str]:
    return {
        n.id if isinstance(n, ast.Name) else n.arg
        for n in ast.walk(node)
        if isinstance(n, ast.Name | ast.arg)
    }


def _unused(ideas: Iterable[str], used: Collection[str]) -> str:
    valid = [idea for idea in ideas if idea.isidentifier() and not keyword.iskeyword(idea)] or ["value"]
    numbered = (f"{valid[0]}_{number}" for number in itertools.count(2))
    return next(n for n in itertools.chain(valid, numbered) if n not in used and not hasattr(builtins, n))


def _ideas(scene: Scene, module: Module, node: ast.AST) -> list[str]:
    ideas, whole = [], _with_its_unwrapping(module, node)
    parent = module.parent(whole)
    if isinstance(parent, ast.keyword) and parent.arg:
        ideas.append(parent.arg)
    elif isinstance(parent, ast.Dict) and whole in parent.values:
        ideas.append(_label(parent.keys[parent.values.index(whole)]))
    elif whole is not node:
        pass  # the name that it is assigned to is for the Python value
    elif isinstance(parent, ast.Assign):
        ideas += [_label(parent.targets[0]), f"new_{_label(parent.targets[0])}"]
    elif isinstance(parent, ast.Return):
        ideas.append("result")
    named = (
        part for part in ast.walk(node) if isinstance(part, ast.Name | ast.Attribute) and part is not node
    )
    subject = next((_label(part) for part in named if _is_data(scene, part)), "")
    label = _label(node)
    if isinstance(node, ast.Compare | ast.BoolOp) or scene.value(node).only(Kind.BOOL) and not label:
        ideas += [f"{subject}_condition"] if subject else ["condition"]
    elif isinstance(node, ast.Subscript) and not label:
        ideas.append(f"{_label(node.value)}_part")
    elif label:
        ideas += [label, f"{subject}_{label}" if subject else "", f"current_{label}"]
    return [idea for idea in (*ideas, f"{subject}_term" if subject else "") if idea.strip("_") == idea]


def _with_its_unwrapping(module: Module, node: ast.AST) -> ast.AST:
    """`….numpy()` or `float(…)`, if that stands around it."""
    match module.parent(node):
        case ast.Attribute(_, "numpy") as method:
            return module.parent(method) or node
        case ast.Call(ast.Name("float" | "int"), [_]) as call:
            return call
    return node


def _is_data(scene: Scene, name: ast.expr) -> bool:
    return scene.value(name).may_be(values.NUMBERS, values.TENSORS, Kind.ARRAY)


def _label(node: ast.AST | None) -> str:
    match node:
        case ast.Constant(str(word)):
            return snake(word)
        case ast.Name(word) | ast.Attribute(_, word):
            return word.strip("_")
        case ast.Subscript(_, ast.Constant(str()) as key) | ast.Call(ast.Attribute(_, "get"), [key, *_]):
            return _label(key)
        case ast.Subscript(ast.Attribute(_, "shape")):
            return "size"
        case ast.Call(ast.Attribute(inner, "astype" | "numpy" | "reshape")) if isinstance(inner, ast.Call):
            return _label(inner)
        case ast.Call(ast.Attribute(holder, "result"), []):
            return f"{_label(holder)}_result"
        case ast.Call(callee, arguments):
            return _call_label(_label(callee), arguments)
    return ""


def _call_label(callee: str, arguments: list[ast.expr]) -> str:
    if callee in _WRAPPERS and arguments:
        given = arguments[0]
        return f"{given.id}_{_WRAPPERS[callee]}" if isinstance(given, ast.Name) else _label(given)
    if callee in _FOR_CALLS:
        return _FOR_CALLS[callee]
    if callee.startswith("reduce_"):
        return callee.removeprefix("reduce_")
    verb, _, thing = callee.partition("_")
    return thing if thing and verb in _MAKERS else f"{snake(callee)}_value"
