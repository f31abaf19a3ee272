"""Python state that a graph reads is frozen at its value during tracing."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from tfmigrate.analysis.interpreter import facts, values
from tfmigrate.analysis.interpreter.values import Kind, Value
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.program.nodes import last_word
from tfmigrate.analysis.state import caches, keys, mutation, noted_sizes, presence
from tfmigrate.analysis.state.answers import Answer, Site
from tfmigrate.analysis.state.scene import Scene
from tfmigrate.analysis.witness import writes
from tfmigrate.analysis.witness.inspection import Inspection
from tfmigrate.boundary import outside, relays, slices, trees
from tfmigrate.boundary.carriers import global_variable
from tfmigrate.boundary.cores import Core, Key
from tfmigrate.boundary.outward import Outward
from tfmigrate.boundary.spans import Span
from tfmigrate.rewrite import loops, naming
from tfmigrate.rewrite.code import Verbatim
from tfmigrate.rewrite.edit import Draft
from tfmigrate.rewrite.refusal import Refusal
from tfmigrate.rules.base import Bug, Hazard, Pass, Repair, Rule

# Values by which tf.function tells one call from another, and which it hands on unchanged.
_KEYS = (
    values.NUMBERS
    | values.KERAS
    | {Kind.STR, Kind.NONE, Kind.FUNCTION, Kind.OBJECT, Kind.GENERATOR, Kind.CLASS}
)


def find(scene: Scene) -> Iterator[Hazard]:
    settled = caches.settled(scene)
    # Such state can nearly always be passed in, so a survey of obstacles need not search for it.
    for read in () if scene.region.analysis.is_survey else scene.walk.of(facts.Read):
        if _is_an_argument(scene, read) or (read.holder and read.holder.fresh):
            continue
        relay = relays.holding(scene, read)
        if (relay and relay.is_handed_back) or noted_sizes.holds(scene, read):
            continue
        site = scene.changer(read)
        if (site is None and not _was_changed_in_place(read)) or (site and site[1] in settled):
            continue
        where = _cause(scene, read, site) if site else "the workload showed other contents from call to call"
        message = f"{read.code} would keep the value that it had at trace time, but {where}."
        if (
            site
            and read.via
            and site[1] in flow.walk_own(read.module.statement(read.node))
            and _is_simple(read)
        ):
            message = ""  # the change itself is what there is to say
        repair = _repair(scene, read)
        # A float that changes at all tends to go on changing, and each value of a key costs a trace.
        is_unseen = read.value.only(Kind.INT) and not read.value.distinct
        is_restless = (is_unseen or read.value.holds(Kind.FLOAT)) and scene.steadiness(
            read
        ).answer is Answer.CHANGES
        moves = repair is None or (isinstance(repair, Key) and is_restless)
        yield Hazard(read, message, repair, unsteady=True, moves=moves)


def _is_simple(read: facts.Read) -> bool:
    return isinstance(read.module.statement(read.node), ast.Expr | ast.Assign | ast.AugAssign)


def _cause(scene: Scene, read: facts.Read, site: Site) -> str:
    module, node = site
    is_late = scene.steadiness(read).answer is Answer.CHANGES
    if is_late and writes.is_shown(scene.region.analysis, read, node):
        return f"{module.place(node)} changes it"
    return f"analysis cannot rule out a change through {module.place(node)}"


def _is_own(scene: Scene, read: facts.Read) -> bool:
    return read.module is scene.module and scene.module.contains(scene.region.node, read.node)


def _is_an_argument(scene: Scene, read: facts.Read) -> bool:
    region = scene.region
    if isinstance(read.node, ast.Name):
        is_local = _is_own(scene, read) and read.owner is region.scope
        return is_local and region.is_parameter(read.node.id, read.owner)
    return trees.is_a_field(scene, read)


def _was_changed_in_place(read: facts.Read) -> bool:
    return read.value.changed and read.value.may_be(Kind.ARRAY)


def _repair(scene: Scene, read: facts.Read) -> Repair | None:
    value, name = read.value, last_word(read.node)
    if (
        read.owner
        and value.only(values.NUMBERS)
        and (edit := global_variable.to_variable(scene, read.owner, name))
    ):
        return edit
    if isinstance(read.node, ast.Name) and presence.gaps(scene, value.path):
        return None  # the call would read it where the code does not
    if _is_own(scene, read):
        return Pass(name) if isinstance(read.node, ast.Name) else None
    if scene.weight(read.anchor) < 3 or value.varies or not _can_be_a_key(scene, value):
        return None
    if not value.path:
        return _key_of_each(scene, read)
    current = outside.lenient(scene, value.path)
    if current is None:
        return None
    return Key(naming.snake(value.path.removeprefix("self.")), current, loops.root_of(value.path))


def _key_of_each(scene: Scene, read: facts.Read) -> Key | None:
    """Of a read that a loop makes for each of several objects."""
    span = Span(scene, scene.region.body)
    names = Outward(span, Draft(scene.module))
    try:
        assert isinstance(read.node, ast.expr)
        written = slices.every(span, names, span.frame_of(read), read.node)
    except Refusal:
        return None
    if len(names.names) != 1 or not slices.can_be_read_anywhere(span, read):
        return None
    owner = written.rstrip("]").rpartition(".")[2] if written.startswith("[") else ""
    return Key(naming.snake(f"{owner} {last_word(read.node)}"), Verbatim(written), min(names.names))


def _can_be_a_key(scene: Scene, value: Value) -> bool:
    is_plain = all(leaf.only(_KEYS) for leaf in value.leaves())
    return is_plain and not value.holds(Kind.SET, Kind.VIEW) and not keys.is_unfit(scene.project, value)


def at_boundary(scene: Scene, core: Core) -> Iterator[Hazard]:
    """A callee looks a global up for itself, so it would miss one that the graph has only bound locally."""
    bound = flow.binds(*core.statements)
    for read in scene.found(facts.Read, core.statements):
        is_elsewhere = not any(read.module.contains(statement, read.node) for statement in core.statements)
        name = getattr(read.node, "id", "")
        if is_elsewhere and name in bound and read.owner is scene.region.scope.lookup(name):
            yield Hazard(
                read, f"{read.code} is set inside the graph, where {read.scope.name} would not see it."
            )


def bugs(case: Inspection) -> Iterator[Bug]:
    asked: set[tuple[object, ...]] = set()
    for read in case.reads_from_before:
        question = (
            read.owner,
            read.holder and read.holder.refs,
            ast.unparse(read.node),
            mutation.keys_read(read.module, read.node),
        )
        if question not in asked and not read.value.fresh:
            asked.add(question)
            if order := case.change_of(read):
                yield Bug.frozen(read, order)


RULE = Rule(
    name="changing-state",
    summary="Globals, attributes and containers keep their first value",
    reason="Tracing stores what it reads from Python. If any code in the project, run or not, can change that later, it "
    "becomes a `tf.Variable` where only tensor ops read it, and is otherwise passed in on each call.",
    advice="Pass the value as an argument, or keep it in a tf.Variable.",
    example="""
        power = 2

        def step(x):
            return tf.reduce_sum(tf.pow(x, power))

        print(f"{step(tf.constant([1.0, 2.0])):.1f}")
        power = 3
        print(f"{step(tf.constant([1.0, 2.0])):.1f}")
    """,
    harmless="""
        power = 2

        def step(x):
            return tf.reduce_sum(tf.pow(x, power))

        step(tf.constant([1.0, 2.0]))
    """,
    find=find,
    at_boundary=at_boundary,
    bugs=bugs,
)
