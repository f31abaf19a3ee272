"""Write a counting loop that runs many steps in one graph call, with its Python before and after them."""

from __future__ import annotations

import ast
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tfmigrate.analysis.interpreter.values import Kind
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.state import exposure
from tfmigrate.analysis.state.graphs import Option
from tfmigrate.analysis.state.scene import Scene
from tfmigrate.boundary.render import Rendering, definition, spacing
from tfmigrate.levers.chunks import scalars
from tfmigrate.levers.chunks.passes import Passes
from tfmigrate.levers.chunks.schedule import Schedule
from tfmigrate.rewrite import naming
from tfmigrate.rewrite.code import Comment, Part, Quote, Text, assign, attribute, call, code, library
from tfmigrate.rewrite.edit import Draft

# XLA would compile `tf.range` again for each count.
_STEPS = """\
{index} = 0
while {index} < {count}:
    {body}
    {index} += 1"""
_STEPS_UNTIL = """\
{index}, {done} = 0, False
while {index} < {count} and not {done}:
    {body}
    {index} += 1"""


class _Collecting(NamedTuple):
    """The patterns by which one kind of result is collected."""

    make_room: str
    write: str
    hand_back: str
    take_apart: str


_TENSORS = _Collecting(
    make_room="{xs} = tf.TensorArray({dtype}, size={size})",
    write="{xs} = {xs}.write({index}, {x})",
    hand_back="{xs}.stack()",
    take_apart="tf.unstack({xs})",
)
_DICTS = _Collecting(
    make_room="{xs} = {{key}: tf.TensorArray({dtype}, size={size}) for {key} in [{keys}]}",
    write="{xs} = {{key}: {xs}[{key}].write({index}, {x}[{key}]) for {key} in {xs}}",
    hand_back="{{key}: {xs}[{key}].stack() for {key} in {xs}}",
    take_apart="(dict(zip({xs}, {row})) for {row} in zip(*map(tf.unstack, {xs}.values())))",
)


def render(scene: Scene, passes: Passes, cut: Schedule, options: Sequence[Option]) -> Rendering:
    return _Writer(scene, passes, cut).write(options)


def _swapped(statement: ast.stmt, swaps: Mapping[ast.AST, Part]) -> Part:
    own = tuple((node, swaps[node]) for node in ast.walk(statement) if node in swaps)
    return Quote(statement, own) if own else statement


