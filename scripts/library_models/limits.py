"""What the survey of a function means for its model: how XLA differs on it, and for which options that is known."""

import json
from collections import defaultdict
from dataclasses import replace

from tfmigrate.semantics.model import Option, Xla

from . import public, variants

_BY_EDGE = {"nan": Xla.DIFFERS_ON_NAN, "inf": Xla.DIFFERS_ON_NAN, "gradient": Xla.LACKS_GRADIENT}
# It sorts. No other name that Keras takes for an activation differs, so one that is not known is let in.
_RARE_ACTIVATION = "sparsemax"


def _differences(outcomes):
    """What XLA does as any graph does is not held against it, nor is a NaN that spreads where there is one anyway."""
    found = set(map(Xla, outcomes.get("ops", ())))
    for key, outcome in outcomes.items():
        runner, _, edge = key.partition(" ")
        if runner == "xla" and outcome not in ("spreads nan", outcomes.get(f"graph {edge}")):
            found.add(_BY_EDGE.get(edge, Xla.DIFFERS_ON_SOME_VALUES))
        elif key == "graph plain" and outcome == "fails":
            found.add(Xla.UNSUPPORTED)
    return found


def _of_function(surveyed):
    own = _differences(surveyed.get("", {}))
    found = set(own)
    if _differences(surveyed.get("integers", {})) - own:
        found.add(Xla.DIFFERS_ON_INTEGERS)
    if _differences(surveyed.get("float64", {})) - own:
        found.add(Xla.DIFFERS_ON_SOME_VALUES)
    if surveyed.get("empty", {}).get("xla plain") not in (None, surveyed.get("empty", {}).get("graph plain")):
        found.add(Xla.DIFFERS_ON_SOME_VALUES)
    return found


def applied(model, surveys):
    """`surveys` has each example of one name, which may be in both releases of Keras, with what it showed.

    For one that has not been surveyed, only the defaults count as checked.
    """
    known = model.xla_differences.union(*(_of_function(surveyed) for _, surveyed in surveys))
    keys, outcomes = defaultdict(frozenset), defaultdict(lambda: defaultdict(set))
    for example, surveyed in surveys:
        for name, choices in variants.options(example).items():
            keys[name] |= public.keys_of(example.function, name)
            for value in choices:
                if (found := surveyed.get(f"{name}={json.dumps(value)}")) is not None:
                    outcomes[name][value] |= _differences(found) - known
        for parameter in public.parameters(example.function) if not surveyed else ():
            if parameter.name in keys and parameter.default is not parameter.empty:
                outcomes[parameter.name][parameter.default] = set()
    may_compile = known.isdisjoint({Xla.UNSUPPORTED, Xla.DROPS_ASSERTION, Xla.SHAPE_FROM_DATA})
    options = (_option(name, keys[name], outcomes[name]) for name in keys if may_compile)
    return replace(model, xla_differences=known, options=frozenset(filter(None, options)))


def _option(name, keys, outcomes):
    """None for a flag that is safe either way."""
    checked = frozenset(value for value, found in outcomes.items() if not found)
    if checked == {False, True}:
        return None
    without_gradient = frozenset(value for value, found in outcomes.items() if found == {Xla.LACKS_GRADIENT})
    is_open = name == "activation" and len(checked) > 1 and set(outcomes) - checked <= {_RARE_ACTIVATION}
    return Option(keys, checked, without_gradient, is_open)
