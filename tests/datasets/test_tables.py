"""CSV files of paths, and of pixels."""

import csv
import gzip
import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from toprung.datasets.cache import open_cached, resized
from toprung.datasets.splits import train_and_validation

from .makers import PETS, assert_holds, assert_pets, read, refusal, shades, two_splits, write

FILES = {f"img/{shade}.png": shade for shade in PETS.values()}
ROWS = [(f"img/{shade}.png", name.split("/")[1], name.split("/")[0]) for name, shade in PETS.items()]


def text(rows, separator=",", **options):
    buffer = io.StringIO()
    csv.writer(buffer, delimiter=separator, **options).writerows(rows)
    return buffer.getvalue()


def table(folder, content):
    return write(folder, FILES | {"d.csv": content}) / "d.csv"


TABLE = text([("path", "label", "split"), *ROWS])


@pytest.mark.parametrize(
    "content",
    [
        TABLE,
        TABLE.replace("path,label,split", "File Name, Class ,Subset").replace("/", "\\"),
        "Pets,,\nexported today,by hand,\n\n" + TABLE.replace("\r\n", "\r\n,,\r\n"),
        "sep=;\n" + TABLE.replace(",", ";") + "path;label;split\n",
        TABLE.replace("path,label", "Foto,Tier"),
        TABLE.replace(".png", ""),
        TABLE.replace("\r\n", "\r"),
        gzip.compress(TABLE.encode()),
        text([("", "split", "mask", "image", "label"), *((0, s, "m.png", p, c) for p, c, s in ROWS)]),
        text(
            [("id", "cat", "dog", "split"), *((p, int(c == "cat"), int(c == "dog"), s) for p, c, s in ROWS)]
        ),
    ],
    ids=["plain", "Windows", "title", "sep", "German", "no extension", "CR", "gzip", "index", "one-hot"],
)
def test_paths_and_labels(tmp_path, content):
    assert_pets(read(table(tmp_path, content)))


@given(
    names=st.lists(
        st.sampled_from(["problem", "image", "a, b", 'c "d"', "défaut", "None", "7", "x;y"]),
        min_size=2,
        max_size=2,
        unique=True,
    ),
    separator=st.sampled_from(",;\t|"),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    order=st.permutations(range(3)),
)
def test_any_dialect_gives_the_same_images(tmp_path_factory, names, separator, encoding, quoting, order):
    rows = [
        ("path", "label", "split"),
        *((path, names[label == "dog"], split) for path, label, split in ROWS),
    ]
    content = text([[row[at] for at in order] for row in rows], separator, quoting=quoting).encode(encoding)
    data = read(table(tmp_path_factory.mktemp("csv"), content)).data
    assert shades(data, "test") == sorted([(names[0], 50), (names[1], 60)]) and len(data.splits["train"]) == 4


def test_without_a_header_no_row_is_lost(tmp_path):
    data = read(table(tmp_path, text((path, 10.0 if label == "cat" else 2) for path, label, _ in ROWS))).data
    assert data.classes == ("2", "10")
    assert sorted(n for split in data.splits for _, n in shades(data, split)) == [10, 20, 30, 40, 50, 60]


@pytest.mark.parametrize("spelling", ["10.0", " 10 ", "1.000000000000000000e+01", "1E+01", "\uff11\uff10"])
def test_a_number_is_one_class_in_any_spelling(tmp_path, spelling):
    content = TABLE.replace("20.png,cat", f"20.png,{spelling}").replace("cat", "10")
    assert read(table(tmp_path, content)).data.classes == ("10", "dog")


@pytest.mark.parametrize("cell", ["n/a", "NaN", "#DIV/0!", "#NAME?", "inf"])
def test_a_missing_label_does_not_become_a_class(tmp_path, cell):
    message = refusal(table(tmp_path, TABLE.replace("20.png,cat", f"20.png,{cell}")))
    assert "line 3" in message and ("is not a class" if cell == "inf" else "has no class") in message


def test_split_folders_in_the_paths_are_kept(tmp_path):
    rows = [(name, name.split("/")[1]) for name in PETS]
    assert_pets(read(write(tmp_path, PETS | {"labels.csv": text([("path", "label"), *rows])})))


def test_other_tables_beside_class_folders_are_passed_over(tmp_path):
    captions = text([("file_name", "text"), *((name, f"photo {n}") for name, n in PETS.items())])
    assert_pets(
        read(write(tmp_path, PETS | {"about.csv": captions, "train_log.csv": "", "test.csv": "id\n1\n"}))
    )


