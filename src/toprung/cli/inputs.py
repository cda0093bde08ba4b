"""The flags that say how to read results, for every command that reads them."""

import os
import re
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import click

from toprung.cli.options import F
from toprung.errors import InputError

_DIRECTIONS = ("--lower-is-better", "--higher-is-better")
_ARGUMENTS = "toprung.arguments"
_PATH = re.compile(r"\.[a-z]{2,7}$|^[.~/\\]|[/\\]$")

# Each flag's metavar, whether it can be repeated, and its help.
_FLAGS = {
    "score": ("COLUMN", True, "A column, metric or scorer to judge. In nested JSON, a dotted path."),
    "model": ("COLUMN", False, "The column that names the models."),
    "benchmark": ("COLUMN", False, "In a long table, the column that names the benchmarks."),
    "item": ("COLUMN", True, "The column that names the items. Repeat it if that takes several."),
    "seed": ("COLUMN", False, "The column of training seeds. A model is judged over all its seeds."),
    "cluster-by": ("COLUMN", False, "The column or field that groups related items, such as their passage."),
    "date": ("COLUMN", False, "The column that dates each result."),
    "family": ("COLUMN", False, "Keep each family's best model. Or give a pattern for names, as in '(.*)@'."),
    "where": ("COLUMN=VALUE", True, "Keep only these rows. != excludes them, and * matches any text."),
    "labels": ("FILE", False, "The true classes. The inputs are then predictions."),
    "layout": (None, False, "Whether a wide table's columns are benchmarks, items or models."),
    "benchmarks": (
        "FILE",
        False,
        "A table, TOML, YAML or JSON of each benchmark's n, chance, ceiling, scale and direction.",
    ),
    "n": ("[NAME=]N", True, "The size of the test set."),
    "chance": ("[NAME=]X", True, "The accuracy of guessing: 0.25 or 25%."),
    "ceiling": ("[NAME=]X", True, "The best reachable accuracy. Default: 1."),
    "scale": ("[NAME=]X", True, "The scores' scale: percent, fraction, none, or the perfect score."),
    "lower-is-better": ("[NAME]", True, "Lower scores are better, as with error rates."),
    "higher-is-better": ("[NAME]", True, "Higher scores are better, whatever the header says."),
}


class ResultsCommand(click.Command):
    """Lets --lower-is-better stand alone or take a benchmark's name, without taking an input as one.

    The word after it is a name if the other inputs have a benchmark of that name, and otherwise an input.
    """

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        args = list(args)
        for at, (word, after) in enumerate(pairwise([*args, "-"])):
            if word in _DIRECTIONS and (after.startswith("-") or _PATH.search(after)):
                args[at] += "=*"
        doubtful = [at for at, word in enumerate(args) if word in _DIRECTIONS]
        if doubtful:
            inputs = self.make_parser(ctx).parse_args(list(args))[0].get("inputs")
            if not (isinstance(inputs, tuple | list) and inputs):  # then one of these words is the input
                args[max(reversed(doubtful), key=lambda at: os.path.lexists(args[at + 1]))] += "=*"
        ctx.meta[_ARGUMENTS] = list(args)
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        from toprung.scores.options import UnknownBenchmarkError

        try:
            return super().invoke(ctx)
        except UnknownBenchmarkError as error:
            args = ctx.meta[_ARGUMENTS]
            places = [
                at
                for at, pair in enumerate(pairwise(args))
                if pair[0] in _DIRECTIONS and pair[1] == error.name
            ]
            if error.flag not in _DIRECTIONS or not places or not os.path.lexists(error.name):
                raise
            args[places[0]] += "=*"
        with self.make_context(ctx.info_name, args, ctx.parent) as again:
            return self.invoke(again)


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
