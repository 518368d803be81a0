"""Amounts of memory and ranges of versions, as a policy writes them. A bad one raises ValueError."""

import re
from dataclasses import dataclass
from typing import TYPE_CHECKING

from gpudoctor.model.versions import format_version, parse_version

if TYPE_CHECKING:
    from packaging.specifiers import SpecifierSet

_UNIT_BYTES = {"mb": 10**6, "gb": 10**9, "tb": 10**12, "mib": 2**20, "gib": 2**30, "tib": 2**40}


@dataclass(frozen=True)
class Memory:
    amount: float
    is_share: bool  # of the card's total, and not a number of bytes


def parse_memory(text: str) -> Memory:
    match = re.fullmatch(r"([0-9]{1,12}(?:\.[0-9]+)?)\s*(%|[mgt]i?b)", text.strip().lower())
    if not match or (match[2] == "%" and float(match[1]) > 100):
        raise ValueError(f"{text!r} is not an amount of memory; write it like 70GiB, 500MB or 90%")
    if match[2] == "%":
        return Memory(float(match[1]) / 100, is_share=True)
    return Memory(float(match[1]) * _UNIT_BYTES[match[2]], is_share=False)


def parse_range(text: str) -> "SpecifierSet":
    from packaging.specifiers import InvalidSpecifier, SpecifierSet

    text = text.strip()
    try:
        if specifiers := SpecifierSet("==" + text if text[:1].isdigit() else text):
            return specifiers
    except InvalidSpecifier:
        pass
    raise ValueError(f"{text!r} is not a range of versions; write it like '>=535,<590' or '12.4'")


def is_in_range(version: str, wanted: str) -> bool:
    """Each bound looks at as many places as it has, so 550.54.15 meets ==550 and <=550."""
    from packaging.version import InvalidVersion, Version

    def meets(specifier: "SpecifierSet") -> bool:
        bound = str(specifier)
        if re.search(r"\d(\+|\.?[a-z])|===|~=", bound):  # it names a build, such as 2.9.0+cu130, or a series
            try:
                return specifier.contains(Version(version), prereleases=True)
            except InvalidVersion:
                return False
        return specifier.contains(format_version(parse_version(version)[: len(parse_version(bound))]))

    return all(meets(parse_range(str(specifier))) for specifier in parse_range(wanted))
