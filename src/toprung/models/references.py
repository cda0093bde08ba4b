"""Old import path."""

from toprung.models import TIMM, model_name, with_file

__all__ = ["TIMM", "model_name", "with_file"]
