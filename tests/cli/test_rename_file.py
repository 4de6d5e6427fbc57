import itertools
import json

import pytest

from tfckpt import CheckpointError
from tfckpt.cli import rename_file

KNOWN = {"enc/w", "step", "Variable", "Variable_1", "a, b", "café"}
ROWS = "enc/w,body/w\nstep,n\n"


@pytest.fixture
def read(tmp_path):
    def run(content):
        path = tmp_path / "names.txt"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return rename_file.read(str(path), KNOWN)

    return run


@pytest.mark.parametrize(
    "content",
    [
        *(ROWS.replace(",", s) for s in (",", ", ", ";", "\t", "\t\t", "   ", " -> ", ": ", " = ")),
        *(ROWS.replace("\n", end) for end in ("\r\n", "\r", ",,\n", " \n\n", "\t\n", " #why\n")),
        *(ROWS.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-be", "utf-32")),
        ("\ufeff" + ROWS).encode("utf-16-be"),
        *(ROWS.replace(",", s) for s in ("=", " =", "= ", "\xa0", "\u3000")),
        "`enc/w` -> `body/w`\n`step` -> `n`",
        '{" enc/w ": " body/w ", "step\\n": "n\\n"}',
        *(f"{top}\n{ROWS}" for top in ("old,new", "Name,New name", "tf_name,jax_name", "sep=,")),
        "My renames\n\nFrom,To\n# a remark\n" + ROWS + ROWS,
        '"enc/w","body/w"\n\u201cstep\u201d,\'n\'',
        "new,old\nbody/w,enc/w\nn,step",
        ",old,new,note\n0,enc/w,body/w,\n1,step,n,a b",
        "\told\tnew\n0\tenc/w\tbody/w\n1\tstep\tn",
        "| old | new |\n| enc/w | body/w |\n| step | n |",
        '{"enc/w": "body/w", "step": "n"}',
        "My list of renames\n" + ROWS,
        "Names for the new model\n" + ROWS,
        "old;new;note\nenc/w;body/w;größe\nstep;n;".encode("cp1252"),
        '[["enc/w", "body/w"], ["step", "n"]]',
        '[{"to": "body/w", "from": "enc/w", "why": 1}, {"step": "n"}]',
    ],
)
def test_as_people_save_it(read, content):
    assert read(content) == {"enc/w": "body/w", "step": "n"}


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
@pytest.mark.parametrize("new", ["v", "\u5c64" * 8])
def test_one_short_line_with_no_byte_order_mark(tmp_path, encoding, new):
    path = tmp_path / "names.txt"
    path.write_bytes(f"w\t{new}".encode(encoding))
    assert rename_file.read(str(path), {"w"}) == {"w": new}


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (
            "Variable,Variable_1\nVariable_1,Variable",
            {"Variable": "Variable_1", "Variable_1": "Variable"},
        ),
        ("Variable,target", {"Variable": "target"}),
        ("new,old\nstep,enc/w", {"enc/w": "step"}),
        ('"a, b",c', {"a, b": "c"}),
        ("a, b\tc, d", {"a, b": "c, d"}),
        ('{"step": "http://a, ]"}', {"step": "http://a, ]"}),
    ],
)
def test_names_that_look_like_syntax(read, content, expected):
    assert read(content) == expected


WESTERN = ["é", "thé", "€", "°", "größe", "œ", "Ångström/µ", "Ã"]
LAYOUTS = ["step,{}", "step,{}\n", "step\t{}\r\n", '{{"step": "{}"}}', "# coding: latin-1\nstep {}"]


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le"]
)
def test_short_files_in_unicode(read, encoding):
    for name, layout in itertools.product([*WESTERN, "权重", "вес", "😀"], LAYOUTS):
        assert read(layout.format(name).encode(encoding)) == {"step": name}
    assert read("café,n".encode(encoding)) == {"café": "n"}


@pytest.mark.parametrize(
    ("encoding", "line"),
    [("cp1251", "step,вес"), ("gbk", "step,权重"), ("cp1252", "step,größe"), ("cp1252", "café,n")],
)
def test_a_name_in_a_code_page_is_refused(read, encoding, line):
    with pytest.raises(CheckpointError, match=r"line 2.*Save the file as UTF-8"):
        read(f"old,new\n{line}\n".encode(encoding))


