"""Run many turns of a counting loop in one graph call, with its Python before and after them."""

from __future__ import annotations

import ast
from collections.abc import Sequence

from tfmigrate.analysis import facts, flow, footprint, values
from tfmigrate.analysis.module import Module
from tfmigrate.analysis.scene import Scene
from tfmigrate.analysis.values import Kind, Value
from tfmigrate.rewrite import naming, render, text
from tfmigrate.rewrite.edit import Draft, Splice
from tfmigrate.rewrite.partition import Core, Layout, statements_of

SIZE = 100


def counts(module: Module, loop: ast.AST) -> tuple[str, str, str] | None:
    """The variable, start and limit of `for step in range(…)`, if no turn can cut the loop short."""
    match loop:
        case ast.For(ast.Name(name), ast.Call(ast.Name("range"), [*start, limit], []) as call, body, []) if (
            len(start) < 2
        ):
            is_plain = not any(isinstance(n, ast.Call) for argument in call.args for n in ast.walk(argument))
            is_steady = not (flow.reads(call) | {name}) & flow.binds(*body) and not any(map(flow.jumps, body))
            if (
                is_plain
                and is_steady
                and all(text.owns_lines(module, s) for s in (loop, *body))
                and loop.lineno < body[0].lineno
            ):
                return name, module.text_of(start[0]) if start else "0", module.text_of(limit)
    return None


def _header(module: Module, loop: ast.For) -> tuple[list[str], str]:
    """The lines that open the loop over chunks, and the name of one chunk's range."""
    _, start, limit = counts(module, loop) or ("", "", "")
    first, steps = (
        naming.function(module, (), "first_step", "chunk_start"),
        naming.function(module, (), "chunk", "chunk_steps"),
    )
    indent = text.indent_of(module, loop)
    inner = f"{indent}{text.indent_step(module)}{steps} = range({first}, min({first} + {SIZE}, {limit}))"
    return [f"{indent}for {first} in range({start}, {limit}, {SIZE}):", inner], steps


def in_chunks(module: Module, loop: ast.For) -> Splice:
    """The same loop with only its counting changed, so that it can be compared with `chunked` a chunk at a time."""
    lines, steps = _header(module, loop)
    indent = text.indent_of(module, loop.body[0])
    lines.append(f"{indent}for {module.text_of(loop.target)} in {steps}:")
    lines += [
        line
        for statement in loop.body
        for line in text.shifted(module, statement, indent + text.indent_step(module))
    ]
    return Draft().lines(module, loop.lineno, text.last_line(loop), lines).splices[0]


def chunked(scene: Scene, layout: Layout, options: Sequence[str]) -> render.Rendering | None:
    module, loop = scene.module, scene.region.loop
    if (
        not isinstance(loop, ast.For)
        or not counts(module, loop)
        or len(layout.cores) != 1
        or loop.body[0] not in layout.blocks
    ):
        return None
    items, (core,) = layout.blocks[loop.body[0]], layout.cores
    before, after = statements_of(items[: items.index(core)]), statements_of(items[items.index(core) + 1 :])
    if not _can_be_split(scene, loop, before, core, after):
        return None
    return _Writer(scene, loop, core).write(before, after, list(options))


def _can_be_split(
    scene: Scene, loop: ast.For, before: list[ast.stmt], core: Core, after: list[ast.stmt]
) -> bool:
    if core.keys or core.restores or core.eager_when or scene.region.under_tape or scene.region.caught:
        return False
    given, made = {item.name for item in core.inputs}, flow.binds(*core.statements)
    if given & (made | flow.binds(loop.target, *after)) or flow.needs(after) & flow.binds(*before):
        return False
    if flow.needs(before) & (made | flow.binds(*after)) or scene.weight(*before):
        return False
    first, middle, last = (
        footprint.of_facts(scene, scene.found(facts.Fact, part)) for part in (before, core.statements, after)
    )
    if not (first.commutes(middle) and first.commutes(last) and middle.commutes(last)):
        return False
    results = [_result(scene, core, name) for name in core.outputs]
    if not all(value.only(Kind.TENSOR) and value.dtype and value.ranks == {0} for value in results):
        return False
    stacked = [item for item in core.inputs if item.name in flow.binds(*before)]
    is_stackable = all(item.value.only(Kind.ARRAY) and item.value.distinct <= 1 for item in stacked)
    return (
        is_stackable
        and set(core.arguments) <= {item.name for item in stacked}
        and _keeps_shapes(scene, loop, before)
    )


def _result(scene: Scene, core: Core, name: str) -> Value:
    """The workload showed most about it where the loop reads it next."""
    later = (
        node
        for node in ast.walk(scene.region.node)
        if getattr(node, "lineno", 0) > text.last_line(core.statements[-1])
    )
    reads = [scene.value(node) for node in later if isinstance(node, ast.Name) and node.id == name]
    return next((value for value in reads if value.kinds), scene.value_after(core.statements, name))


