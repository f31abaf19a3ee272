"""Read the arrays that a trial wrote down, and measure how far two are apart."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfmigrate.worker.messages import Leaf


def read(folder: Path, leaf: Leaf) -> NDArray[Any]:
    data = np.fromfile(folder / "arrays", leaf["stored"], math.prod(leaf["shape"]), offset=leaf["at"] or 0)
    return data.reshape(leaf["shape"])


def magnitude(array: NDArray[Any]) -> float:
    return float(np.abs(array).max(initial=0, where=np.isfinite(array)))


def gaps(want: NDArray[Any], got: NDArray[Any]) -> NDArray[Any]:
    """Absolute differences: zero where both are the same NaN or infinity, infinite where only one is."""
    if want.dtype.kind not in "fc" and got.dtype.kind not in "fc":
        want, got = want.astype("int64"), got.astype("int64")
    with np.errstate(invalid="ignore", over="ignore"):
        same = (want == got) | ((want != want) & (got != got))
        return np.where(same, 0, np.nan_to_num(np.abs(want - got), nan=np.inf, posinf=np.inf))


def largest_gap(want: NDArray[Any], got: NDArray[Any]) -> float:
    return float(gaps(want, got).max(initial=0))


def worst(want: NDArray[Any], got: NDArray[Any], allowed: float) -> str | None:
    """In words, the element that is furthest off, if that is further than `allowed`."""
    found = gaps(want, got)
    if not found.size or found.max() <= allowed:
        return None
    index = np.unravel_index(found.argmax(), found.shape)
    at = f"at {[int(i) for i in index]} " if index else ""
    return f"{at}is {got[index] + 0:.7g}, not {want[index] + 0:.7g}"


def is_float(leaf: Leaf) -> bool:
    return "float" in leaf.get("dtype", "") and math.prod(leaf["shape"]) > 0


def are_mostly_nan(leaves: Sequence[Leaf]) -> bool:
    """Arrays that hold nothing but NaN make up most of the floats."""
    floats = [leaf for leaf in leaves if is_float(leaf)]
    nan = sum(math.prod(leaf["shape"]) for leaf in floats if leaf.get("is_nan"))
    return 2 * nan > sum(math.prod(leaf["shape"]) for leaf in floats)


def floor(like: NDArray[Any], others: Iterable[NDArray[Any]]) -> float:
    """What would be lost if added to a variable of the same shape. A gradient that should be zero leaves that in a slot."""
    if like.dtype.kind != "f":
        return 0.0
    return float(np.finfo(like.dtype).eps) * min(max(map(magnitude, others), default=0.0), 1.0)
