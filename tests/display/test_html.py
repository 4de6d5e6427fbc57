import base64
import re
import struct
import zlib
from collections import Counter
from html.parser import HTMLParser

import ml_dtypes
import numpy as np
import pytest

import tfckpt
from tests.helpers.support import ROOT, flip
from tests.helpers.trees import V, objects, opened
from tfckpt.display import html, sampling
from tfckpt.lazy import dtypes
from tfckpt.lazy.array import UnreadableArray, variant_refusal
from tfckpt.lazy.context import ReadOptions
from tfckpt.lazy.memory import MemoryArray

DATA = ".data-00000-of-00001"
TAGS = {"b", "details", "div", "i", "img", "span", "style", "summary"}
TAGS |= {"table", "tbody", "td", "th", "thead", "tr"}
HOSTILE = ["<script>alert(1)<script>", '"><img src=x onerror=alert(1)>', "&lt;b&gt;", "$a$ $b$"]


class Page(HTMLParser):
    """A view, which must be well formed and hold nothing that runs or fetches."""

    def __init__(self, shown):
        super().__init__()
        self.source = shown if isinstance(shown, str) else shown._repr_html_()
        self.open, self.words, self.images = [], [], []
        self.feed(self.source.encode().decode())
        assert not self.open
        self.text = "".join(self.words)

    def handle_starttag(self, tag, attributes):
        attributes = dict(attributes)
        assert tag in TAGS and attributes.keys() <= {"alt", "class", "open", "src", "style"}
        if tag == "img":
            self.images.append(pixels(attributes["src"]))
        else:
            self.open.append(tag)

    def handle_endtag(self, tag):
        assert self.open.pop() == tag

    def handle_data(self, data):
        if self.open[-1] != "style":
            self.words.append(data)

    def after(self, word, count=1):
        return self.words[self.words.index(word) + 1 :][:count]


def pixels(url):
    png = base64.b64decode(url.removeprefix("data:image/png;base64,"), validate=True)
    width, height = struct.unpack(">II", png[16:24])
    rows = np.frombuffer(zlib.decompress(png[41:-16]), np.uint8).reshape(height, -1)
    return rows[:, 1:].reshape(height, width, 4)


@pytest.fixture
def saved(tmp_path):
    return lambda tensors, name="m": tfckpt.open(tfckpt.save(tmp_path / name, tensors))


@pytest.fixture
def view(saved):
    return lambda values: Page(saved({"x": values}).tensors["x"])


def test_the_tree_needs_no_data_file(saved, tmp_path):
    ckpt = saved({"a/w": np.ones((5, 10), "f4"), "a/b": np.ones(25, "f2"), "c": np.ones(750, "u1")})
    (tmp_path / f"m{DATA}").unlink()
    page = Page(ckpt)
    assert page.words[0] == str(tmp_path / "m")
    assert "v2 \xb7 3 tensors \xb7 825 values \xb7 1 kB" in page.text
    assert page.after("a/", 3) == ["2 tensors", "250 B", "25.0%"]
    assert page.after("w", 4) == ["[5, 10]", "float32", "200 B", "20.0%"]


def test_the_tree_names_the_resolved_path_and_unfolds_whole_levels():
    page = Page(tfckpt.open(ROOT / "examples" / "sample"))
    assert page.words[0].endswith("model.ckpt-300")
    unfolded = re.findall(r'<details open><summary class="r"><span class="n">([^<]*)', page.source)
    assert unfolded == ["classifier/", "encoder/"]


def test_the_split_by_role():
    page = Page(tfckpt.open(ROOT / "examples" / "sample"))
    assert page.after("optimizer", 2) == ["26.5 kB", "50.0%"]
    assert page.after("moving averages", 2) == ["13.2 kB", "25.0%"]
    assert page.words[-1].startswith("13,227 parameters (optimizer 6,614, model 3,307")


