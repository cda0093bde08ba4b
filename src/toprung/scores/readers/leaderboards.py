"""A table with one score for each model and benchmark: wide, long, or with the models across the top."""

from dataclasses import replace

import numpy as np

from toprung.errors import InputError
from toprung.files import words
from toprung.phrases import some
from toprung.scores.draft import Draft, NoResults, check_size
from toprung.scores.formats.cells import Numbers, is_missing
from toprung.scores.formats.sheet import Sheet
from toprung.scores.options import Options, parse_level
from toprung.scores.readers.columns import Roles, read_entrants, read_numbers
from toprung.scores.readers.rows import split_column, split_rows
from toprung.scores.readers.scales import rescale
from toprung.scores.readers.score_columns import ScoreColumn, find_score_columns, likeliest_metrics

MOST_BENCHMARKS = 2_000


def read_leaderboards(sheet: Sheet, roles: Roles, stem: str, options: Options) -> list[Draft]:
    if roles.model is None and roles.benchmark is None:
        raise _no_models(sheet)
    _check_count(sheet, len(options.score) or len(sheet.headers))
    columns, left_out = find_score_columns(sheet, roles, options)
    notes = [*roles.notes, *left_out]
    if roles.model is None:
        if all(words.is_generic(each.name) for each in columns):
            raise _no_models(sheet)
        sheet, roles = _models_into_rows(sheet, roles, columns)
        columns = [ScoreColumn(1, "score")]
        notes.append("Each row is read as a benchmark, and each column as a model.")
    if roles.benchmark is not None:
        _check_count(sheet, len(sheet.distinct(roles.benchmark)[0]) * len(columns))
    drafts = []
    for benchmark, rows in split_rows(sheet, roles.benchmark, split_column(sheet)):
        by_metric = split_rows(rows, roles.metric)
        judged = likeliest_metrics(["".join(metric) for metric, _ in by_metric])
        for metric, part in by_metric:
            if "".join(metric) not in judged:
                notes.append(f"The metric '{metric[0]}' is not read as a benchmark; --where chooses it.")
                continue
            prefix = " ".join((*benchmark, *(metric if len(by_metric) > 1 else ()))).strip()
            check_size(sheet.label, len(part))
            drafts += _read_part(part, roles, columns, prefix, stem, options)
    if not drafts:
        raise NoResults(
            f"{sheet.label}: every score is missing. Fill some in, or choose others with --score."
        )
    return [replace(draft, notes=(*notes, *draft.notes)) for draft in drafts]


def _no_models(sheet: Sheet) -> NoResults:
    return NoResults(
        f"{sheet.label}: no column names the models (it has {some(sheet.headers, 12)}). "
        "Name one with --model, or for predictions give --labels."
    )


def _check_count(sheet: Sheet, benchmarks: int) -> None:
    if benchmarks > MOST_BENCHMARKS:
        raise InputError(
            f"{sheet.label}: {benchmarks:,} benchmarks are past the limit of {MOST_BENCHMARKS:,}. "
            "If they are items, give `--layout items` or --item; else choose some with --score or --where."
        )


def _models_into_rows(sheet: Sheet, roles: Roles, columns: list[ScoreColumn]) -> tuple[Sheet, Roles]:
    """The same table in long form: model, score, and then the columns that have roles."""
    kept = {role: at for role, at in vars(roles).items() if isinstance(at, int)}
    rows = np.repeat(np.arange(len(sheet)), len(columns))
    models = np.tile(np.arange(len(columns)) + len(sheet.cells), len(sheet))
    scores = sheet.codes[:, [each.column for each in columns]].ravel()
    long = replace(
        sheet,
        headers=("model", "score", *(sheet.headers[at] for at in kept.values())),
        cells=[*sheet.cells, *(sheet.headers[each.column] for each in columns)],
        codes=np.column_stack([models, scores, sheet.codes[rows][:, list(kept.values())]]).astype(np.int32),
        row_numbers=sheet.row_numbers[rows],
    )
    return long, replace(roles, model=0, **{role: at for at, role in enumerate(kept, 2)})  # type: ignore[arg-type]


def _is_benchmark(prefix: str, roles: Roles) -> bool:
    """A split or a metric does not say which benchmark it is of, unless the metric is 'MMLU' or the like."""
    said = set(words.words(prefix)) - {"train", "dev", "valid", "validation"}
    return roles.benchmark is not None or (roles.metric is not None and not words.is_generic(" ".join(said)))


