"""A file's bytes, unzipped and within the size limits."""

import gzip
import io
import json
import re
import sys
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from toprung.errors import InputError
from toprung.files.text import encoding_of

MOST_BYTES = 1 << 30
MOST_JSON_BYTES = 1 << 28  # a document is parsed whole, and takes several times its size
# A file may unzip to this much whatever its size. Past it, only to so many times its size.
FREELY_UNZIPPED = 1 << 26
MOST_UNZIP_RATIO = 200
STDIN = "-"
_CHUNK = 1 << 22


@dataclass(frozen=True)
class Content:
    label: str  # how messages name it
    path: Path | None
    data: bytes

    @property
    def stem(self) -> str:
        return stem_of(self.path) if self.path else ""

    def lines(self) -> io.TextIOWrapper:
        return io.TextIOWrapper(io.BytesIO(self.data), encoding=encoding_of(self.data), errors="replace")

    def head(self) -> str:
        return self.lines().read(1 << 20)


def stem_of(path: Path) -> str:
    return Path(path.name.removesuffix(".gz")).stem


def too_large(label: str, what: str, limit: str) -> InputError:
    return InputError(f"{label}: {what} is past the limit of {limit}. Split it, or keep only what you need.")


def load(path: Path) -> Content:
    label = "standard input" if str(path) == STDIN else str(path)
    try:
        if str(path) == STDIN:
            data = _drain(sys.stdin.buffer, lambda: MOST_BYTES)
        elif path.stat().st_size > MOST_BYTES:
            data = None
        else:
            with path.open("rb") as file:
                data = _drain(file, lambda: MOST_BYTES)
    except FileNotFoundError:
        raise InputError(f"{label}: there is no such file or folder. Check the path.") from None
    except OSError as error:
        raise InputError(f"{label}: cannot be read ({error.strerror}). Check the path.") from error
    if data is None:
        raise too_large(label, "its size", f"{MOST_BYTES >> 20:,} MiB")
    if data.startswith(b"\x1f\x8b"):
        data = _gunzip(label, data)
    return Content(label, None if str(path) == STDIN else path, data)


def _drain(stream: IO[bytes] | gzip.GzipFile, limit: Callable[[], int]) -> bytes | None:
    buffer = io.BytesIO()
    while chunk := stream.read(_CHUNK):
        if buffer.tell() + len(chunk) > limit():
            return None
        buffer.write(chunk)
    return buffer.getvalue()


def unzip_limit(zipped: int) -> int:
    return min(MOST_BYTES, max(FREELY_UNZIPPED, MOST_UNZIP_RATIO * zipped))


def unzips_too_far(label: str) -> InputError:
    return InputError(
        f"{label}: it unzips to more than {MOST_UNZIP_RATIO} times its size or {MOST_BYTES >> 20:,} MiB, "
        "which is the limit. If it is sound, save it unzipped, or in parts."
    )


def _gunzip(label: str, zipped: bytes) -> bytes:
    source = io.BytesIO(zipped)
    try:
        # The limit grows with what has been read, so that a large endless file is refused as soon as a small.
        data = _drain(gzip.GzipFile(fileobj=source), lambda: unzip_limit(source.tell()))
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{label}: the gzip data is damaged ({error}). Fetch it again.") from error
    if data is None:
        raise unzips_too_far(label)
    return data


def looks_like_json(content: Content) -> bool:
    return re.match(r'\s*(\{\s*["}]|\[\s*([\[\]{"\d-]|true|false|null|NaN))', content.head()) is not None


def json_values(content: Content) -> Iterator[Any]:
    """The one value of a JSON document, or each line's of JSON Lines."""
    lines = ((number, line) for number, line in enumerate(content.lines(), 1) if line.strip())
    if len(content.data) > MOST_JSON_BYTES and "\n" not in content.head().strip():
        raise too_large(content.label, "a JSON document this size", f"{MOST_JSON_BYTES >> 20} MiB")
    try:
        first = json.loads(next(lines)[1])
    except (ValueError, RecursionError):
        if len(content.data) > MOST_JSON_BYTES:
            limit = f"{MOST_JSON_BYTES >> 20} MiB"
            raise too_large(content.label, "a JSON document this size", limit) from None
        yield _parse(content.label, content.lines().read(), 1)
        return
    yield first
    for number, line in lines:
        yield _parse(content.label, line.rstrip(), number)


def _parse(label: str, text: str, first_line: int) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise InputError(
            f"{label}, line {first_line + error.lineno - 1}, column {error.colno}: not valid JSON "
            f"({error.msg}). Correct it there, or fetch the file again if it was cut short."
        ) from None
    except (ValueError, RecursionError):
        raise InputError(
            f"{label}: the JSON is nested too deeply, or holds an endless number. Save it as a flat table."
        ) from None
