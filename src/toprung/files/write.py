"""Writing a file or a folder so that a crash or a full disk never leaves half of one."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from toprung.errors import WorkError

PARTIAL_SUFFIX = ".partial"
_NO_ROOM = {errno.ENOSPC, errno.EFBIG, errno.EDQUOT}


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn a failure to write `path` into a message with a remedy."""
    try:
        yield
    except OSError as error:
        if error.errno in _NO_ROOM:
            cause = f"the disk is full or a size limit was reached ({error.strerror}). Free some space"
        else:
            cause = f"{error.strerror or error}. Choose a place that you can write to"
        raise WorkError(f"Cannot write {path}: {cause} and run again.") from error


@contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    """A hidden folder inside `parent`, which is removed afterwards with all that it holds."""
    parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(PARTIAL_SUFFIX, ".", parent, ignore_cleanup_errors=True) as name:
        yield Path(name)


@contextmanager
def publishing(path: Path, *, scratch_in: Path | None = None) -> Iterator[Path]:
    """Give a path at which to make a file or a folder, and rename that to `path` if no error is raised.

    A reader sees the old content or the new, never a mix. A folder with files in it is not replaced: that
    raises WorkError. The draft is made beside `path`, or in `scratch_in` on the same disk.
    """
    with writing(path), scratch_folder(scratch_in or path.parent) as scratch:
        # One level down, since a temporary folder itself is private to its user.
        yield (draft := scratch / "draft")
        sync(draft)
        draft.replace(path)
        _sync_folder(path.parent)


def write_bytes(path: Path, *content: bytes) -> None:
    """Replace the file at `path` in one step. For a place that a user names, see `ownership`."""
    with publishing(path) as draft, draft.open("wb") as file:
        file.writelines(content)


def write_text(path: Path, text: str) -> None:
    """As `write_bytes`, in UTF-8 whatever the locale."""
    write_bytes(path, utf8(text))


def utf8(text: str) -> bytes:
    """A file's name that is not Unicode may be among the text, and is written with backslashes."""
    return text.encode("utf-8", errors="backslashreplace")


def sync(path: Path) -> None:
    """Make a file, or a folder and all in it, survive a power cut."""
    if path.is_dir():
        for child in path.iterdir():
            sync(child)
        _sync_folder(path)
    else:
        with path.open("r+b") as file:
            os.fsync(file.fileno())


def _sync_folder(path: Path) -> None:
    with suppress(OSError):  # Windows cannot open a folder, and need not
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def refresh(folder: Path) -> None:
    """NFS remembers that a name was missing. Opening its folder makes it ask the server again."""
    with suppress(OSError):
        os.scandir(folder).close()
