"""The checks that need no run. Each rule has a case that fires and a near miss."""

import ctypes
import json
import struct
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpudoctor.checks.nccl import CHECKS
from gpudoctor.checks.nccl.interface import chosen_interface
from gpudoctor.compat_matrix.nccl.variables import as_integer
from gpudoctor.model.driver import Gpu
from gpudoctor.model.fact import known
from gpudoctor.model.host import PciGpu
from gpudoctor.model.nccl import Cluster
from gpudoctor.model.nccl_host import (
    Interface,
    Link,
    NcclHost,
    PciPath,
    RdmaPort,
    Setting,
    SharedMemory,
    Topology,
)
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.probes.nccl.host import probe_nccl_host
from gpudoctor.probes.nccl.pci import acs_redirects
from gpudoctor.probes.nccl.settings import parse_conf
from tests.support import lab
from tests.support.standin import Standin, bare_python
from tests.support.system import System

MIB = 1 << 20
BUS_IDS = ["0000:1a:00.0", "0000:2a:00.0"]


def port(device="mlx5_0", state="ACTIVE", layer="InfiniBand", **more):
    physical = "Polling" if state == "DOWN" else "LinkUp"
    return RdmaPort(device=device, port=1, state=state, physical_state=physical, link_layer=layer, **more)


def interfaces(*names):
    return known([Interface(name, ["192.0.2.1"]) for name in names], "getifaddrs")


def machine(variables=None, gpus=2, across_nodes=False, version="2.27.7", **changes):
    snapshot = Snapshot(gpus=[Gpu(index, "H100", bus_id=BUS_IDS[index]) for index in range(gpus)])
    snapshot.environment.nccl = known(version, "libnccl.so.2")
    snapshot.driver.kernel_module = known("535.1", "/proc", "NVRM version: NVIDIA UNIX x86_64 Kernel Module")
    snapshot.host.kernel = "5.15.0"
    sound = {
        "shared_memory": known(SharedMemory(1024 * MIB, 1024 * MIB), "/dev/shm"),
        "memlock_bytes": known(-1, "ulimit -l"),
        "open_files": known(1024, "ulimit -n"),
        "settings": [Setting(f"NCCL_{name}", value) for name, value in (variables or {}).items()],
        "interfaces": interfaces("lo", "eth0", "docker0"),
        "has_verbs_nodes": True,
        "has_peer_memory": True,
    }
    snapshot.nccl.host = NcclHost(**{**sound, **changes})
    if across_nodes:
        snapshot.nccl.cluster = Cluster(launcher="srun", size=2, own_rank=0, address="node0", ports=[1])
    return snapshot


def problems(snapshot):
    return [each for check in CHECKS for each in check.judge(snapshot) if each.status not in ("pass", "skip")]


def shm(total, free):
    return known(SharedMemory(total * MIB, free * MIB), "/dev/shm")


def paths(**details):
    return [PciPath(bus_id=bus_id, **details) for bus_id in BUS_IDS]


IB, ROCE = {"rdma_ports": [port()]}, {"rdma_ports": [port(layer="Ethernet", gid_indices=[2, 3])]}
HALF_DOWN = {"rdma_ports": [port("mlx5_1", "DOWN"), port("mlx5_10")]}
FEW_LOCKED = {"memlock_bytes": known(64 << 10, "ulimit -l")}
BRIDGED = {"interfaces": interfaces("lo", "br-1f", "eth0")}

