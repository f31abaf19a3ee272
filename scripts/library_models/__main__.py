"""python -m scripts.library_models COMMAND

guess    add an example to examples.txt for each public function that has none, and name those left without
derive   run every example eagerly, in a graph and under XLA, and write tfmigrate/semantics/data/derived.toml
survey   run each new example, or those whose names start with the given words, with each option and at each edge
check    hold the models against the real functions, tracing a few examples of each, and print what disagrees
recheck  the same with every example, and with XLA
count    how many public names of TensorFlow and Keras have a model
"""

import inspect
import sys
from collections import defaultdict

import numpy as np

from tfmigrate.semantics import models, tables

from . import check, derive, examples, guess, limits, output, public, survey


def _written():
    return tables.read(*tables.WRITTEN).functions


def _wanted():
    """The first name of each function that computes, and has no written model under any name."""
    written = _written()
    for name, spellings in public.spellings().items():
        is_written = any(public.as_resolved(other) in written for other in spellings)
        is_lookup = name.endswith((".get", "serialize")) and "keras" in name
        if name.rpartition(".")[0] in public.COMPUTING and not is_written and not is_lookup:
            yield name


def add_examples():
    found = {example.name: example for example in examples.read()}
    for name in _wanted():
        if name in found:
            continue
        if example := guess.example_of(name):
            found[name] = example
            examples.write(found.values())
        else:
            print("no example:", name, flush=True)


def _measured(model_of):
    """The model of each public object, by its first name."""
    found = {}
    for name in public.spellings():
        if derive.keras_kind(public.find(name)):
            found[name] = derive.of_keras_class(public.find(name))
    for example in examples.read():
        if model := model_of(example):
            found[example.name] = model
        else:
            print("no model:", example.text, flush=True)
    return found


def _other_names(name, function):
    yield from public.spellings().get(name) or sys.exit(
        f"examples.txt: {name} is not its function's first name"
    )
    # A run names these by the module that defines them.
    is_tensorflow_class = inspect.isclass(function) and name.startswith("tensorflow.")
    if is_tensorflow_class or (inspect.isfunction(function) and name.startswith("tensorflow_probability.")):
        yield f"{function.__module__}.{function.__name__}"


def write_models(model_of=derive.of_example):
    derived = {}
    for name, model in _measured(model_of).items():
        function = public.find(name)
        for other in map(public.as_resolved, _other_names(name, function)):
            derived[other] = derive.join(derived[other], model) if other in derived else model
        if isinstance(function, np.ufunc):
            derived |= {f"{name}.{word}": found for word, found in derive.of_ufunc_methods(function).items()}
    for name, _ in public.members("tensorflow.raw_ops"):
        if model := derive.of_raw_op(name.rpartition(".")[2]):
            derived[name] = model
    written = _written()
    for spellings in public.spellings().values():
        names = [public.as_resolved(name) for name in spellings]
        if model := next((written[name] for name in names if name in written), None):
            derived |= dict.fromkeys(names, model)
    _write_with_limits({name: model for name, model in derived.items() if name not in written})


def _write_with_limits(derived):
    surveyed, by_name = survey.read(), defaultdict(list)
    for example in examples.read():
        if example.function and not example.name.startswith("numpy."):
            for name in map(public.as_resolved, _other_names(example.name, example.function)):
                by_name[name].append((example, surveyed.get(example.text, {})))
    limited = {name: limits.applied(model, by_name[name]) for name, model in derived.items()}
    tables.DERIVED.write_text(output.as_toml(limited))


def add_surveys():
    """This only adds differences to the stored models. `derive` starts afresh."""
    survey.run(sys.argv[2:] or [""])
    _write_with_limits(tables.read(tables.DERIVED).functions)


def report(everything):
    found = list(check.problems(everything))
    print(*found, sep="\n")
    return bool(found)


def count():
    """Each function and class in a public module counts once for each of its names."""
    exact = tables.everything().functions
    for root in ("tensorflow", "keras"):
        names = [name for module in public.modules_under(root) for name, _ in public.members(module)]
        for title, some in (
            (root, [name for name in names if ".raw_ops." not in name]),
            (f"{root}.raw_ops", [name for name in names if ".raw_ops." in name]),
        ):
            unknown = [name for name in some if not models.of_function(name).is_known]
            in_graphs = [name for name in some if models.of_function(name).traces]
            by_name = [name for name in some if name in exact]
            if some:
                print(f"{title}: {len(some)} names, {len(by_name)} with a model of their own, ", end="")
                print(f"{len(in_graphs)} allowed in a graph, {len(unknown)} unknown")


if __name__ == "__main__":
    commands = {
        "guess": add_examples,
        "derive": write_models,
        "survey": add_surveys,
        "check": lambda: report(everything=False),
        "recheck": lambda: report(everything=True),
        "count": count,
    }
    sys.exit(commands[sys.argv[1]]() if sys.argv[1:2] and sys.argv[1] in commands else __doc__)
