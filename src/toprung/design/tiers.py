"""Which items are easy, and which hard?"""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Unpack

from toprung.datasets.image_sources import holds_images
from toprung.datasets.locate import open_dataset
from toprung.datasets.origins import origins
from toprung.datasets.references import one_dataset
from toprung.design import graded
from toprung.design.counts import check_count
from toprung.design.item_tiers import grade_items
from toprung.design.items import Reading, Saveable, check_keywords, read_one
from toprung.design.summary import Summary
from toprung.design.tiers_report import summarise
from toprung.errors import InputError
from toprung.evaluation.result import as_plain
from toprung.files.paths import Place, folders_of, paths_among
from toprung.scores.arguments import ScoresInput, check_top, inputs_of


@dataclass(frozen=True, kw_only=True, repr=False)
class Tiers(Saveable, graded.Grading):
    """`tiers` from easy to hard, the `suspected_label_errors` in none, and every item's `estimates`."""

    def to_json(self) -> dict[str, Any]:
        names = [part.name for part in fields(graded.Grading) if part.name != "examples"]
        return {name: as_plain(getattr(self, name)) for name in names}

    def _summary(self) -> Summary:
        return summarise(self)

    def _listing(self) -> tuple[Sequence[str], Sequence[Sequence[Any]]]:
        suggested = {each.item: each.suggested for each in self.suspected_label_errors}
        headers = [*(part.name for part in fields(graded.GradedItem)), "suggested"]
        return headers, [(*vars(each).values(), suggested.get(each.item)) for each in self.estimates]


def tiers(
    inputs: "ScoresInput | Sequence[ScoresInput] | Mapping[str, object]",
    /,
    *more: ScoresInput,
    tiers: int = 3,
    only: str | None = None,
    chance: float | str | Mapping[str, float | str] | None = None,
    ceiling: float | str | Mapping[str, float | str] | None = None,
    top: int = 5,
    images: bool = False,
    data_dirs: Place | Sequence[Place] = (),
    skip_bad: bool = False,
    **reading: Unpack[Reading],
) -> Tiers:
    """Grade a benchmark's items, or a dataset's training images, into tiers from easy to hard.

    An input is anything that `saturation` reads with a score for each item; or one image dataset: a catalogue
    name, a path, or `{"name": (images, labels)}`.

    Args:
        tiers: how many.
        only: the benchmark's name, where the inputs hold several.
        chance, ceiling, top: for each tier's verdict, as in `saturation`.
        images: read the input as an image dataset. By default its content decides.
        data_dirs, skip_bad: for an image dataset, as in `complexity`.
        reading: `score`, `model`, `benchmark`, `item`, `where`, `labels`, `layout`, `scale` and
            `lower_is_better`, as in `saturation`; and `family`, whose members never judge each other.

    Raises:
        InputError: naming the file, the place, the cause and the remedy.
    """
    check_keywords("tiers", reading)
    check_top(top)
    count = check_count("--tiers", tiers, 2, graded.MOST_TIERS)
    given: list[Any] = [*(inputs if isinstance(inputs, list | tuple) else [inputs]), *more]
    settings = {**reading, "only": only, "chance": chance, "ceiling": ceiling}
    of_results = [name for name, value in settings.items() if _is_set(value)]
    is_named = len(given) == 1 and isinstance(given[0], str | os.PathLike)
    if (
        images
        or isinstance(inputs, Mapping)
        or (is_named and not of_results and holds_images(one_dataset(*given)))
    ):
        if of_results:
            flag = of_results[0].replace("_", "-")
            raise InputError(f"--{flag} is for models' results, and this is an image dataset. Leave it out.")
        return _of_images(one_dataset(*given), count, folders_of(data_dirs), skip_bad)
    listed = inputs_of(inputs, more)
    source, limit = read_one(listed, only, reading, chance=chance, ceiling=ceiling)
    grading = grade_items(source, count, top=int(top), ceiling=limit)
    return Tiers(**vars(grading), _inputs=paths_among(*listed, reading.get("labels")))


def _is_set(value: object) -> bool:
    return value is not None and not (isinstance(value, tuple | list | dict) and not value)


def _of_images(reference: str, count: int, data_dirs: Sequence[Path], skip_bad: bool) -> Tiers:
    from toprung.design import image_tiers  # scikit-learn takes a second to load

    dataset = open_dataset(reference, data_dirs, skip_bad=skip_bad)
    image_tiers.check_size(dataset, count)
    grading = image_tiers.grade_images(dataset, origins(reference, dataset)["train"].ids, count)
    return Tiers(**vars(grading), _inputs=paths_among(reference))
