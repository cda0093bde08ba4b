"""Tables as papers and harnesses write them: nothing is misread, and what is passed over is named."""

import pytest
from case_names import by_content
from hypothesis import given, settings
from hypothesis import strategies as st

from toprung import InputError, saturation
from toprung.scores.tables.slashes import read_slashes


def scores(result):
    return {b.name: {row.model: round(row.score, 4) for row in b.ranking} for b in result.benchmarks}


def said(result):
    return " ".join(text for b in result.benchmarks for text in (*b.notes, *b.warnings))


def test_counts_give_sizes_and_pairs_give_their_first_number(write):
    result = saturation(
        write("model,puzzles,pairs,judge\na,45/50,94.2/92.3,7.5/10\nb,38/50,88.0 / 91.0,6/10\n")
    )
    assert scores(result) == {
        "puzzles": {"a": 0.9, "b": 0.76},
        "pairs": {"a": 0.942, "b": 0.88},
        "judge": {"a": 0.75, "b": 0.6},
    }
    assert {b.name: b.items for b in result.benchmarks} == {"puzzles": 50, "pairs": None, "judge": None}
    assert "'94.2/92.3', the first number" in said(result)


def test_each_benchmark_of_a_long_table_has_its_own_count(write):
    result = saturation(write("model,task,score\na,x,9/10\nb,x,5/10\na,y,30/40\nb,y,10/40\n"))
    assert scores(result) == {"x": {"a": 0.9, "b": 0.5}, "y": {"a": 0.75, "b": 0.25}}


def test_cells_that_could_be_counts_or_pairs_are_refused(write):
    with pytest.raises(InputError, match="row 2, column 'x': '88/91' could be a count or two metrics"):
        saturation(write("model,x\na,88/91\nb,80/85\n"))


@settings(max_examples=50, derandomize=True)
@given(st.integers(1, 10**6), st.floats(0, 1))
def test_a_count_is_its_fraction(total, share):
    found = read_slashes([f"{int(share * total):,}/{total:,}"])
    assert float(found.cells[0][:-1]) == pytest.approx(100 * int(share * total) / total)
    assert found.sizes == [total]


def test_the_headline_is_judged_and_bookkeeping_is_named(write):
    extra = "max_score,standard_error,n_wins,avg_length,avgLatency,cost_per_correct,syntax_errors,licence"
    result = saturation(
        write(
            f"Model,Overall Acc,Live,n_total,{extra}\n"
            "a,70.5,60.5,400,100,1.5,80,55.5,12.5,20.5,30,MIT\nb,65.5,61.5,400,100,1.4,70,45.5,13.5,21.5,40,MIT\n"
        )
    )
    assert scores(result) == {"board Overall Acc": {"a": 0.705, "b": 0.655}, "Live": {"a": 0.605, "b": 0.615}}
    assert {b.items for b in result.benchmarks} == {400}
    assert all(name in said(result) for name in extra.split(","))


@pytest.mark.parametrize(
    ("header", "cell"), [("lower_is_better", "true"), ("higher_is_better", "0"), ("direction", "minimize")]
)
def test_a_column_gives_the_direction(write, header, cell):
    path = write(f"model,benchmark,score,{header}\na,x,0.04,{cell}\nb,x,0.27,{cell}\na,y,0.4,\nb,y,0.7,\n")
    assert scores(saturation(path)) == {"x": {"a": 0.96, "b": 0.73}, "y": {"a": 0.4, "b": 0.7}}


def test_one_benchmark_has_one_direction(write):
    with pytest.raises(InputError, match="true, false for one benchmark"):
        saturation(write("model,score,lower_is_better\na,0.1,true\nb,0.2,false\n"))


def test_exactly_the_most_benchmarks_are_read(write, monkeypatch):
    monkeypatch.setattr("toprung.scores.tables.leaderboards.MOST_BENCHMARKS", 3)
    assert len(saturation(write("model,n,x,y,z\na,90,.9,.8,.7\nb,90,.6,.5,.4\n")).benchmarks) == 3
    with pytest.raises(InputError, match="4 benchmarks are past"):
        saturation(write("model,w,x,y,z\na,.3,.9,.8,.7\nb,.2,.6,.5,.4\n"))


