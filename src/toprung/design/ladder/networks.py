"""Networks that train for a few seconds: the probe that chooses severities, and those that judge them."""

import math
import threading
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import chain, count, islice, pairwise, takewhile

import numpy as np
import torch
from torch import nn

from toprung.datasets.imageset import Images, Labels, Split
from toprung.datasets.pictures import resize
from toprung.datasets.splits import Rows
from toprung.execution.resources import usable_cores
from toprung.models.architectures import BasicBlock
from toprung.models.build import build_model
from toprung.models.isolation import forked_rng
from toprung.stats.classes import class_weights
from toprung.store.record import Normalisation
from toprung.training import fast
from toprung.training.batches import Batch, measure_normalisation
from toprung.training.device import environment
from toprung.training.loop import Trainer, predict
from toprung.training.objectives import Classification
from toprung.training.optimisers import FusedAdam
from toprung.training.schedules import Schedule

SIZE = 32
PROBE = "probe"
BATCH = 64
_MAX_EPOCHS = 30
_RATE = 0.002
_RATE_WITH_BATCH_NORM = 0.01
_STEPS_AT_ONE_RATE = 10


@dataclass(frozen=True)
class TrainTestData:
    """Images of SIZE x SIZE to train on and to be scored on."""

    train: Split
    test: Split
    classes: int
    balanced: bool  # every class counts equally in the loss


def resized(batches: Iterable[Images]) -> Images:
    """The images resized to SIZE x SIZE, as `toprung run` would see them."""
    return np.stack([resize(image, SIZE) for batch in batches for image in batch])


def predictions(models: Sequence[str], data: TrainTestData, steps: int, seed: int) -> list[Labels]:
    """Train each model from scratch, and return the class that it predicts for each test image.

    Each trains on one CPU thread, so that the number of cores does not change the result.
    """
    steps = min(steps, _MAX_EPOCHS * math.ceil(len(data.train) / BATCH))
    steps = math.ceil(steps / _STEPS_AT_ONE_RATE) * _STEPS_AT_ONE_RATE
    normalisation = measure_normalisation(data.train.images, np.arange(len(data.train)))
    test_rows = np.array_split(np.arange(len(data.test)), math.ceil(len(data.test) / (4 * BATCH)))
    threads, stop = torch.get_num_threads(), threading.Event()
    torch.set_num_threads(1)
    # All are built before any trains: tracing a model patches nn.Module for every thread.
    trainers = [_trainer(name, data, seed) for name in models]

    def train_and_predict(trainer: Trainer) -> Labels:
        torch.set_num_threads(1)
        torch.set_flush_denormal(True)  # for this thread alone
        train_rows = takewhile(lambda _: not stop.is_set(), _shuffled_rows(len(data.train), steps, seed))
        trainer.train(_batches(data.train, train_rows, normalisation), _one_cycle(steps))
        return predict(
            trainer.model, _batches(data.test, test_rows, normalisation), trainer.precision
        ).predicted

    with ThreadPoolExecutor(usable_cores()) as pool:
        try:
            return list(pool.map(train_and_predict, trainers))
        finally:
            stop.set()  # after Ctrl-C, the threads must not train on
            torch.set_num_threads(threads)


def _probe(classes: int) -> nn.Module:
    """Batch norm lets it learn in a few hundred steps, and wide pooling finds a shape wherever it lies."""
    layers: list[nn.Module] = []
    for (before, after), stride in zip(pairwise((3, 16, 32, 32, 48)), (2, 2, 1, 1), strict=True):
        layers += [nn.Conv2d(before, after, 3, stride, 1, bias=False), nn.BatchNorm2d(after), nn.ReLU()]
    return nn.Sequential(*layers, nn.AvgPool2d(4), nn.Flatten(), nn.Linear(4 * 48, classes))


def _resnet8(classes: int) -> nn.Module:
    """A small substitute for resnet18, which would take minutes on each rung."""
    stem = (nn.Conv2d(3, 16, 3, 2, 1, bias=False), nn.BatchNorm2d(16), nn.ReLU())
    blocks = (BasicBlock(16, 16, 1), BasicBlock(16, 32, 2), BasicBlock(32, 64, 2))
    return nn.Sequential(*stem, *blocks, nn.AvgPool2d(4), nn.Flatten(), nn.Linear(64, classes))


_SMALL_MODELS = {PROBE: _probe, "resnet8": _resnet8}


def _trainer(name: str, data: TrainTestData, seed: int) -> Trainer:
    with forked_rng(seed):
        if name in _SMALL_MODELS:
            model, rate = _SMALL_MODELS[name](data.classes), _RATE_WITH_BATCH_NORM
        else:
            model, rate = build_model(name, data.classes, SIZE), _RATE
    precision = environment("cpu", 1, "auto").precision
    model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    fast.rewrite(model, SIZE, grey=False, cpu_precision=precision)
    weights = torch.tensor(class_weights(data.train.labels, data.classes), dtype=torch.float32)
    objective = Classification(weights if data.balanced else None)
    return Trainer(model, FusedAdam(model, rate), objective, precision=precision)


def _one_cycle(steps: int) -> Schedule:
    """Up for a fifth of the steps and then down to nothing, so that the last weights are about the best."""
    levels = steps // _STEPS_AT_ONE_RATE
    factors = np.interp((np.arange(levels) + 0.5) / levels, (0, 0.2, 1), (0, 1, 0))
    return lambda step: float(factors[step // _STEPS_AT_ONE_RATE])


def _shuffled_rows(images: int, steps: int, seed: int) -> Iterator[Rows]:
    """The rows of `steps` full batches, from one shuffled pass after another."""
    random = np.random.RandomState(seed)
    order = chain.from_iterable(random.permutation(images).tolist() for _ in count())
    return (np.fromiter(islice(order, BATCH), np.int64) for _ in range(steps))


def _batches(split: Split, rows: Iterable[Rows], normalisation: Normalisation) -> Iterator[Batch]:
    """A batch for each set of rows, with one mean and deviation for all channels."""
    mean, std = float(np.mean(normalisation.mean)), float(np.mean(normalisation.std))
    for chosen in rows:
        pixels = torch.from_numpy(split.images[chosen]).float().div_(255 * std).sub_(mean / std)
        inputs = pixels.expand(-1, -1, -1, 3).contiguous().permute(0, 3, 1, 2)
        yield Batch(inputs, torch.from_numpy(split.labels[chosen]))
