"""Bytes to text, in the encodings that Notepad, PowerShell and Excel write."""

import io
from typing import IO

import charset_normalizer

SAMPLE_BYTES = 1 << 22  # how much of a file decides its encoding
_UNICODE = ["utf_8", "utf_16", "utf_32"]
_WITHOUT_BOM = ["utf_16_le", "utf_16_be"]


def encoding_of(data: bytes) -> str:
    """The encoding of a file that starts with `data`: UTF-8, UTF-16, UTF-32, or else Windows-1252."""
    sample = data[:SAMPLE_BYTES]
    is_wide = sample.rstrip(b"\0").count(0) > len(sample) / 8
    if is_wide or len(sample) == SAMPLE_BYTES:  # end on a whole character: half of one rules its encoding out
        step = 4 if 0 in sample else 1
        ends = range(len(sample) // step * step, 0, -step)
        sample = sample[: next((end for end in ends if sample[end - step : end].isascii()), None)]
    # The candidates are few, and none is rejected as "messy": a table of numbers is too unlike prose for
    # the library to tell UTF-8 from Windows-1252, or that from UTF-16, by how it reads.
    best = charset_normalizer.from_bytes(
        sample,
        cp_isolation=_UNICODE + _WITHOUT_BOM if is_wide else _UNICODE,
        threshold=float("inf"),
        preemptive_behaviour=False,
    ).best()
    return "cp1252" if best is None else "utf_8_sig" if best.encoding == "utf_8" else best.encoding


def open_text(file: IO[bytes]) -> io.TextIOWrapper:
    """A seekable binary file as text, from its start. Any line ending becomes "\\n"."""
    encoding = encoding_of(file.read(SAMPLE_BYTES))
    file.seek(0)
    return io.TextIOWrapper(file, encoding, errors="replace")
