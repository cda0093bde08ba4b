"""The text and delimited-table readers that scores and datasets share."""

import io

import pytest

from toprung import InputError
from toprung.files import text
from toprung.files.tables import delimited_rows, find_delimiter

UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]


@pytest.mark.parametrize("encoding", [*UNICODE, "cp1252"])
@pytest.mark.parametrize("row", ["a,1", "é,1", "Müller;0,5 ± 0,1", "“q”\t88†", "µNet,—"])
def test_western_text_comes_back_as_written(encoding, row):
    written = f"model,acc\n{row}\n"
    assert text.open_text(io.BytesIO(written.encode(encoding))).read() == written


@pytest.mark.parametrize("encoding", UNICODE)
@pytest.mark.parametrize("sample_bytes", range(64, 96, 4))
def test_a_sample_may_end_inside_a_character(monkeypatch, encoding, sample_bytes):
    monkeypatch.setattr(text, "SAMPLE_BYTES", sample_bytes)
    written = "model,acc\n" + "模型🟢é,1\n" * 20
    assert text.open_text(io.BytesIO(written.encode(encoding))).read() == written


@pytest.mark.parametrize(
    ("head", "delimiter"),
    [
        ("Results, spring 2024\n\nmodel;acc\na;1,5\nb;2,5\n", ";"),
        ("a;1,5\nb;2,5\n", ";"),
        ("model\tacc\na, b\t1,5 ± 0,2\n", "\t"),
        ("model,acc\n\"a;'b';c\",1.5\nSource: our runs\n", ","),
        ("sep=:\na:1\n", ":"),
        ("model  acc\na  1.5\n", None),
    ],
)
def test_delimiters(head, delimiter):
    assert find_delimiter(head) == delimiter


def test_rows_carry_the_line_where_they_start():
    rows = delimited_rows("t.csv", io.StringIO('a,"two\nlines"\n\nb,2\n"c,3\nd,4\n'), ",")
    assert [next(rows) for _ in range(3)] == [(1, ["a", "two\nlines"]), (3, []), (4, ["b", "2"])]
    with pytest.raises(InputError, match=r"t\.csv, line 5: a quote is never closed"):
        next(rows)
