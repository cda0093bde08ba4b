"""Is this model better than that one?"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from numpy.typing import ArrayLike

from toprung.errors import InputError
from toprung.evaluation.compare_files import COLUMNS, flat_rows, save_table
from toprung.evaluation.compare_pairs import Pairing, pair_models, pair_regimes
from toprung.evaluation.compare_report import compare_report, headline
from toprung.evaluation.compare_result import NO_SIZE, Compared, Overall
from toprung.evaluation.compare_verdicts import judge_pairs
from toprung.files.arguments import CHECKED_LATER, TEXT, WHOLE, checked
from toprung.files.cells import parse_numbers
from toprung.files.paths import Place, paths_among
from toprung.phrases import some
from toprung.render.html import save_page, to_notebook
from toprung.scores.arguments import ScoresInput, SuiteInput, inputs_of, options_of, read_inputs
from toprung.scores.options import Layout
from toprung.scores.read import EMPTY_FILE
from toprung.scores.types import Scores

if TYPE_CHECKING:
    import pandas as pd

_WIDE_MARGIN = 0.2


@dataclass(frozen=True, repr=False, kw_only=True)
class Comparison:
    """Some models against a baseline: on each benchmark, and over all of them.

    The `save_` methods raise InputError where they would replace a file of yours.
    """

    baseline: str
    baseline_reason: str | None  # why it was taken, where none was named
    margin: float | None
    pass_at: int | None
    comparisons: tuple[Compared, ...]
    overall: tuple[Overall, ...]
    notes: tuple[str, ...]  # what was assumed while reading
    warnings: tuple[str, ...]
    _pairing: Pairing = field(compare=False)  # without its scores
    _inputs: tuple[Path, ...] = field(compare=False)

    def __repr__(self) -> str:
        unsettled = [row.reason for row in self.comparisons if row.verdict == "inconclusive" and row.p]
        lines = [headline(self), self.baseline_reason, *unsettled * (len(self.comparisons) == 1)]
        return "\n".join([*filter(None, lines), *(f"Warning: {each}" for each in self.warnings[:5])])

    def _repr_html_(self) -> str:
        return to_notebook(compare_report(self))

    def to_json(self) -> dict[str, Any]:
        """The document that `toprung compare --json` prints."""
        return _plain(self)

    def to_frame(self) -> "pd.DataFrame":
        """One row for each comparison, with the columns of `save_csv`."""
        import pandas as pd

        return pd.DataFrame(flat_rows(self), columns=COLUMNS)

    def regressions(self) -> list[str]:
        """What got worse, on one benchmark or overall. If it is empty, a release may go ahead.

        Raises:
            InputError: where nothing is shown to be worse, but a regression could have gone unseen.
        """
        rows = self.comparisons
        if self._pairing.is_guess:
            raise InputError(
                f"Only the order of the input made {self.baseline} the baseline, which is too little for a "
                "gate. Name the baseline with --baseline."
            )
        worse = [f"{row.model} on {row.benchmark}" for row in rows if row.verdict == "worse"]
        means = [each for each in self.overall if len(each.benchmarks) > 1]
        if worse := worse + [f"{each.model} overall" for each in means if each.verdict == "worse"]:
            return worse
        if self._pairing.shortfalls:
            raise InputError(
                f"The gate cannot pass, since {some(self._pairing.shortfalls, 3)}. A regression could hide "
                "there. Run what is missing again, or give it a score of 0."
            )
        if empty := [text for text in self.warnings if text.endswith(EMPTY_FILE)]:
            raise InputError(f"The gate cannot pass, since a run may have crashed. {empty[0]}")
        tested = {row.model for row in rows if row.p is not None}
        if blind := [row for row in rows if row.p is None and (row.gain < 0 or row.model not in tested)]:
            names = some(f"{row.model} on {row.benchmark}" for row in blind)
            raise InputError(f"The gate cannot pass, since it could not test {names}. {blind[0].reason}")
        if self._pairing.missing:
            names = some(f"{model} on {benchmark}" for model, benchmark in self._pairing.missing)
            raise InputError(
                f"The gate cannot pass, since there is no result of {names}. Add what is missing, "
                "or leave it out with --where."
            )
        return []

    @checked()
    def save_html(self, path: Place) -> None:
        """Write one page, with a forest plot, that needs no network."""
        save_page(compare_report(self, page=True), path, self._inputs)

    @checked()
    def save_csv(self, path: Place) -> None:
        """Write one row for each comparison, with scores as unrounded fractions."""
        save_table("csv", self, path, self._inputs)

    @checked()
    def save_latex(self, path: Place) -> None:
        """Write the table of differences. It needs the booktabs package."""
        save_table("latex", self, path, self._inputs)

    @checked()
    def save_markdown(self, path: Place) -> None:
        """Write the answer, the table of differences and the warnings, as for a pull request."""
        save_table("markdown", self, path, self._inputs)


def _plain(row: object) -> dict[str, Any]:
    """The public fields as JSON. Lists of ids can hold millions, so they are copied whole."""
    found = {}
    for name, value in vars(row).items():
        if name in ("comparisons", "overall", "categories") and value is not None:
            found[name] = list(map(_plain, value))
        elif not name.startswith("_"):
            found[name] = list(value) if isinstance(value, tuple) else value
    return {name: found[name] for name in ("model", "benchmark", "category") if name in found} | found


@checked(baseline=TEXT, margin=CHECKED_LATER, pass_at=WHOLE)
def compare(
    inputs: "ScoresInput | Sequence[ScoresInput]" = (),
    /,
    *more: ScoresInput,
    baseline: str | None = None,
    margin: float | str | None = None,
    pass_at: int | None = None,
    score: str | Sequence[str] = (),
    model: str | None = None,
    benchmark: str | None = None,
    item: str | Sequence[str] | None = None,
    seed: str | None = None,
    cluster_by: str | None = None,
    date: str | None = None,
    family: str | None = None,
    where: str | Sequence[str] | Mapping[str, object] = (),
    labels: Place | ArrayLike | None = None,
    layout: Layout | None = None,
    benchmarks: "SuiteInput | None" = None,
    n: int | Mapping[str, int] | None = None,
    chance: float | str | Mapping[str, float | str] | None = None,
    ceiling: float | str | Mapping[str, float | str] | None = None,
    scale: float | str | Mapping[str, float | str] | None = None,
    lower_is_better: bool | Mapping[str, bool] | None = None,
) -> Comparison:
    """Compare each model with a baseline, counting the noise of items, clusters, samples and seeds.

    The inputs, and the keywords from `score` on, are those of `saturation`. Of a study's folder, the regimes
    are compared, unless `baseline` names one of its models.

    Args:
        baseline: by default a model with a name such as "baseline", or else the first one read.
        margin: a difference whose interval lies within this is "negligible". A fraction, or as in "1%".
        pass_at: score each item by the chance that at least one of so many samples is right.

    Raises:
        InputError: naming the file, the place, the cause and the remedy.
    """
    given = locals()
    options = options_of(**{name: given[name] for name in options_of.__kwdefaults__ or ()})
    limit = None if margin is None else _parse_margin(margin)
    if pass_at is not None and pass_at < 1:
        raise InputError(f"--pass-at is {pass_at}. Give a number of samples, 1 or more.")
    if not (listed := inputs_of(inputs, more)):
        raise InputError("Give a file or folder of results, with at least two models.")
    pairing, warnings = None, list[str]()
    if len(listed) == 1 and isinstance(listed[0], Path) and listed[0].is_dir():
        pairing = pair_regimes(listed[0], baseline, options)
        if pairing is not None and pass_at is not None:
            raise InputError(f"{listed[0]}: a study has one prediction for each image. Leave out --pass-at.")
    if pairing is None:
        reading = read_inputs(listed, replace(options, in_pairs=True))
        pairing, warnings = pair_models(reading.sources, baseline, pass_at), reading.warnings
        # A pair that was cleaned alone may have notes of its own, such as an assumed size.
        sources = [*reading.sources, *(pair.source for pair in pairing.pairs if pair.source.runs is None)]
    else:
        sources = [pair.source for pair in pairing.pairs]
    rows, overall = judge_pairs(pairing, limit)
    warnings += [*pairing.warnings, *_about_margin(margin, limit, rows)]
    if sizeless := dict.fromkeys(row.benchmark for row in rows if row.omits_items):
        warnings.append(f"{some(sizeless)}: {NO_SIZE}")
        rows = [replace(row, reason=f"{row.reason} {NO_SIZE}") if row.omits_items else row for row in rows]
    return Comparison(
        baseline=pairing.baseline,
        baseline_reason=_baseline_reason(pairing, overall),
        margin=limit,
        pass_at=pass_at and int(pass_at),
        comparisons=tuple(rows),
        overall=tuple(overall),
        notes=tuple(_by_text(sources, lambda source: source.notes)),
        warnings=(*warnings, *_by_text(sources, lambda source: source.warnings)),
        _pairing=replace(pairing, pairs=()),
        _inputs=paths_among(*listed, labels, benchmarks),
    )


def _parse_margin(margin: object) -> float:
    parsed = parse_numbers([str(margin)], decimal_comma=False)
    value, in_percent = float(parsed.values[0]), bool(parsed.in_percent[0])
    if isinstance(margin, bool) or not 0 < value < 100:
        raise InputError(f"--margin is '{margin}'. Give a fraction above 0, such as 0.01, or 1%.")
    if value >= 1 and not in_percent:
        raise InputError(f"--margin {margin} is ambiguous. For points, write {value:g}% or {value / 100:g}.")
    return value / 100 if in_percent else value


def _about_margin(margin: object, limit: float | None, rows: Sequence[Compared]) -> list[str]:
    warnings = []
    if limit is not None and limit >= _WIDE_MARGIN and "%" not in str(margin):
        warnings.append(
            f"--margin {limit:g} is {100 * limit:g} points. For {limit:g} points, write {limit:g}%."
        )
    if limit is not None and (names := dict.fromkeys(row.benchmark for row in rows if not row.bounded)):
        warnings.append(f"--margin does not apply to scores in their own units: {some(names)}.")
    return warnings


def _baseline_reason(pairing: Pairing, overall: Sequence[Overall]) -> str | None:
    if pairing.why is None:
        return None
    text = f"{pairing.baseline} was taken as the baseline, {pairing.why}. --baseline names another."
    sides = {each.difference > 0 for each in overall if each.difference}
    if pairing.is_guess and len(overall) > 1 and len(sides) == 1:
        text += (
            " Its score is the highest or the lowest. If the input is sorted by score, that choice makes the "
            "differences look surer than they are; `toprung saturation` tests all pairs."
        )
    return text


def _by_text(sources: Sequence[Scores], texts_of: Callable[[Scores], Sequence[str]]) -> list[str]:
    """Each text once, after the names of its benchmarks unless it is about them all."""
    names = defaultdict[str, dict[str, None]](dict)
    for source in sources:
        for text in texts_of(source):
            names[text][source.name] = None
    count = len({source.name for source in sources})
    return [text if len(about) == count else f"{some(about, 3)}: {text}" for text, about in names.items()]
