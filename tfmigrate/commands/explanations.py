"""What `explain` and the rules page say. An example's "after" is what the planner makes of it."""

from __future__ import annotations

import textwrap

from tfmigrate.analysis.interpreter.interpret import Analysis
from tfmigrate.analysis.interpreter.observed import Observations
from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.program.project import Project
from tfmigrate.analysis.state.region import Region
from tfmigrate.analysis.state.scene import Setting
from tfmigrate.plan import variants
from tfmigrate.report.data import RuleText
from tfmigrate.rules import all_rules
from tfmigrate.rules.base import Rule
from tfmigrate.source import file

PREAMBLE = "import numpy as np\nimport tensorflow as tf\n\n"
# Reasons that come from a run, and not from a rule.
_VERDICTS = {
    "differs": (
        "The graph did not do what the eager code did",
        "The message names the first call and value that differed, or the line that failed. `--pdb` opens a debugger "
        "at a failure. If the difference is only rounding in an ill-conditioned step, raise `tolerance` in the config.",
    ),
    "not-faster": (
        "The graph was not clearly faster",
        "A call into a graph costs about as much as ten eager ops, and a few large ops gain nothing. Tracing also has to "
        "be repaid within the run. Give a workload of realistic length, or convert anyway with `--min-speedup 0`.",
    ),
    "not-reached": (
        "No workload ran the function",
        "Code that never ran cannot be verified. Add a `--run` that calls it.",
    ),
    "only-nan": (
        "Every call gave only NaN",
        "Any code turns NaN into NaN, so two versions that agree on nothing else have not been compared. Look for missing "
        "values in the data or a learning rate that diverges; `tf.debugging.enable_check_numerics()` finds the first NaN.",
    ),
    "runs-eagerly": (
        "Code that could be a graph is made to run eagerly",
        "`compile(run_eagerly=True)` and `tf.config.run_functions_eagerly(True)` turn graphs off. `convert` repairs what "
        "the graphs would get wrong, and takes the line out, unless it stands behind an option for debugging. `check` "
        "can compare nothing under such a line. With `--against` or `--changed`, it also fails a new one, and a function "
        "that has lost its `tf.function`.",
    ),
    "untraceable": (
        "TensorFlow could not trace the converted code",
        "It raised an error while making the graph, for a reason that no rule foresaw. The message names the line. "
        "The region is then planned again with that line in Python, for up to three such lines.",
    ),
    "unrepeatable": (
        "Two eager runs of the workload differ",
        "Seeds and clocks are pinned during verification, but threads, process ids, `os.urandom` and outside state are "
        "not. Give a workload that does without them.",
    ),
}


def summaries() -> dict[str, str]:
    return {name: rule.summary for name, rule in all_rules().items()} | {
        name: texts[0] for name, texts in _VERDICTS.items()
    }


def texts() -> dict[str, RuleText]:
    def more(name: str) -> str:
        return f"See `tfmigrate explain {name}`."

    return {
        name: RuleText(rule.summary, rule.reason, f"{rule.advice} {more(name)}")
        for name, rule in all_rules().items()
    } | {
        name: RuleText(summary, reason, f"{reason} {more(name)}")
        for name, (summary, reason) in _VERDICTS.items()
    }


def program(example: str) -> str:
    return PREAMBLE + textwrap.dedent(example).strip() + "\n"


def before(rule: Rule) -> str:
    return program(rule.example)


def after(rule: Rule) -> str:
    if rule.by_hand:
        return program(rule.by_hand)
    project = Project([Module(file.decode("example.py", before(rule).encode()))])
    region = Region.find(Analysis(project, Observations()), "example.py::step")
    assert region
    return variants.plainest(region, Setting(entry_scripts=("example.py",))).texts["example.py"]


def as_markdown(name: str) -> str:
    def paragraph(words: str) -> str:
        return textwrap.fill(words, 110, break_on_hyphens=False)

    if name in _VERDICTS:
        summary, reason = _VERDICTS[name]
        return f"## {name}\n\n{summary}.\n\n{paragraph(reason)}\n"
    rule = all_rules()[name]
    old, new = (f"```python\n{code.replace(PREAMBLE, '')}```" for code in (before(rule), after(rule)))
    parts = [f"## {name}", f"{rule.summary}.", paragraph(rule.reason), "Before:", old]
    parts += [
        "Repaired by hand:" if rule.by_hand else "After:",
        new,
        paragraph(f"Where there is no automatic repair: {rule.advice}"),
    ]
    return "\n\n".join(parts) + "\n"


def rules_page() -> str:
    lead = "# Rules\n\n`tfmigrate explain RULE` prints one section of this page. The examples have `tf` and `np` imported.\n"
    return "\n".join([lead, *map(as_markdown, summaries())])
