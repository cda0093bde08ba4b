"""The flags that say how to read results, for every command that reads them."""

import os
import re
from collections.abc import Callable
from typing import Any

import click

from toprung.cli.options import F
from toprung.errors import InputError

_DIRECTIONS = ("--lower-is-better", "--higher-is-better")
_FILE_NAME = re.compile(r"\.[a-z]{2,7}$")

# Each flag's metavar, whether it can be repeated, and its help.
_FLAGS = {
    "score": ("COLUMN", True, "A column, metric or scorer to judge."),
    "model": ("COLUMN", False, "The column that names the models."),
    "benchmark": ("COLUMN", False, "In a long table, the column that names the benchmarks."),
    "item": ("COLUMN", True, "In a long table, the column that names the items. Repeat it for several."),
    "seed": ("COLUMN", False, "The column of training seeds. A model's seeds count as one model."),
    "cluster-by": ("COLUMN", False, "The column or field that groups related items, such as their passage."),
    "date": ("COLUMN", False, "The column that dates each result."),
    "family": ("COLUMN", False, "Keep each family's best model. Or give a pattern for names, as in '(.*)@'."),
    "where": ("COLUMN=VALUE", True, "Keep only these rows. != excludes them, and * matches any text."),
    "labels": ("FILE", False, "The true classes. The inputs are then predictions."),
    "layout": (None, False, "Whether a wide table's columns are benchmarks or items."),
    "n": ("[NAME=]N", True, "The size of the test set."),
    "chance": ("[NAME=]X", True, "The accuracy of guessing: 0.25 or 25%."),
    "ceiling": ("[NAME=]X", True, "The best reachable accuracy. Default: 1."),
    "scale": ("[NAME=]X", True, "The scores' scale: percent, fraction, none, or the perfect score."),
    "lower-is-better": ("[NAME]", True, "Lower scores are better, as with error rates."),
    "higher-is-better": ("[NAME]", True, "Higher scores are better, whatever the header says."),
}


class ResultsCommand(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Let --lower-is-better stand alone or take a benchmark's name, without taking an input as one."""

        def is_name(word: str) -> bool:
            return not (word.startswith("-") or os.path.exists(word) or _FILE_NAME.search(word))  # noqa: PTH110

        following = [*args[1:], "-"][: len(args)]
        explicit = [
            f"{word}=*" if word in _DIRECTIONS and not is_name(after) else word
            for word, after in zip(args, following, strict=True)
        ]
        return super().parse_args(ctx, explicit)


def _by_name(flag: str, values: tuple[str, ...]) -> dict[str, Any]:
    """Values of the form [NAME=]VALUE by name. One without a name goes under "*"."""
    found: dict[str, str] = {}
    for text in values:
        name, _, value = text.rpartition("=")
        if found.setdefault(name or "*", value) != value:
            raise InputError(
                f"{flag} is given twice. To set it for one benchmark, write {flag} NAME={value}."
            )
    return found


def reading_flags(without: tuple[str, ...] = (), **helps: str) -> Callable[[F], F]:
    """A decorator that adds the flags to a ResultsCommand. `helps` replaces the help of some of them."""

    def decorate(command: F) -> F:
        for name, (metavar, multiple, text) in reversed(_FLAGS.items()):
            kind = click.Choice(["leaderboard", "items", "models-across"]) if name == "layout" else None
            if name not in without:
                text_shown = helps.get(name, text)
                flag = click.option(
                    f"--{name}", metavar=metavar, multiple=multiple, type=kind, help=text_shown
                )
                command = flag(command)
        return command

    return decorate


def as_keywords(flags: dict[str, Any]) -> dict[str, Any]:
    """The parsed flags as keyword arguments for the Python function."""
    keywords = dict(flags)
    for name in ("n", "chance", "ceiling", "scale"):
        if name in flags:
            keywords[name] = _by_name(f"--{name}", flags[name])
    higher = dict.fromkeys(keywords.pop("higher_is_better"), False)
    return keywords | {"lower_is_better": dict.fromkeys(flags["lower_is_better"], True) | higher}
