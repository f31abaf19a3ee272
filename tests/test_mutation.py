"""Whether what `step` reads from Python is steady, changes, or is not known."""

import pytest
from programs_in_lines import region_of

from tfmigrate.analysis.interpreter import facts
from tfmigrate.analysis.state import mutation
from tfmigrate.analysis.state.answers import Answer, worst
from tfmigrate.analysis.state.escape import search


def verdict(text, **others):
    region = region_of(text, **others)
    reads = [
        read for read in region.walk.of(facts.Read) if not region.is_parameter(name_of(read), read.owner)
    ]
    return worst(mutation.steadiness(region, read) for read in reads)


def name_of(read):
    return getattr(read.node, "id", "")


DICT = "cfg = {'rate': 0.1, 'sizes': [1]} | def step(x): | .return x * cfg['rate']"
NESTED = "inner = {'rate': 0.1} | cfg = {'a': inner} | def step(x): | .return x * cfg['a']['rate']"
LIST = "edges = [1.0] | def step(x): | .return x * tf.constant(edges)"
ARRAY = "table = np.zeros((3, 3)) | def step(x): | .return x * table"
OPTIONS = "args = argparse.Namespace(rate=0.1) | def step(x): | .return x * args.rate"
NUMBER = "rate = 0.1 | def step(x): | .return x * rate"
HOLDER = "class Box: | .def __init__(self, held): | ..self.held = held | .def turn(self): | ..self.held['rate'] = 2"
RECORD = "@dataclasses.dataclass | class Pair: | .first: dict | .second: dict"
NET = (
    "class Net: | .def __init__(self): | ..self.rate = 0.1 | ..self.sizes = [] | ..self.sizes.append(1)"
    " | .def step(self, x): | ..return x * self.rate * tf.constant(self.sizes)"
    " | .def build(self): | ..self.rate = 0.2"
)


def between(start, late, early="pass"):
    return f"{start} | {early} | step(1) | {late} | step(1)"


