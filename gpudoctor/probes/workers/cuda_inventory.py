"""Load libcuda and list the GPUs as a job would see them. No context is made."""

import contextlib
import ctypes
import os
from collections.abc import Callable
from typing import Any

from gpudoctor.model.versions import cuda_version
from gpudoctor.probes.workers.bus_id import sysfs_bus_id
from gpudoctor.probes.workers.channel import CallError, Channel, LoadError
from gpudoctor.probes.workers.cuda import Cuda


def work(channel: Channel, libcuda: str) -> None:
    cuda = Cuda(channel, libcuda)
    if path := cuda.path:
        channel.report(path=path, real_path=os.path.realpath(path))
    # This answers even when cuInit will not.
    with contextlib.suppress(CallError, LoadError):
        if code := cuda.ask("cuDriverGetVersion"):
            channel.report(cuda_version=cuda_version(code))
    cuda.call("cuInit", 0)
    for index in range(cuda.ask("cuDeviceGetCount")):
        gpu: dict[str, Any] = {"index": index}
        # A GPU that cannot describe itself is listed all the same: its kernel trial will judge it.
        for key, read in _DETAILS.items():
            with contextlib.suppress(CallError, LoadError):
                gpu[key] = read(cuda, cuda.ask("cuDeviceGet", index))
        channel.append(gpus=gpu)


def _text(cuda: Cuda, function: str, device: int) -> str:
    buffer = ctypes.create_string_buffer(256)
    cuda.call(function, buffer, len(buffer) - 1, device)
    return buffer.value.decode(errors="replace")


def _uuid(cuda: Cuda, device: int) -> str:
    """The first form of the call names the card, and the second (CUDA 11.4) the MIG slice."""
    forms = [name for name in ("cuDeviceGetUuid", "cuDeviceGetUuid_v2") if cuda.has(name)] or [
        "cuDeviceGetUuid"
    ]
    answers = [bytes(cuda.ask(name, device).bytes).hex() for name in forms]
    digits = answers[-1]
    kind = "GPU" if digits == answers[0] else "MIG"
    return "-".join((kind, digits[:8], digits[8:12], digits[12:16], digits[16:20], digits[20:]))


_DETAILS: dict[str, Callable[[Cuda, int], object]] = {
    "name": lambda cuda, device: _text(cuda, "cuDeviceGetName", device),
    "uuid": _uuid,
    "bus_id": lambda cuda, device: sysfs_bus_id(_text(cuda, "cuDeviceGetPCIBusId", device)),
    "capability": lambda cuda, device: "{}.{}".format(*cuda.capability(device)),
    "memory_bytes": lambda cuda, device: cuda.ask("cuDeviceTotalMem_v2", device),
}
