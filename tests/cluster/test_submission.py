"""When a stage is given up on. Dask is stood in for, as each death of a real worker takes seconds."""

from itertools import count
from types import SimpleNamespace

import pytest
from distributed import KilledWorker
from study_kit import ladder, plan_job, small_study

from toprung.execution.cluster.submission import Submission
from toprung.execution.executor import Piece, Tally
from toprung.store.record import Epoch


@pytest.fixture
def graph(tmp_path):
    job = plan_job(small_study(ladder(tmp_path)[:2], regimes=["curriculum"]), tmp_path / "out")
    first, second = job.plan.stages
    tally = Tally(job, {first: Piece(first, priority=2), second: Piece(second, waits_for=frozenset([first]))})
    keys = {}

    def submit(function, run, name, *_, key, **options):
        keys[name] = key
        return SimpleNamespace(key=key, release=list, exception=lambda: KilledWorker(key, None, 3))

    submission = Submission(
        SimpleNamespace(submit=submit), job, "run", count(), tally, SimpleNamespace(name=str)
    )
    submission.hand_over()

    def tell(event, **more):
        submission.hear({"event": event, "piece": first, "key": keys[first], "worker": "w"} | more)

    return SimpleNamespace(submission=submission, tally=tally, tell=tell, first=first, second=second)


def test_a_stage_that_kills_each_worker_fails_though_it_is_handed_over_anew(graph):
    for _ in range(3):
        assert graph.tally.failures == {}
        graph.tell("started")
        graph.submission.forget({"w"})
        graph.submission.hand_over()
    assert graph.tally.failures[graph.first].startswith("Its Dask worker died.")
    assert graph.tally.failures[graph.second].startswith("Skipped")


def test_a_stage_that_comes_further_each_time_or_was_only_queued_outlives_any_number_of_workers(graph):
    assert graph.submission.settle([graph.first, graph.second])
    for number in range(1, 10):
        graph.submission.hand_over()
        graph.tell("started")
        graph.tell("epoch", number=number, epoch=dict.fromkeys(Epoch.model_fields, 1))
        graph.submission.forget({"w"})
    graph.tell("done", answer=None)
    assert (graph.tally.failures, graph.tally.open) == ({}, {graph.second: set()})
