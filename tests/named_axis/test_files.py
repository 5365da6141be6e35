import os
import pickle
import stat
import zipfile
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
import safetensors.numpy

import named_axis as na
from named_axis import nn
from named_axis.storage.files import write_atomically
from named_axis.storage.safetensors_io import open_safetensors

WHOLE = safetensors.numpy.save({"a": np.arange(6).astype(jnp.bfloat16)})


def write_new(path):
    safetensors.numpy.save_file({"a": np.arange(6).astype(jnp.bfloat16)}, path)


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def read(path):
    with open_safetensors("op", path) as file:
        return file.arrays["a"].read()


def test_a_new_file_has_ordinary_permissions_and_an_old_one_keeps_its_own(tmp_path):
    path, ordinary = tmp_path / ("a" * 255), tmp_path / "ordinary"
    ordinary.touch()
    write_atomically(path, write_new)
    assert mode(path) == mode(ordinary)
    path.chmod(0o440)
    write_atomically(str(path), write_new)
    assert (mode(path), path.read_bytes()) == (0o440, WHOLE)
    assert set(tmp_path.iterdir()) == {path, ordinary}


@pytest.mark.parametrize("error", [OSError, KeyboardInterrupt])
def test_a_failed_write_changes_nothing(tmp_path, error):
    def fail(draft):
        draft.write_text("half")
        raise error

    path = tmp_path / "file"
    path.write_text("old")
    with pytest.raises(error):
        write_atomically(path, fail)
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]


def test_the_data_is_synced_before_the_rename_and_the_folder_after(tmp_path, monkeypatch):
    path, seen = tmp_path / "file", []
    monkeypatch.setattr(
        os, "fsync", lambda fd: seen.append((stat.S_ISDIR(os.fstat(fd).st_mode), path.exists()))
    )
    write_atomically(path, write_new)
    assert seen == [(False, False), (True, True)]


def test_a_link_is_written_through(tmp_path):
    (tmp_path / "store").mkdir()
    link = tmp_path / "latest"
    link.symlink_to("store/file")
    write_atomically(link, write_new)
    assert link.is_symlink()
    assert (tmp_path / "store/file").read_bytes() == WHOLE


def test_paths_that_are_not_files(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for use in (read, lambda path: write_atomically(path, write_new)):
        with pytest.raises(IsADirectoryError, match="it is a folder"):
            use(tmp_path)
        with pytest.raises(FileNotFoundError, match="absent/file': there is no"):
            use(tmp_path / "absent/file")
        with pytest.raises(OSError, match="pipe': it is a device, a pipe"):
            use(tmp_path / "pipe")


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    home = tmp_path / "home"
    home.mkdir()
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.chdir(tmp_path)
    na.save("~/state", 7)
    assert na.load(Path("~/state")) == 7
    na.record(na.neg, na.Tensor(2)).save(Path("~/network"))
    assert na.Network.load("~/network").run().output.item() == -2
    safetensors.numpy.save_file({"weight": np.float32([3])}, home / "model.safetensors")
    for source in ("~", "~/model.safetensors"):
        layer = nn.PReLU()
        nn.load_torch_state_dict(layer, source)
        assert layer.weight.tensor.item() == 3
    na.save("~not a user", 8)
    assert na.load(tmp_path / "~not a user") == 8
    assert sorted(path.name for path in home.iterdir()) == ["model.safetensors", "network", "state"]


def test_a_file_that_shrinks_while_it_is_open_is_named(tmp_path):
    safetensors.numpy.save_file({"a": np.ones(2**18)}, tmp_path / "file")
    with open_safetensors("op", tmp_path / "file") as file:
        os.truncate(tmp_path / "file", 100)
        with pytest.raises(ValueError, match="file': it was truncated"):
            file.arrays["a"].read()


def test_bfloat16_is_read(tmp_path):
    write_new(tmp_path / "file")
    array = read(tmp_path / "file")
    assert (array.dtype, array.tolist()) == (jnp.bfloat16, [0, 1, 2, 3, 4, 5])


def test_a_file_cut_anywhere_is_called_truncated(tmp_path):
    for size in range(len(WHOLE)):
        (tmp_path / "cut").write_bytes(WHOLE[:size])
        with pytest.raises(ValueError, match=r"op cannot read '.*cut': it is .*truncated"):
            read(tmp_path / "cut")


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (b"<html>Not found</html>", "not a safetensors file"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (pickle.dumps({"a": 1}, 2), "a pickle.*load_torch_state_dict"),
        (pickle.dumps({"a": 1}, 5), "a pickle.*load_torch_state_dict"),
        (WHOLE.replace(b"dtype", b"?????"), "header is damaged"),
        (WHOLE + b"more", "bytes added"),
    ],
    ids=["html", "lfs", "pickle2", "pickle5", "damaged", "longer"],
)
def test_other_contents_are_named(tmp_path, contents, cause):
    (tmp_path / "file").write_bytes(contents)
    with pytest.raises(ValueError, match=f"op cannot read '.*file': .*{cause}"):
        read(tmp_path / "file")


def test_a_zip_archive_is_not_opened(tmp_path):
    with zipfile.ZipFile(tmp_path / "model.pt", "w") as archive:
        archive.writestr("data.pkl", pickle.dumps({}))
    with pytest.raises(ValueError, match="a zip archive.*never unpickled"):
        read(tmp_path / "model.pt")