def test_a_comment_in_another_encoding(read):
    assert read("# 名前、変更\nstep,n".encode("shift_jis")) == {"step": "n"}


@pytest.mark.parametrize("invisible", "\u200b\u200c\u200d\u200e\u202a\u2060\ufeff\xad\ufe0f\u3164")
@pytest.mark.parametrize(
    "layout", ["step,nn*", "step,n*n", "*st*ep*,*nn", "\n*old,new*\n*\nstep,nn", '{"step*": "n*n"}']
)
def test_invisible_characters_are_dropped(read, layout, invisible):
    assert read(layout.replace("*", invisible)) == {"step": "nn"}
    assert read(json.dumps({"step" + invisible: "nn" + invisible})) == {"step": "nn"}


@pytest.mark.parametrize("name", ["می\u200cرود", "👩\u200d🔧", "❤\ufe0f"])
def test_joiners_that_belong_to_the_spelling_stay(read, name):
    assert read(f"step,{name}") == {"step": name}


def test_an_invisible_character_of_the_checkpoint_tells_two_tensors_apart(tmp_path):
    (path := tmp_path / "names.csv").write_text("w\u200b,a\nw,b\u200b", encoding="utf-8")
    assert rename_file.read(str(path), {"w", "w\u200b"}) == {"w\u200b": "a", "w": "b"}


def test_a_spelling_that_fits_two_tensors_is_not_guessed(tmp_path):
    (path := tmp_path / "names.json").write_text('{"w": "a"}', encoding="utf-8")
    with pytest.raises(CheckpointError, match="no such tensor"):
        rename_file.read(str(path), {"w\u200b", "w "})


def test_an_accent_as_macos_stores_it(read):
    assert read("cafe\u0301,n") == {"café": "n"}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("enc/v,body/w\nstep,n", "line 1.*Did you mean 'enc/w'"),
        ("Variable_2,Variable_3\nstep,n", "line 1.*no such tensor"),
        ("token,tokens\nstep,n", "line 1.*no such tensor"),
        ("body/w,enc/w", "line 1.*old name first"),
        ("enc/w,body/w\nstep", "line 2.*two columns"),
        ("step,n,m", "two columns"),
        ("step,,a_note", "two columns"),
        ("old\tnew\tnote\nstep\t\tunused", "line 2.*two columns"),
        ("step\tmore,n", "two columns"),
        ("step,n (was x)", "two columns"),
        ("step,n\nstep,m", "line 2.*two new names"),
        ('{"step": "n", "step": "m"}', "two new names"),
        ('{"step": null}', "all strings"),
        ('[{"a": "step", "b": "n"}]', "all strings"),
        ('{"step": "n"', "not valid JSON"),
        ("step:n\nenc/w,w", "line 1.*two columns"),
        ("step>n\nold,new\nenc/w,w", "line 1.*two columns"),
        ("stp=n\nenc/w,w", "line 1.*no such tensor"),
        ("Varaible_1,n,remark\nenc/w,w", "line 1.*two columns"),
        ("step,n\x1b[0m", "line 1.*control character U.001B"),
        ('{"step": "a\\u0000"}', "entry 1.*control character U.0000"),
        ('{"step": ""}', "not a new name"),
        ("step,#N/A", "not a new name"),
        ("step,-", "not a new name"),
        ("qq,x,y\nstep,n", "line 1.*two columns"),
        ("enc/zzzz,x\nold,new\nstep,n", "line 1.*no such tensor"),
        ('{"step": "n",}', "not valid JSON"),
        (b"step,n\x81", "not text"),
        ("Global Step\tStep\nenc/w\tw", "line 1.*names no tensor"),
        ("", "renames nothing"),
        ("old,new\n", "renames nothing"),
        ("{}", "renames nothing"),
        (b"PK\3\4", "Save it as CSV"),
        pytest.param("step," + "x" * 200_000, "two columns", id="one huge line"),
    ],
)
def test_what_could_be_misread_is_an_error(read, content, message):
    with pytest.raises(CheckpointError, match=rf"names\.txt.*{message}"):
        read(content)
