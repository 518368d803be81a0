"""What the rest of a log adds to the line that failed."""

import itertools
import re
import statistics

from gpudoctor.compat_matrix.hosts import distributions_with
from gpudoctor.compat_matrix.libraries import cuda_of_soname, nccl_that_added, wheel_of
from gpudoctor.diagnosis.log.case import Case
from gpudoctor.diagnosis.log.families import HARDWARE, INSTALL, STICKY
from gpudoctor.model.finding import Evidence
from gpudoctor.model.versions import Version, format_version, parse_version

_STALL_FACTOR = 5
_SHORTEST_STALL_SECONDS = 10
_COLLECTIVE = r"(?i)all_?reduce|all_?gather|reduce_?scatter|broadcast|ncclGroupEnd|watchdog"

TEST_EACH_CARD = "Test each card alone, under load\ngpudoctor check --level deep"
_COMPARE = (
    "Compare this machine with one where the job works: take a snapshot on each\n"
    "gpudoctor snapshot -o here.json\ngpudoctor diff works.json here.json"
)


def count_steps(case: Case) -> None:
    if "ran" not in case.circumstances.clues or (
        case.is_stated and case.suspects[0] not in STICKY | HARDWARE
    ):
        return
    last = case.circumstances.steps[-1]
    case.notes.append(
        f"{last.count:,} {last.unit} had run (line {last.line}), which rules out the installation: "
        "a wrong driver, library or build fails before the first"
    )
    case.suspects = [cause for cause in case.suspects if cause not in INSTALL] or case.suspects


def show_stall(case: Case) -> None:
    """A job that stood still just before it failed was often waiting on a GPU in trouble."""
    steps = [step for step in case.circumstances.steps if step.time is not None]
    pairs = [(one, two) for one, two in itertools.pairwise(steps) if two.count > one.count]
    gaps = [(two.time or 0) - (one.time or 0) for one, two in pairs]
    if len(gaps) < 3 or case.root.signature.role == "program" or case.suspects[0] in INSTALL:
        return
    usual = statistics.median(gaps)
    gap, (before, after) = max(zip(gaps[-8:], pairs[-8:], strict=True), key=lambda pair: pair[0])
    if gap >= max(_SHORTEST_STALL_SECONDS, _STALL_FACTOR * usual):
        source = next(event for event in case.events if event.steps is case.circumstances.steps).file.name
        stall = f"a stall of {gap:.0f} s, where {usual:.0f} s is usual"
        case.evidence += [
            Evidence(source, before.text, before.line),
            Evidence(source, after.text, after.line, str(after.count), stall),
        ]
        case.notes.append(
            f"shortly before the failure there was {stall}. A GPU in trouble stalls like this, and "
            "so does slow input"
        )


def explain_stickiness(case: Case) -> None:
    code = next((event.code for event in case.events if event.code), None)
    if case.suspects[0] not in STICKY or case.root.signature.id.startswith("xid"):
        return
    if case.is_stated or (code and code.is_sticky):
        place = re.search(_COLLECTIVE, case.root.text)
        noticer = "the call in this line" if not place else f"the {_spelt(place.group())}"
        case.notes.append(
            f"this error is asynchronous and sticky: an earlier kernel caused it, {noticer} only noticed it, "
            "and every later CUDA call of the process fails too"
        )
    if "gpu-faulty" in case.suspects and not case.circumstances.steps:
        when = (
            "it struck before the first step"
            if "starting" in case.circumstances.clues
            else "no step is logged before it"
        )
        case.notes.append(
            f"{when}. If the same code runs elsewhere, the difference between the machines is the lead"
        )
        case.fix.append(_COMPARE)


def _spelt(name: str) -> str:
    return (
        re.sub(r"^(all|reduce)_?(?=reduce|gather|scatter)", r"\1-", name.lower())
        if name[0] != "n"
        else f"{name} call"
    )


def explain_group_end(case: Case) -> None:
    if "ncclGroupEnd" in case.root.text and not case.is_stated:
        case.notes.append(
            "ncclGroupEnd is only where the error surfaced: NCCL defers its work, and its errors, "
            "to that call"
        )


def explain_smashed_stack(case: Case) -> None:
    if case.root.signature.id == "stack-smashed" and case.suspects == ["cuda-version-mismatch"]:
        case.summary = (
            "the stack was smashed while the GPU's properties were read: the program was built against "
            "another CUDA's cudaDeviceProp"
        )
        here = (
            f"CUDA {format_version(case.circumstances.cuda)}"
            if case.circumstances.cuda
            else "the runtime that is loaded"
        )
        case.notes.append(
            f"that structure grows from release to release, so {here} writes past an older build's copy"
        )


