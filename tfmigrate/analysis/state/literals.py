"""The values that a setting can have in any run, where the project spells out every one of them."""

from __future__ import annotations

import ast
import itertools
import operator
from collections.abc import Callable, Iterable
from typing import Any

from tfmigrate.analysis.interpreter import signatures
from tfmigrate.analysis.interpreter.interpret import Analysis
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.program.nodes import last_word
from tfmigrate.analysis.program.scopes import Scope
from tfmigrate.analysis.state import callers, computed_names, escape, lifetime
from tfmigrate.semantics import catalog

_MOST = 16
_OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Eq: operator.eq, ast.NotEq: operator.ne, ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt,
    ast.GtE: operator.ge, ast.Is: operator.is_, ast.IsNot: operator.is_not, ast.Not: operator.not_,
    ast.USub: operator.neg, ast.In: lambda item, items: item in items, ast.NotIn: lambda item, items: item not in items,
}  # fmt: skip
# Each of these makes objects with settings that no call in the source shows.
_LOADERS = (
    "load_model", "from_config", "model_from_json", "deserialize", "pickle", "cloudpickle", "joblib", "dill",
    "instantiate", "import_module", "__subclasses__",
)  # fmt: skip
_PLAIN_DECORATORS = ("staticmethod", "classmethod", "property", "abstractmethod")
_COMPUTED = ast.UnaryOp | ast.Compare
_ONLY_LOOKING = ast.Attribute | ast.Compare | ast.FormattedValue
_PLAIN_BASES = (".Layer", ".Model", ".Module", ".Wrapper", "builtins.object", "abc.ABC")
_SET_BY_KERAS = ("trainable", "built", "stop_training", "stateful", *catalog.SET_BY_COMPILE)


class Open(Exception):
    """It may have a value that the project does not spell out."""


