"""Which frameworks are installed, and whether they were built for CUDA."""

from collections.abc import Iterator

from gpudoctor.checks.check import Check
from gpudoctor.checks.environment import subjects
from gpudoctor.checks.environment.fixes import installer
from gpudoctor.checks.environment.fixes.builds import switch_build
from gpudoctor.checks.environment.fixes.libraries import overwrite_of
from gpudoctor.compat_matrix.builds import FRAMEWORKS
from gpudoctor.model.environment import Framework
from gpudoctor.model.finding import Finding, fault, passed, skipped, undecided
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.model.wording import listed

ID = "frameworks"


def judge(snapshot: Snapshot) -> Iterator[Finding]:
    environment = snapshot.environment
    installed = [framework.name for framework in environment.frameworks]
    absent = [name for name in environment.required if name in FRAMEWORKS and name not in installed]
    for name in absent if environment.is_surveyed else ():
        place = environment.python.executable if environment.python else "this environment"
        fix = switch_build(snapshot, Framework(name=name))
        yield fault(
            ID, "library-missing", f"{name} is required, and {place} does not have it", fix=fix or None
        )
    for framework in environment.frameworks:
        yield _judge_build(snapshot, framework)
    if not installed and not (absent and environment.is_surveyed):
        yield from subjects.not_applicable(snapshot, ID, f"none of {listed([*FRAMEWORKS])} is installed")


def _judge_build(snapshot: Snapshot, framework: Framework) -> Finding:
    environment = snapshot.environment
    if framework.cuda.value:
        parts = (("CUDA", framework.cuda), ("cuDNN", framework.cudnn), ("NCCL", framework.nccl))
        built_for = listed([f"{name} {fact.value}" for name, fact in parts if fact.value])
        return passed(ID, f"{framework.label} is built for {built_for}")
    if framework.is_for_cuda:
        if framework.trial and framework.trial.passed:
            return passed(ID, f"{framework.label} does not state its CUDA, but runs on the GPU")
        restore = [
            installer.step("Reinstall it", installer.restore(environment, name))
            for name in framework.packages
        ]
        reason = f"{framework.cuda.origin}: {framework.cuda.reason}"
        return undecided(ID, f"what {framework.label} was built for is not known ({reason})", fix=restore[:1])
    kind = f"a build for {framework.other_platform}" if framework.other_platform else "a CPU-only build"
    has_other = any(other.cuda.value for other in environment.frameworks)
    is_overwritten = any(overwrite_of(environment, name) for name in framework.packages)
    if is_overwritten:  # the packages check names the cause
        return skipped(ID, f"{framework.label} is {kind}, written over another")
    if framework.name not in environment.required and (has_other or not snapshot.gpus):
        return skipped(ID, f"{framework.label} is {kind}; --framework {framework.name} makes that a failure")
    return fault(
        ID,
        "cpu-only-build",
        f"{framework.label} is {kind}, so it cannot use an NVIDIA GPU",
        evidence=[framework.cuda.evidence("no CUDA")],
        fix=switch_build(snapshot, framework) or None,
    )


CHECK = Check(ID, "Are the installed frameworks built for CUDA?", judge)
