"""lighteval: a results file of one model, and its details in Parquet, one file for each task."""

import ast
import math
import re
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

from toprung.files import archives, words
from toprung.phrases import some
from toprung.scores.input_file import InputFile
from toprung.scores.known import known_benchmark
from toprung.scores.options import ReadOptions
from toprung.scores.raw import TEXT_LENGTH, ModelRow, RawScores, check_size, item_ids
from toprung.scores.readers import harness
from toprung.scores.readers.harness import Task, json_at, number, object_at, objects_in, path_of

_DETAILS = re.compile(r"details_(.+)_(\d{4}-\d\d-\d\dT[\d.:-]+)")
_IN_PERCENT = ("bleu", "chrf", "chrf++", "chrf_plus")  # sacreBLEU's


def is_results(file: InputFile) -> bool:
    return _is_results(file.json)


def _is_results(document: Any) -> bool:
    results = object_at(document, "results")
    if not results or "config_general" not in document:
        return False
    # The first Open LLM Leaderboard wrote lm-evaluation-harness's scores in this layout.
    has_configs = any(map(object_at, object_at(document, "config_tasks").values()))
    return has_configs or not any(key.startswith("harness|") for key in results)


def _split_key(key: str) -> tuple[str, str]:
    """The task and its shots, from 'suite|task|shots' or, in newer versions, 'task|shots'."""
    parts = key.split("|") if "|" in key else key.rsplit("__", 1)  # as in a file's name on Windows
    shots = parts.pop() if len(parts) > 1 and parts[-1].isdigit() else ""
    return parts[-1] if shots or "|" in key else key, shots


def _config(document: dict[str, Any], key: str) -> dict[str, Any]:
    configs = object_at(document, "config_tasks")
    return object_at(configs, key) or object_at(configs, key.rpartition("|")[0])


def _directions(config: dict[str, Any]) -> dict[str, Any]:
    """Whether higher is better, for each metric in the task's own order."""
    directions = {}
    for metric in objects_in(config.get("metrics") or config.get("metric")):
        names, higher = metric.get("metric_name"), metric.get("higher_is_better")
        for name in map(str, harness.listed(names) or [names]):
            directions[name] = higher.get(name) if isinstance(higher, dict) else higher
    return directions


def _metrics(scores: dict[str, Any]) -> list[str]:
    return [name for name in scores if not name.endswith("_stderr")]


def _names(document: dict[str, Any]) -> dict[str, str]:
    """A name for each key of the results that is a task. One that was run in two ways keeps its key."""
    names = {key: _split_key(key)[0] for key in object_at(document, "results") if key != "all"}
    counts = Counter(names.values())
    return {key: name if counts[name] == 1 else key for key, name in names.items() if ":_average" not in key}


def _task(
    document: dict[str, Any], key: str, name: str, scores: dict[str, Any], options: ReadOptions
) -> Task | None:
    directions, offered = _directions(_config(document, key)), _metrics(scores)
    if (metric := harness.choose_metric(offered, [*directions, *offered], options)) is None:
        return None
    perfect = harness.usual_perfect(metric, [abs(number(scores[metric]))])  # a correlation may be negative
    higher = directions.get(metric)
    return Task(
        name=name,
        metric=metric,
        aliases=(name, key, name.rpartition(":")[2]),
        perfect=100.0 if metric in _IN_PERCENT else math.inf if metric == "ter" else perfect,
        lower_is_better=words.is_lower_better(metric) if higher is None else not higher,
    )


def _model(document: dict[str, Any], key: str, fallback: str, run: Path) -> ModelRow:
    general, config = object_at(document, "config_general"), _config(document, key)
    name, revision = general.get("model_name") or fallback, object_at(general, "model_config").get("revision")
    version, shots = object_at(document, "versions").get(key, config.get("version")), _split_key(key)[1]
    n, whole = harness.size(config.get("effective_num_docs")), harness.size(config.get("original_num_docs"))
    facts = (f"{shots}-shot" if shots else "", "" if version is None else f"version {version}")
    return ModelRow(
        f"{name}@{revision}" if revision and revision != "main" else str(name),
        n=n,
        run=str(run),
        setting=", ".join(filter(None, facts)),
        is_part=n < whole if n and whole else bool(general.get("max_samples")),
    )


def _across(folder: Path, old: str, new: str) -> Path:
    """The model's folder under `new` instead of `old`: results/MODEL lies beside details/MODEL."""
    above = next((each for each in (folder, *folder.parents) if each.name == old), None)
    return folder if above is None else above.with_name(new) / folder.relative_to(above)


def read_results(file: InputFile, options: ReadOptions) -> list[RawScores]:
    """One model's total on each task, from a results_*.json file."""
    document, path, found, skipped = file.json, path_of(file), [], []
    names = _names(document)
    for key, name in names.items():
        scores = object_at(document, "results", key)
        if (task := _task(document, key, name, scores, options)) is None:
            skipped.append(name)
            continue
        model = _model(document, key, path.parent.name, path.with_name(file.stem))
        if model.n is None:
            task, model = _with_size(file, key, task, model)
        found.append(harness.totals(file, task, [model], [number(scores[task.metric])], options))
    if not found:
        offered = (metric for key in names for metric in _metrics(object_at(document, "results", key)))
        raise harness.no_metric(file, offered, options)
    note = f"Tasks left out because they lack such a metric: {some(skipped, 3)}."
    return [raw.note(note) for raw in found] if skipped else found


