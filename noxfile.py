"""Every check of the project. docs/contributing.md says what each is for."""

import os
import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import nox

nox.options.default_venv_backend = "uv|virtualenv"
nox.options.error_on_missing_interpreters = True
nox.options.sessions = ["lint", "types", "tests"]

ROOT = Path(__file__).parent
TENSORFLOW = "tensorflow-cpu==2.21.0"
PYTEST = "pytest", "pytest-timeout", "hypothesis"
KERAS_2 = "tf_keras==2.21.0"


@nox.session
def tests(session):
    """The tests that need no TensorFlow, server or download."""
    session.install("-e", ".[test]")
    session.run("pytest", "-nauto", *session.posargs)


@nox.session(python="3.10", venv_backend="uv")
def oldest(session):
    """The same on the oldest Python and the lowest declared version of each dependency."""
    session.install("--resolution=lowest-direct", "-e", ".[test]")
    session.run("pytest", "-nauto", *session.posargs)


@nox.session(python="3.13")
def newest(session):
    """The same on a recent Python and the newest version of each dependency."""
    session.install("--upgrade", "-e", ".[test]")
    session.run("pytest", "-nauto", *session.posargs)


@nox.session
def windows(session):
    """The same on Windows's Python under Wine. Needs micromamba, and Wine unless run as root."""
    session.install("uv")
    wine = "python", "tests/windows/wine.py", session.cache_dir / "windows"
    session.run(*wine, "-m", "pytest", "-nauto", "-rfEs", *session.posargs)


@nox.session
def lint(session):
    """Style, and that imports point downward through the layers."""
    session.install("ruff==0.17.8", "import-linter")
    session.run("ruff", "check", ".")
    session.run("ruff", "format", "--check", ".")
    session.run("lint-imports", env={"PYTHONPATH": str(ROOT)})


@nox.session
def types(session):
    """mypy on the source."""
    session.install("-e", ".", "mypy==2.5.0", "types-protobuf", "types-tqdm")
    session.run("mypy", "--strict", "tfckpt")


@nox.session
def proto(session):
    """Regenerate the messages from proto/; with `-- --check`, only compare."""
    session.install("grpcio-tools==1.86.0", "mypy-protobuf==5.1.0")
    session.run("python", "proto/generate.py", *session.posargs)


@nox.session
def tensorflow(session):
    """Compare with a live TensorFlow, and run tests with it imported before and after tfckpt."""
    session.install("-e", ".[test]", TENSORFLOW, KERAS_2)
    session.run("python", "proto/list_ops.py", "--check")
    session.run("pytest", "tests/oracle", *session.posargs)
    messages = "tfckpt.messages tfckpt.messages.graph"
    tests = "tests/formats/test_fixtures.py", "tests/formats/test_frozen.py"
    for order in f"tensorflow {messages}", f"{messages} tensorflow":
        session.run("pytest", "-q", *tests, env={"TFCKPT_TEST_IMPORTS": order})


@nox.session
def onnx(session):
    """Frozen graphs go through tf2onnx, and give TensorFlow's outputs in ONNX Runtime."""
    session.install("-e", ".[test]", TENSORFLOW, "tf2onnx", "onnxruntime")
    session.run("pytest", "tests/onnx", *session.posargs)


@nox.session
def openvino(session):
    """Frozen graphs give TensorFlow's outputs in OpenVINO, in an environment without TensorFlow."""
    session.install("-e", ".", *PYTEST, "packaging")
    session.install("--no-deps", "openvino==2026.5.1")  # which leaves out its telemetry
    env = {"TFCKPT_TENSORFLOW": str(separate_tensorflow(session))}
    session.run("pytest", "tests/openvino", *session.posargs, env=env)


def separate_tensorflow(session):
    """The Python of another environment, with TensorFlow and Keras 2."""
    python = Path(session.create_tmp()).resolve() / "tensorflow" / "bin" / "python"
    session.run("uv", "venv", "-q", "--clear", python.parents[1], external=True)
    session.run("uv", "pip", "install", "-q", "-p", python, TENSORFLOW, KERAS_2, external=True)
    return python


@nox.session
def integration(session):
    """An S3 server, a Dask cluster and the notebook. Needs SeaweedFS's `weed`, or micromamba."""
    notebook = "nbclient", "ipykernel", "ipywidgets", "pandas", "matplotlib"
    session.install("-e", ".[test]", "s3fs", "dask[array,distributed]", *notebook)
    weed = os.environ.get("TFCKPT_WEED") or shutil.which("weed")
    if not weed:
        prefix = session.cache_dir.resolve() / "seaweedfs"
        weed = prefix / "bin" / "weed"
        if not weed.exists():
            create = "micromamba", "create", "-qy", "-p", prefix, "-c", "conda-forge", "seaweedfs"
            session.run(*create, external=True)
    session.run("pytest", "tests/integration", *session.posargs, env={"TFCKPT_WEED": str(weed)})


