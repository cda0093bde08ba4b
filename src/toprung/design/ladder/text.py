"""What is said of a ladder, alike on the terminal, on its card and on its page."""

from rich.console import Console

from toprung.datasets.corruptions import CORRUPTIONS
from toprung.design.ladder.result import Hardened, Rung
from toprung.design.ladder.search import CLASS_SHARE
from toprung.evaluation.result import Ranked
from toprung.phrases import counted, some
from toprung.render.tables import Column, Table, decimals, signed
from toprung.render.terminal import print_line, print_table
from toprung.stats.interval import Interval


def headline(ladder: Hardened) -> str:
    top = ladder.rungs[-1]
    return (
        f"Made {counted(len(ladder.rungs), 'rung')} from {ladder.name}: on {top.name}, {len(ladder.judges)} "
        f"models that had no say score {_span(top)} ({top.saturation.verdict}), against "
        f"{_span(ladder.control)} on the same images unhardened ({ladder.control.saturation.verdict})."
    )


def finding(ladder: Hardened) -> str:
    """Harder is not better: say whether the judges were in fact told apart more clearly."""
    top, control = ladder.rungs[-1], ladder.control
    if top.saturation.verdict != "discriminating":
        return f"These judges do not show that {top.name} is a better benchmark. {top.saturation.reason}"
    leads = (
        f"The best judge leads the second by {_points(top.lead)} points on {top.name}, "
        f"and by {_points(control.lead)} unhardened"
    )
    if top.lead.low > control.lead.high:
        return f"{leads}: the top rung sets them further apart."
    if top.lead.high < control.lead.low:
        return f"{leads}: the top rung sets them closer together."
    return f"{leads}: the top rung is not shown to set them further apart."


def stop_sentence(ladder: Hardened) -> str:
    rule = (
        f"Images count as ruined where the probe keeps under {ladder.keep:.0%} of its lead over guessing, "
        f"which is at an error of {ladder.worst_error:.1%}, or where one class clearly keeps under "
        f"{CLASS_SHARE * ladder.keep:.0%} of its own."
    )
    ends = {
        "error": "The top rung is the most severe trial below that error.",
        "class": f"The top rung stops before the class {some(ladder.lost_classes)} is ruined.",
        "limit": "The top rung has the troubles at full strength, and is not ruined.",
        "given": "These severities were given, not searched for.",
    }
    return f"{rule} {ends[ladder.stopped_by]}"


def images_sentence(ladder: Hardened) -> str:
    words = {"train": "training", "val": "validation", "test": "test"}
    counts = ", ".join(
        f"{len(ladder.items[name].rows):,} {word}" for name, word in words.items() if name in ladder.items
    )
    kind = "photographs" if ladder.recipe.ground is None else "figures on a plain ground"
    height, width = ladder.size
    return f"Each rung has the same images ({counts}), at {width} x {height}. They were treated as {kind}."


def judges_table(ladder: Hardened) -> Table:
    columns = [
        Column("Images"),
        *(Column(judge, _score) for judge in ladder.judges),
        Column("Best's lead, points", _points, minor=True),
        Column("S", decimals(3), minor=True),
        Column("Verdict"),
    ]
    rows = []
    for rung in ladder.steps:
        found, ranked = rung.saturation, {row.model: row for row in rung.saturation.ranking}
        scores = [ranked[judge] for judge in ladder.judges]
        rows.append([rung.name, *scores, rung.lead, found.saturation_index, found.verdict])
    trained, scored = (len(ladder.items[split].judged) for split in ("train", "test"))
    note = (
        f"{'Balanced accuracy' if ladder.balanced else 'Accuracy'} in % on {scored:,} test images, with 95% "
        f"intervals. Each judge trained afresh on {trained:,} images of each row, briefly and with one seed. "
        "S falls for any harder set, so a lower S alone proves nothing."
    )
    return Table("judges", "Judged by models that had no say", columns, rows, note)


def search_table(ladder: Hardened) -> Table:
    columns = [
        Column("Images"),
        Column("Severity", decimals(2)),
        Column("Probe's error", _error),
        Column("Step, points", lambda step: signed(100 * step, 1)),
    ]
    errors = [rung.probe_error.value for rung in ladder.steps]
    rows = [
        [rung.name, rung.severity, rung.probe_error, errors[place] - errors[place - 1] if place else None]
        for place, rung in enumerate(ladder.steps)
    ]
    note = f"Error in % on held-back training images, with 95% intervals. {stop_sentence(ladder)}"
    title = "Checked by a probe" if ladder.stopped_by == "given" else "Chosen by a probe"
    return Table("search", title, columns, rows, note)


def recipe_table(ladder: Hardened) -> Table:
    columns = [Column("Trouble"), Column("Measured as"), *(Column(rung.name, str) for rung in ladder.rungs)]
    rows = [
        [name, trouble.unit, *(trouble.form.format(rung.strengths[name]) for rung in ladder.rungs)]
        for name, trouble in CORRUPTIONS.items()
        if name in ladder.recipe.troubles
    ]
    note = "In the order of applying. An image meets the same troubles on every rung, ever more strongly."
    return Table("recipe", "The troubles", columns, rows, note)


def print_ladder(console: Console, ladder: Hardened) -> None:
    print_line(console, headline(ladder), "bold")
    print_line(console, finding(ladder))
    print_table(console, judges_table(ladder))
    print_table(console, search_table(ladder))
    console.print()
    print_line(console, images_sentence(ladder))


def _span(rung: Rung) -> str:
    ranking = rung.saturation.ranking
    return f"{ranking[-1].score:.1%} to {ranking[0].score:.1%}"


def _score(row: Ranked) -> str:
    assert row.low is not None and row.high is not None  # the items are known
    return _error(Interval(row.score, row.low, row.high))


def _error(each: Interval) -> str:
    return f"{100 * each.value:.1f} ({100 * each.low:.1f}-{100 * each.high:.1f})"


def _points(each: Interval) -> str:
    value, low, high = (signed(100 * part, 1).removeprefix("+") for part in (each.value, each.low, each.high))
    return f"{value} ({low} to {high})"
