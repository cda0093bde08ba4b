"""Inspect's JSON logs: one model on one task."""

from typing import Any, NoReturn

import numpy as np

from toprung.errors import InputError, suggest
from toprung.files.cells import parse_numbers
from toprung.phrases import counted
from toprung.scores.input_file import InputFile
from toprung.scores.options import ReadOptions
from toprung.scores.raw import ModelRow, NoScoresError, RawScores, one_model_items

_GRADES = {"C": 1.0, "P": 0.5, "I": 0.0, "N": 0.0}  # correct, partial, incorrect, no answer


def is_eval_archive(file: InputFile) -> bool:
    return file.label.endswith(".eval") and bool(file.zip_names)


def refuse_eval_archive(file: InputFile, options: ReadOptions) -> NoReturn:
    raise InputError(
        f"{file.label}: Inspect's .eval archives are not read. "
        "Convert it with `inspect log convert --to json --output-dir DIR`."
    )


def is_log(file: InputFile) -> bool:
    header = file.json.get("eval") if isinstance(file.json, dict) else None
    return isinstance(header, dict) and "task" in header and "model" in header


def read_log(file: InputFile, options: ReadOptions) -> list[RawScores]:
    """The scores of the log's samples, or its total if it has no samples."""
    label, log = file.label, file.json
    try:
        raw = _from_samples(label, log, options) if log.get("samples") else _from_summary(label, log, options)
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        raise InputError(
            f"{label}: this Inspect log is not laid out as expected ({error!r}). "
            "Write it again with `inspect log convert --to json`."
        ) from error
    status = log.get("status", "success")
    return [raw if status == "success" else raw.warn(f"{label}: the run's status is '{status}'.")]


def _choose_scorer(label: str, offered: list[str], options: ReadOptions) -> str:
    if not offered:
        raise NoScoresError(f"{label}: the log holds no scores. Run `inspect score` on it.")
    for wanted in options.score or offered:
        for name in offered:
            if wanted in (name, *name.split("/")):
                return name
    raise NoScoresError(
        f"{label}: it has no scorer '{options.score[0]}'. {suggest(options.score[0], offered)}"
    )


def _sample_scores(sample: dict[str, Any]) -> dict[str, Any]:
    """A sample's scores by scorer, or by "scorer/key" where one scorer gives several."""
    scores = sample.get("scores") or ({"score": sample["score"]} if sample.get("score") else {})
    flat: dict[str, Any] = {}
    for scorer, score in scores.items():
        value = score["value"]
        flat |= {f"{scorer}/{k}": v for k, v in value.items()} if isinstance(value, dict) else {scorer: value}
    return flat


def _task(log: dict[str, Any]) -> str:
    return str(log["eval"]["task"]).rpartition("/")[2]


def _from_samples(label: str, log: dict[str, Any], options: ReadOptions) -> RawScores:
    samples, task = log["samples"], _task(log)
    by_sample = [_sample_scores(sample) for sample in samples]
    scorer = _choose_scorer(
        label, list(dict.fromkeys(name for values in by_sample for name in values)), options
    )
    texts = [str(_GRADES.get(str(values.get(scorer)), values.get(scorer))) for values in by_sample]
    parsed = parse_numbers(texts, truth=True)
    scores = parsed.values / (options.scale.get([task]) or 1.0)
    if (bad := parsed.unreadable | (scores < 0) | (scores > 1)).any():
        at = int(bad.argmax())
        raise InputError(
            f"{label}, sample {samples[at]['id']}: '{texts[at][:60]}' is not a score from 0 to 1. "
            "Choose another scorer with --score, or give --scale with the perfect score."
        )
    items, values, counts = one_model_items([sample["id"] for sample in samples], scores)
    raw = RawScores(
        name=task,
        label=label,
        models=[ModelRow(str(log["eval"]["model"]))],
        items=items,
        samples=counts,
        values=1 - values if options.lower_is_better.get([task]) else values,
        aliases=(str(log["eval"]["task"]),),
        metric=scorer,
        notes=(f"The scorer is '{scorer}'; --score chooses another.",),
    )
    epochs = 1 if counts is None else int(counts.max())
    return raw.note(f"Up to {counted(epochs, 'epoch')} of an item are averaged.") if epochs > 1 else raw


def _from_summary(label: str, log: dict[str, Any], options: ReadOptions) -> RawScores:
    results = log.get("results") or {}
    means = {
        score["name"]: float(score["metrics"][metric]["value"])
        for score in results.get("scores", [])
        for metric in ("mean", "accuracy")
        if metric in score["metrics"]
    }
    scorer = _choose_scorer(label, [name for name, mean in means.items() if 0 <= mean <= 1], options)
    epochs = (log["eval"].get("config") or {}).get("epochs") or 1
    return RawScores(
        name=_task(log),
        label=label,
        models=[
            ModelRow(str(log["eval"]["model"]), n=int(results.get("completed_samples", 0) // epochs) or None)
        ],
        values=np.array([1 - means[scorer] if options.lower_is_better.get([_task(log)]) else means[scorer]]),
        metric=scorer,
        notes=(f"The scorer is '{scorer}'; --score chooses another.",),
    )
