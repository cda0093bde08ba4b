"""Find the role of each column of a table (model, benchmark, item, date...), and read such columns."""

from dataclasses import dataclass

import numpy as np

from toprung.errors import InputError
from toprung.files import words
from toprung.files.cells import TRUTH, ParsedNumbers, is_missing, parse_count, parse_numbers, plain_id
from toprung.files.dates import DateError, parse_dates
from toprung.phrases import some
from toprung.scores.known import known_benchmark
from toprung.scores.options import ReadOptions
from toprung.scores.raw import ModelRow
from toprung.scores.tables.sheet import Sheet


@dataclass(frozen=True)
class ColumnRoles:
    """The index of the column with each role, or None, and notes on the roles that were inferred."""

    model: int | None
    benchmark: int | None
    item: int | None
    date: int | None
    family: int | None
    size: int | None
    chance: int | None
    metric: int | None
    scale: int | None
    seed: int | None
    cluster: int | None
    more_items: tuple[int, ...]  # the columns that name an item together with `item`
    notes: tuple[str, ...]

    @property
    def items(self) -> tuple[int, ...]:
        return () if self.item is None else (self.item, *self.more_items)

    def others(self, sheet: Sheet) -> list[int]:
        """The columns without a role, which may hold scores."""
        taken = {value for value in vars(self).values() if isinstance(value, int)} | {*self.more_items}
        return [column for column in range(len(sheet.headers)) if column not in taken]


def find_roles(sheet: Sheet, options: ReadOptions) -> ColumnRoles:
    """Take each role from its flag, or else from the headers, or else from the cells."""
    flags = {"model": options.model, "benchmark": options.benchmark, "date": options.date}
    flags |= {"seed": options.seed, "cluster-by": options.cluster_by}
    given = {flag: sheet.column(name, f"--{flag}") for flag, name in flags.items() if name is not None}
    items = _item_columns(sheet, options.item)
    given |= {"item": items[0]} if items else {}
    family = None
    if options.family is not None and not is_pattern(options.family, sheet.headers):
        family = sheet.column(options.family, "--family")
    taken = [*given.values(), *items, *(sheet.column(name, "--score") for name in options.score)]
    if (seed := given.get("seed", _seed_column(sheet, taken))) is not None:
        taken.append(seed)

    def find(role: str, names: tuple[str, ...]) -> int | None:
        return given.get(role, sheet.find(names, but=taken))

    model, benchmark, item = find("model", words.MODEL), find("benchmark", words.BENCHMARK), None
    if options.layout != "leaderboard":
        item = find("item", words.ITEM)
        item = find("item", words.MAYBE_ITEM) if item is None else item
    notes = []
    if model is None and (model := _infer_model_column(sheet, taken, benchmark, item)) is not None:
        cells = sheet.distinct(model)[0][:50]
        if benchmark is None and sum(known_benchmark(cell) is not None for cell in cells) >= len(cells) / 2:
            model, benchmark = None, model
        else:
            header = f"'{sheet.headers[model]}'" if sheet.headers[model] else f"number {model + 1}"
            notes.append(f"Models are named by the column {header}; --model chooses another.")
    if model is not None and not any(sheet.distinct(model)[0]):
        raise InputError(f"{sheet.place(0, model)}: no row names its model. Fill it in, or give --model.")
    if "item" not in given and item is not None and model is None and benchmark is not None:
        item = item if words.key(sheet.headers[item]) in words.ITEM or _repeats(sheet, benchmark) else None
    elif "item" not in given and item is not None and model is not None:
        # In a long table models repeat, and so do items, unless one model stands alone.
        alone = len(sheet.distinct(model)[0]) == 1 or words.key(sheet.headers[item]) in words.ITEM
        item = item if _repeats(sheet, model) and (alone or _repeats(sheet, item)) else None
    date = given.get("date")
    if date is None:
        date = _date_column(sheet, [*taken, model, benchmark, item], notes)
    rest = (find("", names) for names in (words.SIZE, words.CHANCE, words.METRIC, words.SCALE))
    size, chance, metric, scale = rest
    if size is None and item is None and any(map(words.is_count, sheet.headers[:200])):
        total = find("", ("total",))  # as in 'correct, total'
        size = total if total is not None and all(map(parse_count, sheet.distinct(total)[0])) else None
    return ColumnRoles(
        *(model, benchmark, item, date, family, size, chance, metric, scale, seed),
        cluster=given.get("cluster-by"),
        more_items=tuple(items[1:]),
        notes=tuple(notes),
    )


