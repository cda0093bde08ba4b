"""Name benchmarks and models after their files and folders, where the files' own names do not suffice."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

from toprung.errors import InputError
from toprung.files.words import benchmark_key, is_lower_better
from toprung.phrases import some
from toprung.scores.known import known_benchmark
from toprung.scores.options import ReadOptions
from toprung.scores.raw import RawScores
from toprung.scores.readers.json_names import KEYS_AS_MODELS, role_of_keys

_Folder = tuple[str, ...]
_Names = dict[RawScores, str]


def name_benchmarks(parts: list[RawScores], options: ReadOptions) -> list[RawScores]:
    """`parts`, with the same name where they belong to one benchmark, and different names elsewhere."""
    parts = _turn_keys(parts, options)
    parts = _name_by_files(_read_grid(parts) or _name_models_by_folder(parts))
    return parts if options.family else _part_tables(parts)


def _turn_keys(parts: list[RawScores], options: ReadOptions) -> list[RawScores]:
    """Where JSON files share their keys, and their paths look like models, read the keys as benchmarks."""
    files = [raw for raw in parts if KEYS_AS_MODELS in raw.notes and raw.named_by_file and raw.items is None]
    keys = Counter(model.name for raw in files for model in raw.models)
    if options.model or max(keys.values(), default=0) < 2 or len({raw.label for raw in files}) < 2:
        return parts
    has_one_name = len(set(map(_stem, files))) == 1
    tags = (
        _differences(set(map(_folder, files))) if has_one_name and len(set(map(_folder, files))) > 1 else {}
    )
    paths = {raw: _tag(_folder(raw), tags) or _stem(raw) for raw in files}
    role = role_of_keys(list(paths.values()), list(keys))
    role_inside = role_of_keys(list(keys), list(paths.values()))
    if role == "benchmark" or role_inside == "model":
        return parts
    # Each file was scaled as one benchmark, which holds for its keys only if they are all alike.
    are_alike = len({(raw.perfect, raw.lower_is_better) for raw in files}) == 1 and not (
        options.scale.values or options.lower_is_better.values or any(map(is_lower_better, keys))
    )
    if role_inside == "benchmark" and are_alike and len(set(paths.values())) == len(files):
        return [each for raw in parts for each in (_turned(raw, paths[raw]) if raw in paths else [raw])]
    warning = (
        f"The keys {some(keys, 3)} are read as models, and each file as a benchmark. If they are benchmarks, "
        "give `--benchmark '*'`; if not, `--model '*'` ends this warning."
    )
    return [raw.warn(warning) if raw in paths and (has_one_name or role == "model") else raw for raw in parts]


def _turned(raw: RawScores, model: str) -> list[RawScores]:
    """A benchmark for each row of `raw`, with the score of `model`."""
    note = "Each key of the JSON is read as a benchmark, and each file as a model; `--model '*'` swaps them."
    notes = tuple(note if each == KEYS_AS_MODELS else each for each in raw.notes)
    raw = replace(raw, aliases=(), named_by_file=False, notes=notes)
    return [
        replace(raw, name=row.name, models=[replace(row, name=model)], values=raw.values[at : at + 1])
        for at, row in enumerate(raw.models)
    ]


def _read_grid(parts: list[RawScores]) -> list[RawScores] | None:
    """Name the benchmark of files that hold one model each. None unless they cover several benchmarks.

    Such files name no benchmark inside, so it is in their name (a/mmlu.json) or folder (mmlu/a.json).
    """
    files = [raw for raw in parts if raw.named_by_file and len(raw.models) == 1]
    folders = {raw: Path(raw.label).absolute().parent.name for raw in files}
    stems = {raw: _stem(raw) for raw in files}
    is_named_inside = any(raw.models[0].name != stems[raw] for raw in files)
    benchmarks = (_axis_across_models if is_named_inside else _axis_of_paths)(stems, folders)
    if benchmarks is None:
        return None
    per_file = Counter(raw.label for raw in files)

    def named(raw: RawScores, name: str) -> RawScores:
        by_folder = benchmarks is stems and not is_named_inside
        return replace(
            raw,
            name=f"{name} {raw.aliases[-1]}" if per_file[raw.label] > 1 and raw.aliases else name,
            aliases=(name, *raw.names),
            models=[replace(raw.models[0], name=folders[raw])] if by_folder else raw.models,
            named_by_file=False,
        ).note(f"The benchmark is named after the {'file' if benchmarks is stems else 'folder'}.")

    return [named(raw, benchmarks[raw]) if raw in benchmarks else raw for raw in parts]


def _axis_of_paths(stems: _Names, folders: _Names) -> _Names | None:
    """Which of the two names the benchmarks, if the other names the models."""
    cells = {(folders[raw], stems[raw]) for raw in stems}
    is_grid = sum(times > 1 for times in Counter(stem for _, stem in cells).values()) > 1
    for names in (stems, folders):
        if sum(known_benchmark(name) is not None for name in set(names.values())) > (0 if is_grid else 1):
            return names
    if is_grid:
        raise InputError(
            f"The folders {some(sorted(set(folders.values())), 3)} each hold "
            f"{some(sorted(set(stems.values())), 3)}, and nothing says which are models and which are "
            "benchmarks. Give one benchmark's files at a time, or add columns 'model' and 'benchmark'."
        )
    return None


def _axis_across_models(stems: _Names, folders: _Names) -> _Names | None:
    """Which of the two names the benchmarks, where each file names its model and a model has several files.

    A model has each benchmark once, and a benchmark has several models or is well known.
    """
    files = len({raw.label for raw in stems})
    if len({raw.models[0].title for raw in stems}) >= files:
        return None
    for names in (stems, folders):
        distinct = set(names.values())
        is_once = len({(raw.models[0].title, name) for raw, name in names.items()}) == files
        if is_once and (len(distinct) < files or any(map(known_benchmark, distinct))):
            return names
    return None


def _stem(raw: RawScores) -> str:
    return Path(raw.label.removesuffix(".gz")).stem


def _part_tables(parts: list[RawScores]) -> list[RawScores]:
    """Name tables after their files where they score the same models under one header, such as 'BLEU'."""
    by_name: dict[tuple[str, bool], list[RawScores]] = {}
    for raw in parts:
        if len(raw.models) > 1:
            by_name.setdefault((benchmark_key(raw.name), raw.items is None), []).append(raw)
    renamed = {}
    for tables in by_name.values():
        rows = [{(model.title, model.setting, model.run) for model in raw.models} for raw in tables]
        repeats = sum(map(len, rows)) - len(set().union(*rows))
        if 2 * repeats < sum(map(len, rows)) - max(map(len, rows)) or known_benchmark(tables[0].name):
            continue
        paths = {raw: (*_folder(raw), _stem(raw)) for raw in tables}
        if not 1 < len(set(paths.values())) == len(tables):
            continue
        stems = {path[-1] for path in paths.values()}
        tags = _differences(set(paths.values()))
        for raw, path in paths.items():
            tag = path[-1] if len(stems) == len(tables) else _tag(path, tags)
            renamed[raw] = replace(raw, name=f"{tag} {raw.name}", aliases=(tag, *raw.names)).note(
                f"Several files give '{raw.name}' for the same models, so each is a benchmark of its own."
            )
    return [renamed.get(raw, raw) for raw in parts]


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
    """How often the file has now given this name to the same kind of scores of the same models."""
    first = [(model.title, model.setting) for model in raw.models[:1]]
    key = repr((raw.label, benchmark_key(raw.name), raw.items is None, first))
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
            tag = _tag(folder, tags.get(model.name, {}))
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


def _tag(path: _Folder, tags: dict[_Folder, str]) -> str:
    """The tag of the nearest folder above `path` that has one."""
    return next((tags[path[:end]] for end in range(len(path), 0, -1) if path[:end] in tags), "")
