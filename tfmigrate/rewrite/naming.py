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
from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.program.scopes import Scope
from tfmigrate.analysis.state.scene import Scene

_FOR_CALLS = {
    "normal": "noise", "randn": "noise", "standard_normal": "noise", "uniform": "draw", "rand": "draw",
    "random": "draw", "randint": "draw", "integers": "draw", "choice": "chosen", "permutation": "order",
    "time": "now", "perf_counter": "now", "next": "item", "len": "count", "reduce_sum": "total",
    "reduce_max": "largest", "reduce_min": "smallest", "argmax": "best", "argmin": "best",
    "count_nonzero": "matches", "predict": "prediction", "gradient": "gradients",
}  # fmt: skip
_ROLES: dict[type, str] = {
    ast.Add: "offset", ast.Sub: "offset", ast.Mult: "scale", ast.Div: "divisor", ast.Pow: "power",
}  # fmt: skip
_SHORT_NAME = 20  # a longer one is not made part of another
_MAKERS = ("get", "load", "make", "next", "read", "sample", "draw", "generate")
_WRAPPERS = {
    **dict.fromkeys(("constant", "convert_to_tensor", "cast"), "tensor"),
    **dict.fromkeys(("astype", "array", "asarray"), "array"),
    **dict.fromkeys(("float", "int", "float32"), "number"),
}


def variable(scene: Scene, node: ast.AST, *ideas: str, scope: Scope | None = None) -> str:
    """An unused name for the value of `node`."""
    scope = scope or scene.region.scope
    used = _used_in(scope) | {name for name, other in scene.promised.items() if other is not node}
    name = _unused([*ideas, *_ideas(scene, scope.module, node)], used)
    scene.promised[name] = node
    return name


def fresh(scene: Scene, *ideas: str, scope: Scope | None = None) -> str:
    """An unused name for a value that the user's code does not have."""
    return variable(scene, ast.Pass(), *ideas, scope=scope)


def free(scene: Scene, scopes: Iterable[Scope], ideas: Iterable[str], taken: Collection[str] = ()) -> str:
    """A name that none of these scopes uses. It is not promised."""
    used = {*taken, *scene.promised}
    for scope in scopes:
        used |= {name for name in _used_in(scope) if not _is_of_inner_scopes(scope, name)}
    return _unused(ideas, used)


def _is_of_inner_scopes(scope: Scope, name: str) -> bool:
    module = scope.module
    nodes = [node for node in module.index.names.get(name, ()) if module.contains(scope.node, node)]
    owners = [module.scope_of(node).lookup(name) for node in nodes]
    return (
        name not in scope.bindings
        and bool(nodes)
        and all(own and module.contains(scope.node, own.node) for own in owners)
    )


def _used_in(scope: Scope) -> set[str]:
    names = set(scope.module.index.names) if scope.kind == "module" else _names_in(scope.node)
    return names | set(scope.bindings)


def plural(word: str) -> str:
    if word.endswith("s"):
        return f"{word}es" if word.endswith("ss") else f"all_{word}"
    if len(word) < 3 or word.startswith(("is_", "has_", "all_", "any_")) or word.endswith(("ed", "est")):
        return f"{word}_values"
    return re.sub(r"(?<=[^aeiou])y$", "ie", word) + ("es" if word.endswith(("x", "ch", "sh")) else "s")


def method(scene: Scene, cls: Scope, taken: Collection[str], *ideas: str) -> str:
    """A name that no class of the family has, and that no other code asks an object for."""
    project = scene.project
    family = {base for member in (cls, *project.subclasses(cls)) for base in project.bases(member)}
    used = {name for base in family if isinstance(base, Scope) for name in base.bindings}
    return _unused(ideas, {*used, *cls.module.original.index.attributes, *taken})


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
    if updated and ".gradient" not in names:
        kind = "update_step"
    elif updated or (".gradient" in names and any(name.startswith(".assign") for name in names)):
        kind = "train_step"
    elif ".gradient" in names:
        kind = "gradient_step"
    elif any(call.receiver and call.receiver.may_be(Kind.METRIC, Kind.LAYER) for call in calls):
        kind = "eval_step"
    else:
        kind = "step"
    host = scene.region.scope
    hosted = []
    if host.kind == "function" and not host.name.endswith(("main", "step")) and len(host.name) <= _SHORT_NAME:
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
    lead, word = ("_", valid[0][1:]) if valid[0].startswith("_") else ("", valid[0])
    ordinals = (f"{lead}{ordinal}_{word}" for ordinal in ("second", "third", "fourth"))
    numbered = itertools.chain(ordinals, (f"{valid[0]}_{number}" for number in itertools.count(5)))
    return next(n for n in itertools.chain(valid, numbered) if n not in used and not hasattr(builtins, n))


