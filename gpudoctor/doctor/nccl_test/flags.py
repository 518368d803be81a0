"""nccl-tests' flags, with its meanings."""

import os
import re
import stat
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from gpudoctor.compat_matrix.nccl.collectives import COLLECTIVES, DATATYPES, OPERATIONS
from gpudoctor.doctor.options import parse_gpus
from gpudoctor.model.errors import InputError, suggestion
from gpudoctor.model.nccl import Sweep
from gpudoctor.probes.nccl.library import is_another_library

_DEFAULT_BYTES, _DEFAULT_STEP = 32 << 20, 1 << 20
_SATURATING_BYTES = 256 << 20  # for --min-busbw with no size
_LARGEST_BYTES = 1 << 40
_MOST_ROWS = 4096
_CHOICES: dict[str, tuple[str, Collection[str]]] = {
    "collectives": ("--collective", COLLECTIVES),
    "datatypes": ("-d", DATATYPES),
    "operations": ("-o", OPERATIONS),
}
_ALIASES = {"float16": "half", "float32": "float", "float64": "double", "bf16": "bfloat16", "int": "int32"}


class Sizes(NamedTuple):
    least: str | None
    most: str | None
    step: str | None
    factor: int | None


def parse_size(flag: str, text: str) -> int:
    match = re.fullmatch(
        r"([0-9]{1,15}(?:\.[0-9]{1,9})?) ?(?:([KMG])i?)?B?", text.strip(), re.IGNORECASE | re.ASCII
    )
    size = int(float(match[1]) * 1024 ** " KMG".index((match[2] or " ").upper())) if match else 0
    if not 0 < size <= _LARGEST_BYTES:
        raise InputError(f"{flag}: {text!r} is not a size from 1 byte to 1024G; write it like 8, 64K or 1.5G")
    return size


def parse_sweep(
    sizes: Sizes, names: Mapping[str, str | None], numbers: Mapping[str, int | None], min_busbw: float | None
) -> Sweep | None:
    """None if no flag asks for a sweep."""
    if min_busbw is not None and not 0 < min_busbw < float("inf"):
        raise InputError("--min-busbw: it must be a positive number of GB/s")
    if all(value is None for value in (*sizes, *names.values(), *numbers.values(), min_busbw)):
        return None
    given: dict[str, Any] = {key: value for key, value in numbers.items() if value is not None}
    given.update({key: _choose(*_CHOICES[key], text) for key, text in names.items() if text is not None})
    sweep = Sweep(sizes=_steps(sizes, _SATURATING_BYTES if min_busbw else _DEFAULT_BYTES), **given)
    series = sum(len(sweep.operations) if COLLECTIVES[name].reduces else 1 for name in sweep.collectives)
    if series * len(sweep.datatypes) * len(sweep.sizes) > _MOST_ROWS:
        raise InputError(
            f"the sweep would have over {_MOST_ROWS} rows; multiply the sizes with -f 2, or ask for less"
        )
    return sweep


def _steps(sizes: Sizes, default: int) -> tuple[int, ...]:
    least = None if sizes.least is None else parse_size("-b", sizes.least)
    most = max(least or 0, default) if sizes.most is None else parse_size("-e", sizes.most)
    step = _DEFAULT_STEP if sizes.step is None else parse_size("-i", sizes.step)
    steps = [least or min(default, most)]
    if steps[0] > most:
        raise InputError(f"-b {sizes.least} is larger than -e {sizes.most}")
    while steps[-1] <= most and len(steps) <= _MOST_ROWS + 1:
        steps.append(steps[-1] * sizes.factor if sizes.factor and sizes.factor > 1 else steps[-1] + step)
    return tuple(steps[:-1])


def _choose(flag: str, choices: Collection[str], text: str) -> tuple[str, ...]:
    if text.lower() == "all":
        return tuple(choices)
    spellings = {choice.replace("_", ""): choice for choice in choices}
    chosen = []
    for word in text.lower().split(","):
        key = re.sub(r"[\s_-]", "", _ALIASES.get(word, word))
        if key not in spellings:
            raise InputError(f"{flag}: there is no {word!r}; {suggestion(word, [*choices, 'all'])}")
        chosen.append(spellings[key])
    return tuple(dict.fromkeys(chosen))


def chosen_gpus(listed: str | None, first: int | None) -> tuple[str, ...] | None:
    if first is not None and listed is not None:
        raise InputError("give either --gpus or -g, not both")
    return parse_gpus(listed) if first is None else tuple(map(str, range(first)))


def library_path(text: str) -> str:
    """Absolute, because the loader would search for a bare name. A folder stands for the libnccl in it."""
    path = os.path.abspath(os.path.expanduser(text))
    if text and os.path.isdir(path):
        path = os.path.join(path, "libnccl.so.2")
    try:
        if not stat.S_ISREG(os.stat(path).st_mode):
            raise InputError(f"--nccl-lib: {text!r} is not a file")
        with open(path, "rb") as file:
            if file.read(4) != b"\x7fELF":
                raise InputError(f"--nccl-lib: {path} is not a shared library")
    except OSError as error:
        raise InputError(f"--nccl-lib: cannot read {path}: {error.strerror}") from error
    if is_another_library(path):
        raise InputError(f"--nccl-lib: {path} is not NCCL: it has no ncclGetUniqueId")
    return path
