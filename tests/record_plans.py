"""Write the fixtures' observations and golden diffs again. Read `git diff fixtures/plans` afterwards."""

import argparse
import gzip
import json
import tempfile
from pathlib import Path

import replay

from tfmigrate.analysis.state import graphs
from tfmigrate.commands import sources, trials, workloads
from tfmigrate.judge import unmodelled
from tfmigrate.judge.runner import Version
from tfmigrate.options import Options
from tfmigrate.trial.server import Servers


def observe(text, servers):
    """One run with every graph eager, less the times, which differ from run to run."""
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder).resolve()
        (root / replay.ENTRY).write_text(text)
        options = Options.of(root=root, cwd=root, paths=(root / replay.ENTRY,))
        loaded = sources.load(options.inputs)
        runs = workloads.choose(options.inputs, options.running, options.dialogue, loaded)
        existing = graphs.existing(loaded.project, loaded.targets)
        eager = Version(loaded.project, frozenset(graph.function.ref for graph in existing))
        with trials.observed(options, eager, runs, loaded.targets, servers) as runner:
            observation = unmodelled.traced(runner, eager).baselines[0].observation
    blocks = [block | {"seconds": 0.0, "met_after": 0.0} for block in observation["blocks"]]
    return observation | {"seconds": 0.0, "lines": [], "blocks": blocks}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="of fixtures, without .py; default: all")
    parser.add_argument("--diffs-only", action="store_true", help="keep the observations that are stored")
    options = parser.parse_args()
    with Servers() as servers:
        for program in replay.PROGRAMS:
            if options.names and program.stem not in options.names:
                continue
            stored = replay.observation_file(program)
            if not (options.diffs_only and stored.exists()):
                data = json.dumps(observe(program.read_text(), servers), separators=(",", ":"))
                stored.write_bytes(gzip.compress(data.encode(), mtime=0))
            analysis = replay.analysed(
                {replay.ENTRY: program.read_text()}, replay.stored_observation(program)
            )
            replay.golden_file(program).write_text(replay.described(analysis))


if __name__ == "__main__":
    main()
