"""Settings that NCCL reads well, but that cost speed or safety. Most are left over from debugging."""

from typing import NamedTuple

from gpudoctor.compat_matrix.nccl.variables import as_integer
from gpudoctor.model.nccl_host import Setting
from gpudoctor.model.snapshot import Snapshot

_SHORTEST_IB_TIMEOUT = 14  # the lowest default that NCCL has had: 67 ms


class Harm(NamedTuple):
    words: str
    applies_here: bool  # if not, it may well be a workaround that this machine needs


def harm(snapshot: Snapshot, setting: Setting) -> Harm | None:
    host, topology = snapshot.nccl.host, snapshot.nccl.topology
    name, word, number = setting.name.removeprefix("NCCL_"), setting.value.upper(), as_integer(setting.value)
    has_nvlink = bool(topology and any(link.is_nvlink for link in topology.links))
    active = [port for port in host.rdma_ports if port.state == "ACTIVE"]
    has_fabric = any(port.link_layer == "InfiniBand" or snapshot.nccl.spans_nodes for port in active)
    has_no_p2p = as_integer(host.value("NCCL_P2P_DISABLE")) == 1
    several = snapshot.needs_nccl
    rules = (
        (
            (name, number) == ("P2P_DISABLE", 1) or (name == "P2P_LEVEL" and word in ("LOC", "0")),
            Harm(
                f"keeps the GPUs off {'NVLink' if has_nvlink else 'NVLink and PCIe peer-to-peer'}", has_nvlink
            ),
        ),
        (
            name == "SHM_DISABLE" and number != 0,
            Harm("sends all that cannot go peer to peer through the network stack", several and has_no_p2p),
        ),
        (
            (name == "IB_DISABLE" and number != 0) or (name, word) == ("NET", "SOCKET"),
            Harm("keeps NCCL off InfiniBand and RoCE", has_fabric),
        ),
        (name == "NET_GDR_LEVEL" and word in ("LOC", "0"), Harm("turns GPUDirect RDMA off", has_fabric)),
        (
            name == "IB_TIMEOUT" and 0 < number < _SHORTEST_IB_TIMEOUT,
            Harm("is an exponent, so a packet may be late by only milliseconds", bool(active)),
        ),
        (
            name == "IB_TIMEOUT" and number > 31,
            Harm("is an exponent, and over 31 a lost packet is awaited for ever", bool(active)),
        ),
        ((name, word) == ("DEBUG", "TRACE"), Harm("logs every call, which slows a job", several)),
        ((name, word) == ("PROTO", "LL"), Harm("halves the bandwidth of large messages", several)),
        (
            name in ("MAX_NCHANNELS", "MAX_NRINGS", "MAX_CTAS") and 0 < number <= 2,
            Harm("leaves too few channels to fill NVLink", has_nvlink),
        ),
        (
            name == "BUFFSIZE" and 0 < number < 1 << 16,
            Harm("is in bytes, and far below the default of 4 MiB", several),
        ),
        (
            name == "HOSTID" and bool(word),
            Harm("replaces the host's identity, by which ranks know whether they share a node", False),
        ),
    )
    return next((effect for is_met, effect in rules if is_met), None)