@nox.session
def cloud(session):
    """FTP, SFTP, Azure, Google Cloud and the Hugging Face Hub, on loopback. Needs npm."""
    backends = "adlfs", "gcsfs", "huggingface_hub", "paramiko", "sshfs"
    session.install("-e", ".[test]", *backends, "asyncssh", "pyftpdlib")
    azurite = os.environ.get("TFCKPT_AZURITE") or shutil.which("azurite-blob")
    if not azurite:
        prefix = session.cache_dir.resolve() / "azurite"
        azurite = prefix / "node_modules" / ".bin" / "azurite-blob"
        if not azurite.exists():
            install = "npm", "install", "--no-audit", "--no-fund", "--prefix", prefix, "azurite"
            session.run(*install, external=True)
    session.run("pytest", "tests/cloud", *session.posargs, env={"TFCKPT_AZURITE": str(azurite)})


def install_torch(session, *packages):
    """pip may find a CPU build of PyTorch where uv would take the CUDA one. uv does the rest."""
    session.install("--no-compile", "torch==2.13.0")
    install = "uv", "pip", "install", "-q", "-p", session.virtualenv.location
    session.run_install(*install, "-e", ".", *PYTEST, *packages, external=True)


@nox.session(venv_backend="virtualenv")
def frameworks(session):
    """Keras 3 and PyTorch, with no TensorFlow, against what TensorFlow and tf_keras wrote."""
    install_torch(session, "keras==3.16.0", "jax==0.10.2", "safetensors")
    python = separate_tensorflow(session)
    files = str(Path(session.create_tmp()).resolve() / "keras2")
    env = {"TFCKPT_TENSORFLOW": str(python), "TFCKPT_KERAS2_FILES": files}
    env["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "1"  # compiling takes most of the time

    def pytest(backend, *arguments):
        done = session.run(
            "pytest", "-q", *arguments, env=env | {"KERAS_BACKEND": backend}, silent=True
        )
        print(done)

    with ThreadPoolExecutor(2) as pool:
        jobs = [pool.submit(pytest, "torch", "tests/torch")]
        session.run(python, "tests/keras/write.py", files, external=True, silent=True)
        for backend in "jax", "torch":
            jobs.append(pool.submit(pytest, backend, "tests/keras", *session.posargs))
    for job in jobs:
        job.result()


@nox.session(venv_backend="virtualenv")
def bert(session):
    """Load real BERT weights through transformers, in both ways. Downloads the model."""
    install_torch(session, "transformers==4.46.3")
    session.run("pytest", "tests/bert", *session.posargs)


@nox.session(venv_backend="virtualenv")
def gpt2(session):
    """Real GPT-2 weights go from an archive to transformers 5's shards and back. Downloads them."""
    install_torch(session, "transformers>=5,<6", "flax")
    session.run("pytest", "tests/gpt2", *session.posargs)


@nox.session(venv_backend="uv")
def install(session):
    """A wheel, an sdist and a Git URL each install outside the checkout, and convert."""
    with tempfile.TemporaryDirectory() as scratch, session.chdir(scratch):
        session.run("uv", "build", "--quiet", "--out-dir", "dist", ROOT, external=True)
        built = [*Path("dist").glob("*.whl"), *Path("dist").glob("*.tar.gz")]
        assert len(built) == 2
        for source in [*built, f"git+{ROOT.as_uri()}"]:
            session.install("--reinstall-package=tfckpt", str(source))
            session.run("tfckpt", "convert", "--force", ROOT / "examples" / "sample", "out.npz")
            session.run("tfckpt", "diff", ROOT / "examples" / "sample", "out.npz")


@nox.session
def benchmarks(session):
    """Time tfckpt beside TensorFlow. `-- --small` only tests the benchmark."""
    session.install("-e", ".", TENSORFLOW, "safetensors", "matplotlib")
    session.run("python", "-m", "benchmarks", *session.posargs)


@nox.session
def scale(session):
    """Time and memory from small to very large. Takes up to 60 GB of disk."""
    session.install("-e", ".")
    session.run("python", "-m", "benchmarks.scale", *session.posargs)


@nox.session
def fuzz(session):
    """Fuzz the parsers with atheris; by default for 20 minutes."""
    session.install("-e", ".[test]", "atheris")
    session.run("python", "tests/fuzz/fuzz.py", *(session.posargs or ["--seconds", "1200"]))
