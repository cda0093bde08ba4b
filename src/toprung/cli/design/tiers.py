from typing import Any

import click

from toprung.cli.design.listing import FAMILY_HELP, listing_flags, run
from toprung.cli.inputs import ResultsCommand, reading_flags
from toprung.cli.options import dataset_options


@click.command(cls=ResultsCommand, short_help="Grade items or images from easy to hard.")
@click.argument("inputs", nargs=-1, required=True, metavar="INPUT...")
@click.option("--tiers", type=int, default=3, metavar="K", help="How many tiers. Default: 3.")
@listing_flags
@reading_flags(without=("date", "n"), family=FAMILY_HELP)
@click.option("--top", type=int, default=5, metavar="K", help="The size of the frontier. Default: 5.")
@click.option("--images", is_flag=True, help="INPUT is an image dataset. By default its content decides.")
@dataset_options
def tiers(inputs: tuple[str, ...], **flags: Any) -> None:
    """Grade a benchmark's items, or a dataset's training images, into tiers from easy to hard.

    INPUT is anything that `toprung saturation` reads with a score for each item, or an image dataset by its
    catalogue name or path. Models or probes that had no say check the tiers, beside random items.

    \b
    toprung design tiers results.csv --tiers 3 --out tiers.csv
    toprung design tiers cifar10 --html tiers.html
    """
    from toprung.design.tiers import tiers as make

    run(make, inputs, flags)
