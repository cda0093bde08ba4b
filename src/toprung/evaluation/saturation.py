"""Can a benchmark still tell models apart?"""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from numpy.typing import ArrayLike

from toprung.errors import InputError, suggest
from toprung.evaluation import sentences
from toprung.evaluation.judge import judge
from toprung.evaluation.result import Benchmark, Findings, Resolution
from toprung.files.paths import paths_among
from toprung.files.places import check_not_input
from toprung.files.write import write_text
from toprung.scores import options as given
from toprung.scores.arguments import ScoresInput, check_top, inputs_of, options_of
from toprung.scores.read import read

if TYPE_CHECKING:
    import pandas as pd

_MOST_USED_UP_FIRST = ("saturated", "nearly-saturated", "tied", "discriminating", "unknown", "floor")


@dataclass(frozen=True, repr=False)
class Saturation(Findings):
    """`benchmarks`, from the most used up to the least. Index it by place or by name."""

    _inputs: tuple[Path, ...] = field(default=(), compare=False, kw_only=True)

    def __getitem__(self, which: int | str) -> Benchmark:
        if isinstance(which, int):
            return self.benchmarks[which]
        by_name = {benchmark.name: benchmark for benchmark in self.benchmarks}
        if which not in by_name:
            raise KeyError(f"No benchmark is named '{which}'. {suggest(which, by_name)}")
        return by_name[which]

    def __repr__(self) -> str:
        reasons = [benchmark.reason for benchmark in self.benchmarks]
        return "\n".join(dict.fromkeys([sentences.headline(self), *reasons]))

    def to_frame(self) -> "pd.DataFrame":
        """One row for each benchmark, with its single-valued fields."""
        import pandas as pd

        nested = (
            "tied_with_best",
            "frontier",
            "notes",
            "warnings",
            "ranking",
            "suspected_label_errors",
            "history",
        )
        return pd.DataFrame(
            [{k: v for k, v in vars(each).items() if k not in nested} for each in self.benchmarks]
        )

    def save_html(self, path: str | os.PathLike[str]) -> None:
        """Write one page that needs no network."""
        from toprung.evaluation.html import render

        check_not_input(Path(path).expanduser(), self._inputs)
        write_text(Path(path).expanduser(), render(self))

    def _repr_html_(self) -> str:
        from toprung.evaluation.html import render_for_notebook

        return render_for_notebook(self)


def saturation(
    inputs: "ScoresInput | Sequence[ScoresInput]" = (),
    /,
    *more: ScoresInput,
    score: str | Sequence[str] = (),
    model: str | None = None,
    benchmark: str | None = None,
    item: str | None = None,
    date: str | None = None,
    family: str | None = None,
    where: str | Sequence[str] | Mapping[str, object] = (),
    labels: str | os.PathLike[str] | ArrayLike | None = None,
    layout: Literal["leaderboard", "items"] | None = None,
    n: int | Mapping[str, int] | None = None,
    chance: float | str | Mapping[str, float | str] | None = None,
    ceiling: float | str | Mapping[str, float | str] | None = None,
    scale: float | str | Mapping[str, float | str] | None = None,
    lower_is_better: bool | Mapping[str, bool] | None = None,
    top: int = 5,
) -> Saturation:
    """Judge every benchmark in some leaderboards or per-item results.

    An input is a file, a folder, a DataFrame or a models x items array. With none, and `n`, the result
    holds only the smallest gap that n items can detect.

    Args:
        score: the columns, metrics or scorers to judge. By default they are found.
        model, benchmark, item, date: the columns with those roles. By default they are found.
        family: keep only the best of each family: a column, or a regular expression for models' names.
        where: rows to keep, as `{"split": "test"}` or `["split=test", "flagged!=true"]`.
        labels: the true classes. The inputs are then predictions.
        layout: whether a wide table's columns are benchmarks or items.
        n: the size of the test set.
        chance, ceiling: the accuracy of guessing, and the best that can be reached.
        scale: "percent", "fraction", "none" or the perfect score.
        lower_is_better: whether scores are errors. By default the header decides.
        top: how many of the best models make the frontier.

    `n`, `chance`, `ceiling`, `scale` and `lower_is_better` also take a mapping by benchmark name, in
    which "*" stands for the rest.

    Raises:
        InputError: naming the file, the place, the cause and the remedy.
    """
    check_top(top)
    options = options_of(
        score=score,
        model=model,
        benchmark=benchmark,
        item=item,
        date=date,
        family=family,
        where=where,
        labels=labels,
        layout=layout,
        n=n,
        chance=chance,
        ceiling=ceiling,
        scale=scale,
        lower_is_better=lower_is_better,
    )
    listed = inputs_of(inputs, more)
    if not listed:
        if list(options.n.values) != [given.EVERY]:
            raise InputError("Give a file or folder of results, or --n alone to see what n items can detect.")
        return Saturation((), resolution=Resolution.of(options.n.values[given.EVERY]))
    reading = read(listed, options)
    pairs = zip(reading.sources, reading.ceilings, strict=True)
    benchmarks = [judge(source, top=int(top), ceiling=limit) for source, limit in pairs]
    benchmarks.sort(key=_room_order)
    return Saturation(tuple(benchmarks), tuple(reading.warnings), _inputs=paths_among(*listed, labels))


def _room_order(benchmark: Benchmark) -> tuple[int, float]:
    used = -1.0
    if benchmark.ceiling is not None and benchmark.chance is not None:
        used = (benchmark.best - benchmark.chance) / (benchmark.ceiling - benchmark.chance)
    return _MOST_USED_UP_FIRST.index(benchmark.verdict), -used
