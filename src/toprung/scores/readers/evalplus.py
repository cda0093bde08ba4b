"""EvalPlus: a model's eval_results.json, with the outcome of each sample on the base and the plus tests."""

import re
from typing import Any

from toprung.errors import InputError
from toprung.scores.input_file import InputFile
from toprung.scores.options import ReadOptions
from toprung.scores.raw import ModelRow, NoScoresError, RawScores
from toprung.scores.readers import harness
from toprung.scores.readers.harness import Task, listed, object_at, objects_in, path_of
from toprung.stats.proportions import pass_at_k

_PASSED = ("pass", "success")  # the second until version 0.2.0
_NO_MODEL = re.compile(r"(|samples?|results?|humaneval|mbpp)([-_.]?(plus|sanitized))*", re.IGNORECASE)


def _statuses(outcomes: Any) -> list[tuple[Any, Any]]:
    """The status of each of a task's samples on the base tests, and on the plus tests or None."""
    if isinstance(outcomes, list):
        return [(s["base_status"], s.get("plus_status")) for s in objects_in(outcomes) if "base_status" in s]
    base, plus = (
        [next(iter(listed(sample)), None) for sample in listed(object_at(outcomes).get(tests))]
        for tests in ("base", "plus")
    )
    return [(status, plus[at] if at < len(plus) else None) for at, status in enumerate(base)]


def is_results(file: InputFile) -> bool:
    return any(map(_statuses, object_at(file.json, "eval").values()))


def is_side_file(file: InputFile) -> bool:
    """The samples that were judged."""
    keys = object_at(file.json).keys()
    if "task_id" not in keys or not keys <= {"task_id", "solution", "completion", "_identifier"}:
        return False
    return any(path_of(file).parent.glob("*eval_results.json*"))


def _model_name(file: InputFile) -> str:
    """The file names no model, so it is the name of the samples file, or else of a folder above it."""
    names = [re.sub(r"[._-]?eval_results$", "", file.stem), *(each.name for each in path_of(file).parents)]
    return next((name for name in names if not _NO_MODEL.fullmatch(name)), "model")


def _k(file: InputFile, options: ReadOptions) -> int:
    for wanted in options.score or ["pass@1"]:
        if named := re.fullmatch(r"pass@([1-9]\d{0,5})", wanted.lower()):
            return int(named[1])
    raise NoScoresError(
        f"{file.label}: it lacks the metric to judge. Give --score pass@1, pass@10 or the like."
    )


def read_results(file: InputFile, options: ReadOptions) -> list[RawScores]:
    """Two benchmarks: each task's pass@k on the base tests, and on those and the plus tests together."""
    tasks = {task: _statuses(outcomes) for task, outcomes in file.json["eval"].items()}
    k, fewest = _k(file, options), min(tasks, key=lambda task: len(tasks[task]))
    if len(tasks[fewest]) < k:
        raise InputError(
            f"{file.label}, task '{fewest}': pass@{k} needs {k} or more samples, and it has "
            f"{len(tasks[fewest])}. Evaluate more samples, or choose a lower k with --score."
        )
    dataset = fewest.rpartition("/")[0].replace("Mbpp", "MBPP") or "EvalPlus"
    has_plus = any(plus is not None for samples in tasks.values() for _, plus in samples)
    digest, found = file.json.get("hash"), []
    model = ModelRow(_model_name(file), setting=f"dataset {str(digest)[:8]}" if digest else "")
    for tests, name in enumerate([dataset, f"{dataset}+"][: 1 + has_plus], 1):
        scores = []
        for task, samples in tasks.items():
            passed = [float(all(status in _PASSED for status in sample[:tests])) for sample in samples]
            if k > 1:
                passed = [float(pass_at_k(len(passed), sum(passed), k))]
            scores += [(task, score) for score in passed]
        found.append(harness.per_item(file, Task(name, f"pass@{k}"), model, scores, options))
    return found
