// libnvidia-ml: how the GPUs are connected. A GPU's `nvlink_peer` is the GPU at the far end of all its
// links; without one they end at a switch, whose address is hidden as in a virtual machine.
// Two GPUs share a PCIe switch if `pci_switch` is the same.
#include <strings.h>

#include "nvml_device.h"

EXPORT nvmlReturn_t nvmlDeviceGetNvLinkRemotePciInfo_v2(nvmlDevice_t device, unsigned link, nvmlPciInfo_t* pci) {
    ON_GPU(gpu_of(device));
    if (link >= scenario::number(scenario::of_gpu(gpu_of(device), "nvlinks"))) return NVML_ERROR_NOT_SUPPORTED;
    std::string peer = detail(device, "nvlink_peer");
    std::string id = peer.empty() ? "FFFFFFFF:FF:FF.0" : "0000" + detail(handle_of(std::stoi(peer)), "bus_id");
    snprintf(pci->busId, sizeof pci->busId, "%s", id.c_str());
    return NVML_SUCCESS;
}

EXPORT nvmlReturn_t nvmlDeviceGetTopologyCommonAncestor(nvmlDevice_t one, nvmlDevice_t other, nvmlGpuTopologyLevel_t* level) {
    ON_GPU(gpu_of(one));
    *level = detail(one, "pci_switch") == detail(other, "pci_switch") ? NVML_TOPOLOGY_SINGLE : NVML_TOPOLOGY_SYSTEM;
    return NVML_SUCCESS;
}

// The rest is for the real NCCL, which looks up the names without a version that nvml.h renames.
#define UNVERSIONED(name, ...) \
    EXPORT nvmlReturn_t old_##name(__VA_ARGS__) __asm__(#name); \
    nvmlReturn_t old_##name(__VA_ARGS__)

UNVERSIONED(nvmlInit, void) { return nvmlInit_v2(); }
UNVERSIONED(nvmlDeviceGetCount, unsigned* count) { return nvmlDeviceGetCount_v2(count); }
UNVERSIONED(nvmlDeviceGetHandleByIndex, unsigned index, nvmlDevice_t* device) { return nvmlDeviceGetHandleByIndex_v2(index, device); }
UNVERSIONED(nvmlDeviceGetNvLinkRemotePciInfo, nvmlDevice_t, unsigned, nvmlPciInfo_t*) { return NVML_ERROR_NOT_SUPPORTED; }

UNVERSIONED(nvmlDeviceGetHandleByPciBusId, const char* bus_id, nvmlDevice_t* device) {
    for (int gpu = 0; gpu < scenario::number("gpus"); gpu++)
        if (!strcasecmp(detail(handle_of(gpu), "bus_id").c_str(), bus_id)) return *device = handle_of(gpu), NVML_SUCCESS;
    return NVML_ERROR_NOT_FOUND;
}

EXPORT nvmlReturn_t nvmlDeviceGetIndex(nvmlDevice_t device, unsigned* index) { return *index = gpu_of(device), NVML_SUCCESS; }
EXPORT nvmlReturn_t nvmlDeviceGetNvLinkCapability(nvmlDevice_t, unsigned, nvmlNvLinkCapability_t, unsigned*) { return NVML_ERROR_NOT_SUPPORTED; }

EXPORT nvmlReturn_t nvmlDeviceGetP2PStatus(nvmlDevice_t, nvmlDevice_t, nvmlGpuP2PCapsIndex_t, nvmlGpuP2PStatus_t* status) {
    return *status = NVML_P2P_STATUS_NOT_SUPPORTED, NVML_SUCCESS;
}

UNVERSIONED(nvmlDeviceGetPciInfo, nvmlDevice_t, nvmlPciInfo_t*) { return NVML_ERROR_NOT_SUPPORTED; }
EXPORT nvmlReturn_t nvmlDeviceGetMinorNumber(nvmlDevice_t device, unsigned* minor) { return nvmlDeviceGetIndex(device, minor); }
