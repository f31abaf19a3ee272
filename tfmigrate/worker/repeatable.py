"""Make two runs of a program comparable: seeds, random ops and clocks."""

from __future__ import annotations

import functools
import itertools
import random
import sys
import time
import traceback
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from . import internals
from .messages import PoolSettings

SEED = 20_240_229
_POOL_SIZE = 262_139  # a prime, so that draws of a regular size do not come round to the same place


def seed() -> None:
    """Seed what the program leaves unseeded. Its own seeds, set later, take over."""
    random.seed(SEED)
    np.random.seed(SEED)
    tf.random.set_seed(SEED)
    fresh = itertools.count(SEED)

    def seeded(function: Callable[..., Any], keyword: str) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            given = args[0] if args else kwargs.pop(keyword, None)
            return function(next(fresh) if given is None else given, *args[1:], **kwargs)

        return call

    np.random.default_rng = seeded(np.random.default_rng, "seed")
    np.random.seed = seeded(np.random.seed, "seed")
    random.seed = seeded(random.seed, "a")
    # Where NumPy gets entropy for `RandomState()` and bit generators made without a seed.
    entropy = random.Random(SEED)
    sys.modules["numpy.random.bit_generator"].__dict__["randbits"] = entropy.getrandbits
    tf.random.Generator.from_non_deterministic_state = classmethod(
        lambda cls, alg=None: cls.from_seed(next(fresh), alg)
    )


def pin_clocks(is_project_file: Callable[[str], bool]) -> None:
    """Give the project's own code a clock that ticks once a reading; libraries keep the real one."""
    ticks = itertools.count()

    def pinned(clock: Callable[[], float]) -> Callable[[], float]:
        def read() -> float:
            if is_project_file(sys._getframe(1).f_code.co_filename):
                return 1_700_000_000.0 + next(ticks) / 8
            return clock()

        return read

    for name in ("time", "perf_counter", "monotonic", "process_time"):
        setattr(time, name, pinned(getattr(time, name)))


