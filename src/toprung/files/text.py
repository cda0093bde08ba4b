"""The encoding of a text file, however it was saved."""

import codecs

_SAMPLE_BYTES = 1 << 22


def encoding_of(data: bytes) -> str:
    """Notepad, PowerShell and Excel save with a byte-order mark, as UTF-16, or in Windows' own code page."""
    if data.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    even, odd = data[0:400:2].count(0), data[1:400:2].count(0)
    if max(even, odd) > min(len(data), 400) / 4 > min(even, odd) * 4:
        return "utf-16-le" if odd > even else "utf-16-be"
    try:
        # A sample may end in the middle of a character; a whole file may not.
        codecs.getincrementaldecoder("utf-8")().decode(data[:_SAMPLE_BYTES], len(data) < _SAMPLE_BYTES)
    except UnicodeDecodeError:
        return "cp1252"
    return "utf-8-sig"
