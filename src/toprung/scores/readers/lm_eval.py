"""lm-evaluation-harness: a results file of one model, and its samples files, one for each task."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from toprung.errors import InputError, suggest
from toprung.files import words
from toprung.files.cells import ParsedNumbers, cell_text, parse_numbers
from toprung.phrases import counted, some
from toprung.scores.input_file import InputFile, load
from toprung.scores.known import MMLU_SUBJECTS
from toprung.scores.options import ReadOptions, passes
from toprung.scores.raw import ModelRow, NoScoresError, RawScores, one_model_items
from toprung.scores.scales import rescale

# A task's score is the first of these that it has. Others, such as pct_stereotype, are read only on request.
_METRICS = (
    *("acc", "exact_match", "em", "pass@1", "pass_at_1", "acc_norm", "prompt_level_strict_acc", "mc2", "mc1"),
    *("f1", "accuracy", "math_verify", "word_perplexity", "perplexity", "ppl"),
)
_SAMPLES = re.compile(r"samples_(.+?)(?:_(\d{4}-\d\d-\d\dT[\d.-]+))?")


def is_results(file: InputFile) -> bool:
    document = file.json
    if not isinstance(document, dict) or not isinstance(document.get("results"), dict):
        return False
    return any(key in document for key in ("config", "configs", "versions", "config_general"))


def is_samples(file: InputFile) -> bool:
    is_list = isinstance(file.json, list) and file.json and not file.is_json_lines
    return _is_sample(file.json[0] if is_list else file.json)


def _is_sample(record: Any) -> bool:
    return (
        isinstance(record, dict)
        and "doc_id" in record
        and bool({"filtered_resps", "resps", "doc"} & set(record))
    )


def _object(document: dict[str, Any], key: str) -> dict[str, Any]:
    """The JSON object under `key`, or an empty one."""
    value = document.get(key)
    return value if isinstance(value, dict) else {}


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and abs(value) < 1e300


def _model_name(document: dict[str, Any], fallback: str) -> str:
    """The model's name from `model_args`. `config.model` names only the backend, such as 'hf'."""
    given = _object(document, "config").get("model_args")
    pairs = (part.strip().partition("=") for part in given.split(",")) if isinstance(given, str) else ()
    args = given if isinstance(given, dict) else {key: value for key, _, value in pairs}
    names = [args.get(key) for key in ("peft", "delta", "pretrained", "model", "path", "engine")]
    names += [document.get("model_name"), _object(document, "config_general").get("model_name")]
    name = next((str(name) for name in names if name), None)
    if name is None:
        return fallback
    revision = args.get("revision")
    return f"{name}@{revision}" if revision and revision != "main" else name


def _choose_metric(keys: Iterable[str], options: ReadOptions) -> str | None:
    """The key to judge, among keys such as 'acc' or 'exact_match,strict-match'. None if none fits."""
    filters = [each for each in options.where if each.column == "filter"]
    keys = [key for key in keys if "stderr" not in key and passes(key.partition(",")[2] or "none", filters)]
    for wanted in options.score or _METRICS:
        for key in keys:
            if wanted in (key, key.partition(",")[0]):
                return key
    if options.score:
        return None
    return next((key for key in keys if words.SCORE & set(words.words(key.partition(",")[0]))), None)


def _mmlu_subject(task: str) -> str | None:
    found = re.fullmatch(r"(?:harness\|)?(?:hendrycksTest-|mmlu_)(\w+?)(?:\|\d+)?", task)
    return found[1] if found and found[1] in MMLU_SUBJECTS else None


def _subtasks(task: str, document: dict[str, Any], depth: int = 6) -> list[str]:
    """The tasks under a group, at any depth. A plain task gives itself."""
    children = _object(document, "group_subtasks").get(task)
    if not isinstance(children, list) or not children or not depth:
        return [task]
    return [leaf for child in children for leaf in _subtasks(str(child), document, depth - 1)]


def _groups(document: dict[str, Any]) -> dict[str, str]:
    """For each subtask, the largest group above it that has a score of its own."""
    results = _object(document, "results")
    scored = [
        g for g in _object(document, "group_subtasks") if any(map(_is_number, _object(results, g).values()))
    ]
    leaves = {group: set(_subtasks(group, document)) for group in scored}
    above: dict[str, str] = {}
    for group in sorted(scored, key=lambda group: len(leaves[group])):
        inside = [other for other in scored if leaves[other] < leaves[group]]
        above |= {task: group for task in (*leaves[group], *inside) if task != group}
    return above


@dataclass(frozen=True)
class _TaskScore:
    metric: str
    score: float
    n: int | None
    subtasks: int = 0


