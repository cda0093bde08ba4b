"""Choose which columns of a leaderboard hold benchmarks' scores."""

import re
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from toprung.files import words
from toprung.files.cells import ParsedNumbers, parse_numbers
from toprung.phrases import some
from toprung.scores.known import known_benchmark
from toprung.scores.options import ReadOptions
from toprung.scores.raw import NoScoresError
from toprung.scores.tables.column_values import check_readable, read_numbers
from toprung.scores.tables.columns import ColumnRoles, is_opencompass
from toprung.scores.tables.sheet import Sheet

# How likely a column is to be a benchmark. Only the columns of the best priority found are judged.
_LIKELY, _LAST_RESORT, _NEVER = 0, 1, 2


@dataclass(frozen=True)
class ScoreColumn:
    column: int
    name: str
    chance: float | None = None
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()


def find_score_columns(
    sheet: Sheet, roles: ColumnRoles, options: ReadOptions
) -> tuple[list[ScoreColumn], list[str]]:
    """The columns to judge, and a note that names the others."""
    if options.score:
        chosen = dict.fromkeys(sheet.column(name, "--score") for name in options.score)
        return [_named_by_user(sheet, column) for column in chosen], []
    free = [at for at in roles.others(sheet) if not _is_text(sheet, at)]
    numeric = {at: numbers for at in free if _is_numeric(numbers := read_numbers(sheet, at))}
    priorities = {at: _priority(sheet, at, numbers.values, roles) for at, numbers in numeric.items()}
    if sheet.headline is not None:
        priorities = {at: _LIKELY if sheet.headers[at] == sheet.headline else _NEVER for at in numeric}
    best = min(priorities.values(), default=_NEVER)
    if best == _NEVER:
        raise NoScoresError(
            f"{sheet.label}: no column holds scores (it has {some(sheet.headers, 12)}). "
            "Name one with --score, or for predictions give --labels."
        )
    kept = {at: ScoreColumn(at, sheet.headers[at]) for at, priority in priorities.items() if priority == best}
    for at in kept:
        check_readable(sheet, at, numeric[at])
    duplicates = set()
    for at in list(kept):
        header, values = sheet.headers[at], numeric[at].values
        if (rescaled := _rescaled_column(sheet, at)) in kept and rescaled is not None and at in kept:
            note = "The table has both raw and rescaled (chance = 0) scores. The raw ones are used."
            chance = _implied_chance(values, numeric[rescaled].values)
            name = sheet.headers[rescaled] if "raw" not in words.words(header) else _without_raw(header)
            kept[at] = replace(kept[at], name=name or header, chance=chance, notes=(note,))
            duplicates.add(kept.pop(rescaled).column)
        elif words.ERROR & set(words.words(header)) and any(
            _are_complements(values, numeric[other].values) or _is_error_of(header, sheet.headers[other])
            for other in kept
            if other != at
        ):
            kept.pop(at, None)
    left_out = [
        sheet.headers[at] or "an unnamed one" for at in numeric if at not in kept and at not in duplicates
    ]
    kind = "models" if roles.model is None else "benchmarks"
    notes = [f"Columns not read as {kind}: {some(left_out, 40)}. --score chooses others."] if left_out else []
    if texts := [sheet.headers[at] for at in roles.others(sheet) if at not in numeric and sheet.headers[at]]:
        notes.append(f"Columns of text that are not used: {some(texts, 40)}.")
    return list(kept.values()), [" ".join(notes)] if notes else []


