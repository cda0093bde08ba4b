"""A folder of images for each class, inside a folder for each split or not."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from toprung.datasets.listing import (
    UNSPLIT,
    ListedImage,
    Listing,
    Source,
    children,
    class_name,
    some,
    split_named,
)
from toprung.datasets.pictures import is_image_name
from toprung.errors import InputError
from toprung.phrases import counted

_ImagesByFolder = Mapping[Path, Sequence[Path]]  # a folder -> the images at any depth below it


def images_below(folder: Path, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """The image files at any depth below `folder`. Links are followed, unless they form a loop."""
    if (real := folder.resolve()) in above:
        return
    for child in children(folder):
        if child.is_dir():
            yield from images_below(child, above | {real})
        elif is_image_name(child.name):
            yield child


def recognise(path: Path) -> Source | None:
    files = list(images_below(path))
    return Source(path, files, lambda scratch: _read(path, files)) if _subfolders(path, files) else None


def holds_images(path: Path) -> bool:
    """Whether images are in several folders: models' results may have one folder of figures."""
    return len({file.parent for file in images_below(path)}) > 1


def _subfolders(folder: Path, files: Sequence[Path]) -> _ImagesByFolder:
    found: dict[str, list[Path]] = {}
    depth = len(folder.parts)
    for file in files:
        if len(file.parts) > depth + 1:
            found.setdefault(file.parts[depth], []).append(file)
    return {folder / name: images for name, images in found.items()}


def _read(path: Path, files: Sequence[Path]) -> Listing:
    top = _subfolders(path, files)
    splits = _split_folders(path, top)
    if splits:
        images = [
            image for split, folder in splits.items() for image in _split_images(split, folder, top[folder])
        ]
    else:
        images = _class_images(top)
    used = {image.content for image in images if isinstance(image.content, Path)}
    unused = [file for file in files if file not in used]
    where = some(dict.fromkeys(file.relative_to(path).parts[0] for file in unused))
    kind = "split" if splits else "class"
    note = f"{path.name} is used without {counted(len(unused), 'image')} outside its {kind} folders: {where}."
    return Listing(lambda: images, notes=[note] if unused else [])


def _split_folders(path: Path, top: _ImagesByFolder) -> dict[str, Path]:
    """Each split's folder. Empty if the folders are classes, one of which may well be called train."""
    named = {folder: split for folder in top if (split := split_named(folder.name))}
    nested = {folder for folder in top if _subfolders(folder, top[folder])}
    if not nested & named.keys():
        if len(named) == len(top) and len(set(named.values())) > 1:
            raise InputError(
                f"{path}: the images in {some(folder.name for folder in top)} have no classes. Put them in "
                "a folder for each class, or give a CSV file with the columns path and label."
            )
        return {}
    if len(named) == 1 and nested - named.keys():
        raise InputError(
            f"{path}: '{next(iter(named)).name}' may be a split or a class, beside "
            f"{some(folder.name for folder in top if folder not in named)}. If it is a class, rename it or "
            "put all classes in a folder named train. If it is a split, name the others val and test."
        )
    splits: dict[str, Path] = {}
    for folder, split in named.items():
        if (first := splits.setdefault(split, folder)) != folder:
            raise InputError(
                f"{path}: both {first.name} and {folder.name} name its {split} split. Move one away."
            )
    return splits


def _split_images(split: str, folder: Path, files: Sequence[Path]) -> Iterator[ListedImage]:
    inside = list(_subfolders(folder, files))
    # Unpacking leaves train/train/CLASS, and unlabelled images often lie in test/images.
    is_wrapped = len(inside) == 1 and inside[0].name.lower() in (folder.name.lower(), "images")
    if is_wrapped and all(file.parent != folder for file in files):
        folder = inside[0]
    depth = len(folder.parts)
    for file in files:
        yield ListedImage(
            split, class_name(file.parts[depth]) if len(file.parts) > depth + 1 else None, file, str(file)
        )


def _class_images(top: _ImagesByFolder) -> list[ListedImage]:
    """The images of class folders. The splits may be inside the classes, as cat/train and cat/test."""
    found = [(folder, file) for folder, files in top.items() for file in files]
    inner = [file.parts[len(folder.parts) : -1] for folder, file in found]
    splits = [split_named(parts[0]) if parts else None for parts in inner]
    is_split = all(splits)
    return [
        ListedImage(split if split and is_split else UNSPLIT, class_name(folder.name), file, str(file))
        for (folder, file), split in zip(found, splits, strict=True)
    ]
