import hashlib
import logging

import numpy as np
import pytest
import safetensors.torch
import torch
from study_kit import ladder, outcome, plan_job, small_study, train_here, write_bars
from torch.nn import functional as F

from toprung.errors import WorkError
from toprung.store.stages import CHECKPOINT, WEIGHTS, attempt_files, read_predictions, whole_record
from toprung.study.load import StudyResults
from toprung.training import fast
from toprung.training.stage import train_stage
from toprung.training.weights import starting_model

NOISY_MODEL = """
import random
from torch import nn

class Net(nn.Sequential):
    def __init__(self, num_classes):
        super().__init__(nn.Conv2d(3, 32, 3, 4), nn.BatchNorm2d(32), nn.ReLU(),
                         nn.Conv2d(32, 8, 3, padding=1), nn.Flatten(), nn.Dropout(0.3),
                         nn.Linear(128, num_classes))

    def forward(self, x):
        return super().forward(x + random.random() / 9 if self.training else x)
"""


class Stop(Exception):
    pass


def stop(epochs):
    raise Stop


def weights_of(results, stage):
    return safetensors.torch.load_file(results.store / stage / WEIGHTS)


@pytest.fixture
def noisy(tmp_path):
    (tmp_path / "net.py").write_text(NOISY_MODEL, encoding="utf-8")
    data = write_bars(tmp_path / "hard.npz", noise=250, channels=3)
    recipe = {"epochs": 40, "patience": 9, "learning_rate": 0.02, "crop": 1, "flip": True}
    return small_study([data], models=[f"{tmp_path / 'net.py'}:Net"], regimes=["direct"], recipe=recipe)


def test_stopped_after_every_epoch_a_stage_ends_as_an_unbroken_one(tmp_path, noisy):
    unbroken = train_here(noisy, tmp_path / "unbroken")
    ((stage, record),) = unbroken.records.items()
    assert record.best_epoch < len(record.epochs) < 40, "the case must stop early"
    assert record.epochs[-1].learning_rate < 0.02, "the case must meet a plateau"

    job = plan_job(noisy, tmp_path / "broken")
    task = job.task(stage, job.slots[0])
    for number, _ in enumerate(record.epochs):
        with pytest.raises(Stop):
            train_stage(task.model_copy(update={"threads": 2 if number else 1}), stop)
    assert len(attempt_files(job.store, stage, CHECKPOINT)) == 1
    resumed = train_here(noisy, tmp_path / "broken")
    assert outcome(resumed) == outcome(unbroken)
    assert resumed.records[stage].environment.threads == 1
    assert not attempt_files(job.store, stage, CHECKPOINT)


def test_an_older_checkpoint_without_the_optimisers_structure_resumes(tmp_path, noisy):
    job = plan_job(noisy, tmp_path / "broken", epochs=3)
    (stage,) = job.plan.stages
    task, trained = job.task(stage, job.slots[0]), []
    with pytest.raises(Stop):
        train_stage(task, stop)
    (checkpoint,) = attempt_files(job.store, stage, CHECKPOINT)
    tensors = safetensors.torch.load(checkpoint.read_bytes()[:-32])
    del tensors["optimiser"]
    assert {f"state/adam.6.bias.{key}" for key in ("mean", "square", "step")} < tensors.keys()
    content = safetensors.torch.save(tensors)
    checkpoint.write_bytes(content + hashlib.sha256(content).digest())
    train_stage(task, lambda epochs: trained.append(len(epochs)))
    assert trained == [2, 3]
    resumed, unbroken = (train_here(noisy, tmp_path / out, epochs=3) for out in ("broken", "unbroken"))
    assert outcome(resumed) == outcome(unbroken)


