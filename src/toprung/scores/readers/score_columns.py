"""Which of a leaderboard's columns are benchmarks."""

import re
from dataclasses import dataclass, replace

import numpy as np

from toprung.files import words
from toprung.phrases import some
from toprung.scores.draft import NoResults
from toprung.scores.formats.cells import Numbers, parse_numbers
from toprung.scores.formats.sheet import Sheet
from toprung.scores.known import look_up
from toprung.scores.options import Options
from toprung.scores.readers.columns import Roles, check_readable, read_numbers
from toprung.stats.proportions import Floats


@dataclass(frozen=True)
class ScoreColumn:
    column: int
    name: str
    chance: float | None = None
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()


def find_score_columns(sheet: Sheet, roles: Roles, options: Options) -> tuple[list[ScoreColumn], list[str]]:
    """The columns to judge, and notes on those left out."""
    if options.score:
        chosen = dict.fromkeys(sheet.column(name, "--score") for name in options.score)
        return [_chosen(sheet, column) for column in chosen], []
    free = [at for at in roles.others(sheet) if not _is_text(sheet, at)]
    numeric = {at: numbers for at in free if _is_numeric(numbers := read_numbers(sheet, at))}
    ranks = {at: _doubt(sheet, at, numbers.values, roles) for at, numbers in numeric.items()}
    least = min(ranks.values(), default=_NEVER)
    if least == _NEVER:
        raise NoResults(
            f"{sheet.label}: no column holds scores (it has {some(sheet.headers, 12)}). "
            "Name one with --score, or for predictions give --labels."
        )
    kept = {at: ScoreColumn(at, sheet.headers[at]) for at, rank in ranks.items() if rank == least}
    for at in kept:
        check_readable(sheet, at, numeric[at])
    twins = set()
    for at in list(kept):
        header, values = sheet.headers[at], numeric[at].values
        if (twin := _rescaled_twin(sheet, at)) in kept and twin is not None and at in kept:
            note = "Scores stand twice, raw and rescaled above chance. The raw column is judged."
            chance = _implied_chance(values, numeric[twin].values)
            name = sheet.headers[twin] if "raw" not in words.words(header) else _without_raw(header)
            kept[at] = replace(kept[at], name=name or header, chance=chance, notes=(note,))
            twins.add(kept.pop(twin).column)
        elif words.ERROR & set(words.words(header)) and any(
            _are_complements(values, numeric[other].values) or _is_error_of(header, sheet.headers[other])
            for other in kept
            if other != at
        ):
            kept.pop(at, None)
    left_out = [sheet.headers[at] or "an unnamed one" for at in numeric if at not in kept and at not in twins]
    notes = [f"Columns not read as benchmarks: {some(left_out, 10)}. --score chooses others."]
    return list(kept.values()), notes if left_out else []


