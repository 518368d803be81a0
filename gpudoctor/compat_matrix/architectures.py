"""Compute capabilities: which toolkits and drivers know each, and which code runs on it."""

import re
from collections.abc import Iterable
from typing import Literal

from msgspec import Struct

from gpudoctor.compat_matrix import sources
from gpudoctor.model.matrix import Source
from gpudoctor.model.versions import Version


class Architecture(Struct, frozen=True):
    capability: Version
    family: str
    first_cuda: Version
    last_cuda: Version | None  # None while current toolkits support it
    last_driver: int | None
    source: Source


ARCHITECTURES = (
    Architecture((2, 0), "Fermi", (3, 0), (8, 0), 390, sources.SPACK),
    Architecture((2, 1), "Fermi", (3, 2), (8, 0), 390, sources.SPACK),
    Architecture((3, 0), "Kepler", (4, 2), (10, 2), 470, sources.CUDA_JL),
    Architecture((3, 2), "Kepler", (6, 0), (10, 2), 470, sources.CUDA_JL),
    Architecture((3, 5), "Kepler", (5, 0), (11, 8), 470, sources.CUDA_JL),
    Architecture((3, 7), "Kepler", (6, 5), (11, 8), 470, sources.CUDA_JL),
    Architecture((5, 0), "Maxwell", (6, 0), (12, 9), 580, sources.CUDA_JL),
    Architecture((5, 2), "Maxwell", (7, 0), (12, 9), 580, sources.CUDA_JL),
    Architecture((5, 3), "Maxwell", (7, 5), (12, 9), 580, sources.CUDA_JL),
    Architecture((6, 0), "Pascal", (8, 0), (12, 9), 580, sources.CUDA_JL),
    Architecture((6, 1), "Pascal", (8, 0), (12, 9), 580, sources.CUDA_JL),
    Architecture((6, 2), "Pascal", (8, 0), (12, 9), 580, sources.CUDA_JL),
    Architecture((7, 0), "Volta", (9, 0), (12, 9), 580, sources.CUDA_JL),
    Architecture((7, 2), "Volta", (9, 2), (12, 9), 580, sources.CUDA_JL),
    Architecture((7, 5), "Turing", (10, 0), None, None, sources.CUDA_JL),
    Architecture((8, 0), "Ampere", (11, 0), None, None, sources.CUDA_JL),
    Architecture((8, 6), "Ampere", (11, 1), None, None, sources.CUDA_JL),
    Architecture((8, 7), "Ampere", (11, 4), None, None, sources.CUDA_JL),
    Architecture((8, 9), "Ada", (11, 8), None, None, sources.CUDA_JL),
    Architecture((9, 0), "Hopper", (11, 8), None, None, sources.CUDA_JL),
    Architecture((10, 0), "Blackwell", (12, 8), None, None, sources.CUDA_JL),
    Architecture((10, 1), "Blackwell", (12, 8), None, None, sources.CUDA_JL),  # 11.0 from CUDA 13
    Architecture((10, 3), "Blackwell", (12, 9), None, None, sources.CUDA_JL),
    Architecture((10, 7), "Rubin", (13, 4), None, None, sources.CUDA_JL),
    Architecture((11, 0), "Blackwell", (13, 0), None, None, sources.CUDA_JL),
    Architecture((12, 0), "Blackwell", (12, 8), None, None, sources.CUDA_JL),
    Architecture((12, 1), "Blackwell", (12, 9), None, None, sources.CUDA_JL),
)

# Machine code for an integrated GPU serves no other, and until CUDA 13.2 no other's serves it.
_INTEGRATED = ((3, 2), (5, 3), (6, 2), (7, 2), (8, 7))
_ORIN_JOINS_AMPERE = (13, 2)
_RENAMED: dict[Version, Version] = {(10, 1): (11, 0)}

Route = Literal["machine code", "PTX"]
ToolkitSupport = Literal[
    "native",
    "family",  # the toolkit predates the GPU, but its code for an older sibling runs there
    "ptx-only",  # the toolkit predates the GPU's whole family
    "dropped",
    "unknown",
]


class Target(Struct, frozen=True):
    """What a piece of GPU code was compiled for."""

    is_ptx: bool
    capability: Version
    suffix: str  # "a" serves only that GPU, and "f" only its family


def parse_target(name: str) -> Target | None:
    """From a name such as sm_86, sm_90a or compute_120."""
    match = re.fullmatch(r"(sm|compute)_([0-9]{1,3})([0-9])([af]?)", name)
    return Target(match[1] == "compute", (int(match[2]), int(match[3])), match[4]) if match else None


def parse_capability(text: str) -> Version | None:
    """As people write one: 8.6, sm_86, sm90a or compute_120."""
    pattern = r"(?:sm|compute)_?([0-9]{1,2})([0-9])[af]?|(?:cc |capability )?([0-9]{1,2})\.([0-9])"
    match = re.fullmatch(pattern, text.strip().lower())
    return tuple(int(part) for part in match.groups() if part) if match else None


def target_name(capability: Version) -> str:
    return "sm_" + "".join(map(str, capability[:2]))


def architecture_of(capability: Version) -> Architecture | None:
    return next((row for row in ARCHITECTURES if row.capability == capability[:2]), None)


def toolkit_architectures(cuda: Version) -> list[Architecture]:
    return [row for row in ARCHITECTURES if row.first_cuda <= cuda[:2] <= (row.last_cuda or cuda[:2])]


def toolkit_support(cuda: Version, capability: Version) -> ToolkitSupport:
    """Whether this toolkit can make code for this GPU. A bare major version counts as its last release."""
    row = architecture_of(capability)
    if row is None:
        return "unknown"
    if row.last_cuda and cuda[:2] > row.last_cuda:
        return "dropped"
    if cuda[:2] >= row.first_cuda[: len(cuda)]:
        return "native"
    siblings = [target_name(other.capability) for other in toolkit_architectures(cuda)]
    return "family" if route_to(capability, siblings, cuda) else "ptx-only"


def route_to(capability: Version, targets: Iterable[str], cuda: Version = ()) -> Route | None:
    """How code for these targets, built with this CUDA, runs on this GPU; None if it cannot."""
    usable = [
        target for target in map(parse_target, targets) if target and _serves(target, capability[:2], cuda)
    ]
    if not usable:
        return None
    return "PTX" if all(target.is_ptx for target in usable) else "machine code"


def _serves(target: Target, gpu: Version, cuda: Version) -> bool:
    built, gpu = _RENAMED.get(target.capability, target.capability), _RENAMED.get(gpu, gpu)
    if built == gpu:
        return True
    if target.suffix == "a" or built > gpu:
        return False
    if target.is_ptx:
        return not target.suffix or built[0] == gpu[0]
    if built in _INTEGRATED or (gpu in _INTEGRATED and cuda < _ORIN_JOINS_AMPERE):
        return False
    return built[0] == gpu[0]
