import torch
from hypothesis import given
from hypothesis import strategies as st

from toprung.store.record import Epoch
from toprung.store.spec import Settings
from toprung.training.schedules import Timeline, best_epoch, build_schedule, is_finished

SETTINGS = Settings(batch_size=64, learning_rate=0.001, patience=5, metric="accuracy", precision="fp32")


def log(values):
    blank = dict.fromkeys(Epoch.model_fields, 0)
    return [Epoch(**blank | {"val_loss": value, "val_score": value, "steps": 10}) for value in values]


def next_learning_rate(epochs, settings):
    return settings.learning_rate * build_schedule(Timeline(epochs, 1000), settings)(0)


@given(st.lists(st.integers(0, 6), max_size=25))
def test_the_learning_rate_is_that_of_torchs_plateau_scheduler(losses):
    optimiser = torch.optim.SGD([torch.zeros(1)], lr=0.001)
    scheduler = torch.optim.lr_scheduler.ReduceLROnPlateau(
        optimiser, factor=0.5, patience=2, threshold=0, eps=0
    )
    for loss in losses:
        scheduler.step(loss)
    assert next_learning_rate(log(losses), SETTINGS) == optimiser.param_groups[0]["lr"]


def test_a_stage_stops_five_epochs_after_its_best_and_a_tie_is_no_gain():
    scores = [1, 3, 2, 3, 3, 2, 1]
    assert best_epoch(log(scores)) == 2
    assert not is_finished(log(scores[:6]), SETTINGS, 30, None)
    assert is_finished(log(scores), SETTINGS, 30, None)
    assert not is_finished(log(scores), SETTINGS.model_copy(update={"patience": 0}), 30, None)


def test_frozen_epochs_use_up_neither_patience_nor_the_learning_rate():
    frozen = SETTINGS.model_copy(update={"freeze_epochs": 6})
    assert not is_finished(log([1] * 10), frozen, 30, None)
    assert is_finished(log([1] * 11), frozen, 30, None)
    assert next_learning_rate(log([1] * 6), frozen) == 0.001
