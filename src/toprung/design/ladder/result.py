"""What hardening a dataset gives. Scores are fractions."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from toprung.datasets.corruptions import CorruptionSpec
from toprung.datasets.imageset import Images, Labels
from toprung.datasets.origins import Origins
from toprung.datasets.splits import Rows
from toprung.design.ladder.search import Stop
from toprung.evaluation.result import Benchmark
from toprung.files.strict_json import plain_data
from toprung.stats.interval import Interval

CONTROL = "original"


@dataclass(frozen=True, eq=False)
class Rung:
    name: str  # its folder's, too
    severity: float
    strengths: Mapping[str, float]  # of each trouble
    probe_error: Interval  # on training images: it chose the severity
    saturation: Benchmark  # of the judges, on test images
    lead: Interval  # of the best judge over the second
    solved_by: NDArray[np.int64] = field(repr=False)  # how many judges, for each judged test image
    examples: Images = field(repr=False)

    def to_json(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "severity": self.severity,
            "strengths": dict(self.strengths),
            "probe_error": asdict(self.probe_error),
            "lead": asdict(self.lead),
            "saturation": self.saturation.to_json(),
        }


@dataclass(frozen=True, eq=False)
class Items:
    """One split's images, which are the same on every rung."""

    rows: Rows  # in the opened dataset's split
    origins: Origins
    labels: Labels
    groups: Labels | None
    judged: Rows  # the positions that the judges trained on, or were scored on


@dataclass(frozen=True, eq=False)
class Hardened:
    name: str  # of the source
    published_as: str | None  # its name in the catalogue
    fingerprint: str
    folder: Path
    classes: tuple[str, ...]
    symbols: bool  # digits or letters
    balanced: bool  # the classes are lopsided, so the judges' score is the mean recall
    size: tuple[int, int]  # height and width
    items: Mapping[str, Items]
    example_labels: Labels
    recipe: CorruptionSpec
    flags: tuple[str, ...]  # those that make the same images again
    keep: float
    worst_error: float  # the probe's, above which images count as ruined
    stopped_by: Stop
    lost_classes: tuple[str, ...]
    trials: tuple[tuple[float, Interval], ...]  # each severity that was tried, with the probe's error
    judges: tuple[str, ...]
    control: Rung  # the same images, unhardened
    rungs: tuple[Rung, ...]  # easiest first
    warnings: tuple[str, ...]

    @property
    def steps(self) -> tuple[Rung, ...]:
        return (self.control, *self.rungs)

    def to_json(self) -> dict[str, Any]:
        document = {
            "format": 1,
            "name": self.name,
            "source_fingerprint": self.fingerprint,
            "classes": self.classes,
            **{
                f"{split}_items": len(self.items[split].rows) if split in self.items else 0
                for split in _SPLITS
            },
            "height": self.size[0],
            "width": self.size[1],
            **asdict(self.recipe),
            "keep": self.keep,
            "worst_error": self.worst_error,
            "stopped_by": self.stopped_by,
            "lost_classes": self.lost_classes,
            "trials": [{"severity": at, "probe_error": asdict(error)} for at, error in self.trials],
            "judges": self.judges,
            "metric": "balanced_accuracy" if self.balanced else "accuracy",
            "control": self.control.to_json(),
            "rungs": [rung.to_json() for rung in self.rungs],
            "warnings": self.warnings,
        }
        return dict(plain_data(document))


_SPLITS = ("train", "val", "test")
