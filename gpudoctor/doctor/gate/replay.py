"""Judging a saved snapshot, without taking what it never gathered for a pass."""

import msgspec

from gpudoctor.diagnosis.machine import ALL_CHECKS, judge_machine
from gpudoctor.diagnosis.selection import Selection
from gpudoctor.model.finding import Finding, undecided
from gpudoctor.model.saved_snapshot import SavedSnapshot
from gpudoctor.model.snapshot import Level, depth


def at_level(snapshot: SavedSnapshot, level: Level) -> SavedSnapshot:
    """It can be read at a lower level than it was taken at, but never a higher one."""
    return msgspec.structs.replace(snapshot, level=min(level, snapshot.level, key=depth))


def selection_of(snapshot: SavedSnapshot) -> Selection:
    only = None if snapshot.only_checks is None else frozenset(snapshot.only_checks)
    return Selection(only, frozenset(snapshot.skipped_checks))


def judge_saved(snapshot: SavedSnapshot, selection: Selection, level: Level) -> list[Finding]:
    taken, gaps = selection_of(snapshot), {}
    for check in ALL_CHECKS:
        if not selection.includes(check.id) or depth(check.level) > depth(level):
            continue
        if depth(check.level) > depth(snapshot.level):
            gaps[check.id] = f"it needs --level {check.level}, and the snapshot was taken at {snapshot.level}"
        elif not taken.includes(check.id):
            gaps[check.id] = "it was left out when the snapshot was taken"
    judged = judge_machine(snapshot, Selection(selection.only, selection.skip.union(gaps)))
    findings = [finding for finding in judged if finding.check not in gaps]
    return [*findings, *(undecided(check, reason) for check, reason in gaps.items())]
