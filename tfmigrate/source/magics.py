"""A cell's IPython syntax as Python, line for line, with the user's own line kept in a comment."""

from __future__ import annotations

import ast
import importlib
import keyword
import re
import warnings
from collections.abc import Iterator

from tfmigrate.worker.messages import MAGIC_USES

# The invisible separator keeps a user's comment from being taken for this.
MARK = "# \u2063magic "
# After the mark: the line as it was, the magic before a statement, or the magic before an assigned value.
_WHOLE, _BEFORE, _AFTER_EQUALS = "=", "+", ">"
_RUNS_ITS_CELL = re.compile(r"%%(time|timeit|prun)\b.*|%%capture(\s+--[\w-]+)*")
_TIMED = re.compile(r"(\s*)(%(?:timeit|time|prun)(?:\s+-[nrp]\s*\d+|\s+-[qotc])*\s+)(.+)")
_TIMED_VALUE = re.compile(r"(\s*[^=%!]+=\s*)(%time\s+)(.+)")
_WITHOUT_PERCENT = re.compile(
    r"\s*(pip|conda|ls|cd|cat|mkdir|rm|cp|mv|run|env|load_ext|matplotlib)\s+[\w./~-]"
)
_MAGIC = re.compile(r"\s*[%!][A-Za-z]")
_EXPANDED = re.compile(r"\{([^{}]+)\}|\$([A-Za-z_][\w.]*)")
# What follows these is not Python. Any other magic may use each name in it.
_TAKE_TEXT = {
    "bash", "cat", "cd", "conda", "config", "cp", "env", "html", "javascript", "js", "latex", "load_ext", "ls",
    "markdown", "matplotlib", "mkdir", "mv", "pinfo", "pinfo2", "pip", "reload_ext", "rm", "run", "script", "sh", "sx",
    "tensorboard", "writefile",
}  # fmt: skip


def masked(lines: list[str]) -> list[str]:
    first = next((index for index, line in enumerate(lines) if line.strip()), 0)
    opening = lines[first].strip()
    if opening.startswith("%%") and not runs_its_cell(opening):
        return [*lines[:first], *_replaced(lines[first:], _as_python("\n".join(lines[first:])) or "pass")]
    if "".join(lines).strip() in ("ls", "pwd"):
        return [*lines[:first], *_replaced(lines[first:], _as_python(f"%{opening}") or "pass")]
    result = list(lines)
    # A `%` or `!` can also start a line inside brackets or a string, so only lines that Python rejects are replaced.
    while found := _next_magic(result):
        index, new = found
        result[index : index + len(new)] = new
    return result


def runs_its_cell(line: str) -> bool:
    return bool(_RUNS_ITS_CELL.fullmatch(line.strip()))


def unmasked(line: str) -> str:
    code, mark, note = line.partition(MARK)
    if not mark:
        return line
    kind, magic, code = note[0], note[1:], code.removesuffix("  ")
    if kind == _WHOLE:
        return magic
    before = re.match(r"[^=]+=\s*" if kind == _AFTER_EQUALS else r"\s*", code)
    at = before.end() if before else 0
    return code[:at] + magic + code[at:]


def _next_magic(lines: list[str]) -> tuple[int, list[str]] | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            ast.parse("\n".join(lines))
    except SyntaxError as error:
        last = min(error.lineno or 1, len(lines)) - 1
        # Python may only be too old for this line, and then hides the magics after it.
        later = (index for index in range(last + 1, len(lines)) if _MAGIC.match(lines[index]))
        return next(((index, new) for index in (last, *later) if (new := _masked_at(lines, index))), None)
    except (ValueError, RecursionError, MemoryError):
        return None
    return None


def _masked_at(lines: list[str], index: int) -> list[str]:
    line, end = lines[index], index + 1
    if MARK in line:
        return []
    if line.lstrip().startswith("%%"):
        return [f"{MARK}{_WHOLE}{line}"]
    while lines[end - 1].endswith("\\") and end < len(lines):
        end += 1
    for pattern, kind in ((_TIMED, _BEFORE), (_TIMED_VALUE, _AFTER_EQUALS)):
        if (timed := pattern.fullmatch(line)) and _parsed(timed[3]):
            return [f"{timed[1]}{timed[3]}  {MARK}{kind}{timed[2]}"]
    typed = "\n".join(lines[index:end]).lstrip()
    python = _as_python(f"%{typed}" if _WITHOUT_PERCENT.match(line) else typed)
    indent = line[: len(line) - len(line.lstrip())]
    return _replaced(lines[index:end], indent + python) if python else []


def _replaced(lines: list[str], python: str) -> list[str]:
    first, *rest = (f"{MARK}{_WHOLE}{line}" for line in lines)
    return [f"{python}  {first}", *rest]


def _as_python(typed: str) -> str | None:
    """What IPython makes of it, with the names that it reads where analysis sees them. None if it is no magic."""
    transformer = importlib.import_module("IPython.core.inputtransformer2").TransformerManager()
    try:
        tree = _parsed(transformer.transform_cell(typed))
    except (SyntaxError, RuntimeError):
        return None
    match tree and tree.body:
        case [ast.Expr(ast.Call() as call) | ast.Assign(_, ast.Call() as call) as statement]:
            pass
        case _:
            return None
    match call.func:
        case ast.Attribute(ast.Call(ast.Name("get_ipython")), method):
            words = [str(argument.value) for argument in call.args if isinstance(argument, ast.Constant)]
        case _:
            return None
    if uses := list(_uses(words, method.endswith("_magic"))):
        call.keywords.append(ast.keyword(MAGIC_USES, ast.List(uses)))
    return ast.unparse(statement)


def _uses(words: list[str], is_magic: bool) -> Iterator[ast.expr]:
    text = "\n".join(words[is_magic:])
    for braced, dollar in _EXPANDED.findall(text):
        tree = _parsed(f"str({braced or dollar})") or _parsed(f"str({re.split('[!:]', braced)[0]})")
        if tree and isinstance(tree.body[0], ast.Expr):
            yield tree.body[0].value
    if is_magic and words[0] not in _TAKE_TEXT:
        names = dict.fromkeys(re.findall(r"(?<![\w.])[A-Za-z_]\w*", text, re.ASCII))
        yield from (ast.Name(name) for name in names if not keyword.iskeyword(name))


def _parsed(text: str) -> ast.Module | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(text)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
