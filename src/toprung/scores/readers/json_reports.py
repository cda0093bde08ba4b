"""The JSON of BFCL, promptfoo, AlpacaEval and Papers with Code, each laid out as a plain table."""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from toprung.errors import suggest
from toprung.files import words
from toprung.scores.input_file import InputFile
from toprung.scores.options import ReadOptions
from toprung.scores.raw import NoScoresError
from toprung.scores.readers.json_tables import is_records, read_json, records_sheet
from toprung.scores.tables.sheet import Sheet

_BFCL_AFFIXES = re.compile(r"^(BFCL_v\d+|gorilla_openfunctions_v\d+_test)_|_score$")
_BFCL_GROUPS = {"non_live", "live", "multi_turn", "agentic", "format_sensitivity"}
_BFCL_GROUPS |= {"memory", "kv", "vector", "rec_sum"}


def _field(record: Any, *path: str) -> Any:
    for name in path:
        record = record.get(name) if isinstance(record, dict) else None
    return record


def _records(value: Any) -> list[dict[str, Any]]:
    return list(value) if is_records(value) else []


def _first(file: InputFile) -> dict[str, Any]:
    first = file.json[0] if isinstance(file.json, list) and file.json else file.json
    return first if isinstance(first, dict) else {}


def _folders(file: InputFile) -> list[str]:
    """The names of the folders around a file, the nearest first."""
    return [each.name for each in file.path.absolute().parents] if file.path else []


def _digest(content: Any) -> str:
    """An item's id, from its content, so that files which order their items differently still pair."""
    return "q" + hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:10]


def is_bfcl(file: InputFile) -> bool:
    return isinstance(file.json, dict) and file.json.keys() == {"accuracy", "correct_count", "total_count"}


def read_bfcl(file: InputFile, options: ReadOptions) -> list[Sheet]:
    """The total on the first line. The other lines list only the failures, so there are no items."""
    failure = next((each for each in file.json_records() if _field(each, "model_name")), None)
    category = _BFCL_AFFIXES.sub("", file.stem)
    if failure is None and category == file.stem:
        return read_json(file, options)  # anyone's file may have these three fields
    folder = next((name for name in _folders(file) if name not in _BFCL_GROUPS), "model")
    record = {
        "model": _field(failure, "model_name") or folder,
        "benchmark": category or _field(failure, "test_category") or "BFCL",
        "accuracy": file.json["accuracy"],
        "n": file.json["total_count"],
    }
    return [records_sheet(file.label, [record])]


def _promptfoo_results(document: Any) -> list[dict[str, Any]]:
    results = _records(_field(document, "results", "results") or _field(document, "results"))
    return results if results and {"provider", "prompt", "success"} <= results[0].keys() else []


def is_promptfoo(file: InputFile) -> bool:
    return bool(_promptfoo_results(file.json))


def read_promptfoo(file: InputFile, options: ReadOptions) -> list[Sheet]:
    """Whether each test passed. A model is a provider, with its prompt if there are several."""
    if options.model or options.item or any("." in name for name in options.score):
        return read_json(file, options)
    results = _promptfoo_results(file.json)
    prompts = [str(_field(each, "prompt", "label") or _field(each, "prompt", "display")) for each in results]
    numbers = {prompt: number for number, prompt in enumerate(dict.fromkeys(prompts), 1)}
    records = []
    for result, prompt in zip(results, prompts, strict=True):
        model = (
            _field(result, "provider", "label") or _field(result, "provider", "id") or result.get("provider")
        )
        if len(numbers) > 1:
            is_short = re.fullmatch(r"[\w .-]{1,40}", prompt)
            model = f"{model}, {prompt}" if is_short else f"{model}, prompt {numbers[prompt]}"
        test = [result.get("vars"), *(_field(result, "testCase", name) for name in ("assert", "description"))]
        scores = {
            name: result.get(name, _field(result, "namedScores", name))
            for name in options.score or ["success"]
        }
        records.append({"model": model, "item": _digest(test)} | scores)
    return [replace(records_sheet(file.label, records), name=file.stem)]


def is_alpaca_eval(file: InputFile) -> bool:
    return {"instruction", "output_1", "output_2", "preference"} <= _first(file).keys()


def read_alpaca_eval(file: InputFile, options: ReadOptions) -> list[Sheet]:
    """The win rate of the second output over the first. Each baseline and annotator is a benchmark."""
    if options.score:
        return read_json(file, options)
    records = []
    for each in file.json_records():
        preference, annotator = _field(each, "preference"), _field(each, "annotator")
        if isinstance(preference, int | float):
            preference = (
                0.5 if preference == 0 else preference - 1
            )  # from 1 to 2; older files give a draw as 0
        folder = next((name for name in _folders(file) if name != annotator), "model")
        baseline = _field(each, "generator_1") or "the baseline"
        record = {
            "model": _field(each, "generator_2") or folder,
            "benchmark": f"wins over {baseline}" + (f" ({annotator})" if annotator else ""),
            "item": _digest(_field(each, "instruction")),
            "win": preference,
        }
        records.append(record)
    return [records_sheet(file.label, records)]


def is_papers_with_code(file: InputFile) -> bool:
    first = _first(file)
    return "task" in first and isinstance(first.get("datasets"), list) and "subtasks" in first


def _leaderboards(
    nodes: Any, task: str = "", name: str = "", depth: int = 8
) -> Iterator[tuple[str, str, Any]]:
    """The task, dataset and `sota` of every leaderboard in a tree of tasks."""
    for node in _records(nodes) if depth else ():
        own_task = str(node.get("task") or task)
        own_name = f"{name} {node.get('subdataset') or node.get('dataset') or ''}".strip()
        if _records(_field(node, "sota", "rows")):
            yield own_task, own_name, node["sota"]
        for below in ("datasets", "subdatasets", "subtasks"):
            yield from _leaderboards(node.get(below), own_task, own_name, depth - 1)


def read_papers_with_code(file: InputFile, options: ReadOptions) -> list[Sheet]:
    """A table for each dataset, with the first metric that it lists, which is the one that ranks it."""
    boards = list(_leaderboards(list(file.json_records())))
    times = Counter(name for _, name, _ in boards)
    sheets, offered, wanted = [], [], set(map(words.key, options.score))
    for task, name, sota in boards:
        metrics = list(map(str, sota["metrics"])) if isinstance(sota.get("metrics"), list) else []
        offered += metrics
        chosen = [each for each in metrics if words.key(each) in wanted] if wanted else metrics[:1]
        records = [
            {
                "model": row.get("model_name") or row.get("paper_title"),
                "benchmark": name if times[name] == 1 else f"{name} ({task})",
                **({"date": row["paper_date"]} if row.get("paper_date") else {}),
                **{metric: _field(row, "metrics", metric) for metric in chosen},
            }
            for row in sota["rows"]
        ]
        if len(chosen) >= len(wanted):
            sheets.append(records_sheet(f"{file.label}, {name}", records))
    if not sheets:
        hint = suggest(options.score[0], offered) if wanted and offered else "Give a task that has results."
        raise NoScoresError(f"{file.label}: no leaderboard in it has the scores to judge. {hint}")
    return sheets
