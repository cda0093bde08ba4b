"""Find the files of results in a folder."""

import os
from pathlib import Path

from toprung.errors import InputError
from toprung.files.archives import too_large
from toprung.phrases import counted, some
from toprung.scores import readers

MOST_FILES = 20_000
_HIDDEN = (".", "~$", "__MACOSX", "__pycache__")
_PROSE = ("readme", "license", "licence", "changelog", "notes")


def files_in(folder: Path, warnings: list[str]) -> list[Path]:
    """The files at any depth that a reader may take, in order. The others are named in `warnings`.

    Hidden files, and prose such as a README, are passed over without a word.
    """
    suffixes, files, others = readers.suffixes(), list[Path](), list[Path]()
    unreadable: list[OSError] = []
    for parent, folders, names in os.walk(folder, onerror=unreadable.append):
        folders[:] = [name for name in folders if not name.startswith(_HIDDEN)]
        others += [path for name in folders if (path := Path(parent, name)).is_symlink()]  # not followed
        for name in names:
            path, plain = Path(parent, name), Path(name.lower().removesuffix(".gz"))
            if name.startswith(_HIDDEN) or (
                plain.stem in _PROSE and plain.suffix in ("", ".md", ".txt", ".rst")
            ):
                continue
            is_wanted = plain.suffix in suffixes and plain.stem not in _PROSE and path.is_file()
            (files if is_wanted else others).append(path)
        if len(files) > MOST_FILES:
            raise too_large(str(folder), "its number of files", f"{MOST_FILES:,}")
    others += [Path(error.filename) for error in unreadable]
    if not files:  # beside other results, these are mostly settings, or copies of their tables
        files = [path for path in others if path.suffix in (".yml", ".yaml", ".tex") and path.is_file()]
        others = sorted(set(others) - set(files))
    # OpenCompass writes one summary in three formats, and VLMEvalKit links to its latest run's files.
    listed = set(files)
    real = (
        {path.resolve() for path in files if not path.is_symlink()}
        if any(map(Path.is_symlink, files))
        else ()
    )
    copies = {
        path
        for path in files
        if (path.suffix in (".md", ".txt") and path.with_suffix(".csv") in listed)
        or (real and path.is_symlink() and path.resolve() in real)
    }
    files, others = list(listed - copies), [*others, *copies]
    passed_over = some((path.relative_to(folder) for path in sorted(others)), 3)
    if not files:
        only = f" that can be read, only {passed_over}" if others else ""
        raise InputError(
            f"{folder}: the folder holds no results{only}. Give CSV, xlsx, Parquet, JSON or .npy files."
        )
    if others:
        warnings.append(
            f"Passed over {counted(len(others), 'file')} in {folder}: {passed_over}. "
            "Give one by its own path to have it read."
        )
    return sorted(files)
