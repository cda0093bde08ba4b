"""lm-evaluation-harness: a results file, with one model's total on each task."""

from dataclasses import replace

import numpy as np

from toprung.errors import suggest
from toprung.files.cells import ParsedNumbers
from toprung.phrases import counted, some
from toprung.scores.input_file import InputFile
from toprung.scores.options import EVERY, PerBenchmark, ReadOptions
from toprung.scores.raw import ModelRow, NoScoresError, RawScores
from toprung.scores.readers.lm_eval_run import Run, TaskScore, task_conditions
from toprung.scores.scales import rescale


def is_results(file: InputFile) -> bool:
    document = file.json
    if not isinstance(document, dict) or not isinstance(document.get("results"), dict):
        return False
    return any(key in document for key in ("config", "configs", "versions", "config_general"))


def read_results(file: InputFile, options: ReadOptions) -> list[RawScores]:
    """One RawScores for each task, or for each group of tasks."""
    run = Run(file.json)
    tasks, skipped = run.chosen(options)
    if not tasks and (skipped or not task_conditions(options)):
        offered = sorted({key for metrics in run.results.values() for key in metrics if "stderr" not in key})
        hint = suggest(options.score[0] if options.score else "", offered)
        raise NoScoresError(f"{file.label}: no task has the metric to judge. Name one with --score. {hint}")
    benchmarks = [_total(file, run, task, options) for task in tasks]
    if skipped:
        note = f"Tasks left out because they lack such a metric: {some(sorted(skipped), 3)}."
        return [raw.note(note) for raw in benchmarks]
    return benchmarks


def _total(file: InputFile, run: Run, task: TaskScore, options: ReadOptions) -> RawScores:
    metric, unmarked = task.key.removesuffix(",none"), np.zeros(1, dtype=bool)
    if options.lower_is_better.get([task.name]) is None and (lower := run.lower_is_better(task)) is not None:
        options = replace(options, lower_is_better=PerBenchmark({EVERY: lower}))
    # One score cannot show its own scale: a BLEU of 0.97 is not 97%.
    in_percent = np.array([run.is_in_percent(task) and options.scale.get([task.name]) is None])
    numbers = ParsedNumbers(np.array([task.score]), in_percent, unmarked, None)
    place = f"{file.label}, task '{task.name}'"
    scaled = rescale(numbers, metric.partition(",")[0], (task.name,), options, lambda _: place)
    model = run.model_name(file.stem or "model")
    run_id = str(file.path.parent.resolve() / file.path.name) if file.path else None  # as its samples give it
    raw = RawScores(
        name=task.name,
        label=file.label,
        models=[ModelRow(model, n=task.n, run=run_id, setting=run.setting(task), is_part=run.is_part(task))],
        values=scaled.values,
        metric=metric,
        perfect=scaled.perfect,
        lower_is_better=scaled.lower_is_better,
        notes=(f"The metric is '{metric}'; --score chooses another.",),
    )
    if options.lower_is_better.get([task.name]):
        raw = raw.note(scaled.note)
    return raw if task.leaves == (task.name,) else _describe_group(raw, run, task, options)


def _describe_group(raw: RawScores, run: Run, task: TaskScore, options: ReadOptions) -> RawScores:
    raw = raw.note(
        f"The score combines {counted(len(task.leaves), 'subtask')}; --where task=NAME judges one."
    )
    if task.overlaps:
        return raw.warn(
            f"The subtasks of {task.name} ask the same questions, so its test size counts each once. "
            "--where task=NAME judges one of them."
        )
    if task.is_weighted:
        return raw
    raw = raw.note("The group's own score is used, which does not weight its subtasks by size.")
    # The variance of a plain mean of k subtasks is that of one test of k^2 / sum(1 / size) items.
    worth = round(len(task.leaves) ** 2 / sum(1 / (run.size(leaf) or 1) for leaf in task.leaves))
    if task.n and worth < 0.9 * task.n and options.n.flagged([task.name]) is None:
        return raw.warn(
            f"{task.name} does not weight its subtasks by size, so its {task.n:,} items are only as precise "
            f"as about {worth:,} (--n {task.name}={worth} sets that size)."
        )
    return raw
