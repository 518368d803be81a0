"""The reference stack on one GPU: a kernel compiled by NVRTC, then CuPy's matrix products."""

import hashlib
import importlib
import site
from typing import Any

from gpudoctor import kernels
from gpudoctor.probes.workers.channel import CallError, Channel, LoadError
from gpudoctor.probes.workers.cuda import Cuda
from gpudoctor.probes.workers.kernel_trial import verify_scramble

# Wide enough to occupy every SM. A sum of 256 terms from -1, 0 and 1 is exact even in BF16.
_ROWS, _TERMS, _COLUMNS = 4096, 256, 2048
_TRIES = 3
_SLOW_STEP_SECONDS = 120  # these libraries are gigabytes of files, and may compile on first use


def work(channel: Channel, libcuda: str, gpu: int) -> None:
    site.main()  # workers start without it, but NVIDIA's wheels find each other by it
    cuda = Cuda(channel, libcuda)
    cuda.use_gpu(gpu)
    major, minor = cuda.capability(cuda.ask("cuDeviceGet", gpu))
    try:
        if image := _compile(channel, 10 * major + minor, cuda.ask("cuDriverGetVersion") // 1000):
            module = cuda.ask("cuModuleLoadData", image)
            verify_scramble(cuda, cuda.ask("cuModuleGetFunction", module, b"scramble"), gpu)
            _multiply(channel, gpu, major)
    except (CallError, LoadError):
        raise
    except Exception as error:  # these libraries raise every kind, and none is a bug of ours
        lines = str(error).strip().splitlines() or [""]
        if type(error).__name__ in ("CUDARuntimeError", "CUDADriverError"):
            raise CallError("cuda", "CuPy", getattr(error, "status", 999), lines[0]) from error
        raise LoadError(f"{type(error).__name__}: {lines[0][:300]}") from error


def _import(channel: Channel, name: str) -> Any:
    channel.step(f"import {name}", extra_seconds=_SLOW_STEP_SECONDS, blameless=True)
    return importlib.import_module(name)


def _compile(channel: Channel, architecture: int, driver_major: int) -> bytes | None:
    """To machine code, since a driver of an older minor version would refuse this NVRTC's PTX."""
    nvrtc = _import(channel, "cuda.bindings.nvrtc")

    def call(name: str, *arguments: object) -> Any:
        channel.step(name, extra_seconds=_SLOW_STEP_SECONDS, blameless=True)
        status, *answers = getattr(nvrtc, name)(*arguments)
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            raise LoadError(f"{name} returned {status.name}")
        return answers[0] if len(answers) == 1 else answers

    major, minor = call("nvrtcVersion")
    channel.report(nvrtc_version=f"{major}.{minor}")
    if major > driver_major:
        channel.report(unsuited=f"it is for CUDA {major}, and the driver stops at CUDA {driver_major}")
        return None
    if architecture not in call("nvrtcGetSupportedArchs"):
        channel.report(unsuited=f"NVRTC {major}.{minor} does not compile for sm_{architecture}")
        return None
    program = call("nvrtcCreateProgram", kernels.source("smoke"), b"smoke.cu", 0, [], [])
    options = [b"--gpu-architecture=sm_%d" % architecture]
    if (major, minor) >= (12, 9):
        options.append(b"--no-cache")  # an answer from its cache would not show that it compiles
    call("nvrtcCompileProgram", program, len(options), options)
    image = b" " * call("nvrtcGetCUBINSize", program)
    call("nvrtcGetCUBIN", program, image)  # the bindings write into it
    return bytes(image)


def _multiply(channel: Channel, gpu: int, major: int) -> None:
    numpy, cupy = _import(channel, "numpy"), _import(channel, "cupy")
    channel.report(cupy_version=cupy.__version__)
    cupy.cuda.Device(gpu).use()
    random = numpy.random.default_rng(0)
    shapes = ((_ROWS, _TERMS), (_TERMS, _COLUMNS))
    exact = [random.integers(-1, 2, shape).astype(numpy.float32) for shape in shapes]
    rounding = [random.standard_normal(shape, dtype=numpy.float32) for shape in shapes]
    expected = exact[0] @ exact[1]

    def product(factors: list[Any], dtype: Any) -> Any:
        left, right = (cupy.asarray(factor.astype(dtype)) for factor in factors)
        return cupy.asnumpy(cupy.matmul(left, right)).astype(numpy.float32)

    for precision, dtype in _precisions(numpy, cupy, major).items():
        channel.step(f"the {precision} matrix product", extra_seconds=_SLOW_STEP_SECONDS)
        channel.append(
            products={
                "precision": precision,
                "checked": _TRIES * expected.size,
                "wrong": sum(int((product(exact, dtype) != expected).sum()) for _ in range(_TRIES)),
                "digest": hashlib.sha256(product(rounding, dtype).tobytes()).hexdigest()[:16],
            }
        )


def _precisions(numpy: Any, cupy: Any, major: int) -> dict[str, Any]:
    """TF32 and BF16 came with Ampere. CUPY_TF32, which the parent sets, sends FP32 to the tensor cores."""
    precisions = {"FP16": numpy.float16}
    if major >= 8:
        precisions["TF32"] = numpy.float32
        try:
            bfloat16 = importlib.import_module("ml_dtypes").bfloat16
            sample = cupy.asarray(numpy.ones((16, 16), bfloat16))
            cupy.matmul(sample, sample)
        except Exception:
            pass  # this CuPy cannot; a fault of the card would show again in the other precisions
        else:
            precisions["BF16"] = bfloat16
    return precisions
