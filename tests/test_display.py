import os
import subprocess
import sys

import pytest

from forage.results import Table

SAY = "import forage; log = logging.getLogger('forage.labels'); log.info('a rule'); log.warning('a doubt')"


def test_a_column_has_one_number_of_decimals():
    table = Table(["name", "area", "share", "count"], [["a", 1112.0, 0.004, 3], ["bc", 78.028, 12.5, None]])
    assert table.as_text().splitlines() == [
        "name     area   share  count",
        "a     1,112.0   0.004      3",
        "bc       78.0  12.500      -",
    ]


def test_small_numbers_keep_their_digits():
    table = Table(["area"], [[15.18838], [0.0000361], [0.00123], [0.0], [1e-17]])
    assert table.as_text().split() == ["area", "15.188", "0.000036", "0.0012", "0.000", "0.000"]
    assert len({line.index(".") for line in table.as_text().splitlines()[1:]}) == 1


def test_redirected_output_holds_any_name(tmp_path):
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}  # as on Windows
    command = [sys.executable, "-m", "forage", "info", str(tmp_path / "łubin.forage")]
    assert (
        "łubin.forage is not a file"
        in subprocess.run(command, capture_output=True, env=environment).stderr.decode()
    )


@pytest.mark.parametrize(
    ("setup", "said"),
    [
        ("pass", "a rule\nwarning: a doubt\n"),
        ("logging.getLogger('forage').setLevel('WARNING')", "warning: a doubt\n"),
        ("logging.basicConfig(format='mine: %(message)s')", "mine: a rule\nmine: a doubt\n"),
    ],
)
def test_notes_reach_a_python_user_once(setup, said):
    run = subprocess.run(
        [sys.executable, "-c", f"import logging; {setup}; {SAY}"], capture_output=True, text=True
    )
    assert run.stderr == said


def test_an_unforeseen_error_is_logged_with_its_cause():
    fail = "try: 1 / 0\nexcept Exception: logging.getLogger('forage.app').exception('No refit.')"
    run = subprocess.run(
        [sys.executable, "-c", f"import logging, forage\n{fail}"], capture_output=True, text=True
    )
    assert run.stderr.startswith("warning: No refit.\nTraceback") and "ZeroDivisionError" in run.stderr
