"""`print` runs only while tracing."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from tfmigrate.analysis.interpreter import facts
from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.program.nodes import Loop
from tfmigrate.analysis.program.project import Project
from tfmigrate.analysis.state.graphs import Maker
from tfmigrate.analysis.state.scene import Scene
from tfmigrate.analysis.witness.inspection import Inspection
from tfmigrate.rewrite.code import Blank, Keyword, Part, call, code
from tfmigrate.rewrite.edit import Draft, Edit
from tfmigrate.rules.base import Bug, Hazard, Rule
from tfmigrate.rules.print_call.formats import Inexact, Printer

_BUFFERING = "sys.stdout.reconfigure(line_buffering=True)  # keeps print and tf.print in order"
_STREAMS = ("sys.stdout", "sys.stderr")


def find(scene: Scene) -> Iterator[Hazard]:
    for printing in scene.walk.calls("print"):
        message = f"{printing.code} would print once, at trace time, and not on each call."
        can_move_in = printing.name == "builtins.print" and _belongs_inside(scene, printing)
        yield Hazard(
            printing,
            message,
            _as_tf_print(scene, printing) if can_move_in else None,
            silent=True,
            moves=True,
            is_second_best=not printing.staged,
        )


def _belongs_inside(scene: Scene, printing: facts.Call) -> bool:
    """A print that can stay in Python between graphs does, unless it is the only reason to split a function."""
    if printing.via:
        return scene.weight(printing.anchor) > 1 and _has_other_work(scene, printing)
    loops = [outer for outer in scene.module.enclosing(printing.node) if isinstance(outer, Loop)]
    if any(scene.module.contains(printing.top, loop) for loop in loops):
        return True
    is_text = all(isinstance(argument, ast.Constant) for argument in getattr(printing.node, "args", ()))
    return is_text and not scene.region.loop and not printing.guards


def _has_other_work(scene: Scene, printing: facts.Call) -> bool:
    """A loop that only calls a printing function leaves it to be split where it is defined."""
    if printing.taped:
        return True
    return not scene.region.loop and scene.walk.weight() > scene.weight(printing.anchor)


def _as_tf_print(scene: Scene, printing: facts.Call) -> Edit | None:
    node, module, draft = printing.node, printing.module, Draft(printing.module)
    if not isinstance(node, ast.Call) or not isinstance(module.parent(node), ast.Expr):
        return None
    keywords = {keyword.arg: keyword.value for keyword in node.keywords}
    stream = scene.project.resolve(module, keywords["file"]) if "file" in keywords else "sys.stdout"
    entries = _entry_scripts(scene)
    if stream not in _STREAMS or None in keywords or not entries or not _can_keep_order(scene):
        return None
    printer = Printer(scene)
    try:
        arguments, separates = printer.arguments(node.args, keywords.get("sep"))
    except Inexact:
        return None
    passed_on = ("sep", "end") if separates else ("end",)
    options: list[Part] = [Keyword(name, keywords[name]) for name in passed_on if name in keywords]
    if stream == "sys.stdout":
        options.append(Keyword("output_stream", code("sys.stdout")))
        for entry in entries:
            _turn_on_line_buffering(scene.project, draft.in_module(entry))
    note = "A printed tensor loses its `tf.Tensor(…)` wrapper." if printer.drops_wrapper else ""
    return draft.replace(node, call(code("tf.print"), [*arguments, *options])).edit("print -> tf.print", note)


def _entry_scripts(scene: Scene) -> list[Module]:
    """Those that can run the region. A notebook's kernel shows Python's output and TensorFlow's apart."""
    project = scene.project
    entries = [project.modules[path] for path in scene.setting.entry_scripts if path in project.modules]
    entries = [entry for entry in entries if scene.module.path in project.imported_by([entry.path])]
    return [] if any(entry.source.is_notebook for entry in entries) else entries


def _can_keep_order(scene: Scene) -> bool:
    """`tf.print` writes past Python's buffer, and past whatever has replaced `sys.stdout`."""
    return not _replaces_a_stream(scene.project, scene.module) and not _leaves_lines_open(scene)


def _replaces_a_stream(project: Project, module: Module) -> bool:
    if any(project.calls_to(module, "contextlib.redirect_stdout", "contextlib.redirect_stderr")):
        return True
    if any("capsys" in other.index.names for other in project.mentioning(module, "capsys")):
        return True
    uses = (use for name in ("stdout", "stderr") for use in project.attributes(module, name))
    return any(
        isinstance(node.ctx, ast.Store) and project.resolve(other, node.value) == "sys"
        for other, node in uses
    )


def _leaves_lines_open(scene: Scene) -> bool:
    """Line buffering holds back a line that has not ended, and a graph's text would overtake it."""
    for _, printing in scene.project.calls_to(scene.module, "builtins.print"):
        keywords = {keyword.arg: getattr(keyword.value, "value", "") for keyword in printing.keywords}
        if "\n" not in str(keywords.get("end", "\n")) and keywords.get("flush") is not True:
            return True
    return any(scene.project.calls_to(scene.module, "sys.stdout.write"))


def _turn_on_line_buffering(project: Project, draft: Draft) -> None:
    """Before anything can print: after the docstring and the imports."""
    entry = draft.module
    body = entry.tree.body
    lead = int(ast.get_docstring(entry.tree) is not None)
    start = next(
        index for index in range(lead, len(body)) if not isinstance(body[index], ast.Import | ast.ImportFrom)
    )
    if not _is_line_buffering(project, entry, body[start]):
        draft.open_with(body[start], Blank(), code(_BUFFERING))


def _is_line_buffering(project: Project, module: Module, statement: ast.stmt) -> bool:
    match statement:
        case ast.Expr(ast.Call(function, [], [ast.keyword("line_buffering", ast.Constant(True))])):
            return project.resolve(module, function) == "sys.stdout.reconfigure"
    return False


def bugs(case: Inspection) -> Iterator[Bug]:
    """Text alone, under a condition or in a method of Keras's, is often meant to appear once."""
    for printing in case.walk.calls("print"):
        is_plain = (
            bool(printing.arguments)
            and not printing.guards
            and case.graph.maker in (Maker.FUNCTION, Maker.WRAPPER)
        )
        message = f"{printing.code} prints once, at trace time, and not on each call."
        yield Bug.lost(printing, message, is_sure=is_plain or case.shows_a_tensor(printing))


RULE = Rule(
    name="print",
    summary="print runs only once",
    reason="`print` runs while tracing. It moves out of the graph, from any depth, and prints the tensors that the "
    "graph returns. Where a tensor decides whether it runs, it becomes `tf.print` to the same stream, if that gives "
    "exactly the same text in the same order.",
    advice="Return the value and print it in the caller, or use tf.print.",
    example="""
        def step(x):
            print("one more step")
            return tf.reduce_sum(tf.tanh(x * 2.0))

        for _ in range(3):
            step(tf.ones(3))
    """,
    harmless="""
        def step(x):
            tf.print("one more step")
            return tf.reduce_sum(tf.tanh(x * 2.0))

        print(step(tf.ones(3)))
    """,
    find=find,
    bugs=bugs,
)
