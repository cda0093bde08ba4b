"""Networks that train for a few seconds: the probe that chooses severities, and those that judge them."""

import threading
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import chain, count, islice, pairwise

import numpy as np
import torch
from torch import nn

from toprung.datasets.imageset import Images, Labels, Split
from toprung.datasets.pictures import resize
from toprung.execution.resources import usable_cores
from toprung.models.build import build_model
from toprung.models.randomness import own_randomness
from toprung.models.resnet import Block
from toprung.stats.classes import class_weights
from toprung.store.record import Normalisation
from toprung.training import fast
from toprung.training.batches import Batch, measure_normalisation
from toprung.training.device import environment
from toprung.training.learner import Learner
from toprung.training.objective import Objective

SIZE = 32
PROBE = "probe"
BATCH = 64
_MOST_EPOCHS = 30
_RATE = 0.002
_RATE_WITH_BATCH_NORM = 0.01
_STEPS_AT_ONE_RATE = 10


@dataclass(frozen=True)
class Exercise:
    """Images at SIZE x SIZE to learn from and to be scored on."""

    train: Split
    test: Split
    classes: int
    balanced: bool  # every class counts equally in the loss


def shrunk(batches: Iterable[Images]) -> Images:
    """As `toprung run` would see them."""
    return np.stack([resize(image, SIZE) for batch in batches for image in batch])


def predictions(models: Sequence[str], exercise: Exercise, steps: int, seed: int) -> list[Labels]:
    """Train each model afresh, and give the class that it sees in each test image.

    Each trains on one thread of the processor, so that the number of cores does not change the result.
    """
    steps = min(steps, _MOST_EPOCHS * -(-len(exercise.train) // BATCH))
    normalisation = measure_normalisation(exercise.train.images, np.arange(len(exercise.train)))
    threads, stop = torch.get_num_threads(), threading.Event()
    torch.set_num_threads(1)
    # All are built before any trains: tracing a model patches nn.Module for every thread.
    learners = {name: _learner(name, exercise, seed) for name in models}

    def work(name: str) -> Labels:
        torch.set_num_threads(1)
        torch.set_flush_denormal(True)  # for this thread alone
        _train(learners[name], exercise, normalisation, _rates(name, steps), seed, stop)
        rows = np.array_split(np.arange(len(exercise.test)), -(-len(exercise.test) // (4 * BATCH)))
        batches = (_batch(exercise.test, part, normalisation) for part in rows)
        return np.asarray(learners[name].predict(batches).predicted, dtype=np.int64)

    with ThreadPoolExecutor(usable_cores()) as pool:
        try:
            return list(pool.map(work, models))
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
    """It stands in for resnet18, which would take minutes on each rung."""
    stem = (nn.Conv2d(3, 16, 3, 2, 1, bias=False), nn.BatchNorm2d(16), nn.ReLU())
    blocks = (Block(16, 16, 1), Block(16, 32, 2), Block(32, 64, 2))
    return nn.Sequential(*stem, *blocks, nn.AvgPool2d(4), nn.Flatten(), nn.Linear(64, classes))


_OWN = {PROBE: _probe, "resnet8": _resnet8}


def _learner(name: str, exercise: Exercise, seed: int) -> Learner:
    precision = environment("cpu", 1, "auto").precision
    with own_randomness(seed):
        model = _OWN[name](exercise.classes) if name in _OWN else build_model(name, exercise.classes, SIZE)
    model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    fast.rewrite(model, SIZE, grey=False, processor=precision)
    return Learner(model, "cpu", precision)


def _rates(name: str, steps: int) -> list[float]:
    """Up for a fifth of the way and then down to nothing, so that the last step is about the best."""
    progress = (np.arange(turns := -(-steps // _STEPS_AT_ONE_RATE)) + 0.5) / turns
    peak = _RATE_WITH_BATCH_NORM if name in _OWN else _RATE
    return list(peak * np.interp(progress, (0, 0.2, 1), (0, 1, 0)))


def _train(
    learner: Learner,
    exercise: Exercise,
    normalisation: Normalisation,
    rates: Sequence[float],
    seed: int,
    stop: threading.Event,
) -> None:
    train, random = exercise.train, np.random.RandomState(seed)
    weights = torch.tensor(class_weights(train.labels, exercise.classes), dtype=torch.float32)
    objective = Objective(weights if exercise.balanced else None)
    order: Iterator[int] = chain.from_iterable(random.permutation(len(train)).tolist() for _ in count())
    for rate in rates:
        if stop.is_set():
            return
        drawn = (np.fromiter(islice(order, BATCH), np.int64) for _ in range(_STEPS_AT_ONE_RATE))
        learner.train((_batch(train, rows, normalisation) for rows in drawn), objective, float(rate))


def _batch(split: Split, rows: Labels, normalisation: Normalisation) -> Batch:
    mean, std = float(np.mean(normalisation.mean)), float(np.mean(normalisation.std))
    pixels = torch.from_numpy(split.images[rows]).float().div_(255 * std).sub_(mean / std)
    inputs = pixels.expand(-1, -1, -1, 3).contiguous().permute(0, 3, 1, 2)
    return inputs, torch.from_numpy(split.labels[rows])
