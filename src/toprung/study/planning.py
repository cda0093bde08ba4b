"""From a run's configuration to a job: open the data, try the models, lay out the stages, choose workers."""

import logging
from collections.abc import Iterator, Mapping
from pathlib import Path

from toprung.errors import InputError
from toprung.execution.job import Job, ModelSource
from toprung.execution.resources import local_slots
from toprung.models import model_name, with_file
from toprung.models.build import head_axes
from toprung.models.summary import ModelSummary, summarise_model
from toprung.store.plan import ModelInfo, Plan, portable_path
from toprung.study.config import RunConfig
from toprung.study.data import StudyData, open_study_data
from toprung.study.file import study_text
from toprung.study.graph import StageGraph
from toprung.study.regimes import REGIMES, Chain, chains_by_regime
from toprung.study.schema import Study
from toprung.training.device import check_device_name, find_devices

log = logging.getLogger("toprung")


def prepare_job(config: RunConfig) -> Job:
    """Plan the study. Whatever can refuse it does so here, before the output folder is touched."""
    study = config.study
    check_device_name(config.device)
    devices = find_devices(config.device) if config.cluster is None else None
    references = {model_name(reference): reference for reference in study.models}
    recipes = {name: study.recipe.resolved(model=name) for name in references}
    data = open_study_data(study, config.data_dirs, [recipe.image_size for recipe in recipes.values()])
    chains = chains_by_regime(study, [info.name for info in data.infos])
    class_counts = _class_counts(data, chains)
    summaries = {
        name: summarise_model(references[name], class_counts, recipe.image_size, pretrained=recipe.pretrained)
        for name, recipe in recipes.items()
    }
    graph = StageGraph(
        study, chains, data.datasets, {name: each.fingerprint for name, each in summaries.items()}
    )
    _check_graph(study, graph, references)
    plan = _plan(config, data, graph, references, summaries)
    for warning in plan.warnings:
        log.warning("%s", warning)

    stage_bytes = max(_bytes_needed(summaries[name], recipes[name].batch_size) for name in summaries)
    slots = []
    if devices:
        roots = sum(stage.spec.init_from is None for stage in plan.stages.values())
        slots = local_slots(
            devices, chains=roots, stage_bytes=stage_bytes, workers=config.workers, threads=config.threads
        )
    models = {
        name: ModelSource(
            reference=references[name],
            image_size=recipe.image_size,
            pretrained=recipe.pretrained,
            fingerprint=summaries[name].fingerprint,
            multiplications=summaries[name].multiplications,
        )
        for name, recipe in recipes.items()
    }
    return Job(
        plan=plan,
        store=config.store.resolve(),
        models=models,
        datasets=data.sources,
        data_dirs=config.data_dirs,
        images=data.by_fingerprint,
        device=config.device,
        threads=config.threads,
        stage_bytes=stage_bytes,
        slots=slots,
    )


def _class_counts(data: StudyData, chains: Mapping[str, list[Chain]]) -> set[int]:
    """The numbers of outputs that the models need. A stage on several datasets has all of their classes."""
    classes = {info.name: len(info.classes) for info in data.infos}
    stages = [stage for found in chains.values() for chain in found for stage in chain]
    return {*classes.values(), *(sum(classes[name] for name in stage.datasets) for stage in stages)}


def _check_graph(study: Study, graph: StageGraph, references: Mapping[str, str]) -> None:
    for spec in (stage.spec for stage in graph.stages.values()):
        if spec.model_fingerprint and (spec.settings.freeze_epochs or spec.settings.head == "reset"):
            reference = references[spec.model]
            if not head_axes(reference, spec.datasets[-1].image_size, spec.model_fingerprint):
                raise InputError(
                    f"The study resets the head of {spec.model}, or trains it alone, but its head cannot be "
                    "found: no weight changes shape with num_classes. Size its last layer by num_classes."
                )
    if unscored := sorted(study.test_sets.keys() - {run.dataset for run in graph.runs}):
        raise InputError(
            f"test_sets has '{unscored[0]}', which this study only trains through and never scores. "
            "Give the test sets to the target, or remove the target."
        )


def _plan(
    config: RunConfig,
    data: StudyData,
    graph: StageGraph,
    references: Mapping[str, str],
    summaries: Mapping[str, ModelSummary],
) -> Plan:
    study, out = config.study, config.out
    return Plan(
        name=config.name,
        study=study_text(study, out),
        store=portable_path(config.store, out),
        metric=study.recipe.metric,
        models={
            name: ModelInfo(
                reference=with_file(references[name], lambda path: portable_path(Path(path), out)),
                parameters=each.parameters,
            )
            for name, each in summaries.items()
        },
        datasets=tuple(data.infos),
        stages=graph.stages,
        runs=tuple(graph.runs),
        ladders=tuple(graph.ladders),
        order_rule=data.order_rule,
        warnings=(
            *data.warnings,
            *(text for each in summaries.values() for text in each.warnings),
            *dict.fromkeys(graph.warnings),
            *_too_few_datasets(study),
        ),
    )


def _too_few_datasets(study: Study) -> Iterator[str]:
    for name in study.regimes:
        if name in REGIMES and len(study.datasets) < (fewest := REGIMES[name].min_datasets):
            yield (
                f"The regime {name} needs {fewest} datasets, and the study has {len(study.datasets)}, "
                "so it only repeats another regime."
            )


def _bytes_needed(model: ModelSummary, batch_size: int) -> int:
    """A stage's memory: torch itself; weights, gradients, Adam's state and a checkpoint; activations."""
    return (600 << 20) + 4 * 12 * model.parameters + 4 * 4 * model.activations * batch_size
