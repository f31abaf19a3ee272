"""Whether the iterations of a loop can run in three passes: all their Python input, all their graphs, all the rest."""

from __future__ import annotations

import ast
import itertools
from dataclasses import dataclass, replace

from tfmigrate.analysis.interpreter import facts, values
from tfmigrate.analysis.interpreter.values import Kind, Value
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.program.nodes import end_position, position
from tfmigrate.analysis.state import footprint
from tfmigrate.analysis.state.scene import Scene
from tfmigrate.boundary.cores import Core, Layout, statements_of
from tfmigrate.levers.chunks import dict_keys, early_stops
from tfmigrate.levers.chunks.schedule import Schedule
from tfmigrate.rewrite.refusal import Refusal, refusing
from tfmigrate.semantics import catalog

_KEEP_SHAPES = (".astype", ".reshape", "builtins.len", "tensorflow.constant", "tensorflow.convert_to_tensor")
# NumPy's functions and methods whose result has a shape that the shapes of their arguments settle.
_BY_SHAPES = catalog.ELEMENTWISE | {
    "array", "asarray", "copy", "float32", "clip", "minimum", "maximum", "stack", "concatenate", "hstack", "vstack",
    "column_stack", "expand_dims", "transpose", "ravel", "flatten", "dot", "matmul", "einsum", "cumsum", "roll", "sort",
    "sum", "mean", "std", "max", "min", "argmax", "argmin",
}  # fmt: skip


@dataclass(frozen=True)
class Passes:
    before: list[ast.stmt]
    updates: list[ast.stmt]  # of Python numbers, such as a rate, which end the first pass
    core: Core
    after: list[ast.stmt]
    stacked: dict[str, Value]  # what the first pass makes for the graph
    saved: list[str]  # and for the last pass
    carried: list[str]  # tensors that one iteration hands to the next
    collected: dict[str, Value]  # results that are needed for each iteration
    keys: dict[str, tuple[str, ...]]  # of those that are dicts
    stop: early_stops.Stop | None

    @property
    def fixed(self) -> list[str]:
        return [given.name for given in self.core.inputs if given.name not in self.stacked]


@refusing
def split(scene: Scene, cut: Schedule, layout: Layout) -> Passes:
    loop = cut.loop
    # These run only in the last iteration that a graph has made, where the three passes have caught up.
    final = [statement for statement in (cut.last, cut.stop) if statement]
    if len(layout.cores) != 1 or loop.body[0] not in layout.blocks:
        raise Refusal(scene.module, loop, "Its tensor work is not one graph.")
    items, (core,) = layout.blocks[loop.body[0]], layout.cores
    if core.keys or core.restores or core.eager_when or scene.region.under_tape or scene.region.caught:
        raise Refusal(
            scene.module, loop, "A step needs Python's choice, or a tape or a handler stands around the loop."
        )
    before, after = statements_of(items[: items.index(core)]), statements_of(items[items.index(core) + 1 :])
    given = {item.name: item.value for item in core.inputs}
    needed_first = _footprint(scene, before).reads | given.keys()
    updates = [statement for statement in after if flow.binds(statement) & needed_first]
    rest = [statement for statement in after if statement not in updates]
    if scene.weight(*before) or not all(_only_counts(scene, statement) for statement in updates):
        raise Refusal(
            scene.module,
            loop,
            "The Python before a step runs ops, or needs more than a count from the one before.",
        )
    if flow.binds(*updates) & flow.binds(*before) or given.keys() & flow.binds(loop.target):
        raise Refusal(scene.module, loop, "A step is given the counter, or a number that is set twice.")
    if not set(final) <= set(rest) or not _are_independent(scene, before + updates, core, rest, final):
        raise Refusal(scene.module, loop, "The Python around a step needs what the step before it did.")

    updated, early = flow.binds(*updates), flow.binds(*before, *updates)
    needed_last = _footprint(scene, rest).reads
    carried = [name for name in core.outputs if name in given]
    each_time = [name for name in core.outputs if name in needed_last or name not in carried]
    collected = {name: _result(scene, core, name) for name in each_time}
    stacked = {name: value for name, value in given.items() if name in early}
    keys = {
        name: dict_keys.of(scene, core, name) for name, value in collected.items() if value.only(Kind.DICT)
    }
    stop = early_stops.of(scene, cut.stop, rest, collected) if cut.stop else None
    # A first pass would draw and count for steps that come after the stop.
    if cut.stop and (not stop or before or updates):
        raise Refusal(
            scene.module,
            loop,
            "It stops on more than a threshold, or prepares steps that would come after the stop.",
        )
    saved = sorted(early & needed_last)
    passes = Passes(before, updates, core, rest, stacked, saved, carried, collected, keys, stop)
    if not _can_be_handed_on(scene, cut, passes):
        raise Refusal(
            scene.module, loop, "Its inputs or results may change their shape, and so do not stack."
        )
    if updated & needed_last:
        # The last pass goes back to each iteration's numbers, so it has to update them again.
        return replace(passes, after=after, saved=sorted({*passes.saved, *updated}))
    return passes


