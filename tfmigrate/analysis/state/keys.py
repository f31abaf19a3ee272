"""Which values a `tf.function` can take. It tells objects apart by their hash, and takes containers apart."""

from __future__ import annotations

import ast

from tfmigrate.analysis.interpreter import values
from tfmigrate.analysis.interpreter.values import Kind, Value
from tfmigrate.analysis.program.nodes import last_word
from tfmigrate.analysis.program.project import Project
from tfmigrate.analysis.program.scopes import Scope

NAMESPACES = ("argparse.Namespace", "types.SimpleNamespace")


def is_unfit(project: Project, value: Value) -> bool:
    """It, or something in it, is an object without a hash, or a container that would not be rebuilt as it was."""
    if value.may_be(Kind.LIST, Kind.DICT) and value.refs:
        return True
    if value.may_be(values.CONTAINERS):
        if any(is_unfit(project, item) for item in value.items or filter(None, [value.item])):
            return True
    if not value.may_be(Kind.OBJECT):
        return False
    has_no_hash = (_has_no_hash(project, cls) for cls in project.classes(value.refs))
    return not value.refs.isdisjoint(NAMESPACES) or any(has_no_hash)


def _has_no_hash(project: Project, cls: Scope) -> bool:
    for base in project.bases(cls):
        if isinstance(base, str):
            if base in (*NAMESPACES, "builtins.dict"):
                return True
        elif "__hash__" in base.bindings:
            return False
        elif "__eq__" in base.bindings or any(map(_compares_by_fields, base.decorators)):
            return True
    return False


def is_dataclass(decorator: ast.expr) -> bool:
    return last_word(getattr(decorator, "func", decorator)) == "dataclass"


def _compares_by_fields(decorator: ast.expr) -> bool:
    """A frozen dataclass has a hash only while its fields do, and 1 and 1.0 in a field would share a trace."""
    options = {
        keyword.arg: getattr(keyword.value, "value", True) for keyword in getattr(decorator, "keywords", ())
    }
    return is_dataclass(decorator) and options.get("eq") is not False
