"""The files that lie beside the rungs."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from toprung.design.ladder import folder
from toprung.design.ladder.card import card
from toprung.design.ladder.result import Hardened
from toprung.design.ladder.shards import HUB_NAMES
from toprung.design.ladder.sheet import contact_sheet
from toprung.files.strict_json import strict_json
from toprung.files.write import write_bytes, write_text
from toprung.render.tables import csv_text


def write_companions(ladder: Hardened, place: Path) -> None:
    headers = [
        "split",
        "row",
        "source_row",
        "source_file",
        "class",
        "group",
        *(f"solved_{rung.name}" for rung in ladder.steps),
    ]
    write_text(place / folder.ITEMS, csv_text(headers, _item_rows(ladder)))
    write_bytes(place / folder.SHEET, contact_sheet(ladder))
    write_text(place / folder.STUDY, _study(ladder))
    write_text(place / folder.RECORD, strict_json(ladder.to_json()))
    write_text(place / folder.CARD, card(ladder))


def _item_rows(ladder: Hardened) -> Iterator[list[Any]]:
    counts = zip(*(rung.solved_by.tolist() for rung in ladder.steps), strict=True)
    solved = dict(zip(ladder.items["test"].judged.tolist(), counts, strict=True))
    unjudged = (None,) * len(ladder.steps)
    for split, items in ladder.items.items():
        groups = [None] * len(items.rows) if items.groups is None else items.groups.tolist()
        columns = (items.origins.rows.tolist(), items.origins.files, items.labels.tolist(), groups)
        for row, (source, file, label, group) in enumerate(zip(*columns, strict=True)):
            by = solved.get(row, unjudged) if split == "test" else unjudged
            yield [HUB_NAMES[split], row, source, file, ladder.classes[label], group, *by]


def _study(ladder: Hardened) -> str:
    names = [rung.name for rung in ladder.rungs]
    lines = [
        "# Trains the paper's three models on each rung directly, and through the rungs in turn.",
        "# Run it with `toprung run FILE`; add --dry-run to see its stages and its cost first.",
        f'# To start from the unhardened images, put "{ladder.control.name}" first.',
        "",
        f"datasets = {json.dumps(names)}",
        'models   = ["lenet5", "simplecnn", "resnet18"]',
        f"regimes  = {json.dumps(['direct', 'curriculum'][: len(names)])}",
        "seeds    = [0, 1, 2]",
        "",
        "[recipe]",
        "flip = false  # these are digits or letters" if ladder.symbols else "flip = true",
        *(['metric = "balanced_accuracy"  # the classes are lopsided'] if ladder.balanced else []),
        *(
            [f"# image_size = {max(ladder.size)}  # the rungs' own; the default is 32"]
            if max(ladder.size) > 32
            else []
        ),
    ]
    return "\n".join(lines) + "\n"
