"""Finished stages on disk: STORE/ID/ is whole or absent, and is never changed."""

import hashlib
import io
import json
import os
import shutil
import uuid
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from toprung.errors import WorkError
from toprung.files.write import publishing, writing
from toprung.stats.classes import item_weights
from toprung.store.record import FORMAT, Record, RecordHeader, refuse_newer_format
from toprung.store.spec import Metric, digest
from toprung.store.stamps import forget_stamps

RECORD = "record.json"
WEIGHTS = "weights.safetensors"
PREDICTIONS = "predictions.npz"
CHECKPOINT = "checkpoint"
_ATTEMPTS = ".attempts"

Kind = TypeVar("Kind", bound=RecordHeader)


class DamagedStage(WorkError):
    pass


@dataclass(frozen=True)
class Predictions:
    """One entry for each test image, in the dataset's order."""

    labels: NDArray[np.int64]
    predicted: NDArray[np.int64]
    losses: NDArray[np.float32]

    @property
    def correct(self) -> NDArray[np.bool_]:
        return np.equal(self.labels, self.predicted)

    def item_scores(self, metric: Metric) -> NDArray[np.float64]:
        """Their mean is the score."""
        return self.correct * item_weights(self.labels, metric)

    def strata(self, metric: Metric) -> NDArray[np.int64] | None:
        return self.labels if metric == "balanced_accuracy" else None

    def where(self, chosen: NDArray[np.bool_]) -> "Predictions":
        return Predictions(self.labels[chosen], self.predicted[chosen], self.losses[chosen])

    def score(self, metric: Metric) -> float:
        return float(self.item_scores(metric).mean())

    def loss(self, metric: Metric) -> float:
        return float((self.losses * item_weights(self.labels, metric)).mean())

    def to_bytes(self) -> bytes:
        buffer = io.BytesIO()
        np.savez_compressed(buffer, labels=self.labels, predicted=self.predicted, losses=self.losses)
        return buffer.getvalue()


def predictions_file(position: int, datasets: int) -> str:
    return PREDICTIONS if position == datasets - 1 else f"predictions-{position}.npz"


def head_file(position: int) -> str:
    return f"head-{position}.safetensors"


def read_predictions(store: Path, stage: str) -> Predictions:
    """On the stage's last dataset."""
    return load_predictions(store / stage / PREDICTIONS)


def load_predictions(path: Path) -> Predictions:
    with np.load(path) as arrays:
        return Predictions(arrays["labels"], arrays["predicted"], arrays["losses"])


def read_record(store: Path, stage: str, kind: type[Kind], *, weights: bool = True) -> Kind | None:
    """The record, once it and every file it lists pass their checksums. None if the stage is not there.

    Without `weights`, the files that hold those are taken on trust.
    """
    folder, name = store / stage, RECORD
    if not folder.exists():
        return None
    try:
        record = _checked_record(folder / name, kind)
        if record.spec.id != stage:
            raise DamagedStage(f"{folder} holds another stage, {record.spec.id}")
        for name, checksum in record.files.items():
            if weights or not name.endswith(".safetensors"):
                with (folder / name).open("rb") as file:
                    if hashlib.file_digest(file, "sha256").hexdigest() != checksum:
                        raise ValueError
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        raise DamagedStage(f"{folder / name} is missing") from None
    except ValueError:
        raise DamagedStage(f"{folder / name} fails its checksum") from None
    except OSError as error:  # no sign of damage, so the stage must not be set aside
        raise WorkError(f"Cannot read {folder / name}: {error.strerror}.") from error
    return record


def _record_text(document: dict[str, Any]) -> str:
    """Less its white space and its last entry, this is the very text that `digest` hashes."""
    text = json.dumps(document, sort_keys=True, indent=2, allow_nan=False).removesuffix("\n}")
    return f'{text},\n  "checksum": "{digest(document)}"\n}}\n'


def _checked_record(path: Path, kind: type[Kind]) -> Kind:
    content = path.read_bytes()
    # Spelling the epoch log's numbers again for `digest` would be most of the cost of a large study's check.
    compact = b"".join(map(bytes.lstrip, content.splitlines())).replace(b'": ', b'":')
    text, _, claimed = compact.rpartition(b',"checksum":')
    if claimed == b'"%s"}' % hashlib.sha256(text + b"}").hexdigest().encode():
        with suppress(ValueError):
            if (record := kind.model_validate_json(content)).format <= FORMAT:
                return record
    document = json.loads(content)
    if not isinstance(document, dict):
        raise ValueError
    refuse_newer_format(document, path)
    if document.pop("checksum", None) != digest(document):
        raise ValueError
    return kind.model_validate(document)


def read_summary(store: Path, stage: str) -> RecordHeader | None:
    """Unchecked, for a stage that has passed before. None where it needs a closer look."""
    try:
        summary = RecordHeader.model_validate_json((store / stage / RECORD).read_bytes())
    except (OSError, ValueError):
        return None
    return summary if summary.format <= FORMAT and WEIGHTS in summary.files else None


def whole_record(store: Path, stage: str) -> Record:
    """With every file read to its end, as befits weights that are about to be used."""
    try:
        record = read_record(store, stage, Record)
    except DamagedStage as error:
        forget_stamps(store)
        raise DamagedStage(f"{error}. Run the study again to train that stage anew.") from None
    if record is None:
        raise WorkError(f"The stage {store / stage} has gone missing. Run the study again to train it anew.")
    return record


def set_aside(store: Path, stage: str) -> Path | None:
    """Where the stage went. None if another run on this store has dealt with it since it was read."""
    with suppress(DamagedStage):
        read_record(store, stage, RecordHeader)
        return None
    target = store / "damaged" / f"{stage}-{uuid.uuid4().hex[:6]}"
    with writing(target), suppress(FileNotFoundError):
        target.parent.mkdir(exist_ok=True)
        return (store / stage).rename(target)
    return None


def new_attempt(store: Path, stage: str) -> Path:
    """A folder that no other process writes to."""
    return store / _ATTEMPTS / stage / uuid.uuid4().hex[:12]


def attempt_files(store: Path, stage: str, name: str) -> list[Path]:
    folder = store / _ATTEMPTS / stage
    return [file for attempt in sorted(_names(folder)) if (file := folder / attempt / name).exists()]


def unfinished_stages(store: Path) -> set[str]:
    """Those that an attempt has left files of."""
    return _names(store / _ATTEMPTS)


def _names(folder: Path) -> set[str]:
    try:
        return set(os.listdir(folder))  # noqa: PTH208
    except OSError:  # there is none, or the attempt that finished has just cleared it
        return set()


def clear_attempts(store: Path, stage: str) -> None:
    shutil.rmtree(store / _ATTEMPTS / stage, ignore_errors=True)


def publish(store: Path, attempt: Path, record: Record, files: Mapping[str, bytes]) -> None:
    """Write the stage beside its place and rename it in. The first attempt to finish wins."""
    stage = record.spec.id
    checksums = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
    document = record.model_copy(update={"files": checksums}).model_dump(mode="json")
    try:
        with publishing(store / stage, scratch_in=attempt) as folder:
            folder.mkdir()
            for name, content in {**files, RECORD: _record_text(document).encode()}.items():
                (folder / name).write_bytes(content)
    except WorkError:
        if not (store / stage).exists():
            raise
    clear_attempts(store, stage)
