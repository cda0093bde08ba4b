import errno
import json
import os
import signal
import time

import filelock
import psutil
import pytest
from cluster_kit import is_gone, wait_for
from study_kit import ladder, outcome, small_study, start, train_here, write_bars, write_study

import toprung
from toprung.store import stages
from toprung.store.plan import finished_records
from toprung.store.stages import CHECKPOINT, WEIGHTS, forget_stamps, read_headers, set_aside
from toprung.study.folder import locked
from toprung.study.results import collect

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and limits")
ONE_THREAD = ["--workers", 1, "--threads", 1]


@posix_only
def test_after_kill_9_and_ctrl_c_a_run_ends_as_an_unbroken_one(cli, tmp_path):
    recipe = {"epochs": 25, "patience": 0}
    study = small_study(ladder(tmp_path), models=["lenet5"], regimes=["curriculum"], recipe=recipe)
    out = tmp_path / "out"
    command = ["run", write_study(tmp_path / "s.toml", study), "--out", out, *ONE_THREAD]

    def checkpoints():
        return {path for folder, _, names in os.walk(out) for path in [folder] if CHECKPOINT in names}

    for how, expected in [(signal.SIGKILL, -9), (signal.SIGINT, 130)]:
        before = checkpoints()
        # A background job inherits an ignored SIGINT, which a terminal's would not.
        run = start(
            *command, start_new_session=True, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
        )
        wait_for(lambda before=before: checkpoints() - before)
        workers = psutil.Process(run.pid).children(recursive=True)
        # A terminal sends Ctrl-C to the whole group; kill -9 reaches the parent alone.
        (os.killpg if how == signal.SIGINT else os.kill)(run.pid, how)
        _, said = run.communicate()
        assert (run.returncode, "Traceback" in said) == (expected, False)
        assert workers
        wait_for(lambda workers=workers: all(map(is_gone, workers)))
    assert len(collect(out).records) < 3
    assert cli(*command)[0] == 0
    assert outcome(collect(out)) == outcome(train_here(study, tmp_path / "unbroken"))


def test_a_second_run_on_one_folder_is_turned_away(cli, tmp_path):
    study = write_study(tmp_path / "s.toml", small_study([write_bars(tmp_path / "bars.npz")]))
    with locked(tmp_path / "out"):
        code, _, said = cli("run", study, "--out", tmp_path / "out")
    assert code == 1
    assert "Another toprung run is using" in said


@posix_only
def test_a_full_disk_is_named_and_finished_stages_stay_whole(tmp_path):
    import resource

    study, out = small_study(ladder(tmp_path)[:1], regimes=["direct"]), tmp_path / "out"
    before = outcome(train_here(study, out))
    run = start(
        *["run", write_study(tmp_path / "s.toml", study), "--out", out, "--seeds", "0,1", *ONE_THREAD],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000)),
    )
    _, said = run.communicate()
    assert (run.returncode, "Traceback" in said) == (1, False)
    assert "the disk is full" in said
    assert outcome(collect(out)) == before
    assert not list(out.rglob("*.partial"))


