"""What was true around one failure: the machine, the clues, and how far the job had got."""

import re
from dataclasses import dataclass

import msgspec

from gpudoctor.compat_matrix.architectures import toolkit_support
from gpudoctor.compat_matrix.builds import default_cuda
from gpudoctor.compat_matrix.gpu_names import gpu_named
from gpudoctor.logs.events import Event, Log
from gpudoctor.logs.facts.snapshot import snapshot_at
from gpudoctor.logs.text.progress import Step
from gpudoctor.model.fact import Fact
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.model.versions import Version, parse_version


@dataclass
class Circumstances:
    log: Log
    snapshot: Snapshot  # the log's own facts, with the machine's in the gaps
    clues: set[str]
    clue_events: dict[str, Event]
    steps: list[Step]
    cuda: Version  # that the job ran with, as well as the log tells


def circumstances_of(log: Log, events: list[Event], machine: Snapshot | None) -> Circumstances:
    """`events` are those of one failure, its root first."""
    root = events[0]
    clue_events = {
        event.signature.id: event for event in reversed(log.events) if event.signature.role == "clue"
    }
    snapshot = snapshot_at(log.statements, root.order, root.speaker.host)
    if machine:
        _fill_gaps(snapshot, machine)
    steps = max((event.steps for event in events if event.attempt == root.attempt), key=len)
    told = log.statements.nearest(["told_cuda"], root.order)
    environment = snapshot.environment
    cudas = (environment.cuda_runtime.value, *(one.cuda.value for one in environment.frameworks))
    cuda = parse_version(next(filter(None, cudas), told.value if told else ""))
    defaults = (
        default_cuda(one.name, one.version.value or "") for one in environment.frameworks if one.version.value
    )
    cuda = cuda or next(filter(None, defaults), ())
    circumstances = Circumstances(log, snapshot, set(clue_events), clue_events, steps, cuda)
    circumstances.clues |= {clue for clue, holds in _derived_clues(circumstances, events).items() if holds}
    if machine:
        circumstances.clues |= {clue for clue, holds in _machine_clues(machine).items() if holds}
    return circumstances


def _fill_gaps(snapshot: Snapshot, machine: Snapshot) -> None:
    for part in ("host", "driver", "environment"):
        ours, theirs = getattr(snapshot, part), getattr(machine, part)
        for name, value in msgspec.structs.asdict(ours).items():
            if isinstance(value, Fact) and value.state == "unknown":
                setattr(ours, name, getattr(theirs, name))
    snapshot.gpus = snapshot.gpus or machine.gpus
    snapshot.environment.frameworks = snapshot.environment.frameworks or machine.environment.frameworks


def _derived_clues(circumstances: Circumstances, events: list[Event]) -> dict[str, bool]:
    snapshot, cuda, steps = circumstances.snapshot, circumstances.cuda, circumstances.steps
    driver, environment = snapshot.driver, snapshot.environment
    nccl_cuda = parse_version(environment.nccl_cuda.value or "")
    capabilities = [parse_version(gpu.capability) for gpu in snapshot.gpus if gpu.capability]
    named = (
        gpu_named(re.sub(r"(?<=X)(?=\d)", " ", item.value.upper()))
        for item in circumstances.log.statements.of("told_gpu")
    )
    capabilities = capabilities or [row.capability for row in named if row]
    hosts = {
        speaker.host
        for event in circumstances.log.events
        for speaker in event.speakers
        if speaker.device is not None
    }
    is_from_nccl = any("WARN" in event.text and event.speaker.device is not None for event in events[:1])
    return {
        "ran": bool(steps) and (steps[-1].count > 1 or len({step.count for step in steps}) > 1),
        "driver-answers": bool(driver.version.value or driver.cuda_version.value not in (None, "0.0")),
        # The framework had used this driver before NCCL was refused by it.
        "nccl-newer": is_from_nccl and bool(nccl_cuda) and (not cuda or nccl_cuda[:2] > cuda[:2]),
        "nccl-other-cuda": bool(nccl_cuda and cuda) and nccl_cuda[0] != cuda[0],
        "gpu-newer": bool(cuda) and any(toolkit_support(cuda, gpu) == "ptx-only" for gpu in capabilities),
        "multi-node": len(hosts) > 1,
        "cpu-build": any(framework.cuda.is_absent for framework in environment.frameworks),
    }


def _machine_clues(machine: Snapshot) -> dict[str, bool]:
    mask = machine.host.device_mask
    return {
        "container": bool(machine.host.container.value),
        "wsl": bool(machine.host.wsl.value),
        "hidden": mask in ("", "-1", "NoDevFiles"),
        "masked": bool(mask),
    }
