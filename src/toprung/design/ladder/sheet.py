"""The contact sheet: the same few training images, down the ladder."""

import io

from PIL import Image, ImageDraw, ImageFont

from toprung.datasets.imageset import Images
from toprung.datasets.pictures import as_pillow
from toprung.design.ladder.result import Hardened

_SIDE = 96  # at most, of one image
_ACROSS = 10
_GAP = 4
_LINE = 24
_MARGIN = 72
_INK = "#1c2430"


def enlarged(image: Images) -> Image.Image:
    """By a whole factor, so that every pixel stays as it is; or shrunk, where it is large."""
    picture = as_pillow(image)
    factor = max(1, _SIDE // max(picture.size))
    picture = picture.resize((picture.width * factor, picture.height * factor), Image.Resampling.NEAREST)
    picture.thumbnail((_SIDE, _SIDE))
    return picture


def contact_sheet(ladder: Hardened) -> bytes:
    labels, (width, height) = ladder.example_labels.tolist(), enlarged(ladder.control.examples[0]).size
    across, down = max(width, _SIDE // 2) + _GAP, max(height, _LINE) + _GAP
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
            sheet.paste(enlarged(rung.examples[place]), (left, top + row * down))
            if column == 0:
                pen.text(
                    (_MARGIN - 2 * _GAP, top + row * down + height / 2), rung.name, _INK, font, anchor="rm"
                )
    sheet.save(buffer := io.BytesIO(), "PNG", optimize=True)
    return buffer.getvalue()
