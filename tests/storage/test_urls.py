"""URLs as people type and paste them."""

import shutil

import pytest

import tfckpt


@pytest.mark.parametrize("slashes", ["//", "///"])
@pytest.mark.parametrize("scheme", ["zip", "tar"])
def test_a_scheme_without_hosts(tmp_path, scheme, slashes):
    tfckpt.save(tmp_path / "run" / "m", {"w": 1})
    options = {"fo": shutil.make_archive(tmp_path / "packed", scheme, tmp_path, "run")}
    assert tfckpt.load(f"{scheme}:{slashes}run/m", storage_options=options) == {"w": 1}


def test_a_space_before_a_url_is_ignored(tmp_path):
    url = tfckpt.save(f" memory://{tmp_path.name}/m", {"w": 1})
    assert tfckpt.load(url) == tfckpt.load(f"\t{url}") == {"w": 1}


@pytest.mark.parametrize("start", [" ", "'", "<", "\u200b"])
def test_no_password_is_shown_whatever_comes_before_the_url(cli, start):
    url = f"{start}nonesuch://user:hunter2@127.0.0.1/m"
    with pytest.raises(tfckpt.CheckpointError) as caught:
        tfckpt.open(url)
    assert "hunter2" not in f"{caught.value} {cli('verify', url, url)} {cli('ls', 'm', '-x', url)}"
