"""A YAML list of runs, such as Aider's leaderboards. Other YAML is read only where flags name its fields."""

import re
from dataclasses import replace
from typing import Any

from toprung.files.archives import too_large
from toprung.phrases import some
from toprung.scores.input_file import InputFile
from toprung.scores.options import ReadOptions
from toprung.scores.raw import NoScoresError
from toprung.scores.tables.sheet import Sheet, check_cells, sheet_from_rows

MOST_YAML_BYTES = 1 << 23  # its parser is slow
_START = re.compile(r"(?:(?:#.*|---|)\n)*+(?:- +[\w-]+: .*\n +[\w-]+:|[\w.-]+: *\n(?: +[\w\"']+.*:| *- ))")


def is_yaml(file: InputFile) -> bool:
    is_named = file.path is not None and not {".yml", ".yaml"}.isdisjoint(file.path.suffixes[-2:])
    return is_named or _START.match(file.head[:4000]) is not None


def read_yaml(file: InputFile, options: ReadOptions) -> list[Sheet]:
    """The runs as rows. Aider's headline is the pass rate after the last try."""
    document = _load(file)
    if not (document and isinstance(document, list) and all(isinstance(run, dict) for run in document)):
        found = f" (it has {some(document, 12)})" if isinstance(document, dict) else ""
        raise NoScoresError(
            f"{file.label}: the YAML is not a list of runs{found}. "
            "Write it as one, and give --model and --score; or save it as CSV."
        )
    fields = list(dict.fromkeys(name for run in document for name, v in run.items() if isinstance(v, str)))
    check_cells(file.label, len(fields) * len(document))
    tries = sorted(name for name in fields if re.fullmatch(r"pass_rate_\d", name))
    if not (options.score or (tries and {"model", "test_cases"} <= set(fields))):
        raise NoScoresError(
            f"{file.label}: nothing shows which field of this YAML is the score (it has {some(fields, 12)}). "
            "Name it with --score, and the models' field with --model."
        )
    rows = [[v if isinstance(v := run.get(name), str) else "" for name in fields] for run in document]
    sheet = sheet_from_rows(file.label, [fields, *rows], header_number=0)
    return [replace(sheet, name=file.stem, headline=tries[-1] if tries else None, in_percent=bool(tries))]


def _load(file: InputFile) -> Any:
    import yaml

    if len(file.data) > MOST_YAML_BYTES:
        raise too_large(file.label, "its size", f"{MOST_YAML_BYTES >> 20} MiB for YAML")
    try:
        return yaml.load(file.lines().read(), yaml.BaseLoader)  # builds only strings, lists and dicts
    except (yaml.YAMLError, RecursionError) as error:
        cause = " ".join(str(error).split())[:200]
        raise NoScoresError(
            f"{file.label}: not valid YAML ({cause}). Correct it, or save it as CSV."
        ) from None
