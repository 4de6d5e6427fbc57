import importlib
import json
import os
from typing import NamedTuple

import pytest
from hypothesis import HealthCheck, settings

from tfckpt.cli import main

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# Lets `nox -s tensorflow` run these same tests with TensorFlow loaded before or after tfckpt.
for module in os.environ.get("TFCKPT_TEST_IMPORTS", "").split():
    importlib.import_module(module)


class Result(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def cli(capsys):
    """Run the command in this process: `cli("ls", path)`."""

    def run(*arguments):
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as exit:
            status = exit.code
        result = Result(status, *capsys.readouterr())
        assert "internal error" not in result.err
        return result

    return run