def _is_text(sheet: Sheet, column: int) -> bool:
    """A quick look, which spares parsing thousands of names and links."""
    cells = sheet.distinct(column)[0]
    return len(cells) > 100 and bool(parse_numbers(cells[:: len(cells) // 50]).unreadable.all())


def _is_numeric(numbers: Numbers) -> bool:
    read = int((~np.isnan(numbers.values)).sum())
    return read > 0 and read >= numbers.unreadable.sum()


_LIKELY, _IF_NO_OTHER, _NEVER = 0, 1, 2


def _doubt_of_name(name: str) -> int | None:
    """What a column's header, or a metric's name, settles by itself."""
    said = set(words.words(re.sub(r"(avg|mean)@\d+", "", name.lower())))
    if look_up(name):
        return _LIKELY
    if said & words.NEVER_SCORE or any(re.fullmatch(r"q\d{3}|ci\d+|p9\d", word) for word in said):
        return _NEVER
    if name.startswith(("#", "\u00b1")) or re.search("learningrate|persecond|^k$", words.key(name)):
        return _NEVER
    if said & (words.AVERAGE | words.LOSS) or (said & {"train", "training"} and said & words.SCORE):
        return _IF_NO_OTHER
    if said & (words.SCORE | words.RATING):
        return _LIKELY
    if said & (words.SELDOM_SCORE | words.SETTING) and "understanding" not in said:
        return _NEVER
    return _NEVER if said and said <= words.NO_SCORE_ALONE else None


def likeliest_metrics(metrics: list[str]) -> list[str]:
    """In a long table, the metrics that would be judged if each were a column."""
    doubts = {metric: _doubt_of_name(metric) or _LIKELY for metric in metrics}
    return [metric for metric in metrics if doubts[metric] == min(doubts.values())]


def _doubt(sheet: Sheet, column: int, values: Floats, roles: Roles) -> int:
    header = sheet.headers[column]
    said, found = set(words.words(header)), values[~np.isnan(values)]
    whole = bool((found == found.round()).all())
    if roles.model is None:  # the headers are models' names, which may hold any word
        is_summary = header == "S" or (bool(said) and said <= words.NOT_A_NAME)
        return _NEVER if is_summary or not header else _LIKELY
    is_numbering = whole and len(found) > 1 and bool((np.diff(found) == 1).all()) and found[0] in (0, 1)
    if is_numbering and not said & words.SCORE and not look_up(header):
        return _NEVER
    if whole and _is_spare_count(header, sheet.headers):
        return _IF_NO_OTHER
    if (settled := _doubt_of_name(header)) is not None:
        return settled
    if not header or np.median(found) > 100 or found.min() < 0 or (whole and not 10 < found.max() <= 100):
        return _LIKELY if header and not found.any() else _IF_NO_OTHER
    return _LIKELY


def _is_spare_count(header: str, headers: tuple[str, ...]) -> bool:
    """'correct' beside 'accuracy', or 'wrong' beside 'correct', says the same again."""
    if words.is_count(header):
        return any(words.SCORE & set(words.words(other)) and not words.is_count(other) for other in headers)
    is_rest = {"wrong", "incorrect", "failed", "unsolved", "unresolved"} & set(words.words(header))
    return bool(is_rest) and any(map(words.is_count, headers))


_RESCALED = ("normalized", "normalised", "rescaled", "scaled")


def _without_raw(header: str) -> str:
    return re.sub(r"[\s_(-]*(?<![a-z])raw(?![a-z])[\s_)-]*", " ", header, flags=re.IGNORECASE).strip()


def _rescaled_twin(sheet: Sheet, raw: int) -> int | None:
    header = sheet.headers[raw]
    bare = words.key(_without_raw(header))
    names = [*(bare + word for word in _RESCALED), *([bare] if "raw" in words.words(header) else [])]
    return sheet.find(names, but=[raw])


def _chosen(sheet: Sheet, column: int) -> ScoreColumn:
    header, numbers = sheet.headers[column], read_numbers(sheet, column)
    check_readable(sheet, column, numbers)
    raw = sheet.find([words.key(header) + "raw"])
    if raw is not None and _implied_chance(read_numbers(sheet, raw).values, numbers.values):
        warning = (
            f"'{header}' is rescaled so that chance is 0, which makes its noise look smaller than it is. "
            f"For the verdict, trust '{sheet.headers[raw]}'."
        )
        return ScoreColumn(column, header, chance=0.0, warnings=(warning,))
    twin = _rescaled_twin(sheet, column)
    chance = None if twin is None else _implied_chance(numbers.values, read_numbers(sheet, twin).values)
    return ScoreColumn(column, header, chance)


def _implied_chance(raw: Floats, rescaled: Floats) -> float | None:
    """The raw score at which the rescaled one would be 0. Weak models are clipped there, so ask the rest."""
    rows = (rescaled > 0) & (raw >= 0)
    if not rows.any():
        return None
    high, low = (part[rows] / (100 if part[rows].max() > 1 else 1) for part in (raw, rescaled))
    better = (low >= np.median(low)) & (low < 1)
    chance = float(np.median((high - low)[better] / (1 - low[better]))) if better.any() else -1.0
    return abs(round(chance, 3)) if -1e-3 < chance < 1 else None


def _is_error_of(header: str, other: str) -> bool:
    """Beside 'accuracy', a bare 'error' is its complement or its error bar."""
    return words.key(header) in ("error", "err") and bool({"accuracy", "acc"} & set(words.words(other)))


def _are_complements(first: Floats, second: Floats) -> bool:
    total = (first + second)[~np.isnan(first + second)]
    return len(total) > 0 and any(np.allclose(total, whole, atol=whole / 900) for whole in (1, 100))
