"""Say why a workload fails as it is, in the user's own lines."""

from __future__ import annotations

import re
from collections.abc import Iterator

from tfmigrate.analysis.program.project import Project
from tfmigrate.trial.launch import Trial
from tfmigrate.trial.workload import Workload

_MIXED_DTYPES = re.compile(
    r"expected to be a (\w+) tensor but is a (\w+) tensor|Cannot convert .* to EagerTensor of dtype|same dtype"
)
_MATMUL = re.compile(r"Matrix size-incompatible: In\[0\]: \[([\d,]+)\], In\[1\]: \[([\d,]+)\]")
_KERAS_2 = re.compile(
    r"Keras 3|keras.*has no attribute|module named 'keras\.|has no attribute '(reset_states|minimize|get_updates)'"
    r"|Argument\(s\) not recognized|Unrecognized keyword arguments|KerasTensor cannot be used"
)
_REFUSED = re.compile(r"Permission denied|Read-only file system|Value too large for defined data type")
_CONFINED = (
    "Trials may write only in their scratch copy, and not through its links. Use a path inside the project, or allow "
    'real writes to a folder: `writable = ["…"]` under [tool.tfmigrate] in pyproject.toml.'
)


def workload_failure(project: Project, workload: Workload, trial: Trial) -> str:
    assert trial.failure
    # A subprocess says why it failed only there.
    last_words = trial.tail("stderr", 600) if "CalledProcessError" in trial.failure.summary else ""
    is_refused = bool(_REFUSED.search(trial.failure.summary + last_words))
    how = "could not write where it wanted to" if is_refused else "fails as it is, before any conversion"
    if trial.failure.is_for_memory:
        return f"`{workload.command}` cannot be tried here: {trial.failure.summary}. Give it less data or a smaller batch."
    lines = [f"`{workload.command}` {how}:"]
    for path, number in trial.failure.frames[-3:]:
        module = project.modules[path]
        code = module.lines[number - 1].strip() if number <= len(module.lines) else ""
        lines.append(f"  {str(module.source.place(number)).removesuffix(':1')}  {code}")
    if trial.result and trial.result["error"]:
        lines += [f"    {name} is {what}" for name, what in trial.result["error"]["tensors"]]
    lines.append(f"  {trial.failure.summary}")
    if not trial.failure.frames:
        said = (trial.tail("stdout") if workload.is_pytest else trial.tail("stderr")).strip().splitlines()
        lines += [f"  | {line[:200]}" for line in said[-12:]]
    if workload.kind == "notebook":
        lines += dict.fromkeys(
            line for line in trial.tail("stderr").splitlines() if line.startswith("A magic")
        )
    return "\n".join([*lines, *([_CONFINED] if is_refused else _hints(trial.failure.summary))])


def _hints(summary: str) -> Iterator[str]:
    if _MIXED_DTYPES.search(summary):
        yield "TensorFlow does not mix dtypes. Convert one side with tf.cast, as in `tf.cast(b, a.dtype)`."
    elif sizes := _MATMUL.search(summary):
        columns, rows = sizes[1].split(",")[-1], sizes[2].split(",")[-2]
        yield f"The left side has {columns} columns and the right side {rows} rows; a matmul needs the two to be equal."
    elif _KERAS_2.search(summary):
        yield "This looks like Keras 2 code. Install tf-keras, and put TF_USE_LEGACY_KERAS=1 before the command."
    elif summary.startswith(("MlflowException", "CommError")) or "offline" in summary:
        yield "In trials, MLflow and W&B run offline. To read from a tracker's server, pass --allow-network HOST."
    elif summary.startswith("EOFError"):
        yield "Workloads have no standard input. Give it what it needs as arguments or in a file."
