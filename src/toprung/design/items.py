"""What `tiers` and `subset` share: reading a benchmark's items, and saving a result."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypedDict

from numpy.typing import ArrayLike

from toprung.datasets.image_sources import holds_images
from toprung.design.summary import Summary
from toprung.errors import InputError, suggest
from toprung.files.paths import Place
from toprung.files.places import check_output
from toprung.files.write import write_text
from toprung.phrases import some
from toprung.render.tables import csv_text
from toprung.scores.arguments import options_of
from toprung.scores.model import Responses
from toprung.scores.read import Input, read

if TYPE_CHECKING:
    import pandas as pd


class Reading(TypedDict, total=False):
    """These mean what they do in `saturation`, except that `family` keeps every model."""

    score: str | Sequence[str]
    model: str | None
    benchmark: str | None
    item: str | None
    family: str | None
    where: str | Sequence[str] | Mapping[str, object]
    labels: Place | ArrayLike | None
    layout: Literal["leaderboard", "items"] | None
    scale: float | str | Mapping[str, float | str] | None
    lower_is_better: bool | Mapping[str, bool] | None


@dataclass(frozen=True, kw_only=True, repr=False)
class Saveable:
    _inputs: tuple[Path, ...] = field(default=(), compare=False)

    def _summary(self) -> Summary:
        raise NotImplementedError

    def _listing(self) -> tuple[Sequence[str], Sequence[Sequence[Any]]]:
        """The headers and the rows of the list of items."""
        raise NotImplementedError

    def __repr__(self) -> str:
        return self._summary().headline

    def to_frame(self) -> "pd.DataFrame":
        """One row for each item, with the columns of the CSV file."""
        import pandas as pd

        headers, rows = self._listing()
        return pd.DataFrame(list(rows), columns=list(headers))

    def save_csv(self, path: Place) -> None:
        """Write the list of items."""
        check_output(Path(path).expanduser(), self._inputs)
        write_text(Path(path).expanduser(), csv_text(*self._listing()))

    def save_html(self, path: Place) -> None:
        """Write one page that needs no network."""
        check_output(Path(path).expanduser(), self._inputs)
        write_text(Path(path).expanduser(), self._summary().page())


def check_keywords(function: str, reading: Reading) -> None:
    for name in reading.keys() - Reading.__optional_keys__:
        raise TypeError(f"{function}() got an unexpected keyword argument '{name}'")


def read_one(
    inputs: Sequence[Input], only: str | None, reading: Reading, **levels: Any
) -> tuple[Responses, float]:
    """The one benchmark that has a score for each item, and its ceiling."""
    if not inputs:
        raise InputError("No input was given. Give a file or folder of results for each item.")
    options = replace(options_of(**reading, **levels), whole_families=True)
    try:
        found = read(inputs, options)
    except InputError as error:
        if len(inputs) > 1 or not isinstance(inputs[0], Path) or not holds_images(str(inputs[0])):
            raise
        raise InputError(
            f"{inputs[0]} looks like an image dataset, and not like models' results. To grade its images, "
            "give it to `toprung design tiers`, without the flags for results. For results, train on it with "
            f"`toprung run`, and give the study's folder. Read as results, it gave: {error}"
        ) from error
    where = some([each if isinstance(each, Path) else "the input" for each in inputs], 2)
    pairs = list(zip(found.sources, found.ceilings, strict=True))
    if only is not None:
        # A study's benchmarks are named "dataset (regime)", and the dataset alone will do.
        pairs = [pair for pair in pairs if pair[0].name == only] or [
            pair for pair in pairs if pair[0].name.startswith(f"{only} (")
        ]
        if not pairs:
            names = [source.name for source in found.sources]
            raise InputError(
                f"{where}: --only names '{only}', but there is no such benchmark. {suggest(only, names)}"
            )
    usable = [(source, ceiling) for source, ceiling in pairs if isinstance(source, Responses)]
    if not usable:
        raise InputError(
            f"{where}: there is one score for each model, and none for each item. Give results item by item: "
            "a models x items table (with --layout items), a long table, logged samples, or predictions "
            "with --labels."
        )
    if len(usable) > 1:
        names = [f"'{source.name}'" for source, _ in usable]
        raise InputError(
            f"{where}: there are {len(names):,} benchmarks: {some(names, 12)}. Choose one with --only NAME."
        )
    ((source, ceiling),) = usable
    warnings = (*found.warnings, *source.warnings)
    if others := [other.name for other, _ in pairs if other is not source]:
        warnings += (f"Passed over, as they have no score for each item: {some(others)}.",)
    name = "the benchmark" if source.name == "items" else source.name  # the readers found it no name
    return replace(source, name=name, warnings=warnings), ceiling
