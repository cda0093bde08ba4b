"""A figure with its 95% interval."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Interval:
    """Where the data set no bound, as with one seed, the ends are infinite. In JSON they are then null."""

    value: float
    low: float = -math.inf
    high: float = math.inf

    @classmethod
    def of(cls, value: float, low: float | None, high: float | None) -> "Interval":
        """From the flat fields of a result, in which None stands for an unknown end."""
        return cls(value, -math.inf if low is None else low, math.inf if high is None else high)

    @property
    def is_bounded(self) -> bool:
        return math.isfinite(self.low) and math.isfinite(self.high)

    @property
    def ends(self) -> tuple[float, float] | tuple[None, None]:
        """`low` and `high` for the flat fields of a result: the inverse of `of`."""
        return (self.low, self.high) if self.is_bounded else (None, None)

    def overlaps(self, other: "Interval") -> bool:
        return self.high >= other.low and other.high >= self.low