def _ideas(scene: Scene, module: Module, node: ast.AST) -> list[str]:
    ideas, whole = [], _with_its_unwrapping(module, node)
    parent = module.parent(whole)
    if isinstance(parent, ast.keyword) and parent.arg:
        ideas.append(parent.arg)
    elif isinstance(parent, ast.Dict) and whole in parent.values:
        ideas.append(label(parent.keys[parent.values.index(whole)]))
    elif whole is not node:
        pass  # the name that it is assigned to is for the Python value
    elif isinstance(parent, ast.Assign):
        ideas += [label(parent.targets[0]), f"new_{label(parent.targets[0])}"]
    elif isinstance(parent, ast.Return):
        ideas.append("result")
    named = (
        part for part in ast.walk(node) if isinstance(part, ast.Name | ast.Attribute) and part is not node
    )
    subject = next((label(part) for part in named if _is_data(scene, part)), "")
    own = label(node)
    if isinstance(node, ast.Compare | ast.BoolOp) or scene.value(node).only(Kind.BOOL) and not own:
        ideas += ["coin"] if _draws(scene, node) else _of_a_test(node)
        ideas += [f"{subject}_condition", "condition"]
    elif isinstance(node, ast.Subscript) and not own:
        ideas.append(f"{label(node.value)}_part")
    elif own:
        ideas += [own, f"{subject}_{own}" if subject else "", f"current_{own}"]
    is_python = not scene.value(node).has_tensor
    role = _ROLES.get(type(getattr(parent, "op", None)), "term") if is_python else "term"
    if _draws(scene, node):
        is_noise = scene.value(node).may_be(Kind.ARRAY, Kind.TENSOR) and isinstance(
            getattr(parent, "op", None), ast.Add
        )
        ideas.insert(
            len(ideas) - 3 * bool(own),
            "noise" if is_noise else "draw" if role == "term" else f"random_{role}",
        )
    if isinstance(parent, ast.Subscript) and parent.slice is node:
        ideas.append("index")
    ideas += [f"{subject}_{role}" if subject else ""] + [role] * (role != "term")
    return [idea for idea in ideas if idea.strip("_") == idea]


def _of_a_test(node: ast.AST) -> list[str]:
    match node:
        case ast.Compare(ast.BinOp(_, ast.Mod()), [ast.Eq()]):
            return ["is_due"]
        case ast.Compare(_, [ast.Gt() | ast.GtE() | ast.Lt() | ast.LtE() as order], [limit]) if label(limit):
            return [f"is_{'over' if isinstance(order, ast.Gt | ast.GtE) else 'under'}_{label(limit)}"]
    return []


def _draws(scene: Scene, node: ast.AST) -> bool:
    own = set(ast.walk(node))
    return any(call.node in own for call in scene.walk.calls("random"))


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


def label(node: ast.AST | None) -> str:
    match node:
        case ast.Constant(str(word)):
            return snake(word)
        case ast.Name(word) | ast.Attribute(_, word):
            return word.strip("_")
        case ast.Subscript(_, ast.Constant(str()) as key) | ast.Call(ast.Attribute(_, "get"), [key, *_]):
            return label(key)
        case ast.Subscript(ast.Attribute(_, "shape")):
            return "size"
        case ast.Call(ast.Attribute(inner, "astype" | "numpy" | "reshape")) if isinstance(inner, ast.Call):
            return label(inner)
        case ast.Call(ast.Attribute(holder, "result"), []):
            return f"{label(holder)}_result"
        case ast.UnaryOp(ast.Not() | ast.USub() as operator, operand) if label(operand):
            return f"{'not' if isinstance(operator, ast.Not) else 'minus'}_{label(operand)}"
        case ast.Call(callee, arguments):
            return _call_label(label(callee), arguments)
    return ""


def _call_label(callee: str, arguments: list[ast.expr]) -> str:
    if callee in _WRAPPERS and arguments:
        given = arguments[0]
        return f"{given.id}_{_WRAPPERS[callee]}" if isinstance(given, ast.Name) else label(given)
    if callee in _FOR_CALLS:
        return _FOR_CALLS[callee]
    if callee in ("min", "max", "abs", "round"):
        return ""
    if callee in ("reduce_all", "reduce_any") and arguments and label(arguments[0]).startswith("is_"):
        return callee.removeprefix("reduce_") + label(arguments[0]).removeprefix("is")
    if callee in ("reduce_all", "reduce_any"):
        return f"{callee.removeprefix('reduce_')}_true"
    if callee.startswith("is_"):
        return callee
    if callee.startswith("reduce_"):
        return callee.removeprefix("reduce_")
    verb, _, thing = callee.partition("_")
    return thing if thing and verb in _MAKERS else f"{snake(callee)}_value"
