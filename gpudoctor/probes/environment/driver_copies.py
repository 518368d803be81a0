"""Which libcuda a process would load, and the stubs and cuda-compat copies that may stand in for it."""

import os
import re

from gpudoctor.compat_matrix.drivers import cuda_of_driver
from gpudoctor.model.loader import CudaCompat
from gpudoctor.model.versions import format_version
from gpudoctor.probes.environment.toolchain import toolkit_homes
from gpudoctor.probes.loader import identity
from gpudoctor.probes.loader.elf import Elf
from gpudoctor.probes.loader.process import Process
from gpudoctor.probes.loader.search import Loaded, Place, tidy

LIBCUDA = "libcuda.so.1"


def find_libcuda(process: Process) -> str:
    """A damaged copy counts, since the loader stops at it. With none, the bare name."""
    need = process.fork().dlopen(LIBCUDA)
    if need.found:
        return tidy(need.found.place.path)
    return tidy(need.refused[0].path) if need.refused else LIBCUDA


def find_stubs(process: Process) -> list[Loaded]:
    found = (process.fork().dlopen(name).found for name in identity.DRIVER_LIBRARIES)
    return [loaded for loaded in found if loaded and identity.is_stub(loaded.elf)]


def find_cuda_compat(process: Process, prefix: str | None) -> list[CudaCompat]:
    winner = process.fork().dlopen(LIBCUDA).found
    places = [winner.place] if winner else []
    places += [
        each for group in process.search.places(LIBCUDA, process.program, every_copy=True) for each in group
    ]
    # NVIDIA's NGC images keep theirs one level down.
    folders = [f"{home}/compat{below}" for home in toolkit_homes() for below in ("", "/lib.real")]
    folders += [f"{prefix}/cuda-compat"] if prefix else []
    places += [Place(os.path.join(folder, LIBCUDA), "unsearched") for folder in folders]
    copies: dict[tuple[int, int], CudaCompat] = {}
    for place in places:
        elf = process.search.read(place.path)
        if isinstance(elf, Elf) and elf.identity not in copies and _is_compat(place.path):
            driver = identity.version_in_name(place.path, LIBCUDA)
            cuda, branches = identity.forward_compatibility_note(elf)
            copies[elf.identity] = CudaCompat(
                path=tidy(place.path),
                wins=winner is not None and winner.elf.identity == elf.identity,
                rule=place.rule,
                driver=driver,
                cuda=cuda or format_version(cuda_of_driver(driver or "") or ()) or None,
                branches=branches,
            )
    return list(copies.values())


def _is_compat(path: str) -> bool:
    """By its folder: the file itself is the same as that of the driver of its release."""
    folders = (os.path.dirname(each) for each in (path, os.path.realpath(path)))
    return any(re.search(r"(/|/cuda-)compat(/lib[\w.]*)?/*$", folder) for folder in folders)
