"""Read a dataset that is the same in every epoch once. Making its iterator again can cost more than a short epoch."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from tfmigrate.analysis.interpreter import facts
from tfmigrate.analysis.interpreter.interpret import Analysis
from tfmigrate.analysis.interpreter.values import Kind
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.program.module import Loop, Module
from tfmigrate.analysis.state import definitions, presence
from tfmigrate.analysis.state.region import Region, graph_decorator
from tfmigrate.analysis.state.scene import Scene
from tfmigrate.levers.base import Examples, Lever, Search, Sequel
from tfmigrate.results import Timing
from tfmigrate.rewrite import naming
from tfmigrate.rewrite.code import Comment, code
from tfmigrate.rewrite.edit import Draft
from tfmigrate.rewrite.plans import Plan
from tfmigrate.rewrite.revision import Revision

_QUICK_STEP_SECONDS = 5e-3
_MOST_BATCHES = 200
_FEWEST_EPOCHS = 3
_LEAST_GAIN = 1.1
_SOURCES = ("tensorflow.data.Dataset.from_tensor_slices", "tensorflow.data.Dataset.from_tensors")
# These draw nothing, run no code of the user's, and make no more data than they are given.
_REARRANGING = ("batch", "take", "skip", "prefetch")
_REASON = Comment("These batches are the same in every epoch, and a list is quicker to go through.")


def suits(timing: Timing, calls: float) -> bool:
    return timing.graph_seconds <= _QUICK_STEP_SECONDS


def sequels(search: Search, step: Plan) -> Iterator[Sequel]:
    for loop in search.region.driving_loops:
        outer = loop.module.parent(loop.node)
        if not isinstance(outer, Loop) or graph_decorator(loop.project, loop.scope):
            continue
        epochs = Region(loop.analysis, loop.scope, outer)
        is_most_of_it = 2 * loop.activity.ops > epochs.activity.ops
        if is_most_of_it and epochs.activity.runs >= _FEWEST_EPOCHS and _dataset(epochs, loop.node):
            calls = loop.activity.runs // loop.activity.entries
            yield Sequel(_plan(search, epochs), epochs.project, epochs.key, calls, _LEAST_GAIN)


def _plan(search: Search, epochs: Region) -> Plan:
    scene, draft = Scene.of(epochs, search.setting), Draft(epochs.module)
    draft.before(epochs.node, _REASON)
    lists: dict[str, str] = {}
    for dataset in filter(None, (_dataset(epochs, statement) for statement in epochs.body)):
        if dataset.id not in lists:
            subject = dataset.id.rpartition("_")[0]
            lists[dataset.id] = naming.fresh(scene, f"{subject}_batches".lstrip("_"), f"{dataset.id}_batches")
            draft.before(
                epochs.node, code("{kept} = list({dataset})", kept=lists[dataset.id], dataset=dataset.id)
            )
        draft.replace(dataset, lists[dataset.id])
    return Plan(
        epochs,
        Revision(epochs).after([draft.edit()]).region.project,
        labels=("kept the batches in a list",),
        notes=(LEVER.note,),
        levers=frozenset({LEVER.name}),
        pulled=frozenset({LEVER.name}),
    )


def _dataset(epochs: Region, statement: ast.AST) -> ast.Name | None:
    """What a loop of the epoch goes through, if a list of its batches would do as well."""
    analysis, module = epochs.analysis, epochs.module
    match statement:
        case ast.For(target, ast.Name() as dataset):
            pass
        case ast.For(ast.Tuple([_, target]), ast.Call(function, [ast.Name() as dataset, *_])):
            if epochs.project.resolve(module, function) != "builtins.enumerate":
                return None
        case _:
            return None
    activity = analysis.observations.of_loop(module, statement)
    if activity.cut or activity.longest > _MOST_BATCHES:
        return None
    if not _only_reads_tensors(Region(analysis, epochs.scope, statement), target):
        return None
    if (
        _may_be_rebound(epochs, dataset.id)
        or epochs.project.resolve_name(epochs.scope, "list") != "builtins.list"
    ):
        return None
    if not _is_made_by_then(epochs, dataset.id):
        return None
    return dataset if _is_fixed(analysis, module, dataset, set()) else None


def _only_reads_tensors(loop: Region, target: ast.expr) -> bool:
    """A dict could be changed by the loop, and would come back so in the next epoch."""
    names = flow.binds(target)
    reads = [
        read for read in loop.walk.of(facts.Read) if read.owner and getattr(read.node, "id", "") in names
    ]
    changed = [write.holder for write in loop.walk.of(facts.Write)]
    changed += [call.receiver for call in loop.walk.calls("mutate", "unknown")]
    is_changed = any(holder and holder.may_be(Kind.TENSOR) for holder in changed)
    return not is_changed and all(read.value.only(Kind.TENSOR) for read in reads)


def _is_made_by_then(epochs: Region, name: str) -> bool:
    """The list is made before the epochs, whose `continue` or count of zero may be what keeps them from the name."""
    owner = epochs.scope.lookup(name)
    if owner is epochs.scope:
        return name in flow.bound_before(epochs.module, epochs.body[0])
    return owner is not None and not presence.may_be_unbound(owner, name, epochs.node)


def _may_be_rebound(epochs: Region, name: str) -> bool:
    """By the epochs themselves, or by a function that they could call."""
    owner = epochs.scope.lookup(name)
    if owner is None or name in flow.binds(epochs.node):
        return True
    stores = (binding for binding in owner.bindings[name] if not isinstance(binding, ast.arg))
    return any(epochs.module.scope_of(store) is not owner for store in stores)


def _is_fixed(analysis: Analysis, module: Module, dataset: ast.AST, seen: set[ast.AST]) -> bool:
    """It gives the same batches each time, out of memory. `seen` ends the search at `data = data.batch(8)`."""
    for home, maker in definitions.makers(analysis, module, dataset):
        if not isinstance(maker, ast.Call):
            return False
        if maker in seen or analysis.project.resolve(home, maker.func) in _SOURCES:
            continue
        seen.add(maker)
        if not isinstance(maker.func, ast.Attribute) or maker.func.attr not in _REARRANGING:
            return False
        if not _is_fixed(analysis, home, maker.func.value, seen):
            return False
    return True


_EPOCHS = """
    w = tf.Variable(9.0)
    data = tf.data.Dataset.from_tensor_slices(tf.range(12.0)){pipeline}

    def step(x):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.square(w - x))
        w.assign_sub(0.01 * tape.gradient(loss, w))

    for epoch in range(4):
        for x in data:
            step(x)
    print(f"{{w.numpy():.3f}}")
"""
LEVER = Lever(
    name="kept batches",
    summary="A dataset in memory that is neither shuffled nor mapped is read into a list before the first epoch",
    examples=Examples(
        fires=(_EPOCHS.format(pipeline=".batch(4)"),),
        quiet=(
            _EPOCHS.format(pipeline=".shuffle(12, seed=1).batch(4)"),
            _EPOCHS.format(pipeline=".map(lambda x: x + w).batch(4)"),
        ),
    ),
    rank=85,
    note="The list holds a second copy of the data.",
    suits=suits,
    sequels=sequels,
)
