"""Calls that bring a file's code into the process without an `import`: `importlib`, `runpy` and `exec`."""

from __future__ import annotations

import ast
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.program.nodes import last_word, root_name
from tfmigrate.errors import CannotProceed

# Each, and the position of the argument that says which file.
_IMPORTERS = {"import_module": 0, "__import__": 0, "spec_from_file_location": 1, "SourceFileLoader": 1}
_RUNNERS = {"run_module": 0, "run_path": 0, "exec": 0}
_POSITIONS = _IMPORTERS | _RUNNERS
_CALL = re.compile(rf"\b(?:{'|'.join(_POSITIONS)})\(")
_READS = ("read", "read_text", "read_bytes")


@dataclass(frozen=True)
class Load:
    """`paths` are the project's files that it may load. Unless it `is_named`, that is only all that fit."""

    module: Module
    call: ast.Call
    paths: frozenset[str]
    is_named: bool

    @property
    def runs_as_a_script(self) -> bool:
        """Each time anew, and perhaps as `__main__`."""
        return last_word(self.call.func) in _RUNNERS

    @property
    def shares_its_globals(self) -> bool:
        return last_word(self.call.func) == "exec"

    @property
    def changes_what_it_loads(self) -> bool:
        """The code runs among its globals, or it stores into what a name of the same function holds."""
        if self.shares_its_globals:
            return len(self.call.args) == 1
        scope = self.module.scope_of(self.call).host
        holders = [node.value for node in self.module.index.stored_attributes]
        setters = (self.module.parent(node) for node in self.module.index.names.get("setattr", ()))
        holders += [call.args[0] for call in setters if isinstance(call, ast.Call) and call.args]
        names = {root_name(holder) for holder in holders if self.module.scope_of(holder).host is scope}
        bindings = (binding for name in names for binding in scope.bindings.get(name, ()))
        sources = filter(None, (_source(self.module.parent(binding)) for binding in bindings))
        return any(
            self.call in ast.walk(source) or "module_from_spec" in ast.unparse(source) for source in sources
        )


def in_module(module: Module, paths: Collection[str]) -> Iterator[Load]:
    if not any(map(module.text.__contains__, _POSITIONS)) or not _CALL.search(module.text):
        return
    try:
        calls = [node for node in module.index.homes if isinstance(node, ast.Call)]
    except CannotProceed:
        return
    others = [path for path in paths if path.endswith(".py") and path != module.path]
    for call in calls:
        if given := _given(module, call):
            texts = list(_texts(module, given))
            named = frozenset(path for path in others if any(_names(text, path) for text in texts))
            if inside := in_named_folder(call, others):
                yield Load(module, call, inside, is_named=True)
            elif named or _is_spelled_out(given, texts):
                yield Load(module, call, named, is_named=True)
            else:
                fitting = frozenset(path for path in others if _start(given) in _dotted(path))
                yield Load(module, call, fitting, is_named=False)


def in_named_folder(call: ast.AST, paths: Collection[str]) -> frozenset[str]:
    """`import_module(f"configs.{name}")` gives one of that folder's modules."""
    match call:
        case ast.Call(function, [given]) if last_word(function) == "import_module":
            start = _start(given)
            is_of_one = len(start) > 1 and start.endswith(".")
            return frozenset(path for path in paths if is_of_one and start in _dotted(path))
    return frozenset()


def _given(module: Module, call: ast.Call) -> ast.expr | None:
    word = last_word(call.func)
    if word not in _POSITIONS:
        return None
    if word == "exec":
        scope = module.scope_of(call).host
        reads = (node for name in _READS for node in module.index.attributes.get(name, ()))
        if not isinstance(call.func, ast.Name) or not any(module.contains(scope.node, n) for n in reads):
            return None
    given = [*call.args, *(keyword.value for keyword in call.keywords)]
    return next(iter(given[_POSITIONS[word] :]), None)


def _texts(module: Module, given: ast.expr) -> Iterator[str]:
    """The strings in an expression, and in those that its names are set from."""
    sources = [given]
    for source in sources:
        for node in ast.walk(source):
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                yield node.value
            elif isinstance(node, ast.Name) and (owner := module.scope_of(node).lookup(node.id)):
                found = (_source(module.parent(binding)) for binding in owner.bindings[node.id])
                sources += [new for new in found if new and new not in sources]


def _source(binder: ast.AST | None) -> ast.expr | None:
    match binder:
        case ast.Assign(_, value) | ast.For(_, value) | ast.comprehension(_, value) | ast.withitem(value):
            return value
    return None


def _is_spelled_out(given: ast.expr, texts: list[str]) -> bool:
    """It names a library, or a file that is no code of the project's."""
    return isinstance(given, ast.Constant) or any(re.search(r"\w\.py$", text) for text in texts)


def _dotted(path: str) -> str:
    return "." + path.removesuffix(".py").removesuffix("/__init__").replace("/", ".")


def _names(text: str, path: str) -> bool:
    dotted = _dotted(text.lstrip("./"))
    return dotted != "." and _dotted(path).endswith(dotted)


def _start(given: ast.expr) -> str:
    """`.models.`, of `f"models.{name}"`."""
    match given:
        case ast.JoinedStr([first, *_]) | ast.BinOp(first) | ast.Call(ast.Attribute(first, "format")):
            return _start(first)
        case ast.Constant(str(text)):
            return _dotted(re.split("[{%]", text)[0].lstrip("./"))
    return ""
