"""Look for wrong conversions among many generated programs: python tests/hunt.py 2000

One in four has state that changes late (`programs.py`), one has Python under its tape (`crossings.py`), and the
others meet an edge (`edges.py`). One of each region's plans is drawn and accepted unverified, and the programs run in
this process. Only where the two then differ does the real `convert` run, with the same levers, to see whether its
verification would have let the plan through.
"""

import argparse
import contextlib
import hashlib
import json
import os
import random
import runpy
import sys
import tempfile
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import crossings
import edges
import programs
from conftest import REPOSITORY, assert_same_text, chosen

from tfmigrate.analysis.state.region import Region
from tfmigrate.analysis.state.scene import Setting
from tfmigrate.commands import sources, trials, workloads
from tfmigrate.commands.convert import convert
from tfmigrate.judge import sites
from tfmigrate.judge.rounds import Rounds
from tfmigrate.judge.runner import Version
from tfmigrate.judge.shortlists import Brief
from tfmigrate.options import Options
from tfmigrate.plan import variants
from tfmigrate.results import Coverage
from tfmigrate.trial import workload
from tfmigrate.trial.server import Servers

BATCH = 125
FAILED = "failed: "


class Untimed(Brief):
    def needs_timing(self, standing, region):
        return False


class Unverified(Rounds):
    """Any plan that would be timed could win on some machine."""

    choose = random.Random()

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self._brief = Untimed(**vars(self._brief))

    def _proofs(self, winners):
        for own in winners:
            own.variants = [self.choose.choice(own.variants)]
        return dict.fromkeys(winners, Coverage())

    def _with_sequel(self, item):
        standing, levers = self.standing, self._brief.levers
        region = Region.find(standing.analysis(), item.plan.region.key)
        found = [
            sequel.plan
            for lever in (levers if region and not standing.unrepaired else ())
            for sequel in variants.sequels(item.plan, region, standing.setting, levers, lever)
        ]
        if sequel := self.choose.choice([None, *found]):
            standing.project = sequel.project
        return replace(item, sequel=sequel)


def program(seed):
    """The text of each file, and the argument of each unseen run."""
    if seed % 4 == 0:
        return programs.program(seed), ["other"]
    return crossings.program(seed) if seed % 4 == 1 else edges.program(seed)


@contextlib.contextmanager
def written(files):
    with tempfile.TemporaryDirectory() as folder:
        for name, text in files.items():
            Path(folder, name).write_text(text)
        yield Path(folder).resolve()


def options_for(root):
    return Options.of(root=root, cwd=root, paths=(root,), runs=("python job.py",))


def planned(files, seed, servers):
    """The new text of each file, and the choices that led to it."""
    with written(files) as root:
        options = options_for(root)
        loaded = sources.load(options.inputs)
        runs = workloads.choose(options.inputs, options.running, options.dialogue, loaded)
        with trials.observed(options, Version(loaded.project), runs, loaded.targets, servers) as runner:
            rounds = Unverified(
                runner, options.choice, loaded.targets, Setting(("job.py",)), frozenset(), None
            )
            rounds.choose.seed(seed)
            rounds.run()
            choices = {
                sites.name_of(item.plan.region): chosen(
                    item.plan.levers, item.sequel.levers if item.sequel else ()
                )
                for item in rounds.standing.accepted
            }
            return {path: module.text for path, module in rounds.standing.project.modules.items()}, choices


def converted(files, choices, servers):
    with written(files) as root:
        outcome = convert(options_for(root), servers, choices)
        return files | {change.path: change.after.decode() for change in outcome.files}


