import csv
import gzip
import io
import zipfile
from datetime import date

import openpyxl
import pandas as pd
import pytest
from case_names import by_content
from hypothesis import given
from hypothesis import strategies as st

from toprung import InputError, saturation
from toprung.files import archives
from toprung.files.dates import DateError, parse_dates
from toprung.scores.tables import sheet

CLEAN = "model,accuracy\nAlpha net,98.8\nBéta,91.25\nc,70\n"
SCORES = {"Alpha net": 0.988, "Béta": 0.9125, "c": 0.7}
FRAME = pd.DataFrame({"model": list(SCORES), "accuracy": list(SCORES.values())})


def scores(benchmark):
    return pytest.approx({row.model: row.score for row in benchmark.ranking})


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.encode("utf-16-le"),
        CLEAN.encode("cp1252"),
        gzip.compress(CLEAN.encode()),
        CLEAN.replace(",", ";").replace(".", ","),
        "sep=;\n" + CLEAN.replace(",", ";"),
        "model;accuracy\nAlpha net;98,800\nBéta;91,250\nc;70,000\n",
        'model,accuracy\nAlpha net,"98,8 %"\nBéta,91.25%\nc,0.7\n',
        "model,accuracy\nAlpha net,**98.8**\nBéta,91.25 ± 0.1\nc,70 (0.3)\n",
        "model,error (%)\nAlpha net,1.2\nBéta,8.75\nc,30\n",
        "model,error rate\nAlpha net,0.012\nBéta,0.0875\nc,0.3\n",
        "Results, spring 2024\nExported:,today\n\n" + CLEAN.replace("\nc", "\n,\n\nmodel,accuracy\nc"),
        CLEAN + "Average,86.7\nSource: our own runs\n",
        CLEAN.partition("\n")[2],
        CLEAN.replace(",", "   "),
        CLEAN.replace("Béta", "\x1b[32mBe\u0301ta\x1b[0m\0"),
        "# Title\n\nSome text.\n\n| Model | Acc |\n|:--|--:|\n| **Alpha net** | 98.8 |\n"
        "| [Béta](http://x) | 91.25 |\n| c | 70 |\n",
        ",rank,model,params (M),img_size,year,accuracy,std,error\n0,1,Alpha net,25,32,2020,98.8,.1,1.2\n"
        "1,2,Béta,11,32,2019,91.25,.2,8.75\n2,3,c,5,28,2018,70,.3,30\n",
        "Dataset,Alpha net,Béta,c,S\nmine,98.8,91.25,70,0.86\n",
        "id,accuracy\nAlpha net,98.8\nBéta,91.25\nc,70\n",
        SCORES,
        {name: {"accuracy": score} for name, score in SCORES.items()},
        {"title": "x", "rows": [{"model": name, "scores": {"acc": score}} for name, score in SCORES.items()]},
        FRAME.to_dict("list"),
        *(FRAME.to_json(orient=orient) for orient in ("records", "columns", "index", "split", "table")),
        FRAME.to_json(orient="records", lines=True),
        FRAME.to_parquet(),
        FRAME.set_index("model").astype("float32").to_parquet(),
    ],
    ids=by_content,
)
def test_however_it_was_saved(write, saved):
    (benchmark,) = saturation(write(saved, "board")).benchmarks
    assert scores(benchmark) == SCORES
    assert benchmark.missing == 0


def test_a_workbook_with_a_title_percent_formats_and_a_sheet_of_notes(tmp_path):
    book = openpyxl.Workbook()
    for row in (["Our results"], [], ["Model", "Error"], *([name, 1 - x] for name, x in SCORES.items())):
        book.active.append(row)
    for cell in book.active["B"]:
        cell.number_format = "0.00%"
    notes = book.create_sheet("Notes")
    for row in (["Who", "What"], ["me", "ran it"]):
        notes.append(row)
    book.save(tmp_path / "board.xlsx")
    result = saturation(tmp_path / "board.xlsx")
    assert scores(result[0]) == SCORES and not result[0].warnings
    assert "Notes" in result.warnings[0]


