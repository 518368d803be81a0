"""Small turns of English for summaries and fixes."""

from collections.abc import Iterable
from itertools import groupby

_UNITS = ("B", "KiB", "MiB", "GiB", "TiB")


def listed(words: list[str], conjunction: str = "and") -> str:
    return f"{', '.join(words[:-1])} {conjunction} {words[-1]}" if len(words) > 1 else "".join(words)


def first_few(names: Iterable[str], most: int = 8) -> str:
    """Such as "a, b and 3 more"."""
    unique = list(dict.fromkeys(names))
    return ", ".join(unique[:most]) + (f" and {len(unique) - most} more" if len(unique) > most else "")


def spans(numbers: Iterable[int]) -> str:
    """Such as "0-3, 6, 7"."""
    parts: list[str] = []
    for _, pairs in groupby(enumerate(sorted(set(numbers))), key=lambda pair: pair[1] - pair[0]):
        run = [str(number) for _, number in pairs]
        parts += [f"{run[0]}-{run[-1]}"] if len(run) > 2 else run
    return first_few(parts, 16)


def name_ranks(ranks: Iterable[int]) -> str:
    """Such as "rank 3", or "ranks 0-2, 5"."""
    distinct = set(ranks)
    return f"{'rank' if len(distinct) == 1 else 'ranks'} {spans(distinct)}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def capitalised(sentence: str) -> str:
    return sentence[:1].upper() + sentence[1:]


def in_units(count: int, figures: int = 4) -> str:
    """Bytes in the largest unit that fits, such as "64 MiB" or "79.15 GiB"."""
    unit = min(max(count.bit_length() - 1, 0) // 10, len(_UNITS) - 1)
    rounded = float(f"{min(count, 2**80) / 1024**unit:.{figures}g}")
    return f"{rounded:g} {_UNITS[unit]}"
