"""Small random eager programs whose unseen runs meet an edge: a shape, a dtype, an exact threshold or an option.

The run that the tool sees takes no argument. Each other run is given the name of its edge, and may fail eagerly too.
"""

import random
import re
import textwrap

from edge_parts import FAMILIES

HEAD = """\
import sys

import numpy as np
import tensorflow as tf

rng = np.random.default_rng({seed})
edge = sys.argv[1] if sys.argv[1:] else ""
option = edge == "option"
{setups}


def show(value):
    if isinstance(value, (tuple, list)):
        return [show(item) for item in value]
    array = np.asarray(value)
    return array.shape, np.round(array.astype(float).ravel()[-12:], 3).tolist()


{definition}

for n in range(5 if edge else {passes}):
    rows, columns, dtype, k = {rows}, 3, tf.float32, {number}
{early}
    table = rng.normal(size=(rows, columns)) * 1.5
{late}
    x = tf.cast(table, dtype)
{use}
    print(n, show(result))
"""
# What each edge does before the table is drawn, or after.
EARLY = {
    "no rows": "rows = 0", "one row": "rows = 1", "two rows": "rows = 2", "41 rows": "rows = 41", "one column": "columns = 1",
    "float64": "dtype = tf.float64", "int32": "dtype = tf.int32",
    "k is 1.0": "k = 1.0", "k is True": "k = True", "k is huge": "k = 600_000_001", "k is 0": "k = 0", "k is negative": "k = -1",
    "option late": "option = True",
}  # fmt: skip
LATE = {"nan": "table[1, 1] = np.nan", "ties": "table = np.round(table)", "large": "table = table * 1e4"}
HOMES = {
    "function": ("def step(x, k, n, option):\n{body}\n    return result\n", "result = step(x, k, n, option)"),
    "flag outside": ("def step(x, k, n):\n{body}\n    return result\n", "result = step(x, k, n)"),
    "method": (
        "class Job:\n    def step(self, x, k, n, option):\n{body}\n        return result\n\n\njob = Job()\n",
        "result = job.step(x, k, n, option)",
    ),
    "helper": (
        "def inner(x, k, n, option):\n{body}\n    return result\n\n\n"
        "def step(x, k, n, option):\n    return inner(x, k, n, option), tf.reduce_sum(tf.abs(x) + x * x)\n",
        "result = step(x, k, n, option)",
    ),
    "inline": ("", "{body}"),
}
CHOICE = re.compile("«([^«»]*)»")


def program(seed):
    """The text of `job.py`, and the argument of each unseen run."""
    choose = random.Random(seed)

    def spelled(text):
        while CHOICE.search(text):
            text = CHOICE.sub(lambda found: choose.choice(found[1].split("|")), text)
        return text

    def at_edges(effects):
        tests = [(name, effects[name]) for name in edges if name in effects]
        return "\n".join(
            f'    if edge == "{name}" and n >= {start}:\n        {effect}' for name, effect in tests
        )

    parts = [choose.choice(family) for family in choose.sample(FAMILIES, choose.choice([1, 1, 2]))]
    wanted = sorted({edge for part in parts for edge in part.edges})
    edges = choose.sample(wanted, min(len(wanted), 4))
    start = choose.choice([0, 2, 2])
    statements = [f"{spelled(part.body)}\nout{number} = r" for number, part in enumerate(parts)]
    results = ", ".join(f"out{number}" for number in range(len(parts)))
    body = "\n".join([*statements, f"result = [{results}, tf.reduce_sum(tf.abs(x) - x)]"])
    home = choose.choice(list(HOMES))
    body = textwrap.indent(body, {"inline": "", "method": " " * 8}.get(home, "    "))
    definition, use = (text.format(body=body) for text in HOMES[home])
    rows, passes = choose.choice([("8", 8), ("8", 8), ("8 if n % 3 else 16", 8), ("8 + n", 26)])
    text = HEAD.format(
        seed=seed,
        setups="\n".join(spelled(part.setup) for part in parts),
        definition=definition,
        passes=passes,
        rows=rows,
        number=choose.choice(["1", "2", "1 + n % 2", "n + 1"]),
        early=at_edges(EARLY),
        late=at_edges(LATE),
        use=textwrap.indent(use, "    "),
    )
    return {"job.py": text}, edges
