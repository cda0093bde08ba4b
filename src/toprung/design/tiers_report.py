"""Tiers in words, tables, charts and example images."""

from functools import partial

import numpy as np

from toprung.design.graded import SUSPECT, Grading, Tier
from toprung.design.summary import Gallery, Summary, beside_random, gap_remark, spell, trial_note
from toprung.design.trial import Contrast
from toprung.phrases import counted
from toprung.render.figures import Figure, Spec
from toprung.render.tables import Column, Table, decimals, share

_WHOLE = decimals(0)
_SUSPECTS_PRINTED, _SUSPECTS_ON_PAGE = 5, 100
_BINS = 40
_RELIABLE = 0.8


def summarise(grading: Grading) -> Summary:
    of_images = grading.graded_by == "probes"
    tables = [_images_table(grading)] if of_images else [*_trial_table(grading), _tiers_table(grading)]
    reasons = [tier.saturation.reason for tier in grading.tiers if tier.saturation is not None]
    return Summary(
        title=f"Tiers of {grading.name}",
        headline=_headline(grading),
        lines=[line for line in (grading.untested, _best_tier(grading), _suspects_line(grading)) if line],
        tables=[*tables, *_suspects_table(grading, 0, _SUSPECTS_PRINTED)],
        notes=[*reasons, *grading.notes],
        warnings=grading.warnings,
        figures=partial(_figures, grading),
        galleries=_galleries(grading),
        long_tables=_suspects_table(grading, _SUSPECTS_PRINTED, _SUSPECTS_ON_PAGE),
    )


def _scores(grading: Grading) -> list[tuple[Tier, Contrast]]:
    return [(tier, tier.held_out.score) for tier in grading.tiers if tier.held_out and tier.held_out.score]


def _headline(grading: Grading) -> str:
    of_images = grading.graded_by == "probes"
    items = counted(len(grading.estimates), "training image" if of_images else "item")
    start = f"The {items} of {grading.name} make {len(grading.tiers)} tiers"
    if not (scores := _scores(grading)):
        return f"{start}, but there are too few models to check their order."
    easiest, hardest = scores[0][1], scores[-1][1]
    judges = "a probe that had no say in them scores" if of_images else "models that had no say in them score"
    doubt = "" if easiest.chosen.low > hardest.chosen.high else "; the gap may be noise"
    return (
        f"{start}: {judges} {share(easiest.chosen.value)} on the easiest and "
        f"{share(hardest.chosen.value)} on the hardest, against {share(hardest.random.value)} on random "
        f"{'images' if of_images else 'items'}{doubt}."
    )


def _best_tier(grading: Grading) -> str | None:
    found = [(tier, tier.held_out.kept) for tier in grading.tiers if tier.held_out and tier.held_out.kept]
    if not found:
        return None
    tier, kept = max(found, key=lambda pair: pair[1].chosen.value)
    if not kept.chosen.value:
        return "No tier alone tells those models apart, though the full set does."
    return (
        f"Of the tiers, {tier.name} tells those models apart best: it keeps {kept.chosen.value:.0%} of the "
        f"pairs that the full set separates, against {kept.random.value:.0%} for a random choice of "
        f"as many{gap_remark(kept)}."
    )


def _suspects_line(grading: Grading) -> str | None:
    if not (count := len(grading.suspected_label_errors)):
        return None
    line = f"Set apart, and in no tier: {counted(count, 'suspected label error')}."
    if (solved := float(np.mean([each.solved_by for each in grading.estimates]))) < _RELIABLE:
        line += f" The {grading.graded_by} score only {solved:.0%}, so most of these may be merely hard."
    return line


def _span(tier: Tier) -> str:
    return " to ".join(dict.fromkeys(f"{end:z.2f}" for end in (tier.least_difficulty, tier.most_difficulty)))


def _tiers_table(grading: Grading) -> Table:
    columns = [Column("Tier"), Column("Items", _WHOLE), Column("Difficulty", str), Column("Mean", share)]
    columns += [Column("Best", share), Column("S", decimals(3)), Column("Verdict")]
    rows = [
        (
            tier.name,
            len(tier.items),
            _span(tier),
            tier.score,
            found.best,
            found.saturation_index,
            tier.verdict,
        )
        for tier in grading.tiers
        if (found := tier.saturation) is not None
    ]
    note = (
        f"Graded and judged by the same {counted(len(grading.abilities), 'model')}, and S falls for any hard "
        "items, so this table alone proves nothing. At difficulty 0 the average model is right half the time."
    )
    return Table("tiers", "The tiers", columns, rows, note)


def _trial_table(grading: Grading) -> list[Table]:
    if grading.held_out is None:
        return []
    rows: list[tuple[object, ...]] = []
    for tier, score in _scores(grading):
        assert tier.held_out is not None
        found, kept = tier.held_out, tier.held_out.kept
        verdict = f"{found.verdict} ({found.verdict_share:.0%})"
        rows.append((tier.name, found.size, spell(score.chosen), kept and spell(kept.chosen, 0), verdict))
        rows.append(
            ("random", found.size, spell(score.random), kept and spell(kept.random, 0), found.random_verdict)
        )
    columns = [Column("Tier"), Column("Items", _WHOLE, minor=True), Column("Mean score", str)]
    columns += [Column("Pairs kept", str), Column("Verdict")]
    note = " Under each tier are as many random items. Verdict: the commonest, and its share of the splits."
    return [
        Table(
            "held-out",
            "On models that had no say",
            columns,
            rows,
            trial_note(grading.held_out, "grade") + note,
        )
    ]


