"""Former names, which study/ imports."""

from toprung.difficulty.profile import RULE, measure_difficulty

__all__ = ["RULE", "measure_difficulty"]
