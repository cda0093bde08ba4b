"""What `harden` returns. Scores are fractions."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from toprung.datasets.corruptions import CorruptionSpec
from toprung.datasets.imageset import Images, Labels
from toprung.datasets.origins import Origins
from toprung.datasets.splits import Rows
from toprung.design.ladder.folder import check_page_beside
from toprung.design.ladder.report import headline, ladder_report
from toprung.design.ladder.search import StopReason
from toprung.evaluation.result import Benchmark
from toprung.files.arguments import checked
from toprung.files.paths import Place
from toprung.files.strict_json import plain_data
from toprung.render.html import save_page
from toprung.stats.interval import Interval

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False)
class Rung:
    """The dataset at one severity. The judges are the held-out models that were trained and tested on it."""

    name: str  # its folder's, too
    severity: float
    strengths: Mapping[str, float]  # of each corruption
    probe_error: Interval  # on training images: it chose the severity
    saturation: Benchmark  # of the judges, on test images
    lead: Interval  # of the best judge over the second
    solved_by: NDArray[np.int64] = field(repr=False)  # for each judged test image, by how many judges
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
class SplitItems:
    """One split's images, which are the same on every rung."""

    rows: Rows  # in the opened dataset's split
    origins: Origins
    labels: Labels
    groups: Labels | None
    judged: Rows  # the positions that the judges trained on, or were scored on


@dataclass(frozen=True, eq=False, repr=False)
class Ladder:
    """The `rungs` that were written into `folder`, easiest first, and the original images as a `control`."""

    name: str  # of the source
    published_as: str | None  # its name in the catalogue
    fingerprint: str
    folder: Path
    classes: tuple[str, ...]
    symbols: bool  # digits or letters
    balanced: bool  # the classes are imbalanced, so the judges' score is the mean recall
    size: tuple[int, int]  # height and width
    items: Mapping[str, SplitItems]
    example_labels: Labels  # of each rung's `examples`
    recipe: CorruptionSpec
    flags: tuple[str, ...]  # of the command that makes the same images again
    keep: float
    worst_error: float  # the probe's, above which images count as ruined
    stopped_by: StopReason
    lost_classes: tuple[str, ...]  # those that a higher severity ruined
    trials: tuple[tuple[float, Interval], ...]  # each severity that was tried, with the probe's error
    judges: tuple[str, ...]
    control: Rung
    rungs: tuple[Rung, ...]
    warnings: tuple[str, ...]
    _inputs: tuple[Path, ...]  # never to be written over

    def __repr__(self) -> str:
        return headline(self)

    @property
    def steps(self) -> tuple[Rung, ...]:
        """The control and the rungs."""
        return (self.control, *self.rungs)

    def to_json(self) -> dict[str, Any]:
        """What --json prints, and ladder.json holds."""
        sizes = dict.fromkeys(("train", "val", "test"), 0) | {
            split: len(each.rows) for split, each in self.items.items()
        }
        document = {
            "format": 1,
            "name": self.name,
            "source_fingerprint": self.fingerprint,
            "classes": self.classes,
            **{f"{split}_items": size for split, size in sizes.items()},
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

    def to_frame(self) -> "pd.DataFrame":
        """One row for the control and for each rung, with the probe's error and each judge's score."""
        import pandas as pd

        return pd.DataFrame(
            {
                "name": rung.name,
                "severity": rung.severity,
                "probe_error": rung.probe_error.value,
                **{row.model: row.score for row in rung.saturation.ranking},
                "saturation_index": rung.saturation.saturation_index,
                "verdict": rung.saturation.verdict,
            }
            for rung in self.steps
        )

    @checked()
    def save_html(self, path: Place) -> None:
        """Write one offline page. It replaces an earlier page of toprung's, and no other file."""
        check_page_beside(Path(path).expanduser(), self.folder, self._inputs)
        save_page(ladder_report(self), path)
