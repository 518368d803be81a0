import os

from gpudoctor.compat_matrix.libraries import cuda_of_soname
from gpudoctor.model.environment import Framework
from gpudoctor.model.fact import known
from gpudoctor.model.versions import format_version, parse_version
from gpudoctor.probes.environment.frameworks.reader import Found, FrameworkReader, Source, cpu_only, either
from gpudoctor.probes.environment.loading import Loading, existing
from gpudoctor.probes.loader.elf import DamagedError, read_elf
from gpudoctor.probes.loader.process import closure

_PROVIDER = "capi/libonnxruntime_providers_cuda.so"


def read(found: Found) -> Framework:
    info = Source(found.path("capi/build_and_package_info.py"))
    framework = Framework(
        name="onnxruntime",
        version=either(info.assigned("__version__"), found.version()),
        cuda=info.assigned("cuda_version"),
        cudnn=found.pin("cudnn"),
    )
    package = info.assigned("package_name")
    has_gpu_wheel = any(each.name != "onnxruntime" for each in found.distributions)
    # The CPU wheel, written over the GPU one, leaves the provider behind but no longer loads it.
    if package.value == "onnxruntime" and (has_gpu_wheel or not os.path.exists(found.path(_PROVIDER))):
        framework.cuda = cpu_only(package.origin, package.quote)
    elif not framework.cuda.value:
        _read_provider(found, framework)
    return framework


def _read_provider(found: Found, framework: Framework) -> None:
    """Older builds state their CUDA only through what the provider links to."""
    path = found.path(_PROVIDER)
    try:
        needed = read_elf(path).needed
    except (OSError, DamagedError):
        if not os.path.lexists(path) and all(each.name != "onnxruntime-gpu" for each in found.distributions):
            framework.cuda = cpu_only(path, "")
        return
    for soname in needed:
        if soname.startswith("libcudnn.so."):
            framework.cudnn = known(soname.removeprefix("libcudnn.so."), path, soname)
        elif cuda := cuda_of_soname(soname):
            framework.cuda = known(format_version(cuda), path, soname)


def load(found: Found, framework: Framework, loading: Loading) -> None:
    module, provider = found.binary("capi/onnxruntime_pybind11_state*.so"), found.binary(_PROVIDER)
    if module:
        loading.import_module(module)
    if provider is None or framework.cuda.is_absent:
        return
    if shared := found.binary("capi/libonnxruntime_providers_shared.so"):
        loading.dlopen([shared])
    # The provider has no RPATH to NVIDIA's wheels. They serve after preload_dlls() or `import torch`.
    for name in dict.fromkeys(
        need.name for need in closure([loading.would_load(provider)]) if not need.found
    ):
        for path in existing(loading.catalogue.wheel_folders, name)[:1]:
            loading.preload(path)
    caller = loading.dlopen([provider]).found
    if caller and not loading.find("libcudnn.so") and (cudnn := parse_version(framework.cudnn.value or "")):
        wheels = loading.catalogue.wheel_folders
        loading.dlopen([f"libcudnn.so.{cudnn[0]}"], caller, last_in=wheels, feature="convolutions")


READER = FrameworkReader(
    "onnxruntime",
    "onnxruntime(-gpu|-training|-openvino)?",
    "capi",
    read,
    load,
    kernels=("libonnxruntime_providers_cuda.so",),
)
