import sys

import pytest

from tfckpt.util import progress


@pytest.mark.parametrize(("show", "shown"), [(True, True), (False, False), (None, False)])
def test_outside_a_notebook_a_bar_is_only_on_request(capsys, monkeypatch, show, shown):
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    monkeypatch.setattr(progress, "DELAY", 0)
    with progress.Progress(show, "loading", 10) as bar:
        bar.advance(20)
    out, err = capsys.readouterr()
    assert (out, "loading" in err) == ("", shown)
