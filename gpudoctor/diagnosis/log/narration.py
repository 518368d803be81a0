"""Put a case into words: one finding for each suspect, with what followed folded under the first."""

import contextlib
import textwrap

from gpudoctor.diagnosis.log.case import Case
from gpudoctor.diagnosis.log.families import HARDWARE, STICKY
from gpudoctor.diagnosis.log.ranks import host_of, ranks_of
from gpudoctor.diagnosis.log.refinements import TEST_EACH_CARD
from gpudoctor.logs.events import Event, Log
from gpudoctor.model.causes import CAUSES
from gpudoctor.model.finding import Finding, fault
from gpudoctor.model.wording import name_ranks

_MOST_CONSEQUENCES = 24
_GIST_LENGTH = 130
_SAYS_NOTHING = ("traceback", "crash")

_NCCL_DEBUG = (
    "Run again with NCCL_DEBUG=INFO, and explain that log: NCCL's first WARN line names the call that failed"
)
_KERNEL_LOG = (
    "Read the driver's side of it on that machine: an Xid at that moment decides\nsudo dmesg -T | "
    "gpudoctor explain -"
)
_LIVE = (
    "Let the machine decide between the suspects: run this where the job ran\ngpudoctor explain --live LOG"
)


def words_of(event: Event) -> str:
    with contextlib.suppress(KeyError):
        if event.signature.detail:
            return event.signature.detail.format_map(event.values)
    if event.signature.id == "other-code" and event.code:
        return f"a call returned {event.code.describe()}, which does not tell its cause"
    return event.signature.says


def decoding_of(event: Event) -> str:
    """What the line's error code is called, and whether its number is an old one."""
    code, number = event.code, event.mention and event.mention.number
    if code is None or (number is None and code.name in event.text):
        return ""
    if number is None:
        return code.name
    return f"{number} is {code.describe()}" + (", by the old numbering" if number != code.number else "")


def findings_of(case: Case) -> list[Finding]:
    root, log = case.root, case.circumstances.log
    cause, *rivals = case.suspects
    same = [root, *(event for event in case.followers if event.signature is root.signature)]
    is_victim = (
        cause == "peer-rank-died" or root.signature.id == "collective-timeout" or "culprit" in root.values
    )
    ranks = case.ranks or sorted(
        {*([] if is_victim else ranks_of(same, log)), *([] if case.rank is None else [case.rank])}
    )
    host = None if is_victim else host_of(root, case.rank, log)
    summary = case.summary
    if case.rank is not None and not is_victim and not summary.startswith("rank"):
        summary = f"rank {case.rank}{f' on {host}' if host else ''} failed first: {summary}"
    first = fault(
        root.signature.id,
        cause,
        summary,
        confidence=case.confidence,
        evidence=case.evidence,
        notes=[*case.notes, *filter(None, [_repeats(same, log)])],
        fix=dict.fromkeys([*_deciding_step(case), *case.fix, *root.signature.fix, *CAUSES[cause].fix]),
        gpus=_gpus(case),
        ranks=ranks,
        host=host,
    )
    first.consequences = _consequences(case)
    return [first, *(_rival(case, rival, first) for rival in rivals)]


def _gpus(case: Case) -> list[int]:
    root = case.root
    if "device" in root.values:
        return [int(root.values["device"][:4])]
    return [
        gpu.index
        for gpu in case.circumstances.snapshot.gpus
        if gpu.bus_id and gpu.bus_id == root.values.get("gpu")
    ]


def _deciding_step(case: Case) -> list[str]:
    if case.confidence != "possible" or len(case.suspects) < 2 or case.root.signature.fix:
        return []
    if case.root.signature.id.startswith("collective") or case.suspects[0] == "peer-rank-died":
        return []
    steps = [_KERNEL_LOG] if set(case.suspects) & HARDWARE and case.suspects[0] in STICKY | HARDWARE else []
    if case.root.signature.id.startswith("nccl") and "nccl-warning" not in case.circumstances.clues:
        steps.append(_NCCL_DEBUG)
    return steps or [_LIVE]


def _rival(case: Case, cause: str, first: Finding) -> Finding:
    entry = CAUSES[cause]
    meaning = entry.meaning.partition(". ")[0]
    starts_with_name = meaning[1].isupper()
    summary = "or else " + (meaning if starts_with_name else meaning[0].lower() + meaning[1:])
    fix = list(entry.confirm[:1])
    if cause == "gpu-faulty":
        summary = "or else one card is faulty: a broken card gives this error at random, from sound code"
        fix = list(dict.fromkeys([TEST_EACH_CARD, *entry.fix[1:]]))
    evidence = [case.root.evidence()]
    return fault(
        first.check,
        cause,
        summary.rstrip("."),
        confidence="possible",
        evidence=evidence,
        fix=fix,
        host=first.host,
        ranks=first.ranks,
    )


def _gist(event: Event) -> str:
    """The line from the word that holds its mark."""
    start = event.text.rfind(" ", 0, max(0, event.text.find(event.mark))) + 1
    return textwrap.shorten(event.text[start:], _GIST_LENGTH, placeholder=" ...")


def _repeats(events: list[Event], log: Log) -> str:
    count, ranks = sum(event.count for event in events), ranks_of(events, log)
    if count < 3 and len(ranks) < 2:
        return ""
    return f"the log has this {count:,} times" + (f", from {name_ranks(ranks)}" if ranks else "")


def _consequences(case: Case) -> list[Finding]:
    log = case.circumstances.log
    by_signature: dict[str, list[Event]] = {}
    told = {(event.file.index, event.line) for event in case.events if not event.signature.general}
    for event in case.followers:
        is_noise = event.signature.general and (event.file.index, event.line) in told
        if (
            event.signature is not case.root.signature
            and event.signature.id not in _SAYS_NOTHING
            and not is_noise
        ):
            by_signature.setdefault(event.signature.id, []).append(event)
    findings = []
    for events in list(by_signature.values())[:_MOST_CONSEQUENCES]:
        event, ranks = events[0], ranks_of(events, log)
        who = f"{name_ranks(ranks)}: " if ranks else ""
        words = words_of(event) if "xid" in event.signature.id else _gist(event)
        cause = case.suspects[0]
        findings.append(
            fault(
                event.signature.id,
                cause,
                who + words,
                confidence="likely",
                evidence=[event.evidence()],
                ranks=ranks,
                fix=(),
            )
        )
    return findings
