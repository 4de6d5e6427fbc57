"""Run Windows's Python on Linux, under Wine: `wine.py FOLDER [arguments of python]`.

The first run fills FOLDER with Python from conda-forge and with the Windows wheels of the project's
test dependencies. It needs micromamba, uv and Wine. As root on Debian it installs Wine itself.
"""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PYTHON = "3.12"
APT_INSTALL = "apt-get install -qy --no-install-recommends wine wine64"
TIME_LIMIT = 1800  # seconds; after a crash, Wine may wait for ever

# Later versions load bcryptprimitives.dll, which Wine 8 lacks.
CONSTRAINTS = "cramjam<=2.8.3\nhypothesis<=6.130.0\nsafetensors<=0.4.3\n"
SITECUSTOMIZE = '''"""Hide two functions that Wine 8 lacks. Python can do without either."""
import _winapi, sys
del _winapi.CopyFile2
sys.modules["_wmi"] = None
'''


def require_tools():
    for tool in "micromamba", "uv":
        if not shutil.which(tool):
            sys.exit(f"Install {tool} and put it on the PATH.")
    if not shutil.which("wine") and (os.geteuid() or not shutil.which("apt-get")):
        sys.exit(f"Install 64-bit Wine, version 8 or later. On Debian: sudo {APT_INSTALL}")


def environment(folder):
    python = folder / "python"
    inherited = {k: v for k, v in os.environ.items() if not k.startswith("PYTHON")}
    return inherited | {
        "WINEPREFIX": str(folder / "drive"),
        "WINEDEBUG": "-all",
        # Offer no .NET, browser or debugger. Prefer Microsoft's C library, which Python brings.
        "WINEDLLOVERRIDES": "mscoree,mshtml,winedbg.exe,winemenubuilder.exe=;ucrtbase=n,b",
        "WINEPATH": f"Z:{python};Z:{python / 'Library' / 'bin'}",
        "PYTHONPATH": f"Z:{ROOT}",
        "LC_ALL": "C.UTF-8",  # or Wine can't store names that aren't ASCII
    }


def set_up_wine(folder):
    if not shutil.which("wine"):
        subprocess.run(["apt-get", "update", "-qq"], check=True)
        subprocess.run(APT_INSTALL.split(), check=True, stdout=subprocess.DEVNULL)
    if not (folder / "drive").exists():
        subprocess.run(["wine", "wineboot", "--init"], env=environment(folder), check=True)


def set_up_python(folder):
    python = folder / "python"
    if not (python / "python.exe").exists():
        create = ["micromamba", "create", "-qy", "--platform=win-64", "-c", "conda-forge"]
        subprocess.run([*create, "-p", python, f"python={PYTHON}"], check=True)
    packages = python / "Lib" / "site-packages"
    (constraints := folder / "constraints.txt").write_text(CONSTRAINTS, encoding="utf-8")
    install = ["uv", "pip", "install", "-q", "--python", sys.executable, "--target", packages]
    platform = ["--python-platform=windows", f"--python-version={PYTHON}", "--only-binary=:all:"]
    wanted = ["-r", ROOT / "pyproject.toml", "--extra=test", "-c", constraints]
    subprocess.run([*install, *platform, *wanted], check=True)
    (packages / "sitecustomize.py").write_text(SITECUSTOMIZE, encoding="utf-8")


def run(folder, arguments):
    command = ["wine", folder / "python" / "python.exe", *arguments]
    options = {"env": environment(folder), "stdin": subprocess.DEVNULL}
    # Python under Wine can't use every kind of file as its output, but a pipe works.
    with (
        subprocess.Popen(["cat"], stdin=subprocess.PIPE) as relay,
        subprocess.Popen(command, stdout=relay.stdin, stderr=relay.stdin, **options) as python,
    ):
        try:
            return python.wait(TIME_LIMIT)
        finally:
            subprocess.run(["wineserver", "--kill"], **options)  # only what runs in this folder


def main(folder, *arguments):
    require_tools()
    (folder := Path(folder).resolve()).mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor() as pool:
        for step in [pool.submit(set_up, folder) for set_up in (set_up_wine, set_up_python)]:
            step.result()
    return run(folder, arguments)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