def _are_independent(
    scene: Scene, first: list[ast.stmt], core: Core, rest: list[ast.stmt], final: list[ast.If]
) -> bool:
    """The first pass needs nothing from the later ones, and no pass sees the effects of another."""
    later = flow.binds(*core.statements, *rest)
    # A graph loop keeps the dtype of what it carries, so that alone can be read early.
    only_typed = _only_typed(scene, first) & {given.name for given in core.inputs}
    if later & (flow.binds(*first) | (_footprint(scene, first).reads - only_typed)):
        return False
    parts = (first, core.statements, [statement for statement in rest if statement not in final])
    effects = [footprint.of_facts(scene, scene.found(facts.Fact, part)) for part in parts]
    return all(a.commutes(b) for a, b in itertools.combinations(effects, 2))


def _can_be_handed_on(scene: Scene, cut: Schedule, passes: Passes) -> bool:
    core = passes.core
    if not core.arguments.keys() <= passes.stacked.keys():
        return False
    results = [value.item if passes.keys.get(name) else value for name, value in passes.collected.items()]
    # A result whose size its data decide could not be stacked with the others.
    if not all(value and value.only(Kind.TENSOR) and value.dtype and not value.dynamic for value in results):
        return False
    if not all(given.value.only(Kind.TENSOR) for given in core.inputs if given.name in passes.carried):
        return False
    if not all(_is_new_each_time(scene, passes.before, name) for name in passes.saved):
        return False
    return all(_is_stackable(scene, cut, passes.before, *given) for given in passes.stacked.items())


def _footprint(scene: Scene, statements: list[ast.stmt]) -> footprint.Footprint:
    found = footprint.of_facts(scene, scene.found(facts.Fact, statements))
    found.reads |= flow.needs(statements)
    return found


def _only_typed(scene: Scene, statements: list[ast.stmt]) -> set[str]:
    """Names of which nothing but the dtype is read."""
    names = [node for statement in statements for node in ast.walk(statement) if isinstance(node, ast.Name)]
    valued = {node.id for node in names if getattr(scene.module.parent(node), "attr", "") != "dtype"}
    return set() if any(scene.found(facts.Enter, statements)) else {node.id for node in names} - valued


def _only_counts(scene: Scene, statement: ast.stmt) -> bool:
    calls = scene.found(facts.Call, [statement])
    has_effect = any(call.effect != "pure" for call in calls) or any(scene.found(facts.Enter, [statement]))
    stores = any(write.holder for write in scene.found(facts.Write, [statement]))
    numbers = (scene.walk.bound.get(name, values.UNKNOWN) for name in flow.binds(statement))
    return not (has_effect or stores or scene.weight(statement)) and all(
        n.only(values.NUMBERS) for n in numbers
    )


def _result(scene: Scene, core: Core, name: str) -> Value:
    """The workload showed most about it where the loop reads it next."""
    end = end_position(core.statements[-1])
    later = (node for node in ast.walk(scene.region.node) if position(node) > end)
    reads = [scene.value(node) for node in later if isinstance(node, ast.Name) and node.id == name]
    return next((value for value in reads if value.kinds), scene.value_after(core.statements, name))


def _is_new_each_time(scene: Scene, before: list[ast.stmt], name: str) -> bool:
    """No later iteration can change what was saved."""
    value = scene.walk.bound.get(name, values.UNKNOWN)
    is_set = name in flow.always_binds(before) or name not in flow.binds(*before)
    is_kept = value.only(Kind.ARRAY) and not _changes_objects(scene, before)
    return is_set and (value.only(values.NUMBERS, Kind.TENSOR) or is_kept)


