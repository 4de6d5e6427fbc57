import numpy as np
import pytest

import tfckpt


@pytest.fixture(autouse=True)
def checkpoints(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tfckpt.save("a", {"gone": 1, "old": [5], "s": [1], "t": 1.0, "w": [3.0, 1]})
    tfckpt.save("b.npz", {"come": 2, "new": [5], "s": 1, "t": np.float16(1), "w": [np.nan, 1]})
    tfckpt.save("near", tfckpt.open("a") | {"w": [4.0, 1]})


def test_a_line_for_each_difference(cli):
    result = cli("diff", "a", "b.npz")
    assert result.status == 1
    assert [" ".join(line.split()) for line in result.out.splitlines()] == [
        "removed gone",
        "added come",
        "renamed old to new",
        "shape s int64 [1] -> int64 []",
        "dtype t float64 -> float16, largest difference 0 (relative 0)",
        "values w 1 of 2 differ, largest difference inf (relative inf)",
        "1 added, 1 removed, 3 changed, 1 renamed",
    ]


def test_json(cli):
    found = cli("diff", "a", "b.npz", "--json").json
    assert found.pop("changed")["w"]["max_abs"] == "Infinity"
    assert found == {
        "same": False,
        "added": ["come"],
        "removed": ["gone"],
        "renamed": {"old": "new"},
    }


@pytest.mark.parametrize(
    ("words", "status"),
    [
        ("a a.index", 0),
        ("a near", 1),
        ("a near --atol 1", 0),
        ("a near --atol 0.9", 1),
        ("a near --rtol 0.25 --threads 1", 0),
        ("near a --rtol 0.25", 1),
        ("a near --rtol -1", 2),
        ("a nope", 2),
    ],
)
def test_exit_status(cli, words, status):
    result = cli("diff", *words.split())
    assert (result.status, result.out == "same\n") == (status, status == 0)
