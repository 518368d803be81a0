"""The frame that the checks of memory, computation and bandwidth share."""

from collections.abc import Callable, Collection, Iterator

from gpudoctor.checks.hardware.blame import broke_down, faulty_card, judge_breakdown
from gpudoctor.checks.hardware.cards import name_gpus
from gpudoctor.compat_matrix.failures import obstacle
from gpudoctor.model.driver import Gpu
from gpudoctor.model.experiment import WorkerRun
from gpudoctor.model.finding import Finding, undecided
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.model.stress import StressTrial


def judge_stage(
    stage: str,
    snapshot: Snapshot,
    find_fault: Callable[[Gpu, StressTrial], Finding | None],
    conclude: Callable[[list[StressTrial]], Finding],
) -> Iterator[Finding]:
    """The findings of the check that bears this stage's name. `conclude` speaks for the GPUs that passed."""
    if not snapshot.usable_gpus:
        yield undecided(stage, "CUDA offers no GPU to test")
        return
    trials = {trial.gpu: trial for trial in snapshot.hardware.stress_trials}
    sound = []
    untested: dict[tuple[str, bool], list[int]] = {}
    for gpu in snapshot.gpus:
        trial = trials.get(gpu.index)
        if trial and (finding := _fault(stage, snapshot, gpu, trial, find_fault)):
            yield finding
        elif trial and stage in trial.completed:
            sound.append(trial)
        else:
            untested.setdefault((why_untested(snapshot, trial), bool(trial and trial.spared)), []).append(
                gpu.index
            )
    for (reason, is_spared), gpus in untested.items():
        yield left_untested(stage, gpus, reason, is_spared)
    if sound:
        yield conclude(sound)


def _fault(
    stage: str,
    snapshot: Snapshot,
    gpu: Gpu,
    trial: StressTrial,
    find_fault: Callable[[Gpu, StressTrial], Finding | None],
) -> Finding | None:
    test = getattr(trial, stage)
    if test and not test.proved and not test.wrong:
        trouble = f"does not run its kernels: the {stage} test missed its planted error, or left work undone"
        return faulty_card(stage, snapshot, gpu, trouble)
    if finding := find_fault(gpu, trial):
        return finding
    # Whichever check is asked for reports a GPU that broke down before its first test. Ranking folds them.
    if trial.run and trial.stage in (stage, ""):
        others = [
            other for other in snapshot.hardware.stress_trials if other is not trial and not other.spared
        ]
        ran_before = any(
            smoke.gpu == gpu.index and smoke.verified for smoke in snapshot.hardware.kernel_trials
        )
        is_odd_one = (
            any(other.ran_through for other in others) if others else (ran_before and not trial.error)
        )
        return judge_breakdown(
            stage, snapshot, gpu, f"the {stage} test", trial.run, trial.error, is_odd_one=is_odd_one
        )
    return None


def why_untested(snapshot: Snapshot, trial: StressTrial | None) -> str:
    if trial is None:
        return "the run ended first" if snapshot.cut_short else "it had already failed"
    if trial.spared:
        return trial.busy or "it is in use"
    if trial.failed_tests or broke_down(trial.run, trial.error):
        return f"it failed in the {[*trial.failed_tests, trial.stage or 'first'][0]} test"
    if trial.error and (reason := obstacle(trial.error)):
        return reason
    if trial.run and trial.run.outcome != "finished":
        loaded = f" after {trial.compute.seconds:.0f} s of load with no wrong result" if trial.compute else ""
        return f"its test {WorkerRun(trial.run.outcome, detail=trial.run.detail).describe()}{loaded}"
    return trial.load_error or "it was not asked for"


def left_untested(check: str, gpus: Collection[int], reason: str, is_spared: bool) -> Finding:
    if not is_spared:
        return undecided(check, f"not completed on {name_gpus(gpus)}: {reason}", gpus=gpus)
    fix = ["Test it when it is free, or load it all the same\ngpudoctor check --level deep --include-busy"]
    return undecided(check, f"{name_gpus(gpus)} left alone: {reason}", fix=fix, gpus=gpus)
