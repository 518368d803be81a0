"""Why there is no libcuda, or one that finds no GPU: no card, no driver, or no access to either."""

from gpudoctor.model.causes import CAUSES
from gpudoctor.model.finding import Evidence, Finding, fault
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.model.wording import counted

_OTHER_OWNERS = {
    "nouveau": "Blacklist nouveau, install the NVIDIA driver, rebuild the initramfs and reboot (needs root)",
    "vfio-pci": "It is reserved for virtual machines: run in the guest, or unbind it (needs root)",
}


def explain_absence(check: str, snapshot: Snapshot, symptom: list[Evidence]) -> list[Finding]:
    cards = snapshot.host.pci_gpus.value
    nvml = snapshot.driver.nvml
    if (
        snapshot.driver.kernel_module.value
        or (nvml and nvml.works)
        or any(card.bound_to == "nvidia" for card in cards or ())
    ):
        return [_driver_out_of_reach(check, snapshot, symptom)]
    if cards == []:
        return [_no_card(check, snapshot, symptom)]
    findings = [_no_module(check, snapshot, symptom)]
    container = snapshot.host.container
    if container.value and findings[0].confidence != "certain":
        summary = f"the host may have a driver that this {container.value} container cannot see"
        findings.append(fault(check, "container-gpu-access", summary, confidence="possible"))
    return findings


def _no_card(check: str, snapshot: Snapshot, symptom: list[Evidence]) -> Finding:
    bus = Evidence(snapshot.host.pci_gpus.origin, "no display or 3D controller from NVIDIA (vendor 0x10de)")
    fix = [
        "Run on a machine with an NVIDIA GPU: this may be a login node, or an instance type without one",
        "If a card is fitted, check its power and seating, and in a virtual machine its pass-through",
    ]
    summary = "this machine has no NVIDIA card, and no NVIDIA driver"
    return fault(check, "driver-missing", summary, evidence=[bus, *symptom], fix=fix)


def _no_module(check: str, snapshot: Snapshot, symptom: list[Evidence]) -> Finding:
    host = snapshot.host
    cards = host.pci_gpus.value or []
    evidence = [
        Evidence(
            host.pci_gpus.origin, f"{card.bus_id}: NVIDIA {card.device_id}, driver {card.bound_to or 'none'}"
        )
        for card in cards
    ]
    summary = "no NVIDIA driver is loaded" + (f" for the card at {cards[0].bus_id}" if cards else "")
    fix = list(CAUSES["driver-missing"].fix)
    owner = next((card.bound_to for card in cards if card.bound_to in _OTHER_OWNERS), None)
    if owner:
        summary += f": {owner} holds it"
        fix = [_OTHER_OWNERS[owner]]
    elif host.secure_boot.value:
        fix.insert(
            1,
            "Secure Boot refuses unsigned modules: enrol the module's key with mokutil (needs root)",
        )
    is_shown = bool(owner) or (snapshot.driver.kernel_module.is_absent and not host.container.value)
    return fault(
        check,
        "driver-missing",
        summary,
        confidence="certain" if is_shown else "likely",
        evidence=[*evidence, snapshot.driver.kernel_module.evidence(), *symptom],
        notes=["the driver belongs on the host, not in this container"] if host.container.value else [],
        fix=fix,
    )


def _driver_out_of_reach(check: str, snapshot: Snapshot, symptom: list[Evidence]) -> Finding:
    host, driver = snapshot.host, snapshot.driver
    name = f"driver {driver.version.value}" if driver.version.value else "the driver"
    evidence = [*([driver.version.evidence()] if driver.version.value else []), *symptom]
    has_libcuda = bool(driver.cuda and not driver.cuda.load_error)
    nvml_gpus = driver.nvml.gpus if driver.nvml else []
    refused = [node.path for node in host.device_nodes.value or () if node.refusal]
    if has_libcuda and refused:
        return fault(
            check, "device-permission", f"this user may not open {', '.join(refused)}", evidence=evidence
        )
    if has_libcuda and host.is_slurm_job and not nvml_gpus:
        summary = f"{name} is loaded, but this Slurm job was granted no GPU"
        return fault(check, "no-visible-device", summary, confidence="likely", evidence=evidence)
    if host.container.value:
        lacks = "GPU" if has_libcuda else "libcuda"
        summary = f"the host has {name}, but this {host.container.value} container was given no {lacks}"
        fix = list(CAUSES["container-gpu-access"].fix)
        if nvml_gpus and not has_libcuda:
            fix.insert(0, "Start the container with NVIDIA_DRIVER_CAPABILITIES=compute,utility")
        return fault(
            check, "container-gpu-access", summary, evidence=[host.container.evidence(), *evidence], fix=fix
        )
    if not has_libcuda:
        summary = f"{name} is loaded, but its libcuda.so.1 is not installed, or not on the loader's path"
        fix = [
            "If it exists, add its folder to LD_LIBRARY_PATH, or refresh the loader's cache\nsudo ldconfig",
            "Otherwise install the driver's compute libraries, of the module's version (needs root)",
        ]
        return fault(check, "driver-missing", summary, evidence=evidence, fix=fix)
    if nvml_gpus:
        summary = f"NVML lists {counted(len(nvml_gpus), 'GPU')}, but CUDA finds none"
        fix = [
            "If MIG is on, create an instance or turn it off; see\nnvidia-smi -L",
            *CAUSES["driver-uvm"].fix,
        ]
        return fault(
            check, "no-visible-device", summary, confidence="likely", evidence=evidence, fix=fix, scope="node"
        )
    summary = f"{name} is loaded, but has brought up no GPU that this process may use"
    fix = ["Read why from the kernel's log\nsudo dmesg -T | gpudoctor explain -"]
    return fault(check, "driver-missing", summary, confidence="likely", evidence=evidence, fix=fix)
