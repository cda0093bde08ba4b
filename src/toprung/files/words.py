"""What a header's words say about its column."""

import re
import unicodedata
from functools import lru_cache


def folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


@lru_cache(maxsize=4096)
def words(text: str) -> tuple[str, ...]:
    """A plus sign that ends a word is a word: HumanEval+ is not HumanEval."""
    spelled = re.sub(r"(?<=\w)\++(?![\w/-])", " plus ", text) if "+" in text else text
    return tuple(re.findall(r"[^\W_]+", folded(spelled)))


def loosely(name: str) -> str:
    """A benchmark's name without case, spaces and dashes: 'CIFAR-10' and 'cifar10' are the same."""
    return re.sub(r"[\s_-]+", "", folded(name))


def key(text: str) -> str:
    """A name without case, spaces or punctuation: 'Model Name' and 'model_name' are the same."""
    return "".join(words(text)) or text.strip()


def _list(text: str) -> tuple[str, ...]:
    return tuple(text.split())


# Whole headers, the likeliest first.
MODEL = _list(
    "evalname model modelname modelid models system method classifier algorithm architecture agent llm "
    "network checkpoint submission userid subjectid fullname name team run"
)
ITEM = _list(
    "item itemid exampleid questionid docid sampleid problemid instanceid taskid promptid imageid qid "
    "question example problem instance image"
)
MAYBE_ITEM = _list("id idx index sample")
BENCHMARK = _list("benchmark benchmarkid benchmarkname dataset datasetname task taskname testset eval")
METRIC = _list("metric metricname measure")
SCALE = _list("scale unit units")
SIZE = _list(
    "n nitems numitems items testsize testitems testsetsize ntest nsamples numsamples samples samplesize "
    "nquestions numquestions questions nexamples numexamples examples quantityoftestsamples testsamples"
)
CHANCE = _list("chance chancelevel randombaseline")
REPEAT = _list("sample sampleidx sampleindex epoch seed trial repeat attempt run rep")
PREDICTION = _list("prediction pred predicted predictedlabel predictedclass ypred predictions")
LABEL = _list("label truelabel ytrue target gold truth groundtruth labels class")

# Words within a header.
ERROR = frozenset(_list("error errors err wer cer"))
RATING = frozenset(_list("elo rating"))
LOSS = frozenset(_list("loss perplexity ppl nll mse rmse mae mape logloss bpb fid"))
OFTEN_BAD = frozenset(_list("fpr fnr eer ece brier hallucination toxicity regret"))
COUNT = frozenset(_list("correct solved resolved passed"))
PERCENT = frozenset(_list("percent percentage pct"))
SCORE = ERROR | frozenset(
    _list("score scores accuracy acc correct iscorrect top1 top5 f1 em exact pass pass1 passed value result")
    + _list("solved resolved success win winrate auc bleu")
)
# Words that say how a benchmark was scored, and nothing of which one it is.
GENERIC = SCORE | PERCENT | RATING | LOSS | frozenset(_list("test val top rate match norm is mean avg at"))
AVERAGE = frozenset(_list("average avg mean overall total median aggregate"))
DATE = frozenset(_list("date year month released published submitted timestamp created"))
NEVER_SCORE = frozenset(
    _list("std stdev stddev sd se sem stderr standard ci interval variance var lower upper diff delta rank")
    + _list("ranking crop unnamed target baseline")
)
# These mean no score on their own, but are also part of benchmarks' names, such as 'Code Generation'.
NO_SCORE_ALONE = frozenset(
    _list("generation context depth low high min max position place support len split")
)
SELDOM_SCORE = DATE | frozenset(
    _list("param params parameters parameter size img resolution res flops gflops macs gmacs tokens token")
    + _list("cost price usd latency time runtime seconds sec ms hours speed throughput fps memory mem gb mb")
    + _list("epoch epochs step steps seed lr batch layers width id idx index no version")
    + _list("votes likes hub downloads citations count num shots fewshot length temperature")
)
SETTING = frozenset(_list("decay dropout momentum gpu gpus window"))  # no score, but may name a model
NOT_A_NAME = AVERAGE | (NEVER_SCORE - {"baseline"}) | SELDOM_SCORE | NO_SCORE_ALONE  # of a model or an item
_ERRORS_AS_TOPIC = re.compile(r"errors?[\W_]*(detect|correct|identif|locali|analy|recover|handl)")


def is_generic(header: str) -> bool:
    return all(word in GENERIC or word.isdigit() for word in words(header))


def is_count(header: str) -> bool:
    """Whether a header is of the kind 'correct' or 'num_solved'."""
    said = set(words(header))
    return bool(said & COUNT) and said <= COUNT | {"n", "num", "number", "count"} and "%" not in header


def is_lower_better(text: str) -> bool:
    """An arrow decides. Else errors and losses are, but not a task such as 'error detection'."""
    if "\u2191" in text or "\u2193" in text:
        return "\u2193" in text
    return bool(set(words(_ERRORS_AS_TOPIC.sub(" ", folded(text)))) & (ERROR | LOSS))
