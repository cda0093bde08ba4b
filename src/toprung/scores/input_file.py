"""A file of results in memory, as bytes, as text and as JSON."""

import io
import json
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

from toprung.errors import InputError
from toprung.files import archives
from toprung.files.text import SAMPLE_BYTES, encoding_of

MOST_JSON_BYTES = 1 << 28  # a document is parsed whole, and takes several times its size
_JSON_START = re.compile(r'\s*(\{\s*["}]|\[\s*([\[\]{"\d-]|true|false|null|NaN))')


@dataclass(frozen=True)
class InputFile:
    """What a reader is given. The text and the JSON are parsed once, however many readers look at them."""

    label: str  # how messages name the file
    path: Path | None  # None for standard input
    data: bytes  # already unzipped, if the file is gzip

    @property
    def stem(self) -> str:
        return Path(self.path.name.removesuffix(".gz")).stem if self.path else ""

    @cached_property
    def encoding(self) -> str:
        if len(self.data) < SAMPLE_BYTES and 0 not in self.data:
            with suppress(UnicodeDecodeError):  # most files are UTF-8, and this is far quicker than detection
                self.data.decode()
                return "utf_8_sig"
        return encoding_of(self.data)

    def lines(self) -> io.TextIOWrapper:
        return io.TextIOWrapper(io.BytesIO(self.data), self.encoding, errors="replace")

    @cached_property
    def head(self) -> str:
        """The first million characters."""
        return self.lines().read(1 << 20)

    @cached_property
    def zip_names(self) -> list[str]:
        """The members of a zip archive. Empty for any other file."""
        is_zip = self.data.startswith(b"PK\x03\x04")
        return archives.open_zip(self.data, self.label).namelist() if is_zip else []

    @cached_property
    def is_json(self) -> bool:
        """Whether the file is JSON or JSON Lines, by its name or by how it starts."""
        is_named = self.path is not None and not {".json", ".jsonl"}.isdisjoint(self.path.suffixes[-2:])
        return bool(self.head.strip()) if is_named else _JSON_START.match(self.head) is not None

    @property
    def is_json_lines(self) -> bool:
        return len(self._first_json_values) > 1

    @property
    def json(self) -> Any:
        """The JSON document, or the first line of JSON Lines. None if the file is not JSON."""
        return next(iter(self._first_json_values), None)

    def json_records(self) -> Iterator[Any]:
        """The lines of JSON Lines, the elements of a JSON list, or else the one document."""
        if self.is_json_lines:
            return self._json_values()
        return iter(self.json if isinstance(self.json, list) else self._first_json_values)

    @cached_property
    def _first_json_values(self) -> list[Any]:
        return list(islice(self._json_values(), 2)) if self.is_json else []

    def _json_values(self) -> Iterator[Any]:
        """One value for each line if the first line is valid JSON, or else one for the whole file."""
        lines = ((number, line) for number, line in enumerate(self.lines(), 1) if line.strip())
        if "\n" not in self.head.strip():
            self._check_json_size()
        if (first_line := next(lines, None)) is None:
            return
        try:
            first = json.loads(first_line[1])
        except (ValueError, RecursionError):
            self._check_json_size()
            yield self._parse_json(self.lines().read(), 1)
            return
        yield first
        for number, line in lines:
            yield self._parse_json(line.rstrip(), number)

    def _check_json_size(self) -> None:
        if len(self.data) > MOST_JSON_BYTES:
            raise archives.too_large(self.label, "its size", f"{MOST_JSON_BYTES >> 20} MiB for JSON")

    def _parse_json(self, text: str, first_line: int) -> Any:
        try:
            return json.loads(text)
        except json.JSONDecodeError as error:
            raise InputError(
                f"{self.label}, line {first_line + error.lineno - 1}, column {error.colno}: not valid JSON "
                f"({error.msg}). Correct it there, or download the file again if it was cut short."
            ) from None
        except (ValueError, RecursionError):
            raise InputError(
                f"{self.label}: the JSON is nested too deeply, or holds a number that is too long. "
                "Save it as a flat table."
            ) from None

    def damaged(self, kind: str, error: Exception) -> InputError:
        return InputError(f"{self.label}: not a valid {kind} file ({error}). Save or download it again.")


def load(path: Path) -> InputFile:
    """Read a file, or standard input if `path` is "-", within the size limits."""
    if str(path) == "-":
        return InputFile("standard input", None, archives.read_unzipped(sys.stdin.buffer, "standard input"))
    try:
        if path.stat().st_size > archives.MOST_BYTES:  # refuse it without reading it
            raise archives.too_large(str(path), "its size", f"{archives.MOST_BYTES >> 20:,} MiB")
        with path.open("rb") as file:
            return InputFile(str(path), path, archives.read_unzipped(file, str(path)))
    except FileNotFoundError:
        raise InputError(f"{path}: there is no such file or folder. Check the path.") from None
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}). Check the path.") from error
