"""nvcc against the host compiler and the frameworks. It matters only where code is compiled."""

from collections.abc import Iterator

from gpudoctor.checks.check import Check
from gpudoctor.checks.environment import subjects
from gpudoctor.checks.environment.fixes import installer
from gpudoctor.checks.environment.subjects import CudaUser
from gpudoctor.compat_matrix.hosts import compiler_limit
from gpudoctor.model.environment import Environment
from gpudoctor.model.fact import Fact
from gpudoctor.model.finding import Finding, fault, passed, skipped
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.model.versions import format_version, parse_version
from gpudoctor.model.wording import listed

ID = "toolkit"

_COMPILING_AT_RUN_TIME = ("deepspeed", "flashinfer-python")


def judge(snapshot: Snapshot) -> Iterator[Finding]:
    environment = snapshot.environment
    nvcc = environment.nvcc
    if not nvcc.value:
        why = "no nvcc is installed" if nvcc.is_absent else f"{nvcc.origin} gave no version ({nvcc.reason})"
        yield from subjects.not_applicable(snapshot, ID, f"{why}; only compiling needs one")
        return
    others = [
        user for user in subjects.cuda_users(snapshot) if user.cuda[:1] != parse_version(nvcc.value)[:1]
    ]
    compiling = [name for name in _COMPILING_AT_RUN_TIME if name in environment.packages]
    faults = [
        _other_cuda(environment, user, compiling)
        for user in others
        if compiling and user.framework and user.framework.name == "torch"
    ]
    faults += _unsupported_compiler(environment)
    yield from faults
    if faults:
        return
    notes = [
        f"It cannot build extensions for {user.label}, which is for {user.cuda_label}" for user in others
    ]
    compiler = _host_compiler(environment)
    if compiler.value and _limit(environment):
        summary = f"nvcc {nvcc.value} ({nvcc.origin}) accepts {environment.host_compiler} {compiler.value}"
        yield passed(ID, summary, notes=notes)
    else:
        why = (
            "whose limits are not known" if compiler.value else f"with no {environment.host_compiler} to call"
        )
        yield skipped(ID, "; ".join([f"nvcc {nvcc.value} ({nvcc.origin}), {why}", *notes]))


def _host_compiler(environment: Environment) -> Fact[str]:
    return environment.gcc if environment.host_compiler == "gcc" else environment.clang


def _limit(environment: Environment) -> int | None:
    row = compiler_limit(parse_version(environment.nvcc.value or ""))
    in_table = (row.gcc if environment.host_compiler == "gcc" else row.clang) if row else None
    return environment.nvcc_limits.get(environment.host_compiler, in_table)


def _unsupported_compiler(environment: Environment) -> Iterator[Finding]:
    name, limit = environment.host_compiler, _limit(environment)
    compiler = _host_compiler(environment)
    if limit is None or parse_version(compiler.value or "")[:1] <= (limit,):
        return
    program = f"{'g++' if name == 'gcc' else 'clang++'}-{limit}"
    fix = [
        f"Install {program} (needs root), and point nvcc to it\nexport NVCC_PREPEND_FLAGS='-ccbin {program}'"
    ]
    if name == "gcc" and environment.python and environment.python.conda:
        command = installer.conda(environment, "install", "-c", "conda-forge", f"gxx={limit}")
        fix.insert(0, f"Install an older gcc in the environment (no root needed)\n{command}")
    yield fault(
        ID,
        "host-compiler-unsupported",
        f"nvcc {environment.nvcc.value} accepts {name} up to {limit}, and would call {name} {compiler.value}",
        status="warn",
        evidence=subjects.evidence_of((environment.nvcc, ""), (compiler, "too new")),
        notes=["This stops whatever compiles CUDA code. Prebuilt wheels are not affected"],
        fix=[*fix, "Or use a newer toolkit"],
    )


def _other_cuda(environment: Environment, user: CudaUser, compiling: list[str]) -> Finding:
    version = format_version(user.cuda)
    fix = [f"Point CUDA_HOME to a toolkit {version}\nexport CUDA_HOME=/usr/local/cuda-{version}"]
    if environment.python and environment.python.conda:
        command = installer.conda(environment, "install", "-c", "conda-forge", f"cuda-nvcc={version}")
        fix.insert(0, f"Install that nvcc in the environment (no root needed)\n{command}")
    return fault(
        ID,
        "cuda-version-mismatch",
        f"{listed(compiling)} compiles with nvcc {environment.nvcc.value}, but {user.label} "
        f"is built for {user.cuda_label}, and refuses another major version",
        status="warn",
        evidence=subjects.evidence_of((environment.nvcc, ""), (user.fact, "")),
        fix=fix,
    )


CHECK = Check(ID, "Does nvcc fit the host compiler and the frameworks?", judge)
