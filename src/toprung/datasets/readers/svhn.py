"""SVHN's cropped digits: two MATLAB files. The 531,131 `extra` images are not used."""

from pathlib import Path

import numpy as np

from toprung.datasets.arrays import LabelledArrays, LazyArray, array_listing
from toprung.datasets.listing import Listing, Source, check_size
from toprung.errors import InputError
from toprung.files.archives import reading

_FILES = {"train": "train_32x32.mat", "test": "test_32x32.mat"}


def recognise(path: Path) -> Source | None:
    files = [path / name for name in _FILES.values()]
    if any(file.is_file() for file in files):
        return Source(path, files, lambda scratch: _read(path), known_as="svhn")
    return None


def _read(path: Path) -> Listing:
    return array_listing(path, {split: _split(path / name) for split, name in _FILES.items()})


def _split(path: Path) -> LabelledArrays:
    import scipy.io

    if not path.is_file():
        raise InputError(f"{path} is missing. SVHN needs {' and '.join(_FILES.values())}.")
    with reading(path):
        check_size(path.stat().st_size, path)
        try:
            content = scipy.io.loadmat(str(path))
            images, labels = np.moveaxis(content["X"], 3, 0), content["y"]
        except (scipy.io.matlab.MatReadError, LookupError, TypeError, NotImplementedError) as error:
            raise ValueError(f"it does not hold SVHN's X and y: {error}") from error
    return LabelledArrays(LazyArray.of(images), labels % 10)  # the label 10 is the digit 0
