"""Test sizes and chance levels of well-known benchmarks, for inputs that give neither."""

import re
from dataclasses import dataclass

from toprung.files import words


@dataclass(frozen=True)
class Known:
    name: str
    n: int | None  # None where several splits go by the one name
    chance: float = 0.0


# Each is the split that results are usually reported on. After it come its other spellings.
_TABLE = [
    (Known("MNIST", 10_000, 0.1), "mnisthandwrittendigit"),
    (Known("Fashion-MNIST", 10_000, 0.1), "fashion fmnist"),
    (Known("KMNIST", 10_000, 0.1), ""),
    (Known("CIFAR-10", 10_000, 0.1), ""),
    (Known("CIFAR-100", 10_000, 0.01), ""),
    (Known("SVHN", 26_032, 0.196), "streetviewhousenumberssvhn streetviewhousenumbers"),
    (Known("STL-10", 8_000, 0.1), ""),
    (Known("ImageNet", 50_000, 0.001), "imagenet1k imagenetval imagenet1kval"),
    (Known("ImageNet-A", 7_500, 0.005), ""),
    (Known("ImageNet-R", 30_000, 0.005), ""),
    (Known("ImageNet-ReaL", 46_837, 0.001), ""),
    (Known("ImageNet-Sketch", 50_889, 0.001), "resultssketch"),
    (Known("ImageNetV2", 10_000, 0.001), "imagenetv2matchedfrequency"),
    (Known("MMLU", 14_042, 0.25), ""),
    (Known("MMLU-Pro", 12_032, 0.1), ""),
    (Known("GSM8K", 1_319), ""),
    (Known("MATH-500", 500), ""),
    (Known("MATH Lvl 5", 1_324), "mathhard"),
    (Known("HumanEval", 164), ""),
    (Known("HumanEval+", 164), ""),
    (Known("SWE-bench Verified", 500), ""),
    (Known("IFEval", 541), ""),
    (Known("GPQA", None, 0.25), ""),
    (Known("GPQA Diamond", 198, 0.25), ""),
    (Known("MuSR", 756, 0.344), ""),
    (Known("HellaSwag", 10_042, 0.25), ""),
    (Known("ARC-Challenge", 1_172, 0.25), "arcc"),
    (Known("ARC-Easy", 2_376, 0.25), "arce"),
    (Known("WinoGrande", 1_267, 0.5), ""),
    (Known("PIQA", 1_838, 0.5), ""),
    (Known("SciQ", 1_000, 0.25), ""),
    (Known("LogiQA", 651, 0.25), ""),
    (Known("BoolQ", 3_270, 0.622), ""),
    (Known("WSC", 104, 0.635), ""),
    (Known("LAMBADA", 5_153), "lambadaopenai"),
    (Known("TruthfulQA", 817), ""),
    (Known("Arena-Hard", 500), ""),
    # The Open LLM Leaderboard's own mixes of subtasks, known by its spelling of their columns.
    (Known("GPQA Raw", 1_192, 0.25), ""),
    (Known("BBH Raw", 5_761), ""),
]
_BY_KEY = {key: known for known, others in _TABLE for key in (words.key(known.name), *others.split())}
_FILLER = (words.GENERIC - words.LOSS - words.RATING - {"val"}) | {"leaderboard", "image", "recognition"}
_SETTING = re.compile(r"\d+[- ]?shot|top[- _]?[15]\b|pass@\d+|\d{8}")


def look_up(name: str) -> Known | None:
    """Only a name that is wholly a known one, save for words such as 'test accuracy', matches."""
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
