"""Run a notebook's code, with a real IPython for the lines that are its own."""

from __future__ import annotations

import ast
import asyncio
import builtins
import functools
import importlib
import importlib.util
import inspect
import re
import sys
import tempfile
from types import CodeType, ModuleType
from typing import Any

from .messages import MAGIC_USES

# These install, wait for a person or open a window, and every trial would do so again.
_PASSED_OVER = {
    "pip", "conda", "mamba", "micromamba", "uv", "tensorboard", "matplotlib", "autoreload", "pinfo", "pinfo2",
    "psearch", "debug", "pdb", "edit",
}  # fmt: skip
_INSTALLS = re.compile(r"\b(pip3?|conda|mamba|apt|apt-get)\b.*\b(un)?install\b")


def without_uses(tree: ast.Module) -> None:
    """They are there for analysis, and IPython does not take them."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Call):
            node.keywords = [keyword for keyword in node.keywords if keyword.arg != MAGIC_USES]


def compiled(tree: ast.Module, path: str) -> CodeType:
    """IPython compiles each statement alone, so it takes a `global` or a `__future__` import anywhere."""
    futures = [node for node in tree.body if isinstance(node, ast.ImportFrom) and node.module == "__future__"]
    others = [node for node in tree.body if node not in futures and not isinstance(node, ast.Global)]
    tree.body = [*futures, *others]
    code: CodeType = compile(tree, path, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
    return code


def run(code: CodeType, main: ModuleType) -> None:
    shell = _Shell(main)
    vars(builtins).update(display=print, get_ipython=lambda: shell)
    result = eval(code, vars(main))
    if inspect.iscoroutine(result):
        asyncio.run(result)


class _Shell:
    """IPython takes half a second to start, so it does when the first line needs it."""

    def __init__(self, main: ModuleType) -> None:
        self._main = main

    @functools.cached_property
    def _real(self) -> Any:
        shell_class = importlib.import_module("IPython.core.interactiveshell").InteractiveShell
        config = importlib.import_module("traitlets.config").Config(HistoryManager={"enabled": False})
        shell = shell_class.instance(user_module=self._main, ipython_dir=tempfile.mkdtemp(), config=config)
        vars(self._main)["get_ipython"] = lambda: self
        return shell

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)

    def run_line_magic(self, name: str, line: str) -> Any:
        if name in _PASSED_OVER or (name in ("load_ext", "reload_ext") and line.strip() in _PASSED_OVER):
            return None
        if name == "timeit":
            line = "-n1 -r1 -q " + re.sub(r"(?<!\S)-[nr] *\d+", "", line)
        return self._through("run_line_magic", name, line, 3)

    def run_cell_magic(self, name: str, line: str, cell: str) -> Any:
        return self._through("run_cell_magic", name, line, cell)

    def system(self, command: str) -> None:
        """What it prints changes from run to run, so the command itself is what is compared."""
        if self.getoutput(command, depth=1) is not None and _has_ipython():
            print(f"!{self._real.var_expand(command, depth=1)}")

    def getoutput(self, command: str, depth: int = 0) -> Any:
        return [] if _INSTALLS.search(command) else self._through("getoutput", command, True, depth + 2)

    def _through(self, method: str, *arguments: Any) -> Any:
        if not _has_ipython():
            print(f"A magic was not run, since {sys.executable} has no IPython.", file=sys.stderr)
            return []
        try:
            return getattr(self._real, method)(*arguments)
        except importlib.import_module("IPython.core.error").UsageError as error:
            # Such as one that only Colab has.
            print(f"A magic was not run: {error}", file=sys.stderr)
            return None


def _has_ipython() -> bool:
    return importlib.util.find_spec("IPython") is not None
