"""Whether every library that the job needs is found, whole, and has the symbols that are asked of it."""

from collections.abc import Iterator

from gpudoctor.checks.check import Check
from gpudoctor.checks.environment import load_faults, subjects
from gpudoctor.model.environment import Framework
from gpudoctor.model.finding import Finding, passed, skipped, undecided
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.model.wording import listed

ID = "libraries"


def judge(snapshot: Snapshot) -> Iterator[Finding]:
    environment = snapshot.environment
    findings = [load_faults.stub_fault(snapshot, stub) for stub in environment.driver_stubs]
    if environment.damaged_cache:
        findings.append(load_faults.cache_fault(environment.damaged_cache))
    for subject in load_faults.subjects_of(snapshot):
        findings += load_faults.load_faults(snapshot, subject, ID)
        if subject.framework and all(map(load_faults.is_only_absent, subject.problems)):
            findings.append(_sound(subject.framework))
    yield from findings or _without_framework(snapshot)


def _sound(framework: Framework) -> Finding:
    count = framework.library_count
    if count.is_absent:
        return skipped(ID, f"{framework.label} has no compiled library that is known here")
    if count.value is None:
        return undecided(ID, f"what {framework.label} would load is not known: {count.reason}")
    notes = [
        f"{each.soname} is not installed; it is needed only for {each.feature}" for each in framework.problems
    ]
    if framework.name == "onnxruntime" and any(
        each.rule == "framework" for each in framework.libraries.values()
    ):
        notes.append("It finds NVIDIA's wheels only after onnxruntime.preload_dlls(), or after import torch")
    return passed(ID, f"{framework.label} finds its {count.value} libraries, and every symbol", notes=notes)


def _without_framework(snapshot: Snapshot) -> list[Finding]:
    environment = snapshot.environment
    facts = (
        ("CUDA runtime", environment.cuda_runtime),
        ("cuDNN", environment.cudnn),
        ("NCCL", environment.nccl),
    )
    found = listed([f"{name} {fact.value} ({fact.origin})" for name, fact in facts if fact.value])
    reason = (
        f"no framework loads any; within reach: {found}"
        if found
        else "no CUDA runtime, cuDNN or NCCL is here"
    )
    return subjects.not_applicable(snapshot, ID, reason)


CHECK = Check(ID, "Would every library load, and is it the right copy?", judge)