# What fires, with its cause and words; and then what must not.
RULES = [
    (
        machine(shared_memory=shm(64, 64)),
        "shm-too-small",
        "64 MiB",
        machine(gpus=1, shared_memory=shm(64, 64)),
    ),
    (machine(shared_memory=shm(4096, 8)), "shm-too-small", "ls -lS", machine(shared_memory=shm(4096, 512))),
    (machine(open_files=known(256, "")), "file-limit", "256", machine(open_files=known(-1, ""))),
    (machine(**IB, **FEW_LOCKED), "memlock-limit", "64 KiB", machine(**FEW_LOCKED)),
    (
        machine({"SOCKET_IFNAME": "ens"}),
        "nccl-network-interface",
        "=eth0",
        machine({"SOCKET_IFNAME": "ens,et"}),
    ),
    (
        machine({"SOCKET_IFNAME": "=eth"}),
        "nccl-network-interface",
        "matches no",
        machine({"SOCKET_IFNAME": "^lo"}),
    ),
    (machine(across_nodes=True, **BRIDGED), "nccl-network-interface", "br-1f", machine(**BRIDGED)),
    (
        machine({"SOKET_IFNAME": "eth0"}),
        "nccl-setting",
        "export NCCL_SOCKET_IFNAME",
        machine({"OUR_SITE": "1"}),
    ),
    (
        machine({"DISABLE_P2P": "1"}),
        "nccl-setting",
        "NCCL_P2P_DISABLE",
        machine({"ASYNC_ERROR_HANDLING": "1"}),
    ),
    (
        machine({"TREE_THRESHOLD": "0"}),
        "nccl-setting",
        "obsolete",
        machine({"TREE_THRESHOLD": "0"}, version="2.4.8"),
    ),
    (machine({"P2P_DISABLE": "true"}), "nccl-setting", "as 0", machine({"P2P_DISABLE": "false"})),
    (machine({"BUFFSIZE": "4M"}), "nccl-setting", "=4194304", machine({"BUFFSIZE": "0x400000"})),
    (machine({"IB_TIMEOUT": "022"}), "nccl-setting", "as 18", machine({"IB_TIMEOUT": "22"}, **IB)),
    (machine({"IB_TIMEOUT": "600"}, **IB), "nccl-setting", "for ever", machine({"IB_TIMEOUT": "600"})),
    (machine({"ALGO": "Rnig"}), "nccl-setting", "=Ring", machine({"ALGO": "ring;allreduce:^tree,NVLS"})),
    (machine({"P2P_LEVEL": "nvl"}), "nccl-setting", "=NVL", machine({"P2P_LEVEL": "2", "DEBUG": "info"})),
    (machine({"IB_DISABLE": "1"}, **IB), "nccl-setting", "off InfiniBand", machine({"IB_DISABLE": "1"})),
    (
        machine({"P2P_DISABLE": "1", "SHM_DISABLE": "1"}),
        "nccl-setting",
        "network",
        machine({"P2P_DISABLE": "1"}),
    ),
    (machine(rdma_ports=[port(state="INIT")]), "nccl-rdma", "subnet manager", machine(**HALF_DOWN)),
    (
        machine({"IB_HCA": "mlx5_1"}, **HALF_DOWN),
        "nccl-rdma",
        "down",
        machine({"IB_HCA": "^=mlx5_1"}, **HALF_DOWN),
    ),
    (machine({"IB_HCA": "mlx5_0:2"}, **IB), "nccl-rdma", "no active", machine({"IB_HCA": "mlx5_0:1"}, **IB)),
    (
        machine({"IB_GID_INDEX": "5"}, **ROCE),
        "nccl-rdma",
        "no address",
        machine({"IB_GID_INDEX": "3"}, **ROCE),
    ),
    (
        machine(across_nodes=True, has_verbs_nodes=False, **IB),
        "nccl-rdma",
        "/dev/inf",
        machine(has_verbs_nodes=False, **IB),
    ),
    (machine(has_peer_memory=False, **IB), "nccl-rdma", "modprobe", machine(has_peer_memory=False, **ROCE)),
    (
        machine(pci_paths=paths(redirecting_bridges=["0000:18:08.0"])),
        "nccl-p2p",
        "setpci",
        machine(pci_paths=paths()),
    ),
    (
        machine(pci_paths=paths(iommu="DMA-FQ")),
        "nccl-p2p",
        "iommu=pt",
        machine(pci_paths=paths(iommu="DMA"), is_virtual=True),
    ),
]


@pytest.mark.parametrize(("faulty", "cause", "words", "sound"), RULES, ids=[rule[2] for rule in RULES])
def test_rule(faulty, cause, words, sound):
    (finding,) = problems(faulty)
    assert finding.cause == cause
    assert words in "\n".join([finding.summary, *finding.fix])
    assert problems(sound) == []


def test_turning_p2p_off_is_harmful_where_there_is_nvlink():
    snapshot = machine({"P2P_DISABLE": "1"})
    snapshot.nccl.topology = Topology([Link((0, 1), "NV18")])
    assert "off NVLink" in problems(snapshot)[0].summary


def test_dma_buf_serves_in_place_of_the_peer_memory_module():
    snapshot = machine(has_peer_memory=False, **IB)
    snapshot.driver.kernel_module = known("580.1", "/proc", "NVRM version: NVIDIA UNIX Open Kernel Module")
    assert problems(snapshot) == []


@pytest.mark.parametrize(
    ("names", "chosen"),
    [("lo eth0 ib0", "ib0"), ("lo docker0 eno1", "eno1"), ("lo docker0", "docker0"), ("lo", "lo")],
)
def test_the_interface_is_picked_in_nccls_order(names, chosen):
    assert chosen_interface(NcclHost(interfaces=interfaces(*names.split()))).name == chosen


@pytest.mark.parametrize(
    ("line", "is_misread"),
    [
        ("export NCCL_ALGO=Ring", True),
        ("NCCL_ALGO = Ring", True),
        ('NCCL_ALGO="Ring"', True),
        ("NCCL_ALGO=Ring\r", True),
        ("NCCL_ALGO=Ring # faster", True),
        ("\ufeffNCCL_ALGO=Ring", True),
        ("NCCL_ALGO=Ring", False),
        ("NCCL_CROSS_NIC=1\r", False),
        ("  # NCCL_ALGO = x", False),
    ],
)
def test_nccl_conf_is_read_as_strictly_as_nccl_reads_it(line, is_misread):
    found = problems(machine(settings=list(parse_conf(f"# site\n{line}\n", "/etc/nccl.conf"))))
    expected = [(2, "Make line 2 of '/etc/nccl.conf' read exactly 'NCCL_ALGO=Ring'")] * is_misread
    assert [(finding.evidence[0].line, finding.fix[0]) for finding in found] == expected


