"""What the names of a JSON document's fields say: a score, a model, or a run's settings and bookkeeping."""

import re
from functools import lru_cache

from toprung.files import words
from toprung.scores.known import MMLU_SUBJECTS, known_benchmark
from toprung.scores.tables.orientation import role_of_side
from toprung.scores.tables.sheet import sheet_from_rows

KEYS_AS_MODELS = "Each key of the JSON is read as a model."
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
_OF_KNOBS = _KNOBS | _BOOKKEEPING | _METRICS | words.NO_SCORE_ALONE
_OF_KNOBS |= set(words.words("new seq grad norm lora adam label input output points value train test eval"))
_KNOB_ENDING = re.compile(r"(top_?[pk]|threshold|smoothing|penalty|coef|eps|epsilon|workers|heads|_dim)$")
_LIKE_A_KNOB = re.compile(r"^(max|min)_|_(ratio|weight|prob|scale|limit)$")
_TALLIES = frozenset(("total", "failed", "skipped", "wrong", "incorrect", "count"))
_TASK = re.compile(r"[a-z]qa\b|bench|\b(cola|sst2|mrpc|qqp|mnli|qnli|rte|stsb|wnli)\b")
_NUMBERED_PART = re.compile(r"(|fold|seed|class|label|split)[\W_]*\d{1,3}")
_PARTS = frozenset(words.words("train training val valid validation dev test eval macro micro weighted"))


@lru_cache(maxsize=4096)
def is_score(name: str) -> bool:
    """Whether a field is named after a metric or a well-known benchmark. 'max_score' is neither."""
    found = set(words.words(name))
    is_metric = found & _METRICS or words.key(name) == "em"
    return bool(known_benchmark(name) or (is_metric and not found & words.NEVER_SCORE and not is_knob(name)))


def is_knob(name: str) -> bool:
    """Whether a field is a setting or a bound that could pass for a score. 'Max Cut' is neither."""
    found = set(words.words(name))
    return bool((found & _KNOBS and found <= _OF_KNOBS) or _KNOB_ENDING.search(name))


def is_bookkeeping(name: str) -> bool:
    """Whether a field holds a size, a time, a setting or the like."""
    is_listed = words.key(name) in (*words.SIZE, "learningrate", "nshot")
    return not is_score(name) and bool(is_listed or is_knob(name) or _BOOKKEEPING & set(words.words(name)))


def is_section(name: str) -> bool:
    """Whether a key heads a part of one run's report, such as 'config', 'test' or 'macro avg'."""
    found = set(words.words(name))
    is_part = bool(found & _PARTS) and found <= _PARTS | words.AVERAGE | WRAPPERS | {"set"}
    return is_part or words.key(name) in SETTINGS | WRAPPERS | {"summary", "stats"}


def could_be_models(names: list[str], *, hold_objects: bool = False) -> bool:
    """Whether an object's keys could be models or items, rather than the names of its fields.

    A key that holds an object is no setting, even if it is called 'alpha'.
    """

    def is_setting(name: str) -> bool:
        return is_bookkeeping(name) or _LIKE_A_KNOB.search(name) is not None

    sample = names[:200]
    fields = [
        name
        for name in sample
        if (words.is_generic(name) and not name.isdigit())
        or name.lower() in _TALLIES | _METRICS
        or ((is_score(name) or (is_setting(name) and not hold_objects)) and not re.search(r"\d", name))
    ]
    return 2 * len(fields) < len(sample) and not any(map(is_section, sample))


def role_of_keys(outer: list[str], inner: list[str]) -> str | None:
    """What `outer` would be down the side of a table with `inner` across the top; see `role_of_side`."""
    side = sheet_from_rows("", [["key"], *([name.strip() or "_"] for name in outer[:50])], header_number=0)
    return role_of_side(side, 0, inner[:50])


def are_parts_of_a_run(names: list[str]) -> bool:
    """Whether keys are more likely one model's tasks, folds, seeds or classes than several models."""
    sample = [name.lower() for name in names[:200]]
    tasks = sum(bool(_TASK.search(name.replace("_", " "))) or name in MMLU_SUBJECTS for name in sample)
    return tasks >= max(2, len(sample) / 5) or all(map(_NUMBERED_PART.fullmatch, sample))
