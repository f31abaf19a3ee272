"""Where a converted step is so quick that calling it is the main cost, run many steps in one call."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from tfmigrate.analysis.state.graphs import Option
from tfmigrate.analysis.state.region import Region
from tfmigrate.analysis.state.scene import Aim, Scene
from tfmigrate.boundary.cores import Layout
from tfmigrate.boundary.render import Rendering
from tfmigrate.levers import xla
from tfmigrate.levers.base import Examples, Lever, Search, Sequel
from tfmigrate.levers.chunks import chunked, inline, passes, schedule
from tfmigrate.results import Timing
from tfmigrate.rewrite.edit import Unwritable
from tfmigrate.rewrite.plans import Plan
from tfmigrate.rewrite.refusal import Refusal
from tfmigrate.rewrite.revision import Revision

_QUICK_STEP_SECONDS = 8e-3
# Each chunk that is tried traces and compiles the step once more.
_QUICK_TRACING_SECONDS = 8.0
_FEWEST_CHUNKS = 20
# A hundred steps of so few ops take no longer than the call. Without inputs to hold, more fit into a chunk.
_FEW_OPS = 40
_LONG_SIZE = 500
# The loop is harder to read afterwards, so the gain has to be large.
_LEAST_GAIN = 1.5


def suits(timing: Timing, calls: float) -> bool:
    is_quick = (
        timing.graph_seconds <= _QUICK_STEP_SECONDS and timing.tracing_seconds <= _QUICK_TRACING_SECONDS
    )
    return is_quick and calls >= _FEWEST_CHUNKS * schedule.USUAL_SIZE


def write(
    scene: Scene,
    layout: Layout,
    options: Sequence[Option],
    is_aligned: bool = False,
    size: int = schedule.USUAL_SIZE,
) -> Rendering | Refusal:
    region = scene.region
    if scene.module.is_sourceless(region.node):
        return Refusal(scene.module, region.node, "AutoGraph cannot read a loop in a `%%time` cell.")
    cut = schedule.of(region, is_aligned, size)
    if isinstance(cut, Refusal):
        return cut
    found = passes.split(scene, cut, layout)
    if isinstance(found, Refusal):
        return found
    if size > schedule.USUAL_SIZE and (found.stacked or found.saved):
        return Refusal(scene.module, region.node, "So long a chunk would hold too many inputs.")
    return chunked.render(scene, found, cut, options)


def sequels(search: Search, step: Plan) -> Iterator[Sequel]:
    for loop in search.region.driving_loops:
        for is_aligned, size in _ways_to_cut(loop):
            cut = schedule.of(loop, is_aligned, size)
            lever = replace(LEVER, write=partial(write, is_aligned=is_aligned, size=size))
            plans = _plans(search, loop, step, lever) if cut else []
            if plans and not isinstance(cut, Refusal):
                baseline = Revision(loop).after([cut.only_counted()]).region.project
                yield from (Sequel(plan, baseline, loop.key, cut.size, _LEAST_GAIN) for plan in plans)
                break


def _ways_to_cut(loop: Region) -> Iterator[tuple[bool, int]]:
    activity = loop.activity
    if activity.runs >= _LONG_SIZE * activity.entries and activity.ops <= _FEW_OPS * activity.runs:
        yield False, _LONG_SIZE
    yield False, schedule.USUAL_SIZE
    # Chunks follow the loop's log line only if that has to see the state of its own step.
    yield True, schedule.USUAL_SIZE


def _plans(search: Search, loop: Region, step: Plan, lever: Lever) -> list[Plan]:
    """Compiled first, since that gains most."""
    plain = _plan(search, loop, step, [lever])
    if not plain.edited:
        return []
    compiled = _plan(search, loop, step, [lever, xla.LEVER]) if search.allows(xla.LEVER) else plain
    return [compiled, plain] if xla.LEVER.name in compiled.pulled else [plain]


def _plan(search: Search, loop: Region, step: Plan, levers: list[Lever]) -> Plan:
    """A step that still has Python around its graph gives that up to the loop, in a script that nothing imports."""
    plan, path = search.plan(*levers, region=loop), step.region.module.path
    if (
        plan.edited
        or step.region.loop
        or len(step.functions) != 1
        or path not in search.setting.entry_scripts
    ):
        return plan
    graph = loop.project.scope(f"{path}::{step.functions[0]}")
    edit = inline.shell_into_loop(loop.project, search.region.scope, graph) if graph else None
    if edit is None:
        return plan
    try:
        inlined = search.plan(*levers, region=Revision(loop).after([edit]).region)
    except Unwritable:
        return plan
    return replace(inlined, region=loop, labels=(edit.label, *inlined.labels))


_TRAINING = """
    w = tf.Variable(9.0)

    def step():
        with tf.GradientTape() as tape:
            loss = tf.square(w - 1.0)
        w.assign_sub(0.01 * tape.gradient(loss, w))
        return loss

    for i in range(130):
        loss = step()
        {watching}
    print(i, f"{{w.numpy():.3f}}")
"""
LEVER = Lever(
    name="chunks",
    summary=f"Runs {schedule.USUAL_SIZE} steps a call",
    examples=Examples(
        fires=(_TRAINING.format(watching=""), _TRAINING.format(watching="if loss < 0.5: break")),
        quiet=(_TRAINING.format(watching="if w < 2: break"), _TRAINING.format(watching="w.numpy()")),
    ),
    rank=80,
    aim=Aim(one_call=True),
    write=write,
    suits=suits,
    sequels=sequels,
)
