"""Name benchmarks and models after their files and folders, where the files' own names do not suffice."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

from toprung.files.words import benchmark_key
from toprung.phrases import some
from toprung.scores.options import ReadOptions
from toprung.scores.raw import RawScores

_Folder = tuple[str, ...]


def name_benchmarks(parts: list[RawScores], options: ReadOptions) -> list[RawScores]:
    """`parts`, with the same name where they belong to one benchmark, and different names elsewhere."""
    return _name_by_files(_name_models_by_folder(parts))


def _name_models_by_folder(parts: list[RawScores]) -> list[RawScores]:
    """Where models are named after files of one name (a/results.csv, b/results.csv), add the folder."""
    paths = {raw: Path(raw.label) for raw in parts if len(raw.models) == 1}
    paths = {raw: path for raw, path in paths.items() if path.stem == raw.models[0].name}
    stems = Counter(path.stem for path in set(paths.values()))
    return [
        replace(raw, models=[replace(raw.models[0], name=f"{path.parent.name}/{path.stem}")])
        if (path := paths.get(raw)) and stems[path.stem] > 1
        else raw
        for raw in parts
    ]


def _name_by_files(parts: list[RawScores]) -> list[RawScores]:
    """Give the same name to what belongs together, and different names to the rest.

    A file that names no benchmark is a benchmark of its own. But if several such files hold one model each,
    they are one benchmark, named after their folder.
    """
    one_model = [raw for raw in parts if raw.named_by_file and len(raw.models) == 1]
    folders = {Path(raw.label).resolve().parent.name for raw in one_model}
    shared = (folders.pop() if len(folders) == 1 else "") or "results"
    members = set(one_model)
    together = len({raw.label for raw in one_model}) > 1
    per_file = Counter(raw.label for raw in one_model)
    repeats = Counter(benchmark_key(raw.name) for raw in parts)
    named, seen = [], Counter[str]()
    for raw in parts:
        name = raw.name
        if together and raw in members:
            name = f"{shared} {raw.aliases[-1]}" if per_file[raw.label] > 1 and raw.aliases else shared
        elif (raw.named_by_file or raw.runs or raw.labels is not None) and repeats[benchmark_key(name)] > 1:
            name = f"{Path(raw.label).resolve().parent.name}/{name}"
            seen[name] += 1
            name += f" ({seen[name]})" if seen[name] > 1 else ""
        elif (times := _count_in_file(seen, raw)) > 1:
            name += f" ({times})"  # two columns with one header
        named.append(raw if name == raw.name else replace(raw, name=name, aliases=raw.names))
    return named


def _count_in_file(seen: Counter[str], raw: RawScores) -> int:
    key = f"{raw.label}\0{benchmark_key(raw.name)}"
    seen[key] += 1
    return seen[key]


def tell_runs_apart(groups: list[list[RawScores]]) -> list[list[RawScores]]:
    """Where a benchmark has one model name from several folders, add the folder that differs.

    `groups` holds each benchmark's files. A run gets the same name in all of them.
    """
    tags: dict[str, dict[_Folder, str]] = {}
    for parts in groups:
        for name, folders in _clashes(parts):
            known = tags.setdefault(name, {})
            for folder, tag in _differences(folders).items():
                known[folder] = max(known.get(folder, ""), tag, key=len)
    if not tags:
        return groups
    is_only_name = len({model.name for parts in groups for raw in parts for model in raw.models}) == 1
    note = f"Runs that give the same model name ({some(tags, 3)}) are told apart by their folders."

    def renamed(raw: RawScores) -> RawScores:
        folder, models = _folder(raw), []
        for model in raw.models:
            known = tags.get(model.name, {})
            tag = next(
                (known[folder[:end]] for end in range(len(folder), 0, -1) if folder[:end] in known), ""
            )
            name = tag if is_only_name else f"{model.name} ({tag})"
            models.append(replace(model, name=name) if tag else model)
        return raw if models == list(raw.models) else replace(raw, models=models).note(note)

    return [list(map(renamed, parts)) for parts in groups]


def _folder(raw: RawScores) -> _Folder:
    return Path(raw.label).absolute().parent.parts


def _clashes(parts: list[RawScores]) -> list[tuple[str, set[_Folder]]]:
    """Each model name that several runs in different folders give, with those folders."""
    runs: dict[tuple[str, str | None, bool], dict[str, _Folder]] = {}
    for raw in parts if len(parts) > 1 else ():
        folder = _folder(raw)
        for model in raw.models:
            of_model = runs.setdefault((model.name, model.seed, raw.items is None), {})
            of_model.setdefault(model.run or raw.label, folder)
    found = [(key[0], set(of_model.values())) for key, of_model in runs.items()]
    return [(name, folders) for name, folders in found if len(folders) > 1]


def _differences(folders: set[_Folder]) -> dict[_Folder, str]:
    """The highest folders that tell these apart, each with the parts of its path that differ."""
    depth = next(
        depth
        for depth in range(1, 1 + max(map(len, folders)))
        if len({each[:depth] for each in folders}) == len(folders)
    )
    differing = [at for at in range(depth) if len({each[at : at + 1] for each in folders}) > 1]
    return {each[:depth]: "/".join(each[at] for at in differing if at < len(each)) for each in folders}