def output(root, *arguments):
    """What the script prints, through Python or TensorFlow, and its error."""
    import tensorflow as tf

    saved = os.dup(1), sys.stdout, sys.argv, list(sys.path), tf.keras.backend.epsilon()
    with tempfile.TemporaryFile("w+") as log:
        os.dup2(log.fileno(), 1)
        sys.stdout = open(1, "w", closefd=False)  # noqa: SIM115
        sys.argv, sys.path[0] = ["job.py", *arguments], str(root)
        try:
            runpy.run_path(str(root / "job.py"), run_name="__main__")
        except Exception as error:
            print(f"{FAILED}{str(error)[-300:]}")
        finally:
            sys.stdout.flush()
            os.dup2(saved[0], 1)
            os.close(saved[0])
            sys.stdout, sys.argv, sys.path[:] = saved[1:4]
            tf.keras.backend.set_epsilon(saved[4])
            sys.modules.pop("knobs", None)
        log.seek(0)
        return log.read()


def outputs(files, unseen):
    """By run. Programs are seeded, so what one printed in an earlier hunt still holds."""
    known = Path(
        tempfile.gettempdir(),
        "tfmigrate-hunt",
        hashlib.sha256(repr((sorted(files.items()), unseen)).encode()).hexdigest(),
    )
    if not known.exists():
        with written(files) as root:
            printed = {"seen": output(root)} | {argument: output(root, argument) for argument in unseen}
        known.parent.mkdir(exist_ok=True)
        known.write_text(json.dumps(printed))
    return json.loads(known.read_text())


def difference(got, want):
    """Where the original fails, the other has to fail at the same point, in whatever words."""
    for run, old in want.items():
        new = got[run]
        try:
            assert_same_text(*("".join(text.partition(FAILED)[:2]) for text in (new, old)))
        except (AssertionError, ValueError):
            if FAILED in new:
                return f"{run}: {new[new.index(FAILED) :]}"
            pairs = zip([*new.splitlines(), ""], [*old.splitlines(), ""], strict=False)
            return f"{run}: {next(pair for pair in pairs if pair[0] != pair[1])}"
    return None


def verdict(seed, servers, keep):
    files, unseen = program(seed)
    want = outputs(files, unseen)
    if FAILED in want["seen"]:
        return "invalid", ""
    texts, choices = planned(files, seed, servers)
    if texts == files:
        return "left alone", ""
    how = difference(outputs(texts, unseen), want)
    if how is None:
        return "converted", ""
    texts = converted(files, choices, servers)
    if wrong := difference(outputs(texts, unseen), want):
        if keep:
            (keep / f"{seed}.py").write_text(files["job.py"])
            (keep / f"{seed}.converted.py").write_text(texts["job.py"])
        return "WRONG", wrong
    return "left alone" if texts == files else "converted", f"only verification caught it, {how}"


def hunt(seeds, keep):
    os.environ["TFMIGRATE_TRACEBACK"] = "1"
    counts = Counter()
    with Servers() as servers:
        servers.for_workload(workload.parse("python -m this", REPOSITORY))
        for seed in seeds:
            try:
                word, detail = verdict(seed, servers, keep)
            except Exception as error:
                word, detail = "FAILED", repr(error)
            counts[word] += 1
            if detail:
                print(seed, word, " ".join(detail.split())[:400], flush=True)
    return counts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", type=int, nargs="?", default=0)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--seeds", type=int, nargs="+", help="these, in place of a range")
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--keep", type=Path, help="a folder for each wrong program and its conversion")
    options = parser.parse_args()
    seeds = options.seeds or range(options.first, options.first + options.count)
    if not seeds:
        parser.error("give a count, or --seeds")
    if options.keep:
        options.keep.mkdir(parents=True, exist_ok=True)
    size = min(BATCH, -(-len(seeds) // options.jobs))
    batches = [seeds[start : start + size] for start in range(0, len(seeds), size)]
    # TensorFlow keeps something of every trace, so each batch gets a new process.
    with ProcessPoolExecutor(options.jobs, get_context("spawn"), max_tasks_per_child=1) as pool:
        counts = sum(pool.map(partial(hunt, keep=options.keep), batches), Counter())
    print(", ".join(f"{count} {word}" for word, count in counts.most_common()))
    return int(bool(counts["WRONG"] or counts["FAILED"]))


if __name__ == "__main__":
    sys.exit(main())
