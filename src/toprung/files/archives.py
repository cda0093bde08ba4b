"""Gzipped files, and zip and tar archives, read within size limits."""

import copy
import errno
import gzip
import io
import lzma
import os
import posixpath
import re
import stat
import sys
import tarfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO, NamedTuple, cast
from zipfile import BadZipFile

from toprung.errors import InputError
from toprung.files.write import writing

if sys.version_info >= (3, 14):
    import zipfile

    from compression.zstd import ZstdError
else:  # the same zipfile, which also reads Zstandard members
    from backports.zstd import ZstdError, zipfile

ARCHIVE_SUFFIXES = (".zip", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz")

# Compressed data may expand to MOST_UNZIP_RATIO times its size, or to a fixed allowance if that is more.
MOST_UNZIP_RATIO = 200
FREELY_UNZIPPED = 1 << 26  # the allowance in memory
FREELY_UNPACKED = 1 << 30  # the allowance on disk
MOST_BYTES = 1 << 30  # of a file that is read into memory, before and after unzipping
MOST_MEMBERS = 10_000_000

_DAMAGE = (
    *(OSError, EOFError, ValueError),
    *(zlib.error, lzma.LZMAError, ZstdError, tarfile.TarError),
    *(zipfile.BadZipFile, BadZipFile),  # the backport's, and the standard library's
)
_ZIP_UTF8_FLAG = 0x800


@contextmanager
def reading(path: Path | str) -> Iterator[None]:
    """Turn the errors of an unreadable or damaged file into an InputError that names it."""
    try:
        yield
    except PermissionError as error:
        raise InputError(
            f"Cannot read {error.filename or path}: {error.strerror}. Check its permissions."
        ) from error
    except _DAMAGE as error:
        raise InputError(f"{path} is cut short or damaged ({error}). Copy or download it again.") from error


@contextmanager
def open_unzipped(path: Path) -> Iterator[IO[bytes]]:
    """Open a file, gzipped or not, to be read a piece at a time. The caller limits how much it reads."""
    with reading(path), path.open("rb") as file:
        yield _gzip_stream(file) or file


def read_unzipped(file: IO[bytes], label: str) -> bytes:
    """All the bytes of an open file or pipe, unzipped if they are gzip. `label` names it in errors."""
    data = _read_up_to(file, lambda: MOST_BYTES)
    if data is None:
        raise too_large(label, "its size", f"{MOST_BYTES >> 20:,} MiB")
    if not (gzip_stream := _gzip_stream(zipped := io.BytesIO(data))):
        return data
    try:
        # The limit grows with what has been read, so a large file that expands too far is refused early.
        data = _read_up_to(gzip_stream, lambda: unzip_limit(zipped.tell()))
    except _DAMAGE as error:
        raise InputError(f"{label}: the gzip data is damaged ({error}). Fetch it again.") from error
    if data is None:
        raise unzips_too_far(label)
    return data


def open_zip(data: bytes, label: str) -> zipfile.ZipFile:
    """A zip file in memory (also .xlsx and .npz), refused if its members together would unzip too far."""
    with reading(label):
        archive = zipfile.ZipFile(io.BytesIO(data))
    # zipfile never reads past a member's declared size.
    if sum(member.file_size for member in archive.infolist()) > unzip_limit(len(data)):
        raise unzips_too_far(label)
    return archive


def member_pieces(archive: zipfile.ZipFile, name: str, label: str) -> Iterator[bytes]:
    """The bytes of a member of what `open_zip` gave, a little at a time, so that a caller may stop early."""
    try:
        with reading(label), archive.open(name) as member:
            # Small reads, because zipfile expands all that it reads before cutting it to the declared size.
            yield from iter(partial(member.read, 4096), b"")
    except RuntimeError as error:  # zipfile's error for both causes
        raise InputError(
            f"{label} has a password, or is packed in a way that Python cannot read. Pack it again."
        ) from error


def unzip_limit(zipped_size: int) -> int:
    """How many bytes of memory compressed data of this size may expand to."""
    return min(MOST_BYTES, max(FREELY_UNZIPPED, MOST_UNZIP_RATIO * zipped_size))


def unzips_too_far(label: str) -> InputError:
    return InputError(
        f"{label}: it unzips to more than the limit of {MOST_UNZIP_RATIO} times its size or "
        f"{MOST_BYTES >> 20:,} MiB. If you trust the file, save it unzipped, or in parts."
    )


def too_large(label: str, what: str, limit: str) -> InputError:
    return InputError(f"{label}: {what} is past the limit of {limit}. Split it, or keep only what you need.")


def _gzip_stream(file: IO[bytes]) -> IO[bytes] | None:
    """None if the file is not gzip. Its content decides: browsers unzip a download and keep its name."""
    is_gzip = file.read(2) == b"\x1f\x8b"
    file.seek(0)
    return cast(IO[bytes], gzip.GzipFile(fileobj=file)) if is_gzip else None


def _read_up_to(file: IO[bytes], limit: Callable[[], int]) -> bytes | None:
    """The rest of `file`, or None as soon as that is more than `limit()` bytes."""
    buffer = io.BytesIO()
    while chunk := file.read(1 << 22):
        if buffer.tell() + len(chunk) > limit():
            return None
        buffer.write(chunk)
    return buffer.getvalue()


class _Member(NamedTuple):
    name: str  # relative, with forward slashes
    size: int
    extract: Callable[[Path], object]


def unpack(path: Path, folder: Path, skip: Callable[[str], bool] = lambda name: False) -> None:
    """Extract the files of a zip or tar archive into `folder`, except where `skip` is true of a path's part.

    Only plain files are written: a link in a tar archive becomes a copy of its target.
    """
    with reading(path), path.open("rb") as file, writing(folder):
        room = limit = max(FREELY_UNPACKED, MOST_UNZIP_RATIO * path.stat().st_size)
        members = _zip_members if path.suffix.lower() == ".zip" else _tar_members
        try:
            for count, member in enumerate(members(path, file)):
                room -= member.size
                if room < 0 or count >= MOST_MEMBERS:
                    raise InputError(
                        f"{path} unpacks to more than {limit / 2**30:,.1f} GiB or {MOST_MEMBERS:,} files, "
                        "the limit for its size. If you trust the archive, unpack it and give the folder."
                    )
                if not any(map(skip, member.name.split("/"))):
                    member.extract(folder)
        except RuntimeError as error:  # zipfile's error for both causes
            raise InputError(
                f"{path} has a password, or is packed in a way that Python cannot read. "
                "Unpack it, and give the folder."
            ) from error
        except OSError as error:
            if error.errno in (None, errno.EINVAL, errno.EIO):  # from the archive, not from `folder`
                raise ValueError(error) from error
            raise


def points_outside(archive: Path, entry: str) -> InputError:
    return InputError(
        f"{archive}: the entry {entry!r} points outside the archive's folder. Nothing was read or written "
        "there. Pack it again, with plain files and relative paths."
    )


def _relative(archive: Path, entry: str, name: str) -> str:
    """`name` with forward slashes. Refused if it leaves the archive, where the libraries would rename it."""
    name = posixpath.normpath(name.replace("\\", "/"))
    if re.match(r"(|\.\.|[A-Za-z]:)(/|$)", name):
        raise points_outside(archive, entry)
    return name


def _zip_members(path: Path, file: IO[bytes]) -> Iterator[_Member]:
    with zipfile.ZipFile(file) as archive:
        for info in archive.infolist():
            name = info.filename
            if not info.flag_bits & _ZIP_UTF8_FLAG:  # macOS and Linux write UTF-8 without setting the flag
                with suppress(UnicodeError):
                    name = name.encode("cp437").decode("utf-8")
            if stat.S_ISLNK(info.external_attr >> 16) and info.file_size < 4096:
                _relative(
                    path, name, posixpath.join(posixpath.dirname(name), os.fsdecode(archive.read(info)))
                )
            if not name.endswith(("/", "\\")):
                info.filename = _relative(path, name, name)
                yield _Member(info.filename, info.file_size, partial(archive.extract, info))


def _tar_members(path: Path, file: IO[bytes]) -> Iterator[_Member]:
    def member(name: str, info: tarfile.TarInfo) -> _Member:
        renamed = copy.copy(info)
        renamed.name = name
        return _Member(name, info.size, partial(archive.extract, renamed, set_attrs=False))

    with tarfile.open(fileobj=file, encoding="utf-8") as archive:
        # Debian 12's Python has no filters. Only plain files with checked names are extracted in any case.
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        entries, links = {}, {}
        for info in archive:
            entries[name := _relative(path, info.name, info.name)] = info
            if info.issym() or info.islnk():
                base = posixpath.dirname(name) if info.issym() else ""
                links[name] = _relative(path, info.name, posixpath.join(base, info.linkname))
            elif info.isfile():
                yield member(name, info)
            else:  # a folder or a device counts towards the limit, but is not made
                yield _Member(name, 0, lambda folder: None)
        # tarfile takes a cut between two entries for the end, and leaves gzip's checksum unread.
        assert archive.fileobj
        archive.fileobj.seek(archive.offset)
        if archive.fileobj.read(512) != bytes(512):
            raise ValueError("it stops before its end mark")
        archive.fileobj.read(1 << 20)
        for name in links:
            target = name
            for _ in range(40):  # as many links in a row as Linux follows
                target = links.get(target, target)
            if target not in entries or target in links:
                raise ValueError(f"the link {name!r} leads to no file")
            if entries[target].isfile():
                yield member(name, entries[target])
