"""Tell whether a table's models go down the side or across the top."""

import re
from collections.abc import Sequence

from toprung.files import words
from toprung.scores.known import known_benchmark
from toprung.scores.tables.sheet import Sheet

# Families of well-known models, or a number of parameters such as 7b.
_MODEL_NAME = re.compile(
    r"gpt|claude|llama|qwen|gemini|gemma|m[io]n?i?[sx]tral|deepseek|internlm|internvl|llava|glm|grok|pythia|olmo|"
    r"falcon|vicuna|resnet|efficientnet|convnext|mobilenet|densenet|lenet|xgboost|bert(?!.?score)|"
    r"(?<![a-z0-9])(o[134]|t5|phi|vit|vgg|yi|opus|sonnet|haiku|ours|baseline|model|\d+(\.\d+)?b)(?![a-z])"
)
_TOPICS = frozenset(words.CATEGORY) | {"language", "lang", "suite", "scenario", "capability", "skill"}
_SETTINGS = words.SELDOM_SCORE | words.SETTING | {"learning", "rate", "weight"}


def _like_models(names: Sequence[str]) -> float:
    return sum(_MODEL_NAME.search(name.lower()) is not None for name in names) / max(1, len(names))


def _like_benchmarks(names: Sequence[str]) -> float:
    return sum(known_benchmark(name) is not None for name in names) / max(1, len(names))


def lists_benchmarks(sheet: Sheet, column: int) -> bool:
    """Whether at least half of a column's names are those of well-known benchmarks."""
    return _like_benchmarks(sheet.distinct(column)[0][:50]) >= 0.5


def role_of_side(sheet: Sheet, column: int, headers: Sequence[str]) -> str | None:
    """What a column of names holds: "model", "benchmark", "metric" or "setting". None if nothing shows it.

    `headers` are those of the table's columns of numbers.
    """
    names, header = sheet.distinct(column)[0][:50], words.key(sheet.headers[column])
    if lists_benchmarks(sheet, column):
        return "benchmark"
    if 2 * sum(map(words.is_metric, names)) > len(names):
        return "metric"
    if 2 * sum(set(words.words(name)) <= _SETTINGS for name in names) > len(names) or (
        len(names) == 1 < len(sheet) and not any(sheet.headers)
    ):
        return "setting"  # a configuration or a log
    if _like_benchmarks(headers) or any(map(words.is_metric, headers)) or "model" in header:
        return "model"
    if len(headers) > 1 and _like_models(headers) >= 0.5 and not _like_models(names):
        return "benchmark"
    if _like_models(names) > _like_models(headers):
        return "model"
    return "benchmark" if header in _TOPICS and len(headers) > 1 else None
