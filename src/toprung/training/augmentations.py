"""Augmentations of whole batches, on the device. To add one, write a function and name it in `AUGMENTATIONS`.

Such a function draws the random numbers for an epoch of `count` images, and returns the `Transform` that
uses them. If the spec does not ask for it, it returns None and draws nothing, so no other stage changes.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from toprung.store.spec import DataSpec

# From bytes of (batch, height, width, channels), which it may overwrite, and their positions in the epoch,
# to bytes of the same shape.
Transform = Callable[[Tensor, slice], Tensor]
Augmentation = Callable[[DataSpec, int, np.random.RandomState, torch.device], Transform | None]


def crop(spec: DataSpec, count: int, random: np.random.RandomState, device: torch.device) -> Transform | None:
    """Pad each side with `spec.crop` black pixels, and cut out a random window of the original size."""
    if not spec.crop:
        return None
    corners = torch.from_numpy(random.randint(2 * spec.crop + 1, size=(count, 2), dtype=np.int64)).to(device)

    def transform(pixels: Tensor, positions: slice) -> Tensor:
        span = torch.arange(pixels.shape[1], device=device)
        images = torch.arange(len(pixels), device=device)[:, None, None]
        rows, columns = corners[positions, :1] + span, corners[positions, 1:] + span
        return F.pad(pixels, (0, 0, *[spec.crop] * 4))[images, rows[:, :, None], columns[:, None, :]]

    return transform


def flip(spec: DataSpec, count: int, random: np.random.RandomState, device: torch.device) -> Transform | None:
    """Mirror each image left to right, with a probability of one half."""
    # Drawn even when flips are off, or stored stages would get other numbers from here on.
    is_mirrored = torch.from_numpy(random.random_sample(count) < 0.5).to(device)

    def transform(pixels: Tensor, positions: slice) -> Tensor:
        # Bytes wrap around, so this selects one or the other exactly, and faster than torch.where.
        return pixels.add_((pixels.flip(2) - pixels).mul_(is_mirrored[positions, None, None, None]))

    return transform if spec.flip else None


AUGMENTATIONS: dict[str, Augmentation] = {"crop": crop, "flip": flip}  # in the order in which they apply


def build_transforms(
    spec: DataSpec, count: int, random: np.random.RandomState, device: torch.device
) -> list[Transform]:
    """The transforms of one epoch of `count` images, in the order in which to apply them."""
    # The last draws first. Stored stages were trained that way, and their numbers depend on it.
    drawn = [augmentation(spec, count, random, device) for augmentation in reversed(AUGMENTATIONS.values())]
    return [transform for transform in reversed(drawn) if transform]
