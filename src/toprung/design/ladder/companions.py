"""The files beside the rungs: the dataset card, a study file, the list of images and the contact sheet."""

import io
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tomlkit
import yaml
from PIL import Image, ImageDraw, ImageFont

from toprung import __version__
from toprung.design.ladder import report
from toprung.design.ladder.folder import CARD, ITEMS, RECORD, SHEET, STUDY
from toprung.design.ladder.report import THUMBNAIL_SIDE, thumbnail
from toprung.design.ladder.result import Ladder
from toprung.design.ladder.shards import HUB_NAMES
from toprung.files.strict_json import strict_json
from toprung.files.write import write_bytes, write_text
from toprung.phrases import some
from toprung.render.export import csv_text, markdown_text, to_markdown

_CIFAR = "by Alex Krizhevsky, Vinod Nair and Geoffrey Hinton (https://www.cs.toronto.edu/~kriz/cifar.html)"
_CREDITS = {
    "mnist": "MNIST, by Yann LeCun, Corinna Cortes and Christopher Burges (http://yann.lecun.com/exdb/mnist/)",
    "fashion-mnist": "Fashion-MNIST, by Han Xiao, Kashif Rasul and Roland Vollgraf of Zalando "
    "(https://github.com/zalandoresearch/fashion-mnist)",
    "kmnist": "KMNIST, by Tarin Clanuwat and others, of the Center for Open Data in the Humanities "
    "(http://codh.rois.ac.jp/kmnist/)",
    "cifar10": f"CIFAR-10, {_CIFAR}",
    "cifar100": f"CIFAR-100, {_CIFAR}",
    "svhn": "SVHN, by Yuval Netzer and others (http://ufldl.stanford.edu/housenumbers/)",
    "tiny-imagenet": "Tiny ImageNet, which Stanford's course CS231n (http://cs231n.stanford.edu/) drew from "
    "ImageNet, by Jia Deng and others",
}

# The contact sheet's layout, in pixels.
_GAP, _LINE, _MARGIN = 4, 24, 72
_ACROSS = 10  # images
_INK = "#1c2430"


def write_companions(ladder: Ladder, folder: Path) -> None:
    header = ["split", "row", "source_row", "source_file", "class", "group"]
    header += [f"solved_{rung.name}" for rung in ladder.steps]
    write_text(folder / ITEMS, csv_text(header, _item_rows(ladder)))
    write_bytes(folder / SHEET, _contact_sheet(ladder))
    write_text(folder / STUDY, _study(ladder))
    write_text(folder / RECORD, strict_json(ladder.to_json()))
    write_text(folder / CARD, _card(ladder))


def _card(ladder: Ladder) -> str:
    columns = "`image`, `label` and `source_row` (the image's row in the source's split, from 0)."
    if ladder.items["train"].groups is not None:
        columns += " Images of one object have the same `group`."
    source = shlex.quote(ladder.published_as or "DATASET")
    paragraphs = [
        f"---\n{_front_matter(ladder)}---",
        f"# {markdown_text(ladder.name)}, hardened",
        markdown_text(f"{report.headline(ladder)} {report.finding(ladder)}"),
        f"![The same training images, as they were and on each rung]({SHEET})",
        *(f"> **Warning:** {markdown_text(warning)}" for warning in ladder.warnings),
        "## Use",
        f"```sh\ntoprung run {STUDY}\n```",
        f'```python\ndatasets.load_dataset("path/to/this/folder", "{ladder.rungs[-1].name}")\n```',
        markdown_text(f"{report.images_sentence(ladder)} The classes are {some(ladder.classes, 100)}."),
        *(["These are digits or letters: do not flip them in training."] if ladder.symbols else []),
        f"The columns are {columns} `{ladder.control.name}` holds the same images with no corruption. "
        f"`{ITEMS}` lists the images, with how many of the held-out models solved each test image, and "
        f"`{RECORD}` holds every figure of this card.",
        "## Measurements",
        *(
            to_markdown(table(ladder))
            for table in (report.scores_table, report.verdicts_table, report.search_table)
        ),
        "## Recipe",
        to_markdown(report.recipe_table(ladder)),
        "Clutter is cut from images of the same split. The test split was not used to choose any severity. "
        f"With toprung {__version__}, this makes the same images again:",
        f"```sh\ntoprung design harden {source} --out DIR {' '.join(ladder.flags)}\n```",
        "## Source",
        _credit(ladder),
        f"The source's fingerprint in toprung is `{ladder.fingerprint}`.",
        "## Limits",
        "The labels are the source's. No person checked the corrupted images, and some may be ambiguous. "
        "The corruptions are synthetic, so a score here says little about robustness to real ones. "
        "The rungs share their images: never train on one rung's test split and score on another's.",
    ]
    return "\n\n".join(paragraphs) + "\n"


