import shutil
import tracemalloc

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import aet_ext
from python_tests.support import aet, class_folder, finish, python


def test_every_split_is_embedded_and_rows_follow_their_paths(unlabelled_run, data, tmp_path, pixels):
    result = aet("embed", unlabelled_run, data, "--out", tmp_path / "new" / "features.npz")
    saved = np.load(tmp_path / "new" / "features.npz", allow_pickle=False)
    assert sorted(saved["paths"]) == sorted(path.relative_to(data).as_posix() for path in data.rglob("*.png"))
    with torch.no_grad():
        expected = F.adaptive_avg_pool2d(aet_ext.load(unlabelled_run).encode(pixels(data, saved["paths"])), 4)
    torch.testing.assert_close(torch.from_numpy(saved["features"]), expected.flatten(1))
    assert "48 paths, each with 128 features" in result.out


def test_one_image_pooled_to_a_value_a_channel(unlabelled_run, data, tmp_path, pixels):
    folder = data / "test" / "down"
    aet("embed", unlabelled_run, folder / "down001.png", "--out", tmp_path / "f.npz", "--pool", 1)
    saved = np.load(tmp_path / "f.npz")
    assert saved["paths"].tolist() == ["down001.png"]
    with torch.no_grad():
        expected = aet_ext.load(unlabelled_run).encode(pixels(folder, ["down001.png"])).mean((2, 3))
    torch.testing.assert_close(torch.from_numpy(saved["features"]), expected)


def test_a_bad_image_stops_it_or_is_left_out_without_shifting_rows(unlabelled_run, data, tmp_path):
    folder, out = shutil.copytree(data / "test" / "down", tmp_path / "images"), tmp_path / "out"
    (folder / "down003.png").rename(folder / "été 写真.png")
    aet("embed", unlabelled_run, folder, "--out", out / "before.npz")
    (folder / "down000a.png").write_bytes(b"")
    assert "down000a.png" in aet("embed", unlabelled_run, folder, "--out", out / "after.npz", expect=2).err
    assert [path.name for path in out.iterdir()] == ["before.npz"]
    assert (
        "down000a.png" in aet("embed", unlabelled_run, folder, "--out", out / "after.npz", "--skip-bad").err
    )
    before, after = np.load(out / "before.npz"), np.load(out / "after.npz")
    assert after["paths"].tolist() == before["paths"].tolist() and "été 写真.png" in after["paths"]
    np.testing.assert_array_equal(after["features"], before["features"])


def test_a_tilde_is_the_home_folder_or_part_of_a_name(unlabelled_run, data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(unlabelled_run.parent))
    shutil.copy(data / "test" / "down" / "down000.png", "~photo.png")
    aet("embed", f"~/{unlabelled_run.name}", "~photo.png", "--out", "~photo.npz")
    assert np.load("~photo.npz")["paths"].tolist() == ["~photo.png"]
    assert "empty string" in aet("embed", unlabelled_run, "", "--out", "f.npz", expect=2).err


def test_features_are_not_held_in_memory(unlabelled_run, tmp_path, monkeypatch):
    def features(_, images, function):
        # NumPy's memory is traced, and torch's is not.
        return (torch.from_numpy(np.ones((1, 2**16), np.float32)) for _ in range(len(images)))

    monkeypatch.setattr("aet_ext.features.base.Features.batches", features)
    np.save(tmp_path / "images.npy", np.zeros((100, 20, 28, 3), np.uint8))
    tracemalloc.start()
    aet("embed", unlabelled_run, tmp_path / "images.npy", "--out", tmp_path / "f.npz")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < np.load(tmp_path / "f.npz")["features"].nbytes / 5


@pytest.mark.slow
@pytest.mark.parametrize(("command", "name"), [("embed", "features.npz"), ("predict", "labels.csv")])
def test_two_processes_write_each_image_once(unlabelled_run, data, tmp_path, command, name):
    # Splits of 9 and 1 images leave one process short, and then with nothing of its own.
    class_folder(tmp_path / "images" / "train", 3, (20, 28))
    class_folder(tmp_path / "images" / "val", 1, (20, 28), classes=["down"])
    arguments = [command, unlabelled_run, tmp_path / "images", "--device", "cpu"]
    arguments += ["--examples", data] if command == "predict" else []
    one, two = tmp_path / "one" / name, tmp_path / "two" / name
    alone = aet(*arguments, "--out", one)
    together = finish(python("-m", "aet_ext", *arguments, "--out", two, processes=2))
    assert together.out == alone.out.replace(str(one), str(two))
    assert list(two.parent.iterdir()) == [two]
    if command == "embed":
        assert np.load(two)["paths"].tolist() == np.load(one)["paths"].tolist()
        np.testing.assert_allclose(np.load(two)["features"], np.load(one)["features"], atol=1e-5)
    else:
        ours, theirs = (np.loadtxt(path, str, delimiter=",", skiprows=1) for path in (one, two))
        assert ours[:, :2].tolist() == theirs[:, :2].tolist()
        np.testing.assert_allclose(ours[:, 2].astype(float), theirs[:, 2].astype(float), atol=1e-2)
