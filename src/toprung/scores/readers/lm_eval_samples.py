"""lm-evaluation-harness: a samples file, with one model's score on each item of one task."""

import os
import re
from collections import Counter
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from toprung.errors import InputError, suggest
from toprung.scores.input_file import InputFile, load
from toprung.scores.options import ReadOptions, passes
from toprung.scores.raw import TEXT_LENGTH, ModelRow, NoScoresError, RawScores, one_model_items
from toprung.scores.readers import logged_items
from toprung.scores.readers.harness import is_number, object_at
from toprung.scores.readers.lm_eval import is_results
from toprung.scores.readers.lm_eval_run import Run, TaskScore, choose_key, mmlu_subject, task_conditions
from toprung.scores.types import ItemId

_STAMP = r"\d{4}-\d\d-\d\dT[\d.-]+"
_SAMPLES = re.compile(rf"samples_(.+?)(?:_({_STAMP}))?")
_STAMPED_RESULTS = re.compile(rf"(?!samples_).*_({_STAMP})\.json(?:\.gz)?")
_QUESTION_FIELDS = ("question", "Question", "problem", "query", "prompt", "input", "ctx", "goal", "sentence")


@dataclass(frozen=True)
class _Origin:
    """The run that wrote a samples file."""

    task: str
    run: Run  # empty if no results file lies beside the samples
    model: str
    run_id: str | None  # None if nothing names the task


class _Doc(NamedTuple):
    hash: str | None
    text: str
    fields: dict[str, Any]


def is_samples(file: InputFile) -> bool:
    is_list = isinstance(file.json, list) and file.json and not file.is_json_lines
    return _is_sample(file.json[0] if is_list else file.json)


def _is_sample(record: Any) -> bool:
    return (
        isinstance(record, dict)
        and "doc_id" in record
        and bool({"filtered_resps", "resps", "doc"} & set(record))
    )


def read_samples(file: InputFile, options: ReadOptions) -> list[RawScores]:
    """The items, under the name of their task or of the group that stands for it."""
    origin, conditions = _origin(file), task_conditions(options)
    tasks, skipped = origin.run.chosen(options)
    if owners := [task for task in tasks if origin.task in task.leaves]:
        return [_items(file, origin, task.name, task, options) for task in owners]
    if conditions and origin.task in origin.run.results and origin.task not in skipped:
        return []
    barred = [each for each in conditions if not each.equal]
    is_mmlu = mmlu_subject(origin.task) and passes("mmlu", conditions) and passes(origin.task, barred)
    return [_items(file, origin, "mmlu" if is_mmlu else origin.task, None, options)]


def _origin(file: InputFile) -> _Origin:
    named = _SAMPLES.fullmatch(file.stem)
    task, stamp = (named[1], named[2]) if named else (file.stem or "samples", None)
    if file.path is None:
        return _Origin(task, Run({}), "model", None)
    folder = file.path.parent.resolve()
    name = _results_by_stamp(folder, folder.stat().st_mtime_ns).get(stamp) if stamp else "results.json"
    if name and (path := folder / name).is_file():
        beside = _load_run(path, path.stat().st_mtime_ns, path.stat().st_size)
        # Before 0.4.3, samples were named after the model's arguments and the task.
        arguments = re.sub("[/=]", "__", str(object_at(beside.document, "config").get("model_args")))
        if not named and (old := file.stem.removeprefix(f"{arguments}_")) in beside.results:
            task, stamp = old, "results"
        if beside.results and (named or stamp):
            return _Origin(task, beside, beside.model_name(Path(name.removesuffix(".gz")).stem), str(path))
    return _Origin(task, Run({}), folder.name if named else file.stem, f"{folder}/{stamp}" if named else None)


@lru_cache(maxsize=8)
def _results_by_stamp(folder: Path, changed: int) -> dict[str, str]:
    """The names of a folder's results files. `--output_path x.json` gives x_STAMP, and not results_STAMP."""
    names = sorted(os.listdir(folder), key=lambda name: name.startswith("results_"))  # noqa: PTH208
    return {found[1]: name for name in names if (found := _STAMPED_RESULTS.fullmatch(name))}


@lru_cache(maxsize=256)  # runs that share a folder take turns, task by task
def _load_run(path: Path, changed: int, size: int) -> Run:
    file = load(path)
    return Run(file.json if file.head.strip() and is_results(file) else {})


