"""Old import path."""

from toprung.training.stage import seconds_per_image

__all__ = ["seconds_per_image"]
