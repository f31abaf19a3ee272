"""Walk a region with abstract values, and work out the values that come into it from outside."""

from __future__ import annotations

import ast
from collections.abc import Callable, Hashable, Sequence
from types import SimpleNamespace
from typing import cast

from tfmigrate.analysis.interpreter import attributes, calls, expressions, operators, statements, values
from tfmigrate.analysis.interpreter.facts import Walk
from tfmigrate.analysis.interpreter.observed import Observations
from tfmigrate.analysis.interpreter.values import Kind, Value
from tfmigrate.analysis.interpreter.walker import Frame, Language, TooLong, Walker
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.program.module import Module, Scope
from tfmigrate.analysis.program.project import Project
from tfmigrate.semantics import catalog

_PYTHON = cast(Language, SimpleNamespace(evaluate=expressions.evaluate, run=statements.run, call=calls.call))
_REGION_BUDGET = 200_000
_VALUE_BUDGET = 2_000
_MAX_NESTING = 6
_MAX_CALL_SITES = 40
_SUGGESTED_BY = {
    "apply_gradients": Kind.OPTIMIZER, "trainable_variables": Kind.LAYER, "trainable_weights": Kind.LAYER,
    "update_state": Kind.METRIC, "numpy": Kind.TENSOR, "assign": Kind.VARIABLE, "assign_sub": Kind.VARIABLE,
    "assign_add": Kind.VARIABLE, "append": Kind.LIST,
}  # fmt: skip


