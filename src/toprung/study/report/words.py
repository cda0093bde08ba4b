"""The words that a study's sentences, tables and charts share."""

from toprung.render.tables import points
from toprung.study.regimes import CONTROLS, CURRICULUM, DIRECT, PACED
from toprung.study.results import Results


def regime_phrase(regime: str) -> str:
    if regime in CONTROLS:
        return f"the {regime} control"
    phrases = {DIRECT: "direct training", CURRICULUM: "the curriculum", PACED: "paced training"}
    return phrases.get(regime, f"the curriculum {regime}")


def metric_name(results: Results) -> str:
    return results.plan.metric.replace("_", " ")


def bracket(low: float | None, high: float | None) -> str:
    return "" if low is None or high is None else f" (95% interval {points(low)} to {points(high)})"
