import os

from tests.helpers.support import flip

DATA = ".data-00000-of-00001"


def test_intact(cli, model):
    assert cli("verify", model) == (0, f"{model}: ok, 5 tensors (168 B)\n", "")
    report = {"path": model, "tensors": 5, "nbytes": 168, "problems": [], "ok": True}
    assert cli("verify", model, "--json").json == report


def test_lists_every_bad_tensor(cli, model):
    size = os.path.getsize(model + DATA)
    for offset in range(0, size, 8):
        flip(model + DATA, offset)
    status, out, _ = cli("verify", model)
    report = cli("verify", model, "--json").json
    assert (status, report["ok"], len(report["problems"])) == (1, False, 5)
    assert all(f"  {problem['tensor']}" in out.splitlines() for problem in report["problems"])


def test_one_cause_is_told_once(cli, model):
    os.remove(model + DATA)
    status, out, _ = cli("verify", model)
    assert (status, out.count("missing"), out.count("\n  ")) == (1, 1, 5)


def test_a_damaged_index(cli, model):
    flip(model + ".index", 20)
    result = cli("verify", model, "--json")
    assert (result.status, result.json["problems"][0]["tensor"]) == (1, None)


def test_finite(cli, model):
    status, out, _ = cli("verify", model, "--finite")
    assert (status, "first NaN is at [1]" in out, "enc/bias" in out) == (1, True, True)
