from pathlib import Path
from typing import Any

import click

from toprung.cli.options import json_option, print_json
from toprung.cli.report import show_results

_PATH = click.Path(path_type=Path)
_COUNT = click.IntRange(min=1)


def _names(context: click.Context, option: click.Parameter, text: str | None) -> list[str] | None:
    return None if text is None else [name.strip() for name in text.split(",") if name.strip()]


def _seeds(context: click.Context, option: click.Parameter, text: str | None) -> list[int] | None:
    names = _names(context, option, text)
    try:
        return None if names is None else [int(name) for name in names]
    except ValueError:
        raise click.BadParameter("give whole numbers with commas between them, such as 0,1,2.") from None


@click.command()
@click.argument("study")
@click.option("--out", type=_PATH, metavar="DIR", help="The output folder.  [default: toprung-NAME]")
@click.option(
    "--store", type=_PATH, metavar="DIR", help="Keep the stages here, to share them between studies."
)
@click.option(
    "--data-dir", "data_dirs", type=_PATH, metavar="DIR", multiple=True, help="Look here for datasets."
)
@click.option("--models", callback=_names, metavar="A,B", help="Use these models.")
@click.option("--regimes", callback=_names, metavar="A,B", help="Use these regimes.")
@click.option("--seeds", callback=_seeds, metavar="0,1", help="Use these seeds.")
@click.option("--epochs", type=_COUNT, metavar="N", help="Train each stage for at most N epochs.")
@click.option(
    "--train-size", type=_COUNT, metavar="N", help="Use a sample of N images of each training split."
)
@click.option(
    "--workers", type=_COUNT, metavar="N", help="Stages at once.  [default: what suits the machine]"
)
@click.option("--threads", type=_COUNT, metavar="N", help="For each stage.  [default: cores over workers]")
@click.option("--skip-bad", is_flag=True, default=None, help="Go on without the images that cannot be read.")
@click.option("--device", default="auto", metavar="D", help="auto, cpu, cuda, cuda:N or mps.")
@click.option("--cluster", metavar="ADDRESS", help="Train on the workers of this Dask scheduler.")
@click.option(
    "--dry-run", is_flag=True, help="List the stages and estimate the time. Fetches missing datasets."
)
@json_option
def run(study: str, dry_run: bool, as_json: bool, **options: Any) -> int:
    """Train a study and write its report.

    STUDY is a study file, or the preset `paper`. Running again resumes, and trains only what is new.
    """
    from toprung.study.request import make_request

    request = make_request(study, **options)  # before torch loads, so that a mistake is named at once
    from toprung.study import api

    if not dry_run:
        results = api.carry_out(request)
        show_results(results, as_json)
        return 1 if results.failures else 0

    from toprung.render.terminal import open_console
    from toprung.study.dry_run import forecast_json, print_forecast

    forecast = api.dry_run(request)
    print_forecast(open_console(stderr=as_json), forecast)
    if as_json:
        print_json(forecast_json(forecast))
    return 0
