import errno
import multiprocessing
import os
import time

import pytest
from PIL import Image

from aet_ext._support.errors import InputError
from aet_ext.images import ImageFormat, load_images
from aet_ext.images.store import cache as cache_module
from aet_ext.images.store import cache_folder
from aet_ext.inputs.discover import find_images
from python_tests.inputs.samples import TINY, numbered, pixels_of, write_images


@pytest.fixture
def decoded(tmp_path_factory, monkeypatch):
    """Returns the names that any process has decoded since the last call."""
    log, decode = tmp_path_factory.mktemp("log") / "decoded", cache_module.decode
    log.touch()

    def logged(path, format):
        with log.open("a") as file:
            print(os.path.basename(path), file=file)
        return decode(path, format)

    def since():
        names = sorted(log.read_text().split())
        log.write_text("")
        return names

    monkeypatch.setattr(cache_module, "decode", logged)
    return since


def load(root, format=TINY, **options):
    return load_images(find_images(root).train, format, **options)


def entries(cache):
    return sorted(path.parent for path in cache.glob("*/pixels"))


@pytest.mark.parametrize("stream", [False, True])
def test_only_added_and_changed_files_are_read_again(tmp_path, cache, decoded, stream):
    pixels = write_images(tmp_path, *numbered(30))
    load(tmp_path, stream=stream)
    assert decoded() == numbered(30)
    assert (pixels_of(load(tmp_path, stream=stream)) == pixels).all()
    assert decoded() == []

    Image.new("RGB", (8, 8), (9, 9, 9)).save(tmp_path / "004.png")
    Image.new("RGB", (8, 8), (7, 7, 7)).save(tmp_path / "010a.png")
    (tmp_path / "010.png").unlink()
    pixels[4], pixels[10] = 9, 7
    assert (pixels_of(load(tmp_path, stream=stream)) == pixels).all()
    assert decoded() == ["004.png", "010a.png"]
    (tmp_path / "000.png").unlink()
    assert (pixels_of(load(tmp_path, stream=stream)) == pixels[1:]).all()
    assert len(entries(cache)) == 1
    assert {path.suffix for path in tmp_path.iterdir()} == {".png"}


def test_a_change_that_keeps_size_and_modification_time_is_noticed(tmp_path):
    Image.new("RGB", (8, 8), (1, 1, 1)).save(tmp_path / "a.bmp")
    before, status = load(tmp_path), (tmp_path / "a.bmp").stat()
    time.sleep(0.02)  # A tick of the file system's clock.
    Image.new("RGB", (8, 8), (2, 2, 2)).save(tmp_path / "a.bmp")
    os.utime(tmp_path / "a.bmp", ns=(status.st_atime_ns, status.st_mtime_ns))
    assert (pixels_of(load(tmp_path)) == 2).all()
    assert (pixels_of(before) == 1).all()  # A run in progress keeps what it mapped.


def test_subsets_splits_and_formats_do_not_evict_each_other(tmp_path, decoded):
    write_images(tmp_path, "train/a.png", "train/b.png", "train/c.png", "test/d.png")
    catalog = find_images(tmp_path)
    for expected in (["a.png", "a.png", "b.png", "b.png", "c.png", "c.png", "d.png"], []):
        load_images(catalog.train, TINY)
        load_images(catalog.train.subset([1]), TINY)
        load_images(catalog.train, ImageFormat(4, 4, 3))
        load_images(catalog.test, TINY)
        assert decoded() == expected


def test_many_subsets_leave_few_entries_and_the_whole_leaves_one(tmp_path, cache):
    pixels = write_images(tmp_path, *numbered(9))
    listing = find_images(tmp_path).train
    for row in range(8):
        assert (pixels_of(load_images(listing.subset([row, row]), TINY)) == pixels[row]).all()
    assert len(entries(cache)) == 4
    assert (pixels_of(load(tmp_path)) == pixels).all()
    assert len(entries(cache)) == 1


def test_old_entries_and_those_past_the_size_limit_go(tmp_path, cache, monkeypatch):
    def add(name, days_ago):
        write_images(tmp_path / name, *numbered(20))
        before = entries(cache)
        load(tmp_path / name, stream=False)
        (entry,) = set(entries(cache)) - set(before)
        os.utime(entry, (time.time() - days_ago * 86400,) * 2)
        return entry

    add("forgotten", 31)
    old = add("old", 9)
    assert entries(cache) == [old]
    monkeypatch.setattr(cache_folder, "SIZE_LIMIT", 10_000)  # Room for two.
    kept = [add("recent", 2), add("new", 0)]
    assert entries(cache) == sorted(kept)


@pytest.mark.parametrize("file", ["pixels", "records.npy"])
def test_a_damaged_entry_is_made_again(tmp_path, cache, file):
    pixels = write_images(tmp_path, *numbered(3))
    load(tmp_path)
    os.truncate(entries(cache)[0] / file, 140)
    assert (pixels_of(load(tmp_path)) == pixels).all()


def test_a_full_disk_leaves_nothing_behind_and_names_the_remedy(tmp_path, cache, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    write_images(tmp_path, *numbered(3))
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(InputError, match=r"No space left.*AET_CACHE"):
        load(tmp_path)
    assert entries(cache) == []


def test_a_killed_writer_leaves_no_entry(tmp_path, cache, decoded):
    def die_before_the_rename():
        os.fsync = lambda _: os._exit(9)
        load(tmp_path)

    pixels = write_images(tmp_path, *numbered(3))
    writer = multiprocessing.get_context("fork").Process(target=die_before_the_rename)
    writer.start()
    writer.join(60)
    assert (writer.exitcode, decoded()) == (9, numbered(3))
    assert (pixels_of(load(tmp_path)) == pixels).all()
    assert (decoded(), len(entries(cache))) == (numbered(3), 1)


def test_several_processes_at_once_decode_each_file_once(tmp_path, decoded):
    def check():
        assert (pixels_of(load(tmp_path)) == pixels).all()

    pixels = write_images(tmp_path, *numbered(100))
    processes = [multiprocessing.get_context("fork").Process(target=check) for _ in range(3)]
    for process in processes:
        process.start()
    for process in processes:
        process.join(60)
    assert [process.exitcode for process in processes] == [0, 0, 0]
    assert decoded() == numbered(100)


def test_changed_pixels_are_noticed_and_read_again(tmp_path, cache, decoded, caplog):
    pixels = write_images(tmp_path, *numbered(30))
    load(tmp_path)
    decoded()
    with (entries(cache)[0] / "pixels").open("r+b") as file:
        file.seek(1000)
        file.write(bytes(300))
    assert (pixels_of(load(tmp_path)) == pixels).all()
    assert "is damaged" in caplog.text
    load(tmp_path)
    assert decoded() == numbered(30)


def test_a_home_that_cannot_be_written_gets_a_temporary_cache(tmp_path, monkeypatch, caplog):
    pixels = write_images(tmp_path / "data", "a.png")
    (tmp_path / "home").touch()  # Nothing can be made under a file, even by root.
    monkeypatch.delenv("AET_CACHE")
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    assert (pixels_of(load(tmp_path / "data")) == pixels).all()
    assert "the cache is a temporary one" in caplog.text


def test_what_a_killed_writer_left_for_another_folder_goes(tmp_path, cache):
    (left := cache / "0123456789abcdef-partial").mkdir(parents=True)
    write_images(tmp_path, "a.png")
    load(tmp_path)
    assert not left.exists()
