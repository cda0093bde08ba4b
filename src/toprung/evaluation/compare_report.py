"""The answer of `toprung compare` as a Report."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from toprung.evaluation.compare_result import NO_SIZE, Compared, Estimate, Overall
from toprung.evaluation.compare_suite import variants_among
from toprung.phrases import counted, listed, some
from toprung.render.charts import GREY, PALETTE, forest, number
from toprung.render.numbers import Format, decimals, percent, points, short_percent, signed, with_interval
from toprung.render.report import Block, Bullets, Chart, Column, PageOnly, Report, Section, Spec, Table, Text
from toprung.stats.interval import Interval

if TYPE_CHECKING:
    from toprung.evaluation.compare import Comparison

_COLOURS = {"better": PALETTE[2], "worse": PALETTE[1], "negligible": PALETTE[0], "inconclusive": GREY}
_MOST_PANELS = 12
_MOST_CHARTED = 60  # rows of a panel
_MOST_DETAILED = 30  # comparisons whose items and categories the page shows
_MOST_LISTED = 10  # sentences of a list, in a terminal
_COUNT = decimals(0)


def headline(result: "Comparison") -> str:
    rows = result.comparisons
    drops = sorted((row for row in rows if row.p is None and row.gain < 0), key=lambda row: row.gain)
    if not drops or len(rows) == 1:
        return _answer(result)
    return f"{_answer(result)} Behind, but untested: {some(map(_fall, drops), 3)}."


def _fall(row: Compared) -> str:
    score = percent if row.bounded else decimals(2)
    return f"{row.model} on {row.benchmark} ({score(row.score)} against {score(row.baseline_score)})"


def _over(mean: Overall) -> str:
    used, others = len(mean.benchmarks), sum(why != "itself an average" for why in mean.left_out.values())
    return f"over {f'{used:,} of ' if others else ''}{counted(used + others, 'benchmark')}"


def _answer(result: "Comparison") -> str:
    rows, baseline = result.comparisons, result.baseline
    if len(rows) == 1:
        (row,) = rows
        sentence = f"{_claim(row, row.model, baseline)} on {row.benchmark}: {_in_words(row, row.bounded)}."
        return sentence if row.p is not None else f"{sentence} {row.reason}"
    if all(row.p is None for row in rows):
        return f"None of the {len(rows):,} differences from {baseline} can be tested. {rows[0].reason}"
    if not _is_suite(result):
        return _of_many(rows, f"{baseline} on {rows[0].benchmark}", rows[0].bounded) + "."
    means = [each for each in result.overall if each.difference is not None]
    if len({row.model for row in rows}) > 1:
        worse = [f"{row.model} on {row.benchmark}" for row in rows if row.verdict == "worse"]
        single = f" Worse on single benchmarks: {some(worse, 3)}." if worse else ""
        if means:
            return f"{_of_many(means, f'{baseline} over the suite', True)}.{single}"
        return f"Of {len(rows):,} comparisons with {baseline}, {_tally(rows)}.{single}"
    where = {
        verdict: [row.benchmark for row in rows if row.verdict == verdict] for verdict in ("better", "worse")
    }
    clear = listed([f"{verdict} on {some(names, 3)}" for verdict, names in where.items() if names])
    if not means:
        return f"Against {baseline}, {rows[0].model} is {clear or 'nowhere clearly better or worse'}."
    (mean,) = means
    single = f"It is {clear}." if clear else "No single benchmark shows it better or worse."
    return f"{_claim(mean, mean.model, baseline)} {_over(mean)}: {_in_words(mean, True)}. {single}"


def _is_suite(result: "Comparison") -> bool:
    return len({row.benchmark for row in result.comparisons}) > 1


def _claim(row: Compared | Overall, model: str, baseline: str) -> str:
    if row.p is None:
        return f"{model} cannot be tested against {baseline}"
    if row.verdict == "negligible":
        return f"{model} differs negligibly from {baseline}"
    if row.verdict == "inconclusive":
        return f"{model} cannot be told apart from {baseline}"
    return f"{model} is {row.verdict} than {baseline}"


def _of_many(rows: Sequence[Compared | Overall], against: str, bounded: bool) -> str:
    better = [row for row in rows if row.verdict == "better"]
    if not better:
        worse = [row.model for row in rows if row.verdict == "worse"]
        named = f"worse ({some(worse, 3)})"
        return f"No model is clearly better than {against}: {_tally(rows, 'model').replace('worse', named)}"
    best = max(better, key=lambda row: abs(row.interval.value))
    rest = _tally([row for row in rows if row.verdict != "better"], "model")
    amount = _in_words(best, bounded)
    if isinstance(best, Overall) and best.left_out:
        amount += f" {_over(best)}"
    grounds = {row.benchmarks if isinstance(row, Overall) else row.items for row in better}
    if len(better) == 1:
        start = f"Only {best.model} is better than {against}, at {amount}"
    else:
        start = f"{len(better):,} of {len(rows):,} models are better than {against}, "
        unequal = f"not all on the same {'benchmarks' if isinstance(best, Overall) else 'items'}"
        start += f"led by {best.model} at {amount}" if len(grounds) == 1 else unequal
    return f"{start}; {rest}" if rest else start


def _tally(rows: Sequence[Compared | Overall], noun: str = "") -> str:
    counts = Counter[str](row.verdict for row in rows)
    found = [(counts[name], name) for name in _COLOURS if counts[name]]
    return listed(
        [
            f"{counted(n, noun) if noun and not at else f'{n:,}'} {'is' if n == 1 else 'are'} {name}"
            for at, (n, name) in enumerate(found)
        ]
    )


def _format(bounded: bool) -> Format:
    return points if bounded else lambda value: signed(value, 2)


def _in_words(row: Estimate, bounded: bool) -> str:
    return with_interval(row.interval, _format(bounded), unit=" points" if bounded else "", named=True)


def _cell(row: Estimate, bounded: bool = True) -> str | None:
    return None if row.difference is None else with_interval(row.interval, _format(bounded))


def _p(value: float) -> str:
    return "<0.001" if value < 0.001 else f"{value:.3f}"


def headline_report(result: "Comparison") -> Report:
    rows = result.comparisons
    models = list(dict.fromkeys(row.model for row in rows))
    who, verdict = "Which models are", ""
    if len(models) == 1:
        who, verdict = (
            f"Is {models[0]}",
            next(each.verdict for each in result.overall if each.model in models),
        )
    return Report(f"{who} better than {result.baseline}?", headline(result), (), result.warnings, verdict)


def compare_report(result: "Comparison", *, page: bool = False) -> Report:
    """Without `page`, what only a page shows is not built."""
    rows = result.comparisons
    blocks: list[Block] = [
        result.baseline_reason and Text(result.baseline_reason),
        _forest(result) if page else None,
        differences_table(result),
        Section("What would settle it", _listing(_unsettled(result)), "settle"),
    ]
    if len(rows) == 1:
        details = _details(rows[0], 1, folded=False)
        blocks += (
            [Section("Items and categories", details, "items")] if page else details + _examples(rows[0])
        )
    elif page:
        # What got worse is what a reader looks for first.
        chosen = sorted(rows, key=lambda row: row.verdict != "worse")[:_MOST_DETAILED]
        details = [block for at, row in enumerate(chosen, 1) for block in _details(row, at, folded=True)]
        if details and len(rows) > len(chosen):
            details.append(
                Text(f"Of {len(chosen)} of the {len(rows):,} comparisons. --json has all.", minor=True)
            )
        blocks.append(Section("Items and categories", details, "items"))
    blocks.append(Section("What was assumed", _listing([*_methods(result), *result.notes]), "assumed"))
    return replace(headline_report(result), blocks=blocks)


def _listing(sentences: Sequence[str]) -> list[Block]:
    if len(sentences) <= _MOST_LISTED:
        return [Bullets(sentences)]
    rest = f"{len(sentences) - _MOST_LISTED:,} more are in the output of --json."
    return [Bullets(sentences[:_MOST_LISTED]), Text(rest, minor=True)]


def _unsettled(result: "Comparison") -> list[str]:
    """One sentence for each reason, with the comparisons that it is about."""
    rows, by_reason = result.comparisons, defaultdict(list)
    has_models, has_benchmarks = len(result.overall) > 1, _is_suite(result)
    for row in rows:
        if row.verdict == "inconclusive" and (row.p is not None or len(rows) > 1):
            by_reason[row.reason].append(
                " on ".join([row.model] * has_models + [row.benchmark] * has_benchmarks)
            )
    return [f"{some(names, 3)}: {reason}" if names[0] else reason for reason, names in by_reason.items()]


def _methods(result: "Comparison") -> list[str]:
    tested = [row for row in result.comparisons if row.test]
    tests = list(dict.fromkeys(str(row.test) for row in tested))
    sentences = [f"Test: {'; '.join(tests)}."] if tests else []
    if any(row.seeds is None for row in tested):
        which = "Without seeds, an interval" if any(row.seeds for row in tested) else "The interval"
        sentences.append(f"{which} is about the models as trained: training again could give other scores.")
    if any(row.gained is None and row.items for row in tested):
        sentences.append(
            "Totals cannot be paired. Per-item results would most likely give narrower intervals."
        )
    if any(row.gained is None for row in tested) and _is_suite(result):
        sentences.append("In a mean of totals, benchmarks with different names are taken to share no items.")
        totals = dict.fromkeys(row.benchmark for row in tested if row.gained is None and row.bounded)
        sentences += [f"Taken to be one test set: {listed(names)}." for names in variants_among([*totals])]
    for each in result.overall if _is_suite(result) else ():
        if each.left_out:
            names = some(f"{name} ({why})" for name, why in each.left_out.items())
            sentences.append(f"The mean of {each.model} leaves out {names}.")
    return sentences


def _mean_label(mean: Overall) -> str:
    return f"Mean of {counted(len(mean.benchmarks), 'benchmark')}"


def _by_model(result: "Comparison") -> list[tuple[Overall, list[Compared]]]:
    """The best model first."""
    is_suite, rows = _is_suite(result), defaultdict(list)
    for row in result.comparisons:
        rows[row.model].append(row)

    def gain(mean: Overall) -> float:
        return (mean.difference or 0.0) if is_suite else rows[mean.model][0].gain

    means = sorted((each for each in result.overall if each.model in rows), key=gain, reverse=True)
    return [(mean, rows[mean.model]) for mean in means]


def differences_table(result: "Comparison") -> Table:
    """Each comparison, and below those of a suite their mean."""
    is_suite, lines = _is_suite(result), list[list[Any]]()
    for mean, rows in _by_model(result):
        for row in rows:
            score = percent if row.bounded else decimals(2)
            name = row.benchmark + (" (lower is better)" if row.lower_is_better else "")
            counts = (None if ids is None else f"{len(ids):,}" for ids in (row.gained, row.lost))
            estimate = [_cell(row, row.bounded), row.verdict, row.p_adjusted]
            scores = map(score, (row.baseline_score, row.score))
            lines.append([row.model, name if is_suite else None, *estimate, *scores, *counts])
        if is_suite and mean.benchmarks:
            blank = ["", "", *["" if any(row.gained is not None for row in rows) else None] * 2]
            lines.append([mean.model, _mean_label(mean), _cell(mean), mean.verdict, mean.p_adjusted, *blank])
    columns = [
        *map(Column, ("Model", "Benchmark")),
        Column("Difference (95% interval)", str),
        Column("Verdict"),
        Column("p", _p, minor=True),
        *(Column(header, str, minor=True) for header in ("Baseline", "Score", "Gained", "Lost")),
    ]
    first = result.comparisons[0]
    on = "" if is_suite else f" on {first.benchmark}{' (lower is better)' if first.lower_is_better else ''}"
    title = f"Against {result.baseline}{on}"
    table = Table("differences", title, columns, lines, _table_note(result), rest="--csv writes them all.")
    return table.without_empty_columns()


def _table_note(result: "Comparison") -> str:
    rows = result.comparisons
    units = {row.bounded for row in rows}
    unit = "in the scores' own units" if True not in units else "in percentage points"
    if len(units) > 1:
        unit += " where the scores are percentages"
    note = f"Model minus baseline{f' of pass@{result.pass_at}' if result.pass_at else ''}, {unit}."
    if (tested := sum(row.p is not None for row in rows)) > 1:
        note += f" Each interval stands alone; p and the verdict allow for all {tested:,} comparisons (Holm)."
    if _is_suite(result) and True in units:
        note += " In a mean, every benchmark weighs the same. The means are corrected apart, over the models."
    if any(row.omits_items for row in rows):
        note += f" {NO_SIZE}"
    if result.margin is not None:
        note += f" Negligible: within {short_percent(result.margin).removesuffix('%')} points."
    return note.replace("within 1 points", "within 1 point")


def _details(row: Compared, at: int, *, folded: bool) -> list[Block]:
    """The categories and the changed items of one comparison."""
    of = f"{row.model} on {row.benchmark}: " if folded else ""
    blocks: list[Block] = []
    if row.categories:
        columns = [Column("Category"), Column("Items", _COUNT), Column("Difference (95% interval)", str)]
        lines = [
            [each.category, each.items, _cell(each), each.p_adjusted]
            for each in sorted(row.categories, key=lambda each: each.interval.value)
        ]
        note = (
            f"For exploring. The intervals are not corrected; p allows for these {len(lines):,} categories."
        )
        title = f"{of}by category" if of else "By category"
        blocks.append(Table(f"categories-{at}", title, [*columns, Column("p", _p)], lines, note, 20, folded))
    for name, ids in (("lost", row.lost), ("gained", row.gained)):
        shown = [each for each in row._examples if (each.score > each.baseline_score) == (name == "gained")]
        if ids:
            columns = [Column("Item"), Column("Baseline", short_percent), Column("Score", short_percent)]
            lines = [[str(each.item), each.baseline_score, each.score, each.text or None] for each in shown]
            note = f"The first {len(shown)}, by the size of the change. --json has all." * (
                len(ids) > len(shown)
            )
            title = f"{of}{counted(len(ids), 'item')} {name}"
            table = Table(f"{name}-{at}", title, [*columns, Column("Text")], lines, note, folded=folded)
            blocks.append(PageOnly([table.without_empty_columns()]))
    return blocks


def _examples(row: Compared) -> list[Block]:
    """For a terminal: the text of a few items that were lost, and of a few gained."""
    blocks: list[Block] = []
    for name, ids, texts in (("Lost", row.lost, row.lost_texts), ("Gained", row.gained, row.gained_texts)):
        firsts = zip((ids or ())[:3], texts or (), strict=False)
        lines = [f"{item}: {' '.join(text.split())}" for item, text in firsts]
        blocks.append(Section(f"{name}, for example", [Bullets(lines)]))
    return blocks


def _forest(result: "Comparison") -> Chart:
    """A panel for each model of a suite, or one of all models. Scores in other units have their own."""
    groups, is_suite = _by_model(result), _is_suite(result)
    panels: dict[tuple[str, bool], list[tuple[str, Interval, str]]] = defaultdict(list)
    for mean, _ in groups if is_suite and len(groups) > 1 else ():
        if mean.benchmarks:
            panels["Mean over the suite", True].append((mean.model, mean.interval, mean.verdict))
    for mean, rows in groups:
        if is_suite and mean.benchmarks:
            panels[mean.model, True].append((_mean_label(mean), mean.interval, mean.verdict))
        for row in rows:
            if is_suite and row.bounded:
                panels[row.model, True].append((row.benchmark, row.interval, row.verdict))
            else:
                title = row.benchmark + (" (lower is better)" if row.lower_is_better else "")
                panels[title, row.bounded].append((row.model, row.interval, row.verdict))
    caption = "Each line is a 95% interval, and its colour the verdict after Holm's correction."
    if result.margin is not None:
        caption += " The band is the margin."
    if len(panels) > _MOST_PANELS or max(map(len, panels.values())) > _MOST_CHARTED:
        caption += f" At most {_MOST_PANELS} panels of {_MOST_CHARTED} lines are drawn."
    kept = {key: rows[:_MOST_CHARTED] for key, rows in list(panels.items())[:_MOST_PANELS]}
    # Panels of percentages share one axis, so that their lines can be compared.
    intervals = [row[1] for (_, bounded), rows in kept.items() if bounded for row in rows]
    ends = [end for each in intervals for end in (each.value, *each.ends) if end is not None]
    margin = result.margin or 0
    span = [min([-margin, *ends]), max([margin, *ends])]
    drawn = [
        _panel(title, rows, span if bounded else None, margin) for (title, bounded), rows in kept.items()
    ]
    return Chart("forest", f"Differences from {result.baseline}", caption, drawn)


def _in_points(interval: Interval) -> Interval:
    low, high = (None if end is None else 100 * end for end in interval.ends)
    return Interval.of(100 * interval.value, low, high)


def _panel(
    title: str, rows: Sequence[tuple[str, Interval, str]], span: list[float] | None, margin: float
) -> Spec:
    """`span` is the axis for fractions, and None for scores in their own units."""
    axis, verdicts = "Model minus baseline", {verdict for _, _, verdict in rows}
    colours = {verdict: colour for verdict, colour in _COLOURS.items() if verdict in verdicts}
    if span:
        axis, span, margin = f"{axis}, in points", [100 * end for end in span], 100 * margin
        rows = [(label, _in_points(each), verdict) for label, each, verdict in rows]
    scale = {"domain": span, "nice": True} if span else {"zero": True}
    panel = forest(rows, axis, "+.2~f" if span else "+~g", groups=colours, zero_line=True, scale=scale)
    panel["layer"][-1]["encoding"]["color"]["legend"] = {"columns": 2}  # three do not fit a phone
    if span and margin:
        band = {
            "data": {"values": [{"from": -margin, "to": margin}]},
            "mark": {"type": "rect", "color": PALETTE[0], "opacity": 0.1},
            "encoding": {"x": number("from", axis), "x2": {"field": "to"}},
        }
        panel["layer"].insert(0, band)
    return panel | {"title": title}
