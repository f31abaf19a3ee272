"""Write a layout out: a decorator where that is enough, and else new graph functions and their calls."""

from __future__ import annotations

import ast
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce

from tfmigrate.analysis.program import flow
from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.program.nodes import is_mangled, last_word
from tfmigrate.analysis.program.scopes import Scope
from tfmigrate.analysis.state import exposure
from tfmigrate.analysis.state.graphs import Option
from tfmigrate.analysis.state.scene import Scene
from tfmigrate.boundary import hints, seeding
from tfmigrate.boundary.cores import Core, Layout
from tfmigrate.rewrite import naming
from tfmigrate.rewrite.code import (
    Blank,
    Comment,
    Gap,
    Given,
    Keyword,
    Part,
    Quote,
    Verbatim,
    assign,
    attribute,
    call,
    code,
)
from tfmigrate.rewrite.edit import Draft, Edit, Unwritable

_KEY_COMMENT = "Not read below, but a change in {} has to make tf.function trace again."


@dataclass(frozen=True)
class Rendering:
    edit: Edit
    functions: tuple[str, ...] = ()  # the names of the new ones


def is_whole(scene: Scene, layout: Layout) -> bool:
    """The function can be the graph as it stands."""
    return takes_all(scene, layout) and not exposure.is_class_exported(scene.region)


def takes_all(scene: Scene, layout: Layout) -> bool:
    """So it could, but for what is done with its class."""
    region, scope = scene.region, scene.region.scope
    if region.loop or len(layout.cores) != 1 or scope.has_decorator("classmethod"):
        return False
    if exposure.is_function_stored(region):
        return False
    (core,) = layout.cores
    if core.statements != region.body or core.arguments or core.keys or core.restores or core.eager_when:
        return False
    if flow.binds(*region.body) & scope.declared.keys():
        return False
    # An unused parameter could hold anything, and would still decide when to trace again.
    own = {parameter.arg for parameter in scope.parameters}
    return {given.name for given in core.inputs} in (own, own - {scope.receiver})


def decorator(options: Sequence[Option]) -> Part:
    if not options:
        return code("tf.function")
    return call(code("tf.function"), [Keyword(option.name, Verbatim(option.value)) for option in options])


def definition(
    name: str,
    parameters: Sequence[Part],
    body: Sequence[Part],
    options: Sequence[Option],
    is_static: bool = False,
    result: Part | None = None,
) -> Part:
    """`result` is the annotation of what it returns."""
    holes: dict[str, Given] = {
        "decorator": decorator(options),
        "name": name,
        "parameters": parameters,
        "body": body,
    }
    header = "def {name}({parameters})"
    if result is not None:
        header, holes["result"] = header + " -> {result}", result
    pattern = "@staticmethod\n" * is_static + "@{decorator}\n" + header + ":\n    {body}"
    return replace(code(pattern, **holes), wraps=True)


def spacing(module: Module, neighbour: ast.AST) -> Blank:
    """What sets a definition off from the statement next to it."""
    return Blank(2 if module.parent(neighbour) is module.tree else 1)


def with_gaps(statements: Sequence[ast.stmt]) -> list[Part]:
    """Statements that move together, with the blank lines between them."""
    parts: list[Part] = [*statements[:1]]
    for statement in statements[1:]:
        parts += [Gap(statement), statement]
    return parts


def render(scene: Scene, layout: Layout, options: Sequence[Option]) -> Rendering:
    if is_whole(scene, layout):
        return decorated(scene, layout.cores[0], options)
    return split(scene, layout, options)


def decorated(scene: Scene, core: Core, options: Sequence[Option]) -> Rendering:
    draft = Draft(scene.module).decorate(scene.region.node, decorator(_completed(scene, options)))
    if opening := _opening(scene, core):
        draft.before(core.statements[0], *opening)
    return Rendering(draft.edit())


def _opening(scene: Scene, core: Core) -> list[Part]:
    return [seeding.own_seed(naming.fresh(scene, "seed", "trace_seed"))] if core.has_own_seed else []