def test_a_kaggle_folder_of_bare_names(tmp_path):
    files = {f"train_images/{n}.png": n for n in range(20, 30)} | {"test_images/1.png": 1}
    files["train.csv"] = text([("image_id", "label"), *((f"{n}.png", n % 2) for n in range(20, 30))])
    files |= {"test.csv": "image_id\n1.png\n", "sample_submission.csv": "image_id,label\n1.png,0\n"}
    dataset = read(write(tmp_path, files))
    assert all(int(label) == n % 2 for label, n in shades(dataset.data, "train"))
    assert [len(split) for split in dataset.data.splits.values()] == [8, 2]
    assert "has no labels" in dataset.warnings[1]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (TABLE + "img/gone.png,cat,train\n", "line 8 (img/gone.png): there is no such file"),
        (TABLE + "img/10.png,,train\n", "line 8 (img/10.png): it has no class"),
        (TABLE + "img/10.png,cat,spare\n", "line 8: 'spare' is not a split"),
        (TABLE + "img/10.png,cat,train,more\n", "line 8: it has 4 cells"),
        (TABLE + "img/10.png,dog,train\n", "the classes cat and dog. Multi-label"),
        (TABLE.replace("20.png,cat", "20.png,cat dog"), "'cat dog' lists several classes"),
        (TABLE.replace("20.png,cat", "20.png,cat;fox"), "'cat;fox' lists several classes"),
        (TABLE.replace("20.png,cat", "20.png,0.25"), "0.25 is not a class"),
        (TABLE.replace("20.png,cat", '20.png,"cat'), "line 3: a quote is never closed"),
        (
            TABLE.replace("20.png,cat", '20.png,"cat').replace("40.png,dog", '40.png,dog"'),
            "line 3: a cell runs on",
        ),
        ("path,cat,dog\nimg/10.png,1,1\n", "line 2: it has the classes cat, dog. Multi-label"),
        ("path,colour,weight\nimg/10.png,red,3\n", "It has: path, colour, weight"),
        ("path,label\n", "no usable image"),
        ("", "needs the columns path and label"),
        (
            "path,label,split,group\nimg/10.png,a,train,g\nimg/20.png,b,train,\nimg/30.png,a,test,g",
            "group 'g'",
        ),
    ],
    ids=range(15),
)
def test_a_table_that_cannot_be_used_says_where_and_why(tmp_path, content, cause):
    assert cause in refusal(table(tmp_path, content))


def test_a_missing_file_is_skipped_and_used_once_it_is_there(tmp_path):
    path = table(tmp_path, TABLE + "img/late.png,cat,test\n")
    assert_pets(read(path, skip_bad=True))
    write(tmp_path, {"img/late.png": 70})
    assert ("cat", 70) in shades(read(path).data, "test")


def test_a_group_stays_within_training_validation_or_test(tmp_path):
    files = {f"{shade}.png": shade for shade in range(120)}
    rows = [(name, shade // 60, f"part {shade // 4}") for name, shade in files.items()]
    dataset = read(write(tmp_path, files | {"labels.csv": text([("path", "label", "group"), *rows])}))
    splits = open_cached(resized(dataset.data, 32).folder).splits
    train = splits["train"]
    parts = train_and_validation(train.labels, validation=0.25, train_size=None, seed=0, groups=train.groups)
    sides = [*(train.images[rows] for rows in parts), splits["test"].images]
    objects = [set(images[:, 0, 0, 0] // 4) for images in sides]
    assert [len(found) for found in objects] == [18, 6, 6] and len(set.union(*objects)) == 30


def test_a_column_that_looks_like_a_group_is_pointed_out(tmp_path):
    content = text([("path", "label", "split", "patient_id"), *((*row, 1) for row in ROWS)])
    assert "'patient_id' of d.csv is not used" in read(table(tmp_path, content)).warnings[0]


DIGITS = two_splits(4, 4)
PIXELS = [f"pixel{at}" for at in range(16)]


def pixel_rows(split):
    return [[label, *image.ravel()] for image, label in zip(*DIGITS[split], strict=True)]


@pytest.mark.parametrize(
    "as_text",
    [
        lambda rows: text([["label", *PIXELS], *rows]),
        text,
        lambda rows: text([["label", *(f"{y}x{x}" for y in range(4) for x in range(4))], *rows]),
        lambda rows: text([["", *range(16), "target"], *([9, *row[1:], row[0]] for row in rows)]),
        lambda rows: text(
            [["label", *PIXELS], *([row[0], *np.divide(row[1:], 255)] for row in rows)], ";"
        ).replace(".", ","),
        lambda rows: text(list(zip(*sorted(zip(["label", *PIXELS], *rows, strict=True)), strict=True))),
    ],
    ids=["Kaggle", "no header", "1x1", "pandas", "decimal comma", "columns sorted by name"],
)
def test_pixel_tables(tmp_path, as_text):
    files = {f"mnist_{split}.csv": as_text(pixel_rows(split)) for split in DIGITS}
    assert_holds(read(write(tmp_path, files)), DIGITS)


def test_kaggles_unlabelled_test_file_is_set_aside(tmp_path):
    files = {
        "train.csv": text([["label", *PIXELS], *pixel_rows("train")]),
        "test.csv": text([PIXELS, *(row[1:] for row in pixel_rows("test"))]),
        "sample_submission.csv": "ImageId,Label\n1,0\n",
    }
    dataset = read(write(tmp_path, files))
    assert dataset.warnings[0] == "test.csv has no labels, and is not used."
    found = [
        [label, *image.ravel()]
        for split in dataset.data.splits.values()
        for image, label in zip(split.images, split.labels, strict=True)
    ]
    assert sorted(found) == sorted(pixel_rows("train"))
    assert read(tmp_path / "train.csv").data.fingerprint == dataset.data.fingerprint
    assert "no column named label" in refusal(tmp_path / "test.csv")


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (
            [["label", *PIXELS], *pixel_rows("train"), [1, 2, 3]],
            "line 8, column pixel2: '' is not a pixel value",
        ),
        ([["label", *PIXELS], [1, *[300] * 16]], "from 300 to 300"),
        ([["label", *PIXELS, "pixel16"], [1] * 18], "17 pixel columns"),
        ([[0, *row[2:], row[0]] for row in pixel_rows("train")], "label may be first or last"),
    ],
)
def test_a_pixel_table_that_cannot_be_used(tmp_path, rows, cause):
    assert cause in refusal(table(tmp_path, text(rows)))
