import csv
import re
import shutil
from statistics import fmean, pstdev

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from study_kit import ladder, small_study, train_here, write_bars

import toprung
from toprung.render.tables import csv_text, latex_text, points
from toprung.study.demo import write_ladder
from toprung.study.report.write import write_report

AWKWARD = "=1+1 </script><img src=x onerror=window.ran=1> 50%_\\input{x}"


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    study = small_study(
        ladder(folder),
        models=["mlp", "lenet5"],
        regimes=["direct"],
        seeds=[0, 1],
        curricula={AWKWARD: ["easy", "middle", "hard"]},
        test_sets={"hard": [write_bars(folder / "later.npz", classes=4, noise=200, seed=9)]},
        recipe={"epochs": 4},
    )
    found = train_here(study, folder / "out")
    write_report(found)
    return found


@pytest.mark.parametrize("width", [1200, 375])
def test_the_page_draws_offline_fits_the_screen_and_shows_names_as_text(results, open_page, width):
    page, trouble = open_page(results.folder / "report.html", width)
    assert trouble == []
    assert page.evaluate("[document.documentElement.scrollWidth, window.ran]") == [width, None]
    assert AWKWARD in page.inner_text(".lead")
    for name in ("differences", "learning-curves", "accuracy-against-compute", "confusion", "forgetting"):
        assert page.locator(f"#figure-{name} svg .role-mark path").count() > 0
        assert (results.folder / "figures" / f"{name}.png").read_bytes().startswith(b"\x89PNG")
        assert (results.folder / "figures" / f"{name}.pdf").read_bytes().startswith(b"%PDF")
    assert page.locator(".samples img").count() == 30


def test_names_stay_text_in_csv_and_latex(results):
    for path in ("results.csv", "tables/comparisons.csv"):
        with (results.folder / path).open(encoding="utf-8", newline="") as file:
            assert "'" + AWKWARD in list(csv.reader(file))[-1]
    assert r"50\%\_\textbackslash{}input\{x\}" in (results.folder / "tables/comparisons.tex").read_text(
        encoding="utf-8"
    )
    assert csv_text(["gain"], [[-0.5]]) == "gain\r\n-0.5\r\n"


@given(st.text(alphabet="ab &%$#_{}\\~^\n"))
def test_no_special_character_of_latex_is_left_bare(text):
    assert not set(re.sub(r"\\text[a-z]+\{\}|\\[&%$#_{}]", "", latex_text(text))) & set("&%$#_{}\\~^\n")


def test_the_saturation_index_is_over_each_models_mean(results):
    public = toprung.load_results(results.folder)
    for row in public.saturation.itertuples():
        runs = public.runs[(public.runs.dataset == row.dataset) & (public.runs.regime == row.regime)]
        means = runs.groupby("model").test_accuracy.mean().tolist()
        assert row.saturation_index == pytest.approx(1 - pstdev(means) / fmean(means))
    assert len(public.saturation) == 6


def test_the_papers_claims_have_intervals_over_seeds(results):
    public = toprung.load_results(results.folder)
    claims = public.claims.query("dataset == 'hard'").set_index(["claim", "model"])
    runs = public.runs.query("dataset == 'hard' and model == 'mlp'").pivot(index="seed", columns="regime")
    expected = stats.ttest_rel(runs.overfitting[AWKWARD], runs.overfitting["direct"]).confidence_interval()
    assert tuple(claims.loc["overfits less", "mlp"][["low", "high"]]) == pytest.approx(tuple(expected))
    gains = public.comparisons.query("dataset == 'hard'").set_index("model").difference
    assert claims.difference["smaller model gains more", "lenet5"] == pytest.approx(
        gains["lenet5"] - gains["mlp"]
    )
    assert len(claims) == 7


def test_a_run_is_chosen_by_name_and_a_wrong_name_gets_a_suggestion(results):
    public = toprung.load_results(results.folder)
    run = results.arms["lenet5", "direct", "hard"][1]
    assert public.predictions("lenet5", seed=1).correct.mean() == pytest.approx(run.test_accuracy)
    with pytest.raises(toprung.InputError, match="Did you mean 'lenet5'"):
        public.model("lenet")


def test_a_half_done_study_is_reported_from_a_moved_folder_without_its_datasets(results, cli, tmp_path):
    out = shutil.copytree(results.folder, tmp_path / "moved")
    for run in results.runs:
        if run.dataset != "easy" and (run.model, run.seed, run.regime) != ("mlp", 1, "direct"):
            shutil.rmtree(out / "stages" / run.stage)
    code, printed, _ = cli("report", out)
    assert code == 0
    assert "6 of the 20 stages have finished" in printed
    assert "6 of the 20 stages have finished" in (out / "report.html").read_text(encoding="utf-8")
    assert not (out / "figures" / "differences.png").exists()
    shutil.rmtree(out / "stages")
    assert "No run has finished" in cli("report", out)[1]
    assert cli("report", tmp_path)[0] == 2


def test_the_demos_rungs_share_one_split_and_are_made_the_same_each_time(tmp_path):
    paths = write_ladder(tmp_path)
    stamps = [path.stat().st_mtime_ns for path in paths]
    assert [path.stat().st_mtime_ns for path in write_ladder(tmp_path)] == stamps
    plain, noisy, photos = map(np.load, paths)
    assert len(plain["train_labels"]) + len(plain["test_labels"]) == 1797
    assert np.array_equal(plain["test_labels"], photos["test_labels"])
    assert (noisy["train_images"].shape[1:], photos["train_images"].shape[1:]) == ((32, 32, 1), (32, 32, 3))


@pytest.mark.parametrize(
    ("fraction", "spelled"),
    [
        (-0.0343, "-3.43"),
        (-9.98e-6, "-0.001"),
        (4e-7, "+0.00004"),
        (0.0, "+0.00"),
        (0.3 - 0.1 - 0.2, "+0.00"),
    ],
)
def test_a_difference_reads_as_zero_only_when_it_is(fraction, spelled):
    assert points(fraction) == spelled
