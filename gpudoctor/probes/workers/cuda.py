"""The few things that our workers do with the driver API."""

import contextlib
import ctypes
from typing import Any

from gpudoctor import kernels
from gpudoctor.probes.workers.abi.cuda import SIGNATURES, Attribute, ComputeMode
from gpudoctor.probes.workers.channel import CallError, Channel
from gpudoctor.probes.workers.library import Library

# Settings that a job may live with, and under which our own calls would fail a sound GPU.
WORKER_VARIABLES: dict[str, str | None] = {
    # Our kernels ship as PTX.
    "CUDA_DISABLE_PTX_JIT": None,
    "CUDA_DISABLE_JIT": None,
    # From 2.13 NCCL launches on one thread's GPUs in turn, so the first launch would wait for ever.
    "CUDA_LAUNCH_BLOCKING": None,
    # At 0, calls return ncclInProgress with their work yet to be queued. Being set, it outranks nccl.conf.
    "NCCL_COMM_BLOCKING": "1",
}


class Cuda(Library):
    def __init__(self, channel: Channel, file: str) -> None:
        super().__init__(channel, "cuda", file, SIGNATURES)

    def error_text(self, code: int) -> str:
        name = ctypes.c_char_p()
        if self.has("cuGetErrorName"):
            self.function("cuGetErrorName")(code, ctypes.byref(name))
        return (name.value or b"").decode(errors="replace")

    def attribute(self, device: int, attribute: Attribute) -> int:
        return int(self.ask("cuDeviceGetAttribute", attribute, device))

    def capability(self, device: int) -> tuple[int, int]:
        return (
            self.attribute(device, Attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR),
            self.attribute(device, Attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR),
        )

    def use_gpu(self, index: int) -> int:
        """Make this GPU's primary context current, the one that the runtime and NCCL use, and return it."""
        self.call("cuInit", 0)
        device = self.ask("cuDeviceGet", index)
        try:
            context: int = self.ask("cuDevicePrimaryCtxRetain", device)
        except CallError as error:
            # cuda.h documents "unknown error" for a prohibited GPU, which a broken one gives too.
            with contextlib.suppress(CallError):
                mode = self.attribute(device, Attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_MODE)
                error.record["is_prohibited"] = mode == ComputeMode.CU_COMPUTEMODE_PROHIBITED
            raise
        self.call("cuCtxSetCurrent", context)
        return context

    def load_kernels(self, source: str, *names: str) -> list[int]:
        module = self.ask("cuModuleLoadData", kernels.ptx(source))
        return [self.ask("cuModuleGetFunction", module, name.encode()) for name in names]

    def launch(
        self, kernel: int, blocks: int, threads: int, *arguments: Any, stream: int | None = None
    ) -> None:
        """Each argument is a ctypes value of exactly the kernel's parameter type."""
        addresses = (ctypes.c_void_p * len(arguments))(*map(ctypes.addressof, arguments))
        self.call("cuLaunchKernel", kernel, blocks, 1, 1, threads, 1, 1, 0, stream, addresses, None)

    def memory_info(self) -> tuple[int, int]:
        """The bytes that are free, and the total."""
        total = ctypes.c_size_t()
        return int(self.ask("cuMemGetInfo_v2", ctypes.byref(total))), total.value

    def allocate(self, size: int) -> int:
        return int(self.ask("cuMemAlloc_v2", size))

    def upload(self, address: int, data: bytes) -> None:
        self.call("cuMemcpyHtoD_v2", address, data, len(data))

    def download(self, address: int, size: int) -> bytes:
        buffer = ctypes.create_string_buffer(size)
        self.call("cuMemcpyDtoH_v2", buffer, address, size)
        return buffer.raw
