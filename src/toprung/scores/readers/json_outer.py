"""What a JSON document says once, around its table: the benchmark, metric, direction, scale and size."""

from dataclasses import replace
from typing import Any

import numpy as np

from toprung.files import words
from toprung.files.cells import cell_text, is_number
from toprung.scores.known import known_benchmark
from toprung.scores.readers import json_names as names
from toprung.scores.tables.sheet import Sheet

_ROLES = (words.BENCHMARK, words.METRIC, words.DIRECTION, words.SCALE, words.SIZE, words.CHANCE)
_ROLE_OF = {key: role for role in _ROLES for key in role} | {"maxscore": ("maxscore",)}
_AROUND = names.WRAPPERS | {"meta", "metadata", "info"}


def is_about_all(name: str, value: Any) -> bool:
    """Whether a field describes all the scores beside it."""
    role = _ROLE_OF.get(words.key(name))
    if role is None or value is None or isinstance(value, dict | list):
        return False
    if role in (words.BENCHMARK, words.METRIC):
        return isinstance(value, str)
    return role != words.SIZE or is_number(cell_text(value))


def with_outer_fields(sheet: Sheet, document: Any) -> Sheet:
    """`sheet`, with a column for each thing that the document says of all rows, and that they do not say."""
    if not isinstance(document, dict):
        return sheet
    objects = [v for k, v in document.items() if k in _AROUND and isinstance(v, dict)]
    found = {k: v for each in (*objects, document) for k, v in each.items() if is_about_all(k, v)}
    found = {k: v for k, v in found.items() if not _rows_say(sheet, _ROLE_OF[words.key(k)])}
    # A table reads a unit under 'scale', and a perfect score under 'max_score'.
    headers = ("max_score" if k == "scale" and is_number(cell_text(v)) else k for k, v in found.items())
    codes = np.arange(len(sheet.cells), len(sheet.cells) + len(found), dtype=np.int32)
    return replace(
        sheet,
        headers=(*sheet.headers, *headers),
        cells=[*sheet.cells, *map(cell_text, found.values())],
        codes=np.hstack([sheet.codes, np.tile(codes, (len(sheet), 1))]),
    )


def _rows_say(sheet: Sheet, role: tuple[str, ...]) -> bool:
    """Whether the table has its own column for `role`, or shows it in another way."""
    if sheet.find(role) is not None:
        return True
    headers = list(sheet.headers[:50])
    metrics = [h for h in headers if words.is_metric(h) and words.key(h) not in ("score", "value", "result")]
    if role == words.BENCHMARK:
        side = names.role_of_keys(sheet.distinct(0)[0], headers[1:])
        return any(map(known_benchmark, headers)) or side == "benchmark"
    if role == words.METRIC:  # a column of metrics would keep a table of right and wrong from being items
        cells = (sheet.cells[code] for code in np.unique(sheet.codes[:50]).tolist())
        return bool(metrics) or set(filter(is_number, cells)) <= {"0", "1", "0.0", "1.0"}
    return role == words.DIRECTION and len(set(map(words.is_lower_better, metrics))) > 1
