"""The driver checks on made-up snapshots: each way of having no GPU gets its own answer."""

import pytest

from gpudoctor.checks.driver import CHECKS
from gpudoctor.diagnosis.ranking import rank
from gpudoctor.model.driver import Driver, DriverLibrary, Gpu
from gpudoctor.model.experiment import FailedCall, WorkerRun
from gpudoctor.model.fact import absent, known, unknown
from gpudoctor.model.host import DeviceNode, Host, PciGpu
from gpudoctor.model.snapshot import Snapshot

FINISHED = WorkerRun("finished")
GPUS = [Gpu(0, "A GPU")]
LINUX_LIBCUDA = "/usr/lib/x86_64-linux-gnu/libcuda.so.535.54.03"


def missing(name):
    message = f"{name}: cannot open shared object file: No such file or directory"
    return DriverLibrary(run=FINISHED, load_error=message)


def refusing(code, path="/usr/lib/libcuda.so.550.90.07"):
    return DriverLibrary(run=FINISHED, path=path, real_path=path, error=FailedCall("cuda", "cuInit", code))


def working(gpus=GPUS):
    return DriverLibrary(run=FINISHED, gpus=gpus)


def machine(cuda=None, nvml=None, module="550.90.07", bound_to="nvidia", container=False, **host):
    module = known(module, "/proc") if module else absent("/proc")
    defaults = {
        "container": known("Docker", "/.dockerenv") if container else absent("/"),
        "pci_gpus": known([PciGpu("0000:01:00.0", "0x2684", bound_to)], "/sys"),
    }
    libraries = {"cuda": cuda or missing("libcuda.so.1"), "nvml": nvml or missing("libnvidia-ml.so.1")}
    driver = Driver(version=module, kernel_module=module, **libraries)
    return Snapshot(host=Host(**{**defaults, **host}), driver=driver, gpus=driver.cuda.gpus)


def wsl(
    cuda=None, nodes=("/dev/dxg",), libraries=("libcuda.so.1",), linux_driver=False, version=2, **options
):
    device_nodes = known([DeviceNode(path) for path in nodes], "/dev")
    snapshot = machine(cuda, module=None, wsl=known(version, "/proc"), device_nodes=device_nodes, **options)
    snapshot.driver.wsl_libraries = known(list(libraries), "/usr/lib/wsl/lib")
    if linux_driver:
        snapshot.driver.linux_driver_files = [LINUX_LIBCUDA]
        snapshot.driver.linux_driver_packages = ["libnvidia-compute-535"]
    return snapshot


def failures(snapshot):
    findings = rank([finding for check in CHECKS for finding in check.judge(snapshot)])
    return [finding for finding in findings if finding.status in ("fail", "warn")]


