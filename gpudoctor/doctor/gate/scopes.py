"""Whose concern each finding is, for --fail-on: a user's fault must not drain a node, nor hide the node's."""

from collections.abc import Collection

from gpudoctor.checks import driver, environment, hardware
from gpudoctor.diagnosis import frameworks, nccl, xid
from gpudoctor.model.causes import CAUSES
from gpudoctor.model.causes.cause import Scope
from gpudoctor.model.finding import Finding

_USE_THE_JOBS_LIBRARIES = {check.id for check in (*environment.CHECKS, *frameworks.CHECKS, *nccl.CHECKS)}
_NEED_A_GPU = {
    check.id for check in (*driver.CHECKS, *hardware.CHECKS, *xid.CHECKS, *frameworks.CHECKS, *nccl.CHECKS)
}


def assign_scopes(findings: list[Finding]) -> None:
    """A doubt is the concern of whoever kept the GPUs from its check, else of what that check examines."""
    obstacles = {
        finding.scope
        for finding in findings
        if finding.status == "fail" and finding.check in ("driver", "devices")
    }
    for finding in findings:
        if finding.status == "unknown" and finding.check in _NEED_A_GPU and len(obstacles) == 1:
            (finding.scope,) = obstacles
        elif finding.cause is None and finding.check in _USE_THE_JOBS_LIBRARIES:
            finding.scope = "environment"


def unfolded(root: Finding, counted: Collection[Scope]) -> list[Finding]:
    """The finding, after whatever counts, was folded under it, and is not known to follow from it."""
    if root.cause is None or root.scope in counted:
        return [root]
    freed = [
        each
        for each in root.consequences
        if each.scope in counted
        and each.cause not in CAUSES[root.cause].explains
        and not (each.scope == "node" and each.check in _USE_THE_JOBS_LIBRARIES)
    ]
    root.consequences = [each for each in root.consequences if each not in freed]
    return [*freed, root]
