"""The table of file formats. To add one, write its `recognise` and `read`, and add a line to READERS."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from toprung.scores.input_file import InputFile
from toprung.scores.options import ReadOptions
from toprung.scores.raw import RawScores
from toprung.scores.readers import (
    arrays,
    binary_tables,
    evalplus,
    every_eval_ever,
    helm,
    inspect_archive,
    inspect_logs,
    json_reports,
    json_tables,
    latex_tables,
    lighteval,
    lm_eval,
    lm_eval_samples,
    mteb,
    swe_bench,
    text_tables,
    vlmevalkit,
    yaml_tables,
)
from toprung.scores.readers.harness import read_side_file
from toprung.scores.tables.sheet import Sheet

# A harness's reader knows where the scores are, and returns RawScores. A general format returns a table or an
# array, which may then be read as scores, as predictions or as labels.
Parsed: TypeAlias = RawScores | Sheet | arrays.NamedArray


class ScoreReader(NamedTuple):
    suffixes: str  # files with these are looked for in a folder; a file's content alone picks its reader
    recognise: Callable[[InputFile], bool]
    read: Callable[[InputFile, ReadOptions], Sequence[Parsed]]


# The first that recognises a file reads it, so harnesses come before plain JSON.
READERS = (
    ScoreReader(".json", helm.is_side_file, read_side_file),
    ScoreReader(".parquet", lighteval.is_details, lighteval.read_details),
    ScoreReader(".npy .npz", arrays.is_numpy, arrays.read_numpy),
    ScoreReader(".parquet", binary_tables.is_parquet, binary_tables.read_parquet),
    ScoreReader(".csv", vlmevalkit.is_output, vlmevalkit.read_output),
    ScoreReader(".xlsx", binary_tables.is_workbook, binary_tables.read_workbook),
    ScoreReader(".json", lighteval.is_results, lighteval.read_results),
    ScoreReader(".json", json_reports.is_promptfoo, json_reports.read_promptfoo),
    ScoreReader(".json", lm_eval.is_results, lm_eval.read_results),
    ScoreReader(".json", inspect_logs.is_log, inspect_logs.read_log),
    ScoreReader(".json", inspect_logs.is_side_file, read_side_file),
    ScoreReader(".eval", inspect_archive.is_archive, inspect_logs.read_archive),
    ScoreReader(".jsonl", lm_eval_samples.is_samples, lm_eval_samples.read_samples),
    ScoreReader(".json", helm.is_stats, helm.read_stats),
    ScoreReader(".json", helm.is_per_instance, helm.read_per_instance),
    ScoreReader(".json", helm.is_group, helm.read_group),
    ScoreReader(".json", mteb.is_results, mteb.read_results),
    ScoreReader(".json .jsonl", mteb.is_side_file, read_side_file),
    ScoreReader(".json", swe_bench.is_report, swe_bench.read_report),
    ScoreReader(".json", swe_bench.is_entry, swe_bench.read_entry),
    ScoreReader(".json .jsonl", swe_bench.is_side_file, read_side_file),
    ScoreReader(".json", evalplus.is_results, evalplus.read_results),
    ScoreReader(".jsonl", evalplus.is_side_file, read_side_file),
    ScoreReader(".json .jsonl", every_eval_ever.is_record, every_eval_ever.read_record),
    ScoreReader(".jsonl", every_eval_ever.is_samples, every_eval_ever.read_samples),
    ScoreReader(".json", json_reports.is_bfcl, json_reports.read_bfcl),
    ScoreReader(".json", json_reports.is_alpaca_eval, json_reports.read_alpaca_eval),
    ScoreReader(".json", json_reports.is_papers_with_code, json_reports.read_papers_with_code),
    ScoreReader(".json", arrays.is_json_numbers, arrays.read_json_numbers),
    ScoreReader(".json .jsonl .ndjson", json_tables.is_json, json_tables.read_json),
    # Not looked for in a folder, where they are mostly settings, or copies of its tables.
    ScoreReader("", yaml_tables.is_yaml, yaml_tables.read_yaml),
    ScoreReader("", latex_tables.is_latex, latex_tables.read_latex),
    ScoreReader(".md", text_tables.is_markdown, text_tables.read_markdown),
    ScoreReader(".csv .tsv .txt", lambda file: True, text_tables.read_delimited),
)


def suffixes() -> set[str]:
    return {suffix for reader in READERS for suffix in reader.suffixes.split()}


def parse(file: InputFile, options: ReadOptions) -> Sequence[Parsed]:
    """What a file holds: usually one thing, but one for each task of a harness or sheet of a workbook."""
    return next(reader for reader in READERS if reader.recognise(file)).read(file, options)
