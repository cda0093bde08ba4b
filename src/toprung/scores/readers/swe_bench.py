"""SWE-bench: the report of a run, and the results.json of an entry in its experiments repository."""

import re
from dataclasses import replace
from typing import Any

from toprung.errors import InputError
from toprung.phrases import counted
from toprung.scores.input_file import InputFile
from toprung.scores.options import ReadOptions
from toprung.scores.raw import ModelRow, RawScores
from toprung.scores.readers import harness
from toprung.scores.readers.harness import Task, listed, object_at, path_of

_OUTCOMES = ("resolved_ids", "unresolved_ids", "completed_ids", "error_ids", "empty_patch_ids", "failed_ids")
# The leaderboards, by their folders in the experiments repository.
_LEADERBOARDS = {
    "lite": ("SWE-bench Lite", 300),
    "verified": ("SWE-bench Verified", 500),
    "test": ("SWE-bench", 2_294),
    "multimodal": ("SWE-bench Multimodal", 517),
}


def is_report(file: InputFile) -> bool:
    keys = object_at(file.json).keys()
    return "resolved_ids" in keys and not keys.isdisjoint(("submitted_ids", "unresolved_ids"))


def is_entry(file: InputFile) -> bool:
    document = object_at(file.json)
    has_gaps = "no_generation" in document or "no_logs" in document
    return has_gaps and isinstance(document.get("resolved"), list)


def is_side_file(file: InputFile) -> bool:
    """Patches, logs, breakdowns, and the reports on single instances, which leave out the errors."""
    if file.stem == "test_output":
        return re.fullmatch(r".+__.+-\d+", path_of(file).parent.name) is not None
    if file.stem in ("resolved_by_repo", "resolved_by_time", "patch_stats"):
        return path_of(file).with_name("results.json").exists()
    record = object_at(next(iter(listed(file.json)), file.json))
    inner = object_at(next(iter(record.values()), None))
    if len(record) == 1 and {"patch_successfully_applied", "resolved"} <= inner.keys():
        return not file.is_json_lines and not listed(file.json)
    patch = {"instance_id", "model_patch", "model_name_or_path"}
    return patch in (set(record), set(inner))


def _ids(document: dict[str, Any], *keys: str) -> set[str]:
    return {str(each) for key in keys for each in listed(document.get(key))}


def _task(file: InputFile, name: str, options: ReadOptions) -> Task:
    if harness.choose_metric(["resolved"], ["resolved"], options) is None:
        raise harness.no_metric(file, ["resolved"], options)
    return Task(name, "resolved")


def _model_name(file: InputFile) -> str:
    """A report is named MODEL.RUN.json. A dot between digits is part of a version."""
    if file.stem in ("", "report", "results"):
        return path_of(file).parent.name
    named = re.fullmatch(r"(.+)(?:(?<!\d)\.|\.(?!\d)).+", file.stem)
    return (named[1] if named else file.stem).replace("__", "/")


def read_report(file: InputFile, options: ReadOptions) -> list[RawScores]:
    """Whether each submitted instance was resolved. An error or an empty patch was not."""
    document, name = file.json, _model_name(file)
    resolved, total = _ids(document, "resolved_ids"), harness.size(document.get("total_instances"))
    run = _ids(document, *_OUTCOMES, "submitted_ids")
    if total is not None and len(run | _ids(document, "incomplete_ids")) > total:
        run = _ids(document, *_OUTCOMES)  # a run of chosen instances lists all predictions as submitted
    if not run:
        raise harness.no_metric(file, (), options)
    # A report does not name its dataset, so only the size keeps Lite and Verified apart.
    task = _task(file, f"SWE-bench ({counted(total, 'instance')})" if total else "SWE-bench", options)
    task = replace(task, aliases=("SWE-bench",), notes=("Errors and empty patches count as unresolved.",))
    if is_part := total is not None and len(run) < total:
        warning = (
            f"{name} submitted {len(run):,} of {total:,} instances, and is scored on those. "
            f"Of all, it resolved {len(resolved) / (total or 1):.1%}."
        )
        task = replace(task, warnings=(warning,))
    stated = harness.number(document.get("resolved_instances")) / len(run)
    model = ModelRow(name, reported=stated if 0 <= stated <= 1 else None, is_part=is_part)
    return [harness.per_item(file, task, model, [(i, float(i in resolved)) for i in sorted(run)], options)]


def read_entry(file: InputFile, options: ReadOptions) -> list[RawScores]:
    """The share resolved, from LEADERBOARD/ENTRY/results/results.json, which lists no failures."""
    folder = path_of(file).parent
    entry = folder.parent if folder.name == "results" else folder
    name, n = _LEADERBOARDS.get(entry.parent.name, ("SWE-bench", None))
    n, resolved = options.n.flagged((name,)) or n, len(_ids(file.json, "resolved"))
    if n is None or resolved > n:
        raise InputError(
            f"{file.label}: it lists {counted(resolved, 'resolved instance')}, but not how many there are. "
            "Give --n, such as 500 for SWE-bench Verified."
        )
    model = ModelRow(entry.name if file.stem == "results" else file.stem or "model", n=n)
    return [harness.totals(file, _task(file, name, options), [model], [resolved / n], options)]
