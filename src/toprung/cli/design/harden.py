import shlex
from pathlib import Path
from typing import Any

import click

from toprung.cli.options import dataset_options, json_option, print_json


@click.command(short_help="Build a ladder of harder versions of an image dataset.")
@click.argument("dataset")
@click.option(
    "--out", type=click.Path(path_type=Path), metavar="DIR", required=True, help="A new or empty folder."
)
@click.option("--rungs", type=int, metavar="K", help="How many rungs.  [default: 3]")
@click.option("--train-size", type=int, metavar="N", help="Keep a stratified sample of N training images.")
@click.option(
    "--troubles",
    metavar="A,B",
    help="Some of rotation, shift, occlusion, clutter, blur, background, lighting, noise.  [default: all]",
)
@click.option(
    "--severities", metavar="X,Y", help="One for each rung, rising to at most 1, in place of the search."
)
@click.option(
    "--keep",
    type=float,
    metavar="SHARE",
    help="How much of its lead over guessing the probe must keep on the top rung.  [default: 0.8]",
)
@click.option("--image-size", type=int, metavar="N", help="Make every image N x N.")
@click.option(
    "--seed", type=int, metavar="N", help="Fixes the sample, the troubles and the models.  [default: 0]"
)
@dataset_options
@click.option("--html", type=click.Path(dir_okay=False, path_type=Path), help="Also write one offline page.")
@json_option
def harden(
    dataset: str,
    out: Path,
    data_dirs: tuple[Path, ...],
    skip_bad: bool,
    html: Path | None,
    as_json: bool,
    **choices: Any,
) -> None:
    """Build a ladder of harder versions of an image dataset.

    DATASET is a catalogue name or a path. A probe chooses the severities on training images, and three
    other models judge each rung on the test images, beside the same images unhardened.

    \b
    toprung design harden mnist --out hard-mnist --train-size 10000
    toprung design harden my-photos/ --out ladder --troubles lighting,blur,noise
    """
    from toprung.design.harden import make_ladder
    from toprung.design.ladder.folder import SHEET, STUDY, check_page
    from toprung.design.ladder.request import make_request
    from toprung.design.ladder.text import print_ladder
    from toprung.render.terminal import open_console, print_line, print_warnings

    request = make_request(**{name: value for name, value in choices.items() if value is not None})
    if html is not None:
        check_page(html, out, dataset)
    aside = open_console(stderr=True)
    ladder = make_ladder(
        dataset, out, request, data_dirs, skip_bad, lambda line: print_line(aside, line, "dim")
    )
    try:  # first, so that a closed pipe loses no page
        if html is not None:
            ladder.save_html(html)
    finally:  # and a full disk loses no answer
        print_ladder(open_console(stderr=as_json), ladder)
        print_warnings(ladder.warnings)
        study = shlex.quote(str(out / STUDY))
        print_line(aside, f"Look at {out / SHEET}, then train through the rungs: toprung run {study}")
        if as_json:
            print_json(ladder.to_json())
    if html is not None:
        print_line(aside, f"Wrote {html}")