class Literals:
    def __init__(self, analysis: Analysis) -> None:
        self._analysis, self._project = analysis, analysis.project
        self._open: list[ast.AST] = []

    def of(self, module: Module, node: ast.AST | None) -> list[Any]:
        """Raises `Open`. A setting that is handed round in a circle adds nothing to itself, unless it is worked on."""
        if node is None:
            raise Open
        if node in self._open:
            if any(isinstance(own, _COMPUTED) for own in self._open[self._open.index(node) :]):
                raise Open
            return []
        self._open.append(node)
        try:
            found = list({repr(value): value for value in self._values(module, node)}.values())
        finally:
            self._open.pop()
        if len(found) > _MOST:
            raise Open
        return found

    def _values(self, module: Module, node: ast.AST) -> Iterable[Any]:
        match node:
            case ast.Constant(value):
                return [value]
            case ast.Name():
                return self._of_name(module, node)
            case ast.Attribute():
                return self._of_attribute(module, node)
            case ast.Tuple(parts) | ast.List(parts) if isinstance(module.parent(node), ast.Compare):
                return self._applied(lambda *items: items, module, *parts)
            case ast.UnaryOp(sign, operand) if type(sign) in _OPERATORS:
                return self._applied(_OPERATORS[type(sign)], module, operand)
            case ast.Compare(left, [sign], [right]):
                return self._applied(_OPERATORS[type(sign)], module, left, right)
            case ast.IfExp(_, body, orelse):
                return [*self.of(module, body), *self.of(module, orelse)]
            case ast.BoolOp(_, parts):
                return [value for part in parts for value in self.of(module, part)]
        raise Open

    def _applied(self, function: Callable[..., Any], module: Module, *operands: ast.expr) -> list[Any]:
        choices = itertools.product(*(self.of(module, operand) for operand in operands))
        try:
            return [function(*given) for given in itertools.islice(choices, _MOST**2)]
        except TypeError:
            raise Open from None

    def _of_name(self, module: Module, node: ast.Name) -> list[Any]:
        """A global is there to be edited, so only a function's own names count."""
        owner = module.scope_of(node).lookup(node.id)
        if owner is None or owner.kind != "function":
            raise Open
        bindings = owner.bindings[node.id]
        if owner is module.scope_of(node) and node.id not in flow.shared(module, owner):
            bindings = flow.reaching(module, node, bindings)
        found = []
        for binding in bindings:
            is_given = isinstance(binding, ast.arg)
            found += (
                self._given(owner, binding)
                if is_given
                else self.of(module, lifetime.assigned(module, binding))
            )
        return found

    def _given(self, function: Scope, parameter: ast.AST) -> list[Any]:
        assert isinstance(parameter, ast.arg)
        known = callers.of(self._analysis, function)
        if (
            not known.are_known
            or signatures.is_starred(function, parameter)
            or self.has_other_makers(function)
        ):
            raise Open
        found = []
        for module, use in known.called:
            given = [
                own
                for own in callers.matches(self._analysis, function, module, use)
                if own.parameter is parameter
            ]
            if callers.call_of(module, use) is None or any(own.is_unpacked for own in given):
                raise Open
            default = signatures.default_of(function, parameter)
            found += self.of(module, given[0].argument) if given else self.of(function.module, default)
        return found

    def has_other_makers(self, function: Scope) -> bool:
        """A decorator, a saved file or code outside the project may give it arguments."""
        module, cls = function.module, function.owner_class
        is_decorated = bool(cls and cls.decorators) or any(
            last_word(own) not in _PLAIN_DECORATORS for own in function.decorators
        )
        is_loaded = cls and (
            self._makes_by_type(module) or any(self._project.mentioning(module, own) for own in _LOADERS)
        )
        return (
            is_decorated
            or bool(is_loaded)
            or self._may_be_looked_up(function)
            or lifetime.is_public(self._analysis, function)
        )

    def _may_be_looked_up(self, function: Scope) -> bool:
        """As in `getattr(models, args.model)(…)`."""
        lookups = self._project.calls_to(function.module, "builtins.getattr")
        return any(not isinstance(call.args[1], ast.Constant) for _, call in lookups if call.args[1:])

    def _makes_by_type(self, module: Module) -> bool:
        """`type(x)(…)`, `x.__class__(…)` and `globals()[name](…)` name no class."""
        project = self._project
        classes = [*project.calls_to(module, "builtins.type"), *project.attributes(module, "__class__")]
        is_kept = not all(isinstance(home.parent(node), _ONLY_LOOKING) for home, node in classes)
        return is_kept or any(project.calls_to(module, "builtins.globals", "builtins.eval", "builtins.exec"))

    def _of_attribute(self, module: Module, node: ast.Attribute) -> list[Any]:
        project, holder = self._project, self._analysis.value_of(module, node.value)
        classes = project.classes(holder.refs)
        if holder.doubtful or not classes or len(classes) < len(holder.refs):
            raise Open
        family = {base for cls in classes for base in project.bases(cls) if isinstance(base, Scope)}
        libraries = {base for cls in classes for base in project.bases(cls) if isinstance(base, str)}
        if not all(base.endswith(_PLAIN_BASES) for base in libraries) or (
            libraries and node.attr in _SET_BY_KERAS
        ):
            raise Open
        # What a class declares is a default, which a dataclass's constructor or a library may replace.
        if any(node.attr in cls.bindings for cls in family) or self._is_set_by_name(module, node):
            raise Open
        stores = [
            (home, store)
            for home, store in project.attributes(module, node.attr, maybe_stored=True)
            if not isinstance(store.ctx, ast.Load)
            and escape.may_be_same(self._analysis, holder, self._analysis.value_of(home, store.value))
        ]
        if not stores:
            raise Open
        return [value for home, store in stores for value in self.of(home, lifetime.assigned(home, store))]

    def _is_set_by_name(self, module: Module, node: ast.Attribute) -> bool:
        project = self._project
        calls = project.calls_to(module, "builtins.setattr", "builtins.vars", "unittest.mock.patch.object")
        return (
            any(computed_names.may_set(*site, node.attr) for site in calls)
            or any(project.attributes(module, "__dict__"))
            or any(project.attributes(module, "__setattr__"))
        )
