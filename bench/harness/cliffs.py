"""The rule that a sweep of sizes is checked by."""

from collections.abc import Sequence
from dataclasses import dataclass

STEEPEST = 2.5


@dataclass(frozen=True)
class Cliff:
    size: int
    factor: float


def find_cliffs(sizes: Sequence[int], times: Sequence[float], limit: Sequence[float]) -> list[Cliff]:
    """The doublings that multiply the time by more than STEEPEST, where the bare limit's does not."""
    return [
        Cliff(sizes[i], times[i] / times[i - 1])
        for i in range(1, len(sizes))
        if times[i] / times[i - 1] > STEEPEST >= limit[i] / limit[i - 1]
    ]