CHANGES = {
    "item": between(DICT, "cfg['rate'] = 2"),
    "computed key": between(DICT, "cfg[sys.argv[1]] = 2"),
    "update": between(DICT, "cfg.update(rate=2)"),
    "merge in place": between(DICT, "cfg |= {'rate': 2}"),
    "second name": between(DICT, "same['rate'] = 2", "same = cfg"),
    "unpacked": between(DICT, "b['rate'] = 2", "a, b = 1, cfg"),
    "chosen": between(DICT, "(cfg if sys.argv else {})['rate'] = 2"),
    "in a list": between(DICT, "for one in both: | .one['rate'] = 2", "both = [cfg, {}]"),
    "appended": between(DICT, "kept[0]['rate'] = 2", "kept = [] | kept.append(cfg)"),
    "zipped": between(DICT, "for i, (a, b) in enumerate(zip([1], [cfg])): | .b['rate'] = a"),
    "attribute": between(DICT, "box.turn()", f"{HOLDER} | box = Box(cfg)"),
    "field": between(DICT, "pair.second['rate'] = 2", f"{RECORD} | pair = Pair({{}}, cfg)"),
    "namespace": between(DICT, "space.cfg['rate'] = 2", "space = argparse.Namespace(cfg=cfg)"),
    "returned": between(DICT, "get()['rate'] = 2", "def get(): | .return cfg"),
    "yielded": between(DICT, "for one in each(): | .one['rate'] = 2", "def each(): | .yield cfg"),
    "closure": between(
        DICT, "turn()", "def make(d): | .def f(): | ..d['rate'] = 2 | .return f | turn = make(cfg)"
    ),
    "default": between(DICT, "turn()", "def turn(d=cfg): | .d['rate'] = 2"),
    "starred": between(DICT, "turn(*[cfg])", "def turn(*ds): | .ds[0]['rate'] = 2"),
    "by keyword": between(DICT, "turn(d=cfg)", "def turn(**ds): | .ds['d']['rate'] = 2"),
    "many calls down": between(
        DICT,
        "f20(cfg)",
        "def f0(d): | .d['rate'] = 2" + "".join(f" | def f{n + 1}(d): | .f{n}(d)" for n in range(20)),
    ),
    "operator": between(DICT, "operator.setitem(cfg, 'rate', 2)"),
    "through globals": between(DICT, "globals()['cfg']['rate'] = 2"),
    "values": between(NESTED, "for group in cfg.values(): | .group['rate'] *= 2"),
    "items": between(NESTED, "for _, group in cfg.items(): | .group['rate'] *= 2"),
    "get": between(NESTED, "cfg.get('a').clear()"),
    "the item's own name": between(NESTED, "inner['rate'] = 2"),
    "an item put in later": between(NESTED, "new['rate'] = 2", "new = {'rate': 1} | cfg['a'] = new"),
    "shallow copy": between(NESTED, "dict(cfg)['a']['rate'] = 2"),
    "list +=": between(LIST, "same += [2.0]", "same = edges"),
    "shuffle": between(LIST, "random.shuffle(edges)"),
    "del": between(LIST, "del edges[0]"),
    "view": between(ARRAY, "row[:] = 1", "row = table[0, :]"),
    "transposed": between(ARRAY, "table.T[0] = 1"),
    "reshaped": between(ARRAY, "flat[0] = 1", "flat = table.reshape(-1)"),
    "out": between(ARRAY, "np.add(table, 1, out=table)"),
    "viewed base": "base = np.zeros(9) | table = base[:3] | def step(x): | .return x * table"
    " | step(1) | base += 1 | step(1)",
    "stored": between(OPTIONS, "args.rate = 2"),
    "setattr": between(OPTIONS, "setattr(args, 'rate', 2)"),
    "vars": between(OPTIONS, "vars(args)['rate'] = 2"),
    "__dict__": between(OPTIONS, "args.__dict__.update(rate=2)"),
    "rebound": between(NUMBER, "rate = 2"),
    "rebound by a callee": between(NUMBER, "turn()", "def turn(): | .global rate | .rate = 2"),
    "rebound by name": between(NUMBER, "globals()['rate'] = 2"),
    "next iteration": f"{DICT} | for i in sys.argv: | .cfg['rate'] = i | .step(1)",
    "second call": f"{DICT} | def run(): | .cfg['rate'] += 1 | .step(1) | run() | run()",
    "comprehension": f"{DICT} | def run(): | .cfg['rate'] += 1 | .step(1) | [run() for _ in sys.argv]",
    "generator": between(DICT, "next(turns)", "def turn(): | .cfg['rate'] = 2 | .yield | turns = turn()"),
    "called by another name": f"{DICT} | fast = step | fast(1) | cfg['rate'] = 2 | fast(1)",
    "built again": f"{NET} | net = Net() | for _ in sys.argv: | .net.build() | .net.step(1)",
    "a constructor changes what it is given": between(
        DICT, "Box(cfg)", "class Box: | .def __init__(self, d): | ..self.d = d | ..self.d['rate'] = 2"
    ),
    "inside the loop": "cfg = {'rate': 1} | same = cfg | for i in sys.argv: | .tf.exp(cfg['rate']) | .same.clear()",
}
NOT_KNOWN = {
    "unknown function": between(DICT, "other_library.tune(cfg)"),
    "kept by a library": between(DICT, "other_library.tick()", "other_library.register(cfg)"),
    "unknown function on an array": between(ARRAY, "other_library.scale(table)"),
    "array in a library's object": between(ARRAY, "tuner.advance()", "tuner = other_library.Tuner(table)"),
    "bound method": between(LIST, "push(2.0)", "push = edges.append"),
    "partial": between(DICT, "turn(2)", "turn = functools.partial(operator.setitem, cfg, 'rate')"),
    "partial of our own": between(
        DICT, "turn()", "def f(d): | .d['rate'] = 2 | turn = functools.partial(f, cfg)"
    ),
    "mapped": between(NESTED, "list(map(lambda group: group.clear(), cfg.values()))"),
    "unknown callback": between(DICT, "hook(cfg)", "hook = other_library.hook()"),
    "computed attribute": between(OPTIONS, "setattr(args, sys.argv[1], 2)"),
    "parsed into": between(OPTIONS, "argparse.ArgumentParser().parse_args(namespace=args)"),
    "exec": between(NUMBER, "exec(sys.argv[1])"),
    "own module": between(NUMBER, "setattr(sys.modules[__name__], sys.argv[1], 2)"),
    "registered": "cfg = {'rate': 1} | @other_library.task | def step(x): | .return x * cfg['rate']"
    " | other_library.run() | cfg['rate'] = 2 | other_library.run()",
    "made from a table": "class Net: | .def __init__(self, d): | ..self.d = d | .def step(self, x):"
    " | ..return x * self.d['rate'] | cfg = {'rate': 1} | net = {'a': Net}['a'](cfg)",
}
STEADY = {
    "only read": between(DICT, "print(cfg, len(cfg), sorted(cfg), f'{cfg}', cfg.get('rate'), 'a' in cfg)"),
    "another key": between(DICT, "cfg['epoch'] = 2 | cfg['sizes'].append(2) | cfg.update(epoch=3)"),
    "before the first call": between(DICT, "pass", "cfg['rate'] = 2"),
    "set up by a callee": between(DICT, "pass", "def turn(d): | .d['rate'] = 2 | turn(cfg) | turn(cfg)"),
    "set up in main": f"{DICT} | def main(): | .cfg['rate'] = 2 | .for _ in sys.argv: | ..step(1) | main()",
    "after the last call": f"{DICT} | step(1) | step(1) | cfg.clear() | other_library.report(cfg)",
    "on another branch": f"{DICT} | if sys.argv: | .step(1) | else: | .cfg.clear()",
    "copied": between(DICT, "mine = dict(cfg) | mine['rate'] = 2 | mine = {**cfg} | mine.clear()"),
    "its neighbour in a tuple": between(DICT, "b.clear()", "def two(): | .return cfg, {} | a, b = two()"),
    "its neighbour in a list": between(DICT, "log.append(cfg) | log.clear()", "log = []"),
    "a number from it": between(LIST, "first = edges[0] | first *= 2 | other_library.log(edges[0])"),
    "read by a callee": between(
        LIST, "show(edges)", "def show(items): | .for item in items: | ..print(item)"
    ),
    "sliced list": between(LIST, "rest = edges[1:] | rest.append(2.0)"),
    "array arithmetic": between(
        ARRAY, "scaled = table * 2 | scaled[0] = 1 | mine = table.copy() | mine += 1"
    ),
    "fancy index": between(ARRAY, "rows = table[[0, 1]] | rows += 1"),
    "array shown to a library first": between(ARRAY, "pass", "other_library.plot(table)"),
    "another object's attributes": between(OPTIONS, "setattr(argparse.Namespace(), sys.argv[1], 2)"),
    "attributes read": between(OPTIONS, "print(vars(args), args.__dict__)"),
    "constructor": f"{NET.partition(' | .def build')[0]} | for _ in sys.argv: | .Net().step(1)",
    "completed before use": f"{NET} | for _ in sys.argv: | .net = Net() | .net.build() | .net.rate = 3 | .net.step(1)",
    "a new graph for each value": "for rate in sys.argv: | .def step(x): | ..return x * rate | .step(1)",
    "bound twice before the closure": "def make(a): | .a = a * 2 | .return lambda x: x * a | f = make(1)"
    " | def step(x): | .return f(x) | step(1) | make(2) | step(1)",
    "outside the loop": "cfg = {'rate': 1} | def turn(): | .cfg.clear() | turn()"
    " | for i in sys.argv: | .tf.exp(cfg['rate']) | turn()",
}