def test_a_conf_file_in_utf_16_is_not_taken_for_an_empty_one():
    text = "# site\r\nNCCL_ALGO=Ring\r\n".encode("utf-16").decode(errors="replace")
    (finding,) = problems(machine(settings=list(parse_conf(text, "conf"))))
    assert "UTF-16" in finding.summary


def test_a_conf_file_with_carriage_returns_alone_is_not_taken_for_one_comment():
    (finding,) = problems(machine(settings=list(parse_conf("# site\rNCCL_ALGO=Ring\r#NCCL_A=1\r", "conf"))))
    assert "carriage return alone" in finding.summary


NAMES = st.sampled_from(
    ["NCCL_ALGO", "NCCL_IB_HCA", "NCCL_IB_GID_INDEX", "NCCL_SOCKET_IFNAME", "NCCL_P2P_LEVEL", "NCCL_"]
)


@settings(derandomize=True, deadline=None)
@given(st.lists(st.tuples(NAMES, st.text(max_size=2), st.text("^=,:;0x9aK -\r\n٣", max_size=8)), max_size=3))
def test_any_conf_file_is_judged(lines):
    text = "\n".join(f"{name}{extra}={value}" for name, extra, value in lines)
    assert all(each.fix for each in problems(machine(settings=list(parse_conf(text, "conf")), **ROCE)))


@settings(derandomize=True, deadline=None)
@given(st.text("0178xXfa +-M", max_size=8))
def test_numbers_are_read_as_the_c_library_reads_them(text):
    strtoll = ctypes.CDLL(None).strtoll
    strtoll.restype = ctypes.c_longlong
    assert as_integer(text) == strtoll(text.encode(), None, 0)


def config_space(acs_control):
    """Error reporting, and then ACS."""
    space = bytearray(4096)
    struct.pack_into("<HH", space, 0x100, 0x0001, 0x148 << 4 | 1)
    struct.pack_into("<HHHH", space, 0x148, 0x000D, 1, 0x7F, acs_control)
    return bytes(space)


def test_acs_is_read_from_the_extended_capabilities():
    assert [acs_redirects(each) for each in (config_space(0x1D), config_space(0x01), bytes(64))] == [
        True,
        False,
        None,
    ]


@settings(derandomize=True, deadline=None)
@given(st.binary(max_size=64))
def test_any_capability_list_ends(tail):
    assert acs_redirects(bytes(256) + tail * 8) in (True, False)


def test_the_probe_reads_a_pci_tree(tmp_path):
    root_port = tmp_path / "sys/devices/pci0000:16/0000:16:00.0"
    card = root_port / "0000:18:08.0" / BUS_IDS[0]
    (card / "iommu_group").mkdir(parents=True)
    (card / "iommu_group/type").write_text("identity\n")
    for bridge in (root_port, card.parent):
        (bridge / "config").write_bytes(config_space(0x1D))
    (tmp_path / "sys/bus/pci/devices").mkdir(parents=True)
    (tmp_path / "sys/bus/pci/devices" / BUS_IDS[0]).symlink_to(card)
    (path,) = probe_nccl_host([PciGpu(BUS_IDS[0], "0x2330", "nvidia")], tmp_path).pci_paths
    assert (path.iommu, path.redirecting_bridges) == ("identity", ["0000:18:08.0"])


def test_a_real_h100_nodes_ports_are_sound(tmp_path):
    capture = lab.CHECKOUT.parent / "shared/real/infiniband/sysfs-h100.json"
    if not capture.exists():
        pytest.skip("needs the capture of a real node")
    for name, text in json.loads(capture.read_text()).items():
        (file := tmp_path / "sys/class/infiniband" / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text + "\n")
    ports = probe_nccl_host([], tmp_path).rdma_ports
    assert (ports[0].name, ports[0].state, ports[0].gigabits) == ("mlx5_0:1", "ACTIVE", 400)
    assert problems(machine(rdma_ports=ports)) == []


def test_check_reads_the_live_system_without_running_nccl(tmp_path):
    (conf := tmp_path / "nccl.conf").write_text("NCCL_SOCKET_IFNAME=eth9\nNCCL_DEBUG=LOUD\n")
    system = System().shell("mount -t tmpfs -o size=64m none /dev/shm; ulimit -n 500")
    call = "check", "--json", "--level", "static", "--python", bare_python()
    variables = {"NCCL_CONF_FILE": conf, "NCCL_DEBUG": "WARN"}
    done = Standin(tmp_path).run(*call, env=variables, launcher=system.launcher)
    found = {each["cause"]: each for each in done.findings("fail", "warn")}
    assert found.keys() == {"nccl-network-interface", "shm-too-small", "file-limit"}
    assert Path(found["nccl-network-interface"]["evidence"][0]["source"]) == conf
