"""The report on a ladder. The dataset card reuses its sentences and tables."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise
from typing import TYPE_CHECKING

from PIL import Image

from toprung.datasets.corruptions import CORRUPTIONS
from toprung.datasets.imageset import Images
from toprung.datasets.pictures import as_pillow, base64_png
from toprung.design.ladder.search import CLASS_SHARE
from toprung.phrases import counted, some
from toprung.render.charts import PALETTE, forest, interval_row, number, whiskers
from toprung.render.numbers import decimals, points, share, with_interval
from toprung.render.report import Block, Chart, Code, Column, Gallery, PageOnly, Report, Table, Tile
from toprung.stats.interval import Interval

if TYPE_CHECKING:
    from toprung.design.ladder.result import Ladder, Rung

THUMBNAIL_SIDE = 96  # at most


def ladder_report(ladder: Ladder) -> Report:
    again: list[Block] = ["These flags make the same images again:", Code(" ".join(ladder.flags))]
    blocks: list[Block] = [
        finding(ladder),
        _gallery(ladder),
        scores_table(ladder),
        _scores_chart(ladder),
        verdicts_table(ladder),
        search_table(ladder),
        _search_chart(ladder),
        PageOnly([recipe_table(ladder), *again]),
        images_sentence(ladder),
    ]
    return Report(f"Harder rungs of {ladder.name}", headline(ladder), blocks, ladder.warnings)


def headline(ladder: Ladder) -> str:
    top, control = ladder.rungs[-1], ladder.control
    return (
        f"Made {counted(len(ladder.rungs), 'rung')} from {ladder.name}: {len(ladder.judges)} held-out models "
        f"score {_score_range(top)} on {top.name} ({top.saturation.verdict}), against "
        f"{_score_range(control)} on the original images ({control.saturation.verdict})."
    )


def _score_range(rung: Rung) -> str:
    ranking = rung.saturation.ranking
    return " to ".join(dict.fromkeys([share(ranking[-1].score), share(ranking[0].score)]))


def finding(ladder: Ladder) -> str:
    """Whether the top rung tells the judges apart more clearly, since a harder set need not."""
    top, control = ladder.rungs[-1], ladder.control
    if top.saturation.verdict != "discriminating":
        return f"These models do not show that {top.name} is a better benchmark. {top.saturation.reason}"
    if top.lead.low > control.lead.high:
        answer = "are further apart"
    elif top.lead.high < control.lead.low:
        answer = "are closer together"
    else:
        answer = "are not clearly further apart"
    return (
        f"The two best models {answer} on {top.name}: the lead is "
        f"{with_interval(top.lead, points, unit=' points', named=True)}, against "
        f"{with_interval(control.lead, points)} on the original images."
    )


def images_sentence(ladder: Ladder) -> str:
    words = {"train": "training", "val": "validation", "test": "test"}
    counts = ", ".join(
        f"{len(ladder.items[name].rows):,} {word}" for name, word in words.items() if name in ladder.items
    )
    kind = "photographs" if ladder.recipe.ground is None else "figures on a plain background"
    height, width = ladder.size
    return f"Each rung has the same images ({counts}), at {width} x {height}. They were treated as {kind}."


def _metric(ladder: Ladder) -> str:
    return "Balanced accuracy" if ladder.balanced else "Accuracy"


def _scores(ladder: Ladder, rung: Rung) -> Iterator[tuple[str, Interval]]:
    """Each judge and its score, in the ladder's order of judges."""
    scores = {row.model: Interval.of(row.score, row.low, row.high) for row in rung.saturation.ranking}
    return ((judge, scores[judge]) for judge in ladder.judges)


def scores_table(ladder: Ladder) -> Table:
    columns = [Column("Images"), *(Column(judge, with_interval) for judge in ladder.judges)]
    rows = [(rung.name, *(score for _, score in _scores(ladder, rung))) for rung in ladder.steps]
    trained, tested = (len(ladder.items[split].judged) for split in ("train", "test"))
    note = (
        f"{_metric(ladder)} on {tested:,} test images, with 95% intervals. For each row, each model was "
        f"trained from scratch on {trained:,} images, briefly and with one seed."
    )
    return Table("scores", "Scores of the held-out models", columns, rows, note)


def verdicts_table(ladder: Ladder) -> Table:
    lead = Column("Lead, points", lambda interval: with_interval(interval, points))
    columns = [Column("Images"), lead, Column("S", decimals(3)), Column("Verdict")]
    rows = [
        (rung.name, rung.lead, rung.saturation.saturation_index, rung.saturation.verdict)
        for rung in ladder.steps
    ]
    note = (
        "Lead: the best model's score minus the second's, with its 95% interval. The Saturation Index S "
        "falls for any harder set, so a lower S alone proves nothing."
    )
    return Table("verdicts", "How well each rung tells them apart", columns, rows, note)


