"""Write a layout out: a decorator where that is enough, and else new graph functions and their calls."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from dataclasses import dataclass

from tfmigrate.analysis.program import flow
from tfmigrate.analysis.program.module import Module, Scope
from tfmigrate.analysis.state.scene import Scene
from tfmigrate.rewrite import naming, text
from tfmigrate.rewrite.edit import Draft, Splice
from tfmigrate.rewrite.partition import Core, Item, Layout

_KEY_COMMENT = "# Not read below, but a change in {} has to make tf.function trace again."


@dataclass(frozen=True)
class Rendering:
    splices: tuple[Splice, ...]
    functions: tuple[str, ...]  # the names of the new ones
    verb: str = ""  # how the report introduces them


def is_whole(scene: Scene, layout: Layout) -> bool:
    """The function can be the graph as it stands."""
    region, cores = scene.region, layout.cores
    if region.loop or len(cores) != 1 or cores[0].statements != region.body:
        return False
    core, own = cores[0], {parameter.arg for parameter in region.scope.parameters}
    fitted = core.arguments or core.keys or core.restores or core.eager_when
    # An unused parameter could hold anything, and would still decide when to trace again.
    same_inputs = {given.name for given in core.inputs} == own - {region.scope.receiver} or {
        given.name for given in core.inputs
    } == own
    is_class_method = region.scope.has_decorator("classmethod")
    return (
        same_inputs
        and not fitted
        and not is_class_method
        and not flow.binds(*region.body) & set(region.scope.declared)
    )


def decorator(tf: str, options: Sequence[str]) -> str:
    return f"@{tf}.function" + (f"({', '.join(options)})" if options else "")


def render(scene: Scene, layout: Layout, options: Sequence[str]) -> Rendering:
    """`options` are keyword arguments for `tf.function`, as text."""
    module, region, draft = scene.module, scene.region, Draft()
    outermost = [region.node, *(n for n in module.ancestors(region.node) if isinstance(n, ast.stmt))][-1]
    tf = draft.library(module, region.node if region.loop and region.defines_in_place else outermost)
    if is_whole(scene, layout):
        line = region.scope.node.lineno  # type: ignore[attr-defined]
        draft.lines(module, line, line - 1, [text.indent_of(module, region.node) + decorator(tf, options)])
        return Rendering(tuple(draft.splices), ())
    writer = _Writer(scene, layout, tf, decorator(tf, options))
    block = (region.loop or region.scope).body
    first, last, lines = writer.block(block)
    draft.lines(module, first, last, lines)
    writer.place_definitions(draft)
    return Rendering(tuple(draft.splices), tuple(writer.names), "extracted" if region.loop else "split off")


class _Writer:
    def __init__(self, scene: Scene, layout: Layout, tf: str, decorator: str) -> None:
        self._scene, self._module, self._layout = scene, scene.module, layout
        self._tf, self._decorator = tf, decorator
        self._step = text.indent_step(scene.module)
        region = scene.region
        self._neighbour: ast.AST = region.anchor if region.defines_in_place else region.scope.node
        self._class: Scope | None = None if region.defines_in_place else region.scope.owner_class
        self._definitions: list[list[str]] = []
        self.names: list[str] = []

    def block(self, block: list[ast.stmt]) -> tuple[int, int, list[str]]:
        """The lines that a block takes up, and what goes in their place."""
        module = self._module
        first = text.comments_start(module, block[0])
        lines: list[str] = []
        items: Sequence[Item] = self._layout.blocks.get(block[0], block)
        for item in items:
            lines += self._call(item, block) if isinstance(item, Core) else self._statement(item, block)
        while not lines[0].strip():
            del lines[0]
        return first, text.last_line(block[-1]), lines

    def _statement(self, statement: ast.stmt, block: list[ast.stmt]) -> list[str]:
        index = block.index(statement)
        start = (
            text.last_line(block[index - 1]) + 1 if index else text.comments_start(self._module, statement)
        )
        lines = self._module.lines[start - 1 : text.last_line(statement)]
        sides = (statement.body, statement.orelse) if isinstance(statement, ast.If) else ()
        changed = [self.block(side) for side in sides if self._has_core(side)]
        for first, last, new in reversed(changed):
            lines[first - start : last - start + 1] = new
        return lines

    def _has_core(self, block: list[ast.stmt]) -> bool:
        return any(node in self._layout.blocks for statement in block for node in ast.walk(statement))

    def _call(self, core: Core, block: list[ast.stmt]) -> list[str]:
        module, scope, step = self._module, self._scene.region.scope, self._step
        indent, name = text.indent_of(module, block[0]), self._name(core)
        inputs = [given.name for given in core.inputs]
        uses_super = "super" in flow.needs(core.statements)
        is_method = (
            bool(self._class)
            and (scope.receiver in inputs or uses_super)
            and not scope.has_decorator("classmethod")
        )
        passed = [given for given in inputs if not (is_method and given == scope.receiver)]
        self._define(core, name, [scope.receiver or ""] * is_method + passed, is_method)
        callee = f"{scope.receiver or self._class.name}.{name}" if self._class else name
        arguments = [core.arguments.get(given, "{}").format(given, tf=self._tf) for given in passed]
        arguments += core.keys.values()
        target = "return " if core.returns else f"{', '.join(core.outputs)} = " if core.outputs else ""
        lines = [""] if not module.lines[text.comments_start(module, core.statements[0]) - 2].strip() else []
        if core.eager_when:
            runner = naming.variable(self._scene, core.statements[0], "run", "run_step")
            condition = " or ".join(core.eager_when)
            lines += [f"{indent}{runner} = {callee}", f"{indent}if {condition}:"]
            reason = "  # this call makes variables, which only a first trace may do" * ("built" in condition)
            lines.append(f"{indent}{step}{runner} = {runner}.python_function{reason}")
            callee = runner
        if list(core.restores) == core.outputs and len(core.outputs) == 1:
            opening = f"{target}{core.restores[core.outputs[0]]}({callee}("
            return lines + text.call_lines(indent, step, opening, arguments, "))")
        lines += text.call_lines(indent, step, f"{target}{callee}(", arguments)
        return lines + [f"{indent}{output} = {kind}({output})" for output, kind in core.restores.items()]

    def _name(self, core: Core) -> str:
        region = self._scene.region
        if region.loop:
            ideas = naming.step_ideas(self._scene, core.statements)
            ideas = [f"_{idea}" for idea in ideas] if self._class else ideas
        else:
            own = region.scope.name.strip("_")
            owner = [f"_{naming.snake(self._class.name)}_{own}_graph"] if self._class else []
            ideas = [f"_{own}_graph", *owner]
        self.names.append(naming.function(self._module, {*self._scene.setting.taken, *self.names}, *ideas))
        return self.names[-1]

    def _define(self, core: Core, name: str, parameters: list[str], is_method: bool) -> None:
        indent = text.indent_of(self._module, self._neighbour)
        inner = indent + self._step
        lines = [f"{indent}@staticmethod"] if self._class and not is_method else []
        lines.append(indent + self._decorator)
        lines += text.call_lines(indent, self._step, f"def {name}(", [*parameters, *core.keys], "):")
        if core.keys:
            lines.append(inner + _KEY_COMMENT.format(" or ".join(f"`{key}`" for key in core.keys)))
        for index, statement in enumerate(core.statements):
            lines += text.shifted(self._module, statement, inner, blank_lines=index > 0)
        last = core.statements[-1]
        is_last = (
            isinstance(last, ast.Assign) and [getattr(t, "id", "") for t in last.targets] == core.outputs
        )
        if is_last and last.lineno == last.end_lineno and len(core.outputs) == 1:
            lines[-1] = f"{inner}return {lines[-1].partition('=')[2].lstrip()}"
        elif core.outputs:
            lines.append(f"{inner}return {', '.join(core.outputs)}")
        self._definitions.append(lines)

    def place_definitions(self, draft: Draft) -> None:
        """A step goes before its loop or host, and a core after its shell, where its lines already are."""
        module, neighbour = self._module, self._neighbour
        gap = [""] * (1 if text.indent_of(module, neighbour) else 2)
        if not self._scene.region.loop:
            line = text.last_line(neighbour)
            draft.lines(module, line + 1, line, [part for lines in self._definitions for part in gap + lines])
        else:
            define_before(draft, module, neighbour, self._definitions)


def define_before(draft: Draft, module: Module, neighbour: ast.AST, definitions: list[list[str]]) -> None:
    gap = [""] * (1 if text.indent_of(module, neighbour) else 2)
    line = text.comments_start(module, neighbour)
    above = module.lines[max(line - 1 - len(gap), 0) : line - 1]
    is_first = not above or text.is_marker(above[-1]) or above[-1].rstrip().endswith(":")
    blank = len(above) - len("\n".join(part.strip() for part in above).rstrip("\n").splitlines())
    lead = [] if is_first else gap[blank:]
    draft.lines(module, line, line - 1, lead + [part for lines in definitions for part in lines + gap])
