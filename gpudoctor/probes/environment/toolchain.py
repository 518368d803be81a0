"""The toolkits, nvcc, and the host compilers that it may call."""

import glob
import os
import re
import shutil
from pathlib import Path

from gpudoctor.model.environment import Environment
from gpudoctor.model.fact import Fact, absent, known, unknown
from gpudoctor.model.versions import parse_version
from gpudoctor.probes.files import read_text
from gpudoctor.probes.isolation.budget import Budget
from gpudoctor.probes.loader.programs import Inquiry

_NVCC_PLACES = "CUDA_HOME, CUDA_PATH, the environment, PATH and /usr/local/cuda"
_VERSIONS = {
    "nvcc": r"release [0-9.]+, V([0-9]+\.[0-9]+(?:\.[0-9]+)?)|release ([0-9]+\.[0-9]+)",
    "gcc": r"\A[^\n]*?\) ([0-9]+\.[0-9]+(?:\.[0-9]+)?)",
    "clang": r"clang version ([0-9]+\.[0-9]+(?:\.[0-9]+)?)",
}


def toolkit_homes() -> list[str]:
    """The one that the user chose, the default one, then the others from the newest."""
    versioned = sorted(glob.glob("/usr/local/cuda-*"), key=parse_version, reverse=True)
    return [*_chosen_homes(), "/usr/local/cuda", *versioned]


def _chosen_homes() -> list[str]:
    return [*filter(None, map(os.environ.get, ("CUDA_HOME", "CUDA_PATH")))]


class Toolchain:
    """Starts the programs at once, so that they run while the files are read."""

    def __init__(self, prefix: str) -> None:
        own = [f"{home}/bin" for home in (*_chosen_homes(), prefix)]
        folders = [*own, os.environ.get("PATH", ""), "/usr/local/cuda/bin"]
        self._paths = {
            "nvcc": shutil.which("nvcc", path=os.pathsep.join(filter(None, folders))),
            "gcc": shutil.which("gcc"),
            "clang": shutil.which("clang"),
        }
        self._host_compiler = "gcc"
        if chosen := _chosen_compiler():
            self._host_compiler = "clang" if "clang" in os.path.basename(chosen) else "gcc"
            self._paths[self._host_compiler] = chosen
        self._inquiries = {name: Inquiry([path, "--version"]) for name, path in self._paths.items() if path}

    def finish(self, environment: Environment, budget: Budget) -> None:
        environment.nvcc, environment.gcc, environment.clang = (
            self._version(name, budget) for name in _VERSIONS
        )
        environment.host_compiler = self._host_compiler
        if nvcc := self._paths["nvcc"]:
            environment.nvcc_limits = _limits(Path(os.path.realpath(nvcc)).parent.parent)

    def _version(self, name: str, budget: Budget) -> Fact[str]:
        path = self._paths[name]
        if path is None:
            return absent(_NVCC_PLACES if name == "nvcc" else "PATH")
        answer = self._inquiries[name].answer(budget)
        if match := re.search(_VERSIONS[name], answer):
            version = match[match.lastindex or 0]
            return known(version, path, next(line for line in answer.splitlines() if version in line)[:200])
        return unknown(answer.strip().partition("\n")[0][:200] or "it printed no version", path)


def _chosen_compiler() -> str | None:
    flags = " ".join(os.environ.get(name, "") for name in ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS"))
    option = re.search(r"(?:-ccbin|--compiler-bindir)[= ](\S+)", flags)
    choice = option[1] if option else os.environ.get("NVCC_CCBIN")
    if choice and os.path.isdir(choice):
        choice = os.path.join(choice, "gcc")
    return shutil.which(choice) if choice else None


def _limits(home: Path) -> dict[str, int]:
    """The header does the refusing, so it outranks our table."""
    headers = [home / "include/crt/host_config.h", *sorted(home.glob("targets/*/include/crt/host_config.h"))]
    text = next(filter(None, map(read_text, headers)), "")
    limits = {}
    if gcc := re.search(r"^#if __GNUC__ > ([0-9]{1,3})\b", text, re.MULTILINE):
        limits["gcc"] = int(gcc[1])
    if clang := re.findall(r"^#if \(__clang_major__ >= +([0-9]{1,3})\)", text, re.MULTILINE):
        limits["clang"] = int(clang[-1]) - 1
    return limits
