"""Under a global seed, every trace starts from the same random numbers, unless it is given a seed of its own."""

from __future__ import annotations

import ast

from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.program.nodes import last_word
from tfmigrate.analysis.program.project import Project
from tfmigrate.analysis.state.answers import Site
from tfmigrate.rewrite.code import Comment, Part, code
from tfmigrate.semantics import catalog

# Eagerly, `get_seed` gives the next of the seeds that follow from the global one. In a trace, `set_seed` seeds that alone.
_OWN_SEED = """\
if tf.inside_function():
    {why}
    with tf.init_scope():
        {seed} = tf.compat.v1.get_seed(None)[1]
    tf.random.set_seed({seed})"""


def own_seed(name: str) -> Part:
    return code(
        _OWN_SEED, seed=name, why=Comment("Or each trace would draw the same numbers under the global seed.")
    )


def sites(project: Project, module: Module) -> list[Site]:
    """The calls that set the global seed."""
    calls = project.calls_to(module, *catalog.SEEDERS)
    return [(other, call) for other, call in calls if not any(map(is_own_seed, other.enclosing(call)))]


def is_own_seed(statement: ast.AST) -> bool:
    return (
        isinstance(statement, ast.If)
        and last_word(getattr(statement.test, "func", None)) == "inside_function"
    )