def compare_soname(case: Case) -> None:
    """A library that is missing in one major version, while another is installed, is a mismatch."""
    named = [event for event in case.events if event.signature.id == "library-not-found" and event.values]
    if case.suspects[0] != "library-missing" or not named:
        return
    library = named[0].values["library"]
    wanted = cuda_of_soname(library)
    cudnn = parse_version(case.circumstances.snapshot.environment.cudnn.value or "")
    wanted_cudnn = parse_version(library.partition(".so")[2]) if "cudnn" in library else ()
    others = _installed_cudas(case)
    if wanted and others and not any(cuda[: len(wanted)] == wanted for cuda, _ in others):
        summary = (
            f"{library} belongs to CUDA {format_version(wanted)}, but CUDA "
            f"{format_version(others[0][0])} is installed"
        )
        case.settle("cuda-version-mismatch", summary)
        case.evidence.append(others[0][1])
    elif wanted_cudnn and cudnn and wanted_cudnn[0] != cudnn[0]:
        case.settle(
            "cudnn-version-mismatch", f"{library} is needed, but cuDNN {format_version(cudnn)} is installed"
        )
    elif wanted and (wheel := wheel_of(library, wanted)):
        case.fix.append(f"Install it into the job's environment\npip install {wheel}")
    elif library == "libcuda.so":
        folder = (
            "/usr/lib/wsl/lib" if "wsl" in case.circumstances.clues else "the folder that holds libcuda.so.1"
        )
        case.fix.append(
            f"Only the unversioned name is missing, not the driver: add {folder} to LD_LIBRARY_PATH"
        )


def _installed_cudas(case: Case) -> list[tuple[Version, Evidence]]:
    environment, statements = case.circumstances.snapshot.environment, case.circumstances.log.statements
    facts = [environment.cuda_runtime, environment.nvcc, *(one.cuda for one in environment.frameworks)]
    found = [(parse_version(fact.value), fact.evidence("installed")) for fact in facts if fact.value]
    return found + [(parse_version(item.value), item.evidence) for item in statements.of("bundled_cuda")]


def name_least_version(case: Case) -> None:
    values = case.root.values
    if case.root.signature.id == "nccl-symbol" and (since := nccl_that_added(values.get("symbol", ""))):
        case.notes.append(f"{values['symbol']} came with NCCL {format_version(since)}")
    is_glibc = case.root.signature.id == "glibc-version" and "version" in values
    if is_glibc and (names := distributions_with(parse_version(values["version"]))[:3]):
        case.notes.append(f"glibc is new enough on {', '.join(names)} and later")


def compare_nccl_build(case: Case) -> None:
    built = case.circumstances.snapshot.environment.nccl_cuda.value
    if (
        "nccl-other-cuda" in case.circumstances.clues
        and "nccl" in case.root.text.lower()
        and case.suspects[0] in INSTALL
    ):
        case.notes.append(
            f"this NCCL is also built for CUDA {built}, not {format_version(case.circumstances.cuda)}: "
            "choose a build for the job's own CUDA"
        )


def compare_hosts(case: Case) -> None:
    for key, name in (("nccl", "NCCL"), ("driver_cuda", "the driver's CUDA")):
        by_host = {
            item.speaker.host: item.value
            for item in case.circumstances.log.statements.of(key)
            if item.speaker.host
        }
        if len(set(by_host.values())) > 1:
            hosts = {value: host for host, value in by_host.items()}
            case.notes.append(
                f"{name} differs between hosts: " + ", ".join(f"{v} on {h}" for v, h in hosts.items())
            )
            if key == "nccl" and not case.is_stated:
                case.put_first("nccl-version-mismatch")


def weigh_scheduler(case: Case) -> None:
    """A scheduler hides the GPUs that it did not grant, so thoroughly that the driver seems absent."""
    is_scheduled = "scheduler" in case.circumstances.clues and case.root.signature.id == "no-driver"
    if is_scheduled and "no-visible-device" not in case.suspects:
        case.suspects.append("no-visible-device")


def name_memory_holder(case: Case) -> None:
    """PyTorch says how much the GPU has, how much is free, and how much of the rest is its own."""
    pattern = (
        r"capaci?ty of ([0-9]+\.[0-9]+) GiB of which ([0-9]+\.[0-9]+) ([GM])iB is free.*process has "
        r"([0-9]+\.[0-9]+) GiB"
    )
    if sizes := re.search(pattern, case.root.text):
        total, free, own = (
            float(sizes[1]),
            float(sizes[2]) / (1 if sizes[3] == "G" else 1024),
            float(sizes[4]),
        )
        others = total - free - own
        is_shared = others > max(1, total / 20)
        case.notes.append(
            f"other processes hold {others:.1f} of the GPU's {total:.1f} GiB"
            if is_shared
            else "this process filled the GPU by itself"
        )


def excuse_timeouts(case: Case) -> None:
    if case.is_stated and any(event.signature.id == "collective-timeout" for event in case.followers):
        case.notes.append(
            "the other ranks timed out waiting for this one, so a longer NCCL timeout will not help"
        )


def weigh_hints(case: Case) -> None:
    for event in case.circumstances.clue_events.values():
        if case.confidence == "possible" and set(event.signature.causes) & set(case.suspects[1:]):
            case.put_first(event.signature.causes[0])
            case.evidence.append(event.evidence(event.signature.says))


REFINEMENTS = (
    weigh_hints,
    count_steps,
    show_stall,
    explain_stickiness,
    explain_group_end,
    explain_smashed_stack,
    compare_soname,
    name_least_version,
    compare_nccl_build,
    compare_hosts,
    weigh_scheduler,
    name_memory_holder,
    excuse_timeouts,
)
