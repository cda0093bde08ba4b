"""Corruptions that make images harder and keep their labels, and applying them at a severity from 0 to 1.

A corruption takes and returns float pixels from 0 to 1, as count x channels x height x width. It treats a
figure on a plain background (the "ground") differently from a photograph. Lengths are shares of the image's
side, so it looks the same at any size. Its random draws do not depend on its strength, so that with one seed
a greater strength gives more of the same.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.random import RandomState  # numpy promises that its stream never changes
from numpy.typing import NDArray
from scipy import ndimage

from toprung.datasets.imageset import Images
from toprung.datasets.splits import Rows

FloatImages = NDArray[np.floating[Any]]

MOST_HIDDEN = 0.2  # of a figure's ink, by an occluder
MOST_LOST = 0.03  # of a figure's ink, over each edge, by a shift
_SHRINK = 0.7  # a figure shrinks by this much of the largest shift
_PIECE_WIDTH = 0.22  # the width of a piece of clutter
MOST_PIECES = 8
_GRAIN = 32  # noise has at most this many grains along a side
_CLUTTER_OPACITY = 0.75  # beside a figure, so that the figure stands out
_CLEARANCE = 0.07  # between a figure and its clutter
_SPLITS = ("train", "val", "test")
_BATCH_PIXELS = 1 << 18  # it fixes which random numbers an image gets, so changing it changes every rung
_IMAGES_FOR_GROUND = 500
_PLAIN_SHARE = 0.6  # a ground is plain if this share of the border pixels is within _SAME_SHADE of one colour
_SAME_SHADE = 12


@dataclass(frozen=True)
class CorruptionContext:
    """What a corruption knows beyond the batch that it is given."""

    # The colour of the plain ground, as channels x 1 x 1. None for photographs.
    ground: FloatImages | None
    # Each call gives, for each image, another from the same split.
    others: Callable[[RandomState], FloatImages]


class Corruption(NamedTuple):
    apply: Callable[[FloatImages, float, CorruptionContext, RandomState], FloatImages]
    limit: float  # its strength at severity 1
    unit: str  # what the strength measures
    form: str  # the format string for a strength


@dataclass(frozen=True)
class CorruptionSpec:
    """Which corruptions to apply to a dataset, and with what seed."""

    troubles: tuple[str, ...]  # names in CORRUPTIONS
    ground: tuple[int, ...] | None  # the colour behind the figures, from 0 to 255; None for photographs
    seed: int = 0

    def strengths(self, severity: float) -> dict[str, float]:
        """Each chosen corruption's strength at `severity`, in the order of applying."""
        return {name: severity * each.limit for name, each in CORRUPTIONS.items() if name in self.troubles}


