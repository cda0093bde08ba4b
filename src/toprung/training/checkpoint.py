"""An unfinished stage at the end of an epoch, as one checksummed safetensors file."""

import hashlib
import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor

from toprung.files.write import write_bytes
from toprung.store.record import Environment, Epoch
from toprung.store.spec import Frozen
from toprung.store.stages import CHECKPOINT

log = logging.getLogger("toprung")


class Progress(Frozen):
    environment: Environment
    started_from: str | None
    epochs: tuple[Epoch, ...]
    layout: tuple[str, ...] = ()


@dataclass(frozen=True)
class Checkpoint:
    progress: Progress
    state: Mapping[str, Tensor]
    best: Mapping[str, Tensor]  # empty where the last epoch was the best

    def fits(self, state: Mapping[str, Tensor], layout: tuple[str, ...]) -> bool:
        ours, theirs = ({name: value.shape for name, value in each.items()} for each in (self.state, state))
        return ours == theirs and layout == self.progress.layout


def save_checkpoint(attempt: Path, checkpoint: Checkpoint, overtaken: Sequence[Path]) -> None:
    text = bytearray(checkpoint.progress.model_dump_json().encode())
    tensors = {"progress": torch.frombuffer(text, dtype=torch.uint8)}
    for prefix, group in (("state/", checkpoint.state), ("best/", checkpoint.best)):
        for name, value in group.items():
            tensors[prefix + name] = value.cpu().clone(memory_format=torch.contiguous_format)
    content = safetensors.torch.save(tensors)
    write_bytes(attempt / CHECKPOINT, content, hashlib.sha256(content).digest())
    # Each resumption is a new attempt, and the checkpoints of the earlier ones would pile up.
    for other in overtaken:
        with suppress(OSError):
            other.unlink()


def latest_checkpoint(files: Sequence[Path], started_from: str | None) -> Checkpoint | None:
    """The furthest that any attempt at this stage has come from the same starting weights."""
    found = filter(None, map(_load, files))
    usable = (checkpoint for checkpoint in found if checkpoint.progress.started_from == started_from)
    return max(usable, key=lambda checkpoint: len(checkpoint.progress.epochs), default=None)


def _load(path: Path) -> Checkpoint | None:
    try:
        whole = path.read_bytes()
    except FileNotFoundError:  # another attempt has overtaken it
        return None
    content, checksum = whole[:-32], whole[-32:]
    if hashlib.sha256(content).digest() != checksum:
        log.warning("The checkpoint %s is damaged, so its epochs are trained again.", path)
        with suppress(OSError):
            path.unlink()
        return None
    tensors = safetensors.torch.load(content)
    state, best = (
        {name.removeprefix(prefix): value for name, value in tensors.items() if name.startswith(prefix)}
        for prefix in ("state/", "best/")
    )
    return Checkpoint(Progress.model_validate_json(tensors["progress"].numpy().tobytes()), state, best)
