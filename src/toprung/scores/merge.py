"""Drafts of one benchmark from several files, joined."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np

from toprung.errors import InputError
from toprung.files.words import loosely
from toprung.phrases import some
from toprung.scores.draft import Draft, Entrant, check_size
from toprung.scores.model import ItemId


def merge(drafts: list[Draft]) -> list[Draft]:
    groups: dict[str, list[Draft]] = {}
    for draft in _name_by_place(_name_models_by_folder(drafts)):
        groups.setdefault(loosely(draft.name), []).append(draft)
    return [_join(group) for group in groups.values()]


def _name_models_by_folder(drafts: list[Draft]) -> list[Draft]:
    """As in model-a/results.csv and model-b/results.csv, where the files' names would name them alike."""
    paths = {draft: Path(draft.label) for draft in drafts if len(draft.entrants) == 1}
    paths = {draft: path for draft, path in paths.items() if path.stem == draft.entrants[0].name}
    stems = Counter(path.stem for path in set(paths.values()))
    return [
        replace(draft, entrants=[replace(draft.entrants[0], name=f"{path.parent.name}/{path.stem}")])
        if (path := paths.get(draft)) and stems[path.stem] > 1
        else draft
        for draft in drafts
    ]


def _name_by_place(drafts: list[Draft]) -> list[Draft]:
    """Files that name no benchmark are one each, unless each holds one model: those are one together."""
    lone = [draft for draft in drafts if draft.named_by_file and len(draft.entrants) == 1]
    folders = {Path(draft.label).resolve().parent.name for draft in lone}
    shared = (folders.pop() if len(folders) == 1 else "") or "results"
    together = len({draft.label for draft in lone}) > 1
    per_file = Counter(draft.label for draft in lone)
    repeats = Counter(loosely(draft.name) for draft in drafts)
    named, seen = [], Counter[str]()
    for draft in drafts:
        name = draft.name
        if together and draft in lone:
            name = f"{shared} {draft.aliases[-1]}" if per_file[draft.label] > 1 and draft.aliases else shared
        elif (draft.named_by_file or draft.runs or draft.labels is not None) and repeats[loosely(name)] > 1:
            name = f"{Path(draft.label).resolve().parent.name}/{name}"
            seen[name] += 1
            name += f" ({seen[name]})" if seen[name] > 1 else ""
        elif (times := _count_in_file(seen, draft)) > 1:
            name += f" ({times})"  # two columns with one header
        named.append(draft if name == draft.name else replace(draft, name=name, aliases=draft.names))
    return named


def _count_in_file(seen: Counter[str], draft: Draft) -> int:
    key = f"{draft.label}\0{loosely(draft.name)}"
    seen[key] += 1
    return seen[key]


def _join(drafts: list[Draft]) -> Draft:
    if len(drafts) == 1:
        return drafts[0]
    with_items = [draft for draft in drafts if draft.items is not None]
    totals = [draft for draft in drafts if draft.items is None]
    if not (with_items and totals):
        return _stack(drafts)
    items, board = _stack(with_items), _stack(totals)
    scored = (~np.isnan(items.values)).sum(axis=1).tolist()
    counts = {entrant.name: n for entrant, n in zip(items.entrants, scored, strict=True)}
    short = [each.name for each in board.entrants if counts.get(each.name, 0) < (each.n or 1)]
    if not short:
        return items
    # Totals of the whole test set say more than a few of its items.
    listed = {entrant.name for entrant in board.entrants}
    rows = [row for row, entrant in enumerate(items.entrants) if entrant.name not in listed and scored[row]]
    entrants = [replace(items.entrants[row], n=scored[row]) for row in rows]
    extra = replace(items, entrants=entrants, items=None, values=np.nanmean(items.values[rows], axis=1))
    return _stack([board, extra]).warn(
        f"Per-item results are missing or incomplete for {some(short)}, so only total scores are compared."
    )


def _stack(drafts: list[Draft]) -> Draft:
    first = drafts[0]
    for other in drafts:
        if (other.perfect is None, other.lower_is_better) != (first.perfect is None, first.lower_is_better):
            raise InputError(
                f"{first.label} and {other.label} score {first.name} in units that cannot be compared. "
                "Choose one metric with --score, or set --scale."
            )
    joined = replace(
        first,
        aliases=tuple(dict.fromkeys(alias for draft in drafts for alias in draft.aliases)),
        chance=next((draft.chance for draft in drafts if draft.chance is not None), None),
        notes=tuple(dict.fromkeys(note for draft in drafts for note in draft.notes)),
        warnings=tuple(dict.fromkeys(warning for draft in drafts for warning in draft.warnings)),
    )
    if len(metrics := sorted({draft.metric for draft in drafts if draft.metric})) > 1:
        joined = joined.warn(f"The files give different metrics ({some(metrics)}); --score chooses one.")
    if first.items is None:
        entrants = [entrant for draft in drafts for entrant in draft.entrants]
        return replace(joined, entrants=entrants, values=np.concatenate([draft.values for draft in drafts]))
    return _stack_items(joined, drafts)


def _stack_items(joined: Draft, drafts: list[Draft]) -> Draft:
    items: dict[str, ItemId] = {}
    rows: dict[object, int] = {}
    entrants: list[Entrant] = []
    places = []
    for draft in drafts:
        for item in draft.items or ():
            items.setdefault(str(item), item)
        keys = [(entrant.name, entrant.run) if entrant.run else object() for entrant in draft.entrants]
        entrants += [entrant for entrant, key in zip(draft.entrants, keys, strict=True) if key not in rows]
        places.append([rows.setdefault(key, len(rows)) for key in keys])
    check_size(joined.name, len(entrants), len(items))
    columns = {key: at for at, key in enumerate(items)}
    values = np.full(
        (len(entrants), len(items)), np.nan, np.result_type(np.float32, *{d.values.dtype for d in drafts})
    )
    for draft, own_rows in zip(drafts, places, strict=True):
        values[np.ix_(own_rows, [columns[str(item)] for item in draft.items or ()])] = draft.values
    return replace(joined, entrants=entrants, items=list(items.values()), values=values)
