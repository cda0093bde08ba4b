"""Fetching a dataset from the first mirror that gives the published bytes."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, DownloadColumn, Progress, TextColumn, TimeRemainingColumn

from toprung.errors import InputError
from toprung.files.write import writing

TIMEOUT_SECONDS = 30.0  # to connect, and between two pieces of a file
log = logging.getLogger("toprung")


@dataclass(frozen=True)
class Mirror:
    url: str  # of the folder, ending in a slash
    files: Mapping[str, str]  # name -> "md5:..." or "sha256:..."


class _MirrorFailed(Exception):
    pass


def download(name: str, mirrors: Sequence[Mirror], folder: Path) -> Path:
    """Fill `folder` from the first mirror that works. Returns the folder, or its only file."""
    failures = []
    for mirror in mirrors:
        try:
            for file, checksum in mirror.files.items():
                with writing(folder):
                    _fetch(mirror.url + file, checksum, folder / file)
        except _MirrorFailed as error:
            log.warning("%s", error)
            failures.append(f"  {error}")
        else:
            return folder / next(iter(mirror.files)) if len(mirror.files) == 1 else folder
    raise InputError("\n".join([f"No mirror gave {name}:", *failures]))


def _fetch(url: str, checksum: str, target: Path) -> None:
    import pooch
    import requests

    def save(url: str, partial: str, owner: Any) -> None:
        log.info("Downloading %s", url)
        with _Bar(target.name) as bar:
            pooch.HTTPDownloader(progressbar=bar, chunk_size=1 << 16, timeout=TIMEOUT_SECONDS)(
                url, partial, owner
            )
        with Path(partial).open("rb") as file:
            if file.read(256).lstrip().lower().startswith((b"<!doctype", b"<html")):
                raise _MirrorFailed(f"{url} gave a web page in place of the file")

    pooch.get_logger().setLevel(logging.ERROR)
    try:
        pooch.retrieve(url, checksum, target.name, target.parent, downloader=save)
    except requests.HTTPError as error:
        assert error.response is not None
        raise _MirrorFailed(f"{url} answered {error.response.status_code} {error.response.reason}") from error
    except requests.exceptions.ChunkedEncodingError as error:
        raise _MirrorFailed(f"{url} cut the connection before the end") from error
    except requests.RequestException as error:
        slow = "timed out" in str(error)
        cause = (
            f"was silent for {TIMEOUT_SECONDS:g} s"
            if slow
            else f"could not be reached ({type(error).__name__})"
        )
        raise _MirrorFailed(f"{url} {cause}") from error
    except ValueError as error:
        raise _MirrorFailed(f"{url} gave a file that fails its checksum") from error


class _Bar:
    """A rich progress bar behind the tqdm methods that pooch calls."""

    def __init__(self, name: str) -> None:
        console = Console(stderr=True)
        columns = TextColumn(name, markup=False), BarColumn(), DownloadColumn(), TimeRemainingColumn()
        self._progress = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
        self._task = self._progress.add_task(name, total=None)
        self.total = 0

    def __enter__(self) -> "_Bar":
        self._progress.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def update(self, size: int) -> None:
        self._progress.update(self._task, total=self.total or None, advance=size)

    def reset(self) -> None:
        self._progress.reset(self._task)

    def close(self) -> None:
        if self._progress.live.is_started:
            self._progress.stop()
