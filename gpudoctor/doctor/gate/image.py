"""Whether an image's environment will run on a target, judged where there is no GPU."""

from collections import Counter

import msgspec

from gpudoctor.checks import environment
from gpudoctor.checks.environment.cuda_compat import compat_fit
from gpudoctor.diagnosis.machine import judge_machine
from gpudoctor.diagnosis.selection import Selection
from gpudoctor.doctor.examination import driver as driver_stages
from gpudoctor.doctor.examination import environment as environment_stages
from gpudoctor.doctor.examination.schedule import Schedule
from gpudoctor.doctor.gate.target import Target
from gpudoctor.model.fact import known
from gpudoctor.model.finding import Finding, fault, passed
from gpudoctor.model.loader import CudaCompat
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.model.versions import parse_version

# The builder's own driver, if it has one, is never loaded.
SCHEDULE: Schedule = (
    (driver_stages.survey_host,),
    (environment_stages.identify,),
    (environment_stages.survey,),
)

# By any other rule it wins only for want of a rival, and the target's runtime will bring one.
_RULES_THAT_BEAT_THE_DRIVER = ("LD_PRELOAD", "ld.so.preload", "RPATH", "LD_LIBRARY_PATH", "RUNPATH")


def judge_image(snapshot: Snapshot, target: Target, selection: Selection) -> list[Finding]:
    """`snapshot` is the image on the target."""
    static = {check.id for check in environment.CHECKS if check.level == "static"}
    selection = Selection(frozenset(static if selection.only is None else selection.only), selection.skip)
    copies = snapshot.environment.cuda_compat
    forced = next((copy for copy in copies if copy.wins and copy.rule in _RULES_THAT_BEAT_THE_DRIVER), None)
    findings = judge_machine(_with_winner(snapshot, forced), selection)
    rival = forced or max(
        copies, key=lambda copy: parse_version(copy.driver or copy.cuda or ""), default=None
    )
    # No runtime puts a cuda-compat first that is older than the driver.
    if rival and (forced or compat_fit(snapshot, rival) != "older-than-driver"):
        otherwise = judge_machine(_with_winner(snapshot, None if forced else rival), selection)
        findings += _other_outcome(findings, otherwise, rival, is_forced=bool(forced))
    return [_target_finding(snapshot, target), *findings]


def _with_winner(snapshot: Snapshot, winner: CudaCompat | None) -> Snapshot:
    replace = msgspec.structs.replace
    copies = [replace(copy, wins=copy is winner) for copy in snapshot.environment.cuda_compat]
    driver = snapshot.driver
    if winner and winner.cuda and compat_fit(snapshot, winner) == "allowed":
        driver = replace(driver, cuda_version=known(winner.cuda, winner.path))
    return replace(snapshot, driver=driver, environment=replace(snapshot.environment, cuda_compat=copies))


def _other_outcome(
    findings: list[Finding], otherwise: list[Finding], copy: CudaCompat, *, is_forced: bool
) -> list[Finding]:
    """The container's runtime has the last word on which libcuda wins, so the other outcome is told too."""
    if is_forced:
        where = f"where the image's cuda-compat ({copy.path}) loses"
        when = "that happens if the runtime puts the host's libraries first, as Apptainer's --nv does"
    else:
        where = f"where the image's cuda-compat ({copy.path}) wins"
        when = (
            "that happens if the runtime enables it, as the NVIDIA Container Toolkit does on an older driver"
        )
    failures = {finding.cause: finding for finding in findings if finding.status == "fail"}
    other_failures = {finding.cause: finding for finding in otherwise if finding.status == "fail"}
    for cause, finding in failures.items():
        if cause not in other_failures:
            finding.notes = [*finding.notes, f"this does not fail {where}; {when}"]
    added = [
        msgspec.structs.replace(finding, status="warn", summary=f"{where}: {finding.summary}", notes=[when])
        for cause, finding in other_failures.items()
        if cause not in failures
    ]
    is_sound = not any(finding.status in ("fail", "unknown") for finding in otherwise)
    return [*added, passed("target", f"nothing fails {where}")] if is_sound else added


def _target_finding(snapshot: Snapshot, target: Target) -> Finding:
    if target.processor and snapshot.host.machine not in (None, target.processor):
        summary = f"this environment is for {snapshot.host.machine}, and the target is {target.processor}"
        fix = [f"Build the image for {target.processor}"]
        return fault("target", "library-corrupt", summary, fix=fix, scope="environment")
    kinds = Counter(gpu.name or f"compute capability {gpu.capability}" for gpu in target.gpus)
    driver = f"driver {target.driver.version.value or 'for CUDA ' + str(target.driver.cuda_version.value)}"
    return passed(
        "target", f"judged from its files for {driver} and {', '.join(kinds)}; nothing ran on a GPU"
    )
