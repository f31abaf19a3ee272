"""Walk the project's code that one of Keras's objects may call back, though the workload did not show it doing so."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Sequence

from tfmigrate.analysis.interpreter import facts, handed, operators, values
from tfmigrate.analysis.interpreter.handed import Role
from tfmigrate.analysis.interpreter.values import Kind, Value
from tfmigrate.analysis.interpreter.walker import Arguments, Walker
from tfmigrate.analysis.program.project import Project
from tfmigrate.analysis.program.scopes import Scope
from tfmigrate.semantics import models

COMPUTED = ("losses", "learning_rate")  # the attributes whose every read calls back
_WEIGHT = values.of(Kind.KERAS_VARIABLE)
_UPDATES = ("apply_gradients", "apply", "minimize")
# What a subclass overrides for its base to call, in Keras 3 and Keras 2, with the arguments that each is given.
_OF_OPTIMIZERS = {
    "apply": [values.container(Kind.LIST, values.TENSOR), values.container(Kind.LIST, _WEIGHT)],
    "update_step": [values.TENSOR, _WEIGHT, values.TENSOR],
    "_resource_apply_dense": [values.TENSOR, _WEIGHT],
    "_resource_apply_sparse": [values.TENSOR, _WEIGHT, values.TENSOR],
}
_COMPUTE_LOSSES = ("compute_loss", "compiled_loss")


def kind_of_instance(project: Project, cls: Scope) -> Kind:
    for base in project.bases(cls):
        kind = models.of_function(base).returns if isinstance(base, str) else None
        if kind and kind in values.KERAS:
            return kind
    return Kind.OBJECT


def by_call(w: Walker, node: ast.AST, callee: Value) -> None:
    """A layer's activations and inner layers, or the function that a loss or a metric wraps."""
    if not _is_asked(w):
        return
    given = [values.TENSOR] * (1 if callee.may_be(Kind.LAYER) else 2)
    _follow_all(w, node, callee.callbacks, given)
    # These are not known to be this very object's, and one that ran was seen where it did.
    _follow_all(w, node, handed.code(w.analysis, w.module, Role.PART, callee), given, only_unrun=True)
    if callee.may_be(Kind.METRIC):
        _follow(w, node, operators.method(w, callee, "result"), [])


def by_method(w: Walker, node: ast.AST, receiver: Value, name: str) -> None:
    if not _is_asked(w):
        return
    if receiver.may_be(Kind.OPTIMIZER) and name in _UPDATES:
        _follow_rates(w, node, receiver)
        _follow_all(w, node, handed.code(w.analysis, w.module, Role.CONSTRAINT), [_WEIGHT])
        for hook, given in _OF_OPTIMIZERS.items():
            _follow(w, node, operators.method(w, receiver, hook), given)
    elif receiver.may_be(Kind.LAYER) and name in _COMPUTE_LOSSES:
        _follow_all(w, node, handed.code(w.analysis, w.module, Role.LOSS, receiver), [values.TENSOR] * 2)
        _follow_regularizers(w, node)
    elif receiver.may_be(Kind.METRIC, Kind.LOSS) and name in ("update_state", "call"):
        _follow_all(w, node, receiver.callbacks, [values.TENSOR] * 2)


def by_attribute(w: Walker, node: ast.Attribute) -> None:
    if node.attr not in COMPUTED or not _is_asked(w):
        return
    holder = w.walk.values.get(node.value, values.NOTHING)
    if node.attr == "losses" and holder.may_be(Kind.LAYER):
        _follow_regularizers(w, node)
    elif node.attr == "learning_rate" and holder.may_be(Kind.OPTIMIZER):
        _follow_rates(w, node, holder)


def _is_asked(w: Walker) -> bool:
    return w.recording and bool(w.observations)


def _follow_rates(w: Walker, node: ast.AST, optimizer: Value) -> None:
    refs = optimizer.callbacks | handed.code(w.analysis, w.module, Role.RATE)
    _follow_all(w, node, refs - optimizer.refs, [_WEIGHT.but(dtypes=frozenset({"int64"}))])


def _follow_regularizers(w: Walker, node: ast.AST) -> None:
    _follow_all(w, node, handed.code(w.analysis, w.module, Role.REGULARIZER), [_WEIGHT])


def _follow_all(
    w: Walker, node: ast.AST, refs: Iterable[str], given: Sequence[Value], only_unrun: bool = False
) -> None:
    for scope in filter(None, map(w.project.scope, sorted(refs))):
        function = values.of(Kind.FUNCTION, refs=frozenset({scope.ref}))
        if scope.kind == "class":
            instance = values.of(kind_of_instance(w.project, scope), refs=function.refs)
            function = operators.method(w, instance, "__call__")
            if not function.refs:
                function = operators.method(w, instance, "call")
        _follow(w, node, function, given, only_unrun)


def _follow(
    w: Walker, node: ast.AST, function: Value, given: Sequence[Value], only_unrun: bool = False
) -> None:
    for body in filter(None, map(w.project.scope, sorted(function.refs))):
        has_run = w.observations.of_function(body).runs
        if body in w.stack or (has_run and (only_unrun or _was_entered(w, node, body))):
            continue
        # The workload has shown the arguments of one that ran. Keras fills in `training` and `mask` itself.
        arguments = (
            Arguments(spread=values.UNKNOWN)
            if has_run
            else Arguments(given, spread=values.of(Kind.BOOL, Kind.NONE))
        )
        with w.guarded(node):
            w.call(node, function.but(refs=frozenset({body.ref}), method=""), arguments)


def _was_entered(w: Walker, node: ast.AST, function: Scope) -> bool:
    entries = (enter for enter in w.walk.of(facts.Enter) if enter.function is function)
    return any(node in (*enter.via, enter.node) for enter in entries)
