"""The keys of a study file, their defaults and their limits."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from toprung.store.spec import Metric

MAX_STAGES = 100_000


class _Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", strict=True, allow_inf_nan=False)


Epochs = Annotated[int, Field(ge=1)]
BatchSize = Annotated[int, Field(ge=2)]
Rate = Annotated[float, Field(gt=0)]
Count = Annotated[int, Field(ge=0)]
Share = Annotated[float, Field(gt=0, lt=1)]
Fraction = Annotated[float, Field(ge=0, le=1)]
ImageSize = Annotated[int, Field(ge=8, le=1024)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]
TrainSize = Annotated[int, Field(ge=4)]
Flip = Literal["auto"] | bool
Head = Literal["keep", "reset"]
Precision = Literal["auto", "bf16", "fp32"]


class _Override(_Section):
    """The keys of the recipe that may differ both by dataset and by model."""

    epochs: Epochs | None = None
    batch_size: BatchSize | None = None
    learning_rate: Rate | None = None
    patience: Count | None = None
    flip: Flip | None = None
    crop: Count | None = None
    head: Head | None = None
    precision: Precision | None = None
    freeze_epochs: Count | None = None
    shrink: Fraction | None = None
    perturb: Fraction | None = None
    pace_start: Share | None = None
    pace_share: Share | None = None


class ByDataset(_Override):
    """Splits may differ between datasets, but every model must see the same ones."""

    validation: Share | None = None
    split_seed: Seed | None = None
    train_size: TrainSize | None = None


class ByModel(_Override):
    """The image size may differ between models, but not along one model's curriculum."""

    image_size: ImageSize | None = None
    pretrained: bool | None = None


class Recipe(_Section):
    """How a stage is trained. docs/study-file.md explains each key."""

    epochs: Epochs = 30
    batch_size: BatchSize = 64
    learning_rate: Rate = 0.001
    patience: Count = 5
    metric: Metric = "accuracy"
    validation: Share = 0.1
    split_seed: Seed = 0
    flip: Flip = "auto"
    crop: Count = 0
    image_size: ImageSize = 32
    head: Head = "keep"
    precision: Precision = "auto"
    pretrained: bool = True
    freeze_epochs: Count = 0
    shrink: Fraction = 1.0
    perturb: Fraction = 0.0
    pace_start: Share = 0.2
    pace_share: Share = 0.5
    train_size: TrainSize | None = None
    by_dataset: dict[str, ByDataset] = {}
    by_model: dict[str, ByModel] = {}

    def resolved(self, *, dataset: str = "", model: str = "") -> "Recipe":
        """The recipe of one stage. Where both override a key, the model's value wins."""
        changes: dict[str, Any] = {}
        for override in (self.by_dataset.get(dataset), self.by_model.get(model)):
            changes |= override.model_dump(exclude_none=True) if override else {}
        return self.model_copy(update=changes)


class Study(_Section):
    """A whole study file."""

    datasets: list[str] = Field(min_length=1)
    models: list[str] = Field(["lenet5", "simplecnn", "resnet18"], min_length=1)
    regimes: list[str] = Field(["direct", "curriculum"], min_length=1)
    seeds: list[Seed] = Field([0, 1, 2], min_length=1)
    order: Literal["given", "auto"] = "given"
    target: str | None = None
    curricula: dict[str, list[str]] = {}
    test_sets: dict[str, list[str]] = {}
    skip_bad: bool = False
    recipe: Recipe = Recipe()
