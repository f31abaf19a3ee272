"""The models of library calls, each against the real function."""

import collections
import collections.abc
import copy
import dataclasses
import io
import logging
import math
import os
import pkgutil
import random
import subprocess
import sys
import types
import warnings
from pathlib import Path

import numpy as np
import pytest

from tfmigrate.semantics import declarations, models, tables
from tfmigrate.semantics.kinds import Kind
from tfmigrate.semantics.model import RECEIVER, UNKNOWN, Ambient, Xla

ROOT = Path(__file__).parent.parent
PLAIN = tables.read(tables.FOLDER / "python.toml", tables.FOLDER / "numpy.toml")
# Calling these touches nothing outside the process.
CALLED = ("pure", "mutate", "random", "next", "clock")
OPTIONAL = ("absl", "dotenv", "matplotlib", "six", "tqdm", "wandb", "yaml")
TYPES = {
    Kind.BOOL: bool | np.bool_,
    Kind.STR: str | bytes,
    Kind.NONE: type(None),
    Kind.LIST: list | collections.deque,
    Kind.TUPLE: tuple,
    Kind.DICT: dict,
    Kind.RANGE: range,
    Kind.ITERATOR: collections.abc.Iterator,
    Kind.VIEW: collections.abc.MappingView,
    Kind.CLASS: type,
    Kind.DTYPE: np.dtype,
    Kind.INT: int,
    Kind.FLOAT: float,
}


@dataclasses.dataclass
class Record:
    a: object = None


Pair = collections.namedtuple("Pair", "a b")


def first(value=0, *_):
    return value


def arrays(*sizes):
    return [np.linspace(3, 1, size) for size in sizes]


def argument_lists():
    """Every function is tried on all of these, and has to accept at least one."""
    rows, item = [[3], [1], [2]], [5]
    yield from [
        (),
        (2,),
        (0.5,),
        (2.0,),
        (5, 2),
        (1, 3),
        (1.0, 2.0),
        ("a",),
        ("1",),
        ("a", "a"),
        ("a", "b", "a"),
    ]
    yield from [(rows,), ([3.0, 1.0, 2.0],), (rows, item), (rows, 1), (1, rows), (rows, 0, item), (0, item)]
    yield from [
        ([3, 1, 2], 2),
        ([3, 1], [1, 2]),
        (item,),
        ([1],),
        (["a"],),
        ({"a": item},),
        ({1, 2},),
        ("a", item),
    ]
    yield from [
        ({"a": item}, "a"),
        ({1}, {2}),
        (first, rows),
        (rows, first),
        (iter(rows),),
        (int, int),
        (first,),
    ]
    yield from [(Record(item),), (Record(item), "a"), (Record(), "a", item), ([], item), (rows, [])]
    yield from [arrays(3), arrays(3, 3), (*arrays(3), 1), (*arrays(3), [0], 9.0), (np.ones((2, 2)), 7.0)]
    yield from [(*arrays(3), np.array([True, False, True]), 9.0), (*arrays(3), np.array([0]), 9.0, 0)]
    yield from [(first, 0, np.ones((2, 2))), (first, (2,)), ("float32",), ("int8",), (0, 0), (0,), (4,), (1,)]
    yield from [
        (np.random.PCG64(0),),
        ([True, False],),
        (np.ones((2, 2)),),
        (0, 1),
        ([0, 1],),
        (np.eye(2) * 2, np.ones((2, 2))),
    ]


