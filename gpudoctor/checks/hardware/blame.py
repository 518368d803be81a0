"""What a wrong result, an error or a hang in our own kernels says about a card."""

import shlex
from collections.abc import Iterable

from gpudoctor.checks.hardware.advice import CALLS_FOR, remedy, run_without, tell_vendor
from gpudoctor.checks.hardware.cards import lost_gpus
from gpudoctor.compat_matrix.failures import cause_of_error, obstacle
from gpudoctor.model.driver import Gpu
from gpudoctor.model.experiment import FailedCall, WorkerRun
from gpudoctor.model.finding import Evidence, Finding, fault, undecided
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.model.stress import WrongData

_MOST_EXAMPLES = 4


def faulty_card(
    check: str,
    snapshot: Snapshot,
    gpu: Gpu,
    trouble: str,
    evidence: Iterable[Evidence] = (),
) -> Finding:
    """The verdict on a card that gave wrong answers to our own kernels."""
    bad = _failing_gpus(snapshot)
    notes = []
    if len(bad) == len(snapshot.gpus) > 1:
        notes.append("Every GPU fails, so suspect what they share first: the driver, the power or the board")
    elif len(snapshot.gpus) > 1:
        notes.append("gpudoctor's own kernels did this, so no job and no framework is to blame")
    return fault(
        check,
        "gpu-faulty",
        f"{gpu.describe()} {trouble}",
        evidence=evidence,
        notes=notes,
        fix=_steps_for_faulty(snapshot, gpu),
        gpus=[gpu.index],
    )


def _steps_for_faulty(snapshot: Snapshot, gpu: Gpu) -> list[str]:
    # By UUID where there is one, since running without the card renumbers the rest.
    again = "gpudoctor check --level deep"
    again = (
        f"CUDA_VISIBLE_DEVICES={shlex.quote(gpu.uuid)} {again}" if gpu.uuid else f"{again} --gpus {gpu.index}"
    )
    return [
        *run_without(snapshot, {gpu.index, *_failing_gpus(snapshot)}),
        f"Undo any overclocking, reboot, and test it again\n{again}",
        tell_vendor(snapshot, [gpu], "If it fails again, have the card replaced"),
    ]


def _failing_gpus(snapshot: Snapshot) -> set[int]:
    hardware = snapshot.hardware
    return {
        *lost_gpus(snapshot),
        *(t.gpu for t in hardware.kernel_trials if t.mismatch or broke_down(t.run, t.error)),
        *(t.gpu for t in hardware.stress_trials if t.failed_tests or broke_down(t.run, t.error)),
    }


def broke_down(run: WorkerRun | None, error: FailedCall | None) -> bool:
    return not obstacle(error) if error else bool(run and run.misbehaved)


def judge_breakdown(
    check: str,
    snapshot: Snapshot,
    gpu: Gpu,
    work: str,
    run: WorkerRun,
    error: FailedCall | None,
    *,
    is_odd_one: bool,
) -> Finding | None:
    """For a trial that an error, a hang or a crash ended. `is_odd_one` if the driver works elsewhere."""
    source = f"{work} on GPU {gpu.index}"
    if error and (reason := obstacle(error)):
        return undecided(check, f"{source} could not run: {reason} ({error.describe()})", gpus=[gpu.index])
    if not broke_down(run, error):
        return None
    evidence = [error.evidence(source) if error else Evidence(source, f"the driver {run.describe()}")]
    fix = None
    if gpu.index in lost_gpus(snapshot):
        cause, trouble = "gpu-fell-off-bus", f"was lost during {work}: {CALLS_FOR['reboot']}"
        fix = remedy(snapshot, [gpu], "reboot")
    elif error:
        cause = cause_of_error(error) or ("gpu-faulty" if is_odd_one else "unknown")
        trouble = f"could not run {work}: {error.describe()}"
    else:
        cause = "gpu-faulty" if is_odd_one else "driver-unresponsive"
        trouble = f"did not finish {work}: the driver {run.describe()}"
    if cause == "gpu-faulty":
        fix = _steps_for_faulty(snapshot, gpu)
    elif cause in ("gpu-ecc", "gpu-nvlink"):
        fix = remedy(snapshot, [gpu], "reset")
    summary = f"{gpu.describe()} {trouble}"
    return fault(check, cause, summary, confidence="likely", evidence=evidence, fix=fix, gpus=[gpu.index])


def wrong_words(source: str, wrong: WrongData) -> list[Evidence]:
    return [
        Evidence(
            source,
            f"offset {word.offset:#x} (address {word.pointer:#x}) holds {word.actual:#018x}, "
            f"and should hold {word.expected:#018x}",
            note="" if word.alias is None else f"that is the value of offset {word.alias:#x}",
        )
        for word in wrong.examples[:_MOST_EXAMPLES]
    ]


def name_bits(bits: int) -> str:
    numbers = [str(bit) for bit in range(64) if bits >> bit & 1]
    if len(numbers) > 8:
        return f"{len(numbers)} of the 64 bits"
    return ("bit " if len(numbers) == 1 else "bits ") + ", ".join(numbers)
