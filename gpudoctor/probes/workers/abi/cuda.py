"""The driver API. Names carry their version, since the bare ones resolve to 32-bit relics."""

from ctypes import POINTER, Structure, c_char_p, c_float, c_int, c_size_t, c_ubyte, c_uint, c_uint64, c_void_p
from enum import IntEnum
from typing import Any

HEADER = "cuda.h"

DevicePointer = c_uint64
Handle = c_void_p


class CUuuid(Structure):
    _fields_ = (("bytes", c_ubyte * 16),)


class Attribute(IntEnum):
    CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT = 16
    CU_DEVICE_ATTRIBUTE_KERNEL_EXEC_TIMEOUT = 17
    CU_DEVICE_ATTRIBUTE_INTEGRATED = 18
    CU_DEVICE_ATTRIBUTE_COMPUTE_MODE = 20
    CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE = 36
    CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH = 37
    CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR = 75
    CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR = 76


class ComputeMode(IntEnum):
    CU_COMPUTEMODE_PROHIBITED = 2


class StreamFlag(IntEnum):
    CU_STREAM_NON_BLOCKING = 1


class Result(IntEnum):
    CUDA_ERROR_OUT_OF_MEMORY = 2
    CUDA_ERROR_NOT_READY = 600


SIGNATURES: dict[str, tuple[Any, ...]] = {
    "cuInit": (c_uint,),
    "cuDriverGetVersion": (POINTER(c_int),),
    "cuGetErrorName": (c_int, POINTER(c_char_p)),
    "cuDeviceGetCount": (POINTER(c_int),),
    "cuDeviceGet": (POINTER(c_int), c_int),
    "cuDeviceGetName": (c_char_p, c_int, c_int),
    "cuDeviceGetUuid": (POINTER(CUuuid), c_int),
    "cuDeviceGetUuid_v2": (POINTER(CUuuid), c_int),
    "cuDeviceGetPCIBusId": (c_char_p, c_int, c_int),
    "cuDeviceGetAttribute": (POINTER(c_int), c_int, c_int),
    "cuDeviceTotalMem_v2": (POINTER(c_size_t), c_int),
    "cuDeviceCanAccessPeer": (POINTER(c_int), c_int, c_int),
    "cuDevicePrimaryCtxRetain": (POINTER(Handle), c_int),
    "cuCtxSetCurrent": (Handle,),
    "cuCtxSynchronize": (),
    "cuCtxEnablePeerAccess": (Handle, c_uint),
    "cuCtxDisablePeerAccess": (Handle,),
    "cuModuleLoadData": (POINTER(Handle), c_void_p),
    "cuModuleGetFunction": (POINTER(Handle), Handle, c_char_p),
    "cuLaunchKernel": (Handle, *[c_uint] * 7, Handle, POINTER(c_void_p), POINTER(c_void_p)),
    "cuMemGetInfo_v2": (POINTER(c_size_t), POINTER(c_size_t)),
    "cuMemAlloc_v2": (POINTER(DevicePointer), c_size_t),
    "cuMemAllocHost_v2": (POINTER(c_void_p), c_size_t),
    "cuMemFree_v2": (DevicePointer,),
    "cuMemcpyHtoD_v2": (DevicePointer, c_void_p, c_size_t),
    "cuMemcpyDtoH_v2": (c_void_p, DevicePointer, c_size_t),
    "cuMemcpyDtoDAsync_v2": (DevicePointer, DevicePointer, c_size_t, Handle),
    "cuMemcpyHtoDAsync_v2": (DevicePointer, c_void_p, c_size_t, Handle),
    "cuMemcpyDtoHAsync_v2": (c_void_p, DevicePointer, c_size_t, Handle),
    "cuMemcpyPeerAsync": (DevicePointer, Handle, DevicePointer, Handle, c_size_t, Handle),
    "cuMemsetD8Async": (DevicePointer, c_ubyte, c_size_t, Handle),
    "cuStreamCreate": (POINTER(Handle), c_uint),
    "cuStreamQuery": (Handle,),
    "cuStreamSynchronize": (Handle,),
    "cuEventCreate": (POINTER(Handle), c_uint),
    "cuEventRecord": (Handle, Handle),
    "cuEventElapsedTime": (POINTER(c_float), Handle, Handle),
}
