"""Inspect's .eval archives, read as the JSON log that they stand for, without the transcripts."""

import json
import re
from typing import Any

from toprung.errors import InputError
from toprung.files import archives
from toprung.scores.input_file import MOST_JSON_BYTES, InputFile

_HEADERS = ("header.json", "_journal/start.json")  # a run that did not finish has only the second
# In a sample, the question comes before this key. Inside a string its quotes would be escaped.
_TRANSCRIPT = re.compile(rb',\s*"messages"\s*:')


def is_archive(file: InputFile) -> bool:
    names = set(file.zip_names)
    is_named = file.label.endswith(".eval") and bool(names)
    return is_named or _HEADERS[1] in names or {_HEADERS[0], "summaries.json"} <= names


class EvalArchive:
    """An open archive. Members are unzipped only when they are asked for."""

    def __init__(self, file: InputFile) -> None:
        self._label = file.label
        self._zip = archives.open_zip(file.data, file.label)
        self._names = dict.fromkeys(file.zip_names)

    def log(self) -> dict[str, Any]:
        """The header, with a summary of each sample under "samples"."""
        header = next((name for name in _HEADERS if name in self._names), None)
        if header is None:
            raise InputError(f"{self._label}: it has no header.json, as an Inspect log does. Copy it again.")
        started = {} if header == _HEADERS[0] else {"status": "started"}
        journal = [name for name in self._names if re.fullmatch(r"_journal/summaries/\d+\.json", name)]
        lists = ["summaries.json"] if "summaries.json" in self._names else journal
        samples = [each for name in sorted(lists, key=lambda n: (len(n), n)) for each in self._json(name)]
        if not samples:
            members = [name for name in self._names if re.fullmatch(r"samples/.*\.json", name)]
            kept = ("id", "epoch", "metadata", "scores", "error")
            samples = [{key: each.get(key) for key in kept} for each in map(self._json, members)]
        return {**started, **self._json(header), "samples": samples}

    def reductions(self) -> Any:
        return self._json("reductions.json") if "reductions.json" in self._names else None

    def sample(self, summary: dict[str, Any], *, whole: bool) -> dict[str, Any]:
        """A summary with its question in full: a summary cuts long text short, and may lack the choices.

        With `whole`, its metadata is in full too.
        """
        name = f"samples/{summary['id']}_epoch_{summary.get('epoch', 1)}.json"
        if name not in self._names:
            return summary
        start = {} if whole else self._start(name)
        return {**summary, **(start if "input" in start and "target" in start else self._json(name))}

    def _start(self, name: str) -> Any:
        """The fields of a sample that come before its transcript. Empty if they are not soon found."""
        data = bytearray()
        for piece in archives.member_pieces(self._zip, name, self._label):
            data += piece
            if found := _TRANSCRIPT.search(data, max(0, len(data) - len(piece) - 64)):
                try:
                    return json.loads(data[: found.start()] + b"}")
                except ValueError:  # the key belongs to something nested
                    break
            if len(data) > 1 << 24:
                break
        return {}

    def _json(self, name: str) -> Any:
        label = f"{self._label}, {name}"
        if self._zip.getinfo(name).file_size > MOST_JSON_BYTES:
            raise archives.too_large(label, "its size", f"{MOST_JSON_BYTES >> 20} MiB for JSON")
        with archives.reading(label):
            return json.loads(b"".join(archives.member_pieces(self._zip, name, label)))
