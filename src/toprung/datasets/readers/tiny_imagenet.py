"""Tiny ImageNet as published. Its test images have no labels, so its validation images are the test split."""

from collections.abc import Iterator
from pathlib import Path

from toprung.datasets.listing import ListedImage, Listing, Source, children
from toprung.datasets.readers.folders import images_below
from toprung.errors import InputError
from toprung.files.archives import reading

_ANNOTATIONS = Path("val", "val_annotations.txt")


def recognise(path: Path) -> Source | None:
    # A copy whose val/images was sorted into class folders is read as class folders.
    if not (path / _ANNOTATIONS).is_file() or not children(path / "val" / "images"):
        return None
    images = list(_images(path))
    listing = Listing(lambda: images)
    files = [path / _ANNOTATIONS, *(Path(image.place) for image in images)]
    return Source(path, files, lambda scratch: listing, known_as="tiny-imagenet")


def _images(path: Path) -> Iterator[ListedImage]:
    for folder in children(path / "train"):
        yield from (ListedImage("train", folder.name, file, str(file)) for file in images_below(folder))
    with reading(path / _ANNOTATIONS):
        lines = (path / _ANNOTATIONS).read_text(encoding="utf-8-sig").splitlines()
    for number, words in enumerate(map(str.split, lines), 1):
        if len(words) == 1:
            raise InputError(f"{path / _ANNOTATIONS}, line {number}: it has no class. Copy the file again.")
        if words:
            file = path / "val" / "images" / words[0]
            yield ListedImage("test", words[1], file, str(file))
