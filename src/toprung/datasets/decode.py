"""From a source to its images in the cache. It is decoded only if one of its files has changed."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from toprung.datasets.arrange import Arrangement, arrange_dataset, arrange_test_set, shared_note
from toprung.datasets.cache import building, open_whole, save_split, seal
from toprung.datasets.imageset import ImageSet, Split, chunks, fingerprint, signature
from toprung.datasets.listing import UNSPLIT, Listing, Source, some
from toprung.datasets.pool import Pool, fill_pool
from toprung.errors import InputError
from toprung.files.paths import cache_folder
from toprung.phrases import counted

_LAYOUT = 2  # raise it when a reader gives other pixels, or the cached files change
_DARK = 16


@dataclass(frozen=True)
class Options:
    image_size: int = 32
    split_seed: int = 0
    skip_bad: bool = False
    test_classes: tuple[str, ...] = ()  # given, the source is an extra test set for these classes
    numbered: tuple[str, ...] = ()  # what the labels 0, 1, 2... of that test set stand for


def decoded(source: Source, options: Options) -> ImageSet:
    key = json.dumps(
        [_LAYOUT, str(source.path), options.test_classes, options.numbered, _stamps(source.files)]
    )
    stem = cache_folder() / "decoded" / hashlib.sha256(key.encode()).hexdigest()[:24]
    # Only decoding tells whether the size and the seed matter to this source.
    folders = (_folder(stem, options, sized, seeded) for sized in (False, True) for seeded in (False, True))
    data = next(filter(None, map(open_whole, folders)), None) or _decode(source, options, stem)
    _check_usable(source, data.skipped, options)
    if data.folder.name.endswith("px"):
        return replace(data, at_size=lambda size: decoded(source, replace(options, image_size=size)))
    return data


def shared_with(tests: ImageSet, other: ImageSet) -> int:
    """How many test images of `tests` stand in the training or validation split of `other`."""
    return _count_shared(tests.folder, other.folder, other.splits)


def _count_shared(tests: Path, other: Path, splits: Iterable[str]) -> int:
    seen = [np.load(other / f"{name}-digests.npy") for name in splits if name != "test"]
    return int(np.isin(np.load(tests / "test-digests.npy"), np.concatenate(seen)).sum()) if seen else 0


def _stamps(files: Sequence[Path]) -> list[object]:
    def stamp(file: Path) -> object:
        try:
            stat = file.stat()
        except (OSError, ValueError):
            return str(file)  # it is named as missing once it is read
        return str(file), stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns

    return [stamp(file) for file in files]


def _folder(stem: Path, options: Options, sized: bool, seeded: bool) -> Path:
    return stem.with_name(
        stem.name + f"-seed{options.split_seed}" * seeded + f"-{options.image_size}px" * sized
    )


def _check_usable(source: Source, bad: Sequence[str], options: Options) -> None:
    if bad and not options.skip_bad:
        lines = "".join(f"\n  {line}" for line in bad)
        raise InputError(
            f"{source.path} has {counted(len(bad), 'unusable image')}:{lines}\n"
            "Mend or remove each, or go on without them with --skip-bad."
        )


def _decode(source: Source, options: Options, stem: Path) -> ImageSet:
    with building(stem.parent) as scratch, building(stem.parent) as partial:
        listing = source.read(source, scratch)
        pool = _pool(source, listing, options, scratch / "pixels")
        _check_usable(source, pool.bad, options)
        if not pool.entries:
            raise InputError(f"{source.path} has no usable image with a class. Add labelled images.")
        if options.test_classes:
            plan = arrange_test_set(source.path, pool.entries, options.test_classes, options.numbered)
        else:
            plan = arrange_dataset(source.path, pool.entries, listing.class_order, options.split_seed)
        size = None if pool.is_kept_as_it_is else options.image_size
        data = _write(partial, source.path.name, pool, plan, size)
        data = replace(data, warnings=(*listing.notes, *data.warnings))
        return seal(partial, data, _folder(stem, options, size is not None, plan.used_seed))


def _pool(source: Source, listing: Listing, options: Options, file: Path) -> Pool:
    if not options.test_classes:
        return fill_pool(source.path, listing.items(), options.image_size, file)
    labelled = {item.split for item in listing.items() if item.label is not None}
    split = next((split for split in ("test", "val", "train") if split in labelled), UNSPLIT)
    items = (item for item in listing.items() if item.split == split)
    return fill_pool(source.path, items, options.image_size, file)


def _write(folder: Path, name: str, pool: Pool, plan: Arrangement, size: int | None) -> ImageSet:
    """Save the splits, and give all else that is known of them."""
    digests = np.array([entry.digest for entry in pool.entries], dtype="S16")
    splits, originals = {}, {}
    for split, rows in plan.rows.items():
        labels, groups = plan.labels[rows], None if plan.groups is None else plan.groups[rows]
        splits[split] = save_split(folder, split, pool.images(rows.tolist(), size), labels, groups)
        np.save(folder / f"{split}-digests.npy", digests[rows])
        originals[split] = Split(digests[rows].view(np.uint8).reshape(-1, 16), labels, groups)
    shared = _count_shared(folder, folder, splits)
    height, width = np.rint(np.median([entry.native_size for entry in pool.entries], axis=0))
    notes = [
        *_pool_notes(name, pool),
        *plan.notes,
        *shared_note(name, shared, len(splits["test"]), "its training or validation split"),
    ]
    if not any(
        split.images[part].max() > _DARK for split in splits.values() for part in chunks(split.images)
    ):
        notes.append(
            f"No pixel of {name} is brighter than {_DARK} of 255, so few shades are left. "
            "If its images use only a part of their range, as 12 bits in a 16-bit file do, stretch them."
        )
    return ImageSet(
        classes=plan.classes,
        splits={},
        folder=folder,
        fingerprint=fingerprint(len(plan.classes), splits if size is None else originals),
        signature=signature(len(plan.classes), splits),
        native_size=(int(height), int(width)),
        shared_images=shared,
        warnings=tuple(notes),
        skipped=tuple(pool.bad),
    )


def _pool_notes(name: str, pool: Pool) -> Iterable[str]:
    if pool.bad:
        yield f"{name} is used without {counted(len(pool.bad), 'unusable image')}: {some(pool.bad, 5)}."
    if pool.unlabelled_tests:
        size = counted(pool.unlabelled_tests, "image")
        yield f"The test split of {name} ({size}) has no labels, and is not used."
