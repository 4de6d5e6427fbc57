import os
import zipfile

import numpy as np
import pytest

import tfckpt
from tests.helpers.support import fingerprints, flip
from tfckpt.util import text


@pytest.mark.parametrize(
    ("options", "method"), [([], zipfile.ZIP_STORED), (["--compress"], zipfile.ZIP_DEFLATED)]
)
def test_to_npz(cli, model, tmp_path, options, method):
    out = tmp_path / "w.npz"
    result = cli("convert", model, out, *options)
    assert result == (0, f"wrote {out} (npz, 5 tensors, {text.size(out.stat().st_size)})\n", "")
    with np.load(out) as arrays, zipfile.ZipFile(out) as archive:
        assert fingerprints(arrays) == fingerprints(tfckpt.load(model))
        assert {member.compress_type for member in archive.infolist()} == {method}


@pytest.mark.parametrize("format", ["v1", "v2", "npz", "safetensors"])
def test_replaces_only_with_force(cli, model, tmp_path, format):
    out = tfckpt.save(tmp_path / "out", {"old": np.float32(1)}, format=format)
    command = "convert", model, tmp_path / "out", "--format", format, "--json"
    status, printed, err = cli(*command)
    assert (status, printed, "--force" in err, list(tfckpt.open(out))) == (2, "", True, ["old"])
    summary = {"path": out, "format": format, "tensors": 5, "nbytes": 168, "lost": []}
    assert cli(*command, "--force").json == summary
    assert tfckpt.open(out).format == format
    assert fingerprints(tfckpt.load(out)) == fingerprints(tfckpt.load(model))


@pytest.mark.parametrize("options", [["--format", "hdf5"], ["--compress"], ["--threads", "0"]])
def test_wrong_options_write_nothing(cli, model, tmp_path, options):
    assert cli("convert", model, tmp_path / "out", *options).status == 2
    assert os.listdir(tmp_path) == ["run"]


def test_damage_writes_nothing(cli, model, tmp_path):
    flip(model + ".data-00000-of-00001", 1)
    status, _, err = cli("convert", model, tmp_path / "w.npz")
    assert (status, "checksum" in err, os.listdir(tmp_path)) == (1, True, ["run"])


def test_a_new_folder_as_the_output_needs_a_name(cli, tmp_path):
    tfckpt.save(tmp_path / "m", {"w": 1.0})
    result = cli("convert", tmp_path / "m", f"{tmp_path}/out/")
    assert result.status == 2 and "Add a name" in result.err
    assert not (tmp_path / "out").exists()
