"""One split as Parquet shards, as Hugging Face's `datasets` writes an image dataset."""

import io
import json
import math
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow
import pyarrow.parquet

from toprung.datasets.imageset import Images
from toprung.datasets.pictures import as_pillow
from toprung.design.ladder.result import SplitItems

HUB_NAMES = {"train": "train", "val": "validation", "test": "test"}
_SHARD_BYTES = 500_000_000
_GROUP_ROWS = 100  # the Hub's viewer reads a whole row group at once


def write_split(
    folder: Path,
    name: str,
    images: Iterator[Images],
    items: SplitItems,
    pixels: int,
    classes: Sequence[str],
    *,
    symbols: bool,
) -> None:
    """Write the split `name` into `folder`.

    Args:
        images: one for each of `items`, in order. They are read one at a time.
        pixels: of one image, from which the number of shards follows.
        symbols: the images are digits or letters, which a name such as rung-1 no longer says.
    """
    numbers = {"label": items.labels, "source_row": items.origins.rows}
    if items.groups is not None:
        numbers["group"] = items.groups
    features = {column: {"dtype": "int64", "_type": "Value"} for column in numbers}
    described = {"image": {"_type": "Image"}, **features, "label": {"names": classes, "_type": "ClassLabel"}}
    schema = pyarrow.schema(
        [
            ("image", pyarrow.struct([("bytes", pyarrow.binary()), ("path", pyarrow.string())])),
            *((column, pyarrow.int64()) for column in numbers),
        ],
        metadata={
            "huggingface": json.dumps({"info": {"features": described}}),
            "symbols": json.dumps(symbols),
        },
    )
    count = math.ceil(len(items.rows) * 3 * pixels / _SHARD_BYTES)
    folder.mkdir(exist_ok=True)
    for number, shard in enumerate(np.array_split(np.arange(len(items.rows)), count)):
        path = folder / f"{HUB_NAMES[name]}-{number:05d}-of-{count:05d}.parquet"
        with path.open("wb") as file, pyarrow.parquet.ParquetWriter(file, schema) as writer:
            for start in range(0, len(shard), _GROUP_ROWS):
                places = shard[start : start + _GROUP_ROWS]
                cells = [{"bytes": _png(image), "path": None} for image in islice(images, len(places))]
                columns = {"image": cells, **{column: values[places] for column, values in numbers.items()}}
                writer.write_table(pyarrow.table(columns, schema))


def _png(image: Images) -> bytes:
    buffer = io.BytesIO()
    as_pillow(image).save(buffer, "PNG", compress_level=3)
    return buffer.getvalue()
