"""The tabular environments of a LaTeX document."""

import re
from dataclasses import replace

from toprung.files.cells import is_number
from toprung.scores.input_file import InputFile
from toprung.scores.options import ReadOptions
from toprung.scores.raw import NoScoresError
from toprung.scores.tables.sheet import Sheet, check_cells, sheet_from_rows

_ARGUMENT = r"\s*\{(?:[^{}]|\{(?:[^{}]|\{[^{}]*\})*\})*\}"  # braces nested up to three deep
_OPTION = r"(?:\[[^\[\]]*\])?"
_BEGIN = re.compile(
    rf"\\begin\{{(?:tabular[*xy]?|longtable|NiceTabular|tblr)\}}{_OPTION}(?:{_ARGUMENT}){{1,2}}"
)
_END = re.compile(r"\\end\{(?:tabular[*xy]?|longtable|NiceTabular|tblr)\}")
_ROW_END = re.compile(rf"\\\\\*?{_OPTION}|\\tabularnewline")
_STACKED = re.compile(rf"\\(?:makecell|shortstack|thead){_OPTION}({_ARGUMENT})")
_RULE = re.compile(
    rf"\\(?:(?:top|mid|bottom)rule|hline|hdashline|addlinespace|end(?:first)?head|end(?:last)?foot){_OPTION}"
    rf"|\\(?:cmidrule|cline|cdashline|hhline|Xhline|specialrule|noalign|rowcolor|caption|label){_OPTION}"
    rf"(?:\([lr]*\))?{_ARGUMENT}(?:\{{[\d.]+\w\w\}})*"
)
_COLUMN_SPAN = re.compile(rf"\\multicolumn\s*\{{(\d{{1,3}})\}}{_ARGUMENT}")
_ROW_SPAN = re.compile(
    rf"\\multirow{_OPTION}\s*\{{(-?\d{{1,4}})[.\d]*\}}{_OPTION}(?:\*|{_ARGUMENT}){_OPTION}"
)
# In order: what is dropped with its argument, what is a symbol, and what only sets a style.
_REPLACEMENTS = [
    (re.compile(pattern), text)
    for pattern, text in (
        (
            rf"\\(?:cite\w*|footnote|tnote|textsuperscript|[hv]space|phantom|ref)\*?{_OPTION * 2}{_ARGUMENT}",
            "",
        ),
        (
            rf"\\(?:cellcolor|textcolor|color|colorbox|rotatebox|scalebox|raisebox|href){_OPTION}{_ARGUMENT}",
            "",
        ),
        (rf"\^(?:{_ARGUMENT}|\\[a-z]+|\*)", ""),
        (r"\\pm(?![a-z])", "\u00b1"),
        (r"\\uparrow", "\u2191"),
        (r"\\downarrow", "\u2193"),
        (r"\\(?:text[a-z]{0,3}|math[a-z]{2,3}|emph|underline|uline|bm|boldsymbol|mbox|num)(?=\s*\{)", ""),
        (r"\\(?:bf|it|em|sc|tt|rm|bfseries|itshape|tiny|small|(?:script|footnote)size)\b", ""),
        (r"\\(?:q?quad|d?dagger)\b", ""),
        (r"(?<!\\)_\s*\{([^{}]*)\}", r" \1"),
        (r"\\[,;: ]|~", " "),
        (r"(?<!\\)[{}$]|\\!", ""),
        (r"\\([%_&#$])", r"\1"),
        (r"(?<=\d) (?=\d*\.\d+\s*$)", " \u00b1 "),  # an error bar set as a subscript
    )
]


def is_latex(file: InputFile) -> bool:
    if file.path is not None and file.path.suffix == ".tex":
        return True
    has_table = re.search(
        r"^\s*(\\begin\{(tabular|longtable)|\\toprule)|&.*\\\\\s*$", file.head, re.MULTILINE
    )
    return has_table is not None and re.match(r"\s*[%\\]|.*&.*\\\\", file.head) is not None


def read_latex(file: InputFile, options: ReadOptions) -> list[Sheet]:
    """Every table in the document. A file of bare rows, as for \\input, is one table."""
    check_cells(file.label, file.data.count(b"&"))
    text = re.sub(r"(?<!\\)%.*", "", file.lines().read())
    bodies = [_END.split(part)[0] for part in _BEGIN.split(text)[1:]] or [text]
    if len(bodies) > 1 and any(not _END.search(part) for part in _BEGIN.split(text)[1:]):
        raise NoScoresError(f"{file.label}: one tabular is inside another. Save the table as CSV.")
    tables = [rows for rows in map(_rows, bodies) if len(rows) > 1]
    if not tables:
        raise NoScoresError(f"{file.label}: no tabular has a header and rows of numbers. Save one as CSV.")
    return [replace(sheet_from_rows(file.label, rows, header_number=1), name=file.stem) for rows in tables]


def _plain(cell: str) -> str:
    for pattern, text in _REPLACEMENTS:
        cell = pattern.sub(text, cell)
    return " ".join(cell.split())


def _rows(body: str) -> list[list[str]]:
    """The header, joined from all the rows above the first number, and then the rows that hold numbers."""
    body = _STACKED.sub(lambda found: found[1].replace("\\\\", " "), _RULE.sub("", body))
    rows: list[list[str]] = []
    spans = []
    for line in _ROW_END.split(body):
        row: list[str] = []
        for cell in re.split(r"(?<!\\)&", line):
            width = int(found[1]) if (found := _COLUMN_SPAN.search(cell)) else 1
            text = _plain(_ROW_SPAN.sub("", _COLUMN_SPAN.sub("", cell)))
            if found := _ROW_SPAN.search(cell):
                spans.append((len(rows), int(found[1]), len(row), text))
            # A heading covers each column below it, but one score is not several.
            row += [text, *["" if is_number(text) else text] * (width - 1)]
        rows.append(row)
    for first, height, column, text in spans:
        for row in rows[first : first + height] if height > 0 else rows[max(0, first + height + 1) : first]:
            row[column : column + 1] = [cell or text for cell in row[column : column + 1]]
    rows = [row for row in rows if len(set(row) - {""}) > 1 or (len(set(row)) > 1 and row is rows[0])]
    start = next((at for at, row in enumerate(rows) if any(is_number(c.split("/")[0]) for c in row[1:])), 0)
    if not start:
        return []
    width = max(map(len, rows))
    columns = zip(*(row + [""] * (width - len(row)) for row in rows[:start]), strict=True)
    return [[" ".join(dict.fromkeys(filter(None, parts))) for parts in columns], *rows[start:]]
