"""A benchmark over time: its records, its indices, and where the records are heading."""

import math
from datetime import date, timedelta

import numpy as np
from numpy.typing import NDArray

from toprung.evaluation.result import History, RecordScore, Snapshot, Trend
from toprung.phrases import counted
from toprung.render.numbers import short_percent, with_interval
from toprung.stats import indices
from toprung.stats.ceiling import fit_ceiling
from toprung.stats.proportions import Floats

FEWEST_RECORDS = 6
YEAR = 365.25
_SHORTEST_SPAN = 180  # days
_MOST_SNAPSHOTS = 40
_MOST_RECORDS_FITTED = 200
_EPOCH = date(1970, 1, 1)


def history_of(
    models: tuple[str, ...],
    scores: Floats,
    dates: NDArray[np.datetime64],
    n: int | None,
    chance: float,
    ceiling: float,
) -> History:
    """`models`, `scores` and `dates` have one entry a model, in any order. `n` is the test set's size."""
    dated = np.flatnonzero(~np.isnat(dates))
    order = dated[np.lexsort((-scores[dated], dates[dated]))]
    days, values = dates[order].astype("datetime64[D]").astype(np.int64), scores[order]
    is_record = np.concatenate([[True], values[1:] > np.maximum.accumulate(values)[:-1]])
    records = tuple(
        RecordScore(_day(days[at]), models[order[at]], float(values[at])) for at in np.flatnonzero(is_record)
    )
    ends = np.flatnonzero(np.concatenate([days[1:] > days[:-1], [True]]))
    if len(ends) > _MOST_SNAPSHOTS:
        steps = np.linspace(days[0], days[-1], _MOST_SNAPSHOTS)
        ends = np.unique(np.searchsorted(days, steps, side="right") - 1)
    snapshots = tuple(_snapshot(_day(days[end]), values[: end + 1], n) for end in ends)
    fit, reason = fit_trend(days[is_record].astype(np.float64), values[is_record], chance, ceiling)
    if undated := len(scores) - len(dated):
        reason += f" The history leaves out {counted(undated, 'model')} with no date."
    return History(records, snapshots, fit, reason)


def _day(number: float) -> date:
    return _EPOCH + timedelta(days=round(float(number)))


def _snapshot(day: date, scores: Floats, n: int | None) -> Snapshot:
    return Snapshot(
        day,
        len(scores),
        float(scores.max()),
        indices.saturation_index(scores),
        indices.plateau_index(scores, n),
        indices.entropy_index(scores),
    )


def fit_trend(days: Floats, records: Floats, chance: float, ceiling: float) -> tuple[Trend | None, str]:
    """The fit and a sentence on it, or None and why the history cannot support one."""
    days, records = days[records > chance], records[records > chance]
    refusal = "No ceiling or date of saturation was fitted to the history: "
    if len(records) < FEWEST_RECORDS:
        return None, f"{refusal}a fit needs {FEWEST_RECORDS} records above chance, and it has {len(records)}."
    if (span := days[-1] - days[0]) < _SHORTEST_SPAN:
        return None, f"{refusal}the records span only {span:.0f} days."
    some = np.unique(np.linspace(0, len(days) - 1, _MOST_RECORDS_FITTED).round().astype(np.intp))
    curve = fit_ceiling(days[some], records[some], chance, ceiling)
    fitted, when = curve.ceiling, curve.when
    if math.isinf(when.low):
        return None, f"{refusal}the first records are too close to the latest to show the rise."
    # An interval that spans nearly all the room left says nothing, unless little room is left.
    room = ceiling - records[-1]
    is_open = fitted.high - fitted.low > 0.9 * room and room > 0.05 * (ceiling - chance)
    is_early = records[-1] - chance < 0.75 * (fitted.value - chance)  # the bend has not been seen yet
    if math.isinf(when.high) or is_open or is_early:
        return None, f"{refusal}the records do not yet level off."
    # Nothing was observed between two records, so the date's interval reaches the records on either side.
    early = min([when.low, *days[days <= when.value][-1:]])
    late = max([when.high, *days[days >= when.value][:1]])
    trend = Trend(
        fitted.value, fitted.low, fitted.high, _day(when.value), _day(early), _day(late), curve.rate * YEAR
    )
    return trend, (
        f"The records point to a ceiling of {with_interval(fitted, short_percent, named=True)}, with "
        f"saturation (95% of the way there) by {trend.saturation_date:%Y-%m} ({trend.date_low:%Y-%m} to "
        f"{trend.date_high:%Y-%m}). This describes the methods so far: new ones often pass such a ceiling."
    )
