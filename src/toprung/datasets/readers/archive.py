"""A zip or tar file of any other form. It is unpacked into scratch space for as long as decoding takes."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from toprung.datasets.listing import Item, Listing, Source, is_litter
from toprung.errors import InputError
from toprung.files.archives import ARCHIVE_SUFFIXES, points_outside, unpack

Detect = Callable[[Path], Source | None]


def find(path: Path, detect: Detect) -> Source | None:
    if path.name.lower().endswith(ARCHIVE_SUFFIXES) and path.is_file():
        return Source(path, [path], partial(_read, detect))
    return None


def _read(detect: Detect, source: Source, scratch: Path) -> Listing:
    folder = scratch / "unpacked" / source.path.name
    unpack(source.path, folder, skip=is_litter)

    def renamed(text: str) -> str:
        return text.replace(str(folder), str(source.path))

    @contextmanager
    def naming_the_archive() -> Iterator[None]:
        try:
            yield
        except InputError as error:
            raise InputError(renamed(str(error))) from error

    with naming_the_archive():
        if (inner := detect(folder)) is None:
            raise InputError(
                f"{folder} holds no dataset that toprung can read. "
                "Put a folder of images in it for each class."
            )
        for file in inner.files:
            if not Path(os.path.normpath(file)).is_relative_to(folder):
                raise points_outside(source.path, str(file).removeprefix(f"{folder}{os.sep}"))
        listing = inner.read(inner, scratch)

    def items() -> Iterator[Item]:
        with naming_the_archive():
            yield from (item._replace(place=renamed(item.place)) for item in listing.items())

    return Listing(items, listing.class_order, [renamed(note) for note in listing.notes])