@pytest.mark.parametrize("pattern", ["t{0}", "s{0}/w", "a{1}/b{2}/w{0}"])
def test_the_tree_of_100_000_tensors_is_small(pattern):
    piece = MemoryArray(np.zeros(2, "f4"))
    pieces = {pattern.format(i, i % 50, i // 50 % 50): piece for i in range(100_000)}
    page = Page(html.checkpoint(pieces, "m", "v2", {}, Counter(), Counter()))
    assert len(page.source) < 400_000
    hidden = sum(int(n.replace(",", "")) for n in re.findall(r">([\d,]+) more", page.source))
    assert page.words.count("float32") + hidden == 100_000


@pytest.mark.parametrize(
    "names", [[], ["/", "//", "a", "a/", "a//b"], ["a/" * n + "w" for n in range(1100)]]
)
def test_odd_scopes(saved, names):
    assert f"{len(names):,} tensors" in Page(saved(dict.fromkeys(names, np.ones(0)))).text


@pytest.mark.parametrize("name", HOSTILE)
def test_names_paths_and_strings_stay_text(saved, name):
    tensors = {f"{name}/a": np.nan, f"{name}/b": 1, name: np.array([name.encode()], object)}
    ckpt = saved(tensors)
    views = [ckpt, ckpt.tensors[name], tfckpt.verify(ckpt, finite=True)]
    views += [tfckpt.diff(ckpt, saved({"z": 1}, "other"))]
    views += [html.checkpoint({}, name, "v2", {}, Counter(), Counter())]
    views += [tfckpt.diff(ckpt.rename({name: "old"}), ckpt | {f"{name}/b": 2})]
    for page in map(Page, views):
        assert name in page.text
        assert not any(word.count("$") > 1 for word in page.words)  # or it would be typeset
    assert Page(ckpt.tensors[name]).text.count(name) == 2


def test_unprintable_and_endless_names(saved):
    ckpt = saved({"a\x1b\u202e\udcff": 1, "b" * 100_000: 2})
    assert r"a\x1b\u202e\udcff" in Page(ckpt).text
    for shown in ckpt, *ckpt.tensors.values():
        assert len(Page(shown).text) < 1000
        assert repr(shown).isprintable() and len(repr(shown)) < 300


@pytest.mark.parametrize("dtype", ["f2", "f4", "i1", "u8", "?", "c8", ml_dtypes.bfloat16])
def test_statistics_and_pictures(view, dtype):
    values = np.arange(24).reshape(2, 3, 4).astype(dtype)
    page, real = view(values), np.abs(values).astype(float)
    for figure in "min", "max", "mean", "std":
        assert float(*page.after(figure)) == pytest.approx(getattr(real, figure)(), rel=1e-5)
    assert "histogram" in page.text and "sampled" not in page.text
    assert ("magnitude" in page.text) == (dtype == "c8")
    np.testing.assert_allclose(
        page.images[0][..., 3], real.reshape(6, 4) / real.max() * 255, atol=1
    )


@pytest.mark.parametrize(
    ("values", "alphas", "key"),
    [
        ([-2, 0, 1], [255, 0, 127], ["-2", "2"]),
        ([1000.25, 1000.5, 1000.75], [0, 127, 255], ["1000", "1001"]),
        ([-3, -2, -1], [255, 127, 0], ["-3", "-1"]),
        ([5, 5], [255, 255], ["0", "5"]),
        ([0, 0], [0, 0], ["0", "1"]),
        ([np.nan, np.inf], [255, 255], ["0", "1"]),
        ([-1.7e308, 1.7e308], [255, 255], ["-1.7e+308", "1.7e+308"]),
        ([0, 5e-324], [0, 255], ["0", "4.94e-324"]),
    ],
)
def test_heat_map(view, values, alphas, key):
    page = view(np.array([values], float))
    assert page.images[0][0, :, 3].tolist() == alphas
    assert page.words[-3:-1] == key
    assert ("not finite" in page.text) == (not np.isfinite(values).all())


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (np.array([1, np.nan, np.nan, -np.inf]), "max1mean1std0normnanzeros0nan2inf1"),
        (np.full(3, np.nan), "min-max-"),
        (np.zeros((3, 0)), "empty"),
        (np.zeros(0, object), "empty"),
        (np.int64(2**62 + 1), str(2**62 + 1)),
        (b"\xff" * 10**6, r"b'\xff\xff"),
        (np.full((5, 5), b"ab", object), "b'ab'and 15 more"),
    ],
    ids=range(7),
)
def test_odd_tensors(view, values, expected):
    page = view(values)
    assert expected in page.text and len(page.text) < 1000 and not page.images


@pytest.mark.parametrize("shape", [(300, 400), (2, 60_000), (120_000, 1)])
def test_a_large_tensor_is_sampled_from_end_to_end_and_says_so(view, monkeypatch, shape):
    monkeypatch.setattr(sampling, "SAMPLE", 6400)
    page = view(np.arange(120_000).reshape(shape))
    assert re.search(r"sampled: .* [\d,]{5} of 120,000 values", page.text)
    assert page.after("min") + page.after("max") == ["0", "119,999"]
    height, width = min(shape[0], 96), min(shape[1], 192)
    assert f"sampled to {height} \xd7 {width}" in page.text
    alphas = page.images[0][..., 3].ravel().tolist()
    assert alphas == sorted(alphas) and (alphas[0], alphas[-1]) == (0, 255)