def test_any_cut_changed_or_missing_stage_file_is_noticed(tmp_path):
    results = train_here(small_study(ladder(tmp_path)[:1]), tmp_path / "out")
    (stage,) = results.records
    files = list((results.store / stage).iterdir())
    assert len(files) == 3
    for file in files:
        whole = file.read_bytes()
        for content in (
            whole[: len(whole) // 2],
            b"",
            whole[:-9] + bytes([whole[-9] ^ 1]) + whole[-8:],
            None,
        ):
            file.unlink() if content is None else file.write_bytes(content)
            assert str(file) in finished_records(results.store, results.plan)[1][stage]
        file.write_bytes(whole)
    assert finished_records(results.store, results.plan) == (results.records, {})


def test_a_damaged_stage_is_set_aside_and_trained_again(cli, tmp_path):
    study, out = small_study(ladder(tmp_path)[:2]), tmp_path / "out"
    results = train_here(study, out)
    (results.store / results.runs[0].stage / WEIGHTS).write_bytes(b"cut")
    (out / "plan.json").write_bytes(b"{")
    next((results.store / "evaluations").iterdir()).write_bytes(b"PK")
    code, printed, said = cli(
        "run", write_study(tmp_path / "s.toml", study), "--out", out, "--json", *ONE_THREAD
    )
    assert (code, json.loads(printed)["stages_trained"], len(json.loads(printed)["forgetting"])) == (0, 1, 1)
    assert "fails its checksum. The stage is set aside" in said
    assert [path.read_bytes() for path in results.store.glob(f"damaged/*/{WEIGHTS}")] == [b"cut"]
    assert outcome(collect(out)) == outcome(results)


def test_a_stage_that_diverges_or_kills_its_worker_fails_and_the_others_go_on(cli, tmp_path):
    (tmp_path / "net.py").write_text(
        "import os\nfrom torch import nn\n\nclass Net(nn.Linear):\n"
        "    def __init__(self, num_classes): super().__init__(768, num_classes)\n"
        "    def forward(self, x): return os._exit(7) if len(x) > 9 else super().forward(x.flatten(1))\n",
        encoding="utf-8",
    )
    recipe = {"by_dataset": {"middle": {"learning_rate": 1e30}}}
    study = small_study(ladder(tmp_path), models=["mlp", "net.py:Net"], target="hard", recipe=recipe)
    code, printed, _ = cli(
        "run", write_study(tmp_path / "s.toml", study), "--out", tmp_path / "out", "--json"
    )
    results = json.loads(printed)
    failures = {failure["label"]: failure["error"] for failure in results["failures"]}
    assert (code, results["stages_trained"], len(failures)) == (1, 2, 6)
    assert "NaN" in failures["mlp, easy > middle, seed 0"]
    assert failures["mlp, easy > middle > hard, seed 0"].startswith("Skipped")
    assert "exit code 7" in failures["net.py:Net, hard, seed 0"]
    assert [(run["model"], run["regime"]) for run in results["runs"]] == [("mlp", "direct")]


def test_untouched_weights_are_not_read_again_until_they_are_used(tmp_path, monkeypatch):
    monkeypatch.setattr(stages, "_CLOCK_TICK_SECONDS", 0)
    results = train_here(small_study(ladder(tmp_path)[:1]), tmp_path / "out")
    (stage,) = results.records
    weights = results.store / stage / WEIGHTS

    def damaged():
        return list(read_headers(results.store, [stage], remember=True)[1])

    assert damaged() == []
    about, whole = weights.stat(), weights.read_bytes()
    time.sleep(0.05)
    weights.write_bytes(whole[:-1] + bytes([whole[-1] ^ 1]))
    os.utime(weights, ns=(about.st_atime_ns, about.st_mtime_ns))
    assert damaged() == [stage]

    # As if the disk itself had changed the bit, and no time with it.
    stamps = json.dumps({stage: stages._stamp(weights.parent)})
    (results.store / ".checked.json").write_text(stamps, encoding="ascii")
    assert damaged() == []
    with pytest.raises(toprung.WorkError, match="fails its checksum"):
        toprung.load_results(results.folder).model("mlp")
    assert damaged() == [stage]


def test_a_store_in_a_folder_of_the_users_leaves_their_files_alone(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(stages, "_CLOCK_TICK_SECONDS", 0)
    study, out, store = small_study(ladder(tmp_path)[:2]), tmp_path / "out", tmp_path / "mine"
    names = [".checked.json", "record.json", "0123456789abcdef/notes.txt", ".attempts/first/checkpoint"]
    names += [f"{folder}/mine.npz" for folder in ("damaged", "evaluations", "grades", "stages")]
    for name in names:
        (store / name).parent.mkdir(parents=True, exist_ok=True)
        (store / name).write_bytes(b'{"mine": "yes"}')
    results = train_here(study, out, store=store)
    (store / results.runs[0].stage / WEIGHTS).write_bytes(b"cut")
    with pytest.raises(toprung.WorkError, match="fails its checksum"):
        stages.whole_record(store, results.runs[0].stage)
    assert cli("run", write_study(tmp_path / "s.toml", study), "--out", out, *ONE_THREAD)[0] == 0
    assert {(store / name).read_bytes() for name in names} == {b'{"mine": "yes"}'}


def test_the_stores_own_stamps_are_rewritten_when_cut_short_and_removed_when_in_doubt(tmp_path, monkeypatch):
    monkeypatch.setattr(stages, "_CLOCK_TICK_SECONDS", 0)
    results = train_here(small_study(ladder(tmp_path)[:1]), tmp_path / "out")
    read_headers(results.store, results.records, remember=True)
    whole = (path := results.store / ".checked.json").read_bytes()
    for length in (0, 25, len(whole) - 1):
        path.write_bytes(whole[:length])
        read_headers(results.store, results.records, remember=True)
        assert path.read_bytes() == whole
    forget_stamps(results.store)
    assert not path.exists()


@pytest.mark.parametrize("name", [".attempts", "damaged", "evaluations", "grades"])
def test_a_file_where_the_store_needs_a_folder_is_refused_before_any_work(cli, tmp_path, name):
    study = write_study(tmp_path / "s.toml", small_study([write_bars(tmp_path / "bars.npz")]))
    (tmp_path / name).write_bytes(b"mine")
    code, _, said = cli("run", study, "--out", tmp_path / "out", "--store", tmp_path)
    assert (code, (tmp_path / name).read_bytes(), (tmp_path / "out").exists()) == (2, b"mine", False)
    assert f"{tmp_path / name} is a file" in said


def test_a_stage_that_another_run_has_mended_is_not_set_aside(tmp_path):
    results = train_here(small_study(ladder(tmp_path)[:1]), tmp_path / "out")
    (stage,) = results.records
    assert (set_aside(results.store, stage), set_aside(results.store, "0" * 16)) == (None, None)
    assert collect(results.folder).records == results.records


def test_a_folder_without_locks_is_used_with_a_warning(tmp_path, monkeypatch, caplog):
    def no_locks(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(filelock.FileLock, "acquire", no_locks)
    with locked(tmp_path):
        assert "cannot be locked" in caplog.text


def test_a_record_passes_in_any_layout_but_not_with_another_number(tmp_path):
    results = train_here(small_study(ladder(tmp_path)[:1]), tmp_path / "out")
    (stage,) = results.records
    path = results.store / stage / "record.json"
    text = path.read_text(encoding="utf-8")
    for content, passes in [
        (json.dumps(dict(reversed(json.loads(text).items()))), True),
        (text.replace('"test_items": 60', '"test_items": 61'), False),
    ]:
        path.write_text(content, encoding="utf-8")
        assert (stage in finished_records(results.store, results.plan)[0]) == passes
