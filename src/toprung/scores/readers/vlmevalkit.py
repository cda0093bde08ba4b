"""VLMEvalKit's output: MODEL/MODEL_DATASET_acc.csv or _score.csv, perhaps in a folder for each run."""

import glob
import re
from dataclasses import replace

from toprung.files import words
from toprung.phrases import some
from toprung.scores.input_file import InputFile
from toprung.scores.options import ReadOptions
from toprung.scores.raw import NoScoresError
from toprung.scores.readers.binary_tables import is_workbook, read_workbook
from toprung.scores.readers.text_tables import read_delimited
from toprung.scores.tables.sheet import Sheet, sheet_from_rows


def _model(file: InputFile) -> str | None:
    """The name of the folder, one or two levels up, with which the file's name starts."""
    folders = file.path.absolute().parents[:2] if file.path else ()
    return next((each.name for each in folders if each.name and file.stem.startswith(f"{each.name}_")), None)


def _is_summary(file: InputFile) -> bool:
    """VLMEvalKit quotes every cell, and names no model or item inside a summary."""
    header = file.head.partition("\n")[0]
    is_keyed = any(
        words.key(cell) in words.MODEL + words.ITEM + words.MAYBE_ITEM for cell in header.split(",")
    )
    is_alike = header.startswith('"') or "Overall" in header
    return file.stem.endswith(("_acc", "_score")) and is_alike and not is_keyed


def is_output(file: InputFile) -> bool:
    if file.path is None or (model := _model(file)) is None:
        return False
    if is_workbook(file) or file.path.suffix == ".json":
        return any(file.path.parent.glob(f"{glob.escape(model)}_*_acc.csv"))
    return _is_summary(file)


def read_output(file: InputFile, options: ReadOptions) -> list[Sheet]:
    """The column 'Overall', or those of --score, for the whole dataset or else for each split."""
    model = _model(file) or ""
    if is_workbook(file) and options.item:
        return [replace(sheet, name=model) for sheet in read_workbook(file, options)]
    if is_workbook(file) or file.is_json:
        raise NoScoresError(
            f"{file.label}: of VLMEvalKit's files, only _acc.csv and _score.csv are read unasked. "
            "For one dataset's items, give its workbooks with `--item index --score hit`."
        )
    (sheet,) = read_delimited(file, options)
    columns = [
        at for name in options.score or ("Overall",) if (at := sheet.find([words.key(name)])) is not None
    ]
    if not columns:
        raise NoScoresError(
            f"{file.label}: it has no column '{some(options.score) or 'Overall'}' "
            f"(it has {some(sheet.headers, 12)}). Name the one to judge with --score."
        )
    dataset = re.sub(r"_(acc|score)$", "", file.stem.removeprefix(f"{model}_"))
    splits = sheet.texts(0) if len(sheet) > 1 else [""]
    whole = {row: "" for row, split in enumerate(splits) if split.lower() in ("overall", "all")}
    rows = [
        [model, f"{dataset} {split}".strip(), *(sheet.texts(at)[row] for at in columns)]
        for row, split in (whole or dict(enumerate(splits))).items()
    ]
    header = ["model", "benchmark", *(sheet.headers[at] for at in columns)]
    rest = [each for each in sheet.headers if each not in (*header, "split")]
    notes = (f"Columns not read as benchmarks: {some(rest)}. --score chooses others.",) if rest else ()
    return [replace(sheet_from_rows(file.label, [header, *rows], header_number=1), notes=notes)]
