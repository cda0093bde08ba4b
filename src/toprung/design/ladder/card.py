"""The dataset card: Markdown under the YAML that tells Hugging Face's loader where each rung is."""

import re
import shlex
from collections.abc import Iterable, Iterator

from toprung import __version__
from toprung.design.ladder import text
from toprung.design.ladder.folder import ITEMS, RECORD, SHEET, STUDY
from toprung.design.ladder.result import Hardened
from toprung.design.ladder.shards import HUB_NAMES
from toprung.phrases import some
from toprung.render.tables import Table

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


def card(ladder: Hardened) -> str:
    top = ladder.rungs[-1].name
    source = ladder.published_as or "DATASET"
    paragraphs = [
        "\n".join(_front_matter(ladder)),
        f"# {_escaped(ladder.name)}, hardened",
        _escaped(f"{text.headline(ladder)} {text.finding(ladder)}"),
        f"![The same training images, unhardened and on each rung]({SHEET})",
        *(f"> **Warning:** {_escaped(warning)}" for warning in ladder.warnings),
        "## Use",
        f"```sh\ntoprung run {STUDY}\n```",
        f'```python\ndatasets.load_dataset("path/to/this/folder", "{top}")\n```',
        _escaped(f"{text.images_sentence(ladder)} The classes are {some(ladder.classes, 100)}."),
        "The columns are `image`, `label`, `source_row` (from 0, in the source's own split, if it has any)"
        + (", and `group`, which is equal for images of one object." if _has_groups(ladder) else ".")
        + f" `{ladder.control.name}` holds the same images unhardened. `{ITEMS}` lists the images, with how "
        f"many judges solved each test image, and `{RECORD}` holds every figure of this card."
        + " These are digits or letters: do not flip them in training."
        * ladder.symbols,
        "## Measurements",
        _table(text.judges_table(ladder)),
        _table(text.search_table(ladder)),
        "## Recipe",
        _table(text.recipe_table(ladder)),
        "Clutter is cut from images of the same split. The test split had no say in any severity. "
        f"With toprung {__version__}, this makes the same images again:",
        f"```sh\ntoprung design harden {shlex.quote(source)} --out DIR {' '.join(ladder.flags)}\n```",
        "## Source",
        _credit(ladder),
        f"The source's fingerprint in toprung is `{ladder.fingerprint}`.",
        "## Limits",
        "The labels are the source's. No person checked the hardened images, and some may be ambiguous. "
        "The troubles are synthetic, so a score here says little of robustness to real ones. "
        "The rungs share their images: never train on one rung's test split and score on another's.",
    ]
    return "\n\n".join(paragraphs) + "\n"


def _has_groups(ladder: Hardened) -> bool:
    return ladder.items["train"].groups is not None


def _front_matter(ladder: Hardened) -> Iterator[str]:
    yield from ("---", f"pretty_name: {_yaml_text(f'{ladder.name}, hardened')}")
    yield from ("task_categories:", "- image-classification", "tags:", "- toprung", "configs:")
    for rung in ladder.steps:
        yield f"- config_name: {rung.name}"
        if rung is ladder.rungs[-1]:
            yield "  default: true"
        yield "  data_files:"
        for split in (name for split, name in HUB_NAMES.items() if split in ladder.items):
            yield from (f"  - split: {split}", f"    path: {rung.name}/{split}-*")
    yield "---"


def _credit(ladder: Hardened) -> str:
    unknown = f"the dataset {_escaped(ladder.name)}, whose makers toprung does not know: name them here"
    return (
        f"The images and labels are from {_CREDITS.get(ladder.published_as or '', unknown)}. "
        "Cite it with this ladder. Its licence and terms of use cover these images too: "
        "check them before you pass the images on."
    )


def _table(table: Table) -> str:
    def line(cells: Iterable[str]) -> str:
        return f"| {' | '.join(cells)} |"

    lines = [
        line(_escaped(column.header) for column in table.columns),
        line("--:" if column.format else "---" for column in table.columns),
        *(line(map(_escaped, row)) for row in table.formatted_rows()),
    ]
    return "\n".join([f"### {table.title}", "", *lines, "", _escaped(table.note)])


def _escaped(words: str) -> str:
    """Users' names stay text, within a line."""
    return re.sub(r"([\\`*_\[\]<>|&~$#])", r"\\\1", re.sub(r"[\s\x00-\x1f\x7f]+", " ", words))


def _yaml_text(words: str) -> str:
    spelled = (char if char.isprintable() and char not in '"\\' else f"\\U{ord(char):08x}" for char in words)
    return f'"{"".join(spelled)}"'
