"""FORWARDED: these names live in `locate`."""

from toprung.datasets.locate import Datasets, one_dataset, references_of

__all__ = ["Datasets", "one_dataset", "references_of"]
