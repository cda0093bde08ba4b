import json
import subprocess
import sys

import numpy as np
import pytest

import toprung
from toprung.datasets.locate import open_dataset
from toprung.difficulty.profile import measure_difficulty

MARKUP = ["<img src=x onerror=alert(1)>", "[bold]b</script>", "ü"]
FIRST_RELEASES_PAGE = "<!doctype html><footer>Made with toprung 0.1.0.</footer></html>"


@pytest.fixture
def save(blobs, tmp_path):
    def write(name, gap, seed=0, sizes=(60, 60, 60), names=("a", "b", "c"), test_seed=7):
        train, test = blobs(sizes, gap, seed), blobs([4] * 3, gap, test_seed)
        path, names = tmp_path / f"{name}.npz", np.array(names)
        np.savez(
            path,
            x_train=train.images,
            y_train=names[train.labels],
            x_test=test.images,
            y_test=names[test.labels],
        )
        return path

    return write


def test_json_is_the_librarys_and_the_studys(cli, save):
    paths = save("hard", 0.2), save("easy", 3)
    code, out, err = cli("complexity", *paths, "--json")
    document = json.loads(out, parse_constant=pytest.fail)
    assert (code, document["order"], document["unsettled"]) == (0, ["easy", "hard"], [])
    assert "From easy to hard: easy" in err
    hard = document["datasets"][0]
    assert [hard[key] for key in ("name", "classes", "train_items", "test_items")] == [
        "hard",
        ["a", "b", "c"],
        180,
        12,
    ]
    for key, value in {"difficulty": hard["difficulty"], **hard["measures"]}.items():
        assert hard["intervals"][key][0] <= value <= hard["intervals"][key][1]
    assert hard["difficulty"] == measure_difficulty(open_dataset(str(paths[0])).data).value
    result = toprung.complexity(*paths)
    assert result.to_json() == document
    assert result["hard"] is result[0]
    assert result.to_frame()["name"].tolist() == result.order


def test_overlapping_intervals_leave_the_order_uncertain(cli, save):
    code, out, _ = cli("complexity", save("one", 0.5), save("two", 0.5, seed=1), save("easy", 4))
    assert code == 0
    assert out.splitlines()[0].split("uncertain between ")[1].split(",")[0] in (
        "one and two",
        "two and one",
    )
    assert out.splitlines()[0].count("between") == 1


def test_the_test_images_change_nothing(save):
    one, other = toprung.complexity([save("one", 0.5), save("other", 0.5, test_seed=8)]).datasets
    assert (one.measures, one.intervals) == (other.measures, other.intervals)


def test_balanced_errors_are_shown_only_for_lopsided_classes(cli, save):
    assert "Balanced" not in cli("complexity", save("even", 1))[1]
    assert "Balanced" in cli("complexity", save("lopsided", 1, sizes=(190, 5, 5)))[1]


def test_arrays_in_memory(blobs):
    easy, hard = blobs([60, 60], 3), blobs([60, 60], 0.1)
    result = toprung.complexity({"hard": (hard.images, hard.labels), "easy": (easy.images, easy.labels)})
    assert result.order == ["easy", "hard"]
    with pytest.raises(toprung.InputError, match="without a name"):
        toprung.complexity(easy.images)
    with pytest.raises(toprung.InputError, match="No dataset"):
        toprung.complexity([])


def test_bad_input_is_named(cli, save):
    path = save("set", 1)
    before = path.read_bytes()
    for args, words in [
        ([], "DATASET"),
        (["minst"], "Did you mean 'mnist'"),
        ([path, path], "both named 'set'"),
        ([path, "--html", path], "overwrite an input"),
        ([save("few", 1, sizes=(9, 1, 1))], "Cannot measure few"),
    ]:
        code, out, err = cli("complexity", *args)
        assert (code, out) == (2, "")
        assert words in err
    with pytest.raises(toprung.InputError, match="overwrite an input"):
        toprung.complexity(path).save_html(path)
    assert path.read_bytes() == before


def test_the_page_is_offline_and_keeps_names_as_text(cli, save, tmp_path, open_page):
    paths = save("a&b", 0.3, names=MARKUP), save("easy", 4)
    code, out, _ = cli("complexity", *paths, "--html", tmp_path / "page.html")
    assert code == 0
    assert MARKUP[1] in out
    page, trouble = open_page(tmp_path / "page.html", width=390)
    assert trouble == []
    captions = page.locator(".samples > div").all_inner_texts()
    assert {name for caption in captions for name in caption.partition(": ")[0].split(" / ")} == set(MARKUP)
    assert page.evaluate("[...document.images].map(image => image.naturalWidth)") == [3] * 6
    assert page.locator("#figure-difficulty .mark-symbol path").count() == 2
    assert page.evaluate("document.documentElement.scrollWidth") == 390


@pytest.mark.parametrize("name", ["other.csv", "mine.html"])
def test_the_page_never_replaces_a_users_file(cli, save, tmp_path, name):
    path = save("set", 1)
    (mine := tmp_path / name).write_text("<p>mine</p>")
    code, out, err = cli("complexity", path, "--html", mine)
    assert (code, out) == (2, "") and "would overwrite" in err and "Measuring" not in err
    with pytest.raises(toprung.InputError, match="would overwrite"):
        toprung.complexity(path).save_html(mine)
    assert mine.read_text() == "<p>mine</p>"


def test_the_page_replaces_an_earlier_page_of_any_release(cli, save, tmp_path):
    (page := tmp_path / "page.html").write_text(FIRST_RELEASES_PAGE)
    for name in ("first-set", "second-set"):
        assert cli("complexity", save(name, 1), "--html", page)[0] == 0
        assert f"How hard is {name}?" in page.read_text(encoding="utf-8")


def test_in_a_notebook(save):
    shown = toprung.complexity(save("set", 0.3, names=MARKUP))._repr_html_()
    assert "set has a difficulty of" in shown and "&lt;img" in shown and "<img" not in shown


def test_no_torch_is_loaded(save):
    script = "import sys, toprung; toprung.complexity(sys.argv[1]); print('torch' in sys.modules)"
    assert (
        subprocess.check_output([sys.executable, "-c", script, save("set", 1)], text=True).strip() == "False"
    )


def test_noise_is_called_noise_only_on_enough_images(cli, save):
    assert "next to nothing" in cli("complexity", save("large", 0, sizes=(300, 300, 300)))[1]
    assert "next to nothing" not in cli("complexity", save("small", 0, sizes=(10, 10, 10)))[1]