def test_a_damaged_checkpoint_is_named_and_its_epochs_are_trained_again(tmp_path, noisy, caplog):
    job = plan_job(noisy, tmp_path / "broken")
    (stage,) = job.plan.stages
    with pytest.raises(Stop):
        train_stage(job.task(stage, job.slots[0]), stop)
    (checkpoint,) = attempt_files(job.store, stage, CHECKPOINT)
    content = bytearray(checkpoint.read_bytes())
    content[len(content) // 2] ^= 1
    checkpoint.write_bytes(content)
    with caplog.at_level(logging.WARNING):
        assert outcome(train_here(noisy, tmp_path / "broken")) == outcome(
            train_here(noisy, tmp_path / "unbroken")
        )
    assert f"{checkpoint} is damaged" in caplog.text


def test_a_checkpoint_whose_weights_lie_in_another_order_is_not_resumed(tmp_path, monkeypatch):
    # At this size a GPU's layers and a processor's hold weights of the same names and shapes.
    recipe = {"epochs": 2, "image_size": 36}
    study = small_study(
        [write_bars(tmp_path / "b.npz")], models=["simplecnn"], regimes=["direct"], recipe=recipe
    )
    job = plan_job(study, tmp_path / "out")
    (stage,) = job.plan.stages
    task, rewrite, trained = job.task(stage, job.slots[0]), fast.rewrite, []
    with monkeypatch.context() as patch, pytest.raises(Stop):
        patch.setattr(fast, "rewrite", lambda *args, **how: rewrite(*args, **how | {"cpu_precision": None}))
        train_stage(task, stop)
    train_stage(task, lambda epochs: trained.append(len(epochs)))
    assert trained == [1, 2]


def test_of_two_attempts_at_one_stage_the_first_to_finish_wins(tmp_path, noisy):
    job = plan_job(noisy, tmp_path / "out")
    (stage,) = job.plan.stages
    task, winners = job.task(stage, job.slots[0]), []

    def overtake(epochs):
        train_stage(task)
        winners.append(whole_record(job.store, stage))

    train_stage(task, overtake)
    assert winners == [whole_record(job.store, stage)]


def test_the_test_split_decides_nothing(tmp_path, noisy):
    arrays = dict(np.load(noisy["datasets"][0]))
    arrays |= {
        "test_images": 255 - arrays["test_images"][:31],
        "test_labels": arrays["test_labels"][::-1][:31],
    }
    np.savez(tmp_path / "other.npz", **arrays)
    (first,) = outcome(train_here(noisy, tmp_path / "a")).values()
    (second,) = outcome(train_here(noisy | {"datasets": [tmp_path / "other.npz"]}, tmp_path / "b")).values()
    assert first[0] != second[0]
    assert (first[0][WEIGHTS], *first[1:]) == (second[0][WEIGHTS], *second[1:])


def test_the_weights_kept_are_those_of_the_best_epoch(tmp_path, noisy):
    results = train_here(noisy, tmp_path / "whole")
    ((_, record),) = results.records.items()
    (cut,) = train_here(noisy, tmp_path / "cut", epochs=record.best_epoch).records.values()
    assert record.best_epoch < len(record.epochs)
    assert cut.files == record.files


def test_saved_resnet18_weights_give_the_same_predictions_in_the_stock_model(tmp_path):
    # 33 images are left to train on, so the last batch would hold one, on 1 x 1 maps under BatchNorm.
    path = write_bars(tmp_path / "bars.npz", train=41, test=17, size=32, channels=3)
    study = small_study(
        [path], models=["resnet18"], regimes=["direct"], recipe={"epochs": 1, "image_size": 32}
    )
    results = train_here(study, tmp_path / "out")
    assert (results.plan.datasets[0].train_items, results.runs[0].steps) == (33, 2)
    public, arrays = StudyResults(results), np.load(path)
    mean, std = map(torch.tensor, public.normalisation())
    with torch.no_grad():
        logits = public.model("resnet18")(
            ((torch.tensor(arrays["test_images"]) / 255 - mean) / std).permute(0, 3, 1, 2)
        )
    stored = read_predictions(results.store, results.runs[0].stage)
    assert logits.argmax(dim=1).tolist() == stored.predicted.tolist()
    losses = F.cross_entropy(logits, torch.tensor(arrays["test_labels"]), reduction="none")
    np.testing.assert_allclose(losses, stored.losses, rtol=1e-3, atol=1e-4)


def test_a_loss_of_nan_fails_the_stage(tmp_path):
    study = small_study([write_bars(tmp_path / "bars.npz")], recipe={"learning_rate": 1e30})
    with pytest.raises(WorkError, match="NaN or infinity in epoch 1"):
        train_here(study, tmp_path / "out")


@pytest.mark.parametrize("head", ["keep", "reset"])
def test_a_stage_starts_from_its_parents_weights_and_keeps_the_head_where_it_can(tmp_path, head):
    results = train_here(
        small_study(ladder(tmp_path), regimes=["curriculum"], recipe={"head": head}), tmp_path / "out"
    )
    first, second, third = (results.records[run.stage] for run in results.runs)
    assert (second.started_from, third.started_from) == (first.files[WEIGHTS], second.files[WEIGHTS])
    assert third.spec.settings.head == "reset"
    began, handed = (
        starting_model("mlp", second.spec, results.store)[0].state_dict(),
        weights_of(results, first.spec.id),
    )
    changed = {name for name in handed if not torch.equal(began[name], handed[name])}
    assert changed == (set() if head == "keep" else {"fc.weight", "fc.bias"})
    first_head = starting_model("mlp", first.spec, results.store)[0].fc.weight
    assert not torch.equal(began["fc.weight"], first_head)


def test_shrink_and_perturb_scales_the_weights_and_adds_fresh_ones(tmp_path):
    study = small_study(ladder(tmp_path)[:2], regimes=["curriculum"], recipe={"shrink": 0.4, "perturb": 0.1})
    results = train_here(study, tmp_path / "out")
    first, second = (results.records[run.stage].spec for run in results.runs)
    began = starting_model("mlp", second, results.store)[0].fc1.weight
    noise = (began - 0.4 * weights_of(results, first.id)["fc1.weight"]) / 0.1
    bound = 1 / np.sqrt(3 * 16 * 16)  # nn.Linear draws evenly within it
    assert noise.abs().max().item() == pytest.approx(bound, rel=0.01)
    assert noise.std().item() == pytest.approx(bound / np.sqrt(3), rel=0.02)
    original = starting_model("mlp", first, results.store)[0].fc1.weight
    assert abs(torch.corrcoef(torch.stack([noise.flatten(), original.flatten()]))[0, 1]) < 0.02


def test_frozen_epochs_train_the_head_alone(tmp_path, noisy):
    study = small_study(
        ladder(tmp_path)[:2], models=noisy["models"], regimes=["curriculum"], recipe={"freeze_epochs": 2}
    )
    results = train_here(study, tmp_path / "out")
    first, second = (weights_of(results, run.stage) for run in results.runs)
    assert {name for name in first if not torch.equal(first[name], second[name])} == {"6.weight", "6.bias"}
    assert results.records[results.runs[0].stage].spec.settings.freeze_epochs == 0


def test_bf16_trains_and_is_recorded(tmp_path):
    study = small_study(
        [write_bars(tmp_path / "bars.npz")], models=["simplecnn"], recipe={"precision": "bf16", "epochs": 4}
    )
    results = train_here(study, tmp_path / "out")
    (record,) = results.records.values()
    assert record.environment.precision == "bf16"
    assert record.outcomes[0].test_accuracy > 0.9
    assert {value.dtype for value in weights_of(results, record.spec.id).values()} == {torch.float32}
