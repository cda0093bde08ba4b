"""Numbers as sentences and tables show them."""

from collections.abc import Callable
from typing import TypeAlias

from toprung.stats.interval import Interval

Format: TypeAlias = Callable[[float], str]


def percent(fraction: float) -> str:
    """0.8133 gives "81.33%"."""
    return f"{100 * fraction:z.2f}%"


def share(fraction: float) -> str:
    """0.8133 gives "81.3%"."""
    return f"{100 * fraction:z.1f}%"


def short_percent(fraction: float) -> str:
    """As `percent`, without trailing zeros: 0.25 gives "25%"."""
    return f"{100 * fraction:.2f}".rstrip("0").rstrip(".") + "%"


def signed(difference: float, places: int) -> str:
    """With its sign, and with more places where it would read as zero, so that its side of zero shows."""
    difference = round(difference, 9)  # what is smaller is the rounding of floats
    while difference and not round(difference, places):
        places += 1
    return f"{difference:+z.{places}f}"


def points(difference: float) -> str:
    """A difference of two fractions in percentage points: 0.012 gives "+1.20"."""
    return signed(100 * difference, 2)


def decimals(places: int) -> Format:
    return lambda value: f"{value:z,.{places}f}"


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.1f} s" if seconds < 10 else f"{seconds:.0f} s"
    hours, minutes = divmod(round(seconds / 60), 60)
    return f"{hours} h {minutes:02d} min" if hours else f"{minutes} min"


def bounds(interval: Interval, format: Format = share) -> str:
    """The two ends alone, without a percent sign: "80.1 to 82.5"."""
    return " to ".join(format(end).removesuffix("%") for end in (interval.low, interval.high))


def with_interval(interval: Interval, format: Format = share, *, unit: str = "", named: bool = False) -> str:
    """A value and its interval: "81.3% (80.1 to 82.5)". The value alone where it has no interval.

    Args:
        unit: follows the value, as in " points".
        named: for a sentence, which must say "95% interval" as a table's header or note would.
    """
    value = format(interval.value) + unit
    if not interval.is_bounded or interval.low == interval.high:
        return value
    return f"{value} ({'95% interval ' if named else ''}{bounds(interval, format)})"
