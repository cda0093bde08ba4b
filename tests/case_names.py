def by_content(value):
    """A test id from a file's content.

    Bytes go unnamed: gzip and zip hold the time of writing, and xdist's workers must agree on every id.
    """
    return "bytes" if isinstance(value, bytes) else ascii(value)[:40]
