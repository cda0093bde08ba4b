"""From a dataset to its ladder: choose the severities, write each rung, and have it judged."""

import math
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise
from pathlib import Path

import numpy as np

from toprung.datasets.catalogue import CATALOGUE
from toprung.datasets.corruptions import CORRUPTIONS, CorruptionSpec, find_ground, hardened
from toprung.datasets.imageset import Images, ImageSet, Labels, Split
from toprung.datasets.locate import Dataset
from toprung.datasets.origins import Origins
from toprung.datasets.pictures import resize
from toprung.datasets.sample import evenly_by_class
from toprung.datasets.splits import Rows, train_and_validation
from toprung.design.ladder import judges
from toprung.design.ladder.networks import SIZE, Exercise
from toprung.design.ladder.probe import prober
from toprung.design.ladder.request import Request
from toprung.design.ladder.result import CONTROL, Hardened, Items, Rung
from toprung.design.ladder.search import Choice, Trial, measure_given, search
from toprung.design.ladder.shards import write_split
from toprung.errors import InputError
from toprung.phrases import some
from toprung.stats.classes import is_lopsided

MOST_CLASSES = 1_000
_FEWEST_OF_A_CLASS = 4  # on average: the probe holds a quarter back
_EXAMPLES = 20


@dataclass(frozen=True)
class _Plan:
    """All that the rungs share."""

    dataset: Dataset
    items: Mapping[str, Items]
    shown: Rows  # positions in the training items
    recipe: CorruptionSpec
    balanced: bool


def build_ladder(
    dataset: Dataset,
    origins: Mapping[str, Origins],
    request: Request,
    draft: Path,
    out: Path,
    announce: Callable[[str], None],
) -> Hardened:
    """Write the rungs into `draft`, which is to become `out`."""
    data, train = dataset.data, dataset.data.splits["train"]
    plan = _plan(dataset, origins, request)
    _check_disk(data, plan.items, request.rungs, draft, out)
    probe = prober(train, plan.items["train"].rows, len(data.classes), plan.recipe, dataset.name)

    def measure(severity: float) -> Trial:
        trial = probe(severity)
        announce(f"Severity {severity:.2f}: the probe's error is {trial.error.value:.1%}")
        return trial

    if request.severities:
        choice = measure_given(measure, request.severities, request.keep)
    else:
        choice = search(measure, request.rungs, request.keep, dataset.name)
    steps = []
    for number, trial in enumerate((choice.rule.plain, *choice.rungs)):
        name = f"rung-{number}" if number else CONTROL
        announce(f"Writing and judging {name}")
        steps.append(_make_rung(plan, trial, draft / name))
    return Hardened(
        name=dataset.name,
        published_as=_published_as(dataset),
        fingerprint=data.fingerprint,
        folder=out,
        classes=data.classes,
        symbols=dataset.symbols,
        balanced=plan.balanced,
        size=(train.images.shape[1], train.images.shape[2]),
        items=plan.items,
        example_labels=plan.items["train"].labels[plan.shown],
        recipe=plan.recipe,
        flags=tuple(_flags(request, choice, data)),
        keep=request.keep,
        worst_error=choice.rule.worst_error,
        stopped_by=choice.stopped_by,
        lost_classes=tuple(data.classes[label] for label in choice.lost_classes),
        trials=tuple((trial.severity, trial.error) for trial in choice.trials),
        judges=judges.JUDGES[::-1],
        control=steps[0],
        rungs=tuple(steps[1:]),
        warnings=(*dataset.warnings, *_cautions(choice, steps, data.classes)),
    )


def _plan(dataset: Dataset, origins: Mapping[str, Origins], request: Request) -> _Plan:
    splits, classes, size = dataset.data.splits, len(dataset.data.classes), request.train_size
    if classes > MOST_CLASSES:
        raise InputError(
            f"{dataset.name} has {classes:,} classes, past the limit of {MOST_CLASSES:,}. Give fewer."
        )
    available, fewest = len(splits["train"]), _FEWEST_OF_A_CLASS * classes
    if available < fewest:
        raise InputError(
            f"{dataset.name} has {available:,} training images, and its {classes:,} classes need at least "
            f"{fewest:,}. Add more."
        )
    if size is not None and not fewest <= size <= available:
        raise InputError(
            f"--train-size is {size:,}, but {dataset.name} has {available:,} training images in {classes:,} "
            f"classes. Give {fewest:,} to {available:,}."
        )
    items = {}
    for name, split in splits.items():
        rows = _sample(split.labels, size if name == "train" else None, request.seed)
        labels, groups = split.labels[rows], None if split.groups is None else split.groups[rows]
        judged = rows[:0] if name == "val" else _sample(labels, judges.MOST_IMAGES, request.seed)
        items[name] = Items(rows, origins[name].take(rows), labels, groups, judged)
    train = items["train"]
    shown, counts = evenly_by_class(train.labels, _EXAMPLES), np.bincount(train.labels)
    return _Plan(
        dataset,
        items,
        shown[np.argsort(train.labels[shown], kind="stable")],
        CorruptionSpec(request.troubles, find_ground(splits["train"].images, train.rows), request.seed),
        balanced=is_lopsided(counts),
    )


