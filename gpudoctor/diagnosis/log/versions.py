"""Hold the versions in a log against the matrix, with the checks that judge a live machine."""

import msgspec

from gpudoctor.compat_matrix.architectures import target_name
from gpudoctor.diagnosis.log.case import Case
from gpudoctor.model.environment import Environment
from gpudoctor.model.finding import Finding
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.model.versions import format_version, parse_version
from gpudoctor.model.wording import listed


def judge_versions(snapshot: Snapshot) -> list[Finding]:
    if not (snapshot.driver.version.value or snapshot.driver.cuda_version.value or snapshot.gpus) and (
        snapshot.environment == Environment()
    ):
        return []
    from gpudoctor.checks import CHECKS  # slow to import, and most logs state no version

    findings = (finding for check in CHECKS if check.on_logs for finding in check.judge(snapshot))
    return [finding for finding in findings if finding.status in ("fail", "warn", "pass")]


def weigh_versions(case: Case, judged: list[Finding]) -> list[Finding]:
    """Let the checks settle or clear the case's suspects. Return the findings that it did not absorb."""
    left = []
    for finding in judged:
        is_open = (
            not case.is_stated and case.confidence == "possible" and "ran" not in case.circumstances.clues
        )
        could_be = finding.cause in case.suspects or (finding.status == "fail" and "unknown" in case.suspects)
        if finding.cause and finding.cause != case.suspects[0] and not (is_open and could_be):
            left.append(as_warning(finding))
        elif finding.cause:
            if is_open:
                case.settle(finding.cause, finding.summary)
            else:
                case.notes.append(finding.summary)
            quoted = {(item.source, item.line) for item in case.evidence}
            case.evidence += [item for item in finding.evidence if (item.source, item.line) not in quoted]
            case.fix += finding.fix
        else:
            left.append(finding)
    if all(finding.status == "pass" for finding in judged):
        _say_what_fits(case, {finding.check for finding in judged})
    return left


def as_warning(finding: Finding) -> Finding:
    """Versions that do not fit, in a log that shows GPU work or another cause."""
    return msgspec.structs.replace(finding, status="warn") if finding.status == "fail" else finding


def _say_what_fits(case: Case, passed: set[str]) -> None:
    snapshot, cuda = case.circumstances.snapshot, case.circumstances.cuda
    driver = snapshot.driver
    if not cuda or "cuda-runtime" not in passed or case.suspects[0].startswith(("driver", "cuda", "arch")):
        return
    name = (
        f"driver {driver.version.value}"
        if driver.version.value
        else f"a driver for CUDA {driver.cuda_version.value}"
    )
    targets = list(
        dict.fromkeys(target_name(parse_version(gpu.capability)) for gpu in snapshot.gpus if gpu.capability)
    )
    parts = [name, f"CUDA {format_version(cuda)}", *(targets if "architecture" in passed else [])]
    case.notes.append(f"ruled out: {listed(parts)} fit together")
    case.suspects = [cause for cause in case.suspects if cause != "driver-too-old"]
