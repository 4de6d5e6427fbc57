import pytest

from tfckpt import CheckpointError, CheckpointWarning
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
        *(f"{top}\n{ROWS}" for top in ("old,new", "Name,New name", "tf_name,jax_name", "sep=,")),
        "My renames\n\nFrom,To\n# a remark\n" + ROWS + ROWS,
        '"enc/w","body/w"\n\u201cstep\u201d,\'n\'',
        "new,old\nbody/w,enc/w\nn,step",
        ",old,new,note\n0,enc/w,body/w,\n1,step,n,a b",
        "\told\tnew\n0\tenc/w\tbody/w\n1\tstep\tn",
        "| old | new |\n|---|:--|\n| enc/w | body/w |\n| step | n |",
        '{"enc/w": "body/w", "step": "n"}',
        '// mine\n{"enc/w": "body/w", /* and */ "step": "n",}',
        '[["enc/w", "body/w"], ["step", "n"]]',
        '[{"to": "body/w", "from": "enc/w", "why": 1}, {"step": "n"}]',
    ],
)
def test_as_people_save_it(read, content):
    assert read(content) == {"enc/w": "body/w", "step": "n"}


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


def test_windows_encoding(read):
    with pytest.warns(CheckpointWarning, match="Windows-1252"):
        assert read("café;thé".encode("cp1252")) == {"café": "thé"}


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
        ("", "renames nothing"),
        ("old,new\n", "renames nothing"),
        ("{}", "renames nothing"),
        (b"PK\3\4", "Save it as CSV"),
        pytest.param("x" * 200_000 + ",y", "renames nothing", id="one huge line"),
    ],
)
def test_what_could_be_misread_is_an_error(read, content, message):
    with pytest.raises(CheckpointError, match=rf"names\.txt.*{message}"):
        read(content)