def split(scene: Scene, layout: Layout, options: Sequence[Option]) -> Rendering:
    """With a new function for each core, even where a decorator would be enough."""
    return _Writer(scene, _completed(scene, options)).write(layout)


def _completed(scene: Scene, options: Sequence[Option]) -> Sequence[Option]:
    is_sourceless = scene.module.is_sourceless(scene.region.node)
    return [*options, Option("autograph", "False")] if is_sourceless else options


class _Writer:
    def __init__(self, scene: Scene, options: Sequence[Option]) -> None:
        self._scene, self._options, self._draft = scene, options, Draft(scene.module)
        region = scene.region
        self._neighbour: ast.AST = region.anchor if region.defines_in_place else region.scope.node
        self._class: Scope | None = None if region.defines_in_place else region.scope.owner_class
        self._names: list[str] = []
        self._has_work = False  # an earlier core does more than check
        self._is_apart = bool(self._class) and exposure.is_class_exported(region)
        if self._class and self._is_apart:
            self._neighbour, self._class = _outside(region.module, self._class), None

    def write(self, layout: Layout) -> Rendering:
        calls = {core: self._define_and_call(core) for core in layout.cores}
        for first, items in layout.blocks.items():
            new: list[Part] = []
            for item in items:
                new += [Gap(item.statements[0]), *calls[item]] if isinstance(item, Core) else [item]
            self._draft.reorder(self._scene.module.block(first), new)
        verb = "extracted" if self._scene.region.loop else "split off"
        return Rendering(self._draft.edit(f"{verb} {', '.join(self._names)}"), tuple(self._names))

    def _define_and_call(self, core: Core) -> list[Part]:
        receiver, name = self._scene.region.scope.receiver or "", self._name(core)
        if self._is_apart and _needs_its_class(core):
            raise Unwritable("the code cannot leave its class")
        inputs = [given.name for given in core.inputs]
        is_method = self._is_method(core)
        passed = [given for given in inputs if not (is_method and given == receiver)]
        self._define(core, name, [receiver, *passed] if is_method else passed, is_method)
        callee = attribute(receiver or self._class.name, name) if self._class else name
        arguments = {given: core.argument(given, given) for given in passed} | core.keys
        return self._call(core, callee, [*arguments.values()])

    def _is_method(self, core: Core) -> bool:
        scope = self._scene.region.scope
        if not self._class or scope.has_decorator("classmethod"):
            return False
        takes_receiver = any(given.name == scope.receiver for given in core.inputs)
        return takes_receiver or "super" in flow.needs(core.statements)

    def _name(self, core: Core) -> str:
        region = self._scene.region
        if region.loop:
            prefix = "_" if self._class else ""
            ideas = [prefix + idea for idea in naming.step_ideas(self._scene, core.statements)]
        else:
            own = region.scope.name.strip("_")
            ideas = [f"_{own}_graph"]
            if self._has_work and core.outputs and len(core.outputs[0]) > 2:
                ideas.append(f"_{own}_{core.outputs[0]}")
            if self._has_work and core.returns:
                ideas.append(f"_finish_{own}")
            if self._names and naming.only_updates_metrics(self._scene, core.statements):
                ideas.insert(1, "_update_metrics")
            if self._class:
                ideas.append(f"_{naming.snake(self._class.name)}_{own}_graph")
        if self._only_checks(core):
            ideas.insert(0, "_" * bool(self._class or not region.loop) + f"check_{core.outputs[0]}")
        if self._class and not region.loop:
            self._names.append(
                naming.method(self._scene, self._class, self._names + self._taken_by_kin(), *ideas)
            )
        else:
            self._names.append(
                naming.function(self._scene.module, {*self._scene.taken, *self._names}, *ideas)
            )
        self._has_work |= not self._only_checks(core)
        return self._names[-1]

    def _only_checks(self, core: Core) -> bool:
        """It gives nothing but the answer to a test that an edit has put before the work."""
        if len(core.outputs) != 1 or len(core.statements) != 1:
            return False
        module, (statement,) = self._scene.module, core.statements
        block = module.block(statement)
        match block[block.index(statement) + 1 :]:
            case [ast.If(test, [ast.Raise()]), *_]:
                return flow.reads(test) == {*core.outputs} and not module.original.mentions(core.outputs[0])
        return False

    def _taken_by_kin(self) -> list[str]:
        """Another plan's method can be in the way only where one class derives from another."""
        assert self._class
        project = self._scene.project
        has_kin = (
            project.subclasses(self._class)
            or sum(isinstance(base, Scope) for base in project.bases(self._class)) > 1
        )
        return [*self._scene.taken] if has_kin else []

    def _define(self, core: Core, name: str, parameters: list[str], is_method: bool) -> None:
        """A step goes before its loop or host, and a core after its shell, where its lines already are."""
        body = with_gaps(core.statements)
        body[:0] = _opening(self._scene, core) + [own.undone for own in core.arguments.values() if own.undone]
        if core.keys:
            body.insert(0, Comment(_KEY_COMMENT.format(" or ".join(f"`{key}`" for key in core.keys))))
        last = core.statements[-1]
        if isinstance(last, ast.Assign) and _only_sets(last, core.outputs):
            body[-1] = Quote(last, ((last, code("return {value}", value=last.value)),))
        elif core.outputs:
            body.append(code("return {outputs}", outputs=core.outputs))
        is_static = bool(self._class) and not is_method
        names: Sequence[Part] = [*parameters, *core.keys]
        result = None
        if hints.are_usual(self._scene):
            names = hints.of_parameters(self._scene, core, [*parameters, *core.keys])
            result = hints.of_result(self._scene, core)
        function = definition(name, names, body, self._options, is_static, result)
        gap = spacing(self._scene.module, self._neighbour)
        if self._scene.region.loop:
            self._draft.before(self._neighbour, gap, function, gap)
        else:
            self._draft.after(self._neighbour, gap, function)

    def _call(self, core: Core, callee: Part, arguments: list[Part]) -> list[Part]:
        statements: list[Part] = []
        if core.eager_when:
            runner = naming.variable(self._scene, core.statements[0], "run", "run_step")
            statements, callee = _choice_of_runner(core, runner, callee), runner
        result: Part = call(callee, arguments)
        restores = dict(core.restores)
        if len(core.outputs) == 1 and restores:
            result = code("{kind}({result})", kind=restores.pop(core.outputs[0]), result=result)
        if core.returns:
            statements.append(code("return {result}", result=result))
        else:
            statements.append(assign(core.outputs, result) if core.outputs else result)
        return statements + [
            code("{name} = {kind}({name})", name=name, kind=kind) for name, kind in restores.items()
        ]


def _outside(module: Module, cls: Scope) -> ast.AST:
    """The outermost class around a method, next to which a function is in sight of it."""
    return [
        cls.node,
        *itertools.takewhile(lambda node: isinstance(node, ast.ClassDef), module.ancestors(cls.node)),
    ][-1]


def _needs_its_class(core: Core) -> bool:
    words = [last_word(node) for statement in core.statements for node in ast.walk(statement)]
    return any(word == "super" or is_mangled(word) for word in words)


def _only_sets(statement: ast.Assign, outputs: list[str]) -> bool:
    return len(outputs) == 1 and [getattr(target, "id", "") for target in statement.targets] == outputs


def _choice_of_runner(core: Core, runner: str, callee: Part) -> list[Part]:
    conditions = [when.condition for when in core.eager_when]
    condition = reduce(lambda left, right: code("{left} or {right}", left=left, right=right), conditions)
    reasons = [Comment(reason) for reason in dict.fromkeys(when.reason for when in core.eager_when) if reason]
    pattern = "if {condition}:\n    {reasons}\n    {runner} = {runner}.python_function"
    return [assign(runner, callee), code(pattern, condition=condition, reasons=reasons, runner=runner)]
