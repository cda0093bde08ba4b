"""Test sizes and chance levels of well-known benchmarks, for inputs that give neither."""

import re
from dataclasses import dataclass

from toprung.files import words


@dataclass(frozen=True)
class KnownBenchmark:
    name: str
    n: int | None  # None where several splits share the name
    chance: float = 0.0


# The size is that of the split on which results are usually reported. The string holds other spellings.
_TABLE = [
    (KnownBenchmark("MNIST", 10_000, 0.1), "mnisthandwrittendigit"),
    (KnownBenchmark("Fashion-MNIST", 10_000, 0.1), "fashion fmnist"),
    (KnownBenchmark("KMNIST", 10_000, 0.1), ""),
    (KnownBenchmark("CIFAR-10", 10_000, 0.1), ""),
    (KnownBenchmark("CIFAR-100", 10_000, 0.01), ""),
    (KnownBenchmark("SVHN", 26_032, 0.196), "streetviewhousenumberssvhn streetviewhousenumbers"),
    (KnownBenchmark("STL-10", 8_000, 0.1), ""),
    (KnownBenchmark("ImageNet", 50_000, 0.001), "imagenet1k imagenetval imagenet1kval"),
    (KnownBenchmark("ImageNet-A", 7_500, 0.005), ""),
    (KnownBenchmark("ImageNet-R", 30_000, 0.005), ""),
    (KnownBenchmark("ImageNet-ReaL", 46_837, 0.001), ""),
    (KnownBenchmark("ImageNet-Sketch", 50_889, 0.001), "resultssketch"),
    (KnownBenchmark("ImageNetV2", 10_000, 0.001), "imagenetv2matchedfrequency"),
    (KnownBenchmark("MMLU", 14_042, 0.25), ""),
    (KnownBenchmark("MMLU-Pro", 12_032, 0.1), ""),
    (KnownBenchmark("GSM8K", 1_319), ""),
    (KnownBenchmark("MATH-500", 500), ""),
    (KnownBenchmark("MATH Lvl 5", 1_324), "mathhard"),
    (KnownBenchmark("HumanEval", 164), ""),
    (KnownBenchmark("HumanEval+", 164), ""),
    (KnownBenchmark("SWE-bench Verified", 500), ""),
    (KnownBenchmark("IFEval", 541), ""),
    (KnownBenchmark("GPQA", None, 0.25), ""),
    (KnownBenchmark("GPQA Extended", 546, 0.25), ""),
    (KnownBenchmark("GPQA Main", 448, 0.25), ""),
    (KnownBenchmark("GPQA Diamond", 198, 0.25), ""),
    (KnownBenchmark("MuSR", 756, 0.344), ""),
    (KnownBenchmark("HellaSwag", 10_042, 0.25), ""),
    (KnownBenchmark("ARC-Challenge", 1_172, 0.25), "arcc"),
    (KnownBenchmark("ARC-Easy", 2_376, 0.25), "arce"),
    (KnownBenchmark("WinoGrande", 1_267, 0.5), ""),
    (KnownBenchmark("PIQA", 1_838, 0.5), ""),
    (KnownBenchmark("SciQ", 1_000, 0.25), ""),
    (KnownBenchmark("LogiQA", 651, 0.25), ""),
    (KnownBenchmark("BoolQ", 3_270, 0.622), ""),
    (KnownBenchmark("WSC", 104, 0.635), ""),
    (KnownBenchmark("LAMBADA", 5_153), "lambadaopenai"),
    (KnownBenchmark("TruthfulQA", 817), ""),
    (KnownBenchmark("Arena-Hard", 500), ""),
    # The Open LLM Leaderboard's own mixes of subtasks, known by its spelling of their columns.
    # It pools 1,192 answers, but diamond lies within main, and main within extended.
    (KnownBenchmark("GPQA Raw", 546, 0.25), ""),
    (KnownBenchmark("BBH Raw", 5_761), ""),
]
_BY_KEY = {key: known for known, others in _TABLE for key in (words.key(known.name), *others.split())}
_FILLER = (words.GENERIC - words.LOSS - words.RATING - {"val"}) | {"leaderboard", "image", "recognition"}
_SETTING = re.compile(r"\d+[- ]?shot|top[- _]?[15]\b|pass@\d+|\d{8}")


def known_benchmark(name: str) -> KnownBenchmark | None:
    """The benchmark of that name, ignoring words such as 'test accuracy'. Part of a name is no match."""
    key = "".join(word for word in words.words(_SETTING.sub(" ", name.lower())) if word not in _FILLER)
    return _BY_KEY.get(key) or _BY_KEY.get(key.replace("results", "").removesuffix("raw"))


# The size of each MMLU subject's test split, for logs that do not state it.
MMLU_SUBJECTS = {
    "abstract_algebra": 100,
    "anatomy": 135,
    "astronomy": 152,
    "business_ethics": 100,
    "clinical_knowledge": 265,
    "college_biology": 144,
    "college_chemistry": 100,
    "college_computer_science": 100,
    "college_mathematics": 100,
    "college_medicine": 173,
    "college_physics": 102,
    "computer_security": 100,
    "conceptual_physics": 235,
    "econometrics": 114,
    "electrical_engineering": 145,
    "elementary_mathematics": 378,
    "formal_logic": 126,
    "global_facts": 100,
    "high_school_biology": 310,
    "high_school_chemistry": 203,
    "high_school_computer_science": 100,
    "high_school_european_history": 165,
    "high_school_geography": 198,
    "high_school_government_and_politics": 193,
    "high_school_macroeconomics": 390,
    "high_school_mathematics": 270,
    "high_school_microeconomics": 238,
    "high_school_physics": 151,
    "high_school_psychology": 545,
    "high_school_statistics": 216,
    "high_school_us_history": 204,
    "high_school_world_history": 237,
    "human_aging": 223,
    "human_sexuality": 131,
    "international_law": 121,
    "jurisprudence": 108,
    "logical_fallacies": 163,
    "machine_learning": 112,
    "management": 103,
    "marketing": 234,
    "medical_genetics": 100,
    "miscellaneous": 783,
    "moral_disputes": 346,
    "moral_scenarios": 895,
    "nutrition": 306,
    "philosophy": 311,
    "prehistory": 324,
    "professional_accounting": 282,
    "professional_law": 1534,
    "professional_medicine": 272,
    "professional_psychology": 612,
    "public_relations": 110,
    "security_studies": 245,
    "sociology": 201,
    "us_foreign_policy": 100,
    "virology": 166,
    "world_religions": 171,
}
