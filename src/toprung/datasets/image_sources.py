"""FORWARDED: this name lives in `locate`."""

from toprung.datasets.locate import holds_images

__all__ = ["holds_images"]
