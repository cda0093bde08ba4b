"""A subset in words, tables and charts."""

from functools import partial

from toprung.design.subsets import HeldOut, Selection
from toprung.design.summary import Summary, beside_random, gap_remark, spell, trial_note
from toprung.phrases import counted
from toprung.render.figures import PALETTE, Figure
from toprung.render.tables import Column, Table, percent, share

_MOST_MODELS = 100


def summarise(subset: Selection) -> Summary:
    trial, scores = subset.held_out, [each.score for each in subset.models]
    notes = [
        "A model's full score is estimated as the intercept plus the sum of weight x score over these items, "
        f"not as its mean on them. That was fitted to full scores from {share(min(scores))} to "
        f"{share(max(scores))}, and is less sure outside them. An item's score is 0 for wrong and 1 for "
        "right, whatever the input's scale and direction.",
        *subset.notes,
    ]
    if trial is not None:
        notes.insert(0, f"The list itself was chosen with all {len(subset.models):,} models.")
    return Summary(
        title=f"A subset of {subset.name}",
        headline=_headline(subset),
        lines=[subset.untested or ""] if trial is None else _lines(trial),
        tables=[_models_table(subset) if trial is None else _trial_table(trial)],
        notes=notes,
        warnings=subset.warnings,
        figures=partial(_figures, subset),
        long_tables=[] if trial is None else [_models_table(subset)],
    )


def _headline(subset: Selection) -> str:
    items = f"{len(subset.items):,} of the {counted(subset.full_size, 'item')} of {subset.name}"
    if subset.held_out is None:
        return f"Chose {items}, but cannot say how well they keep its power."
    if (kept := subset.held_out.kept) is None:
        return (
            f"Chose {items}, but it has no power to keep: even the full set hardly separates any two models."
        )
    return (
        f"On models that had no say in the choice, {items} keep {kept.chosen.value:.0%} of the model pairs "
        f"that the full set separates, against {kept.random.value:.0%} for a random choice{gap_remark(kept)}."
    )


def _lines(trial: HeldOut) -> list[str]:
    lines = []
    if (error := trial.error) is not None:
        lines.append(
            f"The full score is estimated to within {100 * error.chosen.value:.2f} points on average, and "
            f"{100 * trial.error_95:.2f} in 95% of cases."
        )
        if error.chosen.value > 1.25 * error.random.value + 1e-9:
            lines[0] += (
                f" For the score alone, a random choice was closer: {100 * error.random.value:.2f} points."
            )
    if (ties := trial.ties_split) is not None and ties.chosen.value > ties.random.value + 0.05:
        lines.append(
            f"The subset also sets apart {ties.chosen.value:.0%} of the pairs that the full set leaves tied: "
            "confirm a narrow win on the full set."
        )
    if (later := trial.for_stronger) is not None:
        lines.append(
            f"Future models may be stronger. When the weaker half chooses for the stronger half, the subset "
            f"keeps {later.kept:.0%} of their pairs, against {later.random_kept:.0%} for random items, and "
            f"the estimate is off by {100 * later.error:.2f} points."
        )
    return lines


def _trial_table(trial: HeldOut) -> Table:
    measures = [
        ("Separated pairs kept", trial.kept, 1, "%"),
        ("Pairs reversed", trial.reversed, 1, "%"),
        ("Tied pairs set apart", trial.ties_split, 1, "%"),
        ("Score error, points", trial.error, 2, ""),
    ]
    rows = [
        (name, spell(each.chosen, places, unit), spell(each.random, places, unit), each.outcome or "")
        for name, each, places, unit in measures
        if each is not None
    ]
    columns = [Column(""), Column("Chosen items", str), Column("Random items", str), Column("Chosen is")]
    note = " Reversed: significant on the subset, against the order on the full set, as a share of all pairs."
    return Table("held-out", "On models that had no say", columns, rows, trial_note(trial, "choose") + note)


def _models_table(subset: Selection) -> Table:
    tested = subset.held_out is not None
    columns = [
        Column("Model"),
        *(Column(name, percent) for name in ("Full score", "On the subset", "Estimate")),
    ]
    rows = [
        (each.model, each.score, each.subset_score, each.held_out_estimate if tested else each.estimate)
        for each in subset.models[:_MOST_MODELS]
    ]
    title = (
        "The models"
        if len(rows) == len(subset.models)
        else f"The best {len(rows)} of {len(subset.models):,} models"
    )
    note = "Estimate: the mean over the splits in which the model had no say."
    return Table(
        "models", title, columns, rows, note if tested else "The estimate was fitted to these very models."
    )


def _figures(subset: Selection) -> list[Figure]:
    if (trial := subset.held_out) is None:
        return []
    measures = {"kept": trial.kept, "reversed": trial.reversed, "ties set apart": trial.ties_split}
    rows = [(name, each.chosen, each.random) for name, each in measures.items() if each is not None]
    points = [
        {"model": each.model, "full": each.score, "estimate": each.held_out_estimate}
        for each in subset.models
        if each.held_out_estimate is not None
    ]
    axis = {"type": "quantitative", "scale": {"zero": False}, "axis": {"format": "~%", "tickCount": 6}}
    full = axis | {"field": "full", "title": "Full score"}
    tooltip = [{"field": "model"}, *({"field": name, "format": ".2%"} for name in ("full", "estimate"))]
    scatter = {
        "title": "Estimated against true score",
        "data": {"values": points},
        "height": 240,
        "encoding": {"x": full},
        "layer": [
            {"mark": {"type": "line", "color": "#c5cbd3"}, "encoding": {"y": full | {"title": "Estimate"}}},
            {
                "mark": {"type": "circle", "color": PALETTE[0], "size": 40},
                "encoding": {"y": axis | {"field": "estimate", "title": "Estimate"}, "tooltip": tooltip},
            },
        ],
    }
    caption = (
        "Lines in the first chart are 95% intervals. In the second, each dot is a model's mean estimate over "
        "the splits in which it had no say; on the line it is exact."
    )
    panels = [beside_random(rows, "chosen items", "Pairs of models") | {"height": 220}, scatter]
    return [Figure("held-out", "The trial", caption, panels, columns=2)]
