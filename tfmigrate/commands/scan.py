"""`tfmigrate scan`: analysis alone."""

from __future__ import annotations

import gc

from tfmigrate.analysis.interpreter.interpret import Analysis
from tfmigrate.analysis.interpreter.observed import Observations
from tfmigrate.analysis.state.scene import Setting
from tfmigrate.commands import accepted, sources
from tfmigrate.options import Inputs
from tfmigrate.plan import bugs, outlook, selection, switched_off
from tfmigrate.results import Survey


def scan(inputs: Inputs, strict: bool = False, baseline: accepted.Request | None = None) -> Survey:
    # Nearly everything that is made here lives to the end, so collecting would only walk it again and again.
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        loaded = sources.load(inputs)
        survey = _survey(inputs, loaded, strict)
        return accepted.of_survey(survey, baseline, loaded.targets) if baseline else survey
    finally:
        if was_collecting:
            gc.enable()


def _survey(inputs: Inputs, loaded: sources.Sources, strict: bool) -> Survey:
    setting = Setting(ignored=inputs.ignored)
    analysis = Analysis(loaded.project, Observations(), is_survey=True)
    errors, suspicions = bugs.distinct(sources.faults(inputs, loaded, analysis))
    candidates, blocked = outlook.of(selection.unobserved_regions(analysis, loaded.targets), setting)
    blocked = (*switched_off.findings(loaded.project, loaded.targets), *blocked)
    skipped = tuple(loaded.warnings)
    return Survey(
        candidates, blocked, errors, skipped, len(loaded.targets), suspicions, strict, skipped=len(skipped)
    )