def _sample(labels: Labels, size: int | None, seed: int) -> Rows:
    return train_and_validation(labels, validation=None, train_size=size, seed=seed)[0]


def _check_disk(data: ImageSet, items: Mapping[str, Items], rungs: int, draft: Path, out: Path) -> None:
    """Noise leaves PNG little to save."""
    pixels = math.prod(data.splits["train"].images.shape[1:3]) * sum(
        len(each.rows) for each in items.values()
    )
    needed, free = 3 * pixels * (rungs + 1), shutil.disk_usage(draft).free
    if needed > free:
        raise InputError(
            f"The ladder needs about {needed / 1e9:,.1f} GB, and {out} has {free / 1e9:,.1f} GB free. "
            "Lower --train-size, --image-size or --rungs, or give another --out."
        )


def _make_rung(plan: _Plan, trial: Trial, folder: Path) -> Rung:
    """The judges get the very images that are written."""
    data = plan.dataset.data
    shrunk: dict[str, list[Images]] = {}
    examples: dict[int, Images] = {}

    def passing(name: str) -> Iterator[Images]:
        items, kept = plan.items[name], shrunk.setdefault(name, [])
        judged, shown = set(items.judged.tolist()), set(plan.shown.tolist() if name == "train" else ())
        batches = hardened(data.splits[name].images, items.rows, plan.recipe, trial.severity, name)
        for place, image in enumerate(chain.from_iterable(batches)):
            if place in judged:
                kept.append(resize(image, SIZE).copy())
            if place in shown:
                examples[place] = image.copy()
            yield image

    for name, items in plan.items.items():
        pixels = math.prod(data.splits[name].images.shape[1:3])
        write_split(folder, name, passing(name), items, pixels, data.classes, symbols=plan.dataset.symbols)
    train, test = (
        Split(np.stack(shrunk.pop(name)), plan.items[name].labels[plan.items[name].judged])
        for name in ("train", "test")
    )
    exercise = Exercise(train, test, len(data.classes), plan.balanced)
    return Rung(
        folder.name,
        trial.severity,
        plan.recipe.strengths(trial.severity),
        trial.error,
        *judges.judge_rung(folder.name, exercise, plan.recipe.seed),
        np.stack([examples[place] for place in plan.shown.tolist()]),
    )


def _published_as(dataset: Dataset) -> str | None:
    """By its content; by its name and sizes where the catalogue knows no more of it."""
    data = dataset.data
    sizes = (len(data.splits["train"]), len(data.splits["test"]), len(data.classes))
    for name, entry in CATALOGUE.items():
        if entry.signature == data.signature or (entry.sizes == sizes and dataset.name in entry.folders):
            return name
    return None


def _flags(request: Request, choice: Choice, data: ImageSet) -> Iterator[str]:
    yield f"--severities {','.join(str(trial.severity) for trial in choice.rungs)}"
    if request.troubles != tuple(CORRUPTIONS):
        yield f"--troubles {','.join(request.troubles)}"
    if request.train_size is not None:
        yield f"--train-size {request.train_size}"
    if request.image_size is not None:
        yield f"--image-size {request.image_size}"
    if data.skipped:
        yield "--skip-bad"
    yield f"--seed {request.seed}"


def _cautions(choice: Choice, steps: Sequence[Rung], classes: Sequence[str]) -> Iterator[str]:
    rule = choice.rule
    if rule.is_blind:
        yield "The probe did not learn the unhardened images, so nothing shows that the labels hold."
    for rung, trial in zip(steps[1:], () if rule.is_blind else choice.rungs, strict=False):
        if trial.error.value > rule.worst_error:
            yield (
                f"{rung.name} may be ruined: the probe's error is {trial.error.value:.1%}, past the limit of "
                f"{rule.worst_error:.1%}. Look at the contact sheet."
            )
        elif lost := rule.lost_classes(trial):
            yield (
                f"{rung.name} may have ruined the class {some(classes[label] for label in lost)}: "
                "the probe no longer finds it well. Look at the contact sheet."
            )
    rises = np.diff([rung.probe_error.value for rung in steps])
    if choice.stopped_by != "given" and np.abs(rises - rises.mean()).max() > rises.mean() / 2:
        yield (
            f"The rungs are uneven: the probe's error rises by {100 * rises.min():.1f} to "
            f"{100 * rises.max():.1f} points a rung. More training images would even them out."
        )
    for lower, upper in pairwise(steps):
        if upper.saturation.mean_score >= lower.saturation.mean_score:
            yield f"The judges do not find {upper.name} harder than {lower.name}."
