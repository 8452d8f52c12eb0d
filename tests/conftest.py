from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import settings

from forage.cli import main

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def shared():
    """The folder of real imagery and format samples, which can't be distributed with the project."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not (folder / "formats").is_dir():
        pytest.skip("needs the real data in ../shared, which isn't distributed with the project")
    return folder


@dataclass
class Run:
    code: int
    out: str
    err: str


@pytest.fixture
def cli(capsys):
    """Run a ``forage`` command in this process."""

    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stopped:
            main([str(argument) for argument in arguments])
        return Run(stopped.value.code, *capsys.readouterr())

    return run
