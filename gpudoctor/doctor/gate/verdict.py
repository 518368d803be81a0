"""From a machine's findings and a policy to the report that a gate acts on."""

from collections.abc import Iterable, Iterator

import msgspec

from gpudoctor.diagnosis.machine import ALL_CHECKS
from gpudoctor.diagnosis.ranking import STATUS_ORDER
from gpudoctor.doctor.gate.policy import Ignore, Policy
from gpudoctor.doctor.gate.scopes import assign_scopes, unfolded
from gpudoctor.model.driver import Gpu, find_gpu
from gpudoctor.model.finding import Finding, undecided
from gpudoctor.model.report import Report, verdict
from gpudoctor.model.snapshot import Snapshot, depth

# These say that any check may be missing, so they count under every scope.
_WHOLE_RUN = ("examination", "platform")


def gate_report(
    snapshot: Snapshot, findings: list[Finding], policy: Policy, policy_name: str | None
) -> Report:
    findings = [*findings, *_unmet_requirements(snapshot, findings, policy)]
    findings = [each for finding in findings for each in _with_ignores(finding, policy.ignore, snapshot.gpus)]
    for finding in findings:
        if (
            finding.status == "skip"
            and finding.check in policy.require
            and not _has_run(finding.check, findings)
        ):
            finding.status, finding.summary = "unknown", f"the policy requires this check: {finding.summary}"
    assign_scopes(findings)
    findings = [each for finding in findings for each in unfolded(finding, policy.scopes)]
    findings.sort(key=lambda finding: (STATUS_ORDER.index(finding.status), bool(finding.ignored)))
    unfinished = [finding.check for finding in findings if finding.check in _WHOLE_RUN and policy.scopes]
    has_warning = any(finding.status == "warn" and not finding.ignored for finding in findings)
    return Report(
        command="check",
        status="fail" if policy.strict and has_warning else verdict(findings),
        findings=findings,
        gpus=snapshot.gpus,
        host=snapshot.host.name,
        taken_at=snapshot.taken_at,
        policy=policy_name,
        strict=policy.strict,
        fail_on=policy.scopes,
        required=list(dict.fromkeys([*policy.require, *unfinished])),
    )


def _flattened(findings: Iterable[Finding]) -> Iterator[Finding]:
    for finding in findings:
        yield finding
        yield from _flattened(finding.consequences)


def _has_run(check: str, findings: list[Finding]) -> bool:
    return any(
        each.check == check and each.status in ("pass", "warn", "fail") for each in _flattened(findings)
    )


def _unmet_requirements(snapshot: Snapshot, findings: list[Finding], policy: Policy) -> Iterator[Finding]:
    heard = {finding.check for finding in findings}
    for check in ALL_CHECKS:
        if check.id in policy.require and check.id not in heard and not _has_run(check.id, findings):
            is_too_deep = depth(check.level) > depth(snapshot.level)
            why = f"it needs --level {check.level}" if is_too_deep else "it did not run"
            yield undecided(check.id, f"the policy requires this check: {why}")


def _with_ignores(finding: Finding, ignores: list[Ignore], gpus: list[Gpu]) -> Iterator[Finding]:
    """What followed from an ignored finding stands by itself again, and counts unless it is ignored too."""
    reason = next((entry.reason for entry in ignores if _covers(entry, finding, gpus)), None)
    if reason is None:
        yield finding
        return
    yield msgspec.structs.replace(finding, status="warn", ignored=reason, consequences=[])
    for consequence in finding.consequences:
        yield from _with_ignores(consequence, ignores, gpus)


def _covers(entry: Ignore, finding: Finding, gpus: list[Gpu]) -> bool:
    if entry.cause != finding.cause:
        return False
    named = {gpu.index for name in entry.gpus if (gpu := find_gpu(gpus, str(name)))}
    return not entry.gpus or (bool(finding.gpus) and named.issuperset(finding.gpus))
