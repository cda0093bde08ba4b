"""Inspect's scores: which scorer is the headline, what a grade is worth, and how epochs are reduced."""

import math
import re
import statistics
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from toprung.errors import suggest
from toprung.scores.raw import NoScoresError
from toprung.scores.readers.harness import is_number, object_at
from toprung.stats.proportions import pass_at_k

Reducer = Callable[[list[float]], float]
GRADES = {"C": 1.0, "P": 0.5, "I": 0.0, "N": 0.0}  # correct, partial, incorrect, no answer
_MEANS = ("accuracy", "mean", "all")  # "all" is the total of a grouped metric
_SPREAD = re.compile(r"stderr|(^|_)(std|var|ci)\d*(_|$)")


@dataclass(frozen=True)
class Total:
    """One entry of a log's `results.scores`."""

    name: str  # "scorer", or "scorer/key" where one scorer gives several scores
    reducer: str | None
    metrics: dict[str, float]  # without standard errors and the like; the headline is first
    cluster_by: str | None
    scored: int | None

    @property
    def mean(self) -> float | None:
        """The mean of the samples' scores, if the log gives it."""
        return next((self.metrics[name] for name in _MEANS if name in self.metrics), None)


def totals_of(log: dict[str, Any]) -> list[Total]:
    """The log's totals, its headline first."""
    results = object_at(log, "results")
    scores = results.get("scores") or []
    if not scores and "scorer" in results:  # the first layout of logs
        scores = [results["scorer"] | {"metrics": results.get("metrics") or {}}]
    headline = object_at(results, "headline") or object_at(log, "eval", "headline_metric")

    def is_headline(score: dict[str, Any]) -> bool:
        fields = {"scorer": "scorer", "score": "name", "reducer": "reducer"}
        has_metric = headline.get("metric") in (None, *score["metrics"])
        return has_metric and all(headline.get(key) in (None, score.get(own)) for key, own in fields.items())

    totals = []
    for score in sorted(scores, key=lambda score: not is_headline(score)):
        name, scorer, metrics = str(score["name"]), score.get("scorer"), score["metrics"]
        order = sorted(metrics, key=lambda key: (key != headline.get("metric"), key != "all"))
        values = {key: metrics[key]["value"] for key in order if not _SPREAD.search(key)}
        clusters = (object_at(each, "params").get("cluster") for each in metrics.values())
        totals.append(
            Total(
                name if scorer in (None, name) else f"{scorer}/{name}",
                score.get("reducer"),
                {key: float(value) for key, value in values.items() if is_number(value)},
                next((str(each) for each in clusters if each), None),
                score.get("scored_samples"),
            )
        )
    return totals


def flat_scores(scores: dict[str, Any]) -> dict[str, Any]:
    """The values of a sample's scores by scorer, or by "scorer/key" where one scorer gives several."""
    flat: dict[str, Any] = {}
    for scorer, score in scores.items():
        value = score["value"]
        flat |= {f"{scorer}/{k}": v for k, v in value.items()} if isinstance(value, dict) else {scorer: value}
    return flat


def choose_scorer(label: str, offered: list[str], wanted: tuple[str, ...], totals: list[Total]) -> str:
    """The first of `offered` that --score names, or else the log's headline."""
    if not offered:
        raise NoScoresError(f"{label}: the log holds no scores. Run `inspect score` on it.")
    own = [
        name
        for total in totals
        for name in (*(f"{total.name}/{metric}" for metric in total.metrics), total.name)
    ]
    for each in wanted or (*own, offered[0]):
        for name in sorted(offered, key=lambda name: (name != each, name not in own)):
            if each in (name, *name.split("/")):
                return name
    raise NoScoresError(f"{label}: it has no scorer '{wanted[0]}'. {suggest(wanted[0], offered)}")


def reducer_named(name: str) -> Reducer | None:
    """What turns the scores of a sample's epochs into one. None for a reducer that Inspect does not ship."""
    plain: dict[str, Reducer] = {
        "median": statistics.median,
        "mode": statistics.mode,
        "majority": _majority,
        "max": max,
        "min": min,
    }
    if not (found := re.fullmatch(r"(at_least|pass_at|pass_k)_(\d{1,6})", name)):
        return plain.get(name)
    kind, k = found[1], int(found[2])

    def reduce(scores: list[float]) -> float:
        total, right = len(scores), sum(score >= 1 for score in scores)
        if kind == "at_least":
            return float(right >= k)
        if total < k:
            return math.nan
        if kind == "pass_k":
            return math.comb(right, k) / math.comb(total, k)
        return float(pass_at_k(total, right, k))

    return reduce


def _majority(scores: list[float]) -> float:
    score, count = Counter(scores).most_common(1)[0]
    return score if 2 * count > len(scores) else math.nan
