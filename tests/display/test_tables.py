"""The notebook's variable names and history."""

import os
import re
import time

import tfckpt
from tests.helpers.runs import make
from tests.helpers.trees import objects
from tfckpt.display import html


def test_the_tree_shows_variable_names_beside_object_paths(tmp_path):
    own = {"layer-0/w": "dense/kernel", "layer-0/b": "dense/<b>"}
    slots = {("layer-0/w", "opt", "m"): 3}
    path = tfckpt.save(tmp_path / "m", objects(dict.fromkeys(own, 1), slots=slots, names=own))
    with tfckpt.open(path, mmap=False) as ckpt:
        rows = dict(re.findall(r'"n">([^<]*)</span><span class="v">([^<]*)', ckpt._repr_html_()))
    assert rows["layer-0/"] == "dense/"
    assert rows["w/"] == "dense/kernel"
    assert rows["b/…"] == "dense/&lt;b&gt;"

    os.remove(path + ".data-00000-of-00001")
    page = tfckpt.open(path)._repr_html_()
    assert ("layer-0/" in page, 'class="v"' in page) == (True, False)


def test_history_is_a_list_that_shows_dates(tmp_path):
    make(tmp_path, "m-1", "m-2")
    noon = time.mktime((2020, 2, 3, 12, 0, 0, 0, 0, -1))
    for file in tmp_path.iterdir():
        os.utime(file, (noon, noon))
    entries = tfckpt.history(tmp_path)
    assert isinstance(entries, list)
    assert entries._repr_html_().count("<td>2020-02-03 12:00:00</td>") == 2


def test_a_long_history_shows_its_end():
    page = html.history([(step, 1, 1e30, True, f"<m>-{step}") for step in range(1000)])
    assert ("&lt;m&gt;-999<" in page, "-0<" in page, "of 1,000" in page) == (True, False, True)
