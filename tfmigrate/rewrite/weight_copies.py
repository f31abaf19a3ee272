"""`set_weights` of numbers that come from `get_weights`, as in a moving average, can stay among variables."""

from __future__ import annotations

import ast
import re

from tfmigrate.analysis.interpreter import facts, values
from tfmigrate.analysis.interpreter.values import Kind
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.program.nodes import last_word, root_name
from tfmigrate.analysis.program.scopes import Scope
from tfmigrate.analysis.state.scene import Scene
from tfmigrate.rewrite import naming
from tfmigrate.rewrite.code import Part, assign, code
from tfmigrate.rewrite.edit import Draft, Edit

_PASS_ON = ("zip", "enumerate", "list")
_ARITHMETIC = (ast.Add, ast.Sub, ast.Mult, ast.Div)
# Such a layer works something out from its weights when they are set, or has some that are no variables.
_WITH_STATE = re.compile(r"\b(Normalization|\w+Lookup|TextVectorization|Discretization)\b")


def among_variables(scene: Scene, call: facts.Call) -> Edit | None:
    """For all such calls in the function of this one, if their arrays go nowhere else."""
    module, function = call.module, call.scope.host
    own = [fact for fact in scene.walk.calls("eager") if fact.scope.host is function and _is_of_a_layer(fact)]
    getters = {fact.node for fact in own if fact.name == ".get_weights" and not fact.arguments}
    setters = {fact.node for fact in own if fact.name == ".set_weights" and len(fact.args) == 1}
    statements = [module.parent(node) for node in setters]
    if (
        not getters
        or not setters
        or not all(isinstance(own, ast.Expr) for own in statements)
        or _has_state(scene)
    ):
        return None
    if call.taped or not _Arrays(scene, module, function, setters).stay_inside(getters):
        return None
    ideas = (("weight", "variable"), ("value", "new_weight"), ("new_weights",))
    weight, value, values_name = (naming.free(scene, [function], own) for own in ideas)
    draft = Draft(module)
    for node in getters:
        assert isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute)
        draft.replace(node, code("[tf.identity(w) for w in {layer}.weights]", layer=node.func.value))
    for node, statement in zip(setters, statements, strict=True):
        assert isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and statement
        given: Part = node.args[0]
        named = [] if isinstance(given, ast.Name) else [assign(values_name, given)]
        pattern = "for {weight}, {value} in zip({layer}.weights, {given}):\n    {weight}.assign({value})"
        given = values_name if named else given
        draft.replace(
            statement, *named, code(pattern, weight=weight, value=value, layer=node.func.value, given=given)
        )
    return draft.edit("get_weights and set_weights -> assign")


def _is_of_a_layer(call: facts.Call) -> bool:
    return bool(call.receiver and call.receiver.only(Kind.LAYER))


def _has_state(scene: Scene) -> bool:
    return any(_WITH_STATE.search(module.text) for module in scene.project.related(scene.module))


class _Arrays:
    """Follows them through one function, in which they may only be paired up, computed with and set."""

    def __init__(self, scene: Scene, module: Module, function: Scope, setters: set[ast.AST]) -> None:
        self._scene, self._module, self._function, self._setters = scene, module, function, setters
        self._names: set[str] = set()
        self._pending: list[ast.AST] = []

    def stay_inside(self, sources: set[ast.AST]) -> bool:
        self._pending += sources
        return all(map(self._is_harmless, self._pending))

    def _is_harmless(self, node: ast.AST) -> bool:
        match outer := self._module.parent(node):
            case ast.Call() if outer in self._setters:
                return True
            case ast.Call(ast.Name("len")):
                return True
            case ast.Call(ast.Attribute(ast.Name() as holder, "append"), [_]):
                return self._scene.value(holder).fresh and self._binds(holder)
            case ast.Attribute(_, "append"):
                return True
            case ast.Call(ast.Name() as function) if last_word(function) in _PASS_ON:
                return self._is_harmless(outer)
            case ast.BinOp(left, operator, right) if isinstance(operator, _ARITHMETIC):
                other = self._scene.value(right if left is node else left)
                return not other.may_be(values.TENSORS, Kind.LIST) and self._is_harmless(outer)
            case ast.Subscript(whole, index) if whole is node:
                is_item = self._scene.value(whole).only(Kind.LIST) and not isinstance(index, ast.Slice)
                return is_item and (isinstance(outer.ctx, ast.Store) or self._is_harmless(outer))
            case ast.Subscript():
                return True  # the count of an `enumerate`
            case ast.ListComp() | ast.List():
                return self._is_harmless(outer)
            case ast.Assign([target]) | ast.For(target) | ast.comprehension(target):
                return self._binds(target)
        return False

    def _binds(self, target: ast.expr) -> bool:
        """Follows every read of these names too."""
        is_item = isinstance(target, ast.Subscript) and isinstance(target.value, ast.Name)
        if is_item or (isinstance(target, ast.Name) and isinstance(target.ctx, ast.Load)):
            names = {root_name(target)}
        elif all(isinstance(part, ast.Name | ast.Tuple | ast.Store) for part in ast.walk(target)):
            names = {part.id for part in ast.walk(target) if isinstance(part, ast.Name)}
        else:
            return False
        owner = self._function
        given = {parameter.arg for parameter in owner.parameters}
        if names & (flow.shared(self._module, owner) | given) or (
            is_item and not names <= owner.bindings.keys()
        ):
            return False
        for name in names - self._names:
            self._names.add(name)
            uses = [use for use in self._module.index.names[name] if self._module.contains(owner.node, use)]
            if any(isinstance(self._module.parent(use), ast.AugAssign) for use in uses):
                return False
            self._pending += [use for use in uses if isinstance(use.ctx, ast.Load)]
        return True
