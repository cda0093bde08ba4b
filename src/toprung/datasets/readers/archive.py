"""A zip or tar file of any other form. It is unpacked into scratch space for as long as decoding takes."""

import lzma
import os
import posixpath
import re
import tarfile
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO, NamedTuple

from toprung.datasets.listing import Item, Listing, Source, is_litter, reading
from toprung.errors import InputError
from toprung.files.write import writing

_SUFFIXES = (".zip", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz")
FREELY_UNPACKED = 1 << 30  # past this, an archive may unpack only to so many times its size
MAX_RATIO = 200
MAX_ENTRIES = 10_000_000

Detect = Callable[[Path], Source | None]


class _Member(NamedTuple):
    name: str
    size: int
    open: Callable[[], IO[bytes] | None]


def find(path: Path, detect: Detect) -> Source | None:
    if path.name.lower().endswith(_SUFFIXES) and path.is_file():
        return Source(path, [path], partial(_read, detect))
    return None


def _read(detect: Detect, source: Source, scratch: Path) -> Listing:
    folder = scratch / "unpacked" / source.path.name
    _unpack(source.path, folder)

    def renamed(text: str) -> str:
        return text.replace(str(folder), str(source.path))

    @contextmanager
    def naming_the_archive() -> Iterator[None]:
        try:
            yield
        except InputError as error:
            raise InputError(renamed(str(error))) from error

    with naming_the_archive():
        if (inner := detect(folder)) is None:
            raise InputError(
                f"{folder} holds no dataset that toprung can read. "
                "Put a folder of images in it for each class."
            )
        for file in inner.files:
            if not Path(os.path.normpath(file)).is_relative_to(folder):
                raise _points_outside(source.path, str(file).removeprefix(f"{folder}{os.sep}"))
        listing = inner.read(inner, scratch)

    def items() -> Iterator[Item]:
        with naming_the_archive():
            yield from (item._replace(place=renamed(item.place)) for item in listing.items())

    return Listing(items, listing.class_order, [renamed(note) for note in listing.notes])


def _unpack(path: Path, folder: Path) -> None:
    """Write plain files only, and only below `folder`."""
    with reading(path):
        room = limit = max(FREELY_UNPACKED, MAX_RATIO * path.stat().st_size)
        members = _zip_members(path) if path.suffix.lower() == ".zip" else _tar_members(path)
        try:
            for count, member in enumerate(members):
                parts = _inside(path, member.name, member.name)
                room -= member.size
                if room < 0 or count >= MAX_ENTRIES:
                    raise InputError(
                        f"{path} unpacks to more than {limit / 2**30:,.1f} GiB or {MAX_ENTRIES:,} files, the "
                        "limit for an archive of its size. If it is sound, unpack it and give the folder."
                    )
                if parts and not any(map(is_litter, parts)) and (content := member.open()):
                    with content:
                        _copy(path, content, folder.joinpath(*parts))
        except RuntimeError as error:  # zipfile's way to say: encrypted, or packed by a method that it lacks
            raise InputError(
                f"{path} has a password, or is packed in a way that Python cannot read. "
                "Unpack it, and give the folder."
            ) from error
        except (lzma.LZMAError, KeyError) as error:
            raise ValueError(error) from error


def _copy(archive: Path, content: IO[bytes], target: Path) -> None:
    with writing(target):
        target.parent.mkdir(parents=True, exist_ok=True)
        with target.open("wb") as file:
            while True:
                with reading(archive):  # a fault of the archive is not one of the disk
                    piece = content.read(1 << 20)
                if not file.write(piece):
                    return


def _inside(archive: Path, entry: str, target: str) -> list[str]:
    parts = posixpath.normpath(target.replace("\\", "/")).split("/")
    drive = "[A-Za-z]:" if os.name == "nt" else "[A-Za-z]:$"
    if parts[0] in ("", "..") or any(re.match(drive, part) for part in parts):
        raise _points_outside(archive, entry)
    return [part for part in parts if part != "."]


def _points_outside(archive: Path, entry: str) -> InputError:
    return InputError(
        f"{archive}: the entry {entry!r} points outside the archive's folder. Nothing was read or written "
        "there. Pack the dataset again, with plain files and relative paths."
    )


def _zip_members(path: Path) -> Iterator[_Member]:
    with zipfile.ZipFile(path) as archive:
        for info in archive.infolist():
            name = info.filename
            if not info.flag_bits & 0x800:  # macOS and Linux write UTF-8 without setting this flag
                with suppress(UnicodeError):
                    name = name.encode("cp437").decode("utf-8")
            if info.external_attr >> 28 == 0xA and info.file_size < 4096:  # a symbolic link
                _inside(path, name, posixpath.join(posixpath.dirname(name), os.fsdecode(archive.read(info))))
            if not name.endswith(("/", "\\")):
                yield _Member(name, info.file_size, partial(archive.open, info))


def _tar_members(path: Path) -> Iterator[_Member]:
    with tarfile.open(path, encoding="utf-8") as archive:
        for info in archive:
            size = info.size
            if info.issym() or info.islnk():
                base = posixpath.dirname(info.name) if info.issym() else ""
                _inside(path, info.name, posixpath.join(base, info.linkname))
                linked = archive.extractfile(info)
                size = linked.seek(0, os.SEEK_END) if linked else 0
            yield _Member(info.name, size, partial(archive.extractfile, info))
        # tarfile takes a cut between two entries for the end, and leaves gzip's checksum unread.
        assert archive.fileobj
        archive.fileobj.seek(archive.offset)
        if archive.fileobj.read(512) != bytes(512):
            raise ValueError("it stops before its end mark")
        archive.fileobj.read(1 << 20)
