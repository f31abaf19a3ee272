"""A graph runs on TensorFlow's thread pools, which a forked process does not inherit, so a call there never returns."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.program.project import Project, Use
from tfmigrate.analysis.program.scopes import Scope
from tfmigrate.analysis.state import entrances
from tfmigrate.analysis.state.answers import Site
from tfmigrate.analysis.state.scene import Scene
from tfmigrate.rules.base import Hazard, Rule

_PROCESS = "multiprocessing.Process"
_CONTEXT = "multiprocessing.get_context"
_FORKERS = (
    _PROCESS,
    _CONTEXT,
    "multiprocessing.Pool",
    "multiprocessing.pool.Pool",
    "concurrent.futures.ProcessPoolExecutor",
)
_THREAD_POOLS = (
    "concurrent.futures.ThreadPoolExecutor",
    "multiprocessing.pool.ThreadPool",
    "multiprocessing.dummy.Pool",
)
_OF_A_POOL = {
    "map",
    "map_async",
    "imap",
    "imap_unordered",
    "starmap",
    "starmap_async",
    "apply",
    "apply_async",
    "submit",
}
_TAKE_A_FUNCTION = {"target", "initializer", "func", "fn"}
_FRESH_STARTS = ("spawn", "forkserver")


def find(scene: Scene) -> Iterator[Hazard]:
    region, project = scene.region, scene.region.project
    if region.graph_decorator or not any(map(_may_fork, project.related(scene.module))):
        return
    if _starts_afresh(project, scene.module):
        return
    found = entrances.find(region.analysis, region.scope, region.node)
    senders: list[Site] = [use for use in found.passed if _is_sent(project, *use)]
    senders += [(own.module, own.node) for own in found.functions if _is_run_of_a_process(project, own)]
    for module, node in senders[:1]:
        message = (
            f"{module.place(node)} runs this code in a forked process, where a call of a graph never returns."
        )
        yield from (Hazard(scene.fact_at(statement), message) for statement in region.body)


def _may_fork(module: Module) -> bool:
    return module.mentions("multiprocessing") or module.mentions("ProcessPoolExecutor")


def _starts_afresh(project: Project, module: Module) -> bool:
    choices: list[Use] = list(project.calls_to(module, _CONTEXT, "multiprocessing.set_start_method"))
    given = [node.value for _, call in choices for node in ast.walk(call) if isinstance(node, ast.Constant)]
    return "fork" not in given and any(method in given for method in _FRESH_STARTS)


def _is_sent(project: Project, module: Module, node: ast.AST) -> bool:
    """As the function that a process is to run, perhaps inside a `partial`."""
    if not any(other is module for other, _ in project.calls_to(module, *_FORKERS)):
        return False
    for outer in module.ancestors(node):
        if isinstance(outer, ast.stmt):
            break
        if isinstance(outer, ast.Call) and _hands_over(project, module, outer, node):
            return True
        node = outer
    return False


def _hands_over(project: Project, module: Module, call: ast.Call, argument: ast.AST) -> bool:
    is_named = isinstance(argument, ast.keyword) and argument.arg in _TAKE_A_FUNCTION
    if not is_named and argument not in call.args[:1]:
        return False
    if callee := project.resolve(module, call.func):
        return callee in _FORKERS
    if not isinstance(call.func, ast.Attribute):
        return False
    if call.func.attr in ("Process", "Pool"):
        return True
    maker = _maker(project, module, call.func.value)
    return call.func.attr in _OF_A_POOL and maker not in _THREAD_POOLS and not maker.startswith("tensorflow.")


def _maker(project: Project, module: Module, pool: ast.expr) -> str:
    """The library's call that it comes from, where one name or a chain of methods leads there."""
    match pool:
        case ast.Call(ast.Attribute(inner) as callee):
            return project.resolve(module, callee) or _maker(project, module, inner)
        case ast.Call(callee):
            return project.resolve(module, callee) or ""
        case ast.Name(name) if (owner := module.scope_of(pool).lookup(name)) and len(
            owner.bindings[name]
        ) == 1:
            match module.parent(owner.bindings[name][0]):
                case ast.withitem(ast.Call() as made) | ast.Assign(_, ast.Call() as made):
                    return "" if pool in ast.walk(made) else _maker(project, module, made)
    return ""


def _is_run_of_a_process(project: Project, function: Scope) -> bool:
    cls = function.owner_class
    return function.name == "run" and cls is not None and _PROCESS in project.bases(cls)


RULE = Rule(
    name="forked-worker",
    summary="A graph hangs in a forked process",
    reason="On Linux, `multiprocessing` and `ProcessPoolExecutor` fork their workers. Small eager ops still run there, "
    "but a graph waits for threads that the fork left behind.",
    advice='Start the workers with `multiprocessing.get_context("spawn")`, or give them a function that holds no graph.',
    example="""
        import multiprocessing

        def step(x):
            return tf.reduce_sum(tf.tanh(x * x))

        print(f"{step(tf.eye(2)):.4f}")
        worker = multiprocessing.Process(target=step, args=[tf.eye(2)])
        worker.start()
        worker.join()
    """,
    harmless="""
        import multiprocessing

        def step(x):
            return tf.reduce_sum(tf.tanh(x * x))

        total = float(step(tf.eye(2)))
        worker = multiprocessing.Process(target=print, args=[total])
        worker.start()
        worker.join()
    """,
    by_hand="""
        import multiprocessing

        def step(x):
            return tf.reduce_sum(tf.tanh(x * x))

        @tf.function
        def step_here(x):
            return step(x)

        print(f"{step_here(tf.eye(2)):.4f}")
        worker = multiprocessing.Process(target=step, args=[tf.eye(2)])
        worker.start()
        worker.join()
    """,
    find=find,
)
