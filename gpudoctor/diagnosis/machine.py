"""From a machine's snapshot to its findings."""

from gpudoctor import checks
from gpudoctor.diagnosis import frameworks, nccl, xid
from gpudoctor.diagnosis.acquittal import acquit_machine
from gpudoctor.diagnosis.ranking import rank
from gpudoctor.diagnosis.selection import Selection
from gpudoctor.model.errors import InputError, suggestion
from gpudoctor.model.finding import Finding, skipped, undecided
from gpudoctor.model.snapshot import Snapshot, depth

# The checks in this layer are those that need the log reader, for what a worker or the kernel printed.
ALL_CHECKS = (*checks.CHECKS, *xid.CHECKS, *nccl.CHECKS, *frameworks.CHECKS)


def select_checks(only: str | None, skip: str | None) -> Selection:
    """From comma-separated ids."""
    return Selection(
        None if only is None else _check_ids("--only", only),
        frozenset() if skip is None else _check_ids("--skip", skip),
    )


def _check_ids(option: str, text: str) -> frozenset[str]:
    ids = [check.id for check in ALL_CHECKS]
    names = [name.strip() for name in text.split(",")]
    for name in names:
        if name not in ids:
            hint = suggestion(name, ids, f"the checks are {', '.join(ids)}")
            raise InputError(f"{option}: there is no check {name!r}; {hint}")
    return frozenset(names)


def judge_machine(snapshot: Snapshot, selection: Selection) -> list[Finding]:
    """Every selected check's findings, ranked and folded."""
    if snapshot.host.system not in ("Linux", None):
        reason = f"gpudoctor examines only Linux and WSL2 machines, and this is {snapshot.host.system}"
        return [
            undecided("platform", reason, fix=["Explain the job's log instead\ngpudoctor explain log.txt"])
        ]
    findings = []
    for check in ALL_CHECKS:
        is_gathered = depth(check.level) <= depth(snapshot.level)
        if not selection.includes(check.id):
            if check.id in selection.skip and is_gathered:
                findings.append(skipped(check.id, "left out by --skip"))
        elif is_gathered:
            findings.extend(check.judge(snapshot))
        elif selection.only:
            findings.append(undecided(check.id, f"it needs --level {check.level}"))
    if snapshot.cut_short:
        findings.append(undecided("examination", f"it did not finish: {snapshot.cut_short}"))
    ranked = rank(findings)
    acquit_machine(ranked)
    return ranked
