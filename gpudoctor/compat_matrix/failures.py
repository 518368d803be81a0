"""What it means when one of gpudoctor's own calls fails, in any trial. The codes are cuda.h's."""

from gpudoctor.model.experiment import FailedCall

# Our kernels are right and short, so an error that would blame a user's kernel blames the card.
_CAUSES = {
    **dict.fromkeys((700, 702, 714, 715, 716, 717, 718, 719), "gpu-faulty"),
    214: "gpu-ecc",
    220: "gpu-nvlink",
    221: "library-missing",  # the driver's PTX compiler
    222: "driver-too-old",
    802: "fabric-manager",
}
_TAKEN = "the GPU is busy or in exclusive mode"
_OBSTACLES = {
    2: "there is not enough free memory",
    **dict.fromkeys((46, 216), _TAKEN),
    102: "this virtual GPU has no licence",
    **dict.fromkeys((209, 218), "gpudoctor's kernels need driver 410 and compute capability 3.5"),
    223: "compiling PTX is turned off",
    **dict.fromkeys((217, 711, 801), "the driver does not support it here"),
    **dict.fromkeys((304, 800), "the system does not allow it"),
    **dict.fromkeys((805, 806, 807, 808, 809, 810), "MPS does not admit this process"),
}
# How drivers that lack error 46 refuse a second process in exclusive mode.
_OLD_REFUSAL = ("cuDevicePrimaryCtxRetain", 101)
_LOADER_CAUSES = {
    "GLIBC_": "glibc-too-old",
    "GLIBCXX_": "libstdcxx-too-old",
    "CXXABI_": "libstdcxx-too-old",
    "undefined symbol": "library-conflict",
    "No such file": "library-missing",
}


def obstacle(error: FailedCall) -> str | None:
    """What kept the trial from running, if the error says nothing against the card."""
    if error.library != "cuda":
        return None
    if error.is_prohibited:
        return "the GPU's compute mode is Prohibited"
    return _TAKEN if (error.function, error.code) == _OLD_REFUSAL else _OBSTACLES.get(error.code)


def cause_of_error(error: FailedCall) -> str | None:
    return _CAUSES.get(error.code) if error.library == "cuda" else None


def cause_of_load_error(message: str) -> str:
    """From the dynamic loader's words."""
    return next((cause for mark, cause in _LOADER_CAUSES.items() if mark in message), "library-corrupt")