@pytest.mark.parametrize(
    "frame", [FRAME, FRAME.set_index("model"), pd.Series(SCORES), FRAME.convert_dtypes()]
)
def test_a_dataframe(frame):
    assert scores(saturation(frame)[0]) == SCORES


def test_a_frame_with_known_benchmarks_down_the_side():
    result = saturation(pd.DataFrame({"a": [99.1, 71.0], "b": [99.0, 77.8]}, index=["MNIST", "CIFAR10"]))
    assert scores(result["CIFAR10"]) == {"a": 0.71, "b": 0.778}


@given(
    st.dictionaries(
        st.from_regex(r'x[a-zé,;"|\' ]{0,8}x', fullmatch=True), st.integers(101, 9999), min_size=2
    ),
    st.sampled_from(",;\t"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.sampled_from(["{}", "{}%", "**{}**", "{} ± 0.2"]),
)
def test_any_board_comes_back_as_written(tmp_path_factory, board, separator, encoding, style):
    board = {" ".join(name.split()): score for name, score in board.items()}
    text = io.StringIO()
    rows = [
        (name, style.format(score / 100).replace(".", "," if separator == ";" else "."))
        for name, score in board.items()
    ]
    csv.writer(text, delimiter=separator).writerows([("model", "score"), *rows])
    path = tmp_path_factory.getbasetemp() / "any.csv"
    path.write_bytes(text.getvalue().encode(encoding))
    assert scores(saturation(path)[0]) == {name: score / 10_000 for name, score in board.items()}


def test_a_long_table_with_mixed_units_sizes_and_chances(write):
    result = saturation(
        write(
            "benchmark,model,value,unit,n,chance\n"
            'one,a,0.5,percent error,"1,000",10%\nONE,b,0.99,fraction correct,1000,0.1\n'
            "two,a,0.3,error rate,200,\ntwo,b,0.4,error rate,200,\n"
        )
    )
    assert (scores(result["one"]), result["one"].items, result["one"].chance) == (
        {"a": 0.995, "b": 0.99},
        1000,
        0.1,
    )
    assert (scores(result["two"]), result["two"].items) == ({"a": 0.7, "b": 0.6}, 200)


def test_a_missing_score_is_left_out_and_counted(write):
    result = saturation(write("model,x,y,Average\na,90,-,90\nb,80,50,65\nc,,60,60\nd,n/a,0,0\n"))
    assert [each.name for each in result.benchmarks] == ["x", "y"]
    assert (scores(result["x"]), result["x"].missing) == ({"a": 0.9, "b": 0.8}, 2)
    assert scores(result["y"]) == {"b": 0.5, "c": 0.6, "d": 0}


def test_repeated_names_are_rows_of_their_own_unless_family_is_given(write):
    path = write("model,acc\na,70\na,90\na #2,60\n")
    assert scores(saturation(path)[0]) == {"a": 0.7, "a #3": 0.9, "a #2": 0.6}
    assert "Repeated" in saturation(path)[0].warnings[0]
    assert [row.score for row in saturation(path, family="model")[0].ranking] == [0.9, 0.6]


def test_raw_and_rescaled_count_once(write):
    (benchmark,) = saturation(write("model,Quiz Raw,Quiz\na,0.625,50\nb,0.4,20\nc,0.2,0\n")).benchmarks
    assert (benchmark.name, benchmark.best, benchmark.chance) == ("Quiz", 0.625, 0.25)


def test_a_files_own_standard_errors_are_not_trusted(write):
    (benchmark,) = saturation(
        write("model,acc,acc_stderr\na,0.81,0.00001\nb,0.8,0.00001\n"), n=100
    ).benchmarks
    assert benchmark.verdict == "tied"


def test_a_rating_has_an_order_and_no_verdict(write):
    (benchmark,) = saturation(write('model,Arena Elo,votes\na,"1,201",50\nb,"1,287",70\n'), n=100).benchmarks
    assert (benchmark.verdict, benchmark.best, benchmark.saturation_index) == ("unknown", 1287, None)
    assert "no known ceiling" in benchmark.reason
    assert saturation(write("model,perplexity\na,12.5\nb,8.1\n"))[0].ranking[0].model == "b"


def test_a_scale_in_doubt_names_its_flag(write):
    path = write("model,judge\na,9.1\nb,7.5\n")
    assert "--scale 10" in saturation(path)[0].warnings[0]
    assert saturation(path, scale=10)[0].best == saturation(path, ceiling=10)[0].best == 0.91
    errors = write("model,error\na,0.21\nb,0.35\n")
    assert "--scale percent" in saturation(errors)[0].warnings[0]
    assert saturation(errors, scale="percent")[0].best == pytest.approx(0.9979)


def test_known_benchmarks_match_only_by_their_whole_name(write):
    result = saturation(write("model,MMLU (5-shot),MMLU-Redux,CIFAR-10.1\na,80,80,80\nb,70,70,70\n"))
    assert {each.name: each.items for each in result.benchmarks} == {
        "MMLU (5-shot)": 14042,
        "MMLU-Redux": None,
        "CIFAR-10.1": None,
    }


def test_files_join_on_a_named_benchmark_and_stay_apart_otherwise(write):
    joined = saturation(write("model,quiz\na,90\n", "1.csv"), write("model,Quiz\nb,0.8\n", "2.csv"))
    assert scores(joined["quiz"]) == {"a": 0.9, "b": 0.8}
    apart = saturation([write(CLEAN, "v1/results.csv"), write(CLEAN, "v2/results.csv")])
    assert [each.name for each in apart.benchmarks] == ["v1/results", "v2/results"]


@pytest.mark.parametrize(
    ("where", "kept"),
    [
        ("size=7", "ab"),
        ("date=2024-11", "bc"),
        (["size!=7"], "c"),
        ({"model": ["a", "C"]}, "ac"),
        ("date=*-02", "b"),
    ],
)
def test_where(write, where, kept):
    path = write("model,size,date,acc\na,7.0,2024-01-01,90\nb,7,2024-11-02,80\nc,13,2024-11-30,70\n")
    assert "".join(row.model for row in saturation(path, where=where)[0].ranking) == kept


@pytest.mark.parametrize(
    "text",
    [
        *("2021-03-25", "2021/3/25", "2021-03-25T10:00:00Z", "25.03.2021", "25/03/21", "3/25/2021 9:30 PM"),
        *("March 25th, 2021", "25-Mar-21", "20210325", "44280", "1616630400"),
        *(
            "2021. 3. 25.",
            "2021年3月25日",
            "Thu, 25 Mar 2021",
            "25 mars 2021",
            "25th of March 2021",
            "25MAR21",
        ),
    ],
)
def test_date_spellings(text):
    assert parse_dates([text, ""]) == [date(2021, 3, 25), None]


@pytest.mark.parametrize(
    "text", ["2021-03", "03/2021", "2021.3", "March 2021", "2021 Mar", "Mar-21", "21-Mar"]
)
def test_a_month_stands_for_its_middle(text):
    assert parse_dates([text]) == [date(2021, 3, 15)]


@pytest.mark.parametrize(
    "texts", [["Monday"], ["March"], ["1.1.1"], ["2021-Q1"], ["01 02 2024"], ["13/01/2021", "01/14/2021"]]
)
def test_no_date_is_made_up(texts):
    with pytest.raises(DateError, match="is not a date"):
        parse_dates(texts)


def test_ambiguous_dates_are_never_guessed(write):
    path = write("model,date,acc\na,01/02/2024,90\nb,03/04/2024,80\n")
    found = saturation(path)[0]
    assert found.history is None and "day or the month first" in found.warnings[0]
    with pytest.raises(InputError, match="row 2, column 'date'"):
        saturation(path, date="date")


def zipped(name, data):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(name, data)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("saved", "options", "message"),
    [
        ("", {}, "it is empty"),
        ("model,acc\n", {}, "no rows below the header"),
        ("model,acc\na,90\nb,9o\nc,80\n", {}, "row 3, column 'acc': '9o' is not a score"),
        ("model,acc\na,90\nb,988\nc,80\n", {}, "row 3, column 'acc': 988 is outside 0 to 100"),
        ("model,acc\na,90\nb,inf\n", {}, "'inf' is not a score"),
        ("model,acc\na,90,5\nb,80,1\n", {}, "row 2: it has 3 cells"),
        ('model,acc\na,"90,125"\nb,"80,100"\n', {}, "decimals or thousands"),
        ('model,acc\na,90\n"b,80\nc,70\n', {}, "line 3: a quote is never closed"),
        ("model,params\na,7\n", {}, "--score"),
        ("x,y\n1.5,2\n3,4\n", {}, "--model"),
        ("benchmark,score\nx,90\nx,80\n", {}, "--model"),
        ("model,acc\n,90\n,80\n", {}, "no row names its model"),
        ('[{"model": "a",\n"acc": }]', {}, "line 2, column 8: not valid JSON"),
        ("[" * 100_000, {}, "nested too deeply"),
        (bytes(range(256)), {}, "not text"),
        (b"PAR1 cut short", {}, "not a valid Parquet"),
        (zipped("xl/workbook.xml", "<"), {}, "not a valid xlsx"),
        (zipped("board.csv", CLEAN), {}, "a zip archive, but not an xlsx workbook"),
        (b"\xd0\xcf\x11\xe0" + bytes(64), {}, "Save it as .xlsx"),
        ("Text.\n\n| model | acc |\n|--|--|\n| a | 90 |\n| b | 9o |\n", {}, "row 6, column 'acc'"),
        ([{"model": "a", "acc": 90}, {"model": "b", "acc": "9o"}], {}, "row 2, column 'acc'"),
        (gzip.compress(CLEAN.encode())[:-9], {}, "gzip data is damaged"),
        ("version https://git-lfs.github.com/spec/v1\n", {}, "git lfs pull"),
        (CLEAN, {"score": "acuracy"}, "Did you mean 'accuracy'"),
        (CLEAN, {"where": "model=z"}, "no row passes"),
        (CLEAN, {"n": {"bord": 5}}, "Did you mean 'board'"),
    ],
    ids=by_content,
)
def test_bad_input_names_its_cause(write, saved, options, message):
    with pytest.raises(InputError) as caught:
        saturation(write(saved), **options)
    assert message in str(caught.value)


