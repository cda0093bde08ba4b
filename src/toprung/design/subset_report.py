"""The report on a subset."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from toprung.design.held_out import against_random, splits_note, versus_random_panel
from toprung.phrases import counted
from toprung.render.charts import GREY, PALETTE, number
from toprung.render.numbers import percent, share, with_interval
from toprung.render.report import Block, Bullets, Chart, Column, PageOnly, Report, Section, Spec, Table

if TYPE_CHECKING:
    from toprung.design.subset import HeldOutSubset, Subset


def subset_report(subset: Subset) -> Report:
    scores = [each.score for each in subset.models]
    notes = [
        "A model's mean on these items is not its full score. To estimate that, add the intercept to the sum "
        "of weight x score, with 0 for wrong and 1 for right. The weights were fitted to full scores from "
        f"{share(min(scores))} to {share(max(scores))}, and are less reliable outside that range.",
        *subset.notes,
    ]
    blocks: list[Block]
    if (held_out := subset.held_out) is None:
        blocks = [subset.untested, _models_table(subset)]
    else:
        notes.insert(0, f"The final list of items was chosen with all {len(subset.models):,} models.")
        blocks = [*_findings(held_out), _held_out_table(held_out), _held_out_chart(subset, held_out)]
        blocks.append(PageOnly([_models_table(subset)]))
    blocks.append(Section("Notes", [Bullets(notes)]))
    return Report(f"A subset of {subset.name}", _headline(subset), blocks, subset.warnings)


def _headline(subset: Subset) -> str:
    items = f"{len(subset.items):,} of the {counted(subset.full_size, 'item')} of {subset.name}"
    if subset.held_out is None:
        return f"Chose {items}, but could not test how well they tell models apart."
    if (kept := subset.held_out.kept) is None:
        return f"Chose {items}, but even the full set hardly separates any two models."
    return (
        f"On held-out models, {items} still separate {kept.chosen.value:.0%} of the model pairs that the "
        f"full set separates, {against_random(kept)}"
    )


def _findings(held_out: HeldOutSubset) -> Iterator[str]:
    if (error := held_out.error) is not None:
        line = (
            f"The estimate of the full score is off by {_points(error.chosen.value)} points on average, and "
            f"by at most {_points(held_out.error_95)} in 95% of cases."
        )
        if error.chosen.value > 1.25 * error.random.value + 1e-9:
            line += (
                f" Random items estimate it better: they are off by {_points(error.random.value)} on average."
            )
        yield line
    if (ties := held_out.ties_split) is not None and ties.chosen.value > ties.random.value + 0.05:
        yield (
            f"The subset also separates {ties.chosen.value:.0%} of the pairs that the full set leaves tied, "
            "so confirm a narrow win on the full set."
        )
    if (stronger := held_out.for_stronger) is not None:
        yield (
            "Future models may be stronger. A subset chosen with the weaker half of the models keeps "
            f"{stronger.kept:.0%} of the stronger half's separated pairs, against {stronger.random_kept:.0%} "
            f"for a random choice, and its estimate is off by {_points(stronger.error)} points."
        )


def _points(error: float) -> str:
    """Without a sign, since an absolute error has none."""
    return f"{100 * error:z.2f}"


def _held_out_table(held_out: HeldOutSubset) -> Table:
    measures = [
        ("Separated pairs kept", held_out.kept, share),
        ("Pairs reversed", held_out.reversed, share),
        ("Tied pairs separated", held_out.ties_split, share),
        ("Score error, points", held_out.error, _points),
    ]
    rows = [
        (name, with_interval(each.chosen, format), with_interval(each.random, format), each.outcome or "")
        for name, each, format in measures
        if each is not None
    ]
    columns = [
        Column("Measure"),
        Column("Subset", str),
        Column("Random items", str),
        Column("Against random"),
    ]
    note = (
        f"{splits_note(held_out, 'choose the items')} Reversed: the share of all pairs that are separated in "
        "the opposite order to the full set's."
    )
    return Table("held-out", "On held-out models", columns, rows, note)


def _models_table(subset: Subset) -> Table:
    is_tested = subset.held_out is not None
    columns = [
        Column("Model"),
        *(Column(name, percent) for name in ("Full score", "On the subset", "Estimate")),
    ]
    rows = [
        (each.model, each.score, each.subset_score, each.held_out_estimate if is_tested else each.estimate)
        for each in subset.models
    ]
    if is_tested:
        note = "Estimate: the mean over the splits in which the model was held out."
    else:
        note = "The weights were fitted to these same models, so other models' estimates will be less close."
    return Table("models", "The models", columns, rows, note, folded=is_tested, rest="--json has them all.")


def _held_out_chart(subset: Subset, held_out: HeldOutSubset) -> Chart:
    measures = {"kept": held_out.kept, "reversed": held_out.reversed, "ties separated": held_out.ties_split}
    known = [(name, each) for name, each in measures.items() if each is not None]
    pairs = versus_random_panel(known, "the subset", "Share of model pairs") | {"height": 240}
    caption = (
        "In the first chart, lines are 95% intervals. In the second, each dot is a model's mean estimate "
        "over the splits in which it was held out; a dot on the line is exact."
    )
    return Chart("held-out", "Pairs and estimates", caption, [pairs, _estimates_panel(subset)], columns=2)


def _estimates_panel(subset: Subset) -> Spec:
    values = [
        {"model": each.model, "full": each.score, "estimate": each.held_out_estimate}
        for each in subset.models
        if each.held_out_estimate is not None
    ]
    axis = {"scale": {"zero": False}, "axis": {"format": "~%", "tickCount": 6}}
    tooltip = [{"field": "model"}, *(number(name, name, format=".2%") for name in ("full", "estimate"))]
    diagonal = {
        "mark": {"type": "line", "color": GREY},
        "encoding": {"y": number("full", "Estimate", **axis)},
    }
    dots = {
        "mark": {"type": "circle", "color": PALETTE[0], "size": 40},
        "encoding": {"y": number("estimate", "Estimate", **axis), "tooltip": tooltip},
    }
    encoding = {"x": number("full", "Full score", **axis)}
    return {"data": {"values": values}, "height": 240, "encoding": encoding, "layer": [diagonal, dots]}