def _scores_by_key(
    file: InputFile, filters: list[str], options: ReadOptions
) -> tuple[dict[str, list[tuple[ItemId, float]]], dict[ItemId, _Doc]]:
    """The items and scores under each key such as 'acc,none', and what is logged of each item."""
    entries: dict[str, list[tuple[ItemId, float]]] = {}
    docs: dict[ItemId, _Doc] = {}
    seen = Counter[ItemId]()
    for number, record in enumerate(file.json_records(), 1):
        if not _is_sample(record) or not isinstance(item := record["doc_id"], int | str):
            raise InputError(
                f"{file.label}, record {number}: unlike the others, it has no doc_id. Remove it."
            )
        if item not in docs:
            docs[item] = _doc(record, options)
        # Up to 0.4.6 the filter is not named: an item is logged once for each, in the task's order.
        turn = seen[item]
        seen[item] += 1
        unnamed = filters[turn % len(filters)] if filters else str(turn + 1) if turn else "none"
        listed = record.get("metrics")
        for metric in listed if isinstance(listed, list) else record:
            if metric not in ("doc_id", "target") and is_number(value := record.get(str(metric))):
                entries.setdefault(f"{metric},{record.get('filter', unnamed)}", []).append((item, value))
    return entries, docs


def _doc(record: dict[str, Any], options: ReadOptions) -> _Doc:
    doc = object_at(record, "doc")
    texts = (doc.get(name) for name in (*_QUESTION_FIELDS, *doc))
    text = next((each for each in texts if isinstance(each, str)), "")
    if "Question" in doc and "Correct Answer" in doc:  # GPQA, whose docs hold the choices as shuffled
        digest: object = logged_items.content_hash(doc["Question"])
    else:
        digest = record.get("doc_hash") or (doc and logged_items.content_hash(doc))
    # Whole docs would fill the memory.
    fields = {
        k: v if k == options.cluster_by or (type(v) is str and len(v) < 100) else None for k, v in doc.items()
    }
    return _Doc(str(digest) if digest else None, text[:TEXT_LENGTH], fields)


def _items(
    file: InputFile, origin: _Origin, name: str, total: TaskScore | None, options: ReadOptions
) -> RawScores:
    task, run = origin.task, origin.run
    entries, docs = _scores_by_key(file, run.filters(task), options)
    if total is None:
        key = choose_key(entries, options)
    else:  # items of another metric must not take the place of the total
        key = next((each for each in (total.key, f"{total.key},none") if each in entries), None)
    if key is None:
        if total is not None:
            raise NoScoresError(
                f"{file.label}: its items lack the metric '{total.key}', so the total is used."
            )
        hint = suggest(options.score[0] if options.score else "", entries)
        raise NoScoresError(
            f"{file.label}: its items lack the metric to judge. Name one with --score. {hint}"
        )
    perfect = options.scale.get([name]) or 1.0
    scores = np.array([value for _, value in entries[key]], dtype=np.float64) / perfect
    if (outside := (scores < 0) | (scores > 1)).any():
        item, value = entries[key][int(outside.argmax())]
        raise NoScoresError(
            f"{file.label}, doc_id {item}: {key} is {value:g}, not from 0 to {perfect:g}. "
            "Choose another with --score, or give --scale with the perfect score."
        )
    items, values, counts = one_model_items([item for item, _ in entries[key]], scores)
    model, lower = ModelRow(origin.model, run=origin.run_id), options.lower_is_better.get([name])
    if total is not None:
        lower = run.lower_is_better(total) if lower is None else lower
        share = total.score / perfect
        reported = (1 - share if lower else share) if 0 <= share <= 1 else None
        model = replace(model, setting=run.setting(total), is_part=run.is_part(total), reported=reported)
    logged, metric = [docs[item] for item in items], key.removesuffix(",none")
    raw = RawScores(
        name=name,
        label=file.label,
        models=[model],
        items=items if name == task else [f"{task}/{item}" for item in items],
        values=1 - values if lower else values,
        samples=counts,
        hashes=logged_items.usable_hashes([doc.hash for doc in logged]),
        texts=[doc.text for doc in logged] if any(doc.text for doc in logged) else None,
        categories=(
            logged_items.categories_in([doc.fields for doc in logged])
            if name == task
            else [task] * len(items)
        ),
        named_by_file=origin.run_id is None,
        metric=metric,
        perfect=perfect,
        notes=(f"The metric is '{metric}'; --score chooses another.",),
    )
    if options.cluster_by:
        fields = ((item, {"task": task} | docs[item].fields) for item in items)
        clusters = logged_items.clusters_in(file.label, options.cluster_by, fields)
        raw = replace(raw, clusters=clusters, cluster_by=options.cluster_by)
    if lower:
        raw = raw.note("Lower is better, so scores are shown as 100% minus the score.")
    if len({other.partition(",")[2] for other in entries}) > 1:
        raw = raw.note(
            "Items are logged once for each filter. Only one is used; --where filter=NAME chooses."
        )
    return raw