def _with_size(file: InputFile, key: str, task: Task, model: ModelRow) -> tuple[Task, ModelRow]:
    """Newer versions state no size. It is that of the task's details, or else at most `max_samples`."""
    general, stamp = object_at(file.json, "config_general"), file.stem.removeprefix("results_")
    details = _across(path_of(file).parent, "results", "details") / stamp / f"details_{key}_{stamp}.parquet"
    if (rows := _count_rows(details)) is not None:
        return task, replace(model, n=rows // (harness.size(general.get("num_fewshot_seeds")) or 1) or None)
    if (limit := harness.size(general.get("max_samples"))) is None:
        return task, model
    known = known_benchmark(task.name)
    n = min(limit, known.n or limit) if known else limit
    warning = f"The run was limited to {limit:,} items, and {n:,} are assumed. If it had fewer, give --n."
    return replace(task, warnings=(warning,)), replace(model, n=n)


def _count_rows(path: Path) -> int | None:
    try:
        if not path.is_file():
            return None
        from pyarrow import parquet  # slow to import

        return int(parquet.read_metadata(path).num_rows)
    except (OSError, ValueError):  # a damaged file is reported when it is read itself
        return None


def _results_of(file: InputFile, stamp: str) -> tuple[dict[str, Any], Path]:
    """The results of the same run, empty if they are not there, and their path without its suffix."""
    folder = path_of(file).parent
    above = folder.parent if folder.name == stamp else folder
    for place in (_across(above, "details", "results"), above, folder):
        if document := object_at(json_at(place / f"results_{stamp}.json")):
            return document, place / f"results_{stamp}"
    return {}, above / f"results_{stamp}"


def is_details(file: InputFile) -> bool:
    named = _DETAILS.fullmatch(file.stem)
    if named is None or not file.data.startswith(b"PAR1"):
        return False
    return not named[1].startswith("harness|") or _is_results(_results_of(file, named[2])[0])


def _rows(file: InputFile) -> list[dict[str, Any]]:
    """The question and the metrics of each item. Responses and tokens, the bulk of the file, are not read."""
    import pyarrow as pa
    from pyarrow import parquet

    wanted = ("doc.id", "doc.query", "example", "choices", "gold", "metric", "metrics")
    try:
        table = parquet.ParquetFile(pa.BufferReader(file.data))
        meta = table.metadata
        check_size(file.label, 1, meta.num_rows)
        unzipped = sum(meta.row_group(group).total_byte_size for group in range(meta.num_row_groups))
        if unzipped > archives.unzip_limit(len(file.data)):
            raise archives.unzips_too_far(file.label)
        columns = [name for name in wanted if name.partition(".")[0] in table.schema_arrow.names]
        return list(table.read(columns).to_pylist())
    except (pa.ArrowException, OSError) as error:
        raise file.damaged("Parquet", error) from error


def _item_metrics(row: dict[str, Any]) -> dict[str, Any]:
    metrics = row.get("metric") or row.get("metrics")
    if isinstance(metrics, str):  # some versions write each field as Python prints it
        try:
            metrics = ast.literal_eval(re.sub(r"np\.\w+\(([^()]*)\)", r"\1", metrics[:10_000]))
        except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            return {}
    return {str(name): value for name, value in object_at(metrics).items()}


def read_details(file: InputFile, options: ReadOptions) -> list[RawScores]:
    """One model's score on each item of one task, from a details_*.parquet file."""
    named = _DETAILS.fullmatch(file.stem)
    assert named is not None
    (document, run), rows = _results_of(file, named[2]), _rows(file)
    names, metrics = _names(document), list(map(_item_metrics, rows))
    # A file's name may have lost the bars of its key, which Windows forbids.
    key = (
        named[1]
        if named[1] in names
        else next((k for k in names if words.key(k) == words.key(named[1])), named[1])
    )
    stated = object_at(document, "results", key)
    offered = stated or next(filter(None, metrics), {})
    task = _task(document, key, names.get(key, _split_key(key)[0]), offered, options)
    scores = [number(each.get(task.metric)) for each in metrics] if task else []
    if task is None or not harness.are_shares(task, scores, options):
        if stated:
            return []  # the results file gives the total, or says why it cannot
        raise harness.no_item_scores(file, task.metric) if task else harness.no_metric(file, offered, options)
    model = replace(
        _model(document, key, run.parent.name, run), n=None, reported=number(stated.get(task.metric))
    )
    texts = [str(object_at(row, "doc").get("query") or row.get("example") or "") for row in rows]
    ids = [str(object_at(row, "doc").get("id") or "") for row in rows]
    hashes = None
    if not all(ids):  # older versions number no items
        hashes = [
            harness.content_hash(text, row.get("choices"), row.get("gold"))
            for text, row in zip(texts, rows, strict=True)
        ]
        seeds = harness.size(object_at(document, "config_general").get("num_fewshot_seeds")) or 1
        ids = hashes if seeds > 1 and all(texts) else list(map(str, range(len(rows))))
    raw = harness.per_item(file, task, model, list(zip(ids, scores, strict=True)), options)
    row_of = {item: at for at, item in enumerate(ids)}
    return [
        replace(
            raw,
            items=item_ids(list(row_of)),
            texts=[texts[at][:TEXT_LENGTH] for at in row_of.values()] if all(texts) else None,
            hashes=[hashes[at] for at in row_of.values()] if hashes and all(texts) else None,
        )
    ]
