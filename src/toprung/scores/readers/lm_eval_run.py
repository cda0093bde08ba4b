"""What a results file of lm-evaluation-harness says of its run: tasks, groups, metrics and sizes."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from toprung.files import words
from toprung.files.cells import cell_text, parse_numbers
from toprung.scores.known import MMLU_SUBJECTS, known_benchmark
from toprung.scores.options import Condition, ReadOptions, passes
from toprung.scores.readers.harness import is_number, object_at

_ACCURACIES = (
    *("acc", "exact_match", "em", "pass@1", "pass_at_1", "acc_norm", "prompt_level_strict_acc", "mc2", "mc1"),
    *("f1", "accuracy", "math_verify"),
)
_PERPLEXITIES = ("word_perplexity", "perplexity", "ppl")
_BOOKKEEPING = ("", "alias", "name", "samples", "sample_len", "sample_count")
_ROUNDING = 2e-4  # how far a group's score may lie from its subtasks' in a file with four decimals
_IN_PERCENT = re.compile(r"squadv2 .*|truthfulqa.* (bleu|rouge.)_max")  # matches "task metric"
_GPQA_SPLIT = re.compile(r"(.*gpqa)_(?:main|extended|diamond)(.*)")  # each split lies inside the next larger


@dataclass(frozen=True)
class TaskScore:
    """The score of a task, or of a group that stands for its subtasks."""

    name: str
    key: str  # the metric and its filter, as in "acc,none"
    score: float
    leaves: tuple[str, ...]  # the plain tasks that it is made of
    n: int | None
    overlaps: bool = False  # some subtasks ask the same questions
    is_weighted: bool = True  # the score is the mean over all the subtasks' items


def mmlu_subject(task: str) -> str | None:
    found = re.fullmatch(r"(?:harness\|)?(?:hendrycksTest-|mmlu_)(\w+?)(?:\|\d+)?", task)
    return found[1] if found and found[1] in MMLU_SUBJECTS else None


def task_conditions(options: ReadOptions) -> list[Condition]:
    return [each for each in options.where if each.column in ("task", "benchmark")]


def choose_key(keys: Iterable[str], options: ReadOptions, declared: Iterable[str] = ()) -> str | None:
    """The key to judge, among keys such as 'acc' or 'exact_match,strict-match'. None if none fits.

    `declared` are the task's own metrics, in its own order.
    """
    filters = [each for each in options.where if each.column == "filter"]
    keys = [key for key in keys if "stderr" not in key and passes(key.partition(",")[2] or "none", filters)]
    usual = (*(name for name in declared if name in _ACCURACIES), *_ACCURACIES, *_PERPLEXITIES)
    for wanted in options.score or usual:
        for key in keys:
            if wanted in (key, key.partition(",")[0]):
                return key
    if options.score:
        return None
    scores = (key for key in keys if words.SCORE & set(words.words(key.partition(",")[0])))
    return next(scores, None) or next((key for key in keys if key.partition(",")[0] in declared), None)


class Run:
    """One results file. What is worked out from it is kept, since each of its samples files asks again."""

    def __init__(self, document: dict[str, Any]) -> None:
        self.document = document
        self._chosen: dict[object, tuple[list[TaskScore], list[str]]] = {}

    @cached_property
    def results(self) -> dict[str, dict[str, Any]]:
        """The metrics of each task and group."""
        results = object_at(self.document, "results")
        has_average = any("|" in task for task in results)  # the first Open LLM Leaderboard's layout
        return {
            task: {k: v for k, v in object_at(results, task).items() if k.strip() not in _BOOKKEEPING}
            for task in results
            if not (has_average and task == "all")
        }

    @cached_property
    def children(self) -> dict[str, list[str]]:
        """What lies directly under each group."""
        listed = object_at(self.document, "group_subtasks")
        children = {g: list(map(str, tasks)) for g, tasks in listed.items() if tasks and type(tasks) is list}
        groups = {} if listed else object_at(self.document, "groups")
        for group in groups:  # before 0.4.2 a task names its groups, and a subgroup only has a longer name
            tasks = [task for task in self.results if group in _as_list(self._config(task).get("group"))]
            if tasks := tasks or [other for other in groups if other.startswith(f"{group}_")]:
                children[group] = tasks
        scored = {task for group, tasks in children.items() if self.results.get(group) for task in tasks}
        subjects = [task for task in self.results if mmlu_subject(task) and task not in scored]
        if len(subjects) > 1:
            children["mmlu"] = subjects
        return children

    def model_name(self, fallback: str) -> str:
        """The model's name from `model_args`. `config.model` names only the backend, such as 'hf'."""
        given = object_at(self.document, "config").get("model_args")
        pairs = (part.strip().partition("=") for part in given.split(",")) if isinstance(given, str) else ()
        args = given if isinstance(given, dict) else {key: value for key, _, value in pairs}
        names = [args.get(key) for key in ("peft", "delta", "pretrained", "model", "path", "engine")]
        names += [object_at(self.document, *at).get("model_name") for at in ((), ("config_general",))]
        name = next((str(name) for name in names if name), None)
        if name is None:
            return fallback
        revision = args.get("revision")
        return f"{name}@{revision}" if revision and revision != "main" else name

    def chosen(self, options: ReadOptions) -> tuple[list[TaskScore], list[str]]:
        """The tasks and groups to judge, and the names of the tasks that lack a usable metric.

        A group stands for its subtasks, unless --where picks among them or they do not all have its metric.
        """
        if (asked := (options.score, options.where)) not in self._chosen:
            self._chosen[asked] = self._choose(options)
        return self._chosen[asked]

    def _choose(self, options: ReadOptions) -> tuple[list[TaskScore], list[str]]:
        conditions = task_conditions(options)
        barred = [each for each in conditions if not each.equal]
        inner = {task for tasks in self.children.values() for task in tasks}
        waiting = [task for task in {**self.results, **self.children} if task not in inner][::-1]
        found, skipped, seen = [], [], set()
        while waiting:
            if (task := waiting.pop()) in seen or not passes(task, barred):
                continue
            seen.add(task)
            under = self._under(task)
            is_wanted = passes(task, conditions) and all(passes(each, barred) for each in under)
            if is_wanted and (score := self._score(task, options)):
                found.append(score)
            elif task in self.children:
                waiting += self.children[task][::-1]
            elif is_wanted and self.results.get(task):
                skipped.append(task)
        covered = {leaf for each in found for leaf in each.leaves if leaf != each.name}
        return [each for each in found if conditions or each.name not in covered], skipped

    def _under(self, task: str) -> list[str]:
        """`task`, and the groups and tasks under it at any depth."""
        found, seen = [task], {task}
        for each in found:
            found += (new := [child for child in self.children.get(each, ()) if child not in seen])
            seen.update(new)
        return found

    def _score(self, task: str, options: ReadOptions) -> TaskScore | None:
        leaves = tuple(each for each in self._under(task) if each not in self.children) or (task,)
        own = self.results.get(task, {})
        offered = own or (self.results.get(leaves[0], {}) if task == "mmlu" else {})
        order = self.filters(leaves[0])
        rank = {name: at for at, name in enumerate(order)}
        keys = sorted(offered, key=lambda key: rank.get(key.partition(",")[2], len(order)))
        key = choose_key(keys, options, self._declared(leaves[0]))
        # The harness averages a metric over whichever subtasks have it, which is no score of the whole group.
        if key is None or any(key not in (self.results.get(leaf) or [key]) for leaf in leaves):
            return None
        sizes = [self.size(leaf) or 0 for leaf in leaves]
        if leaves == (task,):
            return TaskScore(task, key, _number(own[key]), leaves, sizes[0] or None)
        parts = [_number(self.results.get(leaf, {}).get(key)) for leaf in leaves]
        pooled = float(np.average(parts, weights=sizes)) if all(sizes) else math.nan
        score = _number(own[key]) if own else pooled
        largest: dict[str, int] = {}
        for leaf, size in zip(leaves, sizes, strict=True):
            questions = _GPQA_SPLIT.sub(r"\1", leaf)
            largest[questions] = max(size, largest.get(questions, 0))
        n = sum(largest.values()) if all(sizes) else None
        is_weighted = not abs(score - pooled) > _ROUNDING
        return TaskScore(task, key, score, leaves, n, len(largest) < len(leaves), is_weighted)

    def _config(self, task: str) -> dict[str, Any]:
        return object_at(self.document, "configs", task)

    def _metric_list(self, task: str) -> list[dict[str, Any]]:
        return [each for each in _as_list(self._config(task).get("metric_list")) if isinstance(each, dict)]

    def _declared(self, task: str) -> list[str]:
        """The task's accuracies in its own order, or else its first metric if that is a mean from 0 to 1."""
        listed = self._metric_list(task)
        names = [str(each.get("metric")) for each in listed]
        if not listed or set(names) & set(_ACCURACIES):
            return [name for name in names if name in _ACCURACIES]
        values = [v for key, v in self.results.get(task, {}).items() if key.partition(",")[0] == names[0]]
        is_share = all(is_number(value) and 0 <= value <= 1 for value in values)
        return names[:1] if is_share and listed[0].get("aggregation", "mean") == "mean" else []

    def is_in_percent(self, task: TaskScore) -> bool:
        """Whether the harness reports this from 0 to 100, as it does sacreBLEU's own BLEU and chrF."""
        metric = task.key.partition(",")[0]
        if metric in ("bleu", "chrf"):  # a task may bring another BLEU, from 0 to 1, and average it
            listed = [each for each in self._metric_list(task.leaves[0]) if each.get("metric") == metric]
            return all(each.get("aggregation", metric) == metric for each in listed)
        return _IN_PERCENT.fullmatch(f"{task.name} {metric}") is not None

    def filters(self, task: str) -> list[str]:
        """The task's filters, in the order in which its items are logged."""
        listed = [
            str(object_at(each).get("name")) for each in _as_list(self._config(task).get("filter_list"))
        ]
        in_results = (key.partition(",")[2] or "none" for key in self.results.get(task, {}))
        return listed or list(dict.fromkeys(in_results))

    def size(self, task: str) -> int | None:
        """How many items a plain task was scored on."""
        stated = object_at(self.document, "n-samples", task).get("effective")
        if isinstance(stated, int) and 0 < stated < 1 << 53:
            return stated
        subject, limit = mmlu_subject(task), object_at(self.document, "config").get("limit")
        whole = MMLU_SUBJECTS[subject] if subject else None
        if not (isinstance(limit, int | float) and 0 < limit < 1 << 53):
            return whole
        whole = whole or (known.n if (known := known_benchmark(task)) else None)
        if limit < 1:
            return math.ceil(whole * limit) if subject and whole else None
        return min(int(limit), whole or int(limit))

    def is_part(self, task: TaskScore) -> bool:
        """Whether only some of the task's items were run."""
        if task.name == "mmlu" and len(task.leaves) < len(MMLU_SUBJECTS):
            return True
        sizes = [object_at(self.document, "n-samples", leaf) for leaf in task.leaves]
        if all(is_number(size.get("effective")) and is_number(size.get("original")) for size in sizes):
            return any(size["effective"] < size["original"] for size in sizes)
        return bool(object_at(self.document, "config").get("limit"))

    def setting(self, task: TaskScore) -> str:
        """The shots and the task's version, as far as the file gives them."""
        shots, versions = set(), set()
        for leaf in task.leaves:
            stated = (
                object_at(self.document, "n-shot").get(leaf),
                self._config(leaf).get("num_fewshot"),
                int(named[1]) if (named := re.search(r"\|(\d{1,4})$", leaf)) else None,
                object_at(self.document, "config").get("num_fewshot"),
            )
            shots |= set([f"{each:g}" for each in stated if is_number(each)][:1])
            version = object_at(self.document, "versions").get(leaf)
            if version not in (None, "Yaml", "N/A"):
                versions.add(f"{version:g}" if is_number(version) else str(version).removesuffix(".0"))
        parts = (
            shots and f"{'/'.join(sorted(shots))}-shot",
            versions and f"version {'/'.join(sorted(versions))}",
        )
        return ", ".join(part for part in parts if isinstance(part, str))

    def lower_is_better(self, task: TaskScore) -> bool | None:
        """The direction that the file gives for the task's metric. None if it gives none."""
        metric, names = task.key.partition(",")[0], (task.name, task.leaves[0])
        stated = [object_at(self.document, "higher_is_better", name).get(metric) for name in names]
        stated += [
            m.get("higher_is_better") for m in self._metric_list(names[1]) if m.get("metric") == metric
        ]
        return next((not each for each in stated if isinstance(each, bool)), None)


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _number(value: Any) -> float:
    return float(value if is_number(value) else parse_numbers([cell_text(value)]).values[0])