RECEIVERS = {
    "list": lambda: [[[5], [1], 2], [[5], [1]], collections.deque([[5], 2])],
    "tuple": lambda: [Pair([5], 2)],
    "dict": lambda: [collections.OrderedDict(a=[5], b=[1]), collections.Counter("aab")],
    "set": lambda: [{1, 2, 3}],
    "view": lambda: [{"a": 1}.keys()],
    "range": lambda: [range(5)],
    "str": lambda: ["a {}", "a", b"a"],
    "int": lambda: [3],
    "float": lambda: [3.0],
    "array": lambda: [np.array([[4.0, 3.0], [2.0, 1.0]]), np.array([1]), np.array([1, 0])],
    "rng": lambda: [np.random.default_rng(0), random.Random(0)],
    "iterator": lambda: [(item for item in [[5]])],
    "item getter": lambda: [pkgutil.resolve_name("operator.itemgetter")(0)],
}
# Only TensorFlow's iterators and shapes have these.
ELSEWHERE = (
    "iterator.next",
    "iterator.get_next",
    "iterator.get_next_as_optional",
    "iterator.send",
    "tuple.as_list",
    "int.is_compatible_with",
)


def state(value):
    if isinstance(value, np.random.Generator):
        return repr(value.bit_generator.state)
    if isinstance(value, random.Random):
        return repr(value.getstate())
    return repr(value)


def parts(value):
    """What a value holds directly."""
    if isinstance(value, dict):
        return list(value.values())
    if isinstance(value, list | tuple | collections.deque):
        return list(value)
    return list(vars(value).values()) if isinstance(value, Record | types.SimpleNamespace) else []


def reaches(holder, value):
    if isinstance(holder, np.ndarray) and isinstance(value, np.ndarray):
        return np.shares_memory(holder, value)
    return holder is value or any(reaches(part, value) for part in parts(holder))


def is_mutable(value):
    return isinstance(value, list | dict | set | np.ndarray | Record | collections.deque)


def call_and_compare(model, function, given):
    """Gives the keys of what the call changed, or None if it refused these arguments."""
    before = {key: state(value) for key, value in given.items()}
    items = {key: parts(value) for key, value in given.items()}
    try:
        result = function(*(value for key, value in given.items() if key != RECEIVER))
    except (TypeError, ValueError, LookupError, AttributeError, ArithmeticError, OSError, RuntimeError):
        return None
    changed = {key for key, value in given.items() if state(value) != before[key]}
    assert all(map(model.may_write, changed)), (given, changed)
    for key, value in given.items():
        others = [given[other] for other in changed - {key}]
        are_rows = isinstance(value, np.ndarray) and value.ndim > 1 and model.may_share_items(key)
        if is_mutable(value) and not are_rows:
            assert model.may_alias(key) or not reaches(result, value), ("aliases", key, given)
            assert model.may_store(key) or not any(reaches(other, value) for other in others), (
                "stores",
                key,
                given,
            )
        if any(reaches([result, *others], item) for item in items[key] if is_mutable(item)):
            assert model.may_share_items(key), ("shares", key, given)
    is_inexact = model.returns in (Kind.INT, Kind.FLOAT)
    if not is_inexact and result is not None and not any(result is value for value in given.values()):
        assert isinstance(result, TYPES.get(model.returns, object)), result
    return changed


def assert_some_call_agrees(model, outcomes):
    accepted = [changed for changed in outcomes if changed is not None]
    assert accepted
    assert model.effect != "mutate" or any(accepted)


def named(table, effects=None):
    return [
        name
        for name, model in table.items()
        if not name.endswith("*") and (effects is None or model.effect in effects)
    ]


def resolved(name):
    if name.startswith(OPTIONAL):
        pytest.importorskip(name.partition(".")[0])
    return pkgutil.resolve_name(name)


@pytest.fixture(autouse=True)
def quiet():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield


@pytest.mark.parametrize("module", sorted({name.rpartition(".")[0] for name in named(PLAIN.functions)}))
def test_functions_do_what_their_models_say(module):
    for name in (name for name in named(PLAIN.functions) if name.rpartition(".")[0] == module):
        model, function = models.of_function(name), resolved(name)
        assert callable(function), name
        if model.effect in CALLED and name != "builtins.super":
            try:
                outcomes = [call_and_compare(model, function, dict(enumerate(a))) for a in argument_lists()]
                assert_some_call_agrees(model, outcomes)
            except AssertionError as error:
                raise AssertionError(name) from error


