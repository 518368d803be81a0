"""The versions of glibc and libstdc++ that the libraries need, against the copies that would be loaded."""

from collections.abc import Iterator

from gpudoctor.checks.check import Check
from gpudoctor.checks.environment import load_faults, subjects
from gpudoctor.checks.environment.glibc_floors import judge_floors
from gpudoctor.model.finding import Finding, passed
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.model.wording import listed


def judge_glibc(snapshot: Snapshot) -> Iterator[Finding]:
    if snapshot.source == "log":
        return judge_floors(snapshot, "glibc")
    return _judge(snapshot, "glibc", f"glibc {subjects.glibc_of(snapshot)}")


def judge_libstdcxx(snapshot: Snapshot) -> Iterator[Finding]:
    fact = snapshot.environment.libstdcxx
    return _judge(snapshot, "libstdcxx", f"{fact.origin} ({fact.value})" if fact.value else "libstdc++")


def _judge(snapshot: Snapshot, check: str, provider: str) -> Iterator[Finding]:
    everyone = load_faults.subjects_of(snapshot)
    faults = [
        finding for subject in everyone for finding in load_faults.load_faults(snapshot, subject, check)
    ]
    read = [each.label for each in everyone if each.framework and each.framework.library_count.value]
    environment = snapshot.environment
    if not read and not environment.problems and environment.nccl.value:
        read = [f"NCCL {environment.nccl.value}"]
    if faults:
        yield from faults
    elif read:
        yield passed(check, f"{provider} is new enough for {listed(read)}")
    else:
        yield from subjects.not_applicable(snapshot, check, "no framework's libraries to hold it against")


GLIBC = Check("glibc", "Is glibc new enough for every library that would load?", judge_glibc, on_logs=True)
LIBSTDCXX = Check("libstdcxx", "Is the libstdc++ that would load new enough?", judge_libstdcxx)
