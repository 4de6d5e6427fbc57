"""A folder on a disk that ignores case. Where the real one doesn't, we imitate macOS's."""

import os


def ignores_case(folder):
    (folder / "probe").touch()
    answer = (folder / "PROBE").exists()
    (folder / "probe").unlink()
    return answer


def ignore_case(folder, monkeypatch):
    """A file that is replaced keeps its old spelling, which is the harder case."""
    if ignores_case(folder):
        return
    listdir, root = os.listdir, f"{folder}/"

    def stored(path):
        if not isinstance(path, str | os.PathLike) or not str(path).startswith(root):
            return path
        found = str(folder)
        for part in str(path).removeprefix(root).split("/"):
            try:
                names = {name.lower(): name for name in listdir(found)}
            except OSError:
                names = {}
            found += "/" + names.get(part.lower(), part)
        return found

    def respelling(real):
        return lambda *arguments, **options: real(*map(stored, arguments), **options)

    calls = "stat lstat open replace link remove unlink mkdir rmdir listdir scandir chmod"
    for name in calls.split():
        monkeypatch.setattr(os, name, respelling(getattr(os, name)))
    monkeypatch.setattr("tfckpt.storage.staging.open", respelling(open), raising=False)
