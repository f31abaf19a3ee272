"""joblib, Dask and Ray pickle a script's function with all that it names, and a traced graph cannot be pickled."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.program.project import Project, call_of
from tfmigrate.analysis.state.scene import Scene
from tfmigrate.rules.base import Hazard, Rule

_SENDERS = (
    "joblib.delayed",
    "dask.delayed",
    "ray.remote",
    "cloudpickle.dump",
    "cloudpickle.dumps",
    "dill.dump",
    "dill.dumps",
)
_LIBRARIES = {name.partition(".")[0] for name in _SENDERS}
_Definition = ast.FunctionDef | ast.ClassDef


def find(scene: Scene) -> Iterator[Hazard]:
    region, module = scene.region, scene.module
    if region.graph_decorator or not any(map(module.mentions, _LIBRARIES)):
        return
    around = {region.node, *module.ancestors(region.node)}
    for sender, sent in _sendings(region.project, module):
        if around & _taken_along(module, sent) and not _goes_by_name(region.project, module, sent):
            message = f"{module.place(sender)} pickles this code for another process, which fails once it is a graph."
            yield from (Hazard(scene.fact_at(statement), message) for statement in region.body)
            return


def _sendings(project: Project, module: Module) -> Iterator[tuple[ast.AST, ast.AST]]:
    """Each sender, with what it is given. Senders that are told to use threads pickle nothing."""
    for other, call in project.calls_to(module, *_SENDERS):
        if other is module and call.args and not _asks_for_threads(module.statement(call)):
            yield call, call.args[0]
            with_arguments = call_of(module, call)
            yield from ((call, argument) for argument in (with_arguments.args if with_arguments else ()))
    for scope in module.index.scopes.values():
        for decorator in scope.decorators:
            callee = decorator.func if isinstance(decorator, ast.Call) else decorator
            if project.resolve(module, callee) in _SENDERS:
                yield decorator, scope.node


def _asks_for_threads(statement: ast.AST) -> bool:
    given = (node.value for node in ast.walk(statement) if isinstance(node, ast.keyword))
    return any(isinstance(value, ast.Constant) and value.value in ("threads", "threading") for value in given)


def _taken_along(module: Module, sent: ast.AST) -> set[ast.AST]:
    found, pending = {sent}, [sent]
    while pending:
        for name in (node for node in ast.walk(pending.pop()) if isinstance(node, ast.Name)):
            new = set(_code_behind(module, name)) - found
            found |= new
            pending += new
    return found


def _code_behind(module: Module, name: ast.Name) -> Iterator[ast.AST]:
    """Its definition, or the expression that makes it another name for code or an instance of a class."""
    for binding in _bindings(module, name):
        assignment = module.parent(binding)
        if isinstance(binding, _Definition):
            yield binding
        elif isinstance(assignment, ast.Assign):
            match assignment.value:
                case ast.Call(ast.Name() as callee) if _is_a_function(module, callee):
                    pass  # a result, which holds none of the code that gave it
                case value:
                    yield value


def _bindings(module: Module, name: ast.Name) -> list[ast.AST]:
    owner = module.scope_of(name).lookup(name.id)
    return owner.bindings.get(name.id, []) if owner else []


def _is_a_function(module: Module, name: ast.Name) -> bool:
    return any(isinstance(binding, ast.FunctionDef) for binding in _bindings(module, name))


def _goes_by_name(project: Project, module: Module, sent: ast.AST) -> bool:
    """What the other process can import is not pickled: the top-level names of a module that is no script."""
    is_top_level = isinstance(sent, ast.Name) and module.scope_of(sent).lookup(sent.id) is module.scope
    if not is_top_level or "__name__" in module.index.names:
        return False
    others = [other.path for other in project.related(module) if other is not module]
    return module.path in project.imported_by(others)


RULE = Rule(
    name="sent-to-worker",
    summary="A traced graph cannot be pickled for a worker process",
    reason="joblib, Dask and Ray send a script's function with its code and with every global that it names. A "
    "`tf.function` among those can be pickled only until its first call. Code in an imported module is sent by name, "
    "and converts as usual.",
    advice="Move the code into a module that the script imports, or give the workers a function that holds no graph.",
    example="""
        import joblib

        def step(x):
            return tf.reduce_sum(tf.tanh(x @ x))

        print(f"{step(tf.eye(2)):.4f}")
        joblib.Parallel()(joblib.delayed(step)(tf.eye(2) * k) for k in range(2))
    """,
    harmless="""
        import joblib

        def step(x):
            return tf.reduce_sum(tf.tanh(x @ x))

        total = step(tf.eye(2))
        joblib.Parallel()(joblib.delayed(pow)(total, k) for k in range(2))
    """,
    by_hand="""
        import joblib

        def step(x):
            return tf.reduce_sum(tf.tanh(x @ x))

        @tf.function
        def step_here(x):
            return step(x)

        print(f"{step_here(tf.eye(2)):.4f}")
        joblib.Parallel()(joblib.delayed(step)(tf.eye(2) * k) for k in range(2))
    """,
    find=find,
)
