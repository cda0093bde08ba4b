"""The ladder's folder: it appears whole or not at all, and never in place of somebody's files."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from toprung.datasets.catalogue import CATALOGUE
from toprung.errors import InputError
from toprung.files.ownership import check_outside
from toprung.files.paths import paths_among
from toprung.files.write import PARTIAL_SUFFIX, publishing, scratch_folder, sync, writing
from toprung.phrases import some
from toprung.render.html import check_page

CARD = "README.md"
SHEET = "contact-sheet.png"
STUDY = "study.toml"
ITEMS = "items.csv"
RECORD = "ladder.json"


def source_paths(reference: str) -> tuple[Path, ...]:
    """The dataset's path, which no output may lie in. A catalogue name has none."""
    return () if reference in CATALOGUE else paths_among(reference)


def check_page_beside(page: Path, out: Path, inputs: Sequence[Path]) -> None:
    """Raise InputError unless a page may be saved at `page`, beside a ladder that is or will be in `out`."""
    check_page(page, inputs)
    check_outside(page, inputs)
    file, folder = (Path(os.path.realpath(each)) for each in (page, out))
    is_html = page.suffix.lower() in (".html", ".htm")
    if folder.is_relative_to(file) or (file.is_relative_to(folder) and not is_html):
        raise InputError(
            f"--html {page} could overwrite a part of the ladder. Give a name that ends in .html."
        )


def check_empty(out: Path) -> None:
    """Raise InputError unless `out` is absent or empty. Drafts, which a killed run leaves, do not count."""
    if os.path.lexists(out) and not out.is_dir():
        raise InputError(f"--out {out} is not a folder. Give a new or an empty one.")
    with writing(out):
        names = sorted(child.name for child in out.iterdir()) if out.is_dir() else []
    drafts = [name for name in names if name.startswith(".") and name.endswith(PARTIAL_SUFFIX)]
    if held := [name for name in names if name not in (*drafts, ".DS_Store")]:
        raise InputError(f"--out {out} already holds {some(held, 3)}. Give a new or an empty folder.")


@contextmanager
def drafting(out: Path) -> Iterator[Path]:
    """A hidden folder to write in. Its content goes to `out` if no error is raised and `out` is empty."""
    if out.is_dir():  # it must stay itself: it may be a mount, a link, or where the user's shell stands
        with writing(out), scratch_folder(out) as draft:
            yield draft
            sync(draft)
            check_empty(out)
            _move_up(draft)
    else:
        with publishing(out) as draft:
            draft.mkdir()
            yield draft
            check_empty(out)


def _move_up(draft: Path) -> None:
    """Move all of `draft` into its parent, or none. The card goes last, so only a whole ladder has one."""
    names = sorted((child.name for child in draft.iterdir()), key=lambda name: (name == CARD, "." in name))
    try:
        for name in names:
            (draft / name).rename(draft.parent / name)
    except BaseException:
        for name in names:
            if not (draft / name).exists():
                (draft.parent / name).rename(draft / name)
        raise
