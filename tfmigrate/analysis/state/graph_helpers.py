"""Functions of the project's own that are given a function and return its `tf.function`."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass

from tfmigrate.analysis.interpreter import signatures
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.program.project import call_of
from tfmigrate.analysis.program.scopes import Scope

# A keyword of `tf.function`, or None for `**`, and its value with the file that it is in.
Given = tuple[str | None, Module, ast.expr]


@dataclass(frozen=True)
class Helper:
    function: Scope
    name: ast.expr  # `tf.function`, in its body
    application: ast.Call
    parameter: str

    @property
    def is_plain_to_call(self) -> bool:
        """It stands at the top of its file, and takes the function first."""
        function = self.function
        return function.parent is function.module.scope and function.parameters[0].arg == self.parameter

    @property
    def does_nothing_else(self) -> bool:
        """Other than to choose between the function and its graph."""
        return all(map(self._only_chooses, self.function.body))

    def _only_chooses(self, node: ast.AST | None) -> bool:
        match node:
            case ast.If(test, body, others):
                return is_only_a_question(test) and all(map(self._only_chooses, [*body, *others]))
            case ast.IfExp(test, chosen, other):
                return is_only_a_question(test) and self._only_chooses(chosen) and self._only_chooses(other)
            case ast.Return(value):
                return self._only_chooses(value)
            case ast.Assign([ast.Name(name)], value):
                return name == self.parameter and self._only_chooses(value)
            case ast.Name(name):
                return name == self.parameter
        return node is self.application or isinstance(node, ast.stmt) and flow.is_inert(node)

    def options(self, module: Module, call: ast.Call) -> Iterator[Given]:
        """What `tf.function` gets when the helper is called like this."""
        function = self.function
        own = {parameter.arg: parameter for parameter in function.parameters}
        direct = call_of(function.module, self.name)
        for keyword in direct.keywords if direct else ():
            parameter = own.get(getattr(keyword.value, "id", ""))
            if parameter and keyword.arg is None:
                yield from ((k.arg, module, k.value) for k in call.keywords if k.arg not in own)
            elif parameter and (given := signatures.argument_for(function, parameter, call)):
                yield keyword.arg, module, given
            else:
                default = signatures.default_of(function, parameter) if parameter else None
                yield keyword.arg, function.module, default or keyword.value


def around(module: Module, name: ast.expr, application: ast.Call) -> Helper | None:
    """The function in which `tf.function` is applied, if that is to a parameter and the result is returned."""
    function, given = module.scope_of(application).host, application.args[0]
    if not isinstance(given, ast.Name) or all(own.arg != given.id for own in function.parameters):
        return None
    names = {target.id for target in _targets(module.statement(application)) if isinstance(target, ast.Name)}
    results = [
        n.value for s in function.body for n in flow.walk_own(s) if isinstance(n, ast.Return) and n.value
    ]
    for result in (side for value in results for side in _sides(value)):
        if result is application or getattr(result, "id", None) in names:
            return Helper(function, name, application, given.id)
    return None


def _targets(statement: ast.stmt) -> list[ast.expr]:
    return statement.targets if isinstance(statement, ast.Assign) else []


def _sides(value: ast.expr) -> list[ast.expr]:
    return [*_sides(value.body), *_sides(value.orelse)] if isinstance(value, ast.IfExp) else [value]


def is_only_a_question(test: ast.expr) -> bool:
    return not any(isinstance(node, ast.Call | ast.NamedExpr) for node in ast.walk(test))
