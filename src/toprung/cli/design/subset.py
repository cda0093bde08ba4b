from typing import Any

import click

from toprung.cli.design.listing import FAMILY_HELP, listing_flags, run
from toprung.cli.inputs import ResultsCommand, reading_flags


@click.command(cls=ResultsCommand, short_help="Pick the few items that keep a benchmark's power.")
@click.argument("inputs", nargs=-1, required=True, metavar="INPUT...")
@click.option("--size", type=int, required=True, metavar="N", help="How many items to keep.")
@listing_flags
@reading_flags(without=("date", "n", "chance", "ceiling"), family=FAMILY_HELP)
def subset(inputs: tuple[str, ...], **flags: Any) -> None:
    """Pick the items that keep a benchmark's power, and estimate its full score from them.

    INPUT is anything that `toprung saturation` reads with a score for each item. To test the choice, half of
    the models choose and the others judge, beside a random choice of the same size.

    \b
    toprung design subset results.csv --size 200 --out subset.csv
    toprung design subset predictions/ --labels labels.npy --size 1000 --html subset.html
    """
    from toprung.design.subset import subset as make

    run(make, inputs, flags)
