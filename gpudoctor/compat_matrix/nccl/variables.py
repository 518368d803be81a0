"""NCCL's environment variables, and how it reads them. The sources are in variables.tsv and below."""

import functools
import re
from pathlib import Path
from typing import NamedTuple

from gpudoctor.model.versions import Version, parse_version


class Variable(NamedTuple):
    is_integer: bool
    last_read_by: Version  # empty while NCCL still reads it


@functools.cache
def variables() -> dict[str, Variable]:
    lines = Path(__file__).with_name("variables.tsv").read_text(encoding="utf-8").splitlines()
    rows = (line.split("\t") for line in lines if not line.startswith("#"))
    return {name: Variable(kind == "integer", parse_version(last)) for name, kind, last in rows}


# Read by frameworks, images, build scripts and plugins, and not by NCCL.
FOREIGN_NAMES = frozenset(
    f"NCCL_{name}"
    for name in (
        *("BLOCKING_WAIT", "ASYNC_ERROR_HANDLING", "DESYNC_DEBUG", "ENABLE_TIMING", "TIMEOUT"),
        *("VERSION", "HOME", "ROOT", "ROOT_DIR", "DIR", "PATH", "INCLUDE_DIR", "LIB_DIR", "LIBRARY"),
    )
)
FOREIGN_PREFIXES = tuple(
    f"NCCL_{name}_"
    for name in ("OFI", "FASTRAK", "GPUDIRECTTCPX", "SHIMNET", "SHARP", "UCX", "PLUGIN", "TESTS", "INSPECTOR")
)
RENAMED = {"NCCL_IB_GDR_LEVEL": "NCCL_NET_GDR_LEVEL", "NCCL_MNNVL": "NCCL_MNNVL_ENABLE"}

# The words that a variable takes (src/debug.cc, src/graph/topo.cc and src/init.cc). NCCL_DEBUG and the lists
# take them in any case.
_PATHS = ("LOC", "NVL", "NVB", "C2C", "PIX", "PXB", "P2C", "PXN", "PHB", "SYS", "NET", "DIS")
WORDS = {
    "NCCL_DEBUG": ("NONE", "VERSION", "WARN", "INFO", "ABORT", "TRACE"),
    "NCCL_P2P_LEVEL": _PATHS,
    "NCCL_NET_GDR_LEVEL": _PATHS,
    "NCCL_SOCKET_FAMILY": ("AF_INET", "AF_INET6"),
}
WORD_LISTS = {
    "NCCL_ALGO": ("Ring", "Tree", "CollNetDirect", "CollNetChain", "CollNet", "NVLS", "NVLSTree", "PAT"),
    "NCCL_PROTO": ("LL", "LL128", "Simple"),
}
UNKNOWN_WORDS_FAIL_SINCE = (2, 24)

# These may differ between the nodes of one job. Any other can make the ranks disagree on a protocol.
PER_NODE_PREFIXES = tuple(
    f"NCCL_{name}"
    for name in (
        "DEBUG",
        "SOCKET_IFNAME",
        "OOB_NET_IFNAME",
        "IB_HCA",
        "IB_GID_INDEX",
        "HOSTID",
        "CONF_FILE",
        "RAS_",
    )
)


def as_integer(text: str) -> int:
    """As NCCL reads a number: strtoll with base 0, so it stops at the first other character."""
    match = re.match(r"\s*([+-]?)(0[xX][0-9a-fA-F]{1,16}|0[0-7]{0,21}|[0-9]{1,19})", text)
    if not match:
        return 0
    base = 16 if match[2][1:2] in ("x", "X") else 8 if match[2][0] == "0" else 10
    return int(match[1] + match[2], base)


def selects(selector: str, name: str, port: int | None = None) -> bool:
    """NCCL's lists of devices: prefixes, or whole names after "=", or what to leave out after "^"."""
    is_negated, rest = selector.startswith("^"), selector.removeprefix("^")
    entries = [entry.split(":") for entry in rest.removeprefix("=").split(",") if entry.partition(":")[0]]
    matches = not entries or any(
        (name == prefix if rest.startswith("=") else name.startswith(prefix))
        and (port is None or not ports or not ports[0] or as_integer(ports[0]) in (port, -1))
        for prefix, *ports in entries
    )
    return matches != is_negated