@pytest.mark.parametrize("text", CHANGES.values(), ids=CHANGES)
def test_changes(text):
    assert verdict(text).answer is Answer.CHANGES


@pytest.mark.parametrize("text", NOT_KNOWN.values(), ids=NOT_KNOWN)
def test_not_known(text):
    assert verdict(text).answer is Answer.NOT_KNOWN


@pytest.mark.parametrize("text", STEADY.values(), ids=STEADY)
def test_steady(text):
    found = verdict(text)
    assert found.answer is Answer.STEADY, found.site[0].brief(found.site[1])


def test_the_verdict_names_the_write_or_the_escape():
    for late in ("same['rate']", "other_library.tune(same)"):
        module, node = verdict(between(DICT, f"{late}{' = 2' * late.endswith(']')}", "same = cfg")).site
        assert module.text_of(node) == late


SETTINGS = "cfg = {'rate': 0.1} | rate = 0.1"
READER = "import settings | def step(x): | .return x * settings.cfg['rate'] * settings.rate"


@pytest.mark.parametrize(
    "turn",
    [
        "from settings import cfg as mine | def turn(): | .mine['rate'] = 2",
        "from settings import * | def turn(): | .cfg['rate'] = 2",
        "import settings as s | def turn(): | .s.cfg.clear()",
        "import settings | def put(m): | .m.rate = 2 | def turn(): | .put(settings)",
        "import settings | def put(m): | .m.cfg['rate'] = 2 | def turn(): | .put(settings)",
        "def turn(): | .import overrides",
    ],
)
def test_another_module_changes_it(turn):
    others = {"settings": SETTINGS, "tuning": turn}
    if "overrides" in turn:
        others["overrides"] = "import settings | settings.rate = 2"
    assert verdict(between(READER, "tuning.turn()", "import tuning"), **others).answer is Answer.CHANGES
    assert verdict(between(READER, "pass", "import tuning | tuning.turn()"), **others).answer is Answer.STEADY


def test_an_importer_runs_the_step_from_a_table():
    job = "import steps | for _ in sys.argv: | .steps.TABLE['a'](1) | .steps.cfg['rate'] = 2"
    assert verdict(job, steps=f"{DICT} | TABLE = {{'a': step}}").answer is not Answer.STEADY


def test_the_limit_of_a_search_is_not_known(monkeypatch):
    text = between(DICT, "print(c)", "a = cfg | b = a | c = b")
    assert verdict(text).answer is Answer.STEADY
    monkeypatch.setattr(search, "MAX_LEADS", 3)
    assert verdict(text).answer is Answer.NOT_KNOWN