def search_table(ladder: Ladder) -> Table:
    columns = [Column("Images"), Column("Severity", decimals(2)), Column("Probe's error", with_interval)]
    columns.append(Column("Step, points", points))
    steps = [
        None,
        *(upper.probe_error.value - lower.probe_error.value for lower, upper in pairwise(ladder.steps)),
    ]
    rows = [
        (rung.name, rung.severity, rung.probe_error, step)
        for rung, step in zip(ladder.steps, steps, strict=True)
    ]
    why_stopped = {
        "error": "The top rung is the most severe trial below that error.",
        "class": f"The top rung stops before the class {some(ladder.lost_classes)} is ruined.",
        "limit": "The top rung has the corruptions at full strength, and is not ruined.",
        "given": "These severities were given, not searched for.",
    }
    note = (
        "The probe is a small network, scored on held-out training images, with 95% intervals. Images count "
        f"as ruined above an error of {share(ladder.worst_error)}, where the probe keeps under "
        f"{ladder.keep:.0%} of its lead over guessing, or once it clearly keeps under "
        f"{CLASS_SHARE * ladder.keep:.0%} of that lead on one class. {why_stopped[ladder.stopped_by]}"
    )
    title = f"Severities, {'checked' if ladder.stopped_by == 'given' else 'chosen'} by a probe"
    return Table("search", title, columns, rows, note)


def recipe_table(ladder: Ladder) -> Table:
    columns = [
        Column("Corruption"),
        Column("Measured as"),
        *(Column(rung.name, str) for rung in ladder.rungs),
    ]
    rows = [
        (name, corruption.unit, *(corruption.form.format(rung.strengths[name]) for rung in ladder.rungs))
        for name, corruption in CORRUPTIONS.items()
        if name in ladder.recipe.troubles
    ]
    note = "Applied in this order. An image gets the same corruptions on every rung, ever more strongly."
    return Table("recipe", "The corruptions", columns, rows, note)


def thumbnail(image: Images) -> Image.Image:
    """A small image enlarged by a whole factor, so that its pixels stay sharp, or a large one shrunk."""
    picture = as_pillow(image)
    factor = max(1, THUMBNAIL_SIDE // max(picture.size))
    picture = picture.resize((picture.width * factor, picture.height * factor), Image.Resampling.NEAREST)
    picture.thumbnail((THUMBNAIL_SIDE, THUMBNAIL_SIDE))
    return picture


def _gallery(ladder: Ladder) -> Gallery:
    tiles = [
        Tile([base64_png(thumbnail(rung.examples[at])) for rung in ladder.steps], ladder.classes[label])
        for at, label in enumerate(ladder.example_labels.tolist())
    ]
    caption = f"Each class's first training images, from the original down to {ladder.rungs[-1].name}."
    return Gallery("Can you still recognise them?", tiles, caption, stacked=True)


def _scores_chart(ladder: Ladder) -> Chart:
    rows = [(rung.name, score, judge) for rung in ladder.steps for judge, score in _scores(ladder, rung)]
    panel = forest(rows, f"{_metric(ladder)} on the test images", "~%", groups=ladder.judges)
    return Chart("scores", "The held-out models, rung by rung", "Lines are 95% intervals.", [panel])


def _search_chart(ladder: Ladder) -> Chart:
    names = {rung.severity: rung.name for rung in ladder.steps}
    values = [
        interval_row(error, f"Severity {at:g}", severity=at, rung=names.get(at, ""))
        for at, error in ladder.trials
    ]
    error = number("value", "Probe's error")
    labels = {
        "mark": {"type": "text", "align": "left", "dx": 7, "dy": 7},
        "encoding": {"y": error, "text": {"field": "rung"}},
    }
    trials = {
        "data": {"values": values},
        "encoding": {
            "x": number("severity", "Severity", scale={"domain": [0, 1]}),
            "color": {"value": PALETTE[0]},
        },
        "layer": [
            {"mark": {"type": "line", "strokeWidth": 1}, "encoding": {"y": error}},
            *whiskers("y", error["title"], "~%"),
            labels,
        ],
    }
    limit = {
        "data": {"values": [{"value": ladder.worst_error}]},
        "mark": {"type": "rule", "strokeDash": [5, 4], "color": PALETTE[1]},
        "encoding": {"y": error},
    }
    caption = "Upright lines are 95% intervals. Above the dashed line, images count as ruined."
    return Chart(
        "search", "Every severity that was tried", caption, [{"height": 240, "layer": [trials, limit]}]
    )
