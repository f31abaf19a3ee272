"""A file's scopes, who binds each name, and where each name and attribute is used."""

from __future__ import annotations

import ast
from collections import defaultdict
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

from tfmigrate.analysis.program.nodes import (
    Comprehension,
    Function,
    Loop,
    last_word,
)

if TYPE_CHECKING:
    from tfmigrate.analysis.program.module import Module

ScopeKind = Literal["module", "function", "class", "comprehension"]
_LEAVES = (ast.expr_context, ast.operator, ast.cmpop, ast.unaryop, ast.boolop)


@dataclass(eq=False)
class Scope:
    module: Module
    node: ast.AST
    kind: ScopeKind
    name: str
    qualname: str
    parent: Scope | None
    # Bindings made through `global` and `nonlocal` are listed with the scope that owns the name.
    bindings: dict[str, list[ast.AST]] = field(default_factory=dict)
    declared: dict[str, str] = field(default_factory=dict)

    @property
    def ref(self) -> str:
        """Identifies the scope across edits and re-parsing."""
        return f"{self.module.path}::{self.qualname}"

    @property
    def host(self) -> Scope:
        """The function, class or module that a comprehension runs in."""
        return self.parent.host if self.kind == "comprehension" and self.parent else self

    @property
    def owner_class(self) -> Scope | None:
        return (
            self.parent if self.kind == "function" and self.parent and self.parent.kind == "class" else None
        )

    @property
    def called_as(self) -> str:
        return self.owner_class.name if self.owner_class and self.name == "__init__" else self.name

    @property
    def body(self) -> list[ast.stmt]:
        body = getattr(self.node, "body", [])
        return body if isinstance(body, list) else []

    @property
    def parameters(self) -> list[ast.arg]:
        if not isinstance(self.node, Function):
            return []
        args = self.node.args
        return [a for a in (*args.posonlyargs, *args.args, args.vararg, *args.kwonlyargs, args.kwarg) if a]

    @property
    def decorators(self) -> list[ast.expr]:
        return list(getattr(self.node, "decorator_list", ()))

    def has_decorator(self, *names: str) -> bool:
        return any(last_word(d) in names for d in self.decorators)

    @property
    def receiver(self) -> str | None:
        """The name of `self` or `cls`, in a method."""
        if self.owner_class and self.parameters and not self.has_decorator("staticmethod"):
            return self.parameters[0].arg
        return None

    def lookup(self, name: str) -> Scope | None:
        """The scope that owns `name` as seen from here; None for a builtin or a star import."""
        scope: Scope | None = self
        if self.declared.get(name) == "global":
            scope = self.module.scope
        while scope:
            if name in scope.bindings and (scope is self or scope.kind != "class"):
                return scope
            scope = scope.parent
        return None


class Index:
    """Built in one pass, without recursion."""

    def __init__(self, module: Module) -> None:
        self._module = module
        self.root = Scope(module, module.tree, "module", "<module>", "", None)
        self.homes: dict[ast.AST, tuple[ast.AST, Scope]] = {}
        self.scopes: dict[str, Scope] = {"": self.root}
        self.opened_by: dict[ast.AST, Scope] = {module.tree: self.root}
        self.names: dict[str, list[ast.Name]] = defaultdict(list)
        self.attributes: dict[str, list[ast.Attribute]] = defaultdict(list)
        self.imports: list[ast.Import | ast.ImportFrom] = []
        self.loops: list[Loop] = []
        self.stored_attributes: list[ast.Attribute] = []
        bound: list[tuple[Scope, str, ast.AST]] = []
        stack: list[tuple[ast.AST, ast.AST, Scope]] = [
            (n, module.tree, self.root) for n in module.tree.body[::-1]
        ]
        while stack:
            node, parent, scope = stack.pop()
            self.homes[node] = (parent, scope)
            if type(node) is ast.Name:
                self.names[node.id].append(node)
                if type(node.ctx) is not ast.Load:
                    bound.append((scope.host if type(parent) is ast.NamedExpr else scope, node.id, node))
            elif type(node) is ast.Attribute:
                self.attributes[node.attr].append(node)
                if type(node.ctx) is not ast.Load:
                    self.stored_attributes.append(node)
                stack.append((node.value, node, scope))
            elif type(node) is not ast.Constant:
                stack += reversed(self._children(node, parent, scope, bound))
        self._assign_owners(bound)

    def _children(
        self, node: ast.AST, parent: ast.AST, scope: Scope, bound: list[tuple[Scope, str, ast.AST]]
    ) -> list[tuple[ast.AST, ast.AST, Scope]]:
        children: list[ast.AST] = []
        for name in node._fields:
            value = getattr(node, name, None)
            for child in value if type(value) is list else (value,):
                if isinstance(child, ast.AST) and not isinstance(child, _LEAVES):
                    children.append(child)
        if isinstance(node, Function | ast.ClassDef | Comprehension):
            inner = self._open(node, parent, scope)
            if not isinstance(node, ast.Lambda | Comprehension):
                bound.append((scope, node.name, node))
            bound += [(inner, parameter.arg, parameter) for parameter in inner.parameters]
            body = getattr(node, "body", children)
            inside = set(body) if isinstance(body, list) else {body}
            return [(child, node, inner if child in inside else scope) for child in children]
        if isinstance(node, ast.comprehension) and scope.parent and node is getattr(parent, "generators")[0]:  # noqa: B009
            return [(child, node, scope.parent if child is node.iter else scope) for child in children]
        if isinstance(node, ast.Import | ast.ImportFrom):
            self.imports.append(node)
            bound += [(scope, (a.asname or a.name).partition(".")[0], a) for a in node.names]
        elif isinstance(node, ast.Global | ast.Nonlocal):
            scope.declared.update(dict.fromkeys(node.names, type(node).__name__.lower()))
        elif isinstance(node, Loop):
            self.loops.append(node)
        elif isinstance(node, ast.ExceptHandler | ast.MatchAs | ast.MatchStar) and node.name:
            bound.append((scope, node.name, node))
        return [(child, node, scope) for child in children]

    def _open(self, node: ast.AST, parent: ast.AST, outer: Scope) -> Scope:
        kind: ScopeKind = "comprehension"
        name = getattr(node, "name", "<comprehension>")
        if isinstance(node, ast.Lambda):
            # Named after its variable, so that it stays the same scope when it becomes a `def`.
            target = parent.targets[0] if isinstance(parent, ast.Assign) else None
            kind, name = "function", getattr(target, "id", "<lambda>")
        elif not isinstance(node, Comprehension):
            kind = "class" if isinstance(node, ast.ClassDef) else "function"
        base = f"{outer.host.qualname}.{name}".lstrip(".")
        qualname, number = base, 1
        while kind != "comprehension" and qualname in self.scopes:
            number += 1
            qualname = f"{base}#{number}"
        scope = self.opened_by[node] = Scope(self._module, node, kind, name, qualname, outer)
        if kind != "comprehension":
            self.scopes[qualname] = scope
        return scope

    def _assign_owners(self, bound: list[tuple[Scope, str, ast.AST]]) -> None:
        for scope, name, node in bound:
            if name not in scope.declared or scope is self.root:
                scope.bindings.setdefault(name, []).append(node)
        for scope, name, node in bound:
            if name in scope.declared and scope is not self.root:
                owner = scope.lookup(name) if scope.declared[name] == "nonlocal" else None
                (owner or self.root).bindings.setdefault(name, []).append(node)
