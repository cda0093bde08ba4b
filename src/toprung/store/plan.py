"""plan.json: which stages make up the study in an output folder. With it, a report needs no dataset."""

import json
import os
from collections.abc import Iterable
from pathlib import Path

from pydantic import Field

from toprung.errors import InputError
from toprung.files.strict_json import large_json
from toprung.files.write import write_bytes
from toprung.stats.interval import Interval
from toprung.store.record import FORMAT, Record, refuse_newer_format
from toprung.store.spec import Frozen, Metric, StageSpec
from toprung.store.stages import read_records

PLAN = "plan.json"


class DamagedPlan(InputError):
    """There is a plan.json, but it does not parse as a plan."""


class Thumbnail(Frozen):
    label: str
    png: str  # base64


class TestSet(Frozen):
    name: str
    items: int
    fingerprint: str


class ModelInfo(Frozen):
    reference: str  # a file in it is relative to the output folder, where it can be
    parameters: int


class DatasetInfo(Frozen):
    """What a report shows of a dataset."""

    name: str
    classes: tuple[str, ...]
    train_items: int
    val_items: int
    test_items: int
    fingerprint: str
    flip: bool
    samples: tuple[Thumbnail, ...]
    test_sets: tuple[TestSet, ...] = ()  # other than its own test split
    difficulty: Interval | None = None  # where it decided the order


class Run(Frozen):
    """One model, regime and seed, scored on one dataset."""

    model: str
    regime: str
    dataset: str
    seed: int
    chain: tuple[str, ...]  # the stages that led here, first to last

    @property
    def stage(self) -> str:
        return self.chain[-1]


class DatasetChain(Frozen):
    """A chain of stages through different datasets, along which forgetting is measured."""

    model: str
    regime: str
    seed: int
    datasets: tuple[str, ...]
    chain: tuple[str, ...]


class PlannedStage(Frozen):
    spec: StageSpec
    datasets: tuple[str, ...]  # names, for the spec's fingerprints
    label: str


class Plan(Frozen):
    format: int = FORMAT
    name: str
    study: str  # the study file's text, every default written out
    store: str  # relative to the output folder, where it can be
    metric: Metric
    models: dict[str, ModelInfo]
    datasets: tuple[DatasetInfo, ...]  # in the study's order
    stages: dict[str, PlannedStage]  # by id, each after those that it waits for
    runs: tuple[Run, ...]
    ladders: tuple[DatasetChain, ...]
    order_rule: str | None = None  # how difficulty was measured, where it decided the order
    warnings: tuple[str, ...] = ()
    failures: dict[str, str] = Field(default_factory=dict)  # stage -> why, from the last run
    stages_reused: int = 0  # finished before the last run began

    def dataset(self, name: str) -> DatasetInfo:
        return next(info for info in self.datasets if info.name == name)

    @property
    def regimes(self) -> list[str]:
        return list(dict.fromkeys(run.regime for run in self.runs))

    @property
    def seeds(self) -> list[int]:
        return list(dict.fromkeys(run.seed for run in self.runs))


def write_plan(folder: Path, plan: Plan) -> None:
    write_bytes(folder / PLAN, large_json(plan.model_dump(mode="json")))


def read_plan(folder: Path) -> Plan:
    """The plan in an output folder. Raises InputError if there is none, and DamagedPlan if it is spoilt."""
    path = folder / PLAN
    try:
        document = json.loads(path.read_bytes())
        if isinstance(document, dict):
            refuse_newer_format(document, path)
        return Plan.model_validate(document)
    except (FileNotFoundError, NotADirectoryError):
        raise InputError(
            f"{folder} is not the output folder of a study: it has no {PLAN}. "
            "Give the folder that `toprung run` wrote."
        ) from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except ValueError as error:
        raise DamagedPlan(
            f"{path} is damaged. Run the study again to rewrite it; finished stages are reused."
        ) from error


def store_of(folder: Path, plan: Plan) -> Path:
    return (folder / plan.store).resolve()


def finished_records(
    store: Path, plan: Plan, only: Iterable[str] | None = None
) -> tuple[dict[str, Record], dict[str, str]]:
    """`read_records` for all of the plan's stages, or for `only` those."""
    return read_records(store, plan.stages if only is None else only)


def portable_path(path: Path, start: Path) -> str:
    """`path` relative to `start`, with forward slashes. Absolute if the two share no folder but the root."""
    path, start = path.resolve(), start.resolve()
    if path.parts[:2] != start.parts[:2]:
        return path.as_posix()
    return Path(os.path.relpath(path, start)).as_posix()
