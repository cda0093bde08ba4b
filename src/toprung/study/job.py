"""A study made ready to train: checked, laid out and given its workers."""

import logging
import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from toprung.datasets.cache import resized
from toprung.datasets.imageset import ImageSet
from toprung.errors import InputError
from toprung.execution.pool import Seat
from toprung.execution.resources import choose_seats
from toprung.models.references import model_name, with_file
from toprung.models.survey import Survey, head_axes, survey
from toprung.store.plan import ModelInfo, Plan, portable_path
from toprung.store.task import Errand, Scoring, Task
from toprung.study.data import open_study_data
from toprung.study.file import study_text
from toprung.study.graph import Graph
from toprung.study.regimes import CURRICULUM, MATCHED, MIXED, REVERSE
from toprung.study.request import Request
from toprung.study.schema import Study
from toprung.training.device import check_device_name, find_devices
from toprung.training.rows import batch_edges

log = logging.getLogger("toprung")

# A step's fixed costs, as multiplications an image. It only ranks stages, and scales the time left.
_OVERHEAD = 700_000


@dataclass(frozen=True)
class Job:
    plan: Plan
    store: Path
    seats: list[Seat]  # on a cluster they come and go with its workers
    images: Mapping[str, ImageSet]  # by fingerprint
    references: Mapping[str, str]  # by model
    surveys: Mapping[str, Survey]
    stage_bytes: int  # the memory that the largest stage needs

    def errand(self, stage: str, scoring: tuple[Scoring, str] | None = None) -> Errand:
        """To train the stage, or to score it on the test set with that fingerprint."""
        spec = self.plan.stages[stage].spec
        return Errand(
            spec=spec,
            model=self.references[spec.model],
            store=self.store,
            images=(scoring[1],) if scoring else tuple(data.fingerprint for data in spec.datasets),
            scoring=scoring[0] if scoring else None,
        )

    def task(self, stage: str, seat: Seat, scoring: tuple[Scoring, str] | None = None) -> Task:
        """The errand, on this machine."""
        return self.errand(stage, scoring).task(
            lambda key, size: resized(self.images[key], size).folder, seat.device, seat.threads
        )

    def epochs(self, stage: str) -> int:
        """The most that the stage can take."""
        budget = self.plan.stages[stage].spec.budget
        steps = sum(self.epochs(other) * self._epoch_steps(other) for other in budget.steps_of)
        return budget.epochs or math.ceil(steps / self._epoch_steps(stage))

    def _train_items(self, stage: str) -> int:
        return sum(self.plan.dataset(name).train_items for name in self.plan.stages[stage].datasets)

    def _epoch_steps(self, stage: str) -> int:
        return (
            len(batch_edges(self._train_items(stage), self.plan.stages[stage].spec.settings.batch_size)) - 1
        )

    def epoch_images(self, stage: str) -> float:
        """The images of one epoch. Scoring an image costs about a third of training on it."""
        return (
            self._train_items(stage) + self.plan.dataset(self.plan.stages[stage].datasets[-1]).val_items / 3
        )

    def epoch_cost(self, stage: str) -> float:
        model = self.surveys[self.plan.stages[stage].spec.model]
        return self.epoch_images(stage) * (model.multiplications + _OVERHEAD)


def prepare_job(request: Request) -> Job:
    """Everything that can refuse a study does so here, before the output folder is touched."""
    study, out = request.study, request.out
    check_device_name(request.device)
    devices = find_devices(request.device) if request.cluster is None else None
    references = {model_name(reference): reference for reference in study.models}
    recipes = {name: study.recipe.resolved(model=name) for name in references}
    data = open_study_data(study, request.data_dirs, [recipe.image_size for recipe in recipes.values()])
    counts = {len(info.classes) for info in data.infos}
    if MIXED in study.regimes:
        counts.add(sum(len(info.classes) for info in data.infos))
    surveys = {
        name: survey(references[name], counts, recipe.image_size, pretrained=recipe.pretrained)
        for name, recipe in recipes.items()
    }
    order = [info.name for info in data.infos]
    graph = Graph(study, order, data.datasets, {name: found.fingerprint for name, found in surveys.items()})
    _check_heads(graph, references)
    if unscored := sorted(study.test_sets.keys() - {run.dataset for run in graph.runs}):
        raise InputError(
            f"test_sets has '{unscored[0]}', which this study only trains through and never scores. "
            "Give the test sets to the target, or remove the target."
        )
    plan = Plan(
        name=request.name,
        study=study_text(study, out),
        store=portable_path(request.store, out),
        metric=study.recipe.metric,
        models={
            name: ModelInfo(
                reference=with_file(references[name], lambda path: portable_path(Path(path), out)),
                parameters=found.parameters,
            )
            for name, found in surveys.items()
        },
        datasets=tuple(data.infos),
        stages=graph.stages,
        runs=tuple(graph.runs),
        ladders=tuple(graph.ladders),
        order_rule=data.order_rule,
        warnings=(
            *data.warnings,
            *(text for found in surveys.values() for text in found.warnings),
            *graph.warnings,
            *_idle_regimes(study),
        ),
    )
    for warning in plan.warnings:
        log.warning("%s", warning)
    stage_bytes = max(_bytes_needed(surveys[name], recipes[name].batch_size) for name in surveys)
    seats = []
    if devices:
        seats = choose_seats(
            devices,
            chains=sum(stage.spec.init_from is None for stage in plan.stages.values()),
            bytes_per_worker=stage_bytes,
            workers=request.workers,
            threads=request.threads,
        )
    return Job(plan, request.store.resolve(), seats, data.by_fingerprint, references, surveys, stage_bytes)


def _check_heads(graph: Graph, references: Mapping[str, str]) -> None:
    for spec in (stage.spec for stage in graph.stages.values()):
        if spec.model_fingerprint and (spec.settings.freeze_epochs or spec.settings.head == "reset"):
            reference = references[spec.model]
            if not head_axes(reference, spec.datasets[-1].image_size, spec.model_fingerprint):
                raise InputError(
                    f"No weight of {spec.model} changes shape with num_classes, so its head cannot be found, "
                    "to reset it or to train it alone. Size its last layer by num_classes."
                )


def _idle_regimes(study: Study) -> list[str]:
    fewest = {CURRICULUM: 2, MATCHED: 2, MIXED: 2, REVERSE: 3}
    return [
        f"The regime {regime} needs {fewest[regime]} datasets to differ from the others, "
        f"and the study has {len(study.datasets)}."
        for regime in study.regimes
        if len(study.datasets) < fewest.get(regime, 0)
    ]


def _bytes_needed(model: Survey, batch_size: int) -> int:
    """Torch itself; weights, gradients, Adam's state and a checkpoint; one batch's activations."""
    return (600 << 20) + 4 * 12 * model.parameters + 4 * 4 * model.activations * batch_size