@given(
    st.lists(
        st.lists(
            st.sampled_from(
                [
                    "model",
                    "item",
                    "benchmark",
                    "n",
                    "date",
                    "acc",
                    "a",
                    "b",
                    "",
                    "-",
                    "0",
                    "1",
                    "0.5",
                    "95",
                    "1e400",
                    '"',
                ]
            ),
            min_size=1,
            max_size=4,
        ),
        max_size=5,
    )
)
def test_no_table_ends_in_a_traceback(tmp_path_factory, rows):
    path = tmp_path_factory.getbasetemp() / "odd.csv"
    path.write_text("\n".join(map(",".join, rows)), encoding="utf-8")
    try:
        result = saturation(path)
    except InputError as error:
        assert "odd" in str(error)
    else:
        assert all(each.models >= 1 for each in result.benchmarks)


@pytest.mark.parametrize("pack", [gzip.compress, lambda data: zipped("xl/workbook.xml", data)])
def test_a_file_that_unzips_without_end_is_refused(write, monkeypatch, pack):
    monkeypatch.setattr(archives, "FREELY_UNZIPPED", 1 << 20)
    with pytest.raises(InputError, match="unzips to more than"):
        saturation(write(pack(b"a,0.5\n" * (1 << 20))))


@pytest.mark.parametrize(("module", "limit"), [(archives, "MOST_BYTES"), (sheet, "MOST_CELLS")])
def test_size_limits(write, monkeypatch, module, limit):
    monkeypatch.setattr(module, limit, 5)
    with pytest.raises(InputError, match="past the limit"):
        saturation(write(CLEAN))
