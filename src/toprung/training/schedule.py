"""Old import path."""

from collections.abc import Sequence

from toprung.store.record import Epoch
from toprung.store.spec import Settings
from toprung.training.schedules import Timeline, plateau


def next_learning_rate(epochs: Sequence[Epoch], settings: Settings, growing_epochs: int) -> float:
    return settings.learning_rate * plateau(0, Timeline(epochs, 0, growing_epochs), settings)
