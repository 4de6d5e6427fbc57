import numpy as np
import pytest

import tfckpt


@pytest.fixture(autouse=True)
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for step in 100, 9, 20, 3:  # neither time nor spelling gives their order
        tfckpt.save(f"run/m-{step}", {"w": np.float32(step), "step": step})
    tfckpt.save("other", {"w": np.float32([1]), "step": 1})


@pytest.mark.parametrize(
    ("words", "mean", "step"),
    [
        ("run/m-100 run/m-20 run/m-3 -o out", 41, 3),
        ("run/m-3 -o out.npz run/m-9.index", 6, 9),
        ("run --last 3 -o out.safetensors", 43, 100),
        ("run/ --last 1 -o out", 100, 100),
        ("run/m-3 run/m-9 -o run/m-3 --force", 6, 9),
    ],
)
def test_average(cli, words, mean, step):
    result = cli("average", *words.split(), "--json")
    assert result.status == 0
    written = tfckpt.load(result.json["path"])
    assert (written, written["w"].dtype) == ({"w": mean, "step": step}, np.float32)


def test_last_names_its_choice(cli):
    result = cli("average", "run", "--last", 2, "-o", "out")
    assert [f"m-{step}" in result.err for step in (9, 20, 100)] == [False, True, True]
    assert result.out.startswith("wrote out ")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("run/m-3 run/m-4 -o out", "m-4"),
        ("run/m-3 other -o out", "shape or dtype of 'w'"),
        ("run -o out", "--last"),
        ("run --last 5 -o out", "4 numbered checkpoints"),
        ("run --last 0 -o out", "above 0"),
        ("run other --last 2 -o out", "one folder"),
        ("run --last 2 -o other", "--force"),
    ],
)
def test_errors_write_nothing(cli, tmp_path, words, message):
    before = set(tmp_path.rglob("*"))
    result = cli("average", *words.split())
    assert (result.status, set(tmp_path.rglob("*"))) == (2, before)
    assert message in result.err


@pytest.mark.parametrize("lost", ["m-20.index", "m-20.data-00000-of-00001"])
def test_last_does_not_skip_an_incomplete_save(cli, tmp_path, lost):
    (tmp_path / "run" / lost).unlink()
    result = cli("average", "run", "--last", 2, "-o", "out")
    assert result.status != 0
    assert "m-20" in result.err.splitlines()[-1]
    assert not list(tmp_path.glob("*out*"))


def test_last_is_refused_after_a_rollback(cli, tmp_path):
    (tmp_path / "run/checkpoint").write_text('model_checkpoint_path: "m-20"')
    result = cli("average", "run", "--last", 2, "-o", "out")
    assert result.status == 2 and "before a rollback" in result.err
    (tmp_path / "run/checkpoint").write_text('model_checkpoint_path: "/moved/m-100"')
    assert cli("average", "run", "--last", 2, "-o", "out").status == 0
