"""toprung replaces or removes only what it wrote, and never leaves half of a file."""

import os

import pytest

from toprung import InputError, WorkError
from toprung.files.ownership import foreign_files, write_files
from toprung.files.write import publishing, write_bytes
from toprung.render.html import save_page
from toprung.render.report import Report

REPORT = Report("Title", "The answer.")


def listing(folder):
    return {
        path.relative_to(folder).as_posix(): path.read_bytes()
        for path in folder.rglob("[!.]*")
        if path.is_file()
    }


@pytest.mark.parametrize("name", ["b.csv", "index.html"])
def test_a_page_does_not_replace_a_users_file_whatever_its_name(tmp_path, name):
    (tmp_path / name).write_text("mine")
    (tmp_path / "link.html").symlink_to(name)
    for path in (tmp_path / name, tmp_path / "link.html"):
        with pytest.raises(InputError, match=f"{path.name} would overwrite a file"):
            save_page(REPORT, path)
    assert (tmp_path / name).read_text() == "mine"


@pytest.mark.parametrize("earlier", ["", "<!doctype html><footer>Made with toprung 0.1.0.</footer></html>"])
def test_a_page_fills_an_empty_file_and_replaces_an_earlier_page_through_a_link(tmp_path, earlier):
    (tmp_path / "page.html").write_text(earlier)
    (tmp_path / "link.html").symlink_to("page.html")
    save_page(REPORT, tmp_path / "link.html")
    assert (tmp_path / "link.html").is_symlink() and "The answer." in (tmp_path / "page.html").read_text()


@pytest.mark.parametrize(
    "change",
    [lambda page: page.replace(b"The answer.", b"My notes."), lambda page: b"tar header" + page + bytes(512)],
    ids=["edited", "in an archive"],
)
def test_a_page_that_was_changed_is_the_users(tmp_path, change):
    save_page(REPORT, path := tmp_path / "page.html")
    save_page(REPORT, path)
    path.write_bytes(changed := change(path.read_bytes()))
    with pytest.raises(InputError, match="was edited"):
        save_page(REPORT, path)
    assert path.read_bytes() == changed


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="Windows has no named pipes among its files")
def test_a_pipe_or_a_device_is_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(InputError):
        save_page(REPORT, tmp_path / "pipe")
    assert (tmp_path / "pipe").is_fifo()


def test_in_a_folder_only_our_unedited_files_are_replaced_or_removed(tmp_path):
    names = ["kept", "edited", "stale", "stale-edited"]
    assert write_files(tmp_path, dict.fromkeys(names, b"old")) == []
    theirs = dict.fromkeys(["edited", "stale-edited", "theirs", "stale-theirs"], b"mine")
    theirs["copy"] = b"old"
    for name, content in theirs.items():
        (tmp_path / name).write_bytes(content)
    assert foreign_files(tmp_path, ["kept", "edited", "absent", "copy"]) == ["edited", "copy"]
    new = dict.fromkeys(["kept", "edited", "theirs", "sub/new"], b"new")
    assert write_files(tmp_path, new, stale=[*names, "stale-theirs", "copy"]) == ["edited", "theirs"]
    assert listing(tmp_path) == theirs | {"kept": b"new", "sub/new": b"new"}


def test_a_write_that_stops_midway_leaves_every_file_ours(tmp_path, monkeypatch):
    def fill_the_disk_at_b(path, content):
        if path.name == "b":
            raise WorkError("full")
        write_bytes(path, content)

    write_files(tmp_path, {"a": b"1", "b": b"1"})
    monkeypatch.setattr("toprung.files.ownership.write_bytes", fill_the_disk_at_b)
    with pytest.raises(WorkError):
        write_files(tmp_path, {"a": b"2", "b": b"2"})
    assert (listing(tmp_path), foreign_files(tmp_path, "ab")) == ({"a": b"2", "b": b"1"}, [])


def test_a_folder_appears_whole_or_not_at_all(tmp_path):
    def publish(content, error=None):
        with publishing(tmp_path / "out") as draft:
            draft.mkdir()
            (draft / "file").write_bytes(content)
            if error:
                raise error

    with pytest.raises(KeyboardInterrupt):
        publish(b"half", KeyboardInterrupt)
    assert list(tmp_path.iterdir()) == []
    publish(b"first")
    with pytest.raises(WorkError, match="Cannot write"):
        publish(b"second")
    assert (listing(tmp_path), len(list(tmp_path.iterdir()))) == ({"out/file": b"first"}, 1)
    (tmp_path / "plain").mkdir()
    assert (tmp_path / "out").stat().st_mode == (tmp_path / "plain").stat().st_mode
