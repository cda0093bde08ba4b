"""What training minimises. An objective is any function from the model and a batch to a `Loss`.

It runs under the stage's autocast, and on CUDA inside a graph: so it must not wait for the device, and any
number in it that changes within an epoch must be a tensor on the device.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from toprung.stats.classes import class_weights
from toprung.store.spec import Metric
from toprung.training.batches import Batch, StageData


class Loss(NamedTuple):
    total: Tensor  # the scalar to minimise
    per_image: Tensor  # (count,): the unweighted cross-entropy, detached, for the log
    predicted: Tensor  # (count,): the class with the highest logit


Objective = Callable[[nn.Module, Batch], Loss]


def logits_of(model: nn.Module, inputs: Tensor) -> Tensor:
    """The model's output, (count, classes), in at least fp32."""
    logits: Tensor = model(inputs)
    return logits.float() if logits.dtype == torch.bfloat16 else logits


def cross_entropy(logits: Tensor, labels: Tensor, weights: Tensor | None = None) -> Loss:
    """The mean over the batch, each image counting by its class's entry in `weights`, (classes,)."""
    losses = F.cross_entropy(logits, labels, reduction="none")
    weighted = losses if weights is None else losses * weights[labels]
    return Loss(weighted.mean(), losses.detach(), logits.argmax(dim=1))


@dataclass(frozen=True)
class Classification:
    """The cross-entropy, over the classes of each image's own dataset."""

    weights: Tensor | None = None  # (classes,): for balanced accuracy
    dataset_of_class: Tensor | None = None  # (classes,): where several datasets share the head

    def __call__(self, model: nn.Module, batch: Batch) -> Loss:
        logits = logits_of(model, batch.inputs)
        if self.dataset_of_class is not None:
            # Masking the other datasets' logits makes one wide head act as a head for each.
            is_foreign = self.dataset_of_class != self.dataset_of_class[batch.labels, None]
            logits = logits.masked_fill(is_foreign, -torch.inf)
        return cross_entropy(logits, batch.labels, self.weights)


def build_objective(datasets: Sequence[StageData], metric: Metric, device: str) -> Objective:
    weights = dataset_of_class = None
    if metric == "balanced_accuracy":
        each = [
            class_weights(data.train.labels[data.train.rows].cpu().numpy(), data.spec.classes)
            for data in datasets
        ]
        weights = torch.tensor(np.concatenate(each), dtype=torch.float32, device=device)
    if len(datasets) > 1:
        counts = [data.spec.classes for data in datasets]
        dataset_of_class = torch.tensor(np.repeat(np.arange(len(datasets)), counts), device=device)
    return Classification(weights, dataset_of_class)
