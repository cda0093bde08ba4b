"""Arrays in .npy, .npz and JSON files, and an array read as the scores of models on items."""

import io
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from toprung.errors import InputError
from toprung.files.archives import open_zip
from toprung.phrases import counted
from toprung.scores.input_file import InputFile
from toprung.scores.options import ReadOptions
from toprung.scores.raw import ModelRow, NoScoresError, RawScores, check_size
from toprung.scores.tables.sheet import check_cells


@dataclass(frozen=True, eq=False)
class NamedArray:
    """An array of scores, predictions or labels, and what its file says about it."""

    label: str  # how messages name it
    name: str  # the file's stem, or empty
    array: NDArray[Any]
    ids: list[str] | None = None  # of the rows
    headers: list[str] | None = None  # of the columns


def is_numpy(file: InputFile) -> bool:
    return file.data.startswith(b"\x93NUMPY") or {name[-4:] for name in file.zip_names} == {".npy"}


def read_numpy(file: InputFile, options: ReadOptions) -> list[NamedArray]:
    """The array of a .npy file, or the only array of a .npz file.

    np.load would copy the data, and would allocate whatever size the header claims before any check.
    """
    if len(file.zip_names) > 1:
        raise InputError(f"{file.label}: it holds {len(file.zip_names)} arrays. Save one alone, as .npy.")
    try:
        data = open_zip(file.data, file.label).read(file.zip_names[0]) if file.zip_names else file.data
        stream, npy = io.BytesIO(data), np.lib.format
        read_header = (
            npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
        )
        shape, is_fortran, dtype = read_header(stream)
        if dtype.kind not in "biufUS":
            raise InputError(
                f"{file.label}: it holds {dtype} values, not numbers or text, and pickles are never "
                "loaded. Save it with a numeric type."
            )
        check_cells(file.label, math.prod(shape))
        flat = np.frombuffer(data, dtype, count=math.prod(shape), offset=stream.tell())
        return [NamedArray(file.label, file.stem, flat.reshape(shape, order="F" if is_fortran else "C"))]
    except InputError:
        raise
    except Exception as error:  # a damaged header can fail anywhere in Python's own parser
        raise file.damaged("NumPy", error) from error


def is_json_numbers(file: InputFile) -> bool:
    is_list = isinstance(file.json, list) and bool(file.json) and not file.is_json_lines
    return is_list and all(isinstance(value, int | float) for value in file.json)


def read_json_numbers(file: InputFile, options: ReadOptions) -> list[NamedArray]:
    return [NamedArray(file.label, file.stem, np.array(file.json))]


def scores_of_array(given: NamedArray, options: ReadOptions) -> RawScores:
    """Read an array of shape (items,), (models, items) or (models, items, repeats)."""
    label, name, array = given.label, given.name or "items", given.array
    if array.dtype.kind not in "biuf" or not 1 <= array.ndim <= 3 or not array.size:
        raise NoScoresError(
            f"{label}: an array of {array.dtype} with shape {array.shape} is not a table of scores. "
            "Give an array of models x items, or for predictions give --labels."
        )
    table = array if array.ndim > 1 else array[None]
    check_size(label, *table.shape[:2])
    if (perfect := options.scale.get([name]) or 1.0) != 1:
        table = table / perfect
    if np.fmin.reduce(table, axis=None) < 0 or np.fmax.reduce(table, axis=None) > 1:
        place = tuple(np.argwhere((table < 0) | (table > 1))[0].tolist())
        raise InputError(
            f"{label}, at {list(place[table.ndim - array.ndim :])}: {table[place] * perfect:g} is not a "
            "score from 0 to 1. If these are predictions, give --labels; otherwise give --scale."
        )
    values = table.mean(axis=2) if table.ndim == 3 else table
    if options.lower_is_better.get([name]):
        values = 1 - values.astype(np.float64)
    models, items = values.shape
    names = [given.name or "model"] if array.ndim == 1 else [f"model {row}" for row in range(models)]
    raw = RawScores(
        name=name,
        label=label,
        models=list(map(ModelRow, names)),
        items=range(items),
        values=values,
        named_by_file=True,
    )
    if array.ndim == 1:
        return raw.warn("Each file is read as one model's scores. If they are predictions, give --labels.")
    raw = raw.note(f"The array is read as {counted(models, 'model')} x {counted(items, 'item')}.")
    if array.ndim == 3:
        raw = raw.note(
            f"Its last axis is read as {counted(array.shape[2], 'repeat')} of each item, and averaged."
        )
    if models > items:
        raw = raw.warn("There are more models than items. If the rows are the items, transpose the array.")
    return raw
