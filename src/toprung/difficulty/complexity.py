"""How hard are some datasets, and in which order should they come?"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from toprung.datasets.locate import dataset_name, open_dataset
from toprung.datasets.references import Datasets, references_of
from toprung.difficulty.comparison import Comparison, Measured, compare, easiest_first, measure_dataset
from toprung.difficulty.report import headline
from toprung.errors import InputError, suggest
from toprung.files.paths import Place, folders_of, paths_among
from toprung.files.places import check_not_input
from toprung.files.write import write_text

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, repr=False)
class Complexity(Comparison):
    """`datasets` as given, and their `order` from easy to hard. Index it by place or by name."""

    _inputs: tuple[Path, ...] = field(default=(), compare=False, kw_only=True)

    def __getitem__(self, which: int | str) -> Measured:
        if isinstance(which, int):
            return self.datasets[which]
        by_name = {each.name: each for each in self.datasets}
        if which not in by_name:
            raise KeyError(f"No dataset is named '{which}'. {suggest(which, by_name)}")
        return by_name[which]

    def __repr__(self) -> str:
        return headline(self)

    def to_frame(self) -> "pd.DataFrame":
        """One row for each dataset, easiest first, with its difficulty and measures."""
        import pandas as pd

        rows = []
        for each in easiest_first(self.datasets):
            low, high = each.intervals["difficulty"]
            rows.append(
                {"name": each.name, "difficulty": each.difficulty, "low": low, "high": high, **each.measures}
            )
        return pd.DataFrame(rows)

    def save_html(self, path: Place) -> None:
        """Write one page that needs no network."""
        from toprung.difficulty.page import render

        check_not_input(Path(path).expanduser(), self._inputs)
        write_text(Path(path).expanduser(), render(self))


def complexity(
    datasets: Datasets,
    /,
    *more: Datasets,
    data_dirs: Place | Sequence[Place] = (),
    skip_bad: bool = False,
) -> Complexity:
    """Measure how hard each dataset is, from its training images alone, and put them in order.

    Args:
        datasets: catalogue names such as "mnist", paths, or `{"name": (images, labels)}` for data in memory.
        data_dirs: where to look first for a catalogue name.
        skip_bad: leave out images that cannot be read, and do not stop at them.
    """
    return measure_all(references_of([datasets, *more]), folders_of(data_dirs), skip_bad)


def measure_all(
    references: Sequence[str],
    data_dirs: Sequence[Path],
    skip_bad: bool,
    announce: Callable[[str], None] = lambda name: None,
) -> Complexity:
    _check_names(references)
    # All are opened before any is measured, so that a mistake in the last is named early.
    opened = [open_dataset(reference, data_dirs, skip_bad=skip_bad) for reference in references]
    measured = []
    for dataset in opened:
        announce(dataset.name)
        measured.append(measure_dataset(dataset))
    return Complexity(**vars(compare(measured)), _inputs=paths_among(*references))


def _check_names(references: Sequence[str]) -> None:
    if not references:
        raise InputError("No dataset was given. Name at least one, such as mnist, or give a path.")
    seen: dict[str, str] = {}
    for reference in references:
        if (name := dataset_name(reference)) in seen:
            raise InputError(
                f"{seen[name]} and {reference} are both named '{name}'. Rename one, or leave it out."
            )
        seen[name] = reference
