"""Keep a changed file as its project's formatter and linter would have it, as far as the original was."""

from __future__ import annotations

import ast
import subprocess
import sys
import tomllib
from pathlib import Path
from typing import Any

_BLACK_LINE_LENGTH = 88
_IMPORT_RULES = "I001,F401"


def tidied(root: Path, path: str, before: bytes, after: bytes) -> bytes:
    """`path` is relative to `root`. ruff's formatter also stands in for black, whose style it follows."""
    options = _options(root, root / path) if path.endswith(".py") else None
    if options is None:
        return after

    def ruff(text: bytes, *command: str) -> bytes:
        arguments = [
            sys.executable,
            "-I",
            "-m",
            "ruff",
            *command,
            *options,
            "--no-cache",
            "--stdin-filename",
            path,
            "-",
        ]
        return (
            subprocess.run(arguments, input=text, cwd=root, capture_output=True, check=False).stdout or text
        )

    fix_imports = ("check", "--fix-only", "--select", _IMPORT_RULES)
    if ruff(before, *fix_imports) == before:
        after = ruff(after, *fix_imports)
    if ruff(before, "format") == before:
        return ruff(after, "format")
    for first, last in _new_statements(before, after):
        after = ruff(
            after, "format", "--config", 'format.quote-style="preserve"', "--range", f"{first}-{last + 1}"
        )
    return after


def _options(root: Path, file: Path) -> list[str] | None:
    """None where the nearest config is for neither tool."""
    for folder in (parent for parent in file.parents if parent.is_relative_to(root)):
        tools = _tools(folder / "pyproject.toml")
        if "black" in tools:
            quotes = "preserve" if tools["black"].get("skip-string-normalization") else "double"
            length = tools["black"].get("line-length", _BLACK_LINE_LENGTH)
            return ["--line-length", str(length), "--config", f'format.quote-style="{quotes}"']
        if "ruff" in tools or (folder / "ruff.toml").exists() or (folder / ".ruff.toml").exists():
            return []
    return None


def _tools(pyproject: Path) -> dict[str, Any]:
    try:
        tools: dict[str, Any] = tomllib.loads(pyproject.read_text("utf-8-sig")).get("tool", {})
    except (OSError, ValueError):
        return {}
    return tools


def _new_statements(before: bytes, after: bytes) -> list[tuple[int, int]]:
    """The first and last line of each simple one that is longer than any line was, from the bottom up."""
    lines, longest = after.splitlines(), max(map(len, before.splitlines()), default=0)
    try:
        nodes = ast.walk(ast.parse(after))
    except SyntaxError:
        return []  # newer than this Python
    simple = (node for node in nodes if isinstance(node, ast.stmt) and not hasattr(node, "body"))
    spans = {(node.lineno, node.end_lineno or node.lineno) for node in simple}
    return sorted(
        (span for span in spans if max(map(len, lines[span[0] - 1 : span[1]])) > longest), reverse=True
    )
