"""What the names of a JSON document's fields say: a score, a model, or a run's settings and bookkeeping."""

import re
from functools import lru_cache

from toprung.files import words
from toprung.scores.known import known_benchmark

WRAPPERS = frozenset({"scores", "results", "metrics", "benchmarks", "evals", "data"})
# 'name' and 'run' may name anything, so they are taken for models only beside a score.
MODEL_KEYS = frozenset(words.MODEL) - {"name", "fullname", "run", "userid", "subjectid", "network"}
SETTINGS = frozenset(
    words.words(
        "config configs configuration args arguments params parameters hyperparameters hparams settings "
        "options metadata meta info usage env environment versions timing"
    )
)
_METRICS = (words.SCORE - {"value", "result", "em", "err", "errors"}) | words.RATING
_METRICS |= frozenset(
    words.words(
        "precision recall loss perplexity rouge rouge1 rouge2 rougel rougelsum meteor cider chrf mcc auroc "
        "ap ap50 ap75 map iou miou ndcg mrr spearman pearson faithfulness relevancy"
    )
)
_BOUNDS = frozenset(words.words("max min threshold weight smoothing scale penalty coef possible ceiling"))
# A table would take these for scores, though it knows to pass over the rest of `_BOOKKEEPING`.
_KNOBS = _BOUNDS | frozenset(
    words.words("alpha beta gamma eps epsilon ratio prob dim heads workers limit warmup instances duration")
)
_BOOKKEEPING = (words.NEVER_SCORE - {"baseline", "standard"}) | words.SELDOM_SCORE | words.SETTING
_BOOKKEEPING |= {"samples", "examples"}
_TALLIES = frozenset(("total", "failed", "skipped", "wrong", "incorrect", "count"))
_TASK = re.compile(r"[a-z]qa\b|bench|\b(cola|sst2|mrpc|qqp|mnli|qnli|rte|stsb|wnli)\b")
_NUMBERED_PART = re.compile(r"(|fold|seed|class|label|split)[\W_]*\d{1,3}")
_PARTS = frozenset(words.words("train training val valid validation dev test eval macro micro weighted"))


@lru_cache(maxsize=4096)
def is_score(name: str) -> bool:
    """Whether a field is named after a metric or a well-known benchmark. 'max_score' is neither."""
    found = set(words.words(name))
    is_metric = found & _METRICS or words.key(name) == "em"
    return bool(known_benchmark(name) or (is_metric and not found & (_KNOBS | words.NEVER_SCORE)))


def is_knob(name: str) -> bool:
    """Whether a field is a setting or a bound whose value could pass for a score."""
    is_sampling = words.key(name).endswith(("topp", "topk"))
    return not is_score(name) and (is_sampling or not _KNOBS.isdisjoint(words.words(name)))


def is_bookkeeping(name: str) -> bool:
    """Whether a field holds a size, a time, a setting or the like."""
    is_listed = words.key(name) in words.SIZE or not _BOOKKEEPING.isdisjoint(words.words(name))
    return not is_score(name) and (is_listed or is_knob(name) or words.key(name) in ("learningrate", "nshot"))


def is_section(name: str) -> bool:
    """Whether a key heads a part of one run's report, such as 'config', 'test' or 'macro avg'."""
    found = set(words.words(name))
    is_part = bool(found & _PARTS) and found <= _PARTS | words.AVERAGE | WRAPPERS | {"set"}
    return is_part or words.key(name) in SETTINGS | WRAPPERS | {"summary", "stats"}


def could_be_models(names: list[str]) -> bool:
    """Whether an object's keys could be models or items, rather than the names of its fields."""
    sample = names[:200]
    fields = [
        name
        for name in sample
        if (words.is_generic(name) and not name.isdigit())
        or name.lower() in _TALLIES | _METRICS
        or ((is_score(name) or is_bookkeeping(name)) and not re.search(r"\d", name))
    ]
    return 2 * len(fields) < len(sample) and not any(map(is_section, sample))


def are_parts_of_a_run(names: list[str]) -> bool:
    """Whether keys are more likely one model's tasks, folds, seeds or classes than several models."""
    sample = [name.lower() for name in names[:200]]
    tasks = sum(bool(_TASK.search(name.replace("_", " "))) for name in sample)
    return tasks >= max(2, len(sample) / 5) or all(map(_NUMBERED_PART.fullmatch, sample))