def _read_part(
    sheet: Sheet, roles: Roles, columns: list[ScoreColumn], benchmark: str, stem: str, options: Options
) -> list[Draft]:
    entrants, warnings = read_entrants(sheet, roles, options)
    numbers = [read_numbers(sheet, each.column) for each in columns]
    among_percents = any((each.values > 10).any() and not (each.values > 100).any() for each in numbers)
    drafts = []
    for each, parsed in zip(columns, numbers, strict=True):
        if np.isnan(parsed.values).all():
            continue
        header = sheet.headers[each.column]
        is_generic = words.is_generic(each.name)
        named_by_file = is_generic and not (benchmark and _is_benchmark(benchmark, roles))
        base = f"{stem} {benchmark}".strip() if named_by_file else benchmark
        is_enough = base and len(columns) == 1 and (is_generic or roles.benchmark is not None)
        name = base if is_enough else f"{base} {each.name}".strip()
        draft = Draft(
            name=name or "scores",
            label=sheet.label,
            entrants=entrants,
            values=parsed.values,
            aliases=(f"{base} {header}".strip(), base, header, f"{benchmark} {header}".strip()),
            named_by_file=named_by_file,
            chance=each.chance if roles.chance is None else _chance(sheet, roles.chance),
            notes=each.notes,
            warnings=(*warnings, *each.warnings),
        )
        scores = parsed
        if words.is_count(header) and not parsed.in_percent.any() and roles.scale is None:
            draft, scores = _counts_as_percent(draft, parsed, header, options)
        drafts.append(_scaled(draft, sheet, roles, each.column, scores, options, among_percents))
    return drafts


def _counts_as_percent(draft: Draft, parsed: Numbers, header: str, options: Options) -> tuple[Draft, Numbers]:
    """Whole numbers under a header such as 'correct' count items, where the test size is known."""
    counts = parsed.values
    if options.scale.get(draft.names) or (counts % 1 > 0).any() or not (counts > 1).any():
        return draft, parsed
    given = options.n.get(draft.names)
    sizes = np.array([entrant.n or given or np.nan for entrant in draft.entrants])
    if not (counts <= sizes)[~np.isnan(counts)].all():
        return draft.warn(f"If '{header}' counts items, give the test size with --n."), parsed
    draft = draft.warn(f"'{header}' is read as a count of items; if it is percent, give --scale percent.")
    return draft, replace(parsed, values=100 * counts / sizes, in_percent=~np.isnan(counts))


def _scaled(
    draft: Draft,
    sheet: Sheet,
    roles: Roles,
    column: int,
    parsed: Numbers,
    options: Options,
    among_percents: bool,
) -> Draft:
    """Rows are put on one scale a unit at a time, since a column of units may mix percent and error."""
    header = sheet.headers[column]
    if roles.benchmark is not None and set(words.words(draft.name)) & (
        words.ERROR | words.RATING | words.LOSS
    ):
        header += " " + draft.name
    metric = "" if roles.metric is None else sheet.texts(roles.metric)[0]
    units = np.array([""] * len(sheet) if roles.scale is None else sheet.texts(roles.scale))
    values, present, kinds = np.full(len(sheet), np.nan), ~np.isnan(parsed.values), set()
    for unit in dict.fromkeys(units[present].tolist()):
        rows = np.flatnonzero(present & (units == unit))
        scaled = rescale(
            Numbers(parsed.values[rows], parsed.in_percent[rows], parsed.unreadable[rows], None),
            f"{header} {metric} {unit}",
            draft.names,
            options,
            lambda row, rows=rows: sheet.place(rows[row], column),  # type: ignore[misc]
            among_percents=among_percents,
        )
        values[rows] = scaled.values
        kinds.add((scaled.perfect is None, scaled.lower_is_better))
        draft = replace(draft, perfect=scaled.perfect, lower_is_better=scaled.lower_is_better).note(
            scaled.note
        )
        draft = draft.warn(scaled.doubt) if scaled.doubt else draft
    if len(kinds) > 1:
        raise InputError(
            f"{sheet.label}: {draft.name} mixes units that cannot be compared. Choose one with --where."
        )
    return replace(draft, values=values)


def _chance(sheet: Sheet, column: int) -> float | None:
    texts = {text for text in sheet.texts(column) if not is_missing(text)}
    place = f"{sheet.label}, column '{sheet.headers[column]}'"
    levels = {parse_level(place, text).fraction(None) for text in texts}
    if len(levels) > 1:
        raise InputError(f"{place}: one benchmark has several chance levels. Make them agree.")
    return levels.pop() if levels else None
