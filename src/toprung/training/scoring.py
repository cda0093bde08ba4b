"""Scoring a finished stage on a test set that was no part of it."""

from toprung.datasets.cache import open_cached
from toprung.files.write import write_bytes
from toprung.store.stages import whole_record
from toprung.store.task import Task
from toprung.training.batches import plain_batches, whole_split
from toprung.training.device import environment
from toprung.training.prepare import prepare
from toprung.training.weights import trained_model


def score_stage(task: Task) -> None:
    scoring, spec = task.scoring, task.spec
    assert scoring
    head = whole_record(task.store, scoring.head)
    model = trained_model(task.model, spec, task.store, head.spec)
    learner = prepare(model, spec, environment(task.device, task.threads, spec.settings.precision))
    test = whole_split(open_cached(task.data[0]).splits["test"], head.outcomes[-1].normalisation, task.device)
    predictions = learner.predict(plain_batches(test, spec.settings.batch_size))
    write_bytes(scoring.file, predictions.to_bytes())