def quieten_predict() -> None:
    """Its default progress bar shows durations, and a converted call has none."""

    def quiet(predict: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(predict)
        def call(*args: Any, **kwargs: Any) -> Any:
            return predict(*args, **({"verbose": 0, **kwargs} if len(args) < 4 else kwargs))

        return call

    for keras in internals.loaded_keras_packages():
        keras.Model.predict = quiet(keras.Model.predict)


def nudge_gradients() -> None:
    """Scale each by one ulp. One that should be zero is the rounding of a sum, which may not depend on any input."""
    gradient = tf.GradientTape.gradient

    @tf.autograph.experimental.do_not_convert  # type: ignore[untyped-decorator]
    def nudged(
        tape: Any, target: Any, sources: Any, output_gradients: Any = None, *args: Any, **kwargs: Any
    ) -> Any:
        if (
            output_gradients is None
            and isinstance(target, tf.Tensor)
            and target.dtype in (tf.float32, tf.float64)
        ):
            output_gradients = tf.ones_like(target) + np.finfo(target.dtype.as_numpy_dtype).eps
        return gradient(tape, target, sources, output_gradients, *args, **kwargs)

    tf.GradientTape.gradient = nudged


class RandomPool:
    """Replaces TensorFlow's random ops with reads from one pool, which eager, graph and XLA read alike."""

    def __init__(self) -> None:
        self._pool: Any = None
        self.position: Any = None
        self._position_of_datasets: Any = None  # they read ahead, at no certain time
        self.reads_in_graphs = 0
        self._has_op_seed = False

    def install(self, settings: PoolSettings, is_project_file: Callable[[str], bool]) -> None:
        ops = internals.STATEFUL_RANDOM_OPS
        pooled: dict[str, Callable[..., Any]] = {
            "random_uniform": lambda shape, dtype, **_: tf.cast(self._draw(shape), dtype),
            "random_standard_normal": lambda shape, dtype, **_: _normal(self._draw(shape), dtype),
            "truncated_normal": lambda shape, dtype, **_: _truncated(self._draw(shape), dtype),
            "random_uniform_int": lambda shape, low, high, **_: _integers(self._draw(shape), low, high),
            "random_shuffle": self._shuffle,
            "multinomial": self._multinomial,
        }
        for name, draw in pooled.items():
            setattr(ops, name, self._unless_seeded(draw, getattr(ops, name)))

        def note_seed(op_seed: Any) -> None:
            caller = None if op_seed is None else internals.caller_of_tensorflow()
            self._has_op_seed = caller is not None and is_project_file(caller.f_globals.get("__file__", ""))

        if not settings["op_seeds"]:
            internals.watch_op_seeds(note_seed)
        if settings["stateless"]:
            # These agree between eager and graph by themselves, but XLA has generators of its own.
            ops = internals.STATELESS_RANDOM_OPS
            for name, pinned in (
                ("stateless_random_get_key_counter", _key_and_counter),
                ("stateless_random_uniform_v2", self._stateless(tf.cast)),
                ("stateless_random_normal_v2", self._stateless(_normal)),
                ("stateless_truncated_normal_v2", self._stateless(_truncated)),
            ):
                setattr(ops, name, _except_in_initializers(pinned, getattr(ops, name)))

    def _unless_seeded(self, pooled: Callable[..., Any], real: Callable[..., Any]) -> Callable[..., Any]:
        """An op that the program gives a seed of its own is asked for certain numbers, which the pool would hide."""

        def draw(*args: Any, **kwargs: Any) -> Any:
            return (real if self._has_op_seed else pooled)(*args, **kwargs)

        return draw

    def prepare(self) -> None:
        """Made on first use, because the program may still want to configure devices."""
        if self._pool is None:
            with tf.init_scope():
                values = np.random.Generator(np.random.PCG64(SEED)).uniform(1e-6, 1 - 1e-6, _POOL_SIZE)
                self._pool = tf.constant(values, tf.float32)
                self.position = internals.unwatched_variable(np.int64(0))
                self._position_of_datasets = internals.unwatched_variable(np.int64(_POOL_SIZE // 2))

    def _read(self, shape: Any, start: Any) -> Any:
        self.reads_in_graphs += not tf.executing_eagerly()
        shape = tf.convert_to_tensor(shape, dtype_hint=tf.int32)
        index = tf.range(tf.cast(tf.reduce_prod(shape), tf.int64))
        return tf.reshape(tf.gather(self._pool, (start + index) % _POOL_SIZE), shape)

    def _draw(self, shape: Any) -> Any:
        self.prepare()
        position = self._position_of_datasets if internals.is_tracing_for_a_dataset() else self.position
        values = self._read(shape, position.read_value())
        position.assign_add(tf.size(values, tf.int64) + 1)
        return values

    def _stateless(self, shape_to: Callable[[Any, Any], Any]) -> Callable[..., Any]:
        def draw(shape: Any, key: Any, counter: Any, alg: Any, dtype: Any = tf.float32, **_: Any) -> Any:
            self.prepare()
            words = tf.bitcast(tf.concat([key, counter], 0), tf.int64)
            return shape_to(self._read(shape, tf.reduce_sum(words % _POOL_SIZE)), dtype)

        return draw

    def _shuffle(self, value: Any, **_: Any) -> Any:
        return tf.gather(value, tf.argsort(self._draw(tf.shape(value)[:1]), stable=True))

    def _multinomial(self, logits: Any, count: Any, output_dtype: Any = None, **_: Any) -> Any:
        noise = -tf.math.log(-tf.math.log(self._draw([tf.shape(logits)[0], count, tf.shape(logits)[1]])))
        scores = tf.cast(logits, tf.float32)[:, None] + noise
        return tf.argmax(scores, axis=-1, output_type=output_dtype or tf.int64)


def _except_in_initializers(pinned: Callable[..., Any], real: Callable[..., Any]) -> Callable[..., Any]:
    """Those run outside XLA, where TensorFlow moves them, and it cannot move a read of the pool."""

    def draw(*args: Any, **kwargs: Any) -> Any:
        modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(sys._getframe()))
        return (real if any(".initializers" in name for name in modules) else pinned)(*args, **kwargs)

    return draw


def _key_and_counter(seed: Any, **_: Any) -> Any:
    mixed = tf.reduce_sum(tf.cast(seed, tf.int64) % _POOL_SIZE * [104_729, 7_919], keepdims=True)
    return tf.bitcast(mixed, tf.uint64), tf.zeros([2], tf.uint64)


def _normal(uniform: Any, dtype: Any) -> Any:
    # A logistic approximation: its ops round alike everywhere, which the inverse error function does not.
    return tf.cast(0.5513 * tf.math.log(uniform / (1 - uniform)), dtype)


def _truncated(uniform: Any, dtype: Any) -> Any:
    return _normal(0.026 + 0.948 * uniform, dtype)


def _integers(uniform: Any, low: Any, high: Any) -> Any:
    return low + tf.cast(tf.cast(uniform, tf.float64) * tf.cast(high - low, tf.float64), low.dtype)