@pytest.mark.parametrize("table", RECEIVERS)
def test_methods_do_what_their_models_say(table):
    for name in named(PLAIN.methods, CALLED):
        holder, _, word = name.partition(".")
        if holder != table or name in ELSEWHERE:
            continue
        model = PLAIN.methods[name]
        try:
            outcomes = [
                call_and_compare(
                    model, getattr(receiver, word), {RECEIVER: receiver, **dict(enumerate(given))}
                )
                for index in range(len(RECEIVERS[table]()))
                for given in argument_lists()
                if hasattr(receiver := RECEIVERS[table]()[index], word)
            ]
            assert_some_call_agrees(model, outcomes)
        except AssertionError as error:
            raise AssertionError(name) from error


def test_methods_that_only_print_exist():
    owners = {"logger": logging.Logger, "file": io.TextIOWrapper, "array": np.ndarray}
    for name in named(PLAIN.methods, ["io"]):
        holder, _, word = name.partition(".")
        assert hasattr(owners[holder], word)


def test_pure_functions_repeat_and_random_ones_do_not():
    for name in named(PLAIN.functions, ["pure", "random"]):
        if name.startswith(("numpy.empty", *OPTIONAL)):
            continue
        function, seen = resolved(name), []
        for index, given in enumerate(argument_lists()):
            if any(isinstance(value, collections.abc.Iterator) for value in given):
                continue
            try:
                calls = [(copy.deepcopy(given),) for _ in range(2 if name.startswith("builtins") else 4)]
                results = [(function(*copied), copied) for (copied,) in calls]
            except Exception:
                continue
            texts = {repr(result) for result in results}
            if not any(" at 0x" in text.replace(repr(first), "") for text in texts):
                seen.append((index, len(texts) > 1))
        if seen:
            assert any(differs for _, differs in seen) == (models.of_function(name).effect == "random"), name


@pytest.mark.parametrize(
    ("name", "given"),
    [
        ("numpy.add", (1.0, 2.0)),
        ("numpy.exp", (np.ones(2),)),
        ("numpy.clip", (np.ones(2), 2, 3)),
        ("numpy.dot", (np.ones((2, 2)), np.ones(2))),
        ("numpy.sum", (np.ones((2, 2)), 0, None)),
        ("numpy.concatenate", ([np.ones(1), np.ones(1)], 0)),
        ("numpy.add.reduce", (np.ones((2, 2)), 0, None)),
        ("numpy.maximum.accumulate", (np.ones(2), 0, None)),
    ],
)
def test_an_output_is_written_also_when_given_by_position(name, given):
    model = models.of_function(name)
    changed = call_and_compare(model, resolved(name), dict(enumerate([*given, np.zeros(2)])))
    assert changed == {len(given)}
    assert model.may_write("out") and not model.may_write(0)


def test_array_methods_write_the_output_at_the_position_of_their_model():
    leading = {"clip": [2, 3], "dot": [np.ones(2)], "take": [[0, 1], None], "compress": [[True, True], None]}
    for name, model in PLAIN.methods.items():
        holder, _, word = name.partition(".")
        if holder != "array" or "out" not in model.writes or word in ("choose", "trace"):
            continue
        position = next(key for key in model.writes if isinstance(key, int))
        array = np.array([1.5, 2.5]) if word in ("clip", "round", "cumsum", "cumprod") else np.eye(2) + 1
        given = leading.get(word, [0, None][:position])
        out = np.full(
            2, -7, np.asarray(getattr(array, word)(*given)).dtype if word not in ("all", "any") else float
        )
        getattr(array, word)(*given, out)
        assert len(given) == position and (out != -7).all(), name


def test_a_switch_makes_numpy_work_in_place():
    values = np.array([math.nan, 1.0])
    np.nan_to_num(values, False)
    model = models.of_function("numpy.nan_to_num")
    assert values[0] == 0
    assert model.may_write(0) and model.given([0, 1]).may_write(0) and not model.given([0]).may_write(0)


