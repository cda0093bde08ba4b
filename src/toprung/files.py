"""Paths, and writing files so that a crash or a full disk never leaves half of one."""

import errno
import json
import math
import os
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeAlias

from toprung.errors import WorkError

Place: TypeAlias = str | os.PathLike[str]

PARTIAL_SUFFIX = ".partial"
_NO_ROOM = {errno.ENOSPC, errno.EFBIG, errno.EDQUOT}


def folders_of(given: Place | Sequence[Place]) -> list[Path]:
    """One folder or several, as Python's callers give them. No shell has expanded their ~."""
    return [Path(each).expanduser() for each in ([given] if isinstance(given, str | os.PathLike) else given)]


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


def write_bytes(path: Path, *content: bytes) -> None:
    """Replace `path` in one step: a reader sees the old content or the new, never a mix."""
    partial = path.with_name(f".{uuid.uuid4().hex[:12]}{PARTIAL_SUFFIX}")
    with writing(path):
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with partial.open("wb") as file:
                file.writelines(content)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            with suppress(OSError):
                partial.unlink()


def write_text(path: Path, text: str) -> None:
    """Write UTF-8 whatever the locale."""
    write_bytes(path, text.encode("utf-8", errors="backslashreplace"))


def sync_folder(path: Path) -> None:
    """Make a rename inside `path` survive a power cut. Windows cannot open a folder, and need not."""
    with suppress(OSError):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def refresh(folder: Path) -> None:
    """NFS remembers that a name was missing. Opening its folder makes it ask the server again."""
    with suppress(OSError):
        os.scandir(folder).close()


def strict_json(document: Any) -> str:
    """JSON that every parser takes: null stands for NaN and the infinities."""
    return json.dumps(plain_data(document), indent=2, ensure_ascii=False, allow_nan=False) + "\n"


def write_large_json(path: Path, document: Any) -> None:
    """As `strict_json`, for data that is plain already, and far faster."""
    import pydantic_core

    try:
        write_bytes(path, pydantic_core.to_json(document, indent=2, inf_nan_mode="null") + b"\n")
    except pydantic_core.PydanticSerializationError:  # a file's name that is not Unicode
        write_text(path, strict_json(document))


def plain_data(value: Any) -> Any:
    """`value` with numpy's types as Python's own, and None for numbers that are not finite."""
    if isinstance(value, Mapping):
        return {key: plain_data(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain_data(item) for item in value]
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    if hasattr(value, "tolist"):
        return plain_data(value.tolist())
    return value
