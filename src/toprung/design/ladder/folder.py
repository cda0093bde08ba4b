"""The ladder's folder: it appears whole or not at all, and never in place of somebody's files."""

import os
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from toprung.datasets.catalogue import CATALOGUE
from toprung.errors import InputError
from toprung.files.write import sync, writing
from toprung.phrases import some

CARD = "README.md"
SHEET = "contact-sheet.png"
STUDY = "study.toml"
ITEMS = "items.csv"
RECORD = "ladder.json"
_DRAFT = re.compile(r"\.ladder-[0-9a-f]{12}\.partial")


def check_outside(path: Path, flag: str, reference: str) -> None:
    """Inside a dataset's folder, a new folder would be read as one more class."""
    if reference not in CATALOGUE and path.resolve().is_relative_to(Path(reference).resolve()):
        raise InputError(f"{flag} {path} is the dataset itself, or lies inside it. Choose a place elsewhere.")


def check_page(page: Path, out: Path, reference: str) -> None:
    """Only a web page may be replaced by one: so none of the ladder's files, or of the dataset's."""
    check_outside(page, "--html", reference)
    # Path.is_file raises on a name that is too long.
    is_taken = os.path.isfile(page) or page.resolve().is_relative_to(out.resolve())  # noqa: PTH113
    if out.resolve().is_relative_to(page.resolve()) or (
        is_taken and page.suffix.lower() not in (".html", ".htm")
    ):
        raise InputError(
            f"--html {page} could overwrite another file. Give a name of its own that ends in .html."
        )


def check_free(out: Path) -> None:
    if os.path.lexists(out) and not out.is_dir():
        raise InputError(f"--out {out} is not a folder. Give a new or an empty one.")
    with writing(out):
        found = sorted(child.name for child in out.iterdir()) if out.is_dir() else []
    if held := [name for name in found if not _DRAFT.fullmatch(name) and name != ".DS_Store"]:
        raise InputError(f"--out {out} already holds {some(held, 3)}. Give a new or an empty folder.")


@contextmanager
def drafted(out: Path) -> Iterator[Path]:
    """A hidden folder to write in. If all goes well it becomes `out`; otherwise it is removed."""
    # A folder that exists must stay itself: it may be a mount, a link, or where the user's shell stands.
    is_there = out.is_dir()
    draft = (out if is_there else out.parent) / f".ladder-{uuid.uuid4().hex[:12]}.partial"
    try:
        with writing(out):
            draft.mkdir(parents=True)
            yield draft
            sync(draft)
            check_free(out)
            if is_there:
                _move_up(draft)
            else:
                draft.rename(out)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _move_up(draft: Path) -> None:
    """The card comes last: only a whole ladder has one."""
    names = sorted((child.name for child in draft.iterdir()), key=lambda name: (name == CARD, "." in name))
    try:
        for name in names:
            (draft / name).rename(draft.parent / name)
    except BaseException:
        for name in names:
            if not (draft / name).exists():
                (draft.parent / name).rename(draft / name)
        raise
