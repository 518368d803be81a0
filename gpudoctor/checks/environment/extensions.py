"""Compiled extensions against the framework's symbols, C++ ABI and CUDA, and against the GPUs."""

import os
from collections.abc import Iterator

from gpudoctor.checks.check import Check
from gpudoctor.checks.environment import load_faults, subjects
from gpudoctor.checks.environment.fixes import installer
from gpudoctor.compat_matrix.architectures import route_to, target_name
from gpudoctor.compat_matrix.builds import builds_of
from gpudoctor.model.environment import Environment, Extension, Framework
from gpudoctor.model.finding import Evidence, Finding, fault, passed, skipped
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.model.versions import format_version, parse_version
from gpudoctor.model.wording import listed

ID = "extensions"

# --framework takes these even where they are not installed.
WELL_KNOWN = ("torchvision", "torchaudio", "flash-attn", "xformers", "vllm", "bitsandbytes")


def judge(snapshot: Snapshot) -> Iterator[Finding]:
    environment = snapshot.environment
    frameworks = {framework.name: framework for framework in environment.frameworks}
    findings, sound = [], []
    for extension in environment.extensions:
        finding = _judge_extension(snapshot, extension, frameworks[extension.framework])
        if finding is None:
            sound.append(f"{extension.package} {extension.version}")
        elif extension.package in environment.required:
            findings.append(finding)
        else:
            summary = (
                f"{finding.summary}. It is optional; --framework {extension.package} makes this a failure"
            )
            findings.append(skipped(ID, summary, fix=finding.fix))
    present = {*frameworks, *environment.packages}
    for name in environment.required if environment.is_surveyed else ():
        if name in WELL_KNOWN and name not in present:
            fix = [installer.step("Install it", installer.install(environment, [name]))]
            findings.append(
                fault(ID, "library-missing", f"{name} is required, and is not installed", fix=fix)
            )
    if sound:
        findings.append(passed(ID, f"{listed(sound)}: built for the framework that is installed"))
    yield from findings or subjects.not_applicable(
        snapshot, ID, "no compiled extension of a framework is here"
    )


def _judge_extension(snapshot: Snapshot, extension: Extension, framework: Framework) -> Finding | None:
    label, fix = (
        f"{extension.package} {extension.version}",
        _rebuild(snapshot.environment, extension, framework),
    )
    cuda, own_cuda = parse_version(extension.cuda.value or ""), parse_version(framework.cuda.value or "")
    if cuda and own_cuda and cuda[0] != own_cuda[0]:
        summary = f"{label} is built for CUDA {cuda[0]}, and {framework.label} for {framework.cuda.value}"
        evidence = subjects.evidence_of((extension.cuda, ""), (framework.cuda, ""))
        return fault(ID, "cuda-version-mismatch", summary, evidence=evidence, fix=fix)
    for problem in extension.problems:
        if problem.kind == "symbol" and problem.needed_by:
            why = "with the other C++ ABI than" if extension.other_abi else "against another release than"
            summary = (
                f"{label} was built {why} {framework.label}: "
                f"{os.path.basename(problem.needed_by.path)} needs {problem.detail}"
            )
            evidence = [Evidence(problem.needed_by.path, f"undefined symbol: {problem.detail}")]
            return fault(ID, "library-conflict", summary, evidence=evidence, fix=fix)
    for finding in load_faults.load_faults(snapshot, load_faults.Subject(label, extension.problems)):
        finding.check = ID
        is_another_build = finding.cause == "library-missing" and not extension.problems[0].package
        finding.fix = fix if is_another_build or finding.cause == "glibc-too-old" else finding.fix
        return finding
    for capability in subjects.machine_of(snapshot).capabilities if extension.architectures else ():
        if not route_to(capability, extension.architectures, own_cuda):
            targets = ", ".join(extension.architectures)
            summary = f"{label} has no code for {target_name(capability)}: it has {targets}"
            build = _from_source(
                snapshot.environment, extension, f"TORCH_CUDA_ARCH_LIST={format_version(capability)} "
            )
            return fault(
                ID, "arch-unsupported", summary, gpus=subjects.gpus_with(snapshot, capability), fix=[build]
            )
    return None


def _rebuild(environment: Environment, extension: Extension, framework: Framework) -> list[str]:
    cuda = parse_version(framework.cuda.value or "")[:2]
    for build in builds_of(framework.name, framework.version.value or "0"):
        if build.cuda == cuda and (specifier := build.companions.get(extension.package)):
            installed = parse_version(framework.version.value or "")
            if specifier.startswith("==") and installed >= (2, 1, 0):  # they are patched in step with torch
                specifier = f"{specifier.rpartition('.')[0]}.{(*installed, 0)[2]}"
            wanted = specifier + (build.tag if specifier.startswith("==") else "")
            commands = installer.install(
                environment, [extension.package + wanted], index=build.index, again=True
            )
            return [
                installer.step(f"Install the {extension.package} that goes with {framework.label}", commands)
            ]
    if extension.package == "bitsandbytes" and any(
        problem.needed_by is None for problem in extension.problems
    ):
        commands = installer.install(environment, ["--upgrade", "--no-deps", "bitsandbytes"])
        return [installer.step("Unset BNB_CUDA_VERSION, or take a release that has this CUDA", commands)]
    return [_from_source(environment, extension)]


def _from_source(environment: Environment, extension: Extension, variables: str = "") -> str:
    name = extension.package
    requirement = f"{name}=={extension.version.partition('+')[0]}"
    *first, last = installer.install(
        environment, ["--no-build-isolation", "--no-binary", name, requirement], again=True
    )
    words = f"Rebuild it against the {extension.framework} that is installed (needs nvcc of the same CUDA)"
    return installer.step(words, [*first, variables + last])


CHECK = Check(ID, "Were the compiled extensions built for this framework?", judge)
