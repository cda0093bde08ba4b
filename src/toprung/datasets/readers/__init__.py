"""Which reader a path needs, and which files that reader will read."""

from collections.abc import Callable, Sequence
from pathlib import Path

from toprung.datasets.listing import Source, children
from toprung.datasets.readers import archive, cifar, folders, idx, npz, parquet, svhn, tables, tiny_imagenet
from toprung.files.archives import reading

FORMS = (
    "a folder with a folder of images for each class; a CSV file of paths and labels, or of pixels; Parquet; "
    "an .npz file; a folder of IDX files or of CIFAR batches; or a zip or tar file of one of those"
)
_PUBLISHED = (idx.find, cifar.find, svhn.find, tiny_imagenet.find, parquet.find)
_MOST_WRAPPERS = 8


def detect_published(path: Path) -> Source | None:
    """Only the forms that the catalogue's datasets come in: a folder that may hold anything is not walked."""
    return _first(path, _PUBLISHED)


def detect(path: Path, depth: int = 0) -> Source | None:
    # A ladder is refused before its list of items can pass for a table of images.
    finders = (*_PUBLISHED, npz.find, parquet.refuse_several, tables.find)
    if source := archive.find(path, detect) or _first(path, finders):
        return source
    if source := _first(path / "raw", [idx.find]):  # torchvision's layout
        return source
    with reading(path):
        inside = [child for child in children(path) if child.is_dir() or npz.find(child)]
    # Archives, and unpacking them, wrap a dataset in folders of one entry.
    if len(inside) == 1 and depth < _MOST_WRAPPERS and (source := detect(inside[0], depth + 1)):
        return source
    return _first(path, [folders.find])


def _first(path: Path, finders: Sequence[Callable[[Path], Source | None]]) -> Source | None:
    with reading(path):
        return next(filter(None, (find(path) for find in finders)), None)
