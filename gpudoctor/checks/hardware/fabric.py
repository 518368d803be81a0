"""Whether Fabric Manager has taken each card into the NVSwitch fabric."""

from collections.abc import Iterator

from gpudoctor.checks.check import Check
from gpudoctor.checks.hardware.cards import Card, job_cards, name_gpus, why_unread
from gpudoctor.model.causes import CAUSES
from gpudoctor.model.finding import Finding, fault, passed, skipped, undecided
from gpudoctor.model.health import NVSWITCH
from gpudoctor.model.snapshot import Snapshot

_ID = "fabric-manager"
_NVML_NOT_SUPPORTED = 3  # the status of a card with no fabric to join


def _trouble(card: Card) -> str | None:
    if card.health.fabric_status:
        return f"its registration ended with NVML's error {card.health.fabric_status}"
    return (
        None if card.health.fabric_state == "completed" else f"its registration is {card.health.fabric_state}"
    )


def _judge(snapshot: Snapshot) -> Iterator[Finding]:
    cards = [card for card in job_cards(snapshot) if not card.health.mig]  # MIG turns the links off
    stated = [c for c in cards if c.health.fabric_state and c.health.fabric_status != _NVML_NOT_SUPPORTED]
    switched = [index for card in cards if NVSWITCH in card.health.nvlink_peers for index in card.indices]
    left_out = [card for card in stated if _trouble(card)]
    has_links = any(card.nvlinks_up for card in snapshot.hardware.cards)
    if left_out and len(snapshot.usable_gpus) == 1 and not has_links:
        # In a virtual machine with one card and no switch, the registration may wait for ever.
        yield skipped(_ID, "CUDA starts, and this lone card has no NVLink for a fabric to route")
    elif left_out:
        yield _left_out(snapshot, left_out, is_every_card=len(left_out) == len(stated))
    elif stated:
        gpus = [index for card in stated for index in card.indices]
        yield passed(_ID, "it has taken every card into the fabric", gpus=gpus)
    elif switched and snapshot.usable_gpus:
        # Cards before Hopper do not say, and its process is hidden from a container.
        yield passed(_ID, "CUDA starts on cards behind an NVSwitch, which needs it", gpus=switched)
    elif switched:
        yield undecided(_ID, "these cards do not say whether it runs, and CUDA does not start")
    elif not snapshot.gpus:
        yield undecided(_ID, "there is no GPU to read")
    else:
        yield skipped(_ID, why_unread(snapshot) or "no GPU of this job is behind an NVSwitch")


def _left_out(snapshot: Snapshot, cards: list[Card], is_every_card: bool) -> Finding:
    gpus = [index for card in cards for index in card.indices]
    subject = cards[0].name if len(cards) == 1 else name_gpus(gpus)
    fix = list(CAUSES["fabric-manager"].fix)
    if not is_every_card:
        fix = [
            "It runs, since other cards have joined. Read why not this one\ntail /var/log/fabricmanager.log",
            "Stop it and every job, reset the GPUs, and start it again; or reboot (needs root)",
        ]
    return fault(
        _ID,
        "fabric-manager",
        f"Fabric Manager has not taken {subject} into the NVLink fabric",
        # CUDA starts only once the cards have joined, so they may have been just about to.
        confidence="likely" if snapshot.usable_gpus else "certain",
        evidence=[card.evidence(_trouble(card) or "") for card in cards],
        fix=fix,
        gpus=gpus,
    )


CHECK = Check(_ID, "Has Fabric Manager taken each card into the NVSwitch fabric?", _judge)