def _keeps_shapes(scene: Scene, loop: ast.For, statements: list[ast.stmt]) -> bool:
    """Every turn makes arrays of the same shapes: it only draws a fixed number of values, and indexes with them."""
    if flow.needs(statements) & flow.binds(loop) or not all(isinstance(s, ast.Assign) for s in statements):
        return False
    for fact in scene.found(facts.Fact, statements):
        if isinstance(fact, facts.Enter):
            return False
        if (
            isinstance(fact, facts.Call)
            and fact.effect != "random"
            and fact.name not in (".astype", ".reshape", "builtins.len")
        ):
            return False
        if isinstance(fact, facts.Call) and fact.effect == "random" and not fact.result.only(Kind.ARRAY):
            return False
        if isinstance(fact, facts.Operation) and fact.operator == "Subscript":
            base, index = fact.operands
            if base.may_be(values.CONTAINERS) or any("bool" in leaf.dtypes for leaf in index.leaves()):
                return False
        if isinstance(fact, facts.Call) and fact.effect == "random":
            # A single number could be the size of the next draw.
            if 0 in fact.result.ranks or not (fact.result.ranks or "size" in fact.keywords):
                return False
    return True


class _Writer:
    def __init__(self, scene: Scene, loop: ast.For, core: Core) -> None:
        self._scene, self._module, self._loop, self._core = scene, scene.module, loop, core
        self._draft, self._step = Draft(), text.indent_step(scene.module)
        self._tf = self._draft.library(self._module, loop)
        self._plural = {
            name: self._name(f"{name}_steps", f"all_{name}")
            for name in (*core.outputs, *(i.name for i in core.inputs))
        }

    def _name(self, *ideas: str) -> str:
        return naming.variable(self._scene, ast.Pass(), *ideas)

    def write(self, before: list[ast.stmt], after: list[ast.stmt], options: list[str]) -> render.Rendering:
        module, loop, core, step, plural = self._module, self._loop, self._core, self._step, self._plural
        region = self._scene.region
        stacked = [item.name for item in core.inputs if item.name in flow.binds(*before)]
        fixed = [item.name for item in core.inputs if item.name not in stacked]
        lines, steps = _header(module, loop)
        indent, counter = text.indent_of(module, loop.body[0]), module.text_of(loop.target)
        if before:
            lines += [f"{indent}{plural[name]} = []" for name in stacked] + [
                f"{indent}for {counter} in {steps}:"
            ]
            lines += [line for statement in before for line in text.shifted(module, statement, indent + step)]
            lines += [f"{indent}{step}{plural[name]}.append({name})" for name in stacked]
            lines += [f"{indent}# Padding a short last chunk saves a second trace."] * bool(stacked)
            lines += [f"{indent}{plural[name]} += [{name}] * ({SIZE} - len({steps}))" for name in stacked]
        name = naming.function(
            module,
            self._scene.setting.taken,
            *(f"{idea}s" for idea in naming.step_ideas(self._scene, core.statements)),
            "run_steps",
        )
        numpy = self._draft.library(module, loop, "numpy") if stacked else ""
        arrays = [
            core.arguments.get(given, "{0}").format(f"{numpy}.stack({plural[given]})", tf=self._tf)
            for given in stacked
        ]
        results = [plural[output] for output in core.outputs]
        target = f"{', '.join(results)} = " if results else ""
        lines += text.call_lines(
            indent, step, f"{target}{name}(", [*fixed, f"{self._tf}.constant(len({steps}))", *arrays]
        )
        turns = (
            f"zip({', '.join([steps, *(f'{self._tf}.unstack({result})' for result in results)])})"
            if results
            else steps
        )
        rest = [line for statement in after for line in text.shifted(module, statement, indent + step)]
        if rest or results or counter in flow.live_after(module, loop):
            lines += [
                f"{indent}for {', '.join([counter, *core.outputs])} in {turns}:",
                *(rest or [f"{indent}{step}pass"]),
            ]
        self._draft.lines(module, loop.lineno, text.last_line(loop), lines)
        neighbour = (
            region.anchor
            if region.defines_in_place
            else next(s for s in module.tree.body if module.contains(s, loop))
        )
        render.define_before(
            self._draft, module, neighbour, [self._definition(name, fixed, stacked, options, neighbour)]
        )
        return render.Rendering(tuple(self._draft.splices), (name,))

    def _definition(
        self, name: str, fixed: list[str], stacked: list[str], options: list[str], neighbour: ast.AST
    ) -> list[str]:
        tf, step, core, plural = self._tf, self._step, self._core, self._plural
        indent = text.indent_of(self._module, neighbour)
        count, index = self._name("count", "step_count"), self._name("index", "position")
        lines = [f"{indent}@{tf}.function" + (f"({', '.join(options)})" if options else "")]
        lines += text.call_lines(
            indent, step, f"def {name}(", [*fixed, count, *map(plural.__getitem__, stacked)], "):"
        )
        for output in core.outputs:
            dtype = _result(self._scene, core, output).dtype
            lines.append(
                f"{indent}{step}{plural[output]} = {tf}.TensorArray({tf}.{dtype}, size={SIZE}, element_shape=[])"
            )
        inner = indent + 2 * step
        # XLA would compile `tf.range` again for each count.
        lines += [f"{indent}{step}{index} = 0", f"{indent}{step}while {index} < {count}:"]
        lines += [f"{inner}{given} = {plural[given]}[{index}]" for given in stacked]
        lines += [
            line for statement in core.statements for line in text.shifted(self._module, statement, inner)
        ]
        lines += [
            f"{inner}{plural[output]} = {plural[output]}.write({index}, {output})" for output in core.outputs
        ]
        lines.append(f"{inner}{index} += 1")
        results = ", ".join(f"{plural[output]}.stack()" for output in core.outputs)
        return lines + [f"{indent}{step}return {results}"] * bool(results)
