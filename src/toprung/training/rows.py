"""Old import path."""

from toprung.training.sampling import batch_edges, stage_rows

__all__ = ["batch_edges", "stage_rows"]
