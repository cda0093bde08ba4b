"""Old import path."""

from toprung.training.stage import score_stage

__all__ = ["score_stage"]
