"""What a stage is. Its id is a hash of this, so only what acts on the stage belongs here.

A field at its default stays out of the hash: give every field added later a default, and old ids hold.
"""

import hashlib
import json
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

# Raise it when the same spec would train to different results.
ARITHMETIC = 3
# Raise it when the probes would grade the same images differently.
GRADING = 1

Metric = Literal["accuracy", "balanced_accuracy"]


class Frozen(BaseModel):
    model_config = ConfigDict(frozen=True)


class DataSpec(Frozen):
    """A dataset by its content, and how a stage splits and augments it."""

    fingerprint: str
    classes: int
    image_size: int
    flip: bool
    crop: int
    validation: float | None  # None where the dataset brings its own validation split
    train_size: int | None
    split_seed: int | None  # None where nothing is split or sampled


class Budget(Frozen):
    """At most `epochs`, or else as many steps as the stages `steps_of` took together."""

    epochs: int | None = None
    steps_of: tuple[str, ...] = ()


PaceOrder = Literal["easy", "hard", "random"]


class Pace(Frozen):
    """Training starts on the fraction `start` of each class, and has all after `share` of its steps."""

    order: PaceOrder
    start: float
    share: float
    grading: int | None  # None where no image is graded


class Settings(Frozen):
    """The part of a recipe that acts on one stage."""

    batch_size: int
    learning_rate: float
    patience: int
    metric: Metric
    precision: Literal["auto", "bf16", "fp32"]
    head: Literal["keep", "reset"] | None = None  # None for a stage that starts from nothing
    pretrained: bool = False
    freeze_epochs: int = 0  # in which only the head trains
    shrink: float = 1.0  # the weights handed over become shrink x themselves + perturb x fresh ones
    perturb: float = 0.0
    depth: int = 0  # how many stages came before, so that its fresh weights differ from theirs
    pace: Pace | None = None


class StageSpec(Frozen):
    arithmetic: int
    model: str
    model_fingerprint: str | None = None  # of a model that is not built in
    seed: int
    datasets: tuple[DataSpec, ...]  # the last one is validated on
    init_from: str | None  # the stage whose weights it starts from
    needs: tuple[str, ...]  # other stages that must finish first
    budget: Budget
    settings: Settings

    @property
    def id(self) -> str:
        return digest(self.model_dump(mode="json", exclude_defaults=True))[:16]

    @property
    def waits_for(self) -> tuple[str, ...]:
        return self.needs if self.init_from is None else (self.init_from, *self.needs)


def digest(document: Any) -> str:
    """The SHA-256 of `document` as canonical JSON."""
    canonical = json.dumps(document, sort_keys=True, separators=(",", ":"), allow_nan=False)
    return hashlib.sha256(canonical.encode()).hexdigest()