class Analysis:
    """A value is what the workload showed, widened by what the code that did not run could add."""

    def __init__(self, project: Project, observations: Observations, is_quick: bool = False) -> None:
        """A quick analysis follows calls less deeply, and knows a parameter only by its uses."""
        self.is_quick = is_quick
        self.project, self.observations = project, observations
        self._values: dict[Hashable, Value] = {}
        self._stores: dict[tuple[Scope, str], list[tuple[Module, ast.expr]]] = {}
        self._nesting = 0

    def walk(self, scope: Scope, block: Sequence[ast.stmt], open_shapes: bool = False) -> Walk:
        walker = Walker(self, _PYTHON, Frame(scope, whole=False), _REGION_BUDGET)
        walker.stack, walker.open_shapes = (scope,), open_shapes
        try:
            for statement in block:
                walker.top = statement
                statements.execute(walker, statement)
        except (TooLong, RecursionError):
            walker.walk.complete = False
        walker.walk.bound = walker.first_frame.names
        return walker.walk

    def _quiet(self, scope: Scope) -> Walker:
        walker = Walker(self, _PYTHON, Frame(scope.host, whole=False), _VALUE_BUDGET)
        walker.recording = False
        return walker

    def _cached(self, key: Hashable, compute: Callable[[], Value]) -> Value:
        if key in self._values:
            return self._values[key]
        if self._nesting >= _MAX_NESTING:
            return values.UNKNOWN
        self._values[key] = values.NOTHING  # a value that depends on itself adds nothing to itself
        self._nesting += 1
        try:
            self._values[key] = compute()
        except (TooLong, RecursionError):
            self._values[key] = values.UNKNOWN
        finally:
            self._nesting -= 1
        return self._values[key]

    def value_of(self, module: Module, node: ast.expr) -> Value:
        """The value of any expression in the project, out of context. Only a literal stays a constant."""

        def compute() -> Value:
            value = self._quiet(module.scope_of(node)).evaluate(node)
            return values.detached(value).but(constant=value.constant)

        return self._cached(node, compute)

    def value_of_name(self, module: Module, node: ast.Name) -> Value:
        scope = module.scope_of(node)
        owner = scope.lookup(node.id)
        if name := self.project.resolve(module, node):
            value = attributes.of_name(self._quiet(scope), name)
            if owner is None or owner.kind != "module" or not self.set_elsewhere(owner, node.id):
                seen = self.observations.at(module, node)
                is_data = (
                    seen
                    and value.only(Kind.LIBRARY)
                    and not seen.may_be(Kind.LIBRARY, Kind.FUNCTION, Kind.CLASS)
                )
                return seen if seen and is_data else value
        seen = self.observations.at(module, node)
        if owner is None:
            return seen or values.UNKNOWN
        bindings = owner.bindings[node.id]
        if owner is scope.host:
            bindings = flow.reaching(module, node, bindings)
        value = self._cached(("name", node), lambda: self._of_bindings(owner, node.id, bindings, seen))
        if not value.kinds or value.only(Kind.UNKNOWN):
            return seen or self._guess(owner, node.id)
        return value

    def value_of_global(self, owner: Scope, name: str, seen: Value | None) -> Value:
        value = self._of_bindings(owner, name, owner.bindings.get(name, []), seen)
        return value if value.kinds else values.UNKNOWN

    def set_elsewhere(self, owner: Scope, name: str) -> list[tuple[Module, ast.expr]]:
        """Stores to `module.name`. Whoever makes one has to name the module, or a package that exports it."""
        if (owner, name) not in self._stores:
            words = [part for part in owner.module.path.removesuffix(".py").split("/") if part != "__init__"][
                -2:
            ]
            others = [
                m
                for m in self.project.storing(owner.module, name)
                if not words or any(map(m.mentions, words))
            ]
            self._stores[owner, name] = [
                (module, node)
                for module in filter(self.project.parses, others)
                for node in module.index.attributes.get(name, ())
                if not isinstance(node.ctx, ast.Load)
                and self.project.resolve(module, node.value) == owner.ref
            ]
        return self._stores[owner, name]

    def _of_bindings(self, owner: Scope, name: str, bindings: Sequence[ast.AST], seen: Value | None) -> Value:
        places: list[tuple[Module, ast.AST]] = [(owner.module, binding) for binding in bindings]
        places += self.set_elsewhere(owner, name) if owner.kind == "module" else []
        options = []
        for module, binding in places:
            if isinstance(binding, ast.arg):
                options.append(self.value_of_parameter(owner, binding))
            elif not seen or len(places) == 1 or not self.observations.ran(module, binding):
                options.append(self._assigned(module, binding))
        value = values.join_all(options)
        is_literal = value.is_constant and len(places) == 1 and not _may_be_set_by_name(owner.module)
        # A literal that reaches this read stays one only if no other binding could.
        is_literal = is_literal and len(owner.bindings.get(name, ())) == 1
        if seen and len(places) == 1 and not isinstance(places[0][1], ast.arg):
            value = (
                seen
                if self.observations.ran(*places[0]) or is_literal
                else values.join(seen, values.known(value))
            )
            return value.but(constant=options[0].constant) if is_literal else values.detached(value)
        value = values.join(seen, values.known(value)) if seen else value
        return value if is_literal else values.detached(value)

    def _assigned(self, module: Module, target: ast.AST) -> Value:
        """The value that a binding gives its name."""
        parent = module.parent(target)
        if target in module.index.opened_by:
            return attributes.of_name(self._quiet(module.scope), module.index.opened_by[target].ref)
        if isinstance(parent, ast.Assign | ast.AnnAssign | ast.NamedExpr) and parent.value:
            return self.value_of(module, parent.value)
        if isinstance(parent, ast.For | ast.comprehension):
            item = values.detached(operators.element(self.value_of(module, parent.iter)))
            return item.but(varies=not isinstance(parent.iter, ast.Tuple | ast.List))
        if isinstance(parent, ast.withitem):
            return self.value_of(module, parent.context_expr)
        if isinstance(parent, ast.AugAssign):
            increment = self.value_of(module, parent.value)
            return values.detached(increment).but(varies=not increment.is_tensor)
        if isinstance(parent, ast.Tuple | ast.List):
            whole = self._assigned(module, parent)
            exact = whole.items is not None and len(whole.items) == len(parent.elts)
            index = parent.elts.index(cast(ast.expr, target))
            return whole.items[index] if exact and whole.items else operators.element(whole)
        if isinstance(target, ast.alias) and isinstance(parent, ast.ImportFrom):
            path = self.project.find_module(parent.module or "", module.path, parent.level)
            if path and (origin := self.project.scope(f"{path}::")):
                return self._cached(target, lambda: self.value_of_global(origin, target.name, None))
        return values.UNKNOWN

    def value_of_parameter(self, function: Scope, parameter: ast.arg) -> Value:
        seen = self.observations.at(function.module, parameter)
        if function.owner_class and parameter.arg == function.receiver:
            classes = [function.owner_class, *self.project.subclasses(function.owner_class)]
            kind = calls.kind_of_instance(self._quiet(function), function.owner_class)
            kind = Kind.CLASS if function.has_decorator("classmethod") else kind
            instance = values.of(kind, refs=frozenset(cls.ref for cls in classes))
            return seen.but(refs=seen.refs | instance.refs) if seen else instance
        # Edits keep the types that calls pass, so for a function that ran, one search serves every plan.
        key = (function.ref, parameter.arg)
        passed = self.observations.passed.get(key)
        if passed is None:
            is_outermost = self._nesting <= 1
            passed = self._cached(parameter, lambda: self._passed(function, parameter, seen is not None))
            if seen and is_outermost:
                self.observations.passed[key] = passed
        return values.join(seen or values.NOTHING, values.known(passed))

    def _passed(self, function: Scope, parameter: ast.arg, was_seen: bool) -> Value:
        options = []
        for module, call in () if self.is_quick else self.call_sites(function)[:_MAX_CALL_SITES]:
            argument = argument_for(function, parameter, call)
            if argument is None:
                default = calls.default_of(function, parameter)
                options.append(self.value_of(function.module, default) if default else values.NOTHING)
            elif not was_seen or isinstance(argument, ast.Name) or not self.observations.ran(module, call):
                options.append(self.value_of(module, argument))
        default = calls.default_of(function, parameter)
        if not options and not was_seen and default and not self._guess(function, parameter.arg).guessed:
            options.append(self.value_of(function.module, default))
        value = values.detached(values.join_all(options))
        return value.but(varies=False, distinct=0) if was_seen else value

    def call_sites(self, function: Scope) -> list[tuple[Module, ast.Call]]:
        """Direct calls. A method's are matched by name, less those on an object known to be something else."""
        cls = function.owner_class
        references = self.project.references(cls if cls and function.name == "__init__" else function)
        found = []
        for module, node in references:
            call = module.parent(node)
            if not isinstance(call, ast.Call) or call.func is not node:
                continue
            if cls and function.name != "__init__" and isinstance(node, ast.Attribute):
                holder = self.value_of(module, node.value)
                if holder.kinds and not holder.may_be(Kind.UNKNOWN) and not self.may_be_instance(holder, cls):
                    continue
            found.append((module, call))
        return found

    def may_be_instance(self, value: Value, cls: Scope) -> bool:
        classes = [scope for scope in map(self.project.scope, value.refs) if scope and scope.kind == "class"]
        return any(cls in self.project.bases(other) or other in self.project.bases(cls) for other in classes)

    def value_of_attribute(self, classes: Sequence[Scope], name: str) -> Value:
        """What a class's own code stores under a name; nothing if it stores no such attribute."""
        return (
            self._cached((tuple(classes), name), lambda: self._stored(classes, name))
            if classes
            else values.NOTHING
        )

    def _stored(self, classes: Sequence[Scope], name: str) -> Value:
        family = {base for cls in classes for base in self.project.bases(cls) if isinstance(base, Scope)}
        places: list[tuple[Module, ast.AST]] = []
        for cls in sorted(family, key=lambda scope: scope.ref):
            module = cls.module
            places += [(module, b) for b in cls.bindings.get(name, ()) if b not in module.index.opened_by]
            for node in module.index.attributes.get(name, ()):
                if isinstance(node.ctx, ast.Store) and module.scope_of(node).host.owner_class is cls:
                    places.append((module, node))
        # What ran has been observed, but must still show that the attribute is data and no method.
        options = [
            values.UNKNOWN if self.observations.ran(*place) else self._assigned(*place) for place in places
        ]
        if places and all(option.only(Kind.UNKNOWN) for option in options):
            options = [self._assigned(*place) for place in places]
        value = values.detached(values.join_all(options)).but(varies=False)
        return (
            values.known(value) if values.known(value).kinds else values.UNKNOWN if places else values.NOTHING
        )

    def _guess(self, owner: Scope, name: str) -> Value:
        """With nothing else to go on, a name is what its uses suggest."""
        module = owner.module
        for node in module.index.names.get(name, ()):
            if module.scope_of(node).lookup(name) is not owner:
                continue
            parent = module.parent(node)
            if isinstance(parent, ast.Attribute) and parent.attr in _SUGGESTED_BY:
                return values.of(_SUGGESTED_BY[parent.attr], guessed=True)
            if isinstance(parent, ast.Call) and parent.args[:1] == [node]:
                op = self.project.resolve(module, parent.func) or ""
                shaped = 0 in catalog.SHAPE_ARGUMENTS.get(op.rpartition(".")[2], ())
                if (
                    catalog.effect_of(op) == "op"
                    and not shaped
                    and not op.endswith(("constant", "stack", "concat", "add_n"))
                ):
                    return values.of(Kind.TENSOR, guessed=True)
        return values.UNKNOWN


def _may_be_set_by_name(module: Module) -> bool:
    return any(name in module.index.names for name in ("globals", "exec", "vars"))


def argument_for(function: Scope, parameter: ast.arg, call: ast.Call) -> ast.expr | None:
    """The expression that a direct call gives a parameter."""
    for keyword in call.keywords:
        if keyword.arg == parameter.arg:
            return keyword.value
    spec = cast(ast.FunctionDef, function.node).args
    slots = [*spec.posonlyargs, *spec.args][1 if function.receiver else 0 :]
    for slot, argument in zip(slots, call.args, strict=False):
        if isinstance(argument, ast.Starred):
            return None
        if slot is parameter:
            return argument
    return None