def _front_matter(ladder: Ladder) -> str:
    """The YAML that tells Hugging Face's loader where each rung is."""
    splits = [name for split, name in HUB_NAMES.items() if split in ladder.items]
    configs: list[dict[str, Any]] = [
        {
            "config_name": rung.name,
            "data_files": [{"split": split, "path": f"{rung.name}/{split}-*"} for split in splits],
        }
        for rung in ladder.steps
    ]
    configs[-1]["default"] = True
    about = {
        "pretty_name": f"{ladder.name}, hardened",
        "task_categories": ["image-classification"],
        "tags": ["toprung"],
    }
    return yaml.safe_dump({**about, "configs": configs}, sort_keys=False, allow_unicode=True)


def _credit(ladder: Ladder) -> str:
    unknown = f"the dataset {markdown_text(ladder.name)}, whose makers toprung does not know: name them here"
    return (
        f"The images and labels are from {_CREDITS.get(ladder.published_as or '', unknown)}. "
        "Cite it with this ladder. Its licence and terms of use cover these images too: "
        "check them before you pass the images on."
    )


def _study(ladder: Ladder) -> str:
    names = [rung.name for rung in ladder.rungs]
    study, recipe = tomlkit.document(), tomlkit.table()
    for line in (
        "Trains three models on each rung directly, and through the rungs in turn.",
        "Run it with `toprung run FILE`; add --dry-run to see its stages and its cost first.",
        f'To start from the original images, put "{ladder.control.name}" first in the datasets.',
    ):
        study.add(tomlkit.comment(line))
    study.add(tomlkit.nl())
    regimes = ["direct", "curriculum"] if len(names) > 1 else ["direct"]
    study.update(datasets=names, models=["lenet5", "simplecnn", "resnet18"], regimes=regimes, seeds=[0, 1, 2])
    recipe["flip"] = tomlkit.item(False).comment("these are digits or letters") if ladder.symbols else True
    if ladder.balanced:
        recipe["metric"] = tomlkit.string("balanced_accuracy").comment("the classes are imbalanced")
    if (side := max(ladder.size)) > 32:
        recipe.add(tomlkit.comment(f"image_size = {side}  # the rungs' own; the default is 32"))
    study["recipe"] = recipe
    return tomlkit.dumps(study)


def _item_rows(ladder: Ladder) -> Iterator[list[Any]]:
    counts = zip(*(rung.solved_by.tolist() for rung in ladder.steps), strict=True)
    solved = dict(zip(ladder.items["test"].judged.tolist(), counts, strict=True))
    unjudged = (None,) * len(ladder.steps)
    for split, items in ladder.items.items():
        groups = [None] * len(items.rows) if items.groups is None else items.groups.tolist()
        columns = (items.origins.rows.tolist(), items.origins.files, items.labels.tolist(), groups)
        for row, (source, file, label, group) in enumerate(zip(*columns, strict=True)):
            by = solved.get(row, unjudged) if split == "test" else unjudged
            yield [HUB_NAMES[split], row, source, file, ladder.classes[label], group, *by]


def _contact_sheet(ladder: Ladder) -> bytes:
    """A PNG file with a column for each example image, and a row for each rung."""
    labels, (width, height) = ladder.example_labels.tolist(), thumbnail(ladder.control.examples[0]).size
    across, down = max(width, THUMBNAIL_SIDE // 2) + _GAP, max(height, _LINE) + _GAP
    blocks, block_height = -(-len(labels) // _ACROSS), _LINE + down * len(ladder.steps)
    sheet = Image.new("RGB", (_MARGIN + across * min(_ACROSS, len(labels)), blocks * block_height), "white")
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(13)
    for place, label in enumerate(labels):
        # Examples are sorted by class, so dealing them out shows each class in each block.
        column, block = divmod(place, blocks)
        left, top = _MARGIN + column * across, block * block_height + _LINE
        # Pillow's own font has Latin letters only.
        name = ladder.classes[label]
        name = name if name.isascii() and name.isprintable() else f"class {label}"
        while pen.textlength(name, font) > across - _GAP:
            name = name.removesuffix("...")[:40][:-1] + "..."
        pen.text((left + width / 2, top - _GAP), name, _INK, font, anchor="md")
        for row, rung in enumerate(ladder.steps):
            sheet.paste(thumbnail(rung.examples[place]), (left, top + row * down))
            if column == 0:
                pen.text(
                    (_MARGIN - 2 * _GAP, top + row * down + height / 2), rung.name, _INK, font, anchor="rm"
                )
    sheet.save(buffer := io.BytesIO(), "PNG", optimize=True)
    return buffer.getvalue()
