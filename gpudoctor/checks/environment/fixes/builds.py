"""Replace a framework with a published build that suits this driver, GPU, glibc and Python."""

import re

from msgspec.structs import replace

from gpudoctor.checks.environment.fixes import installer
from gpudoctor.checks.environment.subjects import machine_of
from gpudoctor.compat_matrix.architectures import architecture_of
from gpudoctor.compat_matrix.builds import Machine, best_build
from gpudoctor.compat_matrix.builds.build import Build
from gpudoctor.compat_matrix.drivers import minimum_driver, release_of
from gpudoctor.compat_matrix.libraries import LAST_CUDNN_BEFORE_TURING
from gpudoctor.model.environment import Environment, Framework
from gpudoctor.model.packages import allows
from gpudoctor.model.snapshot import Snapshot
from gpudoctor.model.versions import Version, format_version, parse_version
from gpudoctor.model.wording import listed

_TURING = (7, 5)


def switch_build(snapshot: Snapshot, framework: Framework) -> list[str]:
    """Fix entries, or none if the table has no build for this machine."""
    environment, machine = snapshot.environment, machine_of(snapshot)
    version = framework.version.value or ""
    if build := best_build(framework.name, machine, version):
        if neighbour := _would_overwrite(environment, framework, build):
            words = f"Its NCCL or cuDNN would overwrite {neighbour.name}'s"
        elif not installer.can_install(environment):
            words = "This Python's packages are not yours to change"
        else:
            requirements = _requirements(environment, build, machine)
            commands = installer.uninstall(environment, _in_the_way(environment, framework, build))
            commands += installer.install(environment, requirements, index=build.index)
            words = (
                f"Install {_describe(build)} (no root needed){_side_effects(environment, framework, build)}"
            )
            return [installer.step(words, commands)]
        words += f". Install {_describe(build)} in a new environment (no root needed)"
        return [_in_new_environment(words, environment, build, machine, None)]
    if build := best_build(framework.name, replace(machine, python=None), version):
        python = f"3.{min(build.pythons[1], max(build.pythons[0], 12))}"
        words = (
            f"No build for Python {format_version((machine.python or ())[:2])} suits this machine. "
            f"Install {_describe(build)} in a new environment with Python {python} (no root needed)"
        )
        return [_in_new_environment(words, environment, build, machine, python)]
    unbound = replace(machine, driver=None, driver_cuda=None)
    if (build := best_build(framework.name, unbound, version)) and not _is_installed(framework, build):
        commands = installer.install(
            environment, _requirements(environment, build, machine), index=build.index
        )
        place = "in Windows" if snapshot.host.wsl.value else "(needs root)"
        words = f"With driver {_least_driver(build, machine)} or newer {place}, install {_describe(build)}"
        return [installer.step(words, commands)]
    return []


def upgrade_driver(snapshot: Snapshot, cuda: Version, driver: str) -> str:
    if snapshot.host.wsl.value:
        return f"Update the NVIDIA driver in Windows to {driver} or newer; install no driver inside WSL"
    place = " on the host" if snapshot.host.container.value else ""
    return (
        f"Upgrade the driver{place} to {driver} or newer, for CUDA {format_version(cuda)} "
        "(needs root and a reboot)"
    )


def _would_overwrite(environment: Environment, framework: Framework, build: Build) -> Framework | None:
    """Another framework whose NCCL or cuDNN wheel is of another CUDA, and has the same files."""
    for other in environment.frameworks if build.framework != "cupy" else ():
        wheels = [
            other.libraries[name].package or "" for name in ("nccl", "cudnn") if name in other.libraries
        ]
        is_another = parse_version(other.cuda.value or "")[:1] != build.cuda[:1]
        if other is not framework and is_another and any(wheel.startswith("nvidia-") for wheel in wheels):
            return other
    return None


def _least_driver(build: Build, machine: Machine) -> str:
    """For the build, and for the GPUs themselves."""
    gpus = filter(None, map(architecture_of, machine.capabilities))
    rows = [minimum_driver(build.cuda), *(release_of(gpu.first_cuda) for gpu in gpus)]
    return max((row.driver for row in rows if row), key=parse_version)


def _describe(build: Build) -> str:
    return f"the CUDA {format_version(build.cuda)} build of {build.framework} {build.version}"


def _is_installed(framework: Framework, build: Build) -> bool:
    same_release = parse_version(framework.version.value or "")[:2] == parse_version(build.version)[:2]
    return same_release and parse_version(framework.cuda.value or "")[: len(build.cuda)] == build.cuda


def _in_new_environment(
    words: str, environment: Environment, build: Build, machine: Machine, python: str | None
) -> str:
    arguments = [
        *_requirements(environment, build, machine),
        *(["--index-url", build.index] if build.index else []),
    ]
    return installer.step(words, installer.new_environment(environment, python, arguments))


def _companions(environment: Environment, build: Build) -> list[str]:
    return [name for name in build.companions if name in environment.packages]


def _requirements(environment: Environment, build: Build, machine: Machine) -> list[str]:
    requirements = [build.requirement]
    for name in _companions(environment, build):
        specifier = build.companions[name]
        requirements.append(name + specifier + (build.tag if specifier.startswith("==") else ""))
    # These take the newest cuDNN, which has dropped the GPUs before Turing.
    is_unpinned = build.framework in ("jax", "onnxruntime") or build.cudnn == "9.10"
    if is_unpinned and "[" in build.package and min(machine.capabilities, default=_TURING) < _TURING:
        requirements.append(f"nvidia-cudnn-cu12=={LAST_CUDNN_BEFORE_TURING}")
    return requirements


def _in_the_way(environment: Environment, framework: Framework, build: Build) -> list[str]:
    """What would satisfy the new requirements in name only, or share files with the new wheels."""
    ours = [*framework.packages, *_companions(environment, build)]
    others_need = {
        pin.package
        for pin in environment.pins
        if pin.holder not in ours and not pin.holder.startswith("nvidia-")
    }
    other_major = [
        name
        for name in environment.packages
        if (match := re.fullmatch(r"nvidia-.*-cu([0-9]+)", name))
        and int(match[1]) != build.cuda[0]
        and name not in others_need
    ]
    # A local tag alone makes pip replace the wheel, but not the companions that have no exact pin.
    replaced = [
        name
        for name in ours
        if build.tag.startswith("+")
        and build.companions.get(name, "==").startswith("==")
        and not installer.is_from_conda(environment, name)
    ]
    return [name for name in (*ours, *other_major) if name not in replaced]


def _side_effects(environment: Environment, framework: Framework, build: Build) -> str:
    companions = _companions(environment, build)
    rebuild = [
        extension.package
        for extension in environment.extensions
        if extension.framework == framework.name and extension.package not in companions
    ]
    breaks = [
        f"{pin.holder}'s pin {pin.package}{pin.specifier}"
        for pin in environment.pins
        if pin.package in framework.packages[:1]
        and pin.holder not in (*companions, *framework.packages)
        and not allows(pin.specifier, build.version + build.tag)
    ]
    return (f". Then rebuild or reinstall {listed(rebuild)} against it" if rebuild else "") + (
        f". This breaks {listed(breaks)}" if breaks else ""
    )
