import os
from pathlib import Path

import click

from toprung.errors import InputError


@click.command()
@click.argument("file", type=click.Path(path_type=Path), default="study.toml")
def init(file: Path) -> None:
    """Write the paper's study as a file to edit.

    FILE is study.toml unless you name another.
    """
    from toprung.files.write import write_text
    from toprung.study.file import preset_text

    if os.path.isdir(file):  # noqa: PTH112  (Path.is_dir raises on a name that is too long)
        file /= "study.toml"
    if os.path.lexists(file):  # also a link that leads nowhere
        raise InputError(f"{file} exists already, and is left as it is. Name another file.")
    write_text(file, preset_text())
    click.echo(f"Wrote {file}. Edit it, then see how long it will take with: toprung run {file} --dry-run")
