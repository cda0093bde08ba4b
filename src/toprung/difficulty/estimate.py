"""Former names, which design/ladder/probe.py imports."""

from toprung.stats.weighted import sample_weights as image_weights
from toprung.stats.weighted import weighted_rate as rate

__all__ = ["image_weights", "rate"]
