"""Arrays of pixels and of labels, in any usual layout and number type, as a listing."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from toprung.datasets.imageset import Images
from toprung.datasets.listing import MULTI_LABEL, SPLIT_NAMES, ListedImage, Listing, class_name
from toprung.datasets.pictures import MAX_PIXELS, without_alpha
from toprung.errors import InputError

Array = NDArray[Any]
_CHANNELS = (1, 3, 4)


class Readable(Protocol):
    def read(self, size: int, /) -> bytes: ...


@dataclass(frozen=True)
class LazyArray:
    """An array of images that is read a few rows at a time, since it may be larger than memory."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    pieces: Callable[[], Iterable[Array]]

    @staticmethod
    def of(array: Array) -> "LazyArray":
        return LazyArray(array.shape, array.dtype, lambda: [array])


@dataclass(frozen=True)
class LabelledArrays:
    """One split: images (count x ...), with a label and maybe a group for each."""

    images: LazyArray
    labels: Array
    groups: Array | None = None


def read_pieces(file: Readable, shape: Sequence[int], dtype: np.dtype[Any]) -> Iterator[Array]:
    """The rest of `file`, a few rows at a time. It must hold exactly one array of `shape`, in C order."""
    row = math.prod(shape[1:]) * dtype.itemsize
    step, promise = max(1, (1 << 22) // max(row, 1)), f"its header promises {row * shape[0]:,} bytes of data"
    for start in range(0, shape[0] if row else 0, step):
        wanted = row * min(step, shape[0] - start)
        if len(content := file.read(wanted)) < wanted:
            raise ValueError(f"{promise}, and it holds {start * row + len(content):,}")
        yield np.frombuffer(content, dtype).reshape(-1, *shape[1:])
    if file.read(1):
        raise ValueError(f"{promise}, and it holds more")


def array_listing(
    source: object, splits: Mapping[str, LabelledArrays], names: Sequence[str] = (), notes: Sequence[str] = ()
) -> Listing:
    """Check the arrays of each split, and list their images. `source` names them in messages.

    An integer label has the class `names[label]`, or is its own name if there is none.
    """
    places = {split: split_place(source, split) for split in splits}
    names = distinct_names(names)
    labels = {split: label_names(part.labels, names, places[split]) for split, part in splits.items()}
    scale = PixelScale()
    for split, part in splits.items():
        check_layout(part.images.shape[1:], part.images.dtype, places[split])
        for what, column in (("labels", labels[split]), ("groups", part.groups)):
            if column is not None and len(column) != part.images.shape[0]:
                raise InputError(
                    f"{places[split]}: {part.images.shape[0]:,} images but {len(column):,} {what}. "
                    "Give one for each image."
                )
        for piece in () if part.images.dtype == np.uint8 else part.images.pieces():
            scale.see(piece, places[split])

    def images() -> Iterator[ListedImage]:
        for split, part in splits.items():
            for row, image in enumerate(image for piece in part.images.pieces() for image in piece):
                group = None if part.groups is None else str(part.groups[row])
                yield ListedImage(
                    split, labels[split][row], scale.pixels(image), f"{places[split]}, row {row}", group
                )

    return Listing(images, names, notes)


def split_place(source: object, split: str) -> str:
    """How a message names one split of a source."""
    return f"{source}, {SPLIT_NAMES[split]} split" if split in SPLIT_NAMES else str(source)


def distinct_names(names: Iterable[object]) -> list[str]:
    """Class names as text. A repeated name gets its number, so ImageNet's two cranes stay two classes."""
    texts = [
        class_name(name.decode(errors="replace") if isinstance(name, bytes) else str(name)) for name in names
    ]
    uses = Counter(texts)
    return [text if uses[text] == 1 else f"{text} ({number})" for number, text in enumerate(texts)]


def label_name(label: object, names: Sequence[str], place: str) -> str | None:
    """The class name of one label, or None if the label is missing."""
    if isinstance(label, bytes):
        label = label.decode(errors="replace")
    if isinstance(label, str):
        return class_name(label) or None
    if label is None or (isinstance(label, float) and math.isnan(label)):
        return None
    if not isinstance(label, int | float) or label % 1:
        raise InputError(f"{place}: the label {label!r} is not a class. Give whole numbers or names.")
    if names and label == -1:  # how Hugging Face withholds a label
        return None
    return names[int(label)] if 0 <= label < len(names) else str(int(label))


def label_names(labels: Array, names: Sequence[str], place: str) -> list[str | None]:
    """The class name of each label. `labels` has shape (count,), or (count, classes) if it is one-hot."""
    if labels.ndim == 0 or labels.size == 0:
        raise InputError(f"{place}: it is empty. Give it at least one labelled image.")
    table = labels.reshape(len(labels), -1)
    if table.shape[1] > 1:
        if table.dtype.kind not in "biuf" or not (
            np.isin(table, (0, 1)).all() and (table.sum(axis=1) == 1).all()
        ):
            raise InputError(
                f"{place}: the labels have {table.shape[1]:,} columns and are not one-hot. {MULTI_LABEL}"
            )
        table = table.argmax(axis=1)[:, None]
    return [label_name(label, names, place) for label in table[:, 0].tolist()]


def check_layout(shape: Sequence[int], dtype: np.dtype[Any], place: str) -> None:
    """Refuse an array that cannot be an image. `shape` is that of one image."""
    if dtype.kind not in "biuf":
        raise InputError(f"{place}: the pixels are of type {dtype}. Save them as numbers.")
    is_image = (
        (len(shape) == 1 and math.isqrt(shape[0]) ** 2 == shape[0])
        or len(shape) == 2
        or (len(shape) == 3 and (shape[0] in _CHANNELS or shape[2] in _CHANNELS))
    )
    if not is_image or 0 in shape:
        raise InputError(
            f"{place}: an image has shape {tuple(shape)}. Give count x height x width, "
            "with 1, 3 or 4 channels if any. Volumes are not supported."
        )
    if math.prod(sorted(shape)[-2:]) > MAX_PIXELS:
        raise InputError(
            f"{place}: an image has shape {tuple(shape)}, past the limit of {MAX_PIXELS:,} pixels. Shrink it."
        )


class PixelScale:
    """Finds which value is white: 1, 255 or 65535. One scale serves all splits, so dark images stay dark."""

    def __init__(self) -> None:
        self._brightest = {"float": 0.0, "integer": 0.0}

    def see(self, values: Array, place: str) -> None:
        """Check the range of some pixels, and note the brightest. Call it on all images before `pixels`."""
        if values.dtype == np.uint8:
            return
        low, high = float(values.min()), float(values.max())
        top = 65535 if values.dtype.kind == "u" and values.itemsize == 2 else 255
        if not -1e-3 <= low <= high <= top + 1e-3:  # resampling in floats overshoots a little
            raise InputError(
                f"{place}: the pixels run from {low:g} to {high:g}. "
                "Give them from 0 to 1 or from 0 to 255, without normalising."
            )
        self._brightest[_kind(values)] = max(self._brightest[_kind(values)], high)

    def pixels(self, image: Array) -> Images:
        """One image that has passed `check_layout`, as grey or RGB bytes with channels last."""
        if image.ndim == 1:
            image = image.reshape(math.isqrt(len(image)), -1)
        if image.ndim == 2:
            image = image[..., None]
        elif image.shape[2] not in _CHANNELS or image.shape[0] < image.shape[1] == image.shape[2]:
            image = image.transpose(1, 2, 0)
        if image.dtype != np.uint8:
            brightest = self._brightest[_kind(image)]
            white = 1 if brightest <= 1.001 else 255 if brightest < 256 else 65535
            image = np.rint(image.astype(np.float32) * (255 / white)).astype(np.uint8)
        return without_alpha(image) if image.shape[2] == 4 else image


def _kind(values: Array) -> str:
    return "float" if values.dtype.kind == "f" else "integer"
