"""Match pandas objects of labels and of predictions by their index."""

import sys
from typing import TYPE_CHECKING, Any

import numpy as np

from toprung.errors import InputError
from toprung.files import words
from toprung.files.cells import cell_text, plain_id
from toprung.phrases import some

if TYPE_CHECKING:
    import pandas as pd

_REMEDY = "Give them the same index, or to match them by position give `.to_numpy()` of each."


def is_pandas(value: object) -> bool:
    pandas = sys.modules.get("pandas")  # slow to import, and already imported if `value` is its own
    return pandas is not None and isinstance(value, pandas.DataFrame | pandas.Series)


def aligned(inputs: list[Any], labels: Any) -> tuple[list[Any], Any]:
    """The inputs, with each DataFrame in the order of the labels, and the labels.

    Labels stay a DataFrame only if they have ids, by which files of predictions can be matched.
    """
    frames = [each for each in inputs if is_pandas(each)]
    if not is_pandas(labels):
        if not isinstance(labels, np.ndarray):  # a file, which may have ids
            return [_with_ids(each) if is_pandas(each) else each for each in inputs], labels
        indexes = [each.index for each in frames if _id_column(each) is None]
        if not all(index.equals(indexes[0]) for index in indexes):
            raise InputError(
                "The predictions have different indexes, and `labels` has none to match them by. "
                "Give the labels as a Series, or give `.to_numpy()` of each model's predictions."
            )
        return inputs, labels
    table = labels.to_frame("label") if labels.ndim == 1 else labels
    inputs = [_in_order(each, table) if is_pandas(each) else each for each in inputs]
    has_files = any(not is_pandas(each) and not isinstance(each, np.ndarray) for each in inputs)
    if has_files and table.index.is_unique:
        table = _with_ids(table)
    if _id_column(table) is not None:
        return inputs, table.reset_index(drop=True)
    named = [name for name in table.columns if words.key(str(name)) in words.LABEL]
    classes = table[named[0]] if len(named) == 1 else table
    return inputs, classes.astype(object).fillna("").to_numpy() if classes.isna().any(
        axis=None
    ) else classes.to_numpy()


def _id_column(frame: "pd.DataFrame") -> Any:
    keys = (*words.ITEM, *words.MAYBE_ITEM, "filename", "file")
    by_key = {words.key(name): name for name in frame.columns if isinstance(name, str)}
    return next((by_key[key] for key in keys if key in by_key), None) if frame.shape[1] > 1 else None


def _has_ids(frame: "pd.DataFrame") -> bool:
    """Whether the rows have ids of their own, and not only the numbers that pandas gave them."""
    return _id_column(frame) is not None or any(frame.index.names) or frame.index.dtype.kind not in "iu"


def _ids(frame: "pd.DataFrame", *, from_column: bool) -> list[str]:
    column = _id_column(frame) if from_column else None
    return [plain_id(cell_text(each)) for each in (frame.index if column is None else frame[column]).tolist()]


def _with_ids(frame: "pd.DataFrame") -> "pd.DataFrame":
    """The frame with its index as a column 'id', unless it has one or the index only counts the rows."""
    is_counting = not _has_ids(frame) and frame.index.tolist() == list(range(len(frame)))
    if is_counting or _id_column(frame) is not None:
        return frame
    return frame.reset_index(drop=True).assign(id=_ids(frame, from_column=False))


def _in_order(frame: "pd.DataFrame", labels: "pd.DataFrame") -> "pd.DataFrame":
    by_ids = _has_ids(frame) and _has_ids(labels)
    found, wanted = _ids(frame, from_column=by_ids), _ids(labels, from_column=by_ids)
    if found != wanted:
        rows = {item: row for row, item in enumerate(found)}
        if len(rows) < len(found) or len(set(wanted)) < len(wanted):
            raise InputError(f"The indexes of `labels` and the predictions differ, and repeat. {_REMEDY}")
        if unmatched := sorted(rows.keys() ^ set(wanted)):
            raise InputError(
                f"The indexes of `labels` and the predictions differ: only one has {some(unmatched)}. "
                f"{_REMEDY}"
            )
        frame = frame.iloc[[rows[item] for item in wanted]]
    column = _id_column(frame)
    return (frame if column is None else frame.drop(columns=column)).reset_index(drop=True)
