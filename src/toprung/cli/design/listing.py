"""The flags and the output that `tiers` and `subset` share."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from toprung.cli.inputs import as_keywords
from toprung.cli.options import F, json_option, print_json
from toprung.errors import InputError

if TYPE_CHECKING:
    from toprung import Subset, Tiers

FAMILY_HELP = "Keep a family on one side of the trial. Also a pattern, as in '(.*)@'."


def listing_flags(command: F) -> F:
    file = click.Path(path_type=Path)
    for flag in (
        json_option,
        click.option("--html", type=file, metavar="FILE", help="Also write one offline page."),
        click.option("--out", type=file, metavar="FILE", help="Write the list of items, as CSV."),
        click.option("--only", metavar="NAME", help="The benchmark to use, where the input has several."),
    ):
        command = flag(command)
    return command


def run(make: "Callable[..., Subset | Tiers]", inputs: tuple[str, ...], flags: dict[str, Any]) -> None:
    from toprung.files.paths import paths_among
    from toprung.files.places import check_output
    from toprung.render.terminal import open_console, print_line

    out, html, as_json = (flags.pop(name) for name in ("out", "html", "as_json"))
    for path in filter(None, (out, html)):  # before the work, which may take a minute
        check_output(path, paths_among(*inputs, flags["labels"]))
    if out and html and out.resolve() == html.resolve():
        raise InputError(f"--out and --html both name {out}. Give each a file of its own.")
    result = make(inputs, **as_keywords(flags))
    try:  # first, so that a closed pipe loses no file
        for path, save in ((out, result.save_csv), (html, result.save_html)):
            if path is not None:
                save(path)
    finally:  # and a full disk loses no answer
        result._summary().print(stderr=as_json)
        if as_json:
            print_json(result.to_json())
    aside = open_console(stderr=True)
    for path in filter(None, (out, html)):
        print_line(aside, f"Wrote {path}")
    if out is None and not as_json:
        print_line(aside, "For the list of items, add --out FILE.csv or --json.", "dim")
