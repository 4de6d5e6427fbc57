"""The edits of `tfckpt convert`."""

import pytest

import tfckpt
from tests.helpers.trees import GRAPH, V, objects, restored, slot_key

EMA = "enc/w/ExponentialMovingAverage"
TENSORS = {"enc/w": 1.0, "enc/w/Adam": 2.0, EMA: 3.0, "dec/w": 7e4, "global_step": 5}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tfckpt.save("in", TENSORS)
    names = {"enc/w": "dense/kernel", "dec/w": "out/kernel"}
    tfckpt.save(
        "objects", objects({"enc/w": 1, "dec/w": 2}, slots={("enc/w", "opt", "m"): 3}, names=names)
    )
    (tmp_path / "names.csv").write_text("old,new\nglobal_step,step\n")
    return tmp_path


def without(*names):
    return {name: value for name, value in TENSORS.items() if name not in names}


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--include dec/* --include *step", {"dec/w": 7e4, "global_step": 5}),
        ("--exclude enc/w/* --exclude dec/w", {"enc/w": 1, "global_step": 5}),
        ("--strip-optimizer", without("enc/w/Adam")),
        ("--use-ema", without(EMA) | {"enc/w": 3}),
        ("--variable-names", TENSORS),
        (r"--rename (dec)/(w) \2.\1 --rename \. _", without("dec/w") | {"w_dec": 7e4}),
        ("--rename-file names.csv", without("global_step") | {"step": 5}),
        ("--cast bfloat16", TENSORS | {"dec/w": 70144}),
        (
            "--cast float16 --rename-file names.csv --rename ^enc body --exclude dec/* "
            "--strip-optimizer --use-ema --variable-names",
            {"body/w": 3, "step": 5},
        ),
    ],
)
@pytest.mark.parametrize("output", ["out", "out.npz"])
def test_flags(cli, flags, expected, output):
    assert cli("convert", "in", output, *flags.split()).status == 0
    assert {name: float(value) for name, value in tfckpt.load(output).items()} == expected


def test_cast_leaves_integers(cli):
    assert (
        "left 1 tensor of the optimizer's" in cli("convert", "in", "out", "--cast", "float32").err
    )
    kept = {name: value.dtype for name, value in tfckpt.load("out").items() if value.dtype != "f4"}
    assert sorted(map(str, kept.values())) == ["float64", "int64"]


def test_the_graph_follows(cli):
    cli("convert", "objects", "out", "--rename", "^enc/", "body/encoder/", "--exclude", "out/*")
    out = tfckpt.open("out")
    assert (restored(out, "body/encoder/w"), restored(out, "body/encoder/w", "opt")) == (1, 3)
    assert restored(out, "dec/w") is None


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--variable-names", {"dense/kernel": 1, "out/kernel": 2}),
        ("--variable-names --include dense/* --rename kernel weight", {"dense/weight": 1}),
        (r"--rename /\.ATT.* .weight", {"enc/w.weight": 1, "dec/w.weight": 2}),
    ],
)
def test_plain_names_drop_the_graph(cli, flags, expected):
    assert cli("convert", "objects", "out", "--strip-optimizer", *flags.split()).status == 0
    assert tfckpt.load("out") == expected


def test_dry_run(cli, folder):
    flags = "--strip-optimizer", "--use-ema", "--rename", "dec", "out", "--cast", "float32"
    result = cli("convert", "in", "new/out", "--dry-run", *flags)
    assert [" ".join(line.split()) for line in result.out.splitlines()] == [
        "rename dec/w -> out/w (float64 -> float32)",
        "drop enc/w",
        "drop enc/w/Adam",
        f"rename {EMA} -> enc/w (float64 -> float32)",
        "keep global_step",
    ]
    assert result.status == 0
    assert not (folder / "new").exists()


@pytest.mark.parametrize(
    ("flags", "fates"),
    [
        ("out --rename ^enc/ e/", [GRAPH, "dec/w" + V, "e/w" + V, slot_key("e/w")]),
        ("out --strip-optimizer --variable-names", [None, "out/kernel", "dense/kernel", None]),
        ("out.safetensors --include dec*", [None, "dec/w" + V, None, None]),
    ],
)
def test_dry_run_tells_what_a_real_run_writes(cli, flags, fates):
    plan = cli("convert", "objects", *flags.split(), "--dry-run", "--json").json["plan"]
    assert [row["new_name"] for row in plan] == fates
    written = cli("convert", "objects", *flags.split(), "--json").json["path"]
    assert set(tfckpt.open(written)) == set(fates) - {None}


@pytest.mark.parametrize(
    ("words", "hinted"),
    [
        ("in out", True),
        ("in out --include enc/w", True),
        ("in out --rename / .", True),
        ("in out --use-ema", False),
        ("objects out", False),
    ],
)
def test_hint_at_moving_averages(cli, words, hinted):
    assert ("--use-ema" in cli("convert", *words.split()).err) is hinted


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("in --include nope", "no tensor matches 'nope'"),
        ("in --exclude nope", "no tensor matches 'nope'"),
        ("in --exclude *", "no tensor is left"),
        ("in --rename nope x", "matches no tensor"),
        ("in --rename ( x", "is wrong"),
        (r"in --rename w \1", "is wrong"),
        (r"in --rename w \g<x>", "is wrong"),
        ("in --rename dec enc", "collide"),
        ("in --rename-file nope.csv", "nope.csv"),
        ("in --rename-file=", "read it"),
        ("in --cast int8", "can't cast"),
        ("in --cast=", "can't cast"),
        ("in --cast float16", "70000 overflows"),
        ("objects --use-ema", "no moving averages"),
        ("objects --rename dec/.* plain", "can't express"),
    ],
)
def test_an_error_leaves_the_old_output(cli, folder, words, message):
    tfckpt.save("out", {"old": 1})
    before = {path: path.read_bytes() for path in folder.iterdir()}
    source, *flags = words.split()
    result = cli("convert", source, "out", "--force", *flags)
    assert (result.status, result.out) == (2, "")
    assert message in result.err
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_in_place(cli):
    assert cli("convert", "in", "in", "--force", "--strip-optimizer").status == 0
    assert tfckpt.load("in") == without("enc/w/Adam")
