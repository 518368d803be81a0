"""A collective that timed out: find the rank that is absent or behind."""

from gpudoctor.diagnosis.log.case import Case
from gpudoctor.diagnosis.log.ranks import ranks_of
from gpudoctor.logs.events import Event
from gpudoctor.model.wording import name_ranks

_FIRST_COLLECTIVES = 3
_MOST_RANKS = 1 << 17
_RECORD = (
    "Record the last collectives of every rank, and explain the dumps that the next hang leaves\n"
    "export TORCH_NCCL_TRACE_BUFFER_SIZE=2000 TORCH_NCCL_DUMP_ON_TIMEOUT=1 "
    "TORCH_NCCL_DEBUG_INFO_TEMP_FILE=$PWD/dumps/rank_\n"
    "mkdir -p dumps; gpudoctor explain dumps"
)


def find_straggler(case: Case) -> None:
    if case.root.signature.id != "collective-timeout":
        return
    log = case.circumstances.log
    timeouts = [event for event in case.events if event.signature is case.root.signature]
    numbered = [event for event in timeouts if "sequence" in event.values]
    waiting = ranks_of(timeouts, log)
    if "culprit" in case.root.values:
        case.summary = f"rank {case.rank} never reached the barrier"
        case.suspects = ["collective-mismatch", "peer-rank-died"]
        return
    case.rank = None  # the first to complain is a victim
    case.fix.append(_RECORD)
    if _name_difference(case, numbered) or _name_laggard(case, numbered, waiting):
        return
    absent = sorted(set(range(_world_size(case, waiting))) - set(waiting))
    is_first = bool(numbered) and int(numbered[0].values["sequence"][:12]) <= _FIRST_COLLECTIVES
    if is_first and "ran" not in case.circumstances.clues:
        _blame_transport(case)
    elif absent and len(waiting) >= len(absent):
        case.summary += f": {name_ranks(waiting)} waited, and {name_ranks(absent)} never reported"
        case.rank, case.ranks, case.suspects = absent[0], absent, ["collective-mismatch", "peer-rank-died"]
        case.notes.append("an absent rank is stuck, busy with work of its own, or dead: read its last lines")
        last_words = (file.last_words for file in log.files if file.speaker.rank in absent[:3])
        case.evidence += filter(None, last_words)
    elif "rdma-in-use" in case.circumstances.clues:
        case.suspects = ["collective-mismatch", "nccl-rdma", "peer-rank-died"]


def _world_size(case: Case, waiting: list[int]) -> int:
    log = case.circumstances.log
    stated = [int(item.value) for key in ("world_size", "ranks_per_node") for item in log.statements.of(key)]
    seen = [*waiting, *ranks_of(log.events, log), *(file.speaker.rank or 0 for file in log.files)]
    return min(_MOST_RANKS, max([*stated, max(seen, default=0) + 1]))


def _name_difference(case: Case, numbered: list[Event]) -> bool:
    log = case.circumstances.log
    for event in numbered[1:]:
        ours, theirs = numbered[0].values, event.values
        is_pair = {ours["operation"], theirs["operation"]} & {"SEND", "RECV", "COALESCED"}
        is_uneven = "ALLTOALL" in ours["operation"] or None in (ours.get("size"), theirs.get("size"))
        differs = ours["operation"] != theirs["operation"] or (
            not is_uneven and ours["size"] != theirs["size"]
        )
        one, other = ranks_of([numbered[0]], log), ranks_of([event], log)
        if ours["sequence"] == theirs["sequence"] and differs and not is_pair and one and other:
            case.ranks = min(other, one, key=len)
            case.rank = case.ranks[0] if len(one) != len(other) else None
            calls = [
                f"{values['operation']} of {values.get('size', 'some')} elements" for values in (ours, theirs)
            ]
            summary = f"at collective {ours['sequence']}, {name_ranks(one)} called {calls[0]}"
            case.settle("collective-mismatch", f"{summary}, but {name_ranks(other)} called {calls[1]}")
            case.evidence.append(event.evidence("another call"))
            return True
    return False


def _name_laggard(case: Case, numbered: list[Event], waiting: list[int]) -> bool:
    log = case.circumstances.log
    statuses = [event for event in log.events if event.signature.id == "collective-status"]
    reached: dict[int, tuple[int, Event]] = {}
    for event in [*numbered, *statuses]:
        number = int(event.values.get("enqueued", event.values.get("sequence", ""))[:12])
        for rank in ranks_of([event], log):
            if rank not in reached or number > reached[rank][0]:
                reached[rank] = (number, event)
    awaited = max((int(event.values["sequence"][:12]) for event in numbered), default=0)
    behind = sorted(rank for rank, (number, _) in reached.items() if number < awaited)
    if not behind:
        return False
    number, event = reached[behind[0]]
    case.rank, case.ranks = behind[0], behind
    ahead = name_ranks(set(waiting) - set(behind)) if set(waiting) - set(behind) else "the others"
    summary = (
        f"{name_ranks(behind)} got only as far as collective {number}, while {ahead} waited in {awaited}"
    )
    case.settle("collective-mismatch", summary)
    case.evidence += [event.evidence("behind")] if event is not case.root else []
    return True


def _blame_transport(case: Case) -> None:
    clues = case.circumstances.clues
    case.notes.append("no collective had finished yet, so the path between the GPUs is in doubt")
    case.fix = [
        "Try collectives outside your program; it finds the transport that fails\ngpudoctor nccl-test"
    ]
    if "multi-node" not in clues:
        case.suspects = ["nccl-p2p", "collective-mismatch", "nccl-network-interface"]
    elif "rdma-in-use" in clues:
        case.suspects = ["nccl-rdma", "nccl-network-interface", "nccl-p2p"]
    else:
        case.suspects = ["nccl-network-interface", "nccl-p2p", "collective-mismatch"]