SUMMARY = [
    ["dataset", "version", "metric", "mode", "ant", "bee"],
    ["--- exams ---", "-", "-", "-", "-", "-"],
    ["x", "1e5432", "accuracy", "gen", "80.50", "70.00"],
    ["x", "1e5432", "f1", "gen", "60.00", "50.00"],
    ["y", "a5ce30", "accuracy", "ppl", "0.50", "1.00"],
    ["y", "b64193", "accuracy", "gen", "40.00", "30.00"],
]
AS_CSV = "".join(",".join(row) + "\n" for row in SUMMARY)


def laid_out(gap):
    rows = [SUMMARY[0], ["-" * 13] * 6, *SUMMARY[1:]]
    return "".join(gap.join(cell.ljust(13) for cell in row) + "\n" for row in rows)


def section(name, text):
    return f"{name} format\n{'^' * 128}\n{text}{'$' * 128}\n\n"


@pytest.mark.parametrize(
    "text",
    [
        AS_CSV,
        laid_out("  "),
        laid_out(" | "),
        "20240101_120000\n" + section("tabulate", laid_out("  ")) + section("csv", AS_CSV),
    ],
    ids=by_content,
)
def test_an_opencompass_summary(write, text):
    assert scores(saturation(write(text, "summary.txt"))) == {
        "x accuracy": {"ant": 0.805, "bee": 0.7},
        "x f1": {"ant": 0.6, "bee": 0.5},
        "y a5ce30": {"ant": 0.005, "bee": 0.01},
        "y b64193": {"ant": 0.4, "bee": 0.3},
    }


@pytest.mark.parametrize(
    ("header", "first", "second"),
    [("Language", "ant", "bee"), ("", "gpt-4o", "Llama-3-8B"), ("Name", "gpt-4o", "o1")],
)
def test_models_across_the_top_are_told_from_the_names(write, header, first, second):
    path = write(f"{header},{first},{second},n_shots,std_err\nx,80.5,70.5,5,1.1\nz,60.5,50.5,5,1.2\n")
    assert scores(saturation(path)) == {
        "x": {first: 0.805, second: 0.705},
        "z": {first: 0.605, second: 0.505},
    }


def test_an_unclear_layout_names_the_flag(write):
    path = write(",ant,bee\nx,80.5,70.5\nz,60.5,50.5\n")
    assert "--layout models-across" in saturation(path).benchmarks[0].warnings[0]
    assert scores(saturation(path, layout="models-across"))["x"] == {"ant": 0.805, "bee": 0.705}
    assert "models-across" not in said(saturation(path, layout="leaderboard"))


LATEX = r"""% a comment & another \\
\begin{tabular}{@{}l p{2cm} cc@{}} \toprule
\multirow{2}{*}{\textbf{Method}} & \multicolumn{2}{c}{Quiz} & Speech \\ \cmidrule(lr){2-3}
 & easy & \makecell{very\\hard} & WER $\downarrow$ \\ \midrule
\multicolumn{4}{l}{\textit{Baselines}} \\
Net\_A~\citep[p.~2]{doe2020} & $80.5 \pm 0.3$ & 40.5$^{\dagger}$ & 12.5\% \\[2pt]
\rowcolor{gray!20} {\bf Net B} & \cellcolor{red!30}\textbf{90.5}$_{\pm 0.2}$ & -- & $\mathbf{10.5}_{0.4}$ \\
Net C & \underline{70.5} & 30.5 & 20.5 \\
\bottomrule \end{tabular}"""


@pytest.mark.parametrize("name", ["table.tex", "table.txt"])
def test_a_latex_table(write, name):
    assert scores(saturation(write(LATEX, name))) == {
        "Quiz easy": {"Net_A": 0.805, "Net B": 0.905, "Net C": 0.705},
        "Quiz very hard": {"Net_A": 0.405, "Net C": 0.305},
        "Speech WER ↓": {"Net_A": 0.875, "Net B": 0.895, "Net C": 0.795},
    }


def test_aider_is_judged_on_its_last_try(write):
    run = "- model: {}\n  test_cases: 200\n  pass_rate_1: 0.5\n  pass_rate_2: {}\n  user_asks: 40\n"
    result = saturation(write(run.format("a", 1.0) + run.format("b", 0.5), "runs.yml"))
    assert (scores(result), result.benchmarks[0].items) == ({"runs": {"a": 0.01, "b": 0.005}}, 200)


def test_other_yaml_needs_its_score_named(write):
    path = write("- who: a\n  got: 0.9\n- who: b\n  got: 0.8\n", "runs.txt")
    with pytest.raises(InputError, match=r"it has who, got.*--score"):
        saturation(path)
    assert scores(saturation(path, model="who", score="got")) == {"got": {"a": 0.9, "b": 0.8}}


