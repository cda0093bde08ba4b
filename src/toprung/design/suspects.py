"""Items to keep out of the tiers, since their label may be wrong. Each function gives the worst first."""

import numpy as np
from scipy import special

from toprung.datasets.imageset import Labels
from toprung.scores.types import Responses
from toprung.stats.items import SuspectItems, suspects_from_predictions, suspects_from_scores
from toprung.stats.paired import item_blocks
from toprung.stats.proportions import Floats

SUSPECT = "suspect"  # stands for the tier of an item that is in none
FEWEST_MODELS = 3
_MOST_SHARE = 0.1  # past this, the models share a weakness, and the labels are not to blame
_STRONG_SCORE = 0.9
_ALPHA = 0.01
_LABEL_NOISE = 0.05  # the prior probability that an image's label is wrong
_FEWEST_OF_A_CLASS = 10  # with fewer images of a class, the probes are not to be trusted on it


def suspect_items(source: Responses) -> SuspectItems:
    """From models' results. Stricter than `saturation`'s list, since a false suspect is a hard item lost."""
    if len(source.models) < FEWEST_MODELS:
        return SuspectItems(np.empty(0, dtype=np.intp), np.empty(0))
    if source.predictions is not None and source.labels is not None:
        return _limited(suspects_from_predictions(source.predictions, source.labels), len(source.items))
    scores = source.values.mean(axis=1, dtype=np.float64)
    strength = _negative_discrimination(source, scores)
    # Where good models miss little, an item that they all miss is a surprise. Elsewhere it is merely hard.
    if scores[scores >= np.median(scores)].mean() >= _STRONG_SCORE:
        missed = suspects_from_scores(source.values)
        strength[missed.positions] = np.maximum(strength[missed.positions], missed.strength)
    return _ranked(strength)


def suspect_images(probability: Floats, labels: Labels, groups: Labels | None) -> SuspectItems:
    """Images whose label is more likely wrong than right, if wrong labels fall evenly on the other classes.

    Args:
        probability: that the probes give to each image's own label.
        groups: images of one group count once towards the size of their class.
    """
    objects = labels if groups is None else np.unique(np.column_stack([labels, groups]), axis=0)[:, 0]
    counts = np.bincount(objects)
    if_wrong = _LABEL_NOISE * (1 - probability) / (np.count_nonzero(counts) - 1)
    posterior = if_wrong / (if_wrong + (1 - _LABEL_NOISE) * probability)
    return _ranked(np.where((posterior > 0.5) & (counts[labels] >= _FEWEST_OF_A_CLASS), posterior, 0))


def _negative_discrimination(source: Responses, scores: Floats) -> Floats:
    """Above 0 for items that the best third of the models mostly miss, and weak ones solve far more often."""
    centred, best = scores - scores.mean(), scores >= np.quantile(scores, 2 / 3)
    found = []
    for block in item_blocks(source.values):
        spread = block.std(axis=0, dtype=np.float64) * scores.std() * len(scores)
        correlation = (centred @ block) / np.maximum(spread, 1e-9)
        is_negative = correlation * (len(scores) - 1) ** 0.5 < special.ndtri(_ALPHA)
        is_missed = block[best].mean(axis=0, dtype=np.float64) < 1 / 3
        found.append(np.where(is_negative & is_missed, (1 - correlation) / 2, 0))
    return np.concatenate(found).round(9)


def _ranked(strength: Floats) -> SuspectItems:
    """From every item's strength, which is 0 for one that is not suspected."""
    positions = np.argsort(-strength, kind="stable")[: np.count_nonzero(strength)]
    return _limited(SuspectItems(positions, strength[positions]), len(strength))


def _limited(suspects: SuspectItems, items: int) -> SuspectItems:
    """At most a tenth of the items. Those of equal strength stay or go together."""
    most = int(_MOST_SHARE * items)
    if len(suspects.positions) <= most:
        return suspects
    kept = suspects.strength > suspects.strength[most]
    rivals = None if suspects.rivals is None else suspects.rivals[kept]
    return SuspectItems(suspects.positions[kept], suspects.strength[kept], rivals)