def test_the_environment_is_read_and_set(monkeypatch):
    monkeypatch.setenv("TFMIGRATE_PROBE", "a")
    readers = [name for name, model in PLAIN.functions.items() if Ambient.ENVIRONMENT in model.reads]
    assert {resolved(name)("TFMIGRATE_PROBE") for name in readers} == {"a"}
    assert "os.environ.update" in models.setters(Ambient.ENVIRONMENT)


@pytest.mark.parametrize(
    "name",
    [
        "numpy.no_such_function",
        "operator.attrgetter",
        "operator.call",
        "math.no_such_function",
        "builtins.eval",
        "tensorflow.no_such_op",
        "tensorflow.math.no_such_op",
        "tensorflow.raw_ops.PyFunc",
        "tensorflow.raw_ops.ReadFile",
        "keras.ops.no_such_op",
        "tensorflow_probability.mcmc.sample_chain",
        "scipy.special.softmax",
        "",
    ],
)
def test_a_name_that_nobody_checked_gets_the_worst_case(name):
    model = models.of_function(name)
    assert model is UNKNOWN and not model.traces
    assert model.may_write(3) and model.may_keep("any") and model.xla is Xla.UNSUPPORTED


def test_no_wildcard_lets_a_call_into_a_graph():
    everything = tables.everything()
    rest = {name: model for name, model in (everything.functions | everything.methods).items() if "*" in name}
    assert rest and not [name for name, model in rest.items() if model.traces]


def test_a_class_is_found_under_the_name_that_a_run_gives_it():
    for defined, exported in [
        ("keras.layers.core.embedding.Embedding", "keras.layers.Embedding"),
        ("keras.src.layers.regularization.dropout.Dropout", "keras.layers.Dropout"),
        ("tensorflow.losses.Huber", "keras.losses.Huber"),
        (
            "tensorflow_probability.python.distributions.normal.Normal",
            "tensorflow_probability.distributions.Normal",
        ),
    ]:
        assert models.of_function(defined) is tables.everything().functions[exported]


@pytest.mark.parametrize(
    ("name", "xla"),
    [
        ("tensorflow.matmul", Xla.SAME),
        ("keras.layers.Dense", Xla.SAME),
        ("tensorflow.reduce_max", Xla.DIFFERS_ON_NAN),
        ("tensorflow.gather", Xla.DIFFERS_ON_BAD_INDEX),
        ("keras.layers.Embedding", Xla.DIFFERS_ON_BAD_INDEX),
        ("tensorflow.boolean_mask", Xla.SHAPE_FROM_DATA),
        ("tensorflow.random.stateless_normal", Xla.DRAWS_DIFFER),
        ("keras.layers.Dropout", Xla.DRAWS_DIFFER),
        ("tensorflow.debugging.check_numerics", Xla.DROPS_ASSERTION),
        ("tensorflow.strings.lower", Xla.UNSUPPORTED),
    ],
)
def test_how_xla_differs(name, xla):
    assert models.of_function(name).xla is xla


def test_a_declared_model_is_found_under_the_defining_module_too():
    declared = (("lib.f1", "op"), ("lib.Reader.read", "io"))
    assert models.of_function("lib.metrics.f1", declared) is declarations.WORDS["op"]
    assert models.of_method(Kind.OBJECT, "read", "lib.files.Reader", declared).effect == "io"
    assert not models.of_function("other.f1", declared).is_known
    assert not models.of_method(Kind.OBJECT, "read", "lib.Writer", declared).is_known


def test_loading_imports_neither_tensorflow_nor_numpy():
    code = "import sys; from tfmigrate.semantics import models; models.of_function('numpy.sum'); print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    ).stdout.split()
    assert "tfmigrate.semantics.tables" in loaded and not {"tensorflow", "numpy", "keras"} & set(loaded)


def test_tensorflow_keras_and_numpy_do_what_their_models_say():
    command = [sys.executable, "-m", "scripts.library_models", "check"]
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    result = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr[-2000:]