class _Writer:
    def __init__(self, scene: Scene, passes: Passes, cut: Schedule) -> None:
        self._scene, self._passes, self._cut = scene, passes, cut
        self._dtypes = {name: str((value.item or value).dtype) for name, value in passes.collected.items()}
        self._done = self._threshold = ""
        if passes.stop:
            self._done = naming.fresh(scene, "done", "should_stop")
            self._dtypes[self._done] = "bool"
            if flow.reads(passes.stop.threshold):
                self._threshold = naming.fresh(scene, "threshold", "stop_at")
        self._index = naming.fresh(scene, "index", "position")
        self._key, self._row = naming.fresh(scene, "key", "name"), naming.fresh(scene, "row", "entries")
        wrappings = {name: scalars.wrapping(scene, cut.loop, passes, name) for name in passes.stacked}
        self._wrappings = {name: found for name, found in wrappings.items() if found}
        # What the first pass lists for each of the graph's inputs.
        self._listed = {name: found.number if found else name for name, found in wrappings.items()}
        names = dict.fromkeys([*self._listed.values(), *passes.saved, *self._dtypes])
        self._plural = {name: naming.fresh(scene, f"{name}_steps", f"all_{name}") for name in names}
        self._parameters = {
            name: self._plural.get(name) or naming.fresh(scene, f"{name}_steps") for name in passes.stacked
        }
        self._finals = [name for name in passes.carried if name not in passes.collected]

    def write(self, options: Sequence[Option]) -> Rendering:
        module, region, fixed = self._scene.module, self._scene.region, self._passes.fixed
        receiver = region.scope.receiver or ""
        is_method = receiver in fixed and not region.defines_in_place and not region.scope.decorators
        is_method = is_method and not exposure.is_class_exported(region)
        name = self._function_name("_" if is_method else "")
        if is_method:
            fixed.remove(receiver)
        stepping = self._call(attribute(receiver, name) if is_method else name, fixed)
        chunk = [*self._first_pass(), stepping, *self._last_pass()]
        function = self._definition(name, [receiver, *fixed] if is_method else fixed, options)
        neighbour = self._neighbour(is_method)
        gap = spacing(module, neighbour)
        draft = self._cut.over_chunks(Draft(module).before(neighbour, gap, function, gap), chunk)
        return Rendering(draft.edit(f"{self._cut.size} steps a call in {name}"), (name,))

    def _function_name(self, prefix: str) -> str:
        ideas = [*naming.step_ideas(self._scene, self._passes.core.statements), "run_step"]
        return naming.function(self._scene.module, self._scene.taken, *(f"{prefix}{x}s" for x in ideas))

    def _neighbour(self, is_method: bool) -> ast.AST:
        region, module = self._scene.region, self._scene.module
        if region.defines_in_place:
            return region.anchor
        if is_method:
            return region.scope.node
        return next(statement for statement in module.tree.body if module.contains(statement, region.node))

    def _first_pass(self) -> list[Part]:
        passes, cut = self._passes, self._cut
        if not passes.before and not passes.updates:
            return []
        lists = {name: self._plural[name] for name in (*self._listed.values(), *passes.saved)}
        appends = [code("{items}.append({item})", items=items, item=name) for name, items in lists.items()]
        wrapping = [found.statement for found in self._wrappings.values()]
        before = [statement for statement in passes.before if statement not in wrapping]
        lines = [cut.over_steps([*before, *appends, *passes.updates])]
        if lists:
            lines.insert(0, assign(list(lists.values()), [code("[]") for _ in lists]))
        if passes.stacked:
            lines.append(Comment("Padding a short chunk saves a second trace."))
        for name in dict.fromkeys(self._listed.values()):
            padding = "{items} += [{item}] * ({size} - len({chunk}))"
            lines.append(code(padding, items=lists[name], item=name, size=cut.written_size, chunk=cut.chunk))
        return lines

    def _call(self, callee: Part, fixed: list[str]) -> Part:
        passes = self._passes
        arguments: list[Part] = [*fixed, code("tf.constant(len({chunk}))", chunk=self._cut.chunk)]
        for name, value in passes.stacked.items():
            items = self._plural[self._listed[name]]
            stack = code("np.stack({items})" if value.only(Kind.ARRAY) else "tf.stack({items})", items=items)
            if found := self._wrappings.get(name):
                stack = code("tf.constant({items}, {dtype})", items=items, dtype=found.dtype)
            arguments.append(passes.core.argument(name, stack))
        if passes.stop and self._threshold:
            arguments.append(passes.stop.threshold)
        results = [*self._finals, *(self._plural[name] for name in self._dtypes)]
        return assign(results, call(callee, arguments)) if results else call(callee, arguments)

    def _last_pass(self) -> list[Part]:
        passes, cut = self._passes, self._cut
        sources: dict[str, Part] = {name: self._plural[name] for name in passes.saved}
        sources |= {name: self._filled(self._collecting(name).take_apart, name) for name in self._dtypes}
        swaps: dict[ast.AST, Part] = {}
        for name in passes.collected:
            if (calls := scalars.unwrappings(self._scene, cut.loop, passes, name)) is not None:
                sources[name] = code("{xs}.numpy()", xs=self._plural[name])
                swaps |= dict.fromkeys(calls, name)
        ending: list[Part] = []
        if passes.stop:
            sources[self._done] = code("{xs}.numpy()", xs=self._plural[self._done])
            swaps[passes.stop.statement.test] = self._done
            ending.append(code("if {done}:\n    break", done=self._done))
        body: list[Part] = [_swapped(statement, swaps) for statement in passes.after] or [code("pass")]
        if sources:
            steps = call("zip", [cut.chunk, *sources.values()])
            names: list[Part] = [cut.loop.target, *sources]
            return [code("for {names} in {steps}:\n    {body}", names=names, steps=steps, body=body), *ending]
        is_counter_read = flow.binds(cut.loop.target) & flow.live_after(self._scene.module, cut.loop)
        return [cut.over_steps(body)] if passes.after or is_counter_read else []

    def _collecting(self, name: str) -> _Collecting:
        return _DICTS if self._passes.keys.get(name) else _TENSORS

    def _filled(self, pattern: str, name: str) -> Part:
        keys = [Text(key) for key in self._passes.keys.get(name, ())]
        holes: dict[str, Part] = {"x": name, "xs": self._plural[name], "dtype": library(self._dtypes[name])}
        holes |= {"size": self._cut.written_size, "index": self._index, "key": self._key, "row": self._row}
        return code(pattern, keys=keys, **holes)

    def _definition(self, name: str, fixed: list[str], options: Sequence[Option]) -> Part:
        passes, plural, index = self._passes, self._parameters, self._index
        count = naming.fresh(self._scene, "count", "step_count")
        step: list[Part] = [
            code("{x} = {xs}[{index}]", x=x, xs=plural[x], index=index) for x in passes.stacked
        ]
        step += passes.core.statements
        if stop := passes.stop:
            left = code("tf.cast({x}, tf.float64)", x=stop.result) if stop.is_unwrapped else stop.result
            test = code(f"{{left}} {stop.sign} {{right}}", left=left, right=self._threshold or stop.threshold)
            step.append(assign([self._done], test))
        body: list[Part] = []
        results: list[Part] = [*self._finals]
        for result in self._dtypes:
            patterns = self._collecting(result)
            body.append(self._filled(patterns.make_room, result))
            step.append(self._filled(patterns.write, result))
            results.append(self._filled(patterns.hand_back, result))
        body.append(
            code(_STEPS_UNTIL if stop else _STEPS, index=index, count=count, done=self._done, body=step)
        )
        if results:
            body.append(code("return {results}", results=results))
        parameters = [*fixed, count, *(plural[given] for given in passes.stacked)]
        return definition(
            name, [*parameters, self._threshold] if self._threshold else parameters, body, options
        )
