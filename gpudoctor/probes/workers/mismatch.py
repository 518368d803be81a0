from collections.abc import Sequence


def mismatch(actual: Sequence[int], expected: Sequence[int]) -> dict[str, int] | None:
    """A `model.hardware.Mismatch`, or None if every word is right."""
    if actual == expected:
        return None
    wrong = [index for index, word in enumerate(expected) if actual[index] != word]
    first = wrong[0]
    return {
        "wrong": len(wrong),
        "checked": len(expected),
        "first_index": first,
        "expected": expected[first],
        "actual": actual[first],
    }