def _is_text(sheet: Sheet, column: int) -> bool:
    """Whether a long column is text, judged from a sample to spare parsing thousands of names."""
    cells = sheet.distinct(column)[0]
    return len(cells) > 100 and bool(parse_numbers(cells[:: len(cells) // 50]).unreadable.all())


def _is_numeric(numbers: ParsedNumbers) -> bool:
    read = int((~np.isnan(numbers.values)).sum())
    return read > 0 and read >= numbers.unreadable.sum()


def _priority_of_name(name: str) -> int | None:
    """The priority that a header or a metric's name implies. None if the values must decide."""
    header_words = set(words.words(re.sub(r"(avg|mean)@\d+", "", name.lower()))) - {"overall"}
    if known_benchmark(name):
        return _LIKELY
    if words.is_bookkeeping(name):
        return _NEVER
    if header_words & words.NEVER_SCORE or any(
        re.fullmatch(r"q\d{3}|ci\d+|p9\d", word) for word in header_words
    ):
        return _NEVER
    if name.startswith(("#", "\u00b1")) or re.search("learningrate|persecond|^k$", words.key(name)):
        return _NEVER
    if header_words & (words.AVERAGE | words.LOSS) or (
        header_words & {"train", "training"} and header_words & words.SCORE
    ):
        return _LAST_RESORT
    if header_words & (words.SCORE | words.RATING):
        return _LIKELY
    if header_words & (words.SELDOM_SCORE | words.SETTING) and "understanding" not in header_words:
        return _NEVER
    return _NEVER if header_words and header_words <= words.NO_SCORE_ALONE else None


def likeliest_metrics(metrics: list[str]) -> list[str]:
    """In a long table, the metrics that would be judged if each were a column."""
    priorities = {metric: _priority_of_name(metric) or _LIKELY for metric in metrics}
    return [metric for metric in metrics if priorities[metric] == min(priorities.values())]


def _priority(sheet: Sheet, column: int, values: NDArray[np.float64], roles: ColumnRoles) -> int:
    header = sheet.headers[column]
    header_words, found = set(words.words(header)), values[~np.isnan(values)]
    whole = bool((found == found.round()).all())
    if any(words.key(each) in ("nmodels", "nummodels") for each in sheet.headers[:50]):
        return _NEVER  # each row sums up a leaderboard
    if is_opencompass(sheet):
        return _LIKELY if column > 3 else _NEVER
    if (
        whole
        and words.words(header)[:1] in (("n",), ("num",))
        and len(header_words) > 1
        and not header_words & words.SCORE
    ):
        return _NEVER  # 'n_wins'
    if roles.model is None:  # the headers are models' names, which may hold any word
        is_summary = header == "S" or (bool(header_words) and header_words <= words.NOT_A_NAME)
        is_summary = is_summary or words.key(header) in (*words.SHOTS, *words.TASK_VERSION, "weight")
        is_summary = is_summary or words.names_no_model(header, sheet.headers)
        return _NEVER if is_summary or not header else _LIKELY
    is_numbering = whole and len(found) > 1 and bool((np.diff(found) == 1).all()) and found[0] in (0, 1)
    if is_numbering and not header_words & words.SCORE and not known_benchmark(header):
        return _NEVER
    if whole and _is_redundant_count(header, sheet.headers):
        return _LAST_RESORT
    if whole and header_words & {"num", "errors"} and not words.is_count(header):  # 'syntax_errors'
        return _LAST_RESORT
    if (by_name := _priority_of_name(header)) is not None:
        return by_name
    if not header or np.median(found) > 100 or found.min() < 0 or (whole and not 10 < found.max() <= 100):
        return _LIKELY if header and not found.any() else _LAST_RESORT
    return _LIKELY


def _is_redundant_count(header: str, headers: tuple[str, ...]) -> bool:
    """Whether a count repeats another column: 'correct' beside 'accuracy', or 'wrong' beside 'correct'."""
    if words.is_count(header):
        return any(words.SCORE & set(words.words(other)) and not words.is_count(other) for other in headers)
    is_rest = {"wrong", "incorrect", "failed", "unsolved", "unresolved"} & set(words.words(header))
    return bool(is_rest) and any(map(words.is_count, headers))


_RESCALED = ("normalized", "normalised", "rescaled", "scaled")


def _without_raw(header: str) -> str:
    return re.sub(r"[\s_(-]*(?<![a-z])raw(?![a-z])[\s_)-]*", " ", header, flags=re.IGNORECASE).strip()


def _rescaled_column(sheet: Sheet, raw: int) -> int | None:
    """The column with the same scores rescaled so that chance is 0: 'X' for 'X Raw', or 'X normalized'."""
    header = sheet.headers[raw]
    bare = words.key(_without_raw(header))
    names = [*(bare + word for word in _RESCALED), *([bare] if "raw" in words.words(header) else [])]
    return sheet.find(names, but=[raw])


def _named_by_user(sheet: Sheet, column: int) -> ScoreColumn:
    header, numbers = sheet.headers[column], read_numbers(sheet, column)
    check_readable(sheet, column, numbers)
    raw = sheet.find([words.key(header) + "raw"])
    if raw is not None and _implied_chance(read_numbers(sheet, raw).values, numbers.values):
        warning = (
            f"'{header}' is rescaled so that chance is 0, which makes its noise look smaller than it is. "
            f"For the verdict, trust '{sheet.headers[raw]}'."
        )
        return ScoreColumn(column, header, chance=0.0, warnings=(warning,))
    rescaled = _rescaled_column(sheet, column)
    chance = (
        None if rescaled is None else _implied_chance(numbers.values, read_numbers(sheet, rescaled).values)
    )
    return ScoreColumn(column, header, chance)


def _implied_chance(raw: NDArray[np.float64], rescaled: NDArray[np.float64]) -> float | None:
    """The raw score that is rescaled to 0. Weak models are clipped to 0, so the better half is used."""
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


def _are_complements(first: NDArray[np.float64], second: NDArray[np.float64]) -> bool:
    total = (first + second)[~np.isnan(first + second)]
    return len(total) > 0 and any(np.allclose(total, whole, atol=whole / 900) for whole in (1, 100))
