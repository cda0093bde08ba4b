"""MTEB: a file for each task, as MODEL/REVISION/TASK.json, or MODEL/TASK.json in older versions."""

import math
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from toprung.phrases import counted, some
from toprung.scores.input_file import InputFile
from toprung.scores.options import ReadOptions
from toprung.scores.raw import ModelRow, NoScoresError, RawScores
from toprung.scores.readers import harness
from toprung.scores.readers.harness import Task, json_at, number, object_at, objects_in, path_of

Subsets = dict[str, dict[str, Any]]  # each subset's metrics

# Before version 1.11 only classification states its main score. These are the main scores of retrieval,
# reranking, clustering, pair classification, similarity and bitext mining.
_MAIN = ("main_score", "ndcg_at_10", "map", "v_measure", "max_ap", "cos_sim_spearman", "f1")
_NESTED_METRICS = ("cos_sim", "euclidean", "manhattan", "dot", "max", "similarity", "v_measures")
_REVISION = re.compile(r"[0-9a-f]{7,40}|\d{1,3}|main|external|no_revision_available")


def is_results(file: InputFile) -> bool:
    keys = object_at(file.json).keys()
    if {"task_name", "scores"} <= keys:
        return "mteb_version" in keys or "dataset_revision" in keys
    return "mteb_dataset_name" in keys or ("mteb_version" in keys and not keys.isdisjoint(("test", "dev")))


def is_side_file(file: InputFile) -> bool:
    keys = object_at(file.json).keys()
    if file.stem == "run_settings":
        return path_of(file).with_name("model_meta.json").exists()
    return {"name", "revision"} <= keys if file.stem == "model_meta" else "mteb_model_meta" in keys


def _flat(metrics: dict[str, Any]) -> dict[str, Any]:
    nested = {f"{key}_{name}": each for key in metrics for name, each in object_at(metrics, key).items()}
    return {
        name: value for name, value in (metrics | nested).items() if not isinstance(value, dict | list | str)
    }


def _splits(document: dict[str, Any]) -> dict[str, Subsets]:
    splits = {}
    for split, scores in (object_at(document, "scores") or document).items():
        if isinstance(scores, list):
            subsets = {str(each.get("hf_subset", at)): each for at, each in enumerate(objects_in(scores))}
        else:
            inner = {key: each for key, each in object_at(scores).items() if isinstance(each, dict)}
            subsets = inner if inner.keys() - set(_NESTED_METRICS) else {"default": object_at(scores)}
        if any(subsets.values()):
            splits[split] = {name: _flat(metrics) for name, metrics in subsets.items()}
    return splits


def _judged_splits(task: str, splits: list[str]) -> list[str]:
    """The split that the leaderboard uses. Where a task has others, as one for each length, all of them."""
    usual = ("dev", "validation", "test") if task == "MSMARCO" else ("test", "devtest", "dev", "validation")
    return next(([split] for split in usual if split in splits), sorted(splits))


def _model_name(folder: Path) -> str:
    name = object_at(json_at(folder / "model_meta.json")).get("name")
    if name and "no_model_name" not in str(name):
        return str(name)
    if _REVISION.fullmatch(folder.name) or ("__" in folder.parent.name and "__" not in folder.name):
        folder = folder.parent
    return (folder.parent if "no_model_name" in folder.name else folder).name.replace("__", "/") or "model"


def read_results(file: InputFile, options: ReadOptions) -> list[RawScores]:
    """One model's mean over a task's subsets, or its score on each subset that --where names."""
    document = file.json
    name = str(document.get("task_name") or document.get("mteb_dataset_name") or file.stem)
    scores = _splits(document)
    if not scores:
        raise harness.no_metric(file, (), options)
    if not (splits := _judged_splits(name, harness.allowed_splits(scores, options))):
        raise NoScoresError(f"{file.label}: it lacks the split that --where names. It has {some(scores)}.")
    subsets = sorted({subset for split in splits for subset in scores[split]})
    parts = {name: subsets}
    if len(subsets) > 1 and not harness.is_asked_for(name, options):
        asked = [s for s in subsets if any(harness.is_asked_for(n, options) for n in (s, f"{name}:{s}"))]
        parts = {f"{name}:{subset}": [subset] for subset in asked} or parts
    model, found = _model_name(path_of(file).parent), []
    for part, members in parts.items():
        rows = [scores[split][subset] for split in splits for subset in members if subset in scores[split]]
        # The first versions call average precision the main score of two classes, but published accuracy.
        is_early = str(document.get("mteb_version")).startswith(("0.", "1.0.")) and "ap" in rows[0]
        if (metric := harness.choose_metric(rows[0], ("accuracy",) * is_early + _MAIN, options)) is None:
            raise harness.no_metric(file, rows[0], options)
        score = sum(number(row.get(metric)) for row in rows) / len(rows)
        notes = [f"The split is {some(splits)}."]
        if not options.score and metric != "main_score":
            notes.append(f"In files of older versions, '{metric}' is taken as the main score.")
        if len(members) > 1:
            notes.append(
                f"The score is the mean of {counted(len(members), 'subset')}; "
                f"--where task={name}:{members[0]} chooses one."
            )
        # p-MRR is a difference, and as often below 0 as above.
        is_change = "p-MRR" in rows[0] and rows[0].get(metric) == rows[0]["p-MRR"]
        task = Task(
            name=part,
            metric=metric if options.score else "main_score",
            aliases=() if part == name else (part, members[0]),
            perfect=math.inf if is_change else harness.usual_perfect(metric, [abs(score)]),
            notes=tuple(notes),
        )
        setting = f"split {some(splits)}"
        if members != ["default"]:
            digest = f" ({harness.content_hash(members)[:6]})" if len(members) > 5 else ""
            setting += f", subsets {some(members)}{digest}"
        row = ModelRow(model, run=str(path_of(file).parent), setting=setting)
        raw = harness.totals(file, task, [row], [score], options)
        # A retrieval task such as HellaSwag has not the chance level of the quiz that it is named after.
        found.append(replace(raw, chance=0.0) if "ndcg_at_10" in rows[0] else raw)
    return found
