"""The ways to repair a `tf.function` that has a bug, or the reason why there is none."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from tfmigrate.analysis.state import graphs
from tfmigrate.analysis.state.region import Region
from tfmigrate.analysis.state.scene import Setting
from tfmigrate.plan import causes, existing, selection, variants
from tfmigrate.results import Finding
from tfmigrate.rewrite import undecorate
from tfmigrate.rewrite.edit import Unwritable
from tfmigrate.rewrite.plans import Plan
from tfmigrate.rewrite.revision import Revision


def plans(region: Region, setting: Setting, targets: Sequence[str]) -> list[Plan]:
    """The first is there even if it repairs nothing, for its findings."""
    # Two faulty graphs may share a helper, and neither repair can wait for the other.
    setting = replace(setting, in_faulty_graphs=frozenset())
    found = variants.untimed(region, setting)
    if not any(plan.modules for plan in found) and (inner := _further_in(region, setting, targets)):
        found.append(inner)
    return found


def refusal(plan: Plan) -> Finding:
    """The reason to give, if the first of those plans has no edit."""
    region = plan.region
    message = "Analysis found nothing that could move out of the graph, or be written another way."
    fallback = Finding(region.place, region.name, "differs", message)
    of_the_graph = existing.why_it_stays_on(region) or existing.why_it_stays_whole(region)
    return of_the_graph or next(iter(causes.ranked(plan.findings)), fallback)


def _further_in(region: Region, setting: Setting, targets: Sequence[str]) -> Plan | None:
    """The function becomes plain Python, and the graph goes to the costliest loop or callee that can have one."""
    if not graphs.of(region) or existing.why_it_stays_on(region) or existing.why_it_stays_whole(region):
        return None
    edit = undecorate.to_plain_def(region)
    try:
        plain = Revision(region).after([edit] if edit else []).region
    except Unwritable:
        return None
    inside = selection.reach(plain) - {region.key}
    for part in selection.hot_regions(plain.analysis, targets):
        if part.key in inside and not graphs.of(part) and (plan := variants.plainest(part, setting)).edited:
            label = f"moved the graph into {part.name}"
            covered = plan.covered | {part.key}
            return replace(plan, region=region, labels=(label, *plan.labels), covered=covered, findings=())
    return None
