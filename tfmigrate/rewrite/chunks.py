"""Run many turns of a counting loop in one graph call, with its Python before and after them."""

from __future__ import annotations

import ast
from collections.abc import Sequence

from tfmigrate.analysis.interpreter.values import Kind
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.state.scene import Scene
from tfmigrate.rewrite import naming, passes, render, schedule, text
from tfmigrate.rewrite.edit import Draft
from tfmigrate.rewrite.partition import Layout
from tfmigrate.rewrite.passes import Passes


def chunked(scene: Scene, layout: Layout, options: Sequence[str]) -> render.Rendering | None:
    loop, cut = scene.region.loop, schedule.of(scene.region, "aligned" in scene.setting.levers)
    if not isinstance(loop, ast.For) or cut is None:
        return None
    found = passes.split(scene, loop, layout, cut.last)
    return _Writer(scene, loop, found, cut).write(options) if found else None


class _Writer:
    def __init__(self, scene: Scene, loop: ast.For, found: Passes, cut: schedule.Schedule) -> None:
        self._scene, self._module, self._loop, self._passes = scene, scene.module, loop, found
        self._draft, self._step = Draft(), text.indent_step(scene.module)
        self._tf = self._draft.library(self._module, loop)
        (self._header, self._turns), self._size = cut.header(), cut.size_text
        self._indent, self._counter = (
            text.indent_of(self._module, loop.body[0]),
            self._module.text_of(loop.target),
        )
        names = dict.fromkeys([*found.stacked, *found.saved, *found.collected])
        self._plural = {name: self._name(f"{name}_steps", f"all_{name}") for name in names}
        self._finals = [name for name in found.carried if name not in found.collected]

    def _name(self, *ideas: str) -> str:
        return naming.variable(self._scene, ast.Pass(), *ideas)

    def _shifted(self, statements: list[ast.stmt], indent: str) -> list[str]:
        return [line for statement in statements for line in text.shifted(self._module, statement, indent)]

    def write(self, options: Sequence[str]) -> render.Rendering:
        module, region, fixed = self._module, self._scene.region, self._passes.fixed
        receiver = region.scope.receiver
        is_method = receiver in fixed and not region.defines_in_place and not region.scope.decorators
        ideas = [*naming.step_ideas(self._scene, self._passes.core.statements), "run_step"]
        name = naming.function(module, self._scene.setting.taken, *(f"{'_' * is_method}{x}s" for x in ideas))
        passed = [given for given in fixed if not (is_method and given == receiver)]
        call = self._call(f"{receiver}.{name}" if is_method else name, passed)
        lines = [*self._header, *self._first_pass(), *call, *self._last_pass()]
        self._draft.lines(module, self._loop.lineno, text.last_line(self._loop), lines)
        outermost = next(s for s in module.tree.body if module.contains(s, self._loop))
        neighbour = (
            region.anchor if region.defines_in_place else region.scope.node if is_method else outermost
        )
        decorator = render.decorator(self._tf, options)
        definition = self._definition(decorator, name, [receiver or ""] * is_method + passed, neighbour)
        render.define_before(self._draft, module, neighbour, [definition])
        return render.Rendering(tuple(self._draft.splices), (name,), f"{self._size} steps a call in")

    def _first_pass(self) -> list[str]:
        found, indent, inner = self._passes, self._indent, self._indent + self._step
        if not found.before and not found.updates:
            return []
        lists = {name: self._plural[name] for name in (*found.stacked, *found.saved)}
        lines = [f"{indent}{', '.join(lists.values())} = {', '.join(['[]'] * len(lists))}"] * bool(lists)
        lines += [f"{indent}for {self._counter} in {self._turns}:", *self._shifted(found.before, inner)]
        lines += [f"{inner}{plural}.append({name})" for name, plural in lists.items()]
        lines += self._shifted(found.updates, inner)
        lines += [f"{indent}# Padding a short chunk saves a second trace."] * bool(found.stacked)
        return lines + [
            f"{indent}{lists[name]} += [{name}] * ({self._size} - len({self._turns}))"
            for name in found.stacked
        ]

    def _call(self, callee: str, fixed: list[str]) -> list[str]:
        found, arrays = self._passes, []
        for name, value in found.stacked.items():
            is_array = value.only(Kind.ARRAY)
            library = self._draft.library(self._module, self._loop, "numpy") if is_array else self._tf
            stacked = f"{library}.stack({self._plural[name]})"
            arrays.append(found.core.arguments.get(name, "{0}").format(stacked, tf=self._tf))
        results = [*self._finals, *map(self._plural.__getitem__, found.collected)]
        target = f"{', '.join(results)} = " if results else ""
        count = f"{self._tf}.constant(len({self._turns}))"
        return text.call_lines(self._indent, self._step, f"{target}{callee}(", [*fixed, count, *arrays])

    def _last_pass(self) -> list[str]:
        found, indent, inner = self._passes, self._indent, self._indent + self._step
        sources = {name: self._plural[name] for name in found.saved}
        sources |= {name: f"{self._tf}.unstack({self._plural[name]})" for name in found.collected}
        if not (found.after or sources or self._counter in flow.live_after(self._module, self._loop)):
            return []
        opening = f"for {', '.join([self._counter, *sources])} in "
        header = text.call_lines(indent, self._step, f"{opening}zip(", [self._turns, *sources.values()], "):")
        body = self._shifted(found.after, inner) or [f"{inner}pass"]
        return [*(header if sources else [f"{indent}{opening}{self._turns}:"]), *body]

    def _definition(self, decorator: str, name: str, fixed: list[str], neighbour: ast.AST) -> list[str]:
        tf, step, found, plural = self._tf, self._step, self._passes, self._plural
        indent = text.indent_of(self._module, neighbour)
        body, inner = indent + step, indent + 2 * step
        count, index = self._name("count", "step_count"), self._name("index", "position")
        parameters = [*fixed, count, *map(plural.__getitem__, found.stacked)]
        lines = [indent + decorator, *text.call_lines(indent, step, f"def {name}(", parameters, "):")]
        for output, value in found.collected.items():
            lines.append(f"{body}{plural[output]} = {tf}.TensorArray({tf}.{value.dtype}, size={self._size})")
        # XLA would compile `tf.range` again for each count.
        lines += [f"{body}{index} = 0", f"{body}while {index} < {count}:"]
        lines += [f"{inner}{given} = {plural[given]}[{index}]" for given in found.stacked]
        lines += self._shifted(found.core.statements, inner)
        lines += [f"{inner}{plural[x]} = {plural[x]}.write({index}, {x})" for x in found.collected]
        lines.append(f"{inner}{index} += 1")
        results = ", ".join([*self._finals, *(f"{plural[output]}.stack()" for output in found.collected)])
        return lines + [f"{body}return {results}"] * bool(results)
