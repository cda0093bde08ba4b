"""What a client tells each worker once, and what the worker answers. No image or weight is among it."""

from pathlib import Path

from toprung.store.spec import Frozen


class Invitation(Frozen):
    run: str  # unique to one run of one client
    arithmetic: int
    token: Path  # a file that the client has just made, in the store or the nearest folder above it
    study: str  # as JSON, with absolute paths
    data_dirs: tuple[Path, ...]
    working_folder: Path  # the client's, where "package.module:factory" may lie
    datasets: dict[str, str]  # by fingerprint, their names
    models: dict[str, str]  # by reference, the fingerprints of those that are not built in
    device: str
    threads: int | None


class Machine(Frozen):
    """What the check found on a worker's machine."""

    devices: dict[str, str]  # as torch names them there, each with its identity
    folders: dict[str, dict[int, Path]]  # in that machine's cache, by fingerprint and image size


class Offer(Frozen):
    """What a worker that has passed the check can give."""

    cores: int
    memory: int
    devices: dict[str, str]
