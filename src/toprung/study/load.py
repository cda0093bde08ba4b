"""A study's results for use in Python."""

import logging
import os
from dataclasses import fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from toprung.errors import InputError, suggest
from toprung.files.arguments import WHOLE, checked
from toprung.models import model_name, with_file
from toprung.store.record import Epoch
from toprung.store.stages import read_predictions, whole_record
from toprung.study.claims import Claim
from toprung.study.comparisons import Comparison
from toprung.study.folder import REPORT
from toprung.study.report.findings import findings, headline
from toprung.study.report.write import RUN_COLUMNS, write_report
from toprung.study.results import Results, collect, run_row
from toprung.study.runs import RunResult

if TYPE_CHECKING:
    from pandas import DataFrame
    from torch import nn

log = logging.getLogger("toprung")
_KEYS = ["model", "regime", "dataset", "seed"]


def _frame(rows: Any, columns: list[str]) -> "DataFrame":
    import pandas

    return pandas.DataFrame(rows, columns=columns)


class StudyResults:
    """What `run_study` and `load_results` return. Scores are fractions."""

    def __init__(self, results: Results) -> None:
        self._results = replace(results, report=None)  # a Report holds functions, which cannot be pickled

    def __repr__(self) -> str:
        return f"<StudyResults in {self.folder}: {headline(self._results)}>"

    @property
    def folder(self) -> Path:
        return self._results.folder

    @property
    def report(self) -> Path:
        """The path of report.html."""
        return self.folder / REPORT

    @property
    def findings(self) -> list[str]:
        """The answer in one sentence, then the sentences behind it."""
        return [
            headline(self._results),
            *(each.text for found in findings(self._results).values() for each in found),
        ]

    @property
    def failures(self) -> dict[str, str]:
        """The error of each failed stage, by its id."""
        return dict(self._results.failures)

    @property
    def runs(self) -> "DataFrame":
        """One row for each model, regime, dataset and seed, as in results.csv."""
        return _frame([run_row(run) for run in self._results.runs], RUN_COLUMNS)

    @property
    def epochs(self) -> "DataFrame":
        """One row for each epoch of each run's last stage."""
        rows = [
            vars(run) | {"epoch": number} | epoch.model_dump()
            for run in self._results.runs
            for number, epoch in enumerate(run.epochs, start=1)
        ]
        return _frame(rows, [*_KEYS, "epoch", *Epoch.model_fields])

    @property
    def comparisons(self) -> "DataFrame":
        """One row for each model, dataset, regime and baseline."""
        return _frame(
            list(map(vars, self._results.comparisons)), [field.name for field in fields(Comparison)]
        )

    @property
    def claims(self) -> "DataFrame":
        """Convergence, overfitting and gain by model size: each regime minus direct training."""
        return _frame(list(map(vars, self._results.claims)), [field.name for field in fields(Claim)])

    @property
    def saturation(self) -> "DataFrame":
        """One row for each dataset and regime: whether its test split tells the models apart."""
        rows = [
            vars(benchmark) | {"dataset": dataset, "regime": regime}
            for (dataset, regime), benchmark in self._results.saturation.items()
        ]
        return _frame(
            rows, ["dataset", "regime", "models", "items", "best", "saturation_index", "verdict", "reason"]
        )

    def to_json(self) -> dict[str, Any]:
        """The content of results.json."""
        return self._results.to_json()

    @checked(seed=WHOLE)
    def model(
        self, model: str, *, regime: str | None = None, dataset: str | None = None, seed: int | None = None
    ) -> "nn.Module":
        """A run's best weights in the stock architecture, in evaluation mode on the processor.

        By default: the first regime, the last dataset and the first seed. Its input is
        count x 3 x size x size, scaled to 0..1 and then normalised with `normalisation(dataset)`.
        """
        from toprung.training.weights import trained_model

        run = self._run(model, regime, dataset, seed)
        reference = with_file(
            self._results.plan.models[run.model].reference, lambda path: str(self.folder / path)
        )
        return trained_model(
            reference, whole_record(self._results.store, run.stage).spec, self._results.store
        )

    @checked()
    def normalisation(
        self, dataset: str | None = None, *, model: str | None = None
    ) -> tuple[tuple[float, ...], tuple[float, ...]]:
        """The mean and standard deviation of three channels. Name `model` if it has its own image size."""
        run = self._run(model, None, dataset, None)
        found = self._results.records[run.stage].outcomes[-1].normalisation
        return (found.mean * 3)[:3], (found.std * 3)[:3]

    @checked(seed=WHOLE)
    def predictions(
        self, model: str, *, regime: str | None = None, dataset: str | None = None, seed: int | None = None
    ) -> "DataFrame":
        """One row for each test image, in the dataset's order. The run is chosen as by `model`."""
        run = self._run(model, regime, dataset, seed)
        stored = read_predictions(self._results.store, run.stage)
        classes = self._results.plan.dataset(run.dataset).classes
        columns = {
            "label": [classes[label] for label in stored.labels],
            "predicted": [classes[label] for label in stored.predicted],
            "correct": stored.correct,
            "loss": stored.losses,
        }
        return _frame(columns, list(columns))

    def _run(self, model: str | None, regime: str | None, dataset: str | None, seed: int | None) -> RunResult:
        runs = list(self._results.runs)
        if not runs:
            raise InputError(f"No run has finished in {self.folder}.")
        wanted = (
            model and model_name(model),
            regime,
            self._results.plan.datasets[-1].name if dataset is None else dataset,
            seed,
        )
        for key, value in zip(_KEYS, wanted, strict=True):
            choices = [str(getattr(run, key)) for run in runs]
            runs = [run for run in runs if value in (None, getattr(run, key))]
            if not runs:
                raise InputError(
                    f"No finished run of that kind has the {key} {value!r}. {suggest(str(value), choices)}"
                )
        return runs[0]


@checked()
def load_results(folder: str | os.PathLike[str]) -> StudyResults:
    """Open the output folder of a study, finished or not."""
    return StudyResults(collect(Path(folder).expanduser()))


def rebuild_report(folder: Path) -> Results:
    """Collect and write the results at the end of a run. Files that could not be written are logged."""
    results = collect(folder)
    written = write_report(results)
    for warning in written.warnings[len(results.warnings) :]:
        log.warning("%s", warning)
    return written