@pytest.mark.parametrize("sample", [64, 10_000])
def test_a_damaged_tensor_shows_the_error_and_no_numbers(saved, tmp_path, monkeypatch, sample):
    monkeypatch.setattr(sampling, "SAMPLE", sample)
    ckpt = saved({"x": np.ones(1000)})
    flip(tmp_path / f"m{DATA}", 9)
    page = Page(ckpt.tensors["x"])
    assert "checksum" in page.text and "mean" not in page.words


def test_a_variant_says_why_it_has_no_values():
    piece = UnreadableArray(dtypes.VARIANT, (), variant_refusal("m"))
    assert "only TensorFlow can decode" in Page(html.tensor("x", None, piece, ReadOptions())).text


def test_diff_and_report_are_tables(saved):
    a = saved({"gone": 1, "old": 2, "w": np.nan}, "a")
    b = saved({"new": 2, "w": 1.0, **{f"more{i}": 9 for i in range(1000)}}, "b")
    page = Page(tfckpt.diff(a, b.select("new", "w")))
    assert page.after("|a-b|/|b|", 6) == ["w", "values", "1", "inf", "inf", "inf"]
    assert page.words[-5:] == ["gone", "removed", "old", "renamed", "to new"]
    assert Page(tfckpt.diff(a, b)).text.endswith("and 803 more: see records()")
    assert Page(tfckpt.diff(a, b)).source.split("<details")[0].count(">added<") == 18
    assert "nan" in Page(tfckpt.verify(a, finite=True)).after("w")[0].lower()
    for fine, verdict in (tfckpt.diff(a, a), "same"), (tfckpt.verify(a), "ok, 3 tensors"):
        assert verdict in Page(fine).text and "<table" not in Page(fine).source


def test_plain_reprs(saved, tmp_path):
    ckpt = saved({"w": np.ones((2, 3), "f4")})
    assert repr(ckpt) == f"<Checkpoint '{tmp_path / 'm'}': v2, 1 tensor, 24 B>"
    assert repr(ckpt.tensors["w"]) == "<Tensor 'w': float32 [2, 3], 24 B>"
    assert repr(tfckpt.diff(ckpt, ckpt | {"b": 1})) == "<Diff: 1 added>"
    assert repr(tfckpt.verify(ckpt)) == "<Report: ok, 1 tensor (24 B)>"


def test_the_counts_cover_values_that_the_sample_misses(view, monkeypatch):
    monkeypatch.setattr(sampling, "SAMPLE", 6400)
    table = np.ones((5000, 20), "f4")
    table[1234], table[2345, 1] = np.nan, np.inf
    assert "nan20inf1" in view(table).text


def test_a_kernel_with_three_channels_shows_in_colour(view):
    kernel = np.zeros((3, 3, 3, 5), "f4")
    kernel[..., 0, 0], kernel[..., 2, 1] = 1, -1
    page = view(kernel)
    assert "5 filters, in colour" in page.text
    first, second, third = (page.images[0][2, 2 + 13 * n, :3].tolist() for n in range(3))
    assert (first, second, third) == ([255, 127, 127], [127, 127, 0], [127, 127, 127])


def test_any_other_kernel_shows_each_filter_at_its_strongest_channel(view):
    kernel = np.zeros((3, 3, 8, 200), "f4")
    kernel[0, 0, 5, 1] = 1
    page = view(kernel)
    assert "the first 128 of 200 filters" in page.text
    assert np.argwhere(page.images[0][..., 3] == 255).tolist()[::15] == [[1, 14], [4, 17]]


def test_the_views_show_a_variables_own_name(tmp_path):
    def saved(w):
        names = {"w": HOSTILE[0], "dead": HOSTILE[1]}
        return opened(tmp_path, objects({"w": w, "dead": [1, 2]}, names=names))

    a, b = saved([1, 2]), saved([1, np.nan])
    for shown in a.tensors["w" + V], tfckpt.verify(b, finite=True), tfckpt.diff(a, b):
        assert HOSTILE[0] in Page(shown).text
    assert f"didn't move: dead/\N{HORIZONTAL ELLIPSIS} ({HOSTILE[1]})" in Page(shown).text