def find_ground(images: Images, rows: Rows) -> tuple[int, ...] | None:
    """The colour that most border pixels of `images[rows]` have, from 0 to 255; or None for photographs."""
    edges = [
        np.concatenate([image[0], image[-1], image[:, 0], image[:, -1]])
        for image in (images[row] for row in rows[:: -(-len(rows) // _IMAGES_FOR_GROUND)])
    ]
    border = np.concatenate(edges).astype(np.int16)
    colour = np.rint(np.median(border, axis=0))
    is_plain = (np.abs(border - colour).max(axis=1) <= _SAME_SHADE).mean() >= _PLAIN_SHARE
    return tuple(int(value) for value in colour) if is_plain else None


def hardened(
    images: Images, rows: Rows, recipe: CorruptionSpec, severity: float, split: str
) -> Iterator[Images]:
    """`images[rows]` corrupted, a batch at a time. Clutter is cut only from those rows.

    Each split has its own random numbers, which are the same at every severity.
    """
    step = max(1, _BATCH_PIXELS // (images.shape[1] * images.shape[2]))
    ground = None if recipe.ground is None else np.array(recipe.ground, np.float32)[:, None, None] / 255

    def others(places: Rows, random: RandomState) -> FloatImages:
        onward = random.randint(1, max(2, len(rows)), len(places))
        return _as_floats(images[rows[(places + onward) % len(rows)]])

    for start in range(0, len(rows), step):
        places = np.arange(start, min(start + step, len(rows)))
        if severity == 0:
            yield images[rows[places]]
            continue
        batch, context = _as_floats(images[rows[places]]), CorruptionContext(ground, partial(others, places))
        for name, strength in recipe.strengths(severity).items():
            random = RandomState([recipe.seed, _SPLITS.index(split), start, list(CORRUPTIONS).index(name)])
            batch = CORRUPTIONS[name].apply(batch, strength, context, random)
        yield np.ascontiguousarray(np.rint(255 * batch).astype(np.uint8).transpose(0, 2, 3, 1))


def _as_floats(images: Images) -> FloatImages:
    return np.ascontiguousarray(images.transpose(0, 3, 1, 2)) / np.float32(255)


def rotate(
    images: FloatImages, degrees: float, context: CorruptionContext, random: RandomState
) -> FloatImages:
    """Rotate by up to `degrees` either way."""
    angle = np.radians(degrees) * _uniform(images, random, -1, 1)
    down, across = _offsets(images)
    cos, sin = np.cos(angle), np.sin(angle)
    rows = cos * down - sin * across + (images.shape[2] - 1) / 2
    columns = sin * down + cos * across + (images.shape[3] - 1) / 2
    top, left = np.floor(rows), np.floor(columns)
    read = _pixel_lookup(images, context.ground, top, left)
    upper, lower = (_blend(read(row, 0), read(row, 1), columns - left) for row in (0, 1))
    return _blend(upper, lower, rows - top)


def shift(images: FloatImages, share: float, context: CorruptionContext, random: RandomState) -> FloatImages:
    """Move by whole pixels, up to `share` of the height and of the width.

    A figure shrinks a little to make room, and stays in the frame.
    """
    if context.ground is not None:
        down, across = (
            _interpolation(
                (np.arange(length) - (length - 1) / 2) / (1 - _SHRINK * share) + (length - 1) / 2, length
            )
            for length in images.shape[2:]
        )
        images = down @ (images - context.ground) @ across.T + context.ground
    places = []
    for axis, other in ((2, 3), (3, 2)):
        length = images.shape[axis]
        steps = np.rint(share * length * _uniform(images, random, -1, 1))
        if context.ground is not None:
            ink = _ink(images, context.ground).sum(axis=other, keepdims=True)
            spare = MOST_LOST * ink.sum(axis=axis, keepdims=True)
            before, after = (
                (side.cumsum(axis=axis) <= spare).sum(axis=axis, keepdims=True)
                for side in (ink, np.flip(ink, axis))
            )
            steps = steps.clip(-before, after)
        places.append(np.expand_dims(np.arange(length), other - 2) - steps)
    return _pixel_lookup(images, context.ground, *places)(0, 0)


def occlude(images: FloatImages, area: float, context: CorruptionContext, random: RandomState) -> FloatImages:
    """Cover `area` of the image: a photograph with a square, a figure with a thin stripe.

    A square could rotate an 8 into a 3, and a bright bar a 1 into a 7. So the stripe runs from edge to edge,
    has nearly the ground's colour, and is translucent where it would hide too much of the ink.
    """
    side, (down, across) = _side(images), _offsets(images)
    down = down - images.shape[2] * _uniform(images, random, -0.25, 0.25)
    across = across - images.shape[3] * _uniform(images, random, -0.25, 0.25)
    angle = _uniform(images, random, 0, np.pi)
    along, aside = (
        np.cos(angle) * down + np.sin(angle) * across,
        np.cos(angle) * across - np.sin(angle) * down,
    )
    colour = _uniform(images, random, 0.3, 0.7, images.shape[1])
    if context.ground is None:
        return _blend(images, colour, _band(along, side * area**0.5) * _band(aside, side * area**0.5))
    cover, ink = _band(aside, side * area), _ink(images, context.ground)
    hidden = _total(ink * cover) / np.maximum(_total(ink), 1e-6)
    cover *= MOST_HIDDEN / np.maximum(hidden, MOST_HIDDEN)
    return _blend(images, context.ground + 0.3 * (colour - context.ground), cover)


def add_clutter(
    images: FloatImages, pieces: float, context: CorruptionContext, random: RandomState
) -> FloatImages:
    """Scatter small round pieces of other images, as in cluttered MNIST (Mnih et al. 2014).

    They keep clear of a figure, where they would read as one more stroke, and of a photograph's middle.
    """
    count, _, height, width = images.shape
    size = max(1, min(round(_PIECE_WIDTH * _side(images)), height, width))
    span, which = np.arange(size), np.arange(count)[:, None, None]
    disc = _band(np.hypot(*np.meshgrid(*[span - (size - 1) / 2] * 2)), size).astype(np.float32)[..., None]
    # Channels last, so that one index takes a piece from each image.
    cluttered = images.transpose(0, 2, 3, 1).copy()
    for piece in range(int(np.ceil(pieces))):
        others = context.others(random)
        interest = np.ones_like(others[:, :1]) if context.ground is None else _ink(others, context.ground)
        middle = np.divmod(_drawn_by_weight(interest.reshape(count, -1), random), width)
        source, target = (
            [
                start.clip(0, length - size)[:, None, None] + np.expand_dims(span, 1 - axis)
                for axis, (start, length) in enumerate(zip(corner, (height, width), strict=True))
            ]
            for corner in (
                [place - size // 2 for place in middle],
                [random.randint(-size // 2, length - size // 2, count) for length in (height, width)],
            )
        )
        cut = others.transpose(0, 2, 3, 1)[which, *source]
        cluttered[which, *target] = _blend(cluttered[which, *target], cut, disc * min(1, pieces - piece))
    if context.ground is None:
        free = _rim(images)
    else:
        reach = 2 * max(1, round(_CLEARANCE * _side(images))) + 1
        near = ndimage.maximum_filter(_ink(images, context.ground), (1, 1, reach, reach))
        free = _CLUTTER_OPACITY * (1 - 4 * near).clip(0, 1)
    return _blend(images, cluttered.transpose(0, 3, 1, 2), free)


def blur(images: FloatImages, spread: float, context: CorruptionContext, random: RandomState) -> FloatImages:
    """Gaussian, with a standard deviation of `spread` of the side."""
    return np.asarray(ndimage.gaussian_filter(images, spread * _side(images), axes=(2, 3), truncate=3))


def colour_background(
    images: FloatImages, strength: float, context: CorruptionContext, random: RandomState
) -> FloatImages:
    """Put blotches of colour behind a figure, or over a photograph's rim. The result has three channels.

    A grey figure is tinted too, and up to half become negatives, as in MNIST-M (Ganin et al. 2016). Ink
    and ground never meet in brightness. Colour may be what tells the classes apart, so it is never changed.
    """
    blotches = (
        0.5 + 1.2 * _smooth_noise(images, 4, random, 3) + 0.7 * _smooth_noise(images, 9, random, 3)
    ).clip(0, 1)
    if context.ground is None:
        return _blend(images, blotches, strength * _rim(images))
    if images.shape[1] == 3:
        return _blend(images, blotches, strength * (1 - 8 * _ink(images, context.ground)).clip(0, 1))
    is_dark = float(context.ground.mean()) < 0.5
    light = images if is_dark else 1 - images
    figure = _blend(0.6 * strength * blotches, 1 - strength * _uniform(images, random, 0, 0.3, 3), light)
    is_negative = _uniform(images, random, 0, 1) < strength / 2
    return np.where(is_negative == is_dark, 1 - figure, figure)


def relight(
    images: FloatImages, strength: float, context: CorruptionContext, random: RandomState
) -> FloatImages:
    """Uneven shade that takes up to `strength` of the light, and glare that fills up to half of that."""
    shade, glare = ((0.5 + 1.5 * _smooth_noise(images, 3, random)).clip(0, 1) for _ in range(2))
    return _blend(images * (1 - strength * shade), np.ones(1, np.float32), strength / 2 * glare)


def add_noise(
    images: FloatImages, spread: float, context: CorruptionContext, random: RandomState
) -> FloatImages:
    """Gaussian. A large image gets coarse grains, or shrinking it would average the noise away."""
    count, channels, height, width = images.shape
    grain = max(1, round(_side(images) / _GRAIN))
    noise = random.standard_normal((count, channels, -(-height // grain), -(-width // grain)))
    noise = noise.astype(np.float32)
    if grain > 1:
        noise = noise.repeat(grain, axis=2).repeat(grain, axis=3)[..., :height, :width]
    return (images + spread * noise).clip(0, 1)


# In the order of applying: what happens to the object, then to its surroundings, then in the camera.
CORRUPTIONS = {
    "rotation": Corruption(rotate, 45, "the largest angle", "{:.0f}°"),
    "shift": Corruption(shift, 0.35, "the largest move, as a share of the side", "{:.0%}"),
    "occlusion": Corruption(occlude, 0.1, "the area covered", "{:.1%}"),
    "clutter": Corruption(add_clutter, MOST_PIECES, "pieces of other images", "{:.1f}"),
    "blur": Corruption(blur, 0.025, "standard deviation, as a share of the side", "{:.1%}"),
    "background": Corruption(colour_background, 1, "strength of the colours", "{:.0%}"),
    "lighting": Corruption(relight, 0.35, "the deepest shade", "{:.0%}"),
    "noise": Corruption(add_noise, 0.05, "standard deviation, as a share of the pixel range", "{:.1%}"),
}


def _uniform(
    images: FloatImages, random: RandomState, low: float, high: float, channels: int = 1
) -> FloatImages:
    """A uniform random number for each image and channel, shaped to broadcast over the pixels."""
    return random.uniform(low, high, (len(images), channels, 1, 1)).astype(np.float32)


def _side(images: FloatImages) -> float:
    return float((images.shape[2] * images.shape[3]) ** 0.5)


def _offsets(images: FloatImages) -> tuple[FloatImages, FloatImages]:
    """How far each row lies below the centre, and each column to its right."""
    down, across = (np.arange(length, dtype=np.float32) - (length - 1) / 2 for length in images.shape[2:])
    return down[:, None], across[None, :]


def _blend(under: FloatImages, over: FloatImages, share: FloatImages) -> FloatImages:
    return np.asarray(under + share * (over - under), dtype=np.float32)


def _total(images: FloatImages) -> FloatImages:
    return np.asarray(images.sum(axis=(2, 3), keepdims=True))


def _ink(images: FloatImages, ground: FloatImages) -> FloatImages:
    """How far each pixel is from the ground, in one channel."""
    return np.asarray(np.abs(images - ground).max(axis=1, keepdims=True))


def _band(distance: FloatImages, width: float) -> FloatImages:
    """How much of a pixel lies in a band of `width` pixels, given its distance from the band's middle."""
    return np.asarray((width / 2 + 0.5 - np.abs(distance)).clip(0, min(1, width)))


def _rim(images: FloatImages) -> FloatImages:
    """0 in the middle, where a photograph's subject mostly is, rising to 1 at the edges."""
    down, across = _offsets(images)
    radius = np.hypot(2 * down / images.shape[2], 2 * across / images.shape[3])
    return np.asarray(((radius - 0.6) / 0.4).clip(0, 1))


def _smooth_noise(images: FloatImages, knots: int, random: RandomState, channels: int = 1) -> FloatImages:
    """A smooth random surface from -0.5 to 0.5 for each image, through knots x knots values."""
    down, across = (_interpolation(np.linspace(0, knots - 1, length), knots) for length in images.shape[2:])
    values = random.uniform(-0.5, 0.5, (len(images), channels, knots, knots)).astype(np.float32)
    return np.asarray(down @ values @ across.T)


def _interpolation(places: FloatImages, length: int) -> FloatImages:
    """The matrix that reads a line of `length` values at `places`, linearly."""
    return np.asarray((1 - np.abs(places[:, None] - np.arange(length))).clip(0), dtype=np.float32)


def _drawn_by_weight(weights: FloatImages, random: RandomState) -> NDArray[np.int64]:
    running = weights.cumsum(axis=1)
    return np.asarray((running < running[:, -1:] * random.random_sample((len(weights), 1))).sum(axis=1))


def _pixel_lookup(
    images: FloatImages, ground: FloatImages | None, rows: FloatImages, columns: FloatImages
) -> Callable[[int, int], FloatImages]:
    """A function that gives the pixels at `rows` and `columns`, moved down and right by 0 or 1.

    Beyond the frame lies the ground, or a photograph's mirror image: black corners would give the angle away.
    """
    high, wide = (
        int(max(0, -places.min(), places.max() + 2 - length))
        for places, length in zip((rows, columns), images.shape[2:], strict=True)
    )
    margins = ((0, 0), (0, 0), (high, high), (wide, wide))
    padded = (
        np.pad(images, margins, "symmetric") if ground is None else np.pad(images - ground, margins) + ground
    )
    count, channels, height, width = padded.shape
    starts = (np.arange(count * channels) * height * width).reshape(count, channels, 1, 1)
    index = starts + (rows + high).astype(np.int64) * width + (columns + wide).astype(np.int64)
    return lambda below, right: padded.ravel()[below * width + right :][index]
