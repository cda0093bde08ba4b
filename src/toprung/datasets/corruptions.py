"""A recipe of troubles, and a split hardened by it at a severity from 0 to 1."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.random import RandomState

from toprung.datasets import transforms
from toprung.datasets.imageset import Images
from toprung.datasets.splits import Rows
from toprung.datasets.transforms import Pictures, Scene


class Corruption(NamedTuple):
    apply: Callable[[Pictures, float, Scene, RandomState], Pictures]
    limit: float  # its strength at severity 1
    unit: str  # what the strength measures
    form: str  # how to spell a strength


# In the order of applying: what happens to the object, then to its surroundings, then in the camera.
CORRUPTIONS = {
    "rotation": Corruption(transforms.turn, 45, "the largest angle", "{:.0f}°"),
    "shift": Corruption(transforms.shift, 0.35, "the largest move, of the side", "{:.0%}"),
    "occlusion": Corruption(transforms.occlude, 0.1, "the area covered", "{:.1%}"),
    "clutter": Corruption(transforms.add_clutter, transforms.MOST_PIECES, "pieces of other images", "{:.1f}"),
    "blur": Corruption(transforms.blur, 0.025, "standard deviation, of the side", "{:.1%}"),
    "background": Corruption(transforms.colour_background, 1, "strength of the colours", "{:.0%}"),
    "lighting": Corruption(transforms.relight, 0.35, "the deepest shade", "{:.0%}"),
    "noise": Corruption(transforms.add_noise, 0.05, "standard deviation, of the range", "{:.1%}"),
}

_STREAMS = ("train", "val", "test")
_BATCH_PIXELS = 1 << 18  # it fixes which random numbers an image gets, so changing it changes every rung
_LOOKED_AT = 500
_PLAIN_SHARE = 0.6
_SAME_SHADE = 12


@dataclass(frozen=True)
class CorruptionSpec:
    troubles: tuple[str, ...]
    ground: tuple[int, ...] | None  # the colour behind the figures, from 0 to 255; None for photographs
    seed: int = 0

    def strengths(self, severity: float) -> dict[str, float]:
        return {name: severity * each.limit for name, each in CORRUPTIONS.items() if name in self.troubles}


def find_ground(images: Images, rows: Rows) -> tuple[int, ...] | None:
    """The one colour that most of the images' borders have, if there is one."""
    edges = [
        np.concatenate([image[0], image[-1], image[:, 0], image[:, -1]])
        for image in (images[row] for row in rows[:: -(-len(rows) // _LOOKED_AT)])
    ]
    border = np.concatenate(edges).astype(np.int16)
    colour = np.rint(np.median(border, axis=0))
    is_plain = (np.abs(border - colour).max(axis=1) <= _SAME_SHADE).mean() >= _PLAIN_SHARE
    return tuple(int(value) for value in colour) if is_plain else None


def hardened(
    images: Images, rows: Rows, recipe: CorruptionSpec, severity: float, split: str
) -> Iterator[Images]:
    """`images[rows]` made harder, a batch at a time. Clutter is cut from those rows and from no others.

    Each split has its own random numbers, and every severity the same ones.
    """
    step = max(1, _BATCH_PIXELS // (images.shape[1] * images.shape[2]))
    ground = None if recipe.ground is None else np.array(recipe.ground, np.float32)[:, None, None] / 255

    def others(places: Rows, random: RandomState) -> Pictures:
        onward = random.randint(1, max(2, len(rows)), len(places))
        return _pictures(images[rows[(places + onward) % len(rows)]])

    for start in range(0, len(rows), step):
        places = np.arange(start, min(start + step, len(rows)))
        if severity == 0:
            yield images[rows[places]]
            continue
        pictures, scene = _pictures(images[rows[places]]), Scene(ground, partial(others, places))
        for name, strength in recipe.strengths(severity).items():
            random = RandomState([recipe.seed, _STREAMS.index(split), start, list(CORRUPTIONS).index(name)])
            pictures = CORRUPTIONS[name].apply(pictures, strength, scene, random)
        yield np.ascontiguousarray(np.rint(255 * pictures).astype(np.uint8).transpose(0, 2, 3, 1))


def _pictures(images: Images) -> Pictures:
    return np.ascontiguousarray(images.transpose(0, 3, 1, 2)) / np.float32(255)
