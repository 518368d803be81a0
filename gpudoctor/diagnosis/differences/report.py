"""The answer of `diff`."""

import shlex
from collections import defaultdict

from gpudoctor.diagnosis.differences.comparison import (
    Cohort,
    Values,
    cohorts,
    differing_traits,
    is_unique_to_each,
)
from gpudoctor.diagnosis.differences.profile import Profile
from gpudoctor.diagnosis.differences.traits import rank_and_label
from gpudoctor.model.causes import CAUSES
from gpudoctor.model.diff_report import ComparedMachine, Difference, DiffReport, Group, Variant
from gpudoctor.model.finding import Evidence, Finding, fault, passed, skipped, undecided
from gpudoctor.model.report import verdict
from gpudoctor.model.wording import first_few

_ID = "diff"
_CAUSE = "machines-differ"
_MOST_FOR_A_PAIR, _MOST_FOR_A_GROUP = 40, 8


def compare(profiles: list[Profile]) -> DiffReport:
    names = _names(profiles)
    columns = differing_traits(profiles)
    unique = [key for key, values in columns.items() if is_unique_to_each(values)]
    found = cohorts({key: values for key, values in columns.items() if key not in unique}, len(profiles))
    findings = [
        _finding(cohort, found[cohort.baseline], names, profiles)
        for cohort in found
        if cohort.baseline is not None
    ]
    findings.sort(key=lambda finding: not finding.notes)  # those with a fault of their own come first
    findings += [
        undecided(_ID, f"the snapshot of {name} is incomplete: {profile.cut_short}")
        for name, profile in zip(names, profiles, strict=True)
        if profile.cut_short
    ]
    if len(found) == 1:
        findings.append(
            passed(_ID, f"the {len(profiles)} machines are alike in all that their snapshots tell")
        )
    if unique:
        labels = first_few([rank_and_label(key)[1] for key in unique])
        findings.append(
            skipped(_ID, f"left out of the groups, since nearly each machine has its own: {labels}")
        )
    groups = [
        Group(
            [names[member] for member in cohort.members],
            cohort.odd,
            cohort.baseline,
            [] if cohort.baseline is None else cohort.differs_from(found[cohort.baseline]),
        )
        for cohort in found
    ]
    return DiffReport(
        command="diff",
        status=verdict(findings),
        findings=findings,
        machines=[ComparedMachine(name, profile.file) for name, profile in zip(names, profiles, strict=True)],
        differences=[_difference(key, values, names) for key, values in columns.items()],
        groups=groups,
        odd=[name for group in groups if group.odd for name in group.machines],
    )


def _names(profiles: list[Profile]) -> list[str]:
    hosts = {profile.host for profile in profiles if profile.host}
    by_host = len(profiles) > 2 and len(hosts) == len(profiles)
    return [profile.host if by_host and profile.host else profile.file for profile in profiles]


def _difference(key: str, values: Values, names: list[str]) -> Difference:
    holders = defaultdict(list)
    for name, value in zip(names, values, strict=True):
        if value is not None:
            holders[value].append(name)
    variants = sorted(
        (Variant(*pair) for pair in holders.items()), key=lambda variant: -len(variant.machines)
    )
    return Difference(key, rank_and_label(key)[1], variants)


def _finding(cohort: Cohort, baseline: Cohort, names: list[str], profiles: list[Profile]) -> Finding:
    keys = cohort.differs_from(baseline)
    these = first_few([names[member] for member in cohort.members])
    this = these if len(cohort.members) == 1 else f"these {len(cohort.members)}"
    that = names[baseline.members[0]] if len(baseline.members) == 1 else f"{len(baseline.members)} others"
    labels = [rank_and_label(key)[1] for key in keys]
    most, width = _MOST_FOR_A_PAIR if len(profiles) == 2 else _MOST_FOR_A_GROUP, max(len(this), len(that)) + 1
    evidence = [
        Evidence(label, f"{who + ':':<{width}} {side.values[key]}")
        for key, label in zip(keys[:most], labels, strict=False)
        for who, side in ((that, baseline), (this, cohort))
    ]
    faulty = [
        side.members[0] for side in (cohort, baseline) if profiles[side.members[0]].problems.keys() & keys
    ]
    notes = [
        f"{names[member]}: {text}"
        for member in faulty
        for key, text in profiles[member].problems.items()
        if key in keys
    ]
    fix = [
        f"Read about {names[member]}\ngpudoctor check --from {shlex.quote(profiles[member].file)}"
        for member in faulty
        if profiles[member].file.isprintable()
    ]
    verb = "differs" if len(cohort.members) == 1 else "differ"
    summary = f"{these} {verb} from {that} in: {first_few(labels)}"
    summary += " (--json lists all)" if len(keys) > most else ""
    host = profiles[cohort.members[0]].host if len(cohort.members) == 1 else None
    return fault(
        _ID, _CAUSE, summary, evidence=evidence, notes=notes, fix=[*fix, *CAUSES[_CAUSE].fix], host=host
    )
