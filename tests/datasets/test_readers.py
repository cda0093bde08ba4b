"""The table of readers."""

import numpy as np

from toprung.datasets import locate, readers
from toprung.datasets.arrays import LabelledArrays, LazyArray, array_listing
from toprung.datasets.listing import UNSPLIT, Source
from toprung.datasets.origins import origins

from .makers import noise, read, refusal, write


def test_a_new_format_needs_only_a_line_in_the_table(tmp_path, monkeypatch):
    def recognise(path):
        def read_raw(scratch):
            images = np.fromfile(path, np.uint8).reshape(-1, 4, 4)
            return array_listing(path, {UNSPLIT: LabelledArrays(LazyArray.of(images), np.arange(10) % 2)})

        return Source(path, [path], read_raw) if path.suffix == ".raw" else None

    table = (*readers.READERS, readers.ImageReader(recognise, "a .raw file", (".raw",)))
    for module in (readers, locate):
        monkeypatch.setattr(module, "READERS", table)
    path = write(tmp_path, {"parts.raw": noise(10, 4, 4).tobytes(), "notes.txt": ""}) / "parts.raw"
    dataset = read(path)
    assert (dataset.name, dataset.data.classes) == ("parts", ("0", "1"))
    assert locate.holds_images(str(path)) and "a .raw file" in refusal(tmp_path / "notes.txt")
    assert sorted(row for each in origins(str(path), dataset).values() for row in each.ids) == list(range(10))
