"""A backend may quote its options in an error, and the secret ones must not get through."""

import traceback

import fsspec
import pytest

import tfckpt

SECRET = "made-up-for-this-test"


@pytest.mark.parametrize(
    "options",
    [
        {"secret": SECRET},
        {"token": SECRET.encode()},
        {"client_kwargs": {"headers": {"Authorization": f"Bearer {SECRET}"}}},
        {"auth": ("user", SECRET)},
    ],
    ids=["text", "bytes", "nested", "pair"],
)
def test_options_that_a_backend_quotes(monkeypatch, options):
    def refuse(url, **given):
        raise ValueError(f"no use for {given}")

    monkeypatch.setattr(fsspec.core, "url_to_fs", refuse)
    with pytest.raises(tfckpt.CheckpointError, match="no use for") as caught:
        tfckpt.open("memory://run/m", storage_options=options)
    assert SECRET not in "".join(traceback.format_exception(caught.value))