def _item_columns(sheet: Sheet, names: tuple[str, ...]) -> list[int]:
    """The columns that --item names. Commas separate names, unless a header has them."""
    parts = [part for name in names for part in ([name] if name in sheet.headers else name.split(","))]
    return list(dict.fromkeys(sheet.column(part.strip(), "--item") for part in parts))


def _seed_column(sheet: Sheet, taken: list[int]) -> int | None:
    column = sheet.find(words.SEED, but=taken)
    if column is None or (parse_numbers(sheet.distinct(column)[0][:200]).values % 1 > 0).any():
        return None  # SEED is also a benchmark
    return column


def is_pattern(family: str, headers: tuple[str, ...] = ()) -> bool:
    """Whether --family is a regular expression for models' names, rather than a column."""
    return "(" in family and family not in headers


def prediction_columns(sheet: Sheet) -> tuple[int, int] | None:
    """The columns of predictions and of labels, where there are both."""
    predicted, label = sheet.find(words.PREDICTION), sheet.find(words.LABEL)
    return None if predicted is None or label is None else (predicted, label)


def _infer_model_column(
    sheet: Sheet, taken: list[int], benchmark: int | None, item: int | None
) -> int | None:
    """The first column of names. None where no benchmark or item repeats: the headers are the models."""
    keys = [at for at in (benchmark, item) if at is not None]
    is_keyed = any(words.key(sheet.headers[at]) not in words.MAYBE_ITEM for at in keys)
    if is_keyed and not _repeats(sheet, keys[-1]):
        return None
    free = [at for at in range(min(50, len(sheet.headers))) if at not in (*taken, *keys)]
    free.sort(key=lambda at: "model" not in words.words(sheet.headers[at]))
    has_predictions = prediction_columns(sheet) is not None
    if has_predictions or (is_keyed and item is not None):
        free = [at for at in free if _repeats(sheet, at)]
    found = next((at for at in free if _is_names(sheet, at)), None)
    if (
        found is None
        and item is not None
        and not (is_keyed or has_predictions or _has_item_scores(sheet, free))
    ):
        return item  # a leaderboard whose models go by 'id'
    return found


def _has_item_scores(sheet: Sheet, columns: list[int]) -> bool:
    cells = [sheet.cells[code] for code in np.unique(sheet.codes[:200][:, columns]).tolist()]
    values = parse_numbers(cells, truth=True).values
    return not (values > 1).any() and (len(sheet) > 100 or not (values % 0.5 > 0).any())


def _repeats(sheet: Sheet, column: int) -> bool:
    cells, places = sheet.distinct(column)
    return any(cell and times > 1 for cell, times in zip(cells, np.bincount(places).tolist(), strict=True))


def _is_names(sheet: Sheet, column: int) -> bool:
    header = sheet.headers[column]
    if (
        set(words.words(header)) & (words.DATE | words.SCORE)
        or words.key(header) in words.PREDICTION + words.LABEL
    ):
        return False
    cells = sheet.distinct(column)[0][:200]
    return bool(parse_numbers(cells, truth=True).unreadable.mean() > 0.5)


def _date_column(sheet: Sheet, taken: list[int | None], notes: list[str]) -> int | None:
    def is_dated(column: int) -> bool:
        numbers = parse_numbers(sheet.distinct(column)[0][:50], truth=True).values
        return not (numbers <= 100).any()  # 'date understanding' is a benchmark

    headed = [at for at, header in enumerate(sheet.headers) if words.DATE & set(words.words(header))]
    found = [at for at in headed if at not in taken and is_dated(at)]
    if len(found) < 2:
        return found[0] if found else None
    best = sheet.find(("date", "submissiondate", "releasedate"))
    best = best if best in found else found[0]
    notes.append(f"Dates are from the column '{sheet.headers[best]}'; --date chooses another.")
    return best


