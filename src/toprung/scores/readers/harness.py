"""What the readers of harnesses share: JSON of doubtful shape, sibling files, and one model's scores."""

import hashlib
import json
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from toprung.errors import suggest
from toprung.files import words
from toprung.files.cells import ParsedNumbers
from toprung.scores.input_file import InputFile, load
from toprung.scores.options import EVERY, PerBenchmark, ReadOptions, passes
from toprung.scores.raw import ModelRow, NoScoresError, RawScores, check_size, one_model_items
from toprung.scores.scales import rescale
from toprung.scores.types import ItemId

_UNBOUNDED = words.LOSS | words.RATING | {"bits", "runtime", "tokens", "cost"}


def object_at(value: Any, *keys: str) -> dict[str, Any]:
    """The JSON object under `keys`, or an empty one."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}


def listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def objects_in(value: Any) -> list[dict[str, Any]]:
    return [each for each in listed(value) if isinstance(each, dict)]


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and abs(value) < 1e300


def number(value: Any) -> float:
    """A finite JSON number, or else NaN."""
    return float(value) if is_number(value) else math.nan


def size(value: Any) -> int | None:
    """A count of items. Harnesses write -1, 0 or null where they have none."""
    return round(value) if 1 <= number(value) < 1e15 else None


def content_hash(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, default=str).encode()).hexdigest()[:16]


def path_of(file: InputFile) -> Path:
    """The file's whole path, whose folders may name its model. Standard input has no siblings."""
    if file.path is None:
        return Path("/model/-")
    return file.path.resolve() if ".." in file.path.parts else file.path.absolute()


def json_at(path: Path) -> Any:
    """The JSON of a sibling file, gzipped or not, or None if there is none. Callers must not change it."""
    for each in (path, path.with_name(f"{path.name}.gz")):
        if each.is_file():
            status = each.stat()
            return _parsed(each, status.st_mtime_ns, status.st_size)
    return None


@lru_cache(maxsize=8)  # a folder's files are read one after another
def _parsed(path: Path, *version: int) -> Any:
    return load(path).json


def is_asked_for(name: str, options: ReadOptions, columns: Sequence[str] = ("task", "benchmark")) -> bool:
    """Whether a --where with `=` picks out `name`."""
    conditions = [each for each in options.where if each.column in columns]
    return any(each.equal for each in conditions) and passes(name, conditions)


def allowed_splits(splits: Iterable[str], options: ReadOptions) -> list[str]:
    conditions = [each for each in options.where if each.column == "split"]
    return [split for split in dict.fromkeys(splits) if passes(split, conditions)]


def choose_metric(offered: Iterable[str], usual: Iterable[str], options: ReadOptions) -> str | None:
    """The first offered metric that --score names, or without --score the first of `usual`."""
    offered = list(offered)
    by_key = {words.key(name): name for name in reversed(offered)}
    for wanted in options.score or usual:
        if found := wanted if wanted in offered else by_key.get(words.key(wanted)):
            return found
    return None


def no_metric(file: InputFile, offered: Iterable[str], options: ReadOptions) -> NoScoresError:
    if not (offered := sorted(set(offered))):
        return NoScoresError(f"{file.label}: it holds no scores. Check that the run finished.")
    hint = suggest(options.score[0] if options.score else "", offered)
    return NoScoresError(f"{file.label}: it lacks the metric to judge. Name one with --score. {hint}")


def usual_perfect(metric: str, scores: Iterable[float]) -> float:
    """The perfect score in a harness that writes shares as fractions. Infinite if there is none."""
    is_share = not _UNBOUNDED & set(words.words(metric)) and not any(s < 0 or s > 1 + 1e-9 for s in scores)
    return 1.0 if is_share else math.inf


@dataclass(frozen=True)
class Task:
    """A benchmark as one file describes it."""

    name: str
    metric: str
    aliases: tuple[str, ...] = ()
    perfect: float = 1.0  # infinite if there is none
    lower_is_better: bool = False
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()


def _scaled(file: InputFile, task: Task, scores: Sequence[float], options: ReadOptions) -> RawScores:
    """The task without its models. Flags come before what the file says of scale and direction."""
    names = (task.name, *task.aliases)
    lower = options.lower_is_better.get(names)
    lower = task.lower_is_better if lower is None else lower
    stated = replace(
        options,
        scale=PerBenchmark({EVERY: options.scale.get(names) or task.perfect}),
        lower_is_better=PerBenchmark({EVERY: lower}),
    )
    unmarked = np.zeros(len(scores), dtype=bool)
    numbers = ParsedNumbers(np.array(scores, dtype=np.float64), unmarked, unmarked, None)
    scaled = rescale(numbers, task.metric, (), stated, lambda _: f"{file.label}, task '{task.name}'")
    about_scale = (scaled.note,) if lower or scaled.perfect != 1 else ()
    return RawScores(
        name=task.name,
        label=file.label,
        models=(),
        values=scaled.values,
        aliases=task.aliases,
        metric=task.metric,
        perfect=scaled.perfect,
        lower_is_better=scaled.lower_is_better,
        notes=(f"The metric is '{task.metric}'; --score chooses another.", *about_scale, *task.notes),
        warnings=task.warnings,
    )


def totals(
    file: InputFile, task: Task, models: Sequence[ModelRow], scores: Sequence[float], options: ReadOptions
) -> RawScores:
    """A total for each of `models`. One below 0 on a scale with a ceiling, as a correlation may be, is 0."""
    if math.isinf(options.scale.get((task.name, *task.aliases)) or task.perfect):
        return replace(_scaled(file, task, scores, options), models=models)
    raw = replace(_scaled(file, task, [0 if s < 0 else s for s in scores], options), models=models)
    for model, score in zip(models, scores, strict=True):
        if score < 0:
            raw = raw.warn(f"{model.name} scores {score:.4g}, which is shown as 0; --scale none keeps it.")
    return raw


def per_item(
    file: InputFile,
    task: Task,
    model: ModelRow,
    scores: Sequence[tuple[ItemId, float]],
    options: ReadOptions,
) -> RawScores:
    """One model's score on each item, with repeats averaged. `model.reported` is in the file's units."""
    reported = math.nan if model.reported is None else model.reported
    raw = _scaled(file, task, [*(score for _, score in scores), reported], options)
    items, values, samples = one_model_items([item for item, _ in scores], raw.values[:-1])
    check_size(file.label, 1, len(items))
    model = replace(model, reported=None if math.isnan(reported) else float(raw.values[-1]))
    return replace(raw, models=[model], items=items, values=values, samples=samples)


def are_shares(task: Task, scores: Iterable[float], options: ReadOptions) -> bool:
    """Whether per-item scores lie between 0 and a perfect score, as a comparison of items needs."""
    perfect = options.scale.get((task.name, *task.aliases)) or task.perfect
    known = [score for score in scores if not math.isnan(score)]
    return bool(known) and math.isfinite(perfect) and min(known) >= 0 and max(known) <= perfect


def no_item_scores(file: InputFile, metric: str) -> NoScoresError:
    return NoScoresError(
        f"{file.label}: its items have no '{metric}' between 0 and a perfect score. "
        "Choose another metric with --score, or give the perfect score with --scale."
    )


def read_side_file(file: InputFile, options: ReadOptions) -> list[RawScores]:
    """A harness's listing, spec or metadata holds no scores of its own."""
    return []
