"""`print` runs only while tracing."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from tfmigrate.analysis.interpreter import facts
from tfmigrate.analysis.program.module import Loop, Module
from tfmigrate.analysis.state.scene import Scene
from tfmigrate.rewrite import text
from tfmigrate.rewrite.edit import Draft, Edit
from tfmigrate.rewrite.formats import Inexact, Printer
from tfmigrate.rules.base import Hazard, Rule

_BUFFERING = "stdout.reconfigure(line_buffering=True)"
_CAPTURES = ("redirect_stdout", "redirect_stderr", "capsys", "sys.stdout =", "sys.stderr =", "sys.stdout=")


def find(scene: Scene) -> Iterator[Hazard]:
    for call in scene.walk.calls("print"):
        repair = (
            _as_tf_print(scene, call)
            if call.name == "builtins.print" and _belongs_inside(scene, call)
            else None
        )
        yield Hazard(
            call, f"{call.code} would print once, at trace time, and not on each call.", repair, silent=True
        )


def _belongs_inside(scene: Scene, call: facts.Call) -> bool:
    """A print that can stay in Python between graphs does, unless it is the only reason to split a function."""
    if call.via:
        return scene.weight(call.anchor) > 1 and _has_other_work(scene, call)
    outers = [node for node in scene.module.enclosing(call.node) if scene.module.contains(call.top, node)]
    if any(isinstance(node, Loop) for node in outers):
        return True
    is_text = all(isinstance(argument, ast.Constant) for argument in getattr(call.node, "args", ()))
    return is_text and not scene.region.loop and not call.guards


def _has_other_work(scene: Scene, call: facts.Call) -> bool:
    """A loop that only calls a printing function leaves it to be split where it is defined."""
    return call.taped or not scene.region.loop and scene.walk.weight() > scene.weight(call.anchor)


def _as_tf_print(scene: Scene, call: facts.Call) -> Edit | None:
    node, module, draft = call.node, call.module, Draft()
    if not isinstance(node, ast.Call) or not isinstance(module.parent(node), ast.Expr):
        return None
    keywords = {keyword.arg: keyword.value for keyword in node.keywords}
    stream = scene.project.resolve(module, keywords["file"]) if "file" in keywords else "sys.stdout"
    if (
        stream not in ("sys.stdout", "sys.stderr")
        or None in keywords
        or not _keeps_order(scene, draft, stream)
    ):
        return None
    printer = Printer(scene, module, tf := draft.library(module, node))
    try:
        arguments, separates = printer.arguments(node.args, keywords.get("sep"))
    except Inexact:
        return None
    passed_on = [name for name in ("sep", "end") if name in keywords and (separates or name == "end")]
    arguments += [f"{name}={module.text_of(keywords[name])}" for name in passed_on]
    if stream == "sys.stdout":
        arguments.append(f"output_stream={draft.library(module, node, 'sys')}.stdout")
    indent = text.indent_of(module, module.statement(node))
    lines = text.call_lines(indent, text.indent_step(module), f"{tf}.print(", arguments)
    draft.replace(module, node, "\n".join(lines).lstrip())
    note = "A printed tensor loses its `tf.Tensor(…)` wrapper." if printer.drops_wrapper else ""
    return draft.edit("print -> tf.print", note)


def _keeps_order(scene: Scene, draft: Draft, stream: str) -> bool:
    """`tf.print` writes past Python's buffer, and past whatever has replaced `sys.stdout`."""
    project, module = scene.project, scene.module
    if any(word in other.text for other in project.related(module) for word in _CAPTURES):
        return False
    entries = [project.modules[path] for path in scene.setting.entry_scripts if path in project.modules]
    entries = [entry for entry in entries if module.path in project.imported_by([entry.path])]
    if not entries or any(entry.source.is_notebook for entry in entries) or _leaves_lines_open(scene):
        return False
    for entry in entries if stream == "sys.stdout" else ():
        if _BUFFERING not in entry.text:
            _turn_on_line_buffering(draft, entry)
    return True


def _leaves_lines_open(scene: Scene) -> bool:
    """Line buffering holds back a line that has not ended, and a graph's text would overtake it."""
    for _, call in scene.project.calls_to(scene.module, "builtins.print"):
        keywords = {keyword.arg: getattr(keyword.value, "value", "") for keyword in call.keywords}
        if "\n" not in str(keywords.get("end", "\n")) and keywords.get("flush") is not True:
            return True
    return any(scene.project.calls_to(scene.module, "sys.stdout.write"))


def _turn_on_line_buffering(draft: Draft, entry: Module) -> None:
    body = entry.tree.body
    start = next(
        s for s in body if not isinstance(s, ast.Import | ast.ImportFrom) and s is not _docstring(entry)
    )
    system = draft.library(entry, start, "sys")
    line = text.last_line(body[body.index(start) - 1]) + 1 if body.index(start) else text.first_line(start)
    draft.lines(entry, line, line - 1, ["", f"{system}.{_BUFFERING}  # keeps print and tf.print in order"])


def _docstring(module: Module) -> ast.stmt | None:
    return module.tree.body[0] if ast.get_docstring(module.tree) is not None else None


RULE = Rule(
    name="print",
    summary="print runs only once",
    reason="`print` runs while tracing. Where it can stay in Python outside the graph it does. Inside a loop or a "
    "callee it becomes `tf.print` to the same stream, if that gives exactly the same text in the same order.",
    advice="Return the value and print it in the caller, or use tf.print.",
    example="""
        def step(x):
            print("one more step")
            return tf.reduce_sum(tf.tanh(x * 2.0))

        for _ in range(3):
            step(tf.ones(3))
    """,
    find=find,
)