CASES = {
    "no card": (machine(module=None, pci_gpus=known([], "/sys")), "driver-missing", "no NVIDIA card"),
    "no module": (machine(module=None, bound_to=None), "driver-missing", "0000:01:00.0"),
    "nouveau": (machine(module=None, bound_to="nouveau"), "driver-missing", "nouveau"),
    "secure boot": (
        machine(module=None, bound_to=None, secure_boot=known(True, "")),
        "driver-missing",
        "mokutil",
    ),
    "module alone": (machine(), "driver-missing", "libcuda.so.1 is not installed"),
    "plain container": (machine(container=True), "container-gpu-access", "--gpus all"),
    "utility only": (machine(nvml=working(), container=True), "container-gpu-access", "compute,utility"),
    "no devices": (machine(refusing(100), container=True), "container-gpu-access", "given no GPU"),
    "revoked": (machine(refusing(800), container=True), "container-gpu-access", "restart"),
    "slurm": (machine(refusing(100), variables={"SLURM_JOB_ID": "7"}), "no-visible-device", "--gres"),
    "empty MIG": (machine(refusing(100), working()), "no-visible-device", "MIG"),
    "permissions": (
        machine(refusing(100), device_nodes=known([DeviceNode("/dev/nvidiactl", "denied")], "/dev")),
        "device-permission",
        "/dev/nvidiactl",
    ),
    "803": (machine(refusing(803), module="535.54.03"), "driver-library-mismatch", "from driver 550.90.07"),
    "NVML alone": (machine(working(), refusing(18)), "driver-library-mismatch", "Reboot"),
    "804 on metal": (machine(refusing(804), module="535.54.03"), "driver-library-mismatch", "535.54.03"),
    "804 compat": (
        machine(refusing(804, "/usr/local/cuda/compat/libcuda.so.575.57.08"), module="535.54.03"),
        "forward-compat-unsupported",
        "/usr/local/cuda/compat",
    ),
    "802": (machine(refusing(802)), "fabric-manager", "nvidia-fabricmanager"),
    "999": (machine(refusing(999)), "driver-uvm", "nvidia_uvm"),
    "MPS": (machine(refusing(805)), "device-busy", "MPS"),
    "an old libstdc++": (
        machine(DriverLibrary(run=FINISHED, load_error="version `GLIBCXX_3.4.30' not found")),
        "libstdcxx-too-old",
        "libstdc++",
    ),
    "a new code": (machine(refusing(4321)), "unknown", "4321"),
}
WSL_CASES = {
    "WSL1": (wsl(version=1), "driver-missing", "--set-version"),
    "no dxg": (wsl(nodes=()), "driver-missing", "/dev/dxg"),
    "no dxg in a container": (wsl(nodes=(), container=True), "container-gpu-access", "/dev/dxg"),
    "no Windows driver": (wsl(libraries=()), "driver-missing", "/usr/lib/wsl/lib"),
    "not on the path": (wsl(), "library-missing", "LD_LIBRARY_PATH"),
    "shadowed": (
        wsl(refusing(100, LINUX_LIBCUDA), linux_driver=True),
        "library-conflict",
        "libnvidia-compute-535",
    ),
    "no device": (wsl(refusing(100)), "driver-missing", "wsl --update"),
    "hung": (wsl(DriverLibrary(run=WorkerRun("hung", "cuInit"))), "driver-unresponsive", "wsl --shutdown"),
    "803": (wsl(refusing(803)), "driver-library-mismatch", "in Windows"),
}


@pytest.mark.parametrize("case", [*CASES.values(), *WSL_CASES.values()], ids=[*CASES, *WSL_CASES])
def test_one_cause_with_its_particulars(case):
    snapshot, cause, words = case
    top, *rivals = failures(snapshot)
    assert (top.cause, rivals) == (cause, [])
    assert words in " ".join([top.summary, *top.fix])


@pytest.mark.parametrize("name", WSL_CASES)
def test_wsl_never_advises_a_linux_driver(name):
    (top,) = failures(WSL_CASES[name][0])
    advice = " ".join(step for finding in (top, *top.consequences) for step in finding.fix)
    assert not [word for word in ("dkms", "modprobe", "your distribution", "reinstall") if word in advice]


def test_a_container_that_shows_nothing_gets_both_suspects_and_no_certainty():
    found = failures(machine(module=None, container=True, pci_gpus=unknown("no /sys")))
    assert [(finding.cause, finding.confidence) for finding in found] == [
        ("driver-missing", "likely"),
        ("container-gpu-access", "possible"),
    ]


@pytest.mark.parametrize(
    "snapshot",
    [
        machine(working(), module=None, pci_gpus=known([], "/sys")),
        wsl(working(), linux_driver=True),
        machine(DriverLibrary(run=WorkerRun("killed", "cuInit", "SIGKILL"))),
        machine(DriverLibrary(run=WorkerRun("slow"))),
    ],
    ids=["Jetson", "a Linux driver that loses", "the OOM killer", "a slow start"],
)
def test_near_misses_blame_nothing(snapshot):
    assert failures(snapshot) == []
