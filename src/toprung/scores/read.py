"""Any input, read as Leaderboards and Responses."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from toprung.errors import InputError, suggest
from toprung.files import words
from toprung.scores.draft import Draft, Entrant, NoResults
from toprung.scores.formats import binary
from toprung.scores.formats.content import Content, json_values, load, looks_like_json, too_large
from toprung.scores.formats.records import json_sheet, records_sheet
from toprung.scores.formats.sheet import Sheet
from toprung.scores.formats.text import text_sheets
from toprung.scores.merge import merge
from toprung.scores.model import Responses, Scores
from toprung.scores.options import Options
from toprung.scores.readers import arrays, inspect_logs, lm_eval
from toprung.scores.readers.columns import find_roles
from toprung.scores.readers.item_tables import holds_items, read_item_table
from toprung.scores.readers.leaderboards import read_leaderboards
from toprung.scores.readers.rows import filter_rows, passes, without_summaries
from toprung.scores.settle import settle

if TYPE_CHECKING:
    import pandas as pd

Input: TypeAlias = "Path | NDArray[Any] | pd.DataFrame"
T = TypeVar("T")
MOST_FILES = 20_000
_SUFFIXES = {
    ".csv",
    ".tsv",
    ".txt",
    ".md",
    ".xlsx",
    ".parquet",
    ".json",
    ".jsonl",
    ".ndjson",
    ".npy",
    ".npz",
    ".eval",
}
_NOT_RESULTS = ("readme", "license", "licence", "changelog", "notes")


@dataclass(frozen=True)
class Reading:
    sources: list[Scores]
    ceilings: list[float]  # one for each source
    warnings: list[str]  # of no one benchmark


def read(inputs: Sequence[Input], options: Options) -> Reading:
    warnings: list[str] = []
    if options.labels is not None:
        drafts = _filter(_read_predictions(inputs, options), options)
    else:
        drafts = _each([partial(_read_input, each, options, warnings) for each in inputs], warnings)
    if not drafts:
        column, value = options.where[0].column, options.where[0].value
        raise InputError(f"No result passes --where {column}={value}. Check its spelling.")
    drafts = merge(drafts)
    options.check_names([name for draft in drafts for name in draft.names if name])
    settled = _each([partial(_settle, draft, options) for draft in drafts], warnings)
    return Reading([source for source, _ in settled], [ceiling for _, ceiling in settled], warnings)


def _settle(draft: Draft, options: Options) -> list[tuple[Scores, float]]:
    given = options.ceiling.get(draft.names)
    ceiling = 1.0 if given is None or draft.perfect is None else given.fraction(draft.perfect)
    if ceiling > 1:
        raise InputError(f"--ceiling is above the perfect score of {draft.name}. Lower it, or set --scale.")
    if draft.items is not None and options.scale.get(draft.names) == np.inf:
        raise InputError(
            f"{draft.label}: scores of items need a ceiling. Give --scale with the perfect score."
        )
    return [(settle(draft, options), ceiling)]


def _each(readers: Iterable[Callable[[], list[T]]], warnings: list[str]) -> list[T]:
    """All that the readers find. One that finds no results is an error only if none of them does."""
    found, empty = [], []
    for reader in readers:
        try:
            found += reader()
        except NoResults as error:
            empty.append(error)
    if empty and not found:
        raise empty[0]
    warnings += [f"Passed over: {error}" for error in empty]
    return found


def _files_in(folder: Path) -> list[Path]:
    def is_wanted(path: Path) -> bool:
        hidden = any(part.startswith((".", "~$", "__MACOSX")) for part in path.relative_to(folder).parts)
        name = Path(path.name.lower().removesuffix(".gz"))
        return not hidden and name.suffix in _SUFFIXES and name.stem not in _NOT_RESULTS and path.is_file()

    files = sorted(islice(filter(is_wanted, folder.rglob("*")), MOST_FILES + 1))
    if len(files) > MOST_FILES:
        raise too_large(str(folder), "its number of files", f"{MOST_FILES:,}")
    if not files:
        raise InputError(
            f"{folder}: the folder holds no results. Give CSV, xlsx, Parquet, JSON or .npy files."
        )
    return files


def _read_input(given: Input, options: Options, warnings: list[str]) -> list[Draft]:
    if isinstance(given, np.ndarray):
        return _filter([arrays.read_score_array("the array", "", given, options)], options)
    if not isinstance(given, Path):
        return _read_sheet(binary.frame_sheet("the DataFrame", given), "", options)
    if not given.is_dir():
        return _read_file(given, options, warnings)
    from toprung.scores.study_folder import is_study_folder, read_study_folder  # slow, and only for folders

    if is_study_folder(given):
        return _filter([_from_study(given, each) for each in read_study_folder(given)], options)
    return _each([partial(_read_file, path, options, warnings) for path in _files_in(given)], warnings)


def _from_study(folder: Path, study: Responses) -> Draft:
    return Draft(
        name=study.name,
        label=str(folder / "results.json"),
        entrants=list(map(Entrant, study.models)),
        items=study.items,
        values=study.values,
        aliases=(study.name.partition(" (")[0],),
        chance=study.chance,
        predictions=study.predictions,
        labels=study.labels,
        classes=study.classes,
        runs=study.runs,
        balanced=study.balanced,
        notes=study.notes,
        warnings=study.warnings,
    )


def _is_array(content: Content) -> bool:
    if content.data.startswith(b"PK\x03\x04"):
        return all(name.endswith(".npy") for name in binary.zip_members(content))
    return content.data.startswith(b"\x93NUMPY")


def _is_json(content: Content) -> bool:
    is_named = content.path is not None and {".json", ".jsonl"} & set(content.path.suffixes[-2:])
    return bool(content.head().strip()) and (bool(is_named) or looks_like_json(content))


def _json(content: Content) -> tuple[Any, Iterator[Any] | None]:
    """The first value, and if there are more, all of them."""
    values = json_values(content)
    head = list(islice(values, 2))
    return head[0], chain(head, values) if len(head) > 1 else None


def _sheets(content: Content) -> list[tuple[str, Sheet]]:
    """Each table, with the name it would give a benchmark."""
    if content.data.startswith(b"PAR1"):
        return [(content.stem, binary.parquet_sheet(content))]
    if content.data.startswith(b"\xd0\xcf\x11\xe0"):
        raise InputError(f"{content.label}: this is an old or a locked Excel file. Save it as .xlsx or CSV.")
    if not content.data.startswith(b"PK\x03\x04"):
        return [(content.stem, sheet) for sheet in text_sheets(content)]
    if "xl/workbook.xml" not in binary.zip_members(content):
        remedy = "Unzip it, or save it as .xlsx or CSV."
        if content.label.endswith(".eval"):
            remedy = "Convert it with `inspect log convert --to json --output-dir DIR`."
        raise InputError(f"{content.label}: this is a zip archive, but not an xlsx workbook. {remedy}")
    tabs = binary.workbook_sheets(content)
    return [(title if len(tabs) > 1 else content.stem, sheet) for title, sheet in tabs]


def _read_file(path: Path, options: Options, warnings: list[str]) -> list[Draft]:
    content = load(path)
    if _is_array(content):
        array = binary.load_array(content)
        return _filter([arrays.read_score_array(content.label, content.stem, array, options)], options)
    if not _is_json(content):
        sheets = _sheets(content)
        del content  # a large file's bytes need not outlive its table
        return _each([partial(_read_sheet, sheet, stem, options) for stem, sheet in sheets], warnings)
    first, lines = _json(content)
    if lm_eval.is_results(first):
        return _filter(lm_eval.read_results(content, first, options), options)
    if inspect_logs.is_log(first):
        return _filter([inspect_logs.read_log(content.label, first, options)], options)
    if lm_eval.is_sample(first):
        return _filter([lm_eval.read_samples(content, lines or [first], options)], options)
    if isinstance(first, list) and first and lines is None:
        if lm_eval.is_sample(first[0]):
            return _filter([lm_eval.read_samples(content, first, options)], options)
        if all(isinstance(value, int | float) for value in first):
            return _filter(
                [arrays.read_score_array(content.label, content.stem, np.array(first), options)], options
            )
    return _read_sheet(_json_table(content.label, first, lines), content.stem, options)


def _json_table(label: str, first: Any, lines: Iterator[Any] | None) -> Sheet:
    if lines is None:
        return json_sheet(label, first)
    return records_sheet(label, lines) if isinstance(first, dict) else json_sheet(label, list(lines))


def _read_sheet(sheet: Sheet, stem: str, options: Options) -> list[Draft]:
    sheet, notes = without_summaries(sheet)
    roles = find_roles(sheet, options)
    roles = replace(roles, notes=(*notes, *roles.notes))
    # The layout is told from the whole table, so that a filter cannot change how it is read.
    reader = read_item_table if holds_items(sheet, roles, options) else read_leaderboards
    return reader(filter_rows(sheet, options.where), roles, stem, options)


def _filter(drafts: list[Draft], options: Options) -> list[Draft]:
    """--where for an input that has no columns."""
    known = ("benchmark", "task", "model", "filter")
    for each in options.where:
        if each.column not in known:
            raise InputError(
                f"{drafts[0].label}: --where cannot use '{each.column}' here. {suggest(each.column, known)}"
            )
    for flag in ("model", "benchmark", "item", "date"):
        if getattr(options, flag) is not None:
            drafts = [
                draft.warn(f"--{flag} names a column, so it is used only for tables.") for draft in drafts
            ]
    of_name = [each for each in options.where if each.column in ("benchmark", "task")]
    of_model = [each for each in options.where if each.column == "model"]
    kept = []
    for draft in drafts:
        rows = [row for row, entrant in enumerate(draft.entrants) if passes(entrant.name, of_model)]
        if rows and passes(draft.name, of_name):
            kept.append(draft.keep_models(rows) if of_model else draft)
    return kept


def _answers(given: Input, wanted: tuple[str, ...], items: int | None) -> arrays.Answers:
    if isinstance(given, np.ndarray):
        return arrays.Answers("the array", "model", given)
    if not isinstance(given, Path):
        return arrays.answers_from_sheet(binary.frame_sheet("the DataFrame", given), "model", wanted, items)
    content = load(given)
    name = content.stem or "model"
    if _is_array(content):
        return arrays.Answers(content.label, name, binary.load_array(content))
    if not _is_json(content):
        return arrays.answers_from_sheet(_sheets(content)[0][1], name, wanted, items)
    first, lines = _json(content)
    document = first if lines is None else list(lines)
    listed = arrays.answers_from_json(content.label, name, document)
    return listed or arrays.answers_from_sheet(json_sheet(content.label, document), name, wanted, items)


def _read_predictions(inputs: Sequence[Input], options: Options) -> list[Draft]:
    """Each folder is a benchmark, and all the files given one by one are another."""
    assert options.labels is not None
    labels = _answers(options.labels, words.LABEL, None)
    own = options.labels.resolve() if isinstance(options.labels, Path) else None
    wanted = (*map(words.key, options.score), *words.PREDICTION)
    folders = [each for each in inputs if isinstance(each, Path) and each.is_dir()]
    groups: list[tuple[str, Sequence[Input]]] = [(each.resolve().name, _files_in(each)) for each in folders]
    if loose := [each for each in inputs if not (isinstance(each, Path) and each.is_dir())]:
        groups.append((loose[0].resolve().parent.name if isinstance(loose[0], Path) else "", loose))
    drafts = []
    for name, members in groups:
        others = [each for each in members if not (isinstance(each, Path) and each.resolve() == own)]
        files = [_answers(each, wanted, len(np.atleast_1d(labels.array))) for each in others or members]
        if not others and files[0].headers is None:  # else one table holds the labels and the models
            raise InputError(
                f"{name}: there are no predictions beside the labels. Add a file for each model."
            )
        if len({each.name for each in files}) < len(files):  # as in model-a/preds.npy, model-b/preds.npy
            files = [replace(each, name=f"{Path(each.label).parent.name}/{each.name}") for each in files]
        drafts.append(arrays.read_predictions(name or "predictions", files, labels))
    return drafts
