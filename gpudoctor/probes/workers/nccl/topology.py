"""Ask NVML how these GPUs are connected."""

import itertools

from gpudoctor.probes.workers.channel import Channel
from gpudoctor.probes.workers.nvml import Nvml
from gpudoctor.probes.workers.nvml_card import Card


def work(channel: Channel, indices: list[int]) -> None:
    """`indices` are NVML's own."""
    nvml = Nvml(channel)
    nvml.call("nvmlInit")
    cards = [Card(nvml, index) for index in indices]
    channel.report(
        cards=[card.pcie_limits() | card.links() for card in cards],
        ancestors=[one.common_ancestor(other) for one, other in itertools.combinations(cards, 2)],
    )
