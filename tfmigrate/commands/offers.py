"""What `convert` offers: the last results if they still hold, less the changes that the user turns down."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from tfmigrate.commands import cache
from tfmigrate.commands.convert import convert
from tfmigrate.options import Options
from tfmigrate.results import Outcome

_FROM_THE_CACHE = "Nothing has changed since these results were measured; --no-cache measures again."


def measured(options: Options, report: Path | None, use_cache: bool) -> Outcome:
    key = cache.key(options, report)
    if use_cache and (cached := cache.load(key)):
        return replace(cached, warnings=(*cached.warnings, _FROM_THE_CACHE))
    outcome = convert(options)
    cache.store(key, outcome)
    return outcome


def reviewed(options: Options, outcome: Outcome) -> Outcome:
    """If the user does not accept all, the rest is verified again without the others."""
    chosen = {conversion.id: conversion for conversion in options.dialogue.review(outcome.conversions)}
    if len(chosen) == len(outcome.conversions):
        return outcome
    if not chosen:
        return replace(outcome, conversions=(), files=(), costs=(), workloads=(), was_declined=True)
    return convert(options, chosen=chosen)
