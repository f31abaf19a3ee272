"""Whether the project saves, pickles or copies what would come to hold a region's graph."""

from __future__ import annotations

from tfmigrate.analysis.program.project import Project, call_of
from tfmigrate.analysis.program.scopes import Scope
from tfmigrate.analysis.state import callers, graphs
from tfmigrate.analysis.state.answers import Site
from tfmigrate.analysis.state.region import Region, graph_decorator

# A SavedModel takes in every `tf.function` of an object, and fails on one that uses a variable of another.
_EXPORTS = ("saved_model", "export", "ExportArchive", "TFLiteConverter")
_KERAS_2_EXPORTS = ("save", "save_model", "ModelCheckpoint")
# These store a function by its name, or make a new one of it.
_SERIALISERS = (
    "pickle", "cloudpickle", "dill", "joblib", "multiprocessing", "ProcessPoolExecutor", "deepcopy", "get_config",
    "to_json", *_EXPORTS, *_KERAS_2_EXPORTS,
)  # fmt: skip


def is_class_exported(region: Region) -> bool:
    """Its graph then has to stand outside the class."""
    cls = region.scope.owner_class
    if cls is None or not is_tracked(region.project, cls) or _was_a_graph(region):
        return False
    observations = region.analysis.observations
    is_keras_2 = observations.has_keras_2_layer or _mentions(region, "tf_keras")
    return _mentions(region, *_EXPORTS) or (is_keras_2 and _mentions(region, *_KERAS_2_EXPORTS))


def is_function_stored(region: Region) -> bool:
    """It then has to stay a plain function, which calls its graph."""
    if region.loop or not _mentions(region, *_SERIALISERS) or _was_a_graph(region):
        return False
    return bool(callers.of(region.analysis, region.scope).passed)


def has_exports(region: Region) -> bool:
    return _mentions(region, *_EXPORTS, "get_concrete_function", "tf2onnx")


def is_state_saved(region: Region) -> bool:
    return _mentions(region, "Checkpoint", "save_weights", "variables", "__dict__", *_SERIALISERS)


def unrun_export(region: Region) -> Site | None:
    """One that no trial would show to fail."""
    for word in ("saved_model", "ExportArchive", "TFLiteConverter", "export"):
        for module, node in region.project.attributes(region.module, word):
            is_a_flag = word == "export" and not call_of(module, node)
            if not is_a_flag and not region.analysis.observations.ran(module, node):
                return module, node
    return None


def _was_a_graph(region: Region) -> bool:
    """The user has made it one, so whatever is done to it is done to a graph already."""
    written = region.module.original.index.scopes.get(region.scope.qualname)
    is_decorated = not region.loop and written and graph_decorator(region.project, written)
    return bool(is_decorated or graphs.of(region))


def is_tracked(project: Project, cls: Scope) -> bool:
    bases = [base for made in (cls, *project.subclasses(cls)) for base in project.bases(made)]
    return any(
        isinstance(base, str) and not base.startswith(("builtins.", "abc.", "typing.")) for base in bases
    )


def _mentions(region: Region, *words: str) -> bool:
    for word in words:
        for module in region.project.mentioning(region.module, word):
            imports = module.index.imports
            imported = [getattr(statement, "module", None) for statement in imports]
            imported += [alias.name for statement in imports for alias in statement.names]
            if word in module.index.attributes or word in module.index.names or word in imported:
                return True
    return False
