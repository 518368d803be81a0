import os
import re

from gpudoctor.model.environment import Framework
from gpudoctor.model.fact import known
from gpudoctor.probes.environment.frameworks.reader import Found, FrameworkReader, Source, either
from gpudoctor.probes.environment.loading import Loading
from gpudoctor.probes.loader.process import closure

# In the order of torch/__init__.py.
_PRELOADS = [
    *("cublasLt", "cublas", "cudnn", "nvrtc", "nvrtc-builtins", "cudart", "cupti", "cufft", "curand"),
    *("nvJitLink", "cusparse", "cusparseLt", "cusolver", "nccl", "nvshmem_host", "cufile", "nvToolsExt"),
]


def read(found: Found) -> Framework:
    source = Source(found.path("version.py"))
    framework = Framework(
        name="torch",
        version=either(source.assigned("__version__"), found.version()),
        cuda=source.assigned("cuda"),
        cudnn=found.pin("cudnn"),
        nccl=found.pin("nccl"),
    )
    platforms = {"hip": "ROCm", "xpu": "XPU"}
    framework.other_platform = next(
        (name for key, name in platforms.items() if source.assigned(key).value), None
    )
    flags = Source(found.path("include/ATen/cuda/CUDAConfig.h")).defined("NVCC_FLAGS_EXTRA")
    if targets := list(dict.fromkeys(re.findall(r"code=((?:sm|compute)_\w+)", flags.value or ""))):
        framework.architectures = known(targets, flags.origin, " ".join(targets), flags.line)
    return framework


def load(found: Found, framework: Framework, loading: Loading) -> None:
    if dependencies := found.binary("lib/libtorch_global_deps.so"):
        _load_global_dependencies(found, framework, loading, dependencies)
    entries = (
        "_C.*so",
        "lib/libtorch_python.so",
        "lib/libtorch_cuda.so",
        "lib/libtorch.so",
        "lib/libtorch_cpu.so",
    )
    if module := found.binary(*entries):
        loading.import_module(module)
    if (linalg := found.binary("lib/libtorch_cuda_linalg.so")) and loading.find("libtorch_cuda.so"):
        loading.dlopen([linalg], feature="torch.linalg on the GPU")


def _load_global_dependencies(found: Found, framework: Framework, loading: Loading, path: str) -> None:
    """torch opens the NVIDIA wheels' libraries itself: if its RPATH misses them, and lately in any case."""
    code = Source(found.path("__init__.py")).text
    lost = [need.name for need in closure([loading.would_load(path)]) if not need.found]
    if "_preload_cuda_deps" in code and any(
        name.startswith(f"lib{each}.") for name in lost for each in _PRELOADS
    ):
        _preload(framework, loading, _PRELOADS)
    loading.import_module(path)
    if '"libcudart.so"' in code or "lib/libcudart.so" in code:
        is_all = re.search(r"_preload_cuda_deps\((required=False)?\)", code)
        _preload(framework, loading, _PRELOADS if is_all else ["nvrtc", "nvJitLink"])


def _preload(framework: Framework, loading: Loading, libraries: list[str]) -> None:
    own_layout = "cu" + (framework.cuda.value or "").partition(".")[0]
    for library in libraries:
        paths = [path for path in loading.in_wheels(f"lib{library}.so.") if path[-1].isdigit()]
        layouts = {path: os.path.basename(os.path.dirname(os.path.dirname(path))) for path in paths}
        # It tries the folders of the cu11 and cu12 wheels before those of its own CUDA.
        ordered = [path for path in paths if not re.fullmatch("cu[0-9]+", layouts[path])]
        ordered += [path for path in paths if layouts[path] == own_layout]
        if ordered and not loading.process.loaded_as(ordered[0]) and not loading.preload(ordered[0]):
            return


READER = FrameworkReader(
    "torch",
    "torch",
    "version.py",
    read,
    load,
    kernels=("libtorch_cuda.so", "libtorch_cuda_cu.so", "libtorch.so"),
    own_libraries=r"lib(torch(_cpu|_cuda|_python|_cuda_cu|_cuda_cpp)?|c10(_cuda)?)\.so",
    own_symbols=rb"_Z[A-Z]*(3c10|4c10d|2at|5torch|6caffe2|8pybind11)|aoti_torch_|torch_|THP",
)
