"""Text from a file stays text where an error quotes it."""

import html

import numpy as np
import pytest

import tfckpt
from tests.helpers import forge
from tests.helpers.support import flip


@pytest.mark.parametrize("name", ["<script>alert(1)<script>", "<u>&lt;"])
def test_the_name_of_a_damaged_tensor_in_html(tmp_path, name):
    path = forge.bundle(tmp_path / "m", {name: np.ones(1, "f4")})
    flip(f"{path}.data-00000-of-00001", 0)
    with tfckpt.open(path) as checkpoint:
        page = checkpoint.tensors[name]._repr_html_()
    assert "checksum" in page
    assert name not in page
    assert page.count(html.escape(name)) == 2  # in the title and in the error