def read_numbers(sheet: Sheet, column: int) -> ParsedNumbers:
    """A column's numbers, one for each row. In a rating, 1,234 is over a thousand."""
    cells, places = sheet.distinct(column)
    is_rating = bool(words.RATING & set(words.words(sheet.headers[column])))
    hint = True if sheet.decimal_comma else (False if is_rating else None)
    return parse_numbers(cells, decimal_comma=hint).take(places)


def check_readable(sheet: Sheet, column: int, numbers: ParsedNumbers) -> None:
    """Refuse a column of scores that has other text in it, or an ambiguous comma."""
    if numbers.unreadable.any():
        row = int(numbers.unreadable.argmax())
        raise InputError(
            f"{sheet.place(row, column)}: '{sheet.cells[sheet.codes[row, column]][:60]}' is not a score. "
            "Correct it, leave it empty if it is missing, or choose the score columns with --score."
        )
    if numbers.ambiguous:
        raise InputError(
            f"{sheet.label}, column '{sheet.headers[column]}': the comma in '{numbers.ambiguous}' could mark "
            "decimals or thousands. Write decimals with a point, and thousands with no mark."
        )


def read_models(sheet: Sheet, roles: ColumnRoles, options: ReadOptions) -> tuple[list[ModelRow], list[str]]:
    """Each row's model, with its date, family and test size, and any warnings."""
    blank, warnings = [None] * len(sheet), []
    names = [""] * len(sheet) if roles.model is None else sheet.texts(roles.model)
    names = [name or f"row {number}" for name, number in zip(names, sheet.row_numbers.tolist(), strict=True)]
    dates: list[np.datetime64 | None] = list(blank)
    if roles.date is not None:
        cells, places = sheet.distinct(roles.date)
        try:
            days = [None if day is None else np.datetime64(day) for day in parse_dates(cells)]
            dates = [days[place] for place in places.tolist()]
        except DateError as error:
            where = sheet.place(int((places == error.place).argmax()), roles.date)
            message = f"{where}: {error}. Write dates as YYYY-MM-DD"
            if options.date is not None:
                raise InputError(f"{message}.") from None
            warnings.append(f"{message} to see the history.")
    families = blank if roles.family is None else [text or None for text in sheet.texts(roles.family)]
    sizes = blank if roles.size is None else _sizes(sheet, roles.size)
    for column, header in enumerate(sheet.headers[:200]):
        if header.lower() in ("withdrawn", "retracted", "flagged"):
            marked = [
                n for n, mark in zip(names, sheet.texts(column), strict=True) if TRUTH.get(mark.lower())
            ]
            if marked:
                warnings.append(
                    f"Models marked '{header}' are included: {some(marked)}. "
                    f"--where '{header}!=true' leaves them out."
                )
    rows = zip(names, dates, families, sizes, read_seeds(sheet, roles.seed), strict=True)
    return [ModelRow(name, day, family, n, seed=seed) for name, day, family, n, seed in rows], warnings


def read_seeds(sheet: Sheet, column: int | None) -> list[str | None]:
    texts = [""] * len(sheet) if column is None else sheet.texts(column)
    return [None if is_missing(text) else plain_id(text) for text in texts]


def _sizes(sheet: Sheet, column: int) -> list[int | None]:
    texts = sheet.texts(column)
    sizes = {text: parse_count(text) for text in set(texts)}
    for row, text in enumerate(texts):
        if sizes[text] is None and not is_missing(text):
            raise InputError(
                f"{sheet.place(row, column)}: '{text[:60]}' is not a number of test items. "
                "Correct it, or rename the column if it is something else."
            )
    return [sizes[text] for text in texts]
