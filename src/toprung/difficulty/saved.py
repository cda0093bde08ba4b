"""A dataset's profile, kept beside its decoded images so that it is measured once."""

from contextlib import suppress

from pydantic import TypeAdapter

from toprung.datasets.imageset import ImageSet
from toprung.difficulty.profile import Profile, measure
from toprung.errors import WorkError
from toprung.files.write import write_bytes

_VERSION = 4  # raise it when any measure, interval or note changes
_AS_JSON = TypeAdapter(Profile)


def profile_of(data: ImageSet) -> Profile:
    path = data.folder / f"complexity-{_VERSION}-{data.fingerprint[:16]}.json"
    with suppress(OSError, ValueError):
        return _AS_JSON.validate_json(path.read_bytes())
    profile = measure(data.splits["train"])
    with suppress(WorkError):  # a cache that is full or read-only only costs time
        write_bytes(path, _AS_JSON.dump_json(profile))
    return profile
