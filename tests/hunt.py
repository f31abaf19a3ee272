"""Look for wrong conversions among many generated programs: python tests/hunt.py 2000

Every plan is accepted unverified, and the programs run in this process. Only where the two then differ does the real
`convert` run, to see whether its verification would have let the plan through.
"""

import argparse
import contextlib
import hashlib
import json
import os
import runpy
import sys
import tempfile
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from conftest import REPOSITORY, assert_same_text
from programs import program

from tfmigrate.analysis.state.scene import Setting
from tfmigrate.commands import sources, trials, workloads
from tfmigrate.commands.convert import convert
from tfmigrate.judge.rounds import Accepted, Rounds
from tfmigrate.judge.runner import Version
from tfmigrate.options import Options
from tfmigrate.results import Coverage
from tfmigrate.trial import workload
from tfmigrate.trial.server import Servers

BATCH = 250


class Unverified(Rounds):
    def _verified(self, shortlists):
        return [Accepted(shortlist.variants[0], None, Coverage()) for shortlist in shortlists]


@contextlib.contextmanager
def written(files):
    with tempfile.TemporaryDirectory() as folder:
        for name, text in files.items():
            Path(folder, name).write_text(text)
        yield Path(folder).resolve()


def options_for(root):
    return Options.of(root=root, cwd=root, paths=(root,), runs=("python job.py",), min_speedup=0)


def planned(files, servers):
    with written(files) as root:
        options = options_for(root)
        loaded = sources.load(options.inputs)
        runs = workloads.choose(options.inputs, options.running, options.dialogue, loaded)
        with trials.observed(options, Version(loaded.project), runs, loaded.targets, servers) as runner:
            rounds = Unverified(
                runner, options.choice, loaded.targets, Setting(("job.py",)), frozenset(), None
            )
            rounds.run()
            return {path: module.text for path, module in rounds.project.modules.items()}


def converted(files, servers):
    with written(files) as root:
        return files | {
            change.path: change.after.decode() for change in convert(options_for(root), servers).files
        }


def output(root, *arguments):
    """What the script prints, through Python or TensorFlow, and the class of its error."""
    import tensorflow as tf

    saved = os.dup(1), sys.stdout, sys.argv, list(sys.path), tf.keras.backend.epsilon()
    with tempfile.TemporaryFile("w+") as log:
        os.dup2(log.fileno(), 1)
        sys.stdout = open(1, "w", closefd=False)  # noqa: SIM115
        sys.argv, sys.path[0] = ["job.py", *arguments], str(root)
        try:
            runpy.run_path(str(root / "job.py"), run_name="__main__")
        except Exception as error:
            print(f"failed: {str(error)[-300:]}")
        finally:
            sys.stdout.flush()
            os.dup2(saved[0], 1)
            os.close(saved[0])
            sys.stdout, sys.argv, sys.path[:] = saved[1:4]
            tf.keras.backend.set_epsilon(saved[4])
            sys.modules.pop("knobs", None)
        log.seek(0)
        return log.read()


def outputs(files):
    """Programs are seeded, so what one printed in an earlier hunt still holds."""
    known = Path(
        tempfile.gettempdir(),
        "tfmigrate-hunt",
        hashlib.sha256(repr(sorted(files.items())).encode()).hexdigest(),
    )
    if not known.exists():
        with written(files) as root:
            printed = [output(root), output(root, "other")]
        known.parent.mkdir(exist_ok=True)
        known.write_text(json.dumps(printed))
    return json.loads(known.read_text())


def difference(got, want):
    for mode, new, old in zip(("seen", "unseen"), got, want, strict=True):
        try:
            assert_same_text(new, old)
        except (AssertionError, ValueError):
            pairs = zip([*new.splitlines(), ""], [*old.splitlines(), ""], strict=False)
            first = next(pair for pair in pairs if pair[0] != pair[1])
            return f"{mode}: {new[new.index('failed: ') :] if 'failed: ' in new else first}"
    return None


def verdict(seed, servers):
    files = program(seed)
    want = outputs(files)
    if any("failed: " in text for text in want):
        return "invalid", ""
    texts = planned(files, servers)
    if texts == files:
        return "left alone", ""
    how = difference(outputs(texts), want)
    if how is None:
        return "converted", ""
    texts = converted(files, servers)
    if wrong := difference(outputs(texts), want):
        return "WRONG", wrong
    return "left alone" if texts == files else "converted", f"only verification caught it, {how}"


def hunt(seeds):
    os.environ["TFMIGRATE_TRACEBACK"] = "1"
    counts = Counter()
    with Servers() as servers:
        servers.for_workload(workload.parse("python -m this", REPOSITORY))
        for seed in seeds:
            try:
                word, detail = verdict(seed, servers)
            except Exception as error:
                word, detail = "FAILED", repr(error)
            counts[word] += 1
            if detail:
                print(seed, word, " ".join(detail.split())[:400], flush=True)
    return counts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", type=int)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--jobs", type=int, default=2)
    options = parser.parse_args()
    seeds = range(options.first, options.first + options.count)
    size = min(BATCH, -(-options.count // options.jobs))
    batches = [seeds[start : start + size] for start in range(0, len(seeds), size)]
    # TensorFlow keeps something of every trace, so each batch gets a new process.
    with ProcessPoolExecutor(options.jobs, get_context("spawn"), max_tasks_per_child=1) as pool:
        counts = sum(pool.map(hunt, batches), Counter())
    print(", ".join(f"{count} {word}" for word, count in counts.most_common()))
    return int(bool(counts["WRONG"] or counts["FAILED"]))


if __name__ == "__main__":
    sys.exit(main())