def _tasks(document: dict[str, Any], options: ReadOptions) -> tuple[dict[str, _TaskScore], list[str]]:
    """The score of each task or group, and the names of the tasks that lack a usable metric."""
    tasks, skipped, above = {}, [], _groups(document)
    limit = _object(document, "config").get("limit")
    for task in document["results"]:
        metrics = {key: value for key, value in _object(document["results"], task).items() if key.strip()}
        if task in above or not set(metrics) - {"alias"}:
            continue
        if (metric := _choose_metric(metrics, options)) is None:
            skipped.append(task)
            continue
        leaves = _subtasks(task, document)
        sizes = [_object(_object(document, "n-samples"), leaf).get("effective") for leaf in leaves]
        n = (
            sum(size for size in sizes if size)
            if all(isinstance(size, int) and size > 0 for size in sizes)
            else None
        )
        if n is None and isinstance(limit, int | float) and limit >= 1:
            n = int(limit) * len(leaves)
        tasks[task] = _TaskScore(
            metric,
            float(parse_numbers([cell_text(metrics[metric])]).values[0]),
            n,
            len(leaves) if leaves != [task] else 0,
        )
    subjects = {task: subject for task in tasks if (subject := _mmlu_subject(task))}
    if len(subjects) > 1:
        parts = [tasks.pop(task) for task in subjects]
        weights = [part.n or MMLU_SUBJECTS[name] for part, name in zip(parts, subjects.values(), strict=True)]
        score = float(np.average([part.score for part in parts], weights=weights))
        tasks["mmlu"] = _TaskScore(parts[0].metric, score, sum(weights), len(parts))
    return tasks, skipped


def read_results(file: InputFile, options: ReadOptions) -> list[RawScores]:
    """One model's total on each task, from a results_*.json file."""
    document = file.json
    tasks, skipped = _tasks(document, options)
    if not tasks:
        offered = {key for task in document["results"] for key in _object(document["results"], task)}
        hint = suggest(
            options.score[0] if options.score else "", sorted(k for k in offered if "stderr" not in k)
        )
        raise NoScoresError(f"{file.label}: no task has the metric to judge. Name one with --score. {hint}")
    name, benchmarks = _model_name(document, file.stem or "model"), []
    for task, found in tasks.items():
        metric, unmarked = found.metric.removesuffix(",none"), np.zeros(1, dtype=bool)
        numbers = ParsedNumbers(np.array([float(found.score)]), unmarked, unmarked, None)
        place = f"{file.label}, task '{task}'"
        scaled = rescale(numbers, metric.partition(",")[0], (task,), options, lambda _, at=place: at)  # type: ignore[misc]
        notes = [f"The metric is '{metric}'; --score chooses another."]
        if found.subtasks:
            notes.append(f"The score combines {counted(found.subtasks, 'subtask')}.")
        if skipped:
            notes.append(f"Tasks left out because they lack such a metric: {some(sorted(skipped), 3)}.")
        benchmarks.append(
            RawScores(
                name=task,
                label=file.label,
                models=[ModelRow(name, n=found.n, run=file.label)],
                values=scaled.values,
                metric=metric,
                perfect=scaled.perfect,
                lower_is_better=scaled.lower_is_better,
                notes=tuple(notes),
            )
        )
    return benchmarks


def _results_beside(file: InputFile, stamp: str | None) -> dict[str, Any]:
    """The results file of the same run, which names the model and the groups. Empty if there is none."""
    if file.path is None or stamp is None:
        return {}
    for suffix in (".json", ".json.gz"):
        if (path := file.path.with_name(f"results_{stamp}{suffix}")).is_file():
            document = load(path).json
            return document if isinstance(document, dict) else {}
    return {}


def read_samples(file: InputFile, options: ReadOptions) -> list[RawScores]:
    """One model's score on each item of one task, from a samples_*.jsonl file."""
    named = _SAMPLES.fullmatch(file.stem)
    task, stamp = (named[1], named[2]) if named else (file.stem or "samples", None)
    results = _results_beside(file, stamp)
    folder = file.path.resolve().parent if file.path else None
    model = _model_name(results, folder.name if named and folder else file.stem or "model")
    entries: dict[str, list[tuple[Any, float]]] = {}
    for number, record in enumerate(file.json_records(), 1):
        if not _is_sample(record) or not isinstance(record["doc_id"], int | str):
            raise InputError(
                f"{file.label}, record {number}: unlike the others, it has no doc_id. Remove it."
            )
        listed = record.get("metrics")
        for metric in listed if isinstance(listed, list) else record:
            if metric not in ("doc_id", "target") and _is_number(value := record.get(str(metric))):
                entries.setdefault(f"{metric},{record.get('filter', 'none')}", []).append(
                    (record["doc_id"], value)
                )
    if (key := _choose_metric(entries, options)) is None:
        hint = suggest(options.score[0] if options.score else "", entries)
        raise NoScoresError(
            f"{file.label}: its items lack the metric to judge. Name one with --score. {hint}"
        )
    scores = np.array([value for _, value in entries[key]], dtype=np.float64)
    if (outside := (scores < 0) | (scores > 1)).any():
        item, value = entries[key][int(outside.argmax())]
        raise NoScoresError(
            f"{file.label}, doc_id {item}: {key} is {value:g}, not from 0 to 1. Choose another with --score."
        )
    items, values, _ = one_model_items([item for item, _ in entries[key]], scores)
    group = _groups(results).get(task) or ("mmlu" if _mmlu_subject(task) else None)
    metric = key.removesuffix(",none")
    raw = RawScores(
        name=group or task,
        label=file.label,
        models=[ModelRow(model, run=f"{folder}/{stamp}" if named else None)],
        items=[f"{task}/{item}" for item in items] if group else items,
        values=values,
        named_by_file=not named,
        metric=metric,
        notes=(f"The metric is '{metric}'; --score chooses another.",),
    )
    if len({other.partition(",")[2] for other in entries}) > 1:
        raw = raw.note(
            "Items are logged once for each filter. Only one is used; --where filter=NAME chooses."
        )
    return [replace(raw, values=1 - values) if options.lower_is_better.get(raw.names) else raw]
