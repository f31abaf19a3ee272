"""Whether a model could run several batches a call, which only a callback for each batch would notice."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.program.project import call_of
from tfmigrate.analysis.program.scopes import Scope
from tfmigrate.analysis.state import definitions
from tfmigrate.analysis.state.region import KerasSteps

OPTION = "steps_per_execution"
_FOR_EPOCHS = (
    "Callback", "EarlyStopping", "ReduceLROnPlateau", "LearningRateScheduler", "CSVLogger", "History",
    "ModelCheckpoint", "TensorBoard", "LambdaCallback",
)  # fmt: skip
_FOR_BATCHES = ("save_freq", "update_freq", "profile_batch")
_FIT_ARGUMENTS_BEFORE_CALLBACKS = 5


def can_be_grouped(steps: KerasSteps) -> bool:
    """Keras runs a whole group even where `steps_per_epoch` ends inside one."""
    given = {keyword.arg for keyword in steps.call.keywords}
    uses = steps.project.attributes(steps.module, "fit")
    fits = [(module, call) for module, node in uses if (call := call_of(module, node))]
    if not fits or given & {OPTION, None}:
        return False
    for module, call in fits:
        keywords = {keyword.arg: keyword.value for keyword in call.keywords}
        if keywords.keys() & {None, "steps_per_epoch"} or len(call.args) > _FIT_ARGUMENTS_BEFORE_CALLBACKS:
            return False
        if "callbacks" in keywords and not all(_are_for_epochs(steps, module, keywords["callbacks"])):
            return False
    return True


def _are_for_epochs(steps: KerasSteps, module: Module, node: ast.expr) -> Iterator[bool]:
    if isinstance(node, ast.Name) and len(module.index.names[node.id]) > 2:
        yield False  # more may be appended
    for home, made in definitions.makers(steps.analysis, module, node):
        match made:
            case ast.List(items):
                yield from (own for item in items for own in _is_for_epochs(steps, home, item))
            case _:
                yield False


def _is_for_epochs(steps: KerasSteps, module: Module, node: ast.expr) -> Iterator[bool]:
    project = steps.project
    sources = [(module, node)] if isinstance(node, ast.Call) else definitions.of(steps.analysis, module, node)
    for home, made in sources or [(module, None)]:
        if not isinstance(made, ast.Call):
            yield False
            continue
        name = project.resolve(home, made.func) or ""
        cls = project.scope(name)
        words = [str(keyword.arg) for keyword in made.keywords]
        for base in project.bases(cls) if cls and cls.kind == "class" else [name]:
            if isinstance(base, Scope):
                words += base.bindings
            else:
                yield "keras.callbacks." in base and base.rpartition(".")[2] in _FOR_EPOCHS
        yield not any(word in _FOR_BATCHES or (word.startswith("on_") and "batch" in word) for word in words)
