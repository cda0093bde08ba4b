"""FORWARDED: these names live in `corruptions`."""

from toprung.datasets.corruptions import MOST_HIDDEN, MOST_LOST, MOST_PIECES
from toprung.datasets.corruptions import CorruptionContext as Scene
from toprung.datasets.corruptions import rotate as turn

__all__ = ["MOST_HIDDEN", "MOST_LOST", "MOST_PIECES", "Scene", "turn"]
