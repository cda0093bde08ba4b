"""The demo: an ordinary study on a ladder made from the digits that scikit-learn ships."""

import io
from pathlib import Path
from typing import Any

import numpy as np

from toprung.datasets.cache import resize
from toprung.datasets.corruptions import CORRUPTIONS, CorruptionSpec, hardened
from toprung.datasets.splits import train_and_validation
from toprung.files.write import write_bytes

# The troubles of `toprung design harden`, at severities that are given and not searched for.
_RUNGS = {
    "digits-plain": ((), 0.0),
    "digits-noisy": (("rotation", "shift", "occlusion", "lighting", "noise"), 0.4),
    "digits-colour": (tuple(CORRUPTIONS), 0.45),
}


def demo_study(out: Path) -> dict[str, Any]:
    """Write the three datasets under `out`, and give the study that trains through them."""
    return {
        "datasets": write_ladder(out / "data"),
        "models": ["mlp", "lenet5", "simplecnn"],
        "recipe": {"epochs": 10, "batch_size": 32, "patience": 3, "flip": False, "validation": 0.15},
    }


def write_ladder(folder: Path) -> list[Path]:
    from sklearn.datasets import load_digits

    digits = load_digits()
    # One split for all rungs, so that no digit is trained on in one rung and tested in the next.
    train, test = train_and_validation(digits.target, validation=0.4, train_size=None, seed=0)
    small = np.rint(digits.images[..., None] * 255 / 16).astype(np.uint8)
    plain = np.stack([np.pad(resize(image, 24), ((4, 4), (4, 4), (0, 0))) for image in small])
    for name, (troubles, severity) in _RUNGS.items():
        arrays: dict[str, Any] = {}
        for split, rows in (("train", train), ("test", test)):
            batches = hardened(plain, rows, CorruptionSpec(troubles, ground=(0,)), severity, split)
            arrays |= {
                f"{split}_images": np.concatenate(list(batches)),
                f"{split}_labels": digits.target[rows],
            }
        np.savez_compressed(buffer := io.BytesIO(), **arrays)
        path = folder / f"{name}.npz"
        if not path.is_file() or path.read_bytes() != buffer.getvalue():
            write_bytes(path, buffer.getvalue())
    return [folder / f"{name}.npz" for name in _RUNGS]
