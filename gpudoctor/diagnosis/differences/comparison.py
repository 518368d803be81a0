"""From profiles to the traits in which they differ, and the groups that those make."""

import statistics
from collections import Counter, defaultdict
from dataclasses import dataclass

from gpudoctor.diagnosis.differences.profile import Profile
from gpudoctor.diagnosis.differences.traits import rank_and_label

Values = list[str | None]  # one for each machine; none where it cannot tell

_SLOW_SHARE = 0.8  # of the median; runs on one sound machine scatter by far less
_FEWEST_FOR_UNIQUE = 6
_MOST_BASELINES = 8


@dataclass
class Cohort:
    members: list[int]
    values: dict[str, str]
    odd: bool = False
    baseline: int | None = None

    def differs_from(self, other: "Cohort") -> list[str]:
        return [key for key, value in self.values.items() if value != other.values[key]]


def differing_traits(profiles: list[Profile]) -> dict[str, Values]:
    """Those that matter most come first."""
    columns = _rate_columns(profiles)
    for key in set().union(*(profile.traits for profile in profiles)):
        values = [profile.traits.get(key) or profile.value(key) for profile in profiles]
        if len(set(values) - {None}) > 1:
            columns[key] = values
    results = [key for key in columns if key.startswith("check[")]
    said = " ".join({profile.problems.get(key, "") for profile in profiles for key in results})

    def order(key: str) -> tuple[bool, bool, int, str]:
        # A value that a fault's own words quote is likelier to be its reason.
        is_quoted = any(value and len(value) > 3 and value in said for value in set(columns[key]))
        return key not in results, not is_quoted, rank_and_label(key)[0], key

    return {key: columns[key] for key in sorted(columns, key=order)}


def _rate_columns(profiles: list[Profile]) -> dict[str, Values]:
    """A measurement counts only where it is far below those of the machines with the same GPUs."""
    columns: dict[str, Values] = {}
    models = [profile.traits.get("gpus.name") for profile in profiles]
    for key in set().union(*(profile.rates for profile in profiles)):
        by_model = defaultdict(list)
        for model, profile in zip(models, profiles, strict=True):
            if key in profile.rates:
                by_model[model].append(profile.rates[key])
        usual = {model: statistics.median_high(rates) for model, rates in by_model.items()}
        values = [
            _rate_text(each.rates.get(key), usual.get(model))
            for model, each in zip(models, profiles, strict=True)
        ]
        if len(set(values) - {None}) > 1:
            columns[key] = values
    return columns


def _rate_text(rate: float | None, usual: float | None) -> str | None:
    if not rate or not usual:
        return None
    return f"{rate:.3g} GB/s, {rate / usual:.0%} of the usual" if rate < _SLOW_SHARE * usual else "as usual"


def is_unique_to_each(values: Values) -> bool:
    """As an id is. Such a trait would make every machine a group of its own."""
    return len(values) >= _FEWEST_FOR_UNIQUE and len(set(values)) > max(
        len(values) * 0.8, _FEWEST_FOR_UNIQUE - 1
    )


def cohorts(columns: dict[str, Values], count: int) -> list[Cohort]:
    """The largest first. Each of the others is held against the large one that is most like it."""
    filled = [_with_gaps_filled(values) for values in columns.values()]
    merged: dict[tuple[str, ...], list[int]] = defaultdict(list)
    for machine in range(count):
        merged[tuple(values[machine] for values in filled)].append(machine)
    found = [Cohort(machines, dict(zip(columns, row, strict=True))) for row, machines in merged.items()]
    found.sort(key=lambda cohort: (-len(cohort.members), cohort.members[0]))
    largest = len(found[0].members)
    for cohort in found:
        cohort.odd = len(cohort.members) <= min(largest / 2, max(3, count / 10))
    baselines = [place for place, cohort in enumerate(found[:_MOST_BASELINES]) if not cohort.odd]
    for cohort in found[1:]:
        rivals = baselines if cohort.odd else [0]
        cohort.baseline = min(rivals, key=lambda place: len(cohort.differs_from(found[place])))
    return found


def _with_gaps_filled(values: Values) -> list[str]:
    """A machine that cannot tell goes with the majority, since nothing shows it to be odd."""
    usual = Counter(value for value in values if value is not None).most_common(1)[0][0]
    return [usual if value is None else value for value in values]