def test_vlmevalkit_names_models_and_datasets_by_path(write, tmp_path):
    for model, folder, x in (("m_1", "m_1", 6), ("m_2", "m_2/T20250101_Gabc", 5)):
        write(
            f'"split","Overall","art"\n"dev","0.{x}","0.1"\n"val","0.{x}5","0.2"\n',
            f"{folder}/{model}_A_acc.csv",
        )
        write(f'"split","Overall"\n"Overall","{x}0"\n"hard","10"\n', f"{folder}/{model}_B_C_score.csv")
        write('"perception","OCR"\n"1500","90"\n', f"{folder}/{model}_D_score.csv")
    result = saturation(tmp_path)
    assert scores(result) == {
        "A dev": {"m_1": 0.6, "m_2": 0.5},
        "A val": {"m_1": 0.65, "m_2": 0.55},
        "B_C": {"m_1": 0.6, "m_2": 0.5},
    }
    assert "it has perception, OCR" in " ".join(result.warnings)


@pytest.mark.parametrize(
    "text",
    [
        "accuracy: 0.91\nf1: 0.88\nloss: 0.3\n",
        "metric,value\naccuracy,0.91\nf1,0.88\n",
        "a:\n  accuracy: 0.9\n  epochs: 30\nb:\n  accuracy: 0.8\n  epochs: 40\n",
        "[a]\naccuracy = 0.9\n[b]\naccuracy = 0.8\n",
        "lr = 0.1\nmomentum = 0.9\ndropout = 0.5\n",
        "epoch 1 loss 0.9 acc 0.5\nepoch 2 loss 0.7 acc 0.6\nepoch 3 loss 0.5 acc 0.7\n",
        "2024-01-01 10:00:00,123 INFO step 1\n2024-01-01 10:00:01,456 INFO step 2\n",
        "numpy==2.0\nscipy==1.11\n",
        "split,Overall,math\ndev,0.5,0.4\nval,0.6,0.3\n",
        "benchmark,month,n_models,max_score,spread\nx,2024-01,70,72.5,13.5\nx,2024-02,80,73.5,12.5\n",
        "      precision  recall  f1-score  support\n\ncat  0.9  0.8  0.85  50\ndog  0.7  0.8  0.75  50\n"
        "macro avg  0.8  0.8  0.8  100\n",
    ],
    ids=by_content,
)
def test_text_that_compares_no_models_is_refused(write, text):
    with pytest.raises(InputError, match=r"notes\.txt"):
        saturation(write(text, "notes.txt"))


@pytest.mark.parametrize(
    ("folder", "benchmark", "model", "score"),
    [
        ("alpaca_eval", "weighted_alpaca_eval_gpt4_turbo_leaderboard win_rate", "NullModel", 0.7692),
        ("opencompass/text", "OpenFinData-emotion_identification", "qwen-14b-chat-hf", 0.8533),
        ("opencompass/markdown", "musr_murder_mysteries", "gemma-2-9b-it-turbomind", 0.748),
        ("vlmevalkit", "ChartQA_TEST", "vila_8b", 0.5088),
        ("aider/polyglot/polyglot_leaderboard.yml", "polyglot_leaderboard", "gpt-5 (medium)", 0.867),
        ("simple_evals", "Arabic", "o1", 0.89),
        ("latex/main_results/main_results.tex", "Cls (8)", "Gemini 3.1 Pro", 0.852),
    ],
)
def test_real_files_give_their_published_scores(real_data, folder, benchmark, model, score):
    assert scores(saturation(real_data / "scores/harnesses" / folder))[benchmark][model] == score


def test_rows_of_bookkeeping_are_not_benchmarks(write):
    path = write("benchmark,ant,bee\ntelling time,86.5,85.5\nCost ($),12.5,30.5\nmax_score,100,100\n")
    result = saturation(path)
    assert scores(result) == {"telling time": {"ant": 0.865, "bee": 0.855}}
    assert "'Cost ($)' is not read" in said(result)
    assert list(scores(saturation(path, where={"benchmark": "Cost ($)"}))) == ["Cost ($)"]


def test_a_stated_perfect_score_is_pointed_out(write):
    assert "--scale 'quiz=50'" in said(saturation(write("model,quiz,max_score\na,45,50\nb,30,50\n")))
