"""A study's datasets: opened, ordered, and described for its stages and its report."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np

from toprung.datasets.arrange import shared_note
from toprung.datasets.decode import shared_with
from toprung.datasets.imageset import Images, ImageSet, Labels
from toprung.datasets.locate import Dataset, dataset_name, open_dataset, open_test_set
from toprung.datasets.pictures import as_pillow, base64_png, resize
from toprung.datasets.splits import Rows
from toprung.errors import InputError
from toprung.stats.classes import is_lopsided
from toprung.store.plan import DatasetInfo, Difficulty, TestSet, Thumbnail
from toprung.store.spec import DataSpec
from toprung.study.schema import Recipe, Study
from toprung.training.rows import stage_rows

_SAMPLES = 10
_MOST_SHRINKING = 4
_FEW_TO_VALIDATE = 5


@dataclass(frozen=True)
class StudyData:
    datasets: Mapping[str, Dataset]
    infos: Sequence[DatasetInfo]  # in the order of training
    by_fingerprint: Mapping[str, ImageSet]  # the extra test sets too
    order_rule: str | None
    warnings: Sequence[str]


def open_study_data(study: Study, data_dirs: Sequence[Path], image_sizes: Sequence[int]) -> StudyData:
    by_fingerprint: dict[str, ImageSet] = {}
    tested: list[tuple[str, str, ImageSet]] = []  # its dataset, its name, its images
    datasets, infos, warnings = {}, [], []
    size, rule = max(image_sizes), None
    for reference in study.datasets:
        name = dataset_name(reference)
        recipe = study.recipe.resolved(dataset=name)
        dataset = datasets[name] = open_dataset(
            reference, data_dirs, split_seed=recipe.split_seed, skip_bad=study.skip_bad, image_size=size
        )
        extras = {
            dataset_name(extra): open_test_set(
                extra, dataset, data_dirs, skip_bad=study.skip_bad, image_size=size
            )
            for extra in study.test_sets.get(name, [])
        }
        if study.target in (None, name):
            tested += [(name, label, data) for label, data in (*extras.items(), (name, dataset.data))]
        by_fingerprint |= {data.fingerprint: data for data in (*extras.values(), dataset.data)}
        spec = data_spec(dataset, recipe.model_copy(update={"image_size": min(image_sizes)}))
        trained, val_labels = _divide(dataset, spec)
        infos.append(_describe(dataset, spec, trained, len(val_labels), extras))
        warnings += [text for extra in extras.values() for text in extra.warnings]
        warnings += [*dataset.warnings, *_cautions(dataset, recipe, spec, val_labels)]
    for (owner, label, tests), other in product(tested, datasets.values()):
        if other.name != owner:
            where = f"the training or validation split of {other.name}"
            warnings += shared_note(label, shared_with(tests, other.data), len(tests.splits["test"]), where)
    if study.order == "auto":
        from toprung.difficulty.difficulty import RULE, measure_difficulty

        rule, measured = RULE, []
        for dataset in datasets.values():
            try:
                measured.append(measure_difficulty(dataset.data))
            except InputError as error:
                raise InputError(f'order = "auto" cannot measure {dataset.name}: {error}') from error
        difficulties = [Difficulty(value=each.value, low=each.low, high=each.high) for each in measured]
        ranked = sorted(zip(difficulties, infos, strict=True), key=lambda pair: pair[0].value)
        infos = [info.model_copy(update={"difficulty": difficulty}) for difficulty, info in ranked]
    infos.sort(key=lambda info: info.name == study.target)
    return StudyData(datasets, infos, by_fingerprint, rule, warnings)


def data_spec(dataset: Dataset, recipe: Recipe) -> DataSpec:
    splits = dataset.data.splits
    if recipe.crop >= recipe.image_size:
        raise InputError(
            f"crop is {recipe.crop}, and must be less than the image_size of {recipe.image_size}."
        )
    train_size = recipe.train_size if (recipe.train_size or 0) < len(splits["train"]) else None
    validation = None if "val" in splits else recipe.validation
    return DataSpec(
        fingerprint=dataset.data.fingerprint,
        classes=len(dataset.data.classes),
        image_size=recipe.image_size,
        flip=not dataset.symbols if recipe.flip == "auto" else recipe.flip,
        crop=recipe.crop,
        validation=validation,
        train_size=train_size,
        split_seed=None if train_size is None and validation is None else recipe.split_seed,
    )


def _cautions(dataset: Dataset, recipe: Recipe, spec: DataSpec, held: Labels) -> Iterator[str]:
    counts = np.bincount(dataset.data.splits["train"].labels)
    if recipe.metric == "accuracy" and is_lopsided(counts):
        yield (
            f"The classes of {dataset.name} are lopsided: '{dataset.data.classes[counts.argmax()]}' has "
            f"{counts.max() / counts.sum():.0%} of the training images, "
            f"and '{dataset.data.classes[counts.argmin()]}' "
            f"{counts.min() / counts.sum():.1%}. Plain accuracy rewards ignoring the small classes: "
            'set metric = "balanced_accuracy".'
        )
    validated = np.bincount(held, minlength=spec.classes)
    if validated.min() < _FEW_TO_VALIDATE and (
        recipe.metric != "accuracy" or len(held) < 4 * _FEW_TO_VALIDATE
    ):
        yield (
            f"The class '{dataset.data.classes[validated.argmin()]}' of {dataset.name} has "
            f"{validated.min()} of the "
            f"{len(held)} validation images, so the best epoch is largely luck. "
            "Raise validation, or add images."
        )
    (height, width), image_size = dataset.native_size, spec.image_size
    if max(height, width) > _MOST_SHRINKING * image_size:
        yield (
            f"The images of {dataset.name} shrink from about {width} x {height} to {image_size} "
            f"x {image_size}, "
            "more than fourfold, so fine detail is lost. Look at the report's samples, "
            "and raise image_size if need be."
        )


def _divide(dataset: Dataset, spec: DataSpec) -> tuple[Rows, Labels]:
    """The rows that are trained on, and the labels of the validation images."""
    splits = dataset.data.splits
    if spec.train_size is not None and spec.train_size < spec.classes + (spec.validation is not None):
        raise InputError(
            f"train_size is {spec.train_size}, too few for the {spec.classes} classes of "
            f"{dataset.name}. Raise it."
        )
    trained, held = stage_rows(splits["train"], spec)
    val_labels = splits["val"].labels if spec.validation is None else splits["train"].labels[held]
    if len(val_labels) == 0:
        raise InputError(
            f"{dataset.name} has too few training images, or groups of them, "
            "to hold any back for validation. Add more."
        )
    return trained, val_labels


def _describe(
    dataset: Dataset, spec: DataSpec, trained: Rows, val_items: int, extras: Mapping[str, ImageSet]
) -> DatasetInfo:
    data, train = dataset.data, dataset.data.splits["train"]
    # Take the classes in turn, so that each is shown before any is shown twice.
    by_class = [trained[train.labels[trained] == label] for label in range(min(spec.classes, _SAMPLES))]
    shown = [rows[turn] for turn in range(_SAMPLES) for rows in by_class if turn < len(rows)][:_SAMPLES]
    return DatasetInfo(
        name=dataset.name,
        classes=data.classes,
        train_items=len(trained),
        val_items=val_items,
        test_items=len(data.splits["test"]),
        fingerprint=data.fingerprint,
        flip=spec.flip,
        samples=tuple(
            Thumbnail(label=data.classes[train.labels[row]], png=_png(train.images[row], spec.image_size))
            for row in shown
        ),
        test_sets=tuple(
            TestSet(name=name, items=len(extra.splits["test"]), fingerprint=extra.fingerprint)
            for name, extra in extras.items()
        ),
    )


def _png(image: Images, image_size: int) -> str:
    return base64_png(as_pillow(resize(image, min(image_size, 224))))
