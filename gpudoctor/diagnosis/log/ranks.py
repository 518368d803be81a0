"""Which rank, on which host, is behind a line."""

from collections.abc import Iterable

from gpudoctor.logs.events import Event, Log
from gpudoctor.logs.text.speakers import Speaker


def rank_of(speaker: Speaker, log: Log) -> int | None:
    """NCCL's lines give a process id, which its own start-up lines, or the launcher's, tie to a rank."""
    if speaker.rank is not None or speaker.pid is None:
        return speaker.rank
    for stated in log.statements.of("rank"):
        if (stated.speaker.pid, stated.speaker.host) == (speaker.pid, speaker.host):
            return int(stated.value)
    local = log.statements.of(f"local_rank:{speaker.pid}")
    return global_rank(int(local[0].value), log) if local else None


def global_rank(local_rank: int, log: Log) -> int:
    stated = log.statements.of(f"global_rank:{local_rank}")
    return int(stated[0].value) if stated else local_rank


def ranks_of(events: Iterable[Event], log: Log) -> list[int]:
    ranks = (rank_of(speaker, log) for event in events for speaker in event.speakers)
    return sorted({rank for rank in ranks if rank is not None})


def culprit_of(event: Event, log: Log) -> int | None:
    """The rank that the line blames."""
    if "culprit" not in event.values:
        return None
    rank = int(event.values["culprit"][:9])
    return global_rank(rank, log) if "local_rank" in event.mark else rank


def first_rank(root: Event, followers: list[Event], log: Log) -> int | None:
    """The rank that failed first: by its own line, else by a peer's or the launcher's word."""
    if root.signature.causes[0] == "peer-rank-died" or "culprit" in root.values:
        named = (culprit_of(event, log) for event in [root, *followers] if event.signature is root.signature)
        return next((rank for rank in named if rank is not None), None)
    rank = rank_of(root.speaker, log)
    if rank is not None:
        return rank
    if root.speaker.device is not None:
        ranks = ranks_of(followers, log)
        if len(ranks) == 1:
            return ranks[0]
        everyone = {
            speaker for event in log.events for speaker in event.speakers if speaker.device is not None
        }
        if (
            len({speaker.host for speaker in everyone}) == 1
            and len({speaker.pid for speaker in everyone}) > 1
        ):
            return root.speaker.device  # on one host, launchers give GPU n to rank n
    named = (culprit_of(event, log) for event in followers if event.signature.id == "rank-exited")
    return next((rank for rank in named if rank is not None), None)


def host_of(root: Event, rank: int | None, log: Log) -> str | None:
    if root.signature.causes[0] == "peer-rank-died":
        return None
    hosts = {stated.speaker.host for stated in log.statements.of("rank") if int(stated.value) == rank}
    hosts = hosts or {stated.value for stated in log.statements.of("failed_host")}
    return root.speaker.host or (hosts.pop() if len(hosts) == 1 else None)