def _images_table(grading: Grading) -> Table:
    labels = {each.item: each.label for each in grading.estimates}

    def commonest(tier: Tier) -> str:
        names, counts = np.unique([str(labels[item]) for item in tier.items], return_counts=True)
        return f"{names[counts.argmax()]} ({counts.max() / len(tier.items):.0%})"

    columns = [Column("Tier"), Column("Images", _WHOLE), Column("Difficulty", str), Column("Accuracy", str)]
    columns += [Column("On random images", str), Column("Commonest class", minor=True)]
    rows = [
        (tier.name, len(tier.items), _span(tier), spell(score.chosen), spell(score.random), commonest(tier))
        for tier, score in _scores(grading)
    ]
    note = (
        "Difficulty: one minus two probes' probability of the image's own label. Accuracy, with its 95% "
        "interval: that of a third probe, of another kind. No probe scores an image that it was trained on."
    )
    return Table("tiers", "The tiers", columns, rows, note)


def _suspects_table(grading: Grading, start: int, stop: int) -> list[Table]:
    if not (found := grading.suspected_label_errors[start:stop]):
        return []
    columns = [Column("Item"), Column("Label"), Column("Suggested"), Column("Solved by", share)]
    columns.append(Column("Strength", decimals(2)))
    rows = [(each.item, each.given, each.suggested, each.solved_by, each.strength) for each in found]
    kept = [at for at in range(len(columns)) if rows[0][at] is not None]
    title = f"Suspected label errors, the {'next' if start else 'worst'} {len(rows)}"
    note = "" if start else "Many will be merely hard. Look before you relabel."
    return [
        Table(
            f"suspects-{start}",
            title,
            [columns[at] for at in kept],
            [[row[at] for at in kept] for row in rows],
            note,
        )
    ]


def _galleries(grading: Grading) -> list[Gallery]:
    galleries = []
    for name in dict.fromkeys(each.tier for each in grading.examples):
        examples = [each for each in grading.examples if each.tier == name]
        if name == SUSPECT:
            galleries.append(
                Gallery("Suspected label errors", "The label, then the probes' class.", examples)
            )
        else:
            galleries.append(
                Gallery(name, "Evenly spaced, from the tier's easiest to its hardest.", examples)
            )
    return galleries


def _figures(grading: Grading) -> list[Figure]:
    figures = []
    if scores := _scores(grading):
        kept = [(tier.name, tier.held_out.kept) for tier, _ in scores if tier.held_out and tier.held_out.kept]
        measures = {"Score": [(tier.name, score) for tier, score in scores], "Separated pairs kept": kept}
        panels = [
            beside_random([(name, each.chosen, each.random) for name, each in rows], "the tier", title)
            for title, rows in measures.items()
            if rows
        ]
        caption = "Lines are 95% intervals."
        figures.append(Figure("held-out", "Judged by those who had no say", caption, panels, len(panels)))
    caption = "A bar that two tiers share is stacked. Suspected label errors are orange."
    return [*figures, Figure("difficulty", "The items by difficulty", caption, [_histogram(grading)])]


def _histogram(grading: Grading) -> Spec:
    difficulty = np.array([each.difficulty for each in grading.estimates])
    tier_of = np.array([each.tier for each in grading.estimates])
    names, edges = (
        [*(tier.name for tier in grading.tiers), SUSPECT],
        np.histogram_bin_edges(difficulty, _BINS),
    )
    bars, below = [], np.zeros(_BINS, dtype=np.int64)
    for name in names:
        counts = np.histogram(difficulty[tier_of == name], edges)[0]
        bars += [
            {"tier": name, "from": edges[at], "to": edges[at + 1], "items": counts[at]}
            | {"bottom": below[at], "top": below[at] + counts[at]}
            for at in np.flatnonzero(counts)
        ]
        below = below + counts
    blues = [f"hsl(205, 70%, {light:.0f}%)" for light in np.linspace(78, 22, len(grading.tiers))]
    return {
        "data": {"values": bars},
        "height": 200,
        "mark": {"type": "rect", "stroke": "white", "strokeWidth": 0.5},
        "encoding": {
            "x": {"field": "from", "type": "quantitative", "title": "Difficulty", "axis": {"grid": False}},
            "x2": {"field": "to"},
            "y": {"field": "top", "type": "quantitative", "title": "Items", "axis": {"tickMinStep": 1}},
            "y2": {"field": "bottom"},
            "color": {
                "field": "tier",
                "scale": {"domain": names, "range": [*blues, "#e69f00"]},
                "legend": {"columns": 4},
            },
            "tooltip": [{"field": "tier"}, {"field": "items"}],
        },
    }