def _changes_objects(scene: Scene, statements: list[ast.stmt]) -> bool:
    return any(scene.found(facts.Write, statements)) or any(
        call.effect == "mutate" or "shuffle" in call.name for call in scene.found(facts.Call, statements)
    )


def _is_stackable(scene: Scene, cut: Schedule, before: list[ast.stmt], name: str, value: Value) -> bool:
    if not _is_new_each_time(scene, before, name):
        return False
    if value.only(Kind.TENSOR) and value.producer[:1] == ("constant",) and value.producer[1]:
        return True  # made of a Python number
    if _changes_objects(scene, before):
        return False  # a size may be among what changes
    sources: list[ast.stmt] = []
    for statement in reversed(before):
        if flow.binds(statement) & ({name} | _footprint(scene, sources).reads):
            sources.insert(0, statement)
    is_even = value.distinct <= 1 or cut.batches is not None
    return value.only(Kind.ARRAY, Kind.TENSOR) and is_even and _keeps_shapes(scene, cut, sources)


def _keeps_shapes(scene: Scene, cut: Schedule, statements: list[ast.stmt]) -> bool:
    """Every iteration makes arrays of the same shapes: it only draws a fixed number of values, and indexes with them."""
    if not all(isinstance(statement, ast.Assign) for statement in statements):
        return False
    changing = flow.needs(statements) & flow.binds(cut.loop)
    read_by_callees = (read.node for read in scene.found(facts.Read, statements) if read.via)
    if any(flow.reads(node) & flow.binds(cut.loop) for node in read_by_callees):
        return False
    if changing and not (changing == flow.binds(cut.loop.target) and _only_slices(scene, cut, statements)):
        return False
    for fact in scene.found(facts.Fact, statements):
        if isinstance(fact, facts.Enter) and not _is_straight(fact):
            return False
        if isinstance(fact, facts.Call) and fact.effect == "random":
            # A single number could be the size of the next draw.
            has_size = bool(fact.result.ranks or "size" in fact.keywords) and 0 not in fact.result.ranks
            if not has_size or not fact.result.only(Kind.ARRAY):
                return False
        elif isinstance(fact, facts.Call) and not _is_settled_by_shapes(fact):
            return False
        if isinstance(fact, facts.Operation) and fact.operator == "Subscript":
            base, index = fact.operands
            if base.may_be(values.CONTAINERS) or any("bool" in leaf.dtypes for leaf in index.leaves()):
                return False
            if base.may_be(Kind.ARRAY) and 0 in fact.result.ranks:
                return False
    return True


def _is_settled_by_shapes(call: facts.Call) -> bool:
    """A single number is left out, since it could be the size of something else."""
    is_numpys = call.name.startswith("numpy.") or bool(call.receiver and call.receiver.only(Kind.ARRAY))
    is_an_array = call.result.only(Kind.ARRAY) and bool(call.result.ranks) and 0 not in call.result.ranks
    return call.name in _KEEP_SHAPES or (
        is_numpys and is_an_array and call.name.rpartition(".")[2] in _BY_SHAPES
    )


def _is_straight(call: facts.Enter) -> bool:
    """The function only assigns and returns, and chooses nothing."""
    plain = all(isinstance(statement, ast.Assign | ast.Return | ast.Expr) for statement in call.function.body)
    choices = ast.IfExp | ast.BoolOp | ast.comprehension
    return (
        not call.problem
        and plain
        and not any(isinstance(node, choices) for node in ast.walk(call.function.node))
    )


def _only_slices(scene: Scene, cut: Schedule, statements: list[ast.stmt]) -> bool:
    """The counter, and what is computed from it, serves only to cut batches out of arrays."""
    if not cut.batches or not all(scene.value(array).only(Kind.ARRAY) for array in cut.batches.arrays):
        return False
    parts = cut.batches.parts
    counts = flow.binds(cut.loop.target, *(statement for statement in statements if statement in parts))
    nodes = (node for statement in statements for node in ast.walk(statement) if node not in parts)
    return not any(isinstance(node, ast.Name) and node.id in counts for node in nodes)
