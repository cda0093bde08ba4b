"""The one training loop. It knows a stage's spec, and nothing of regimes."""

import math
import time
from collections.abc import Callable, Sequence
from itertools import islice, pairwise

import numpy as np

from toprung.errors import WorkError
from toprung.models.randomness import seed_all
from toprung.store.record import Environment, Epoch, Outcome, Record
from toprung.store.stages import (
    CHECKPOINT,
    Predictions,
    attempt_files,
    clear_attempts,
    new_attempt,
    predictions_file,
    publish,
    whole_record,
)
from toprung.store.task import Task
from toprung.training import fast, schedule
from toprung.training.batches import StageData, class_offsets, load_data, plain_batches, training_batches
from toprung.training.checkpoint import Checkpoint, Progress, latest_checkpoint, save_checkpoint
from toprung.training.device import environment
from toprung.training.learner import Learner
from toprung.training.objective import objective_for
from toprung.training.pacing import Pacer, pacer_for
from toprung.training.prepare import prepare
from toprung.training.weights import head_of, seed_for, starting_model, weight_files

Epochs = tuple[Epoch, ...]


def stage_data(task: Task) -> list[StageData]:
    return [
        load_data(folder, data, task.device)
        for folder, data in zip(task.data, task.spec.datasets, strict=True)
    ]


def train_stage(task: Task, on_epoch: Callable[[Epochs], None] = lambda epochs: None) -> None:
    """Train from the last checkpoint, if there is one, and publish the stage to the store."""
    spec, store, settings = task.spec, task.store, task.spec.settings
    model, started_from = starting_model(task.model, spec, store)
    earlier = attempt_files(store, spec.id, CHECKPOINT)
    saved = latest_checkpoint(earlier, started_from)
    used = _environment(task, saved)
    datasets = stage_data(task)
    learner = prepare(model, spec, used, datasets)
    layout = fast.layout(learner.model)
    if saved and not saved.fits(learner.state(), layout):
        saved = None  # left by another kind of device, which lays the weights out otherwise
    if saved:
        learner.restore(saved.state)
    epochs = saved.progress.epochs if saved else ()
    best = saved.best if saved and saved.best else learner.weights()
    step_limit = sum(whole_record(store, stage).steps for stage in spec.budget.steps_of) or None
    pacer = pacer_for(task, settings.pace, step_limit) if settings.pace and step_limit else None

    attempt = new_attempt(store, spec.id)
    while not schedule.is_finished(epochs, settings, spec.budget.epochs, step_limit):
        epochs += (_train_epoch(task, learner, datasets, epochs, step_limit, pacer),)
        if is_best := schedule.best_epoch(epochs) == len(epochs):
            best = learner.weights()
        progress = Progress(environment=used, started_from=started_from, epochs=epochs, layout=layout)
        try:
            save_checkpoint(attempt, Checkpoint(progress, learner.state(), {} if is_best else best), earlier)
        except WorkError:
            if not (store / spec.id).exists():
                raise
        if (store / spec.id).exists():  # another attempt finished first
            clear_attempts(store, spec.id)
            return
        on_epoch(epochs)

    # The test split is first read here, after every decision has been made.
    learner.model.load_state_dict(best)
    heads = [slice(*edges) for edges in pairwise(class_offsets(spec.datasets))]
    tests = [
        learner.predict(plain_batches(data.test, settings.batch_size), head)
        for data, head in zip(datasets, heads, strict=True)
    ]
    record = Record(
        spec=spec,
        environment=used,
        epochs=epochs,
        best_epoch=schedule.best_epoch(epochs),
        outcomes=tuple(map(_outcome, datasets, tests)),
        started_from=started_from,
    )
    files = weight_files(task.model, spec, fast.standard_weights(learner.model, best))
    publish(
        store,
        attempt,
        record,
        files | {predictions_file(i, len(tests)): test.to_bytes() for i, test in enumerate(tests)},
    )


def _environment(task: Task, saved: Checkpoint | None) -> Environment:
    """Threads and precision change the last bits, so a resumed stage keeps those it began with."""
    now = environment(task.device, task.threads, task.spec.settings.precision)
    before = saved.progress.environment if saved else now
    if before.hardware != now.hardware:
        return now
    return now.model_copy(update={"threads": before.threads, "precision": before.precision})


def _train_epoch(
    task: Task,
    learner: Learner,
    datasets: Sequence[StageData],
    before: Epochs,
    step_limit: int | None,
    pacer: Pacer | None,
) -> Epoch:
    spec, settings, number = task.spec, task.spec.settings, len(before) + 1
    # Each epoch seeds every generator that a model might use, so a checkpoint needs no generator state.
    # Rounds on one dataset need orders of their own; otherwise all regimes share one, which pairs them.
    seed = seed_for("epoch", spec.seed, number, *[settings.depth] * bool(step_limit and spec.init_from))
    seed_all(seed)
    rate = schedule.next_learning_rate(before, settings, pacer.growing_epochs if pacer else 0)
    only = head_of(task.model, spec) if number <= settings.freeze_epochs else None
    objective = objective_for(datasets, settings.metric, task.device)
    first_class = class_offsets(spec.datasets)[-2]

    start = time.perf_counter()
    random, steps_before = np.random.RandomState(seed), sum(epoch.steps for epoch in before)
    order = pacer.order(steps_before, random) if pacer else None
    batches = training_batches(datasets, settings.batch_size, random, order)
    steps_left = step_limit and step_limit - steps_before
    trained, steps = learner.train(islice(batches, steps_left), objective, rate, only)
    middle = time.perf_counter()
    val = learner.predict(plain_batches(datasets[-1].val, settings.batch_size), slice(first_class, None))

    # The log speaks of the last dataset alone, so that training and validation can be set side by side.
    trained = trained.where(trained.labels >= first_class)
    return Epoch(
        train_seconds=middle - start,
        train_loss=_finite(trained.loss(settings.metric), f"in epoch {number}"),
        train_accuracy=trained.score("accuracy"),
        val_loss=_finite(val.loss(settings.metric), f"on validation after epoch {number}"),
        val_accuracy=val.score("accuracy"),
        learning_rate=rate,
        train_score=trained.score(settings.metric),
        val_score=val.score(settings.metric),
        val_seconds=time.perf_counter() - middle,
        steps=steps,
    )


def _outcome(data: StageData, test: Predictions) -> Outcome:
    return Outcome(
        normalisation=data.normalisation,
        test_accuracy=test.score("accuracy"),
        test_balanced_accuracy=test.score("balanced_accuracy"),
        test_loss=_finite(test.loss("accuracy"), "on the test split"),
        test_items=len(data.test),
    )


def _finite(loss: float, when: str) -> float:
    if not math.isfinite(loss):
        raise WorkError(f"The loss went to NaN or infinity {when}. Try a lower learning_rate.")
    return loss
