"""Which few items keep a benchmark's power?"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, Unpack

import numpy as np
from numpy.typing import ArrayLike

from toprung.design import subsets
from toprung.design.counts import check_count
from toprung.design.items import Reading, Saveable, check_keywords, read_one
from toprung.design.subset_report import summarise
from toprung.design.summary import Summary
from toprung.errors import InputError
from toprung.evaluation.result import as_plain
from toprung.files.paths import paths_among
from toprung.phrases import counted, some
from toprung.scores.arguments import ScoresInput, inputs_of
from toprung.scores.model import ItemId


@dataclass(frozen=True, kw_only=True, repr=False)
class Subset(Saveable, subsets.Selection):
    """The chosen `items`, `weights` and an `intercept` for the full score, and the `held_out` trial."""

    def estimate(self, scores: Mapping[ItemId, float] | ArrayLike) -> float:
        """The full score of a model that was run on the subset alone.

        `scores` run from 0 for wrong to 1 for right, whatever the input's scale and direction were. Give a
        mapping or a Series by item, or a list in the order of `items`.
        """
        if hasattr(scores, "items"):
            # By spelling: whether the id 7 is text or a number depends on what read it.
            by_item: dict[str, Any] = {str(item): score for item, score in scores.items()}
            if len(by_item) < len(list(scores.items())):
                raise InputError("The scores repeat an item. Give one model's score on each of the subset's.")
            if missing := [item for item in self.items if str(item) not in by_item]:
                raise InputError(
                    f"The scores lack {counted(len(missing), 'item')} of the subset: {some(missing)}."
                )
            scores = [by_item[str(item)] for item in self.items]
        try:
            values = np.asarray(scores, dtype=np.float64)
        except (TypeError, ValueError):
            values = np.empty(0)
        if values.shape != (len(self.items),) or not ((values >= 0) & (values <= 1)).all():
            raise InputError(
                f"Give {counted(len(self.items), 'score')} from 0 to 1, one for each item of the subset."
            )
        return float(subsets.estimate(values, np.array(self.weights), self.intercept))

    def to_json(self) -> dict[str, Any]:
        return {part.name: as_plain(getattr(self, part.name)) for part in fields(subsets.Selection)}

    def _summary(self) -> Summary:
        return summarise(self)

    def _listing(self) -> tuple[Sequence[str], Sequence[Sequence[Any]]]:
        rows = zip(self.items, self.weights, self.solved_by, strict=True)
        return ("item", "weight", "intercept", "solved_by"), [
            (item, weight, self.intercept, share) for item, weight, share in rows
        ]


def subset(
    inputs: "ScoresInput | Sequence[ScoresInput]",
    /,
    *more: ScoresInput,
    size: int,
    only: str | None = None,
    **reading: Unpack[Reading],
) -> Subset:
    """Choose the `size` items that best keep a benchmark's power to tell models apart.

    An input is anything that `saturation` reads with a score for each item.

    Args:
        only: the benchmark's name, where the inputs hold several.
        reading: `score`, `model`, `benchmark`, `item`, `where`, `labels`, `layout`, `scale` and
            `lower_is_better`, as in `saturation`; and `family`, whose members never judge each other.

    Raises:
        InputError: naming the file, the place, the cause and the remedy.
    """
    check_keywords("subset", reading)
    size, listed = check_count("--size", size, 1), inputs_of(inputs, more)
    source, _ = read_one(listed, only, reading)
    return Subset(**vars(subsets.select(source, size)), _inputs=paths_among(*listed, reading.get("labels")))
