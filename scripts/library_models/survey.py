"""Run each variant of an example eagerly, in a graph and under XLA, and keep what came out in surveyed.json.

Only examples that have no entry there are run. Delete an entry, or the file, to run them again.
"""

import json
import multiprocessing
import signal
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

import numpy as np
import tensorflow as tf

from tfmigrate.semantics import models
from tfmigrate.semantics.model import Xla

from . import derive, examples, measure, opdefs, public, variants

PATH = Path(__file__).with_name("surveyed.json")
# Analysis can rule these out for a call, so XLA may be tried on a function that has no others.
_AVOIDABLE = frozenset({Xla.DIFFERS_ON_NAN, Xla.DIFFERS_ON_BAD_INDEX, Xla.DRAWS_DIFFER})
_SECONDS = 30
# What XLA makes of these depends on the ops around them.
_SOCIABLE = ("Maximum", "Minimum", "ClipByValue", "Cast")
# Compiling is most of the cost. These are the ops, with their attributes, of every graph that showed no difference.
_agreed = set()


def read():
    return json.loads(PATH.read_text()) if PATH.exists() else {}


def _write(found):
    lines = (f"{json.dumps(text)}: {json.dumps(entry)}" for text, entry in sorted(found.items()))
    PATH.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def _attempt(function, values):
    """None stands for an error."""
    try:
        return [np.asarray(tensor) for tensor in measure.tensors_in(function(values))]
    except Exception:
        return None


def difference(eager, other):
    if eager is None or other is None:
        return None if eager is other else "loses error" if eager is None else "fails"
    if measure.are_close(eager, other):
        return None
    if [(a.shape, a.dtype) for a in eager] != [(b.shape, b.dtype) for b in other]:
        return "differs"
    if all(a.dtype.kind not in "fc" or np.isfinite(a).all() for a in eager):
        return "differs"
    for a, b in zip(eager, other, strict=True):
        finite = np.isfinite(b) if b.dtype.kind in "fc" else np.ones(b.shape, bool)
        if not measure.are_close([a[finite]], [b[finite]]):
            return "differs"
    return "spreads nan"


def _compared(run, graph, names, form, label):
    edges = {None: variants.EDGES, "integers": variants.WHOLE_EDGES}.get(form, ())
    found = {}
    for edge in (None, *edges):
        values = variants.tensors(names, form, edge)
        if outcome := difference(_attempt(run, values), _attempt(graph, values)):
            found[f"{label} {edge or 'plain'}"] = outcome
    return found


def _gradient_ops(run, values):
    def backwards(values):
        sources = [value for value in measure.tensors_in(values) if value.dtype.is_floating]
        with tf.GradientTape() as tape:
            tape.watch(sources)
            results = [result for result in measure.tensors_in(run(values)) if result.dtype.is_floating]
        return tape.gradient(results, sources)

    try:
        return opdefs.in_graph(measure.as_graph(backwards).get_concrete_function(values).graph)
    except Exception:
        return frozenset()  # it has no gradient eagerly either


def _of_call(example, form=None, known=frozenset(), compiles=True):
    """What differs, and the ops. None if it fails eagerly. `known` are the ops of the example's own call."""
    names = example.sample_names
    values = variants.tensors(names, form)
    try:
        run = measure.runner(example)
    except Exception:
        return None, known
    if _attempt(run, values) is None and form != "empty":
        return None, known
    try:
        graph = measure.as_graph(run).get_concrete_function(values)
    except Exception:
        return (None if _attempt(run, values) is None else {"graph plain": "fails"}), known
    ops, signatures = opdefs.in_graph(graph.graph), opdefs.signatures(graph.graph)
    signatures = {(*signature, form == "empty") for signature in signatures}
    found = {"ops": sorted(opdefs.xla_differences(ops))}
    is_first = not known and form is None
    if is_first or not signatures <= known | _agreed:
        if Xla.DRAWS_DIFFER not in found["ops"] and derive.keras_kind(example.function) != "metric":
            found |= _compared(run, graph, names, form, "graph") if form != "float64" else {}
            if compiles and _AVOIDABLE.issuperset(found["ops"]):
                found |= _compared(run, measure.as_graph(run, jit_compile=True), names, form, "xla")
        if compiles and form is None and not signatures <= _agreed:
            if Xla.UNSUPPORTED in opdefs.xla_differences(_gradient_ops(run, values)):
                found["xla gradient"] = "fails"
        if compiles and found == {"ops": []}:
            _agreed.update(signature for signature in signatures if signature[0] not in _SOCIABLE)
    return {key: value for key, value in found.items() if value}, signatures


def of_example(example):
    """By variant, what differs. A variant that the function refuses eagerly is left out."""
    model = models.of_function(public.as_resolved(example.name))
    avoidable = _AVOIDABLE if not example.has_use or "Embedding" in example.name else {Xla.DRAWS_DIFFER}
    compiles = model.xla_differences <= avoidable
    own, known = _of_call(example, compiles=compiles)
    found = {"": own}
    if not compiles:
        return found
    for form in variants.FORMS:
        if form == "empty" or not example.has_use:
            found[form] = _of_call(example, form, known)[0]
    defaults = {parameter.name: parameter.default for parameter in public.parameters(example.function)}
    for name, choices in variants.options(example).items():
        for value in choices:
            is_own = value is defaults[name] and name not in example.text
            variant = variants.with_option(example, name, value)
            found[f"{name}={json.dumps(value)}"] = own if is_own else _of_call(variant, known=known)[0]
    return {variant: outcome for variant, outcome in found.items() if outcome is not None}


def _in_time(text):
    signal.setitimer(signal.ITIMER_PROF, _SECONDS)
    return of_example(examples.Example(text))


def run(starts):
    """Examples run in a process of their own, since a kernel may abort or never end on such values."""
    found = read()
    wanted = [e for start in starts for e in examples.read() if e.name.startswith(start) and e.function]
    tf.get_logger().setLevel("ERROR")
    pool = None
    for example in wanted:
        model = models.of_function(public.as_resolved(example.name))
        if example.text in found or model.effect not in ("op", "draw") and not example.has_use:
            continue
        pool = pool or ProcessPoolExecutor(1, multiprocessing.get_context("fork"))
        try:
            found[example.text] = pool.submit(_in_time, example.text).result()
        except BrokenProcessPool:
            found[example.text], pool = {"": {"xla plain": "aborts"}}, None
        _write(found)
